#include "progress/wait.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "progress/poll.h"
#include "progress/wake.h"

#define SPINS_PER_CLOCK 16
#define POLLS_PER_SPIN  2

/* Holding signals back takes two system calls, so the first spin does without: a signal during it
 * is as one that came just before the call. Later spins let them in this often. */
#define LONGEST_SPIN (50 * FVI_MICROSECOND)

typedef struct waiter {
    fvi_engine *engine;
    const fvi_awaited *awaited;
    int64_t deadline;
    int found;     /* completions, by this thread's own polls */
    sigset_t mask; /* the thread's own, while all signals are held back */
} waiter;

static inline bool is_ready(const waiter *self)
{
    return self->awaited->is_ready(self->awaited->subject);
}

static bool look(waiter *self)
{
    for (int direction = FVI_DIRECTIONS; direction--;) {
        if (is_ready(self))
            return true;
        self->found += fvi_engine_progress(self->engine, direction);
    }
    return is_ready(self);
}

/* Leaves the other direction alone, since work on it would delay the news that is awaited. */
static bool glance(waiter *self)
{
    for (int i = 0; i < POLLS_PER_SPIN && !is_ready(self); i++)
        self->found += fvi_engine_progress(self->engine, self->awaited->direction);
    return is_ready(self);
}

static bool spin(waiter *self, int64_t now)
{
    fvi_engine *engine = self->engine;
    int64_t until = FVI_MIN(self->deadline, now + FVI_MIN(engine->shape.spin_ns, LONGEST_SPIN));
    int found = 0; /* While completions flow, a pause would only delay the next. */

    do {
        for (int i = 0; i < SPINS_PER_CLOCK; i++) {
            fvi_engine_unlock(engine);
            if (self->found == found)
                fvi_relax();
            found = self->found;
            fvi_lock_give_way(&engine->lock);
            fvi_engine_lock(engine);
            if (i < SPINS_PER_CLOCK - 1 ? glance(self) : look(self))
                return true;
        }
    } while (fvi_now() < until);
    return false;
}

/* Only one thread, the leader, sleeps on the channel. It polls for all, and each of the others is
 * woken only by a change to what it waits for. */
static int sleep_once(const waiter *self)
{
    fvi_engine *engine = self->engine;
    bool leads = !engine->leader && engine->channel;

    if (leads)
        fvi_engine_arm(engine);
    if (is_ready(self))
        return 0;

    const bool takes_own = self->awaited->sleepers == &engine->sleepers && engine->own_eventfd >= 0;
    fvi_sleeper sleeper = {.fd = takes_own ? engine->own_eventfd
                                           : fvi_device_borrow_eventfd(engine->device)};
    struct pollfd fds[] = {{sleeper.fd, POLLIN, 0},
                           {leads ? fv_comp_channel_fd(engine->channel) : -1, POLLIN, 0}};

    if (sleeper.fd < 0)
        return sleeper.fd;
    if (takes_own)
        engine->own_eventfd = -1;
    fvi_list_append(self->awaited->sleepers, &sleeper.in_subject);
    fvi_list_append(&engine->threads, &sleeper.in_threads);
    if (leads)
        engine->leader = &sleeper;
    fvi_engine_unlock(engine);
    fvi_assert_may_block();
    int code = fvi_poll_until(fds, FVI_COUNT(fds), self->deadline, &self->mask);
    fvi_engine_lock(engine);

    if (fvi_list_is_empty(&sleeper.in_subject))
        fvi_eventfd_clear(sleeper.fd);
    fvi_list_remove(&sleeper.in_subject);
    fvi_list_remove(&sleeper.in_threads);
    if (takes_own)
        engine->own_eventfd = sleeper.fd;
    else
        fvi_device_return_eventfd(engine->device, sleeper.fd);
    if (leads)
        engine->leader = NULL;
    if (leads && !engine->channel)
        sem_post(&engine->leader_awake);
    return FVI_MIN(code, 0);
}

static void find_next_leader(fvi_engine *engine)
{
    if (!engine->leader && !fvi_list_is_empty(&engine->threads))
        fvi_sleeper_wake(FVI_CONTAINER_OF(engine->threads.next, fvi_sleeper, in_threads));
}

static int let_signals_in(const waiter *self)
{
    fvi_engine_unlock(self->engine);
    int code = fvi_poll_until(NULL, 0, 0, &self->mask);
    fvi_engine_lock(self->engine);

    return code;
}

/* Sleeps whenever spin_ns have passed since `start`, since it woke, or since it found any work. */
static int wait_long(waiter *self, int64_t start)
{
    for (int64_t now; (now = fvi_now()) < self->deadline;) {
        bool spins = self->found || now - start < self->engine->shape.spin_ns;
        int code = spins ? let_signals_in(self) : sleep_once(self);

        now = fvi_now();
        start = self->found || !spins ? now : start;
        self->found = 0;
        if (look(self))
            return 0;
        if (code)
            return code;
        if (spin(self, now))
            return 0;
    }
    return -ETIMEDOUT;
}

int fvi_engine_wait(fvi_engine *engine, const fvi_awaited *awaited, int64_t timeout_ns)
{
    sigset_t all;
    waiter self;
    int code;

    self.engine = engine;
    self.awaited = awaited;
    self.found = 0;
    if (look(&self))
        return 0;
    if (timeout_ns == 0)
        return -ETIMEDOUT;

    int64_t start = fvi_now();

    self.deadline = fvi_deadline(start, timeout_ns);
    if (spin(&self, start))
        return 0;

    /* From here signals get in only inside ppoll(), so that none is handled unnoticed. */
    sigfillset(&all);
    do {
        pthread_sigmask(SIG_SETMASK, &all, &self.mask);
        code = wait_long(&self, start);
        find_next_leader(engine);
        /* A handler must not run under the lock; but without it, another thread may take what we
         * have waited for. */
        fvi_engine_unlock(engine);
        pthread_sigmask(SIG_SETMASK, &self.mask, NULL);
        fvi_engine_lock(engine);
        if (is_ready(&self))
            return 0;
    } while (!code);
    return code;
}
