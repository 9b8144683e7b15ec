/* The addresses of devices, listeners and connections, and dialling one where nothing listens yet.
 */
#include "pair.h"

#define SMALL OPTIONS(.send_depth = 2, .recv_depth = 2)

static fv_address free_address(fv_device *device)
{
    fv_listener *listener;
    fv_address address;

    assert_ok(fv_device_host(device, &address));
    assert_int_equal(address.port, 0);
    assert_ok(fv_device_listen(device, address.host, 0, SMALL, &listener));
    address.port = fv_listener_port(listener);
    fv_listener_release(listener);
    return address;
}

static void assert_same(const fv_address *one, const fv_address *other)
{
    assert_string_equal(one->host, other->host);
    assert_int_equal(one->port, other->port);
}

TEST(both_ends_agree_on_their_addresses_and_keep_them)
{
    pair ends = pair_open();
    fv_address bound, clients[2], servers[2];
    fv_listener *listener;

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, SMALL, &listener));
    fv_listener_address(listener, &bound);
    assert_int_equal(bound.port, fv_listener_port(listener));
    assert_ok(fv_connection_create(ends.a.device, SMALL, &ends.a.connection));
    assert_fails(fv_connection_addresses(ends.a.connection, &clients[0], &clients[1]), ENOTCONN,
                 "not been dialled");
    assert_ok(fv_connection_dial(ends.a.connection, bound.host, (uint16_t)bound.port));
    assert_ok(fv_connection_wait_connected(ends.a.connection, LONG_WAIT));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    fv_listener_release(listener);
    fv_connection_abort(ends.a.connection);
    assert_ok(fv_connection_addresses(ends.a.connection, &clients[0], &clients[1]));
    assert_ok(fv_connection_addresses(ends.b.connection, &servers[0], &servers[1]));
    assert_same(&clients[1], &bound);
    assert_same(&servers[0], &bound);
    assert_same(&clients[0], &servers[1]);
    assert_int_not_equal(clients[0].port, bound.port);
    pair_release(&ends);
}

TEST(a_retrying_client_waits_for_its_server)
{
    pair ends = pair_open();
    const fv_address address = free_address(ends.b.device);
    fv_listener *listener;

    assert_ok(fv_connection_create(ends.a.device, SMALL, &ends.a.connection));
    assert_ok(fv_connection_dial_retrying(ends.a.connection, address.host, (uint16_t)address.port,
                                          FV_FOREVER));
    assert_ok(send_text(ends.a.connection, "early"));
    assert_int_equal(fv_connection_wait_connected(ends.a.connection, SHORT_WAIT), -ETIMEDOUT);
    assert_ok(
        fv_device_listen(ends.b.device, address.host, (uint16_t)address.port, SMALL, &listener));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    expect_text(ends.b.connection, "early");
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(retrying_ends_with_the_last_failure_or_when_closed)
{
    pair ends = pair_open();
    const fv_address address = free_address(ends.b.device);
    const int64_t start = fvi_now();

    assert_ok(fv_connection_create(ends.a.device, SMALL, &ends.a.connection));
    assert_ok(fv_connection_create(ends.b.device, SMALL, &ends.b.connection));
    assert_ok(fv_connection_dial_retrying(ends.a.connection, address.host, (uint16_t)address.port,
                                          SHORT_WAIT));
    assert_ok(fv_connection_dial_retrying(ends.b.connection, address.host, (uint16_t)address.port,
                                          FV_FOREVER));
    assert_fails(fv_connection_wait_connected(ends.a.connection, LONG_WAIT), ECONNREFUSED,
                 "nothing listens there");
    assert_true(fvi_now() - start >= SHORT_WAIT);
    assert_int_equal(info_of(ends.b.connection).state, FV_CONNECTION_CONNECTING);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_agree_on_their_addresses_and_keep_them),
        cmocka_unit_test(a_retrying_client_waits_for_its_server),
        cmocka_unit_test(retrying_ends_with_the_last_failure_or_when_closed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
