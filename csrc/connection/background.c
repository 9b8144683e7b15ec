/* Draining backlogs that no user is waiting on, as after write_many and then an MPI barrier.
 *
 * Waking the service thread for each batch would put a system call on the fast path. So while
 * backlogs come and go it merely looks in now and then, and takes over when it finds one that no
 * user has polled for since its last look. */
#include <sys/epoll.h>

#include "base/clock.h"
#include "connection/engine.h"

#define LOOK_EVERY FVI_MILLISECOND
#define IDLE_LOOKS 50 /* without a backlog, before it stops looking */

static int look_later(fvi_engine *engine)
{
    return fvi_timer_start(engine->device, &engine->look, fvi_now() + LOOK_EVERY);
}

static bool is_abandoned(fvi_engine *engine)
{
    bool polled = engine->user_reaps != engine->reaps_seen;

    engine->reaps_seen = engine->user_reaps;
    return engine->backlogs && !polled;
}

static void on_look(fvi_timer *timer)
{
    fvi_engine *engine = FVI_CONTAINER_OF(timer, fvi_engine, look);

    /* If the lock is taken, a user is at work, and waiting for it would only slow them. */
    if (!fvi_lock_try(&engine->lock)) {
        look_later(engine);
        return;
    }
    engine->idle_looks = engine->backlogs ? 0 : engine->idle_looks + 1;
    if (is_abandoned(engine) && !fvi_watch_start(engine->device, &engine->takeover, EPOLLIN))
        fvi_engine_arm(engine);
    else
        engine->supervised = engine->idle_looks < IDLE_LOOKS && !look_later(engine);
    fvi_lock_release(&engine->lock);
}

static void on_completion(fvi_watch *watch)
{
    fvi_engine *engine = FVI_CONTAINER_OF(watch, fvi_engine, takeover);

    fvi_lock_take(&engine->lock);
    if (is_abandoned(engine)) {
        fvi_engine_arm(engine);
    } else {
        fvi_watch_stop(engine->device, watch);
        engine->supervised = !look_later(engine);
    }
    fvi_lock_release(&engine->lock);
}

void fvi_engine_init_background(fvi_engine *engine)
{
    fvi_timer_init(&engine->look, on_look);
    engine->takeover.on_ready = on_completion;
}

/* If the thread cannot start, waiters still drain the backlog, and the next post tries again. */
void fvi_engine_supervise(fvi_engine *engine)
{
    engine->idle_looks = 0;
    engine->supervised = !look_later(engine);
}
