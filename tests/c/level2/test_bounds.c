/* Memory has a bound under every pattern of posting, and the engine grows instead of refusing. */
#include "job.h"

#include "connection/connection.h"

static pair stalled_pair(const fv_connection_options *options)
{
    pair ends = pair_by_endpoints(options);

    assert_done(ends.a.connection, send_text(ends.a.connection, "fills the buffer"));
    assert_ok(send_text(ends.a.connection, "stalls"));
    return ends;
}

static void resume(pair *ends)
{
    expect_text(ends->b.connection, "fills the buffer");
    assert_ok(fv_connection_drain(ends->a.connection, LONG_WAIT));
}

TEST(the_arrays_of_batches_count_as_copies)
{
    enum { COUNT = 1 << 20 }; /* 16 MiB of arrays */
    pair ends = stalled_pair(OPTIONS(.recv_depth = 1));
    uint64_t *offsets = test_calloc(COUNT, sizeof(*offsets));
    const fv_batch batch = {COUNT, offsets, offsets, NULL, 1};
    int64_t result;
    int taken = 0;

    while ((result = fv_connection_write_many(ends.a.connection, ends.a.region, 0, MEMORY,
                                              &ends.b.remote, &batch, FV_POST_NO_WAIT, 0)) > 0)
        assert_in_range(++taken, 1, 3);
    assert_fails(result, EAGAIN, "is full");
    assert_int_equal(taken, 3);
    test_free(offsets);
    pair_release(&ends);
}

TEST(an_event_loop_may_overflow_the_backlog_up_to_the_hard_limit)
{
    pair ends = stalled_pair(OPTIONS(.recv_depth = 1, .backlog = 16));
    fv_connection *connection = ends.a.connection;
    fvi_send_queue *queue = &connection->member.sends;

    for (int i = 0; i < 1000; i++)
        assert_ok(
            fv_connection_write_bytes(connection, "x", 1, &ends.b.remote, 0, FV_POST_OVERFLOW, 0));
    assert_fails(fv_connection_send_bytes(connection, "x", 1, FV_POST_NO_WAIT, 0), EAGAIN, "full");

    /* As if all but some 100 KiB had been copied. */
    fvi_engine_lock(fvi_engine_of(connection));
    queue->copied_bytes += FVI_HARD_LIMIT - MEMORY;
    fvi_engine_unlock(fvi_engine_of(connection));
    assert_fails(fv_connection_write_bytes(connection, ends.a.memory, MEMORY, &ends.b.remote, 0,
                                           FV_POST_OVERFLOW, 0),
                 ENOBUFS, "2 GiB");
    assert_ok(
        fv_connection_write_bytes(connection, "x", 1, &ends.b.remote, 0, FV_POST_OVERFLOW, 0));
    resume(&ends);
    fvi_engine_lock(fvi_engine_of(connection));
    assert_int_equal(queue->copied_bytes, FVI_HARD_LIMIT - MEMORY);
    assert_in_range(queue->ops_mask, 0, 15);
    fvi_engine_unlock(fvi_engine_of(connection));
    pair_release(&ends);
}

TEST(a_revoke_is_taken_by_a_full_backlog)
{
    pair ends = stalled_pair(OPTIONS(.recv_depth = 1, .backlog = 2));
    fv_connection *connection = ends.a.connection;
    fv_remote_region granted;
    fv_region *region;

    assert_ok(fv_region_alloc(ends.a.device, 4096, FV_REGION_GRANTABLE, &region));
    assert_ok(fv_connection_grant(connection, region, 0, 64, FV_REMOTE_WRITE, &granted, 0));
    assert_fails(fv_connection_send_bytes(connection, "x", 1, FV_POST_NO_WAIT, 0), EAGAIN, "full");
    assert_ok(fv_connection_revoke(connection, &granted, FV_POST_NO_WAIT));
    resume(&ends);
    assert_ok(fv_region_release(region));
    pair_release(&ends);
}

/* Each pair of completion queues has room for four of these. */
TEST(completion_queues_are_added_as_ranks_connect)
{
    job ranks;

    job_open(&ranks, 6);
    job_start(&ranks, 0, OPTIONS(.send_depth = 16384));
    for (int round = 0; round < 2; round++)
        for (uint32_t rank = 1; rank < ranks.size; rank++) {
            assert_done(between(&ranks, 0, rank), send_text(between(&ranks, 0, rank), "there"));
            expect_text(between(&ranks, rank, 0), "there");
            assert_ok(send_text(between(&ranks, rank, 0), "back"));
            expect_text(between(&ranks, 0, rank), "back");
        }
    assert_non_null(fvi_engine_of(between(&ranks, 0, 1))->cqs->next);
    job_release(&ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_arrays_of_batches_count_as_copies),
        cmocka_unit_test(an_event_loop_may_overflow_the_backlog_up_to_the_hard_limit),
        cmocka_unit_test(a_revoke_is_taken_by_a_full_backlog),
        cmocka_unit_test(completion_queues_are_added_as_ranks_connect),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
