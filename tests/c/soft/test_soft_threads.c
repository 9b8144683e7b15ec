/* Many threads on one soft0. */
#include <pthread.h>

#include "pair.h"
#include "soft/transport/qp.h"

enum { THREADS = 4, ROUNDS = 2000 };

static void in_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *add_ones(void *number)
{
    for (int i = 0; i < ROUNDS; i++) {
        fv_send_wr *wr = request(&a, FV_WR_ATOMIC_FETCH_AND_ADD, 8 * (size_t)number, 8);

        wr->wr.atomic.remote_addr = a.peer.address;
        assert_int_equal(run(&a, wr), FV_WC_SUCCESS);
    }
    return NULL;
}

TEST(threads_share_a_qp_and_its_cq)
{
    uint64_t sum;

    make_connected_pair(FV_QPT_RC);
    in_threads(add_ones);
    memcpy(&sum, right.memory, sizeof sum);
    assert_int_equal(sum, THREADS * ROUNDS);
}

static void sleep_until_received(const end *e)
{
    void *context;
    fv_cq *cq;

    await_readable(fv_comp_channel_fd(e->channel));
    assert_ok(fv_get_cq_event(e->channel, &cq, &context));
    fv_ack_cq_events(cq, 1);
    assert_int_equal(await(cq).status, FV_WC_SUCCESS);
}

static void *come_and_go(void *number)
{
    for (int i = 0; i < ROUNDS / 40; i++) {
        host h = open_host("soft0", SIZE);
        end x = make_end(&h, FV_QPT_RC, NULL), y = make_end(&h, FV_QPT_RC, NULL);

        connect_pair(&x, &y);
        fill_randomly(h.memory, 50000, (size_t)number + (size_t)i);
        post_receive(&y, SIZE / 2, 50000);
        assert_ok(fv_req_notify_cq(y.receives, 0));
        post(&x, request(&x, FV_WR_SEND, 0, 50000));
        sleep_until_received(&y);
        assert_int_equal(memcmp(h.memory, h.memory + SIZE / 2, 50000), 0);
        destroy_end(&x);
        destroy_end(&y);
        close_host(&h);
    }
    return NULL;
}

TEST(threads_open_use_and_close_the_device_at_once)
{
    in_threads(come_and_go);
}

/* An acknowledgement lets another thread's destroy return, which may then close the device and free
 * the lock. This test holds the lock, so it fails by hanging. */
TEST(acknowledging_an_event_does_not_use_the_devices_lock)
{
    fv_cq *cq;

    make_connected_pair(FV_QPT_RC);
    post_receive(&b, 0, 8);
    assert_ok(fv_req_notify_cq(b.receives, 0));
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    await_readable(fv_comp_channel_fd(b.channel));
    assert_ok(fv_get_cq_event(b.channel, &cq, NULL));

    soft_nic *nic = fvi_soft_pin();

    fv_ack_cq_events(cq, 1);
    fvi_soft_unpin(nic);
    assert_int_equal(((soft_cq *)cq)->tally.acknowledged, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(threads_share_a_qp_and_its_cq),
        cmocka_unit_test(threads_open_use_and_close_the_device_at_once),
        PAIR_TEST(acknowledging_an_event_does_not_use_the_devices_lock),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
