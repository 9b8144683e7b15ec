/* What may happen before a handshake is over, and before the server has accepted. */
#include "pair.h"
#include "raw.h"

TEST(one_sided_work_waits_for_accept)
{
    pair ends = pair_open();
    fv_listener *listener;

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_device_dial(ends.a.device, "127.0.0.1", fv_listener_port(listener),
                             OPTIONS(.keepalive_ns = FVI_MILLISECOND), LONG_WAIT,
                             &ends.a.connection));

    fv_connection *client = ends.a.connection;

    assert_done(client, send_text(client, "early"));
    /* Long enough for probes, which would fail as any write does. */
    assert_fails(receive_nothing(client, SHORT_WAIT), ETIMEDOUT, "no message");

    int64_t write = assert_ok(fv_connection_write_bytes(client, "hi", 2, &ends.b.remote, 0, 0, 0));

    assert_fails(fv_connection_wait(client, (uint64_t)write, SHORT_WAIT), ETIMEDOUT,
                 "not accepted");
    assert_true(is_zero(ends.b.memory, MEMORY));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    assert_done(client, write);
    assert_memory_equal(ends.b.memory, "hi", 2);
    expect_text(ends.b.connection, "early");
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(a_client_that_does_not_wait_for_accept_fails)
{
    for (int reads = 0; reads < 2; reads++) {
        pair ends = pair_open();
        fv_listener *listener;
        uint8_t greeting[96];

        assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
        assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
        write_greeting(ends.a.connection, 0, greeting);

        fv_connection *client = ends.a.connection;
        int fd = shake_hands_raw(client, fv_listener_port(listener), greeting);
        int64_t ticket =
            reads ? fv_connection_read(client, ends.a.region, 0, 8, &ends.b.remote, 0, 0)
                  : fv_connection_write(client, ends.a.region, 0, 8, &ends.b.remote, 0, 0, 0);

        assert_int_equal(outcome(client, ticket), -EIO);
        assert_true(is_zero(ends.b.memory, MEMORY));
        assert_int_not_equal(ends.a.memory[0], 0);
        assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
        assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), EIO, "ended the connection");
        close(fd);
        fv_listener_release(listener);
        pair_release(&ends);
    }
}

TEST(an_early_send_is_held_to_the_peers_limit)
{
    static const char data[10000];
    pair ends = pair_open();
    fv_listener *listener;

    assert_ok(
        fv_device_listen(ends.b.device, "127.0.0.1", 0, OPTIONS(.max_message = 100), &listener));
    for (size_t length = 1000; length <= sizeof(data); length *= 10) {
        fv_connection *client;

        assert_ok(fv_connection_create(ends.a.device, OPTIONS(.max_message = 65536), &client));
        assert_ok(fv_connection_dial(client, "127.0.0.1", fv_listener_port(listener)));

        int64_t result = fv_connection_send_bytes(client, data, length, 0, 0);

        /* The longer one waits to hear the limit, and so is refused with nothing lost. */
        if (length > 4096)
            assert_fails(result, EMSGSIZE, "max_message, 100");
        if (result > 0)
            assert_fails(outcome(client, result), EMSGSIZE, "max_message, 100");
        else
            assert_done(client, fv_connection_send_bytes(client, data, 100, 0, 0));
        fv_connection_release(client);
    }
    fv_listener_release(listener);
    pair_release(&ends);
}

/* The ring grows into memory that an earlier one has left full of long sends, and the entries of
 * the cancelled work are not carried over. */
TEST(work_that_was_cancelled_while_dialling_is_held_to_no_limit)
{
    enum { CANCELLED = 15, SENDS = 17 };
    pair ends = pair_open();
    fv_listener *listener;
    fv_connection *earlier;
    uint16_t port;
    int silent = listen_raw(&port);

    assert_ok(fv_connection_create(ends.a.device, NULL, &earlier));
    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));

    fv_connection *client = ends.a.connection;

    assert_ok(fv_connection_dial(earlier, "127.0.0.1", port));
    assert_ok(fv_connection_dial_retrying(client, "127.0.0.1", port, LONG_WAIT));
    for (int i = 0; i < CANCELLED + SENDS; i++)
        assert_ok(fv_connection_send(earlier, ends.a.region, 0, 1000, 0, 0));
    for (int i = 0; i < CANCELLED; i++) {
        int64_t ticket =
            assert_ok(fv_connection_write_bytes(client, "", 0, &ends.b.remote, 0, 0, 0));

        assert_int_equal(fv_connection_cancel(client, (uint64_t)ticket), 1);
    }
    for (int i = 0; i < SENDS - 1; i++)
        assert_ok(fv_connection_send_bytes(client, NULL, 0, 0, 0));
    fv_connection_abort(earlier);
    assert_ok(fv_connection_send_bytes(client, NULL, 0, 0, 0));
    close(silent);
    assert_ok(
        fv_device_listen(ends.b.device, "127.0.0.1", port, OPTIONS(.max_message = 100), &listener));
    assert_ok(fv_connection_drain(client, LONG_WAIT));
    fv_connection_release(earlier);
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(only_a_handshake_draws_its_first_packet_number)
{
    pair exchanged = pair_by_endpoints(NULL);
    pair fixed = pair_by_dialling("127.0.0.1", OPTIONS(.psn = FV_OPTION_ZERO));
    pair one = pair_by_dialling("127.0.0.1", NULL), other = pair_by_dialling("127.0.0.1", NULL);
    fv_connection_info first = info_of(one.a.connection), second = info_of(other.a.connection);

    assert_int_equal(info_of(exchanged.a.connection).local.psn, 0);
    assert_int_equal(info_of(fixed.a.connection).local.psn, 0);
    assert_int_not_equal(first.local.psn, second.local.psn);
    assert_int_not_equal(first.remote.psn, second.remote.psn);
    pair_release(&exchanged);
    pair_release(&fixed);
    pair_release(&one);
    pair_release(&other);
}

TEST(a_host_may_be_in_brackets_and_other_additions_are_named)
{
    static const char *const mistakes[][2] = {
        {"127.0.0.1:7471", "port by itself"},
        {"[::1]:7471", "port by itself"},
        {"tcp://127.0.0.1", "not a URL"},
        {" 127.0.0.1", "blanks"},
        {"[::1", "brackets"},
    };
    fv_device *device = open_device();
    fv_listener *listener;

    pair ends = pair_by_dialling("[::ffff:127.0.0.1]", NULL);

    for (size_t i = 0; i < sizeof(mistakes) / sizeof(mistakes[0]); i++)
        assert_fails(fv_device_listen(device, mistakes[i][0], 0, NULL, &listener), EADDRNOTAVAIL,
                     mistakes[i][1]);
    pair_release(&ends);
    fv_device_release(device);
}

TEST(a_notice_has_the_whole_length_or_none)
{
    static const uint64_t offsets[] = {0, 16384, 32768}, lengths[] = {4096, 8192, 100};
    pair ends = pair_by_endpoints(OPTIONS(.send_depth = 3));
    fv_connection *connection = ends.a.connection;

    for (uint64_t count = 1; count <= 3; count++) {
        const fv_batch batch = {count, offsets, offsets, lengths, 0};

        assert_ok(fv_connection_write_many(connection, ends.a.region, 0, MEMORY, &ends.b.remote,
                                           &batch, FV_POST_IMM, 7));
        assert_int_equal(expect_text(ends.b.connection, "").length, count == 1 ? 4096 : 0);
        assert_int_not_equal(ends.b.memory[offsets[count - 1] + lengths[count - 1] - 1], 0);
    }
    for (size_t length = 50; length <= 50000; length *= 10) {
        assert_ok(fv_connection_write_bytes(connection, ends.a.memory, length, &ends.b.remote, 0,
                                            FV_POST_IMM, 7));
        assert_int_equal(expect_text(ends.b.connection, "").length, length <= 4096 ? length : 0);
    }
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_sided_work_waits_for_accept),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_client_that_does_not_wait_for_accept_fails),
        cmocka_unit_test(an_early_send_is_held_to_the_peers_limit),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                     work_that_was_cancelled_while_dialling_is_held_to_no_limit),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, only_a_handshake_draws_its_first_packet_number),
        cmocka_unit_test(a_host_may_be_in_brackets_and_other_additions_are_named),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, a_notice_has_the_whole_length_or_none),
    };

    return run_tests_needing(0, tests);
}
