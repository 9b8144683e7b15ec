/* Who does the device's work. A thread that polls a CQ does all of it, without a system call. The
 * device's own thread only checks now and then that polling goes on. When it has stopped, or a CQ
 * has just been armed, that thread takes over, and sleeps until a peer kicks it. */
#include <poll.h>

#include "soft/queues.h"

enum {
    POLLS_PER_SWEEP = 64,
    POLLS_BEFORE_YIELD = 1024,
    POLLS_AFTER_ARMING = 64, /* with more than this, the program is not about to sleep */
};

#define POLL_CHECK  (2 * FVI_MILLISECOND)  /* how soon the thread notices that polling stopped */
#define TIMER_CHECK (20 * FVI_MILLISECOND) /* its longest sleep while anything is awaited */
#define LINGER      (20 * FVI_MICROSECOND) /* for the next packet of a stream */

static void expect(soft_inlet *in)
{
    __builtin_prefetch(&in->lane->slots[in->cursor.index % SOFT_SLOTS]);
    __builtin_prefetch(&in->lane->closed);
    __builtin_prefetch(&in->qp->engine);
    fvi_soft_queue_inlet(in);
}

static void answer_bell(soft_engine *engine)
{
    _Atomic uint64_t *words = engine->bell->words;

    for (unsigned word = 0; word < SOFT_BELL_WORDS; word++) {
        uint64_t bits = atomic_load_explicit(&words[word], memory_order_relaxed);

        if (!bits)
            continue;
        /* The bits are cleared last, so that the lanes' cache lines and the bell's travel at once.
         */
        for (uint64_t left = bits; left; left &= left - 1)
            FVI_LIST_FOR_EACH (node, &engine->bell_lanes[64 * word + __builtin_ctzll(left)])
                expect(FVI_CONTAINER_OF(node, soft_inlet, in_bell));
        atomic_fetch_and(&words[word], ~bits);
    }
}

static bool is_ringing(const soft_bell *bell)
{
    uint64_t any = 0;

#pragma GCC unroll 8
    for (unsigned word = 0; word < SOFT_BELL_WORDS; word++)
        any |= atomic_load_explicit(&bell->words[word], memory_order_relaxed);
    return any;
}

/* An inlet that has more to do queues itself again, behind the mark. */
static FVI_NOINLINE void visit_due(soft_engine *engine)
{
    fvi_list *mark = &engine->due_mark, *node;

    answer_bell(engine);
    fvi_list_append(&engine->due, mark);
    while ((node = engine->due.next) != mark) {
        fvi_list_remove(node);
        fvi_soft_visit(FVI_CONTAINER_OF(node, soft_inlet, in_due));
    }
    fvi_list_remove(mark);
}

/* One bounded round of work. True if there was any, in which case there may be more. */
static FVI_INLINE bool progress(soft_engine *engine, bool will_poll_again)
{
    bool worked = false;

    /* First, or a hot lane could take every receive that was offered to one that waits. */
    if (is_ringing(engine->bell) || !fvi_list_is_empty(&engine->due)) {
        visit_due(engine);
        worked = true;
    }
    /* Downwards, since the last one takes the place of one that leaves. */
    for (unsigned i = engine->hot_count; i--;) {
        soft_inlet *in = engine->hot[i];

        if (!in->hold && !(will_poll_again && soft_trails_stream(in, soft_polls(engine))) &&
            soft_has_news(in->lane, in->cursor.index)) {
            fvi_soft_serve(in);
            worked = true;
        }
    }
    for (fvi_list *node = engine->busy.next; node != &engine->busy; node = engine->next_busy) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_busy);

        engine->next_busy = node->next;
        if (!(will_poll_again && soft_expects_receipt(out, soft_polls(engine))) &&
            soft_has_answer(out)) {
            fvi_soft_reap(out);
            worked = true;
        }
    }
    return worked;
}

void fvi_soft_catch_up(soft_engine *engine)
{
    for (int round = 0; round < 2; round++)
        if (!progress(engine, false))
            return;
    soft_wake(&engine->self);
}

/* Does all that depends on the clock, and returns when to do it again. */
static FVI_NOINLINE int64_t sweep(soft_engine *engine)
{
    int64_t now = fvi_now();
    int64_t inlets = fvi_soft_watch_inlets(engine, now);
    int64_t grounded = fvi_soft_watch_grounded(engine, now);
    int64_t stranded = fvi_soft_watch_stranded(engine, now);
    int64_t cqs = fvi_soft_watch_cqs(engine, now);
    int64_t next = FVI_MIN(FVI_MIN(inlets, cqs), FVI_MIN(grounded, stranded));

    FVI_LIST_FOR_EACH (node, &engine->busy)
        fvi_soft_watch_outlet(FVI_CONTAINER_OF(node, soft_outlet, in_busy), now);
    atomic_store_explicit(&engine->swept_at, now, memory_order_relaxed);
    if (engine->wants_timer || engine->unsettled || !fvi_list_is_empty(&engine->busy))
        return FVI_MIN(next, now + TIMER_CHECK);
    return next;
}

bool fvi_soft_poll(soft_engine *engine)
{
    uint32_t polls = soft_polls(engine) + 1;

    atomic_store_explicit(&engine->polls, polls, memory_order_relaxed);
    if (FVI_UNLIKELY(polls % POLLS_PER_SWEEP == 0))
        sweep(engine);
    engine->idle_polls = progress(engine, true) ? 0 : engine->idle_polls + 1;
    return engine->idle_polls % POLLS_BEFORE_YIELD == POLLS_BEFORE_YIELD - 1;
}

/* Asks for kicks, and says whether work came before peers could see that. */
static bool fall_asleep(soft_engine *engine)
{
    atomic_store_explicit(&engine->bell->state, SOFT_BELL_ASLEEP, memory_order_relaxed);
    soft_fence();
    return progress(engine, false);
}

void fvi_soft_expect_sleep(soft_engine *engine)
{
    engine->armed_at = soft_polls(engine);
    if (atomic_load_explicit(&engine->bell->state, memory_order_relaxed) == SOFT_BELL_POLLED &&
        fall_asleep(engine))
        fvi_soft_catch_up(engine);
}

static bool is_polled(const soft_engine *engine, uint32_t polls_before)
{
    uint32_t polls = soft_polls(engine);

    return polls != polls_before &&
           (!engine->armed_cqs || polls - engine->armed_at > POLLS_AFTER_ARMING);
}

/* Works until there is nothing to do, which gives true, or until the program polls. */
static bool take_over(soft_engine *engine, uint32_t polls_before)
{
    uint32_t notified = engine->notified;
    int64_t linger_until = 0;

    for (unsigned round = 1;; round++) {
        bool worked;

        atomic_store_explicit(&engine->bell->state, SOFT_BELL_POLLED, memory_order_relaxed);
        worked = progress(engine, false);
        if (is_polled(engine, polls_before) || engine->stopping)
            return false;
        if (worked)
            linger_until = fvi_now() + LINGER;
        /* A thread that an event has woken needs the core more. */
        else if ((engine->notified != notified || fvi_now() > linger_until) && !fall_asleep(engine))
            return true;
        if (round % POLLS_PER_SWEEP == 0)
            sweep(engine);
        soft_leave(engine);
        fvi_relax();
        fvi_lock_give_way(&engine->lock);
        fvi_lock_take(&engine->lock);
    }
}

/* Returns how long the thread may sleep, in milliseconds, and whether it leaves work to pollers. */
static int take_turn(soft_engine *engine, uint32_t polls_before, bool *polled)
{
    int64_t next, now;

    *polled = !take_over(engine, polls_before);
    next = sweep(engine);
    now = engine->swept_at;
    engine->wants_timer = false;
    if (*polled) {
        engine->wake_at = 0;
        return (int)(POLL_CHECK / FVI_MILLISECOND);
    }
    engine->wake_at = next;
    if (next == FVI_NEVER)
        return -1;
    return (int)((FVI_MIN(FVI_MAX(next - now, 0), FVI_SECOND) + FVI_MILLISECOND - 1) /
                 FVI_MILLISECOND);
}

void *fvi_soft_run_thread(void *argument)
{
    soft_engine *engine = argument;
    bool polled = false, unsettled = false;
    uint32_t polls = 0;
    int timeout = 0;

    pthread_setname_np(pthread_self(), "flatverbs-soft0");
    sem_post(&engine->started);
    for (;;) {
        /* The events are taken under the lock, since until then they could go stale. */
        bool ready = poll(&(struct pollfd){engine->epoll_fd, POLLIN, 0}, 1, timeout) > 0;
        int64_t swept_at = atomic_load_explicit(&engine->swept_at, memory_order_relaxed);

        if (polled && !ready && !unsettled && fvi_now() - swept_at < POLL_CHECK / 8) {
            polls = soft_polls(engine);
            continue;
        }
        fvi_lock_take(&engine->lock);
        atomic_store_explicit(&engine->bell->state, SOFT_BELL_POLLED, memory_order_relaxed);
        if (ready || engine->unsettled)
            fvi_soft_serve_sockets(engine);
        timeout = take_turn(engine, polls, &polled);
        polls = soft_polls(engine);
        unsettled = engine->unsettled;
        if (engine->stopping)
            break;
        soft_leave(engine);
    }
    soft_leave(engine);
    return NULL;
}
