/* Shared memory that holds anything at all. */
#include <stdio.h>

#include "pair.h"
#include "soft/transport/qp.h"

enum { SEEDS = 200 };

static soft_lane *lane_of(const end *e)
{
    return ((soft_qp *)e->qp)->tx->lane;
}

static void assert_other_qps_work(end *c)
{
    assert_int_equal(run(c, request(c, FV_WR_RDMA_WRITE, 0, 100000)), FV_WC_SUCCESS);
}

/* The device's thread must not be reading it meanwhile, or sanitizers would blame the test. */
static void scribble(void *memory, size_t size, uint64_t seed)
{
    soft_nic *nic = fvi_soft_pin();

    fill_randomly(memory, size, seed);
    fvi_soft_unpin(nic);
}

TEST(garbage_in_a_ring_fails_that_qp_alone)
{
    make_connected_pair(FV_QPT_RC);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        end c = make_end(&left, FV_QPT_RC, NULL), d = make_end(&right, FV_QPT_RC, NULL);

        connect_pair(&c, &d);
        if (seed % 2)
            assert_other_qps_work(&c);
        post(&c, request(&c, FV_WR_SEND, 0, 1U << seed % 20));
        scribble(lane_of(&c), offsetof(soft_lane, bulk) + SOFT_NARROW_BULK, seed);
        post_receive(&d, 0, SIZE);
        assert_int_not_equal(await(c.sends).status, FV_WC_SUCCESS);
        assert_int_equal(state_of(&c), FV_QPS_ERR);
        assert_other_qps_work(&a);
        destroy_end(&c);
        destroy_end(&d);
    }
}

TEST(a_corrupt_packet_fails_both_ends_and_says_so)
{
    soft_nic *nic;

    make_connected_pair(FV_QPT_RC);
    post(&a, request(&a, FV_WR_SEND, 0, 1000));
    nic = fvi_soft_pin();
    lane_of(&a)->slots[0].packet.body.span.at = SOFT_BULK - 999;
    fvi_soft_unpin(nic);
    post_receive(&b, 0, SIZE);
    assert_int_equal(await(a.sends).status, FV_WC_REM_INV_REQ_ERR);
    assert_int_equal(await(b.receives).status, FV_WC_WR_FLUSH_ERR);
    assert_int_equal(await_event(&right), FV_EVENT_QP_FATAL);
    assert_mentions(explanation(&b), "corrupt: a packet has data outside the ring");
}

TEST(a_ring_wiped_clean_is_an_error_and_not_a_hang)
{
    soft_nic *nic;

    make_connected_pair(FV_QPT_RC);
    nic = fvi_soft_pin();
    /* As if it had been sent and wiped before the responder looked. */
    ((soft_qp *)b.qp)->state = FV_QPS_INIT;
    fvi_soft_unpin(nic);
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    nic = fvi_soft_pin();
    memset(lane_of(&a), 0, sizeof(soft_lane));
    fvi_soft_unpin(nic);
    assert_int_not_equal(await(a.sends).status, FV_WC_SUCCESS);
    assert_mentions(explanation(&a), "corrupt");
}

TEST(garbage_in_the_doorbell_fails_nothing)
{
    make_connected_pair(FV_QPT_RC);
    for (uint64_t seed = 0; seed < 10; seed++) {
        post(&a, request(&a, FV_WR_RDMA_WRITE, 0, SIZE));
        scribble(((soft_qp *)a.qp)->nic->node.doorbell, sizeof(soft_doorbell), seed);
        assert_int_equal(await(a.sends).status, FV_WC_SUCCESS);
    }
}

/* Mostly sound, since bytes that are all random never get past the first check. */
static soft_packet plausible_packet(uint64_t *random, const soft_cursor *cursor)
{
    static const uint32_t edges[] = {
        0, 1, 8, 32, 33, SOFT_CHUNK, SOFT_CHUNK + 1, SOFT_BULK - 8, SOFT_BULK, UINT32_MAX};
    soft_packet packet = cursor->first;

    if (!cursor->offset)
        packet = (soft_packet){.op = next_random(random) % 6,
                               .flags = next_random(random) % 2 * SOFT_IN_BULK,
                               .length = edges[next_random(random) % 10]};
    packet.body.span.offset = cursor->offset;
    packet.body.span.at = edges[next_random(random) % 10];
    packet.body.span.size = edges[next_random(random) % 10];
    if (next_random(random) % 4 == 0)
        ((unsigned char *)&packet)[next_random(random) % SOFT_PACKET_BYTES] = next_random(random);
    return packet;
}

TEST(whatever_decodes_lies_within_the_ring_and_its_message)
{
    static soft_lane lane;
    soft_cursor cursor = {.qp_type = FV_QPT_RC};
    uint64_t random = 1;

    for (int i = 0; i < 500000; i++) {
        soft_slot *slot = &lane.slots[cursor.index % SOFT_SLOTS];
        soft_decoded got;

        slot->packet = plausible_packet(&random, &cursor);
        slot->raw.stamp = soft_stamp(cursor.index);
        if (fvi_soft_decode(&lane, &cursor, &got))
            continue;
        if (got.data == got.packet.body.data)
            assert_in_range(got.size, 0, SOFT_SLOT_DATA);
        else
            assert_in_range(got.data - lane.bulk, 0, SOFT_BULK - got.size);
        assert_in_range((uint64_t)got.offset + got.size, 0, got.packet.length);
        assert_true(got.packet.op <= SOFT_OP_READ || got.size == 8);
        soft_advance(&cursor, &got);
        if (i % 16 == 0)
            cursor.offset = 0;
    }
    assert_in_range(cursor.index, 10000, 400000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(garbage_in_a_ring_fails_that_qp_alone),
        PAIR_TEST(a_corrupt_packet_fails_both_ends_and_says_so),
        PAIR_TEST(a_ring_wiped_clean_is_an_error_and_not_a_hang),
        PAIR_TEST(garbage_in_the_doorbell_fails_nothing),
        cmocka_unit_test(whatever_decodes_lies_within_the_ring_and_its_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
