/* Options, and connecting by endpoints and by TCP, with peers that misbehave. */
#include <poll.h>
#include <unistd.h>

#include "pair.h"
#include "raw.h"

#include "setup/greeting.h"

TEST(bad_options_are_refused_by_name)
{
    fv_device *device = open_device();
    fv_connection *connection;

    assert_fails(fv_connection_create(device, OPTIONS(.send_depth = FV_OPTION_ZERO), &connection),
                 EINVAL, "send_depth");
    assert_fails(fv_connection_create(device, OPTIONS(.recv_depth = 1 << 30), &connection), EINVAL,
                 "recv_depth");
    assert_fails(fv_connection_create(device, OPTIONS(.mtu = 1000), &connection), EINVAL, "mtu");
    assert_fails(fv_connection_create(device, OPTIONS(.psn = 1 << 24), &connection), EINVAL, "psn");
    assert_fails(fv_connection_create(device, OPTIONS(.retry_cnt = 8), &connection), EINVAL,
                 "retry_cnt");
    assert_fails(fv_connection_create(device, OPTIONS(.setup = 9), &connection), EINVAL, "setup");
    assert_fails(fv_connection_create(device, &(fv_connection_options){0}, &connection), EINVAL,
                 "size");
    assert_null(connection);
    fv_device_release(device);
}

TEST(a_refused_endpoint_leaves_room_for_another)
{
    pair ends = pair_open();
    fv_endpoint wrong;

    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
    assert_ok(fv_connection_create(ends.b.device, NULL, &ends.b.connection));
    assert_fails(send_text(ends.a.connection, "early"), ENOTCONN, "no peer");
    assert_fails(receive_nothing(ends.a.connection, LONG_WAIT), ENOTCONN, "no peer");
    assert_ok(fv_connection_endpoint(ends.b.connection, &wrong));
    wrong.qp_num = 1 << 24;
    assert_fails(fv_connection_connect(ends.a.connection, &wrong), EINVAL, "24");
    connect_both(ends.a.connection, ends.b.connection);
    assert_fails(fv_connection_connect(ends.a.connection, &wrong), EISCONN, "already");
    assert_fails(fv_connection_dial(ends.a.connection, "127.0.0.1", 1), EISCONN, "already");
    assert_done(ends.a.connection, send_text(ends.a.connection, "second try"));
    pair_release(&ends);
}

TEST(work_can_be_posted_while_dialling)
{
    pair ends = pair_open();
    fv_listener *listener;

    assert_ok(fv_device_listen(ends.b.device, "localhost", 0, NULL, &listener));
    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
    assert_ok(fv_connection_dial(ends.a.connection, "localhost", fv_listener_port(listener)));
    assert_ok(send_text(ends.a.connection, "eager"));
    /* The client is gone before the server so much as looks. */
    assert_ok(fv_connection_close(ends.a.connection, LONG_WAIT));
    assert_int_equal(poll(&(struct pollfd){fv_listener_fd(listener), POLLIN, 0}, 1, 60000), 1);
    assert_ok(fv_listener_accept(listener, 0, &ends.b.connection));
    assert_int_equal(poll(&(struct pollfd){fv_listener_fd(listener), POLLIN, 0}, 1, 0), 0);
    expect_text(ends.b.connection, "eager");
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(foreign_handshakes_connect_with_their_own_assumptions)
{
    static const uint32_t expected[][2] = {{FV_SETUP_PINGPONG, 1024}, {FV_SETUP_ASYNC_RDMA, 512}};

    for (int i = 0; i < 2; i++) {
        pair ends = pair_by_dialling("127.0.0.1", OPTIONS(.setup = expected[i][0]));

        assert_int_equal(info_of(ends.a.connection).mtu, expected[i][1]);
        assert_ok(fv_connection_send_bytes(ends.b.connection, "hello", 5, FV_POST_IMM, 0x01020304));
        assert_int_equal(expect_text(ends.a.connection, "hello").imm, 0x01020304);
        pair_release(&ends);
    }
}

TEST(a_listener_binds_only_the_address_that_it_is_given)
{
    fv_device *device = open_device();
    fv_listener *listener, *second;
    fv_connection *connection;

    assert_ok(fv_device_listen(device, "127.0.0.2", 0, NULL, &listener));

    uint16_t port = fv_listener_port(listener);

    assert_int_equal(connect_raw("127.0.0.1", port), -1);
    assert_fails(fv_device_dial(device, "127.0.0.1", port, NULL, LONG_WAIT, &connection),
                 ECONNREFUSED, "nothing listens");
    assert_fails(fv_device_listen(device, "127.0.0.2", port, NULL, &second), EADDRINUSE,
                 "127.0.0.2");
    assert_fails(fv_device_listen(device, "", 0, NULL, &second), EINVAL, "empty");
    assert_fails(fv_listener_accept(listener, 0, &connection), ETIMEDOUT, "127.0.0.2");
    fv_listener_release(listener);
    fv_device_release(device);
}

static int greet_raw(uint16_t port, const fvi_greeting *greeting, size_t cut, size_t flipped)
{
    uint8_t bytes[FVI_GREETING_MAX + 1];
    size_t size =
        (size_t)assert_ok(fvi_greeting_write(fvi_protocol_of(FV_SETUP_TCP), greeting, bytes));
    int fd = (int)assert_ok(connect_raw("127.0.0.1", port));

    if (flipped)
        bytes[flipped] ^= 1;
    assert_int_equal(send(fd, bytes, size - cut, 0), size - cut);
    return fd;
}

TEST(bad_clients_are_dropped_and_hold_up_nobody)
{
    pair ends = pair_open();
    fv_listener *listener;
    fv_connection *decoy, *none;
    fvi_greeting greeting = {0};

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_connection_create(ends.a.device, NULL, &decoy));
    assert_ok(fv_connection_endpoint(decoy, &greeting.endpoint));

    uint16_t port = fv_listener_port(listener);
    int stalling[] = {connect_raw("127.0.0.1", port), greet_raw(port, &greeting, 1, 0),
                      greet_raw(port, &greeting, 0, 0)};
    int browser = (int)assert_ok(connect_raw("127.0.0.1", port));

    assert_int_equal(send(browser, "GET /", 5, 0), 5);
    assert_dropped(browser);
    assert_dropped(greet_raw(port, &greeting, 0, 40));
    greeting.credentials.token[0] = 1;
    assert_dropped(greet_raw(port, &greeting, 0, 0));

    assert_ok(
        fv_device_dial(ends.a.device, "127.0.0.1", port, NULL, LONG_WAIT, &ends.a.connection));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    assert_ok(send_text(ends.a.connection, "served"));
    expect_text(ends.b.connection, "served");
    for (int i = 0; i < 3; i++)
        assert_dropped(stalling[i]);
    assert_fails(fv_listener_accept(listener, 0, &none), ETIMEDOUT, "no client");
    fv_connection_release(decoy);
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(a_crowd_of_silent_clients_makes_way)
{
    enum { CROWD = 300 };
    pair ends = pair_open();
    fv_listener *listener;
    int crowd[CROWD];

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
    for (int i = 0; i < CROWD; i++)
        crowd[i] = (int)assert_ok(connect_raw("127.0.0.1", fv_listener_port(listener)));
    assert_ok(fv_device_dial(ends.a.device, "127.0.0.1", fv_listener_port(listener), NULL,
                             LONG_WAIT, &ends.a.connection));
    /* The newest of them has not been dropped for its stalling yet, so we did not wait for that. */
    assert_int_equal(poll(&(struct pollfd){crowd[255], POLLIN, 0}, 1, 0), 0);
    for (int i = 0; i < CROWD; i++)
        close(crowd[i]);
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(a_server_that_is_not_ours_is_named)
{
    static const struct {
        const char *reply;
        int errnum;
        const char *words;
    } servers[] = {
        {"-ERR unknown\r\n", EPROTO, "\"-ERR unknown\\x0d\\x0a\""},
        {"FVH", EPROTO, "after 3 of 96 bytes"},
        {"FVH\2", EPROTO, "version 2"},
        {"FVNfull\033[2J\n", ECONNREFUSED, "saying \"full?[2J?\""},
        {"", ECONNRESET, "hung up"},
        {NULL, ETIMEDOUT, "has not answered"},
    };
    fv_device *device = open_device();
    uint16_t port;
    int server = listen_raw(&port);

    for (int i = 0; i < (int)FVI_COUNT(servers); i++) {
        const char *reply = servers[i].reply;
        fv_connection *connection;

        assert_ok(fv_connection_create(device, NULL, &connection));
        assert_ok(fv_connection_dial(connection, "127.0.0.1", port));

        int client = (int)assert_ok(accept(server, NULL, NULL));

        if (reply) {
            assert_int_equal(send(client, reply, strlen(reply), 0), strlen(reply));
            shutdown(client, SHUT_WR);
        }
        assert_fails(fv_connection_wait_connected(connection, reply ? LONG_WAIT : SHORT_WAIT),
                     servers[i].errnum, servers[i].words);
        assert_mentions(fv_last_error(), "127.0.0.1");
        fv_connection_release(connection);
        close(client);
    }
    close(server);
    fv_device_release(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_refused_by_name),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_refused_endpoint_leaves_room_for_another),
        cmocka_unit_test(work_can_be_posted_while_dialling),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, foreign_handshakes_connect_with_their_own_assumptions),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_listener_binds_only_the_address_that_it_is_given),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, bad_clients_are_dropped_and_hold_up_nobody),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_crowd_of_silent_clients_makes_way),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_server_that_is_not_ours_is_named),
    };

    return run_tests_needing(0, tests);
}
