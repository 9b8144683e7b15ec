/* Cancelling writes, reads and batches. */
#include "pair.h"

#define PIECES 64
#define PIECE  ((size_t)512)
#define DEPTH  8

static uint64_t write_at(pair *ends, uint64_t offset, uint32_t flags, uint32_t imm)
{
    return (uint64_t)assert_ok(fv_connection_write(ends->a.connection, ends->a.region, offset,
                                                   PIECE, &ends->b.remote, offset, flags, imm));
}

/* Every other piece, so that none merges. */
static uint64_t write_pieces(pair *ends, uint64_t count, uint32_t flags, uint32_t imm)
{
    static const fv_pool pool = {0, 0, 0, PIECE, 2 * PIECE, PIECES};
    uint64_t ids[PIECES];

    for (uint64_t i = 0; i < count; i++)
        ids[i] = i;
    return (uint64_t)assert_ok(fv_connection_write_blocks(
        ends->a.connection, &(fv_blocks){&ends->a.region, 1, &pool, 1}, ids,
        &(fv_remote_blocks){&ends->b.remote, 1, &pool, 1}, ids, count, flags, imm));
}

/* Leaves one send on the card, which the peer has no buffer for. */
static pair stalled_pair(void)
{
    pair ends = pair_connected(OPTIONS(.send_depth = DEPTH, .recv_depth = 1));

    assert_done(ends.a.connection, send_text(ends.a.connection, "first"));
    assert_ok(send_text(ends.a.connection, "stalled"));
    return ends;
}

static void resume(pair *ends)
{
    expect_text(ends->b.connection, "first");
    expect_text(ends->b.connection, "stalled");
}

TEST(work_that_has_not_begun_ends_at_once)
{
    pair ends = pair_open();
    fv_listener *listener;
    fv_region *target;

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_device_dial(ends.a.device, "127.0.0.1", fv_listener_port(listener), NULL,
                             LONG_WAIT, &ends.a.connection));
    assert_ok(fv_region_alloc(ends.a.device, PIECE, 0, &target));

    fv_connection *client = ends.a.connection;
    uint64_t first = write_at(&ends, 0, 0, 0), kept = write_at(&ends, PIECE, 0, 0);
    const int64_t later[] = {
        fv_connection_read(client, target, 0, PIECE, &ends.b.remote, 0, 0),
        fv_connection_write_bytes(client, "bytes", 5, &ends.b.remote, 0, 0, 0),
        (int64_t)write_pieces(&ends, PIECES, 0, 0),
    };

    for (int i = 3; i--;) {
        assert_int_equal(fv_connection_cancel(client, (uint64_t)assert_ok(later[i])), 1);
        assert_fails(fv_connection_wait(client, (uint64_t)later[i], 0), ECANCELED, "cancelled");
    }
    assert_ok(fv_region_release(target));
    assert_int_equal(fv_connection_cancel(client, first), 1);
    assert_int_equal(fv_connection_finished(client), first);
    assert_int_equal(info_of(client).pending_write, 1);
    assert_fails(fv_connection_drain(client, 0), ETIMEDOUT, "not accepted");

    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    assert_ok(fv_connection_drain(client, LONG_WAIT));
    assert_true(is_zero(ends.b.memory, PIECE));
    assert_memory_equal(ends.b.memory + PIECE, ends.a.memory + PIECE, PIECE);
    assert_true(is_zero(ends.b.memory + 2 * PIECE, MEMORY - 2 * PIECE));
    assert_int_equal(fv_connection_cancel(client, kept), 0);
    assert_int_equal(fv_connection_cancel(client, first), 1);
    assert_fails(fv_connection_cancel(client, 99), EINVAL, "never given");
    assert_ok(fv_connection_wait(client, kept, 0));
    assert_ok(fv_connection_close(client, LONG_WAIT));
    assert_fails(fv_connection_wait(client, first, 0), ECANCELED, "cancelled");
    fv_listener_release(listener);
    pair_release(&ends);
}

/* With DEPTH - 1 pieces, only the notice has not reached the card. */
TEST(work_that_has_begun_ends_with_its_pieces_and_tells_the_peer_nothing)
{
    for (uint64_t count = DEPTH - 1; count <= PIECES; count += PIECES - DEPTH + 1) {
        pair ends = stalled_pair();
        uint64_t ticket = write_pieces(&ends, count, FV_POST_IMM, 7);
        uint64_t send = (uint64_t)assert_ok(send_text(ends.a.connection, "after"));

        assert_int_equal(fv_connection_cancel(ends.a.connection, send), 0);
        assert_int_equal(fv_connection_cancel(ends.a.connection, ticket), 1);
        assert_int_equal(fv_connection_wait(ends.a.connection, ticket, SHORT_WAIT), -ETIMEDOUT);
        assert_fails(fv_region_close(ends.a.region), EBUSY, "unfinished work");
        resume(&ends);
        assert_fails(fv_connection_wait(ends.a.connection, ticket, LONG_WAIT), ECANCELED,
                     "may have landed");
        assert_int_equal(expect_text(ends.b.connection, "after").has_imm, 0);
        assert_true(is_zero(ends.b.memory + 2 * PIECE * (DEPTH - 1), 2 * PIECE * PIECES));
        assert_ok(fv_connection_close(ends.a.connection, LONG_WAIT));
        pair_release(&ends);
    }
}

TEST(what_the_card_has_whole_goes_on)
{
    pair ends = stalled_pair();
    uint64_t ticket = write_at(&ends, 0, FV_POST_IMM, 7);
    fv_message notice;

    assert_int_equal(fv_connection_cancel(ends.a.connection, ticket), 0);
    resume(&ends);
    assert_ok(fv_connection_recv(ends.b.connection, &notice, NULL, 0, LONG_WAIT));
    assert_int_equal(notice.imm, 7);
    assert_done(ends.a.connection, (int64_t)ticket);
    pair_release(&ends);
}

TEST(aborting_ends_the_wait_for_a_hung_peer)
{
    pair ends = stalled_pair();
    uint64_t begun = write_pieces(&ends, PIECES, 0, 0), lost = write_at(&ends, 0, 0, 0);
    uint64_t waiting = write_at(&ends, 0, 0, 0);

    assert_int_equal(fv_connection_cancel(ends.a.connection, waiting), 1);
    assert_int_equal(fv_connection_cancel(ends.a.connection, begun), 1);
    fv_connection_abort(ends.a.connection);
    assert_int_equal(fv_connection_wait(ends.a.connection, begun, 0), -ECANCELED);
    assert_int_equal(fv_connection_wait(ends.a.connection, waiting, 0), -ECANCELED);
    assert_int_equal(fv_connection_cancel(ends.a.connection, lost), 0);
    assert_int_equal(fv_connection_wait(ends.a.connection, lost, 0), -EBADF);
    assert_ok(fv_region_close(ends.a.region));
    pair_release(&ends);
}

TEST(a_masked_atomic_is_followed_past_cancelled_work)
{
    pair ends = stalled_pair();

    assert_ok(fv_connection_masked_fetch_add(ends.a.connection, &ends.b.remote, 0, 1, 0, NULL, 0));
    assert_int_equal(fv_connection_cancel(ends.a.connection, write_at(&ends, PIECE, 0, 0)), 1);
    resume(&ends);
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    assert_int_equal(ends.b.memory[0], 1);
    assert_true(is_zero(ends.b.memory + PIECE, PIECE));
    pair_release(&ends);
}

TEST(the_latest_cancelled_tickets_are_remembered)
{
    enum { ROUNDS = FV_CANCELS_KEPT + 10 };
    pair ends = stalled_pair();
    uint64_t start = write_pieces(&ends, PIECES, 0, 0);

    for (int i = 0; i < ROUNDS; i++) {
        assert_int_equal(fv_connection_cancel(ends.a.connection, write_at(&ends, 0, 0, 0)), 1);
        write_at(&ends, 0, 0, 0);
    }
    resume(&ends);
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    for (uint64_t i = ROUNDS - FV_CANCELS_KEPT; i < ROUNDS; i++) {
        assert_int_equal(fv_connection_wait(ends.a.connection, start + 2 * i + 1, 0), -ECANCELED);
        assert_ok(fv_connection_wait(ends.a.connection, start + 2 * i + 2, 0));
    }
    pair_release(&ends);
}

/* The queue is shallow, so that cancelling meets work at every stage. */
TEST(just_the_work_that_was_not_cancelled_is_announced)
{
    enum { ROUNDS = 40, EACH = 4 };
    pair ends = pair_by_dialling("127.0.0.1", OPTIONS(.send_depth = 4, .recv_depth = EACH + 1));
    fv_connection *connection = ends.a.connection;
    const uint32_t flags = device_has(FV_FEATURE_IMMEDIATES) ? FV_POST_IMM : 0;
    unsigned seed = 1;
    int cancels = 0;

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t tickets[EACH];
        int gone[EACH];
        fv_message notice;

        for (uint32_t i = 0; i < EACH; i++)
            tickets[i] = write_pieces(&ends, 1 + (uint64_t)rand_r(&seed) % PIECES, flags, i);
        for (int i = 0; i < EACH; i++)
            gone[i] =
                rand_r(&seed) & 256 && assert_ok(fv_connection_cancel(connection, tickets[i]));
        assert_ok(send_text(connection, "end"));
        for (int i = 0; i < EACH; i++) {
            assert_int_equal(fv_connection_wait(connection, tickets[i], LONG_WAIT),
                             gone[i] ? -ECANCELED : 0);
            cancels += gone[i];
            if (gone[i] || !flags)
                continue;
            assert_ok(fv_connection_recv(ends.b.connection, &notice, NULL, 0, LONG_WAIT));
            assert_int_equal(notice.imm, i);
        }
        expect_text(ends.b.connection, "end");
    }
    assert_true(cancels > 0);
    assert_ok(fv_connection_close(connection, LONG_WAIT));
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_that_has_not_begun_ends_at_once),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES,
                     work_that_has_begun_ends_with_its_pieces_and_tells_the_peer_nothing),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, what_the_card_has_whole_goes_on),
        cmocka_unit_test(aborting_ends_the_wait_for_a_hung_peer),
        TEST_NEEDING(FV_FEATURE_ATOMICS, a_masked_atomic_is_followed_past_cancelled_work),
        cmocka_unit_test(the_latest_cancelled_tickets_are_remembered),
        cmocka_unit_test(just_the_work_that_was_not_cancelled_is_announced),
    };

    return run_tests_needing(0, tests);
}
