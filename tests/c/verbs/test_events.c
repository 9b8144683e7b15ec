/* Completion events and asynchronous events, and destroying what they are about. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "rig.h"

static void raise_completion_event(rig *r)
{
    assert_ok(fv_req_notify_cq(r->a.cq, 0));
    assert_int_equal(status_of(&r->a, request(r, FV_WR_RDMA_WRITE, NULL)), FV_WC_SUCCESS);
    await_readable(fv_comp_channel_fd(r->channel));
}

static void take_completion_event(rig *r)
{
    void *user_context;
    fv_cq *cq;

    raise_completion_event(r);
    assert_ok(fv_get_cq_event(r->channel, &cq, &user_context));
    assert_ptr_equal(cq, r->a.cq);
    assert_ptr_equal(user_context, &r->a);
}

static void destroy_qp_of(side *end)
{
    assert_ok(fv_destroy_qp(end->qp));
    end->qp = NULL;
}

static void waiting_without_blocking_says_that_nothing_is_ready(void **state)
{
    rig *r = *state;
    fv_async_event event;
    fv_cq *cq;

    assert_int_equal(fcntl(fv_comp_channel_fd(r->channel), F_SETFL, O_NONBLOCK), 0);
    assert_int_equal(fcntl(fv_context_async_fd(r->context), F_SETFL, O_NONBLOCK), 0);
    assert_fails(fv_get_cq_event(r->channel, &cq, NULL), EAGAIN, "completion event");
    assert_fails(fv_get_async_event(r->context, &event), EAGAIN, "asynchronous event");
}

/* In these, the fixture's teardown is what must not hang. */

static void unacknowledged_completion_events_do_not_block_a_destroy(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    for (int i = 0; i < 3; i++)
        take_completion_event(r);
    fv_ack_cq_events(r->a.cq, 1);
}

static void acknowledging_too_many_events_does_not_block_a_destroy(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    take_completion_event(r);
    fv_ack_cq_events(r->a.cq, 5);
}

static void an_unacknowledged_asynchronous_event_does_not_block_a_destroy(void **state)
{
    rig *r = *state;
    fv_async_event event;
    fv_cq *small;

    assert_ok(fv_create_cq(r->context, 1, NULL, NULL, 0, &small));
    make_qp(r, &r->a, qp_init_for(r, &(side){.cq = small}, FV_QPT_RC));
    connect_sides(r, FV_QPT_RC);
    for (int i = 0; i < fv_cq_cqe(small) + 1; i++) {
        fv_send_wr wr = request(r, FV_WR_RDMA_WRITE, NULL);

        assert_ok(fv_post_send(r->a.qp, &wr, NULL));
    }
    do {
        await_readable(fv_context_async_fd(r->context));
        assert_ok(fv_get_async_event(r->context, &event));
    } while (event.event_type != FV_EVENT_CQ_ERR);
    assert_ptr_equal(event.element.cq, small);
    destroy_qp_of(&r->a);
    assert_ok(fv_destroy_cq(small));
    fv_ack_async_event(&event); /* too late, and harmless */
}

typedef struct destroyer {
    fv_cq *cq;
    atomic_int thread_id, has_returned;
    int result;
} destroyer;

static void *destroy_cq(void *argument)
{
    destroyer *job = argument;

    job->thread_id = gettid();
    job->result = fv_destroy_cq(job->cq);
    job->has_returned = 1;
    return NULL;
}

static int is_asleep(int thread_id)
{
    char path[64], stat[256] = "";

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread_id);
    int fd = open(path, O_RDONLY);

    if (fd < 0)
        return 0;
    int found = read(fd, stat, sizeof(stat) - 1) > 0 && strstr(stat, ") S ");

    close(fd);
    return found;
}

static void an_event_keeps_its_queue_alive_against_other_threads(void **state)
{
    rig *r = *state;
    destroyer job = {.cq = r->a.cq};
    pthread_t thread;

    connect_sides(r, FV_QPT_RC);
    take_completion_event(r);
    destroy_qp_of(&r->a);
    assert_int_equal(pthread_create(&thread, NULL, destroy_cq, &job), 0);
    for (int64_t start = time(NULL); !job.has_returned && !is_asleep(job.thread_id);)
        assert_in_time(start);
    assert_false(job.has_returned);
    assert_ptr_equal(fv_cq_user_context(job.cq), &r->a);
    fv_ack_cq_events(job.cq, 1);
    pthread_join(thread, NULL);
    assert_int_equal(job.result, 0);
    r->a.cq = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(waiting_without_blocking_says_that_nothing_is_ready),
        RIG_TEST(unacknowledged_completion_events_do_not_block_a_destroy),
        RIG_TEST(acknowledging_too_many_events_does_not_block_a_destroy),
        RIG_TEST(an_unacknowledged_asynchronous_event_does_not_block_a_destroy),
        RIG_TEST(an_event_keeps_its_queue_alive_against_other_threads),
    };

    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
