/* Blocks. tests/python/api/test_blocks.py compares random layouts with NumPy. */
#include <stdatomic.h>

#include "pair.h"

#define IDS(...) ((const uint64_t[]){__VA_ARGS__})

static atomic_uint requests_with_data;

/* The linker sends the library's calls here. */
int __real_fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad);

int __wrap_fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad)
{
    for (const fv_send_wr *each = wr; each; each = each->next)
        requests_with_data += each->num_sge && each->sg_list->length >= 256;
    return __real_fv_post_send(qp, wr, bad);
}

typedef struct lists {
    fv_blocks local;
    fv_remote_blocks remote;
} lists;

static lists lists_of(pair *ends, const fv_pool *local, const fv_pool *remote, uint64_t count)
{
    return (lists){{&ends->a.region, 1, local, count}, {&ends->b.remote, 1, remote, count}};
}

static int64_t write_one(pair *ends, lists both, uint64_t id, uint64_t remote_id)
{
    return fv_connection_write_blocks(ends->a.connection, &both.local, &id, &both.remote,
                                      &remote_id, 1, 0, 0);
}

TEST(neighbours_merge_unless_a_pool_has_gaps)
{
    static const fv_pool here[] = {{0, 0, 0, 256, 256, 16}, {0, 0, 8192, 512, 512, 16}};
    static const fv_pool there[] = {{0, 0, 4096, 256, 256, 8}, {0, 0, 65536, 512, 1024, 8}};
    const uint64_t *ids = IDS(3, 4, 5, 6, 15), *remote_ids = IDS(0, 1, 2, 7, 4);
    pair ends = pair_by_dialling("127.0.0.1", OPTIONS(.send_depth = 4));
    lists both = lists_of(&ends, here, there, 2);
    uint8_t *expected = calloc(MEMORY, 1);

    for (int pool = 0; pool < 2; pool++)
        for (int i = 0; i < 5; i++)
            memcpy(expected + there[pool].offset + remote_ids[i] * there[pool].stride,
                   ends.a.memory + here[pool].offset + ids[i] * here[pool].stride,
                   here[pool].block_size);
    requests_with_data = 0;
    assert_done(ends.a.connection, fv_connection_write_blocks(ends.a.connection, &both.local, ids,
                                                              &both.remote, remote_ids, 5, 0, 0));
    assert_int_equal(requests_with_data, 3 + 5);
    assert_memory_equal(ends.b.memory, expected, MEMORY);
    free(expected);
    pair_release(&ends);
}

TEST(a_notice_has_the_whole_length_or_none)
{
    static const fv_pool pool = {0, 0, 0, 256, 256, 16};
    static const struct {
        uint64_t ids[2], count, length;
    } cases[] = {{{1, 2}, 2, 512}, {{1, 3}, 2, 0}, {{0}, 0, 0}};
    pair ends = pair_connected(NULL);
    lists both = lists_of(&ends, &pool, &pool, 1);
    fv_message notice;

    for (uint32_t i = 0; i < 3; i++) {
        assert_done(ends.a.connection,
                    fv_connection_write_blocks(ends.a.connection, &both.local, cases[i].ids,
                                               &both.remote, cases[i].ids, cases[i].count,
                                               FV_POST_IMM, i));
        assert_ok(fv_connection_recv(ends.b.connection, &notice, NULL, 0, LONG_WAIT));
        assert_int_equal(notice.kind, FV_MESSAGE_WRITE);
        assert_int_equal(notice.imm, i);
        assert_int_equal(notice.length, cases[i].length);
    }
    pair_release(&ends);
}

TEST(a_pool_runs_on_through_several_regions)
{
    static const size_t near[] = {0, 1000, 1000, 5001, 12000}, far[] = {0, 7, 4096, 12000};
    static const fv_pool here = {0, 3, 0, 3000, 3000, 4}, there = {0, 2, 0, 3000, 3000, 4};
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    fv_region *ours[4], *theirs[3];
    fv_remote_region remotes[3];
    const fv_blocks local = {ours, 4, &here, 1};
    const fv_remote_blocks remote = {remotes, 3, &there, 1};

    for (int i = 0; i < 4; i++)
        assert_ok(fv_region_register(ends.a.device, ends.a.memory + near[i], near[i + 1] - near[i],
                                     0, &ours[i]));
    for (int i = 0; i < 3; i++) {
        assert_ok(fv_region_register(ends.b.device, ends.b.memory + far[i], far[i + 1] - far[i],
                                     FV_REMOTE_READ | FV_REMOTE_WRITE, &theirs[i]));
        assert_ok(fv_region_remote(theirs[i], &remotes[i]));
    }
    assert_done(ends.a.connection,
                fv_connection_write_blocks(ends.a.connection, &local, IDS(0, 1, 2, 3), &remote,
                                           IDS(1, 2, 3, 0), 4, 0, 0));
    assert_memory_equal(ends.b.memory + 3000, ends.a.memory, 9000);
    assert_memory_equal(ends.b.memory, ends.a.memory + 9000, 3000);
    assert_true(is_zero(ends.b.memory + 12000, MEMORY - 12000));
    assert_done(ends.a.connection,
                fv_connection_read_blocks(ends.a.connection, &local, IDS(0, 1, 2, 3), &remote,
                                          IDS(0, 1, 2, 3), 4, 0));
    assert_memory_equal(ends.a.memory, ends.b.memory, 12000);
    for (int i = 0; i < 4; i++)
        assert_ok(fv_region_release(ours[i]));
    for (int i = 0; i < 3; i++)
        assert_ok(fv_region_release(theirs[i]));
    pair_release(&ends);
}

TEST(what_does_not_fit_is_refused_by_name)
{
    static const fv_pool good[] = {{0, 0, 0, 256, 256, 16}, {0, 0, 4096, 256, 256, 8}};
    static const struct {
        fv_pool pool;
        int errnum;
        const char *words;
    } cases[] = {
        {{1, 0, 0, 256, 256, 8}, EINVAL, "pool 1 names region 1"},
        {{0, UINT32_MAX, 0, 256, 256, 8}, EINVAL, "pool 1 names region"},
        {{0, 0, 0, 128, 256, 8}, EINVAL, "block size of pool 1"},
        {{0, 0, 0, 256, 255, 8}, EINVAL, "pool 1 overlap"},
        {{0, 0, MEMORY - 511, 256, 256, 2}, ERANGE, "pool 1 is out of bounds"},
        {{0, 0, UINT64_MAX, 256, 256, 2}, ERANGE, "pool 1 is out of bounds"},
        {{0, 0, 0, 256, UINT64_C(1) << 63, 3}, ERANGE, "pool 1 is out of bounds"},
        {{0, 0, 0, 256, 256, 0}, ERANGE, "pool 1 has 0 blocks"},
    };
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    lists both = lists_of(&ends, good, good, 2);

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        const fv_pool bad[] = {good[0], cases[i].pool};

        assert_fails(write_one(&ends, lists_of(&ends, bad, good, 2), 0, 0), cases[i].errnum,
                     cases[i].words);
        assert_fails(write_one(&ends, lists_of(&ends, good, bad, 2), 0, 0), cases[i].errnum,
                     cases[i].words);
    }
    assert_fails(write_one(&ends, both, 8, 0), ERANGE, "local block 8");
    assert_fails(write_one(&ends, both, 0, UINT64_MAX), ERANGE, "remote block -1");
    ends.b.remote.access = FV_REMOTE_READ;
    assert_fails(write_one(&ends, both, 0, 0), EACCES, "remote write");
    ends.b.remote.access = FV_REMOTE_WRITE;
    both.local.regions = &ends.b.region;
    assert_fails(write_one(&ends, both, 0, 0), EINVAL, "another open device");
    both.remote.pool_count = 1;
    assert_fails(write_one(&ends, both, 0, 0), EINVAL, "count of pools is 2 here, and 1");
    assert_int_equal(info_of(ends.a.connection).last_ticket, 0);
    assert_true(is_zero(ends.b.memory, MEMORY));
    pair_release(&ends);
}

static fv_listener *dial_without_accepting(pair *ends)
{
    fv_listener *listener;

    assert_ok(fv_device_listen(ends->b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_device_dial(ends->a.device, "127.0.0.1", fv_listener_port(listener), NULL,
                             LONG_WAIT, &ends->a.connection));
    return listener;
}

TEST(its_regions_are_in_use_until_it_has_finished)
{
    enum { REGIONS = 300 };
    pair ends = pair_open();
    fv_listener *listener = dial_without_accepting(&ends);
    fv_region *regions[REGIONS];
    fv_pool here[REGIONS], there[REGIONS];
    lists both = {{regions, REGIONS, here, REGIONS}, {&ends.b.remote, 1, there, REGIONS}};

    for (size_t i = 0; i < REGIONS; i++) {
        assert_ok(fv_region_register(ends.a.device, ends.a.memory + 8 * i, 8, 0, &regions[i]));
        here[i] = (fv_pool){(uint32_t)i, 0, 0, 8, 8, 1};
        there[i] = (fv_pool){0, 0, 8 * i, 8, 8, 1};
    }

    int64_t ticket = assert_ok(write_one(&ends, both, 0, 0));

    assert_int_equal(info_of(ends.a.connection).pending_write, REGIONS);
    assert_fails(fv_region_close(regions[0]), EBUSY, "unfinished work");
    assert_fails(fv_region_close(regions[REGIONS - 1]), EBUSY, "unfinished work");
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    assert_done(ends.a.connection, ticket);
    assert_memory_equal(ends.b.memory, ends.a.memory, (size_t)8 * REGIONS);

    /* A refusal leaves none of the earlier regions in use. */
    assert_ok(fv_region_close(regions[REGIONS - 1]));
    assert_fails(write_one(&ends, both, 0, 0), EBADF, "region is closed");
    for (size_t i = 0; i < REGIONS; i++)
        assert_ok(fv_region_release(regions[i]));
    fv_listener_release(listener);
    pair_release(&ends);
}

/* The backlog takes 64 MiB. A word for each of these 16 million transfers would be twice that. */
TEST(its_memory_grows_with_pools_plus_blocks_and_counts_towards_the_backlog)
{
    enum { COUNT = 4096, MOST_EACH = 128 };
    static fv_pool pools[COUNT];
    static const uint64_t ids[COUNT];
    pair ends = pair_open();
    fv_listener *listener = dial_without_accepting(&ends);
    lists both = lists_of(&ends, pools, pools, COUNT);
    int64_t ticket = 0;
    int taken = 0;

    for (int i = 0; i < COUNT; i++)
        pools[i] = (fv_pool){0, 0, 0, 8, 8, 1};
    for (; ticket >= 0; taken += ticket >= 0)
        ticket = fv_connection_write_blocks(ends.a.connection, &both.local, ids, &both.remote, ids,
                                            COUNT, FV_POST_NO_WAIT, 0);
    assert_fails(ticket, EAGAIN, "is full");
    assert_in_range(taken, (64 << 20) / (COUNT * MOST_EACH), (64 << 20) / (COUNT * 16));
    assert_int_equal(fv_connection_cancel(ends.a.connection, 1), 1);
    assert_ok(fv_connection_write_blocks(ends.a.connection, &both.local, ids, &both.remote, ids,
                                         COUNT, FV_POST_NO_WAIT, 0));
    fv_listener_release(listener);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_merge_unless_a_pool_has_gaps),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, a_notice_has_the_whole_length_or_none),
        cmocka_unit_test(a_pool_runs_on_through_several_regions),
        cmocka_unit_test(what_does_not_fit_is_refused_by_name),
        cmocka_unit_test(its_regions_are_in_use_until_it_has_finished),
        cmocka_unit_test(its_memory_grows_with_pools_plus_blocks_and_counts_towards_the_backlog),
    };

    return run_tests_needing(0, tests);
}
