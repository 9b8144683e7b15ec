/* What InfiniBand gives for nothing and iWARP does not, between a client and its server. Each test
 * runs in both directions, since iWARP treats the two sides differently. */
#include "pair.h"

static void both_ways(void (*check)(end *from, end *to), const fv_connection_options *options)
{
    for (int server_acts = 0; server_acts < 2; server_acts++) {
        pair ends = pair_by_dialling("127.0.0.1", options);
        end *from = server_acts ? &ends.b : &ends.a, *to = server_acts ? &ends.a : &ends.b;

        fill_pattern(from->memory, MEMORY);
        memset(to->memory, 0, MEMORY);
        check(from, to);
        pair_release(&ends);
    }
}

static void speak_first(end *from, end *to)
{
    assert_done(from->connection, send_text(from->connection, "first"));
    expect_text(to->connection, "first");
}

TEST(either_side_may_speak_first)
{
    both_ways(speak_first, NULL);
}

static void overfill(end *from, end *to)
{
    enum { MESSAGES = 60 };
    fv_message message;

    for (uint32_t i = 0; i < MESSAGES; i++)
        assert_ok(fv_connection_send_bytes(from->connection, &i, sizeof(i), 0, 0));
    assert_done(from->connection, 3);
    assert_fails(fv_connection_drain(from->connection, SHORT_WAIT), ETIMEDOUT, "receive buffers");
    assert_int_equal(fv_connection_finished(from->connection), 3);
    speak_first(to, from);
    /* The sender makes no further call. */
    for (uint32_t i = 0, number; i < MESSAGES; i++) {
        assert_ok(fv_connection_recv(to->connection, &message, &number, sizeof(number), LONG_WAIT));
        assert_int_equal(number, i);
    }
    assert_ok(fv_connection_drain(from->connection, LONG_WAIT));
}

TEST(a_full_receiver_stalls_the_sender_and_can_still_send)
{
    both_ways(overfill, OPTIONS(.recv_depth = 3, .send_depth = 1));
    both_ways(overfill, OPTIONS(.recv_depth = 3));
}

TEST(limits_are_agreed_whichever_side_has_the_smaller)
{
    const fv_connection_options *small = OPTIONS(.max_message = 100, .max_rd_atomic = 1);

    for (int is_servers = 0; is_servers < 2; is_servers++) {
        pair ends = pair_open();

        pair_connect(&ends, is_servers ? NULL : small, is_servers ? small : NULL);

        end *larger = is_servers ? &ends.a : &ends.b, *smaller = is_servers ? &ends.b : &ends.a;
        fv_connection *connection = larger->connection;

        assert_int_equal(info_of(connection).max_rd_atomic, 1);
        assert_fails(fv_connection_send(connection, larger->region, 0, 101, 0, 0), EMSGSIZE,
                     "max_message, 100");
        for (int i = 0; i < 20; i++)
            assert_ok(fv_connection_read(connection, larger->region, 0, 8, &smaller->remote, 0, 0));
        assert_done(connection, fv_connection_send(connection, larger->region, 0, 100, 0, 0));
        pair_release(&ends);
    }
}

static void write_and_look(end *from, end *to)
{
    for (uint8_t round = 1; round <= 8; round++) {
        from->memory[MEMORY - 1] = round;
        assert_done(from->connection, fv_connection_write(from->connection, from->region, 0, MEMORY,
                                                          &to->remote, 0, 0, 0));
        assert_int_equal(to->memory[MEMORY - 1], round);
    }
}

TEST(a_finished_write_has_landed)
{
    both_ways(write_and_look, NULL);
}

static void write_with_a_wrong_key(end *from, end *to)
{
    fv_remote_region wrong = to->remote;

    wrong.rkey ^= 0x5500;
    assert_fails(outcome(from->connection,
                         fv_connection_write_bytes(from->connection, "x", 1, &wrong, 0, 0, 0)),
                 EIO, "refused the key");
}

TEST(a_write_that_the_peer_refuses_never_succeeds)
{
    both_ways(write_with_a_wrong_key, NULL);
}

/* An iWARP card wants remote write access to the target of a read. */
static void read_and_then_be_written(end *from, end *to)
{
    fv_remote_region own_key;
    fv_region *target;

    assert_ok(fv_region_alloc(to->device, 4096, FV_REMOTE_READ, &target));
    assert_done(to->connection,
                fv_connection_read(to->connection, target, 0, 4096, &from->remote, 0, 0));
    assert_ok(fv_region_remote(target, &own_key));
    own_key.access |= FV_REMOTE_WRITE;
    assert_fails(outcome(from->connection,
                         fv_connection_write_bytes(from->connection, "\0", 1, &own_key, 0, 0, 0)),
                 EIO, "refused the key");
    assert_memory_equal(fv_region_data(target), from->memory, 4096);
    assert_ok(fv_region_release(target));
}

TEST(reading_into_a_region_does_not_open_its_key_to_writes)
{
    both_ways(read_and_then_be_written, NULL);
}

static void close_at_once(end *from, end *to)
{
    assert_ok(fv_connection_close(from->connection, LONG_WAIT));
    assert_fails(receive_nothing(to->connection, LONG_WAIT), ECONNRESET, "closed the connection");
    assert_int_equal(info_of(to->connection).peer_end, FV_PEER_END_CLEAN);
    assert_ok(fv_connection_close(to->connection, LONG_WAIT));
}

static void close_behind_work(end *from, end *to)
{
    assert_ok(fv_connection_write(from->connection, from->region, 0, MEMORY, &to->remote, 0, 0, 0));
    assert_ok(send_text(from->connection, "last"));
    assert_ok(fv_connection_close(from->connection, LONG_WAIT));
    assert_memory_equal(to->memory, from->memory, MEMORY);
    expect_text(to->connection, "last");
    close_at_once(from, to);
}

/* As an event loop or a dropped handle does, while the sender's proof is still being answered. */
static void close_with_no_time(end *from, end *to)
{
    assert_ok(send_text(to->connection, "last"));
    expect_text(from->connection, "last");
    assert_ok(fv_connection_close(from->connection, 0));
    close_at_once(from, to);
}

static void abort_at_once(end *from, end *to)
{
    assert_int_equal(info_of(to->connection).peer_end, FV_PEER_END_NONE);
    fv_connection_abort(from->connection);
    assert_fails(receive_nothing(to->connection, LONG_WAIT), ECONNRESET, "died or aborted");
    assert_int_equal(info_of(to->connection).peer_end, FV_PEER_END_ABRUPT);
}

TEST(an_orderly_close_is_reported_as_one_and_an_abort_is_not)
{
    both_ways(close_at_once, NULL);
    both_ways(close_behind_work, NULL);
    for (int round = 0; round < 5; round++)
        both_ways(close_with_no_time, NULL);
    both_ways(abort_at_once, NULL);
}

/* The receiver's own goodbye must not cut off the proof of what it has received. */
static void close_on_the_last_message(end *from, end *to)
{
    int64_t ticket = send_text(from->connection, "last");

    expect_text(to->connection, "last");
    assert_ok(fv_connection_close(to->connection, LONG_WAIT));
    assert_done(from->connection, ticket);
    assert_ok(fv_connection_close(from->connection, LONG_WAIT));
}

TEST(a_message_that_was_received_counts_as_sent)
{
    for (int round = 0; round < 5; round++)
        both_ways(close_on_the_last_message, NULL);
}

static void write_relaxed(end *from, end *to)
{
    fv_remote_region remote;
    fv_region *target;

    assert_ok(
        fv_region_alloc(to->device, MEMORY, FV_REMOTE_WRITE | FV_REGION_RELAXED_ORDERING, &target));
    assert_ok(fv_region_remote(target, &remote));
    assert_ok(fv_connection_write(from->connection, from->region, 0, MEMORY, &remote, 0, 0, 0));
    assert_ok(send_text(from->connection, "landed"));
    expect_text(to->connection, "landed");
    assert_memory_equal(fv_region_data(target), from->memory, MEMORY);
    assert_ok(fv_region_release(target));
}

TEST(when_a_message_arrives_all_before_it_has_landed_even_if_relaxed)
{
    both_ways(write_relaxed, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_side_may_speak_first),
        cmocka_unit_test(a_full_receiver_stalls_the_sender_and_can_still_send),
        cmocka_unit_test(limits_are_agreed_whichever_side_has_the_smaller),
        cmocka_unit_test(a_finished_write_has_landed),
        cmocka_unit_test(a_write_that_the_peer_refuses_never_succeeds),
        cmocka_unit_test(reading_into_a_region_does_not_open_its_key_to_writes),
        cmocka_unit_test(an_orderly_close_is_reported_as_one_and_an_abort_is_not),
        cmocka_unit_test(a_message_that_was_received_counts_as_sent),
        cmocka_unit_test(when_a_message_arrives_all_before_it_has_landed_even_if_relaxed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
