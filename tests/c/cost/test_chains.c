/* What level 2 hands to a device: few calls, few signals, and small payloads inline. A spy on the
 * null libibverbs' own operations sees each request. */
#include <stdbool.h>

#include "check.h"
#include <infiniband/verbs.h>

#include "connection/connection.h"

enum { COUNT = 1000, MEMORY = 1 << 20, START = 24, MAX_INLINE = 128, CHAIN = 32, DEPTH = 128 };
enum { CHAINS = (COUNT + CHAIN - 1) / CHAIN };
#define MAX_TRANSFER (UINT64_C(1) << 30)
#define ADDRESS      (UINT64_C(1) << 40)

static const fv_remote_region far = {0x100000, 4 * MAX_TRANSFER, 7,
                                     FV_REMOTE_READ | FV_REMOTE_WRITE};

static fv_device *device;
static fv_connection *connection;
static fv_region *memory, *opaque;
static uint64_t offsets[COUNT], remote_offsets[COUNT], lengths[COUNT];
static struct ibv_context_ops null_ops;

static struct {
    int posts, fruitful_polls, requests, signals;
    struct ibv_send_wr wrs[2 * COUNT];
    struct ibv_sge sges[2 * COUNT];
} seen;

static int spy_on_post(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
    seen.posts++;
    for (const struct ibv_send_wr *wr = list; wr && seen.requests < 2 * COUNT; wr = wr->next) {
        seen.signals += (wr->send_flags & IBV_SEND_SIGNALED) != 0;
        seen.sges[seen.requests] = *wr->sg_list;
        seen.wrs[seen.requests++] = *wr;
    }
    return null_ops.post_send(qp, list, bad);
}

static int spy_on_poll(struct ibv_cq *cq, int most, struct ibv_wc *wcs)
{
    int count = null_ops.poll_cq(cq, most, wcs);

    seen.fruitful_polls += count > 0;
    return count;
}

static int set_up(void **state)
{
    fv_endpoint endpoint;

    (void)state;
    setenv("FLATVERBS_LIBIBVERBS", NULL_LIBRARY, 1);
    assert_ok(fv_device_open("null0", NULL, &device));
    assert_ok(fv_region_alloc(device, MEMORY, 0, &memory));
    assert_ok(fv_region_register_address(device, ADDRESS, far.length, 0, &opaque));
    assert_ok(fv_connection_create(device, NULL, &connection));
    assert_ok(fv_connection_endpoint(connection, &endpoint));
    assert_ok(fv_connection_connect(connection, &endpoint));

    struct ibv_context *context = (struct ibv_context *)fv_device_context(device);

    null_ops = context->ops;
    context->ops.post_send = spy_on_post;
    context->ops.poll_cq = spy_on_poll;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fv_connection_release(connection);
    assert_ok(fv_region_release(memory));
    assert_ok(fv_region_release(opaque));
    fv_device_release(device);
    return 0;
}

/* Lengths go round from `shortest` to `longest`. If those are equal, the batch has no array. */
static fv_batch scattered(uint64_t shortest, uint64_t longest)
{
    for (uint64_t i = 0; i < COUNT; i++) {
        offsets[i] = i * 512;
        remote_offsets[i] = i * 377 % COUNT * 512;
        lengths[i] = shortest + i % (longest - shortest + 1);
    }
    return (fv_batch){COUNT, offsets, remote_offsets, shortest < longest ? lengths : NULL, longest};
}

static int64_t post(bool reads, fv_region *region, const fv_batch *batch)
{
    uint64_t length = fv_region_length(region) - START;

    memset(&seen, 0, sizeof(seen));
    return reads ? fv_connection_read_many(connection, region, START, length, &far, batch, 0)
                 : fv_connection_write_many(connection, region, START, length, &far, batch, 0, 0);
}

static void finish(int64_t ticket)
{
    assert_ok(fv_connection_wait(connection, (uint64_t)assert_ok(ticket), FV_FOREVER));
}

static void expect_requests(bool reads, fv_region *region)
{
    uint64_t base = region == memory ? (uintptr_t)fv_region_data(memory) : ADDRESS;
    int at = 0;

    for (int i = 0; i < COUNT; i++) {
        for (uint64_t done = 0; !done || done < lengths[i]; done += MAX_TRANSFER, at++) {
            uint64_t left = lengths[i] - done, length = left < MAX_TRANSFER ? left : MAX_TRANSFER;
            bool inlines = !reads && region == memory && length && length <= MAX_INLINE;

            assert_int_equal(seen.wrs[at].opcode, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
            assert_int_equal(seen.wrs[at].num_sge, length != 0);
            assert_int_equal(seen.wrs[at].send_flags & ~(unsigned)IBV_SEND_SIGNALED,
                             inlines ? IBV_SEND_INLINE : 0);
            assert_int_equal(seen.wrs[at].wr.rdma.remote_addr,
                             far.address + remote_offsets[i] + done);
            assert_int_equal(seen.wrs[at].wr.rdma.rkey, far.rkey);
            assert_int_equal(seen.sges[at].addr, base + START + offsets[i] + done);
            assert_int_equal(seen.sges[at].length, length);
        }
    }
    assert_int_equal(seen.requests, at);
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(a_batch_goes_in_chains_with_one_signal_each_and_is_reaped_in_bulk)
{
    fv_batch batch = scattered(256, 256);

    finish(post(false, memory, &batch));
    assert_int_equal(seen.posts, CHAINS);
    assert_int_equal(seen.signals, CHAINS);
    assert_int_equal(seen.fruitful_polls, (COUNT + DEPTH - 1) / DEPTH);
}

TEST(batches_of_every_mix_of_lengths_become_the_right_requests)
{
    static const uint64_t mixes[][2] = {{0, 0},   {1, 1},   {128, 128}, {129, 129}, {0, 100},
                                        {1, 128}, {1, 129}, {128, 300}, {129, 300}};

    for (size_t i = 0; i < sizeof(mixes) / sizeof(mixes[0]); i++) {
        for (int way = 0; way < 4; way++) {
            fv_batch batch = scattered(mixes[i][0], mixes[i][1]);

            finish(post(way & 1, way & 2 ? opaque : memory, &batch));
            expect_requests(way & 1, way & 2 ? opaque : memory);
        }
    }
}

TEST(a_batchs_transfers_are_split_at_the_ports_limit)
{
    for (uint64_t more = 0; more < 3; more++) {
        fv_batch batch = scattered(MAX_TRANSFER + more / 2, MAX_TRANSFER + (more + 1) / 2);

        finish(post(false, opaque, &batch));
        expect_requests(false, opaque);
    }
}

TEST(each_transfer_may_reach_the_end_and_no_further)
{
    for (int way = 0; way < 4; way++) {
        for (int i = 0; i < COUNT; i += 37) {
            fv_batch batch = scattered(way & 1 ? 200 : 256, 256);
            uint64_t *offset = way & 2 ? &remote_offsets[i] : &offsets[i];

            *offset = (way & 2 ? far.length : MEMORY - START) - lengths[i];
            finish(post(false, memory, &batch));
            ++*offset;
            assert_fails(post(false, memory, &batch), ERANGE, way & 2 ? "remote" : "local");
            *offset = UINT64_MAX;
            assert_fails(post(false, memory, &batch), ERANGE, way & 2 ? "remote" : "local");
            assert_int_equal(seen.posts, 0);
        }
    }

    fv_batch too_long = scattered(MEMORY, MEMORY), too_many = scattered(8, 8);

    too_many.count = UINT64_MAX / 16 + 2;
    assert_fails(post(false, memory, &too_long), ERANGE, "transfer 0");
    assert_fails(post(false, memory, &too_many), ENOMEM, "no memory");
}

TEST(a_lone_write_is_inline_if_it_is_small_and_no_read_may_change_it)
{
    static const char bytes[MAX_INLINE + 1];

    for (uint64_t length = 0; length <= MAX_INLINE + 1; length++) {
        unsigned flags = IBV_SEND_SIGNALED | (length - 1 < MAX_INLINE ? IBV_SEND_INLINE : 0);

        seen.requests = 0;
        finish(fv_connection_write(connection, memory, 0, length, &far, 0, 0, 0));
        finish(fv_connection_write_bytes(connection, bytes, length, &far, 0, 0, 0));
        assert_ok(fv_connection_read(connection, memory, 0, length, &far, 0, 0));
        assert_ok(fv_connection_write(connection, memory, 0, length, &far, 0, FV_POST_NO_FENCE, 0));
        finish(fv_connection_write(connection, memory, 0, length, &far, 0, 0, 0));
        assert_int_equal(seen.wrs[0].send_flags, flags);
        assert_int_equal(seen.wrs[1].send_flags, flags);
        assert_int_equal(seen.wrs[2].send_flags, IBV_SEND_SIGNALED);
        assert_int_equal(seen.wrs[3].send_flags, IBV_SEND_SIGNALED);
        assert_int_equal(seen.wrs[4].send_flags, IBV_SEND_SIGNALED | IBV_SEND_FENCE);
    }
}

TEST(an_immediate_that_starts_a_chain_changes_nothing_before_it)
{
    const char *chain = (const char *)connection->member.sends.pool->chain;
    const char *id_before = chain - sizeof(fv_send_wr) + offsetof(fv_send_wr, wr_id);
    fv_batch batch = scattered(256, 256);
    uint64_t bystander;

    batch.count = CHAIN;
    memcpy(&bystander, id_before, sizeof(bystander));
    memset(&seen, 0, sizeof(seen));
    finish(fv_connection_write_many(connection, memory, 0, MEMORY, &far, &batch, FV_POST_IMM, 7));
    assert_int_equal(seen.posts, 2);
    assert_int_equal(seen.requests, CHAIN + 1);
    assert_int_equal(seen.wrs[CHAIN].opcode, IBV_WR_RDMA_WRITE_WITH_IMM);
    assert_memory_equal(id_before, &bystander, sizeof(bystander));
}

/* As on iWARP, with a peer that has no mailbox. */
TEST(each_request_has_its_number_where_each_is_signalled)
{
    fvi_send_queue *queue = &connection->member.sends;
    const uint64_t before = queue->requests_posted;
    fv_batch batch = scattered(256, 256);

    batch.count = 2 * CHAIN + 5;
    queue->limits.is_iwarp = true;
    finish(post(false, memory, &batch));
    queue->limits.is_iwarp = false;
    assert_int_equal(seen.signals, batch.count);
    for (uint64_t i = 0; i < batch.count; i++)
        assert_int_equal(seen.wrs[i].wr_id, before + 1 + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_goes_in_chains_with_one_signal_each_and_is_reaped_in_bulk),
        cmocka_unit_test(batches_of_every_mix_of_lengths_become_the_right_requests),
        cmocka_unit_test(a_batchs_transfers_are_split_at_the_ports_limit),
        cmocka_unit_test(each_transfer_may_reach_the_end_and_no_further),
        cmocka_unit_test(a_lone_write_is_inline_if_it_is_small_and_no_read_may_change_it),
        cmocka_unit_test(an_immediate_that_starts_a_chain_changes_nothing_before_it),
        cmocka_unit_test(each_request_has_its_number_where_each_is_signalled),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
