/* Waiting on an engine: spinning, then sleeping, and the descriptor for event loops. */
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "connection/engine.h"

#define SPINS_PER_CLOCK 16
#define POLLS_PER_SPIN  2

typedef struct waiter {
    fvi_engine *engine;
    int queue;
    bool (*is_ready)(const void *subject);
    const void *subject;
    int64_t deadline;
    sigset_t mask; /* the thread's own, while all signals are held back */
} waiter;

void fvi_engine_wake(fvi_engine *engine)
{
    FVI_LIST_FOR_EACH (node, &engine->sleepers) {
        fvi_list_remove(node);
        fvi_bell_ring(FVI_CONTAINER_OF(node, fvi_sleeper, node)->bell);
    }
}

/* Asks before each step: once the engine has stopped, its queues are gone. */
static bool look(const waiter *self)
{
    for (int queue = FVI_QUEUES; queue--;) {
        if (self->is_ready(self->subject))
            return true;
        fvi_engine_progress(self->engine, queue);
    }
    return self->is_ready(self->subject);
}

/* Leaves the other queue alone, since work on it would delay the news that is awaited. */
static bool glance(const waiter *self)
{
    for (int i = 0; i < POLLS_PER_SPIN && !self->is_ready(self->subject); i++)
        fvi_engine_progress(self->engine, self->queue);
    return self->is_ready(self->subject);
}

static bool spin(const waiter *self, int64_t now)
{
    fvi_engine *engine = self->engine;
    int64_t until = FVI_MIN(self->deadline, fvi_deadline(now, engine->options.spin_ns));

    do {
        for (int i = 0; i < SPINS_PER_CLOCK; i++) {
            fvi_lock_release(&engine->lock);
            fvi_relax();
            fvi_lock_give_way(&engine->lock);
            fvi_lock_take(&engine->lock);
            if (i < SPINS_PER_CLOCK - 1 ? glance(self) : look(self))
                return true;
        }
    } while (fvi_now() < until);
    return false;
}

static int doze(const waiter *self)
{
    fvi_engine *engine = self->engine;

    fvi_engine_arm(engine);
    if (self->is_ready(self->subject))
        return 0;

    fvi_sleeper sleeper = {.bell = fvi_device_borrow_bell(engine->device)};
    struct pollfd fds[] = {{engine->takeover.fd, POLLIN, 0}, {sleeper.bell, POLLIN, 0}};

    if (sleeper.bell < 0)
        return sleeper.bell;
    fvi_list_append(&engine->sleepers, &sleeper.node);
    engine->asleep++;
    fvi_lock_release(&engine->lock);
    int code = fvi_poll_until(fds, FVI_COUNT(fds), self->deadline, &self->mask);
    fvi_lock_take(&engine->lock);

    if (fvi_list_is_empty(&sleeper.node))
        fvi_bell_clear(sleeper.bell);
    fvi_list_remove(&sleeper.node);
    fvi_device_return_bell(engine->device, sleeper.bell);
    if (!--engine->asleep && engine->stopped)
        sem_post(&engine->all_awake);
    return FVI_MIN(code, 0);
}

static int let_signals_in(const waiter *self)
{
    fvi_lock_release(&self->engine->lock);
    int code = fvi_poll_until(NULL, 0, 0, &self->mask);
    fvi_lock_take(&self->engine->lock);

    return code;
}

/* Keeps spinning for as long as that finds work, and otherwise sleeps. */
static int wait_long(const waiter *self, uint64_t changes)
{
    while (fvi_now() < self->deadline) {
        int code = changes == self->engine->changes ? doze(self) : let_signals_in(self);

        if (look(self))
            return 0;
        if (code)
            return code;
        changes = self->engine->changes;
        if (spin(self, fvi_now()))
            return 0;
    }
    return -ETIMEDOUT;
}

int fvi_engine_wait(fvi_engine *engine, int queue, bool (*is_ready)(const void *subject),
                    const void *subject, int64_t timeout_ns)
{
    uint64_t changes = engine->changes;
    sigset_t all;
    waiter self;
    int code;

    self.engine = engine;
    self.queue = queue;
    self.is_ready = is_ready;
    self.subject = subject;
    if (look(&self))
        return 0;
    if (timeout_ns == 0)
        return -ETIMEDOUT;

    int64_t now = fvi_now();

    self.deadline = fvi_deadline(now, timeout_ns);
    if (spin(&self, now))
        return 0;

    /* From here signals get in only inside ppoll(), so that none is handled unnoticed. */
    sigfillset(&all);
    do {
        pthread_sigmask(SIG_SETMASK, &all, &self.mask);
        code = wait_long(&self, changes);
        /* A handler must not run under the lock; but without it, another thread may take what we
         * have waited for. */
        fvi_lock_release(&engine->lock);
        pthread_sigmask(SIG_SETMASK, &self.mask, NULL);
        fvi_lock_take(&engine->lock);
        if (is_ready(subject))
            return 0;
    } while (!code);
    return code;
}

static int open_user_fd(fvi_engine *engine)
{
    struct epoll_event readable = {.events = EPOLLIN};
    int bell = fvi_bell_open();

    if (bell < 0)
        return bell;

    int fd = epoll_create1(EPOLL_CLOEXEC);

    if (fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, bell, &readable) ||
        (!engine->stopped && epoll_ctl(fd, EPOLL_CTL_ADD, engine->takeover.fd, &readable))) {
        int code = fvi_descriptor_failure("make a descriptor for an event loop");

        if (fd >= 0)
            close(fd);
        close(bell);
        return code;
    }
    engine->user.bell = bell;
    engine->user_fd = fd;
    return fd;
}

int fvi_engine_user_fd(fvi_engine *engine)
{
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    code = engine->user_fd >= 0 ? engine->user_fd : open_user_fd(engine);
    fvi_engine_leave(engine);
    return code;
}

int fvi_engine_user_arm(fvi_engine *engine)
{
    int code = fvi_engine_user_fd(engine);

    if (code < 0)
        return code;
    fvi_lock_take(&engine->lock);
    if (fvi_list_is_empty(&engine->user.node))
        fvi_bell_clear(engine->user.bell);
    fvi_list_remove(&engine->user.node);
    if (!engine->stopped) {
        engine->user_reaps++;
        fvi_engine_arm(engine);
        fvi_list_append(&engine->sleepers, &engine->user.node);
    }
    fvi_lock_release(&engine->lock);
    return 0;
}
