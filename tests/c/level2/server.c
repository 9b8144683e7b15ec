#include "server.h"

server server_open(const fv_connection_options *options, uint32_t flags)
{
    server made = {.device = open_device(), .clients_device = open_device()};

    assert_ok(fv_poller_create(made.device, options, flags, &made.poller));
    assert_ok(fv_poller_listen(made.poller, LOOPBACK, 0, &made.listener));
    made.port = fv_listener_port(made.listener);
    return made;
}

void server_release(const server *self)
{
    fv_listener_release(self->listener);
    fv_poller_release(self->poller);
    assert_int_equal(device_info(self->device).registered, 0);
    fv_device_release(self->device);
    fv_device_release(self->clients_device);
}

session session_open(const server *self, const fv_connection_options *options)
{
    session made;

    assert_ok(fv_device_dial(self->clients_device, LOOPBACK, self->port, options, LONG_WAIT,
                             &made.client));
    assert_ok(fv_listener_accept(self->listener, LONG_WAIT, &made.member));
    return made;
}

void session_release(session ends)
{
    fv_connection_release(ends.member);
    fv_connection_release(ends.client);
}

fv_ready next_ready(const server *self)
{
    fv_ready ready;

    assert_int_equal(assert_ok(fv_poller_wait(self->poller, &ready, 1, LONG_WAIT)), 1);
    return ready;
}

void assert_ready(const server *self, const fv_connection *member, uint32_t events)
{
    fv_ready ready = next_ready(self);

    assert_ptr_equal(ready.connection, member);
    assert_null(ready.listener);
    assert_int_equal(ready.events, events);
}

void assert_quiet(const server *self)
{
    assert_int_equal(fv_poller_wait(self->poller, &(fv_ready){0}, 1, SHORT_WAIT), 0);
}

void assert_served(const server *self, session ends)
{
    assert_ok(send_text(ends.client, "ping"));
    assert_ready(self, ends.member, FV_READY_MESSAGE);
    expect_text(ends.member, "ping");
    assert_ok(send_text(ends.member, "pong"));
    expect_text(ends.client, "pong");
}
