#include "soft/transport/progress.h"

#include <poll.h>

#include "soft/shm/peer.h"
#include "soft/transport/requester.h"
#include "soft/transport/serve.h"

enum {
    POLLS_PER_SWEEP = 64,
    POLLS_BEFORE_YIELD = 1024,
    POLLS_AFTER_ARMING = 64, /* with more than this, the program is not about to sleep */
};

#define POLL_CHECK  (2 * FVI_MILLISECOND)  /* how soon the thread notices that polling stopped */
#define TIMER_CHECK (20 * FVI_MILLISECOND) /* its longest sleep while anything is awaited */
#define LINGER      (20 * FVI_MICROSECOND) /* for the next packet of a stream */

/* A lane that has more to do queues itself again, behind the mark. */
static FVI_NOINLINE void visit_due(soft_nic *nic)
{
    fvi_list *mark = &nic->node.due_mark, *node;

    soft_answer_doorbell(&nic->node);
    FVI_LIST_FOR_EACH (each, &nic->node.due)
        __builtin_prefetch(&soft_qp_of(FVI_CONTAINER_OF(each, soft_rx_lane, in_due))->nic);
    fvi_list_append(&nic->node.due, mark);
    while ((node = nic->node.due.next) != mark) {
        fvi_list_remove(node);
        fvi_soft_visit(FVI_CONTAINER_OF(node, soft_rx_lane, in_due));
    }
    fvi_list_remove(mark);
}

/* One bounded round of work. True if there was any, in which case there may be more. */
static FVI_INLINE bool progress(soft_nic *nic, bool will_poll_again)
{
    bool worked = false;

    /* First, or a hot lane could take every receive that was offered to one that waits. */
    if (soft_is_ringing(nic->node.doorbell) || !fvi_list_is_empty(&nic->node.due)) {
        visit_due(nic);
        worked = true;
    }
    /* Downwards, since the last one takes the place of one that leaves. */
    for (unsigned i = nic->node.hot_count; i--;) {
        soft_rx_lane *in = nic->node.hot[i];

        if (!in->hold && !(will_poll_again && soft_trails_stream(in, soft_polls(&nic->node))) &&
            soft_has_news(in->lane, in->cursor.index)) {
            fvi_soft_serve(in);
            worked = true;
        }
    }
    for (fvi_list *node = nic->node.busy.next; node != &nic->node.busy;
         node = nic->node.next_busy) {
        soft_tx_lane *out = FVI_CONTAINER_OF(node, soft_tx_lane, in_busy);

        nic->node.next_busy = node->next;
        if (out->receipted != out->acked && out->peer) {
            if (!will_poll_again || out->receipt_at != soft_polls(&nic->node))
                fvi_soft_honour_receipt(out);
            worked = true;
        } else if (!(will_poll_again && soft_expects_receipt(out, soft_polls(&nic->node))) &&
                   soft_has_answer(out)) {
            fvi_soft_take_acks(out);
            worked = true;
        }
    }
    return worked;
}

void fvi_soft_catch_up(soft_nic *nic)
{
    for (int round = 0; round < 2; round++)
        if (!progress(nic, false))
            return;
    soft_wake(&nic->node.self);
}

/* Does all that depends on the clock, and returns when to do it again. */
static FVI_NOINLINE int64_t sweep(soft_nic *nic)
{
    int64_t now = fvi_now();
    int64_t holds = fvi_soft_watch_rx_lanes(nic, now);
    int64_t port = fvi_soft_watch_port(nic, now);
    int64_t failing = fvi_soft_watch_failing(&nic->node, now);
    int64_t cqs = fvi_soft_watch_cqs(nic, now);
    int64_t next = FVI_MIN(FVI_MIN(holds, cqs), FVI_MIN(port, failing));

    FVI_LIST_FOR_EACH (node, &nic->node.busy)
        fvi_soft_watch_tx(FVI_CONTAINER_OF(node, soft_tx_lane, in_busy), now);
    atomic_store_explicit(&nic->swept_at, now, memory_order_relaxed);
    if (nic->node.wants_timer || nic->node.must_retry || !fvi_list_is_empty(&nic->node.busy))
        return FVI_MIN(next, now + TIMER_CHECK);
    return next;
}

bool fvi_soft_poll(soft_nic *nic)
{
    uint32_t polls = soft_polls(&nic->node) + 1;

    atomic_store_explicit(&nic->node.polls, polls, memory_order_relaxed);
    if (FVI_UNLIKELY(polls % POLLS_PER_SWEEP == 0))
        sweep(nic);
    nic->idle_polls = progress(nic, true) ? 0 : nic->idle_polls + 1;
    return nic->idle_polls % POLLS_BEFORE_YIELD == POLLS_BEFORE_YIELD - 1;
}

/* Asks for kicks, and says whether work came before peers could see that. */
static bool fall_asleep(soft_nic *nic)
{
    atomic_store_explicit(&nic->node.doorbell->state, SOFT_DOORBELL_ASLEEP, memory_order_relaxed);
    soft_fence();
    return progress(nic, false);
}

void fvi_soft_expect_sleep(soft_nic *nic)
{
    nic->armed_at = soft_polls(&nic->node);
    if (atomic_load_explicit(&nic->node.doorbell->state, memory_order_relaxed) ==
            SOFT_DOORBELL_POLLED &&
        fall_asleep(nic))
        fvi_soft_catch_up(nic);
}

static bool is_polled(const soft_nic *nic, uint32_t polls_before)
{
    uint32_t polls = soft_polls(&nic->node);

    return polls != polls_before && (!nic->armed_cqs || polls - nic->armed_at > POLLS_AFTER_ARMING);
}

/* Works until there is nothing to do, which gives true, or until the program polls. */
static bool take_over(soft_nic *nic, uint32_t polls_before)
{
    uint32_t notified = nic->notified;
    int64_t linger_until = 0;

    for (unsigned round = 1;; round++) {
        bool worked;

        atomic_store_explicit(&nic->node.doorbell->state, SOFT_DOORBELL_POLLED,
                              memory_order_relaxed);
        worked = progress(nic, false);
        if (is_polled(nic, polls_before) || nic->stopping)
            return false;
        if (worked)
            linger_until = fvi_now() + LINGER;
        /* A thread that an event has woken needs the core more. */
        else if ((nic->notified != notified || fvi_now() > linger_until) && !fall_asleep(nic))
            return true;
        if (round % POLLS_PER_SWEEP == 0)
            sweep(nic);
        soft_leave(nic);
        fvi_relax();
        fvi_lock_give_way(&nic->lock);
        fvi_lock_take(&nic->lock);
    }
}

/* Returns how long the thread may sleep, in milliseconds, and whether it leaves work to pollers. */
static int take_turn(soft_nic *nic, uint32_t polls_before, bool *polled)
{
    int64_t next, now;

    *polled = !take_over(nic, polls_before);
    next = sweep(nic);
    now = nic->swept_at;
    nic->node.wants_timer = false;
    if (*polled) {
        nic->node.wake_at = 0;
        return (int)(POLL_CHECK / FVI_MILLISECOND);
    }
    nic->node.wake_at = next;
    if (next == FVI_NEVER)
        return -1;
    return (int)((FVI_MIN(FVI_MAX(next - now, 0), FVI_SECOND) + FVI_MILLISECOND - 1) /
                 FVI_MILLISECOND);
}

void *fvi_soft_run_thread(void *argument)
{
    soft_nic *nic = argument;
    bool polled = false, must_retry = false;
    uint32_t polls = 0;
    int timeout = 0;

    pthread_setname_np(pthread_self(), "flatverbs-soft0");
    sem_post(&nic->started);
    for (;;) {
        /* The events are taken under the lock, since until then they could go stale. */
        bool ready = poll(&(struct pollfd){nic->node.epoll_fd, POLLIN, 0}, 1, timeout) > 0;
        int64_t swept_at = atomic_load_explicit(&nic->swept_at, memory_order_relaxed);

        if (polled && !ready && !must_retry && fvi_now() - swept_at < POLL_CHECK / 8) {
            polls = soft_polls(&nic->node);
            continue;
        }
        fvi_lock_take(&nic->lock);
        atomic_store_explicit(&nic->node.doorbell->state, SOFT_DOORBELL_POLLED,
                              memory_order_relaxed);
        if (ready || nic->node.must_retry)
            fvi_soft_serve_sockets(&nic->node);
        timeout = take_turn(nic, polls, &polled);
        polls = soft_polls(&nic->node);
        must_retry = nic->node.must_retry;
        if (nic->stopping)
            break;
        soft_leave(nic);
    }
    soft_leave(nic);
    return NULL;
}
