/* How long soft0 keeps trying, where the peer is not ready or is gone. */
#include <unistd.h>

#include "pair.h"

TEST(a_send_waits_for_a_peer_that_is_not_connected_yet)
{
    make_pair(FV_QPT_RC);
    assert_ok(try_connect(&a, card_of(&b)));
    post(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8));
    assert_ok(try_connect(&b, card_of(&a)));
    assert_int_equal(await(a.sends).status, FV_WC_SUCCESS);
}

TEST(a_peer_that_never_connects_costs_the_retry_time)
{
    int64_t start = fvi_now();

    make_pair(FV_QPT_RC);
    a.attr.timeout = 10;
    assert_ok(try_connect(&a, card_of(&b)));
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
    assert_true(fvi_now() - start >= 7 * (INT64_C(4096) << 10));
    assert_mentions(explanation(&a), "it is in INIT");
}

TEST(a_missing_receive_costs_the_rnr_retries)
{
    int64_t start;

    make_pair(FV_QPT_RC);
    a.attr.rnr_retry = 3;
    b.attr.min_rnr_timer = 21; /* 15.36 ms */
    connect_pair(&a, &b);
    start = fvi_now();
    assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, 8)), FV_WC_RNR_RETRY_EXC_ERR);
    assert_true(fvi_now() - start >= 3 * (15360 * FVI_MICROSECOND));
}

#define GRACE (100 * FVI_MILLISECOND)

/* Gives how long a write to a peer that is gone takes to fail. */
static int64_t time_failure(const char *cause)
{
    int64_t start = fvi_now();

    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
    assert_mentions(explanation(&a), cause);
    return fvi_now() - start;
}

static void destroy_the_peer(void)
{
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    destroy_end(&b);
    b = make_end(&right, FV_QPT_RC, NULL);
}

/* ibv_srq_pingpong ends with sends in flight that its peer will never take. */
TEST(a_destroyed_peer_is_not_reported_at_once)
{
    make_connected_pair(FV_QPT_RC);
    destroy_the_peer();
    assert_true(time_failure("destroyed") >= GRACE);
}

static void connect_and_wait(int socket)
{
    host h = open_host("soft0", SIZE);
    end e = make_end(&h, FV_QPT_RC, NULL);

    connect_over(&e, socket);
    pause();
}

TEST(a_dead_peer_is_not_reported_at_once)
{
    process peer = spawn(connect_and_wait);

    make_pair(FV_QPT_RC);
    connect_over(&a, peer.socket);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    kill_and_reap(peer);
    assert_true(time_failure("its process has ended") >= GRACE);
}

TEST(a_destroyed_peer_is_reported_even_with_no_timeout)
{
    make_pair(FV_QPT_RC);
    a.attr.timeout = 0;
    connect_pair(&a, &b);
    destroy_the_peer();
    assert_true(time_failure("destroyed") >= GRACE);
}

TEST(a_destroyed_peer_wakes_a_program_that_sleeps)
{
    make_connected_pair(FV_QPT_RC);
    destroy_the_peer();
    post_receive(&a, 0, 8);
    assert_ok(fv_req_notify_cq(a.receives, 0));
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    await_readable(fv_comp_channel_fd(a.channel));
    assert_int_equal(await(a.receives).status, FV_WC_WR_FLUSH_ERR);
    assert_int_equal(await(a.sends).status, FV_WC_RETRY_EXC_ERR);
}

TEST(a_qp_can_be_destroyed_while_it_waits_for_a_destroyed_peer)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    destroy_the_peer();
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    assert_ok(fv_poll_cq(a.sends, 1, &wc));
    destroy_end(&a);
    a = make_end(&left, FV_QPT_RC, NULL);
    connect_pair(&a, &b);
    destroy_the_peer();
    assert_true(time_failure("destroyed") >= GRACE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_send_waits_for_a_peer_that_is_not_connected_yet),
        PAIR_TEST(a_peer_that_never_connects_costs_the_retry_time),
        PAIR_TEST(a_missing_receive_costs_the_rnr_retries),
        PAIR_TEST(a_destroyed_peer_is_not_reported_at_once),
        PAIR_TEST(a_dead_peer_is_not_reported_at_once),
        PAIR_TEST(a_destroyed_peer_is_reported_even_with_no_timeout),
        PAIR_TEST(a_destroyed_peer_wakes_a_program_that_sleeps),
        PAIR_TEST(a_qp_can_be_destroyed_while_it_waits_for_a_destroyed_peer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
