/* Waking the service thread for each batch would put a system call on the fast path. So while users
 * poll it merely looks in now and then. When it finds that none has since its last look, it sleeps
 * on the channel and polls in their place, until one does again. */
#include "progress/background.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "progress/flood.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "queue/chain.h"

#define OFTEN      FVI_MILLISECOND
#define SELDOM     (10 * FVI_MILLISECOND) /* while only shared receive buffers need it */
#define IDLE_LOOKS 50                     /* with no outgoing work, before it looks less */

static bool has_outgoing_work(const fvi_engine *engine)
{
    return engine->backlogs || engine->regions.awaited;
}

static void look_later(fvi_engine *engine)
{
    fvi_background *background = &engine->background;

    if (background->idle_looks < IDLE_LOOKS)
        background->mode = FVI_LOOKS_OFTEN;
    else
        background->mode = fvi_engine_shares_receives(engine) ? FVI_LOOKS_SELDOM : FVI_UNATTENDED;
    if (background->mode != FVI_UNATTENDED)
        fvi_timer_start(&engine->device->service, &background->look,
                        fvi_now() + (background->mode == FVI_LOOKS_OFTEN ? OFTEN : SELDOM));
}

void fvi_background_start(fvi_engine *engine)
{
    engine->background.idle_looks = 0;
    if (engine->channel)
        look_later(engine);
}

static bool was_polled(fvi_engine *engine, int direction)
{
    uint64_t before = engine->background.polls_seen[direction];

    engine->background.polls_seen[direction] = engine->user_polls[direction];
    return engine->user_polls[direction] != before;
}

static void attend(fvi_engine *engine)
{
    fvi_service *service = &engine->device->service;
    fvi_background *background = &engine->background;
    bool outgoing = was_polled(engine, FVI_OUTGOING), incoming = was_polled(engine, FVI_INCOMING);
    bool shares = fvi_engine_shares_receives(engine);
    bool is_abandoned = !outgoing && (has_outgoing_work(engine) || (shares && !incoming));
    fvi_error unused; /* without the watch, the looks go on */

    /* A removed card's channel is readable forever. */
    if (!engine->channel || engine->has_failed) {
        fvi_watch_stop(service, &background->channel);
        return;
    }
    background->idle_looks =
        has_outgoing_work(engine) ? 0 : FVI_MIN(background->idle_looks + 1, IDLE_LOOKS);
    background->channel.fd = fv_comp_channel_fd(engine->channel);
    if (is_abandoned &&
        (background->channel.active ||
         !fvi_watch_start(service, &background->channel, EPOLLIN, &unused)) &&
        fvi_engine_arm(engine)) {
        background->mode = FVI_LOOKS_OFTEN;
        return;
    }
    fvi_watch_stop(service, &background->channel);
    if (is_abandoned || (shares && !incoming))
        fvi_engine_poll_all(engine);
    look_later(engine);
}

static void on_look(fvi_timer *timer)
{
    fvi_engine *engine = FVI_CONTAINER_OF(timer, fvi_engine, background.look);

    /* If the lock is taken, a user is at work, and waiting for it would only slow them. */
    if (!fvi_engine_try_lock(engine)) {
        fvi_timer_start(&engine->device->service, timer, fvi_now() + OFTEN);
        return;
    }
    attend(engine);
    fvi_engine_unlock(engine);
}

static void on_completion(fvi_watch *watch)
{
    fvi_engine *engine = FVI_CONTAINER_OF(watch, fvi_engine, background.channel);

    fvi_engine_lock(engine);
    attend(engine);
    fvi_engine_unlock(engine);
}

/* Stalled peers hold the pool, so those in line get a buffer of their own. Large ones are given out
 * one at a time, since the pool may only be busy with long sends. */
static void give_own_buffers(fvi_engine *engine)
{
    bool gave_large = false;

    FVI_LIST_FOR_EACH (node, &engine->starved) {
        fvi_member *member = FVI_CONTAINER_OF(node, fvi_member, in_starved);
        bool is_large = fvi_buffer_needed(&member->sends) > FVI_SHORT_COPY;

        if (is_large && gave_large)
            continue;
        gave_large |= is_large;
        fvi_list_remove(node);
        member->needs_own_buffer = true;
        fvi_job_submit(&engine->device->workers, &member->job);
    }
}

static void on_starvation(fvi_timer *timer)
{
    fvi_engine *engine = FVI_CONTAINER_OF(timer, fvi_engine, background.starvation);
    fvi_background *background = &engine->background;

    fvi_engine_lock(engine);
    fvi_engine_poll_dry(engine, FVI_OUTGOING);
    fvi_engine_post_starved(engine);
    if (engine->pool.returns == background->returns_seen)
        give_own_buffers(engine);
    background->returns_seen = engine->pool.returns;
    background->times_starvation = !fvi_list_is_empty(&engine->starved);
    if (background->times_starvation)
        fvi_timer_start(&engine->device->service, timer, fvi_now() + FVI_STARVATION);
    fvi_engine_unlock(engine);
}

static void on_floods(fvi_timer *timer)
{
    fvi_engine *engine = FVI_CONTAINER_OF(timer, fvi_engine, background.floods);

    fvi_engine_lock(engine);
    fvi_engine_poll_dry(engine, FVI_INCOMING);
    fvi_flood_look(engine);
    fvi_engine_unlock(engine);
}

static void move_long_messages(fvi_job *job)
{
    fvi_engine *engine = FVI_CONTAINER_OF(job, fvi_engine, background.move_long_messages);
    fvi_recv_queue *queue = &engine->shared_receives;

    fvi_engine_lock(engine);
    for (fvi_recv_buffer *buffer; (buffer = fvi_engine_next_to_move(engine));) {
        uint32_t size = fvi_arrival_size(&buffer->arrival);

        buffer->holders++;
        fvi_engine_unlock(engine);
        fvi_arrival *copy = fvi_arrival_copy(buffer, size);
        fvi_engine_lock(engine);

        /* Our hold keeps the first of these from posting, and so from failing. */
        fvi_recv_queue_move(queue, buffer, copy);
        if (fvi_recv_queue_release(queue, buffer))
            fvi_engine_fail_verb(engine);
    }
    fvi_engine_unlock(engine);
}

void fvi_background_init(fvi_engine *engine)
{
    fvi_background *background = &engine->background;

    background->look.on_due = on_look;
    background->channel.on_ready = on_completion;
    background->starvation.on_due = on_starvation;
    background->floods.on_due = on_floods;
    fvi_job_init(&background->move_long_messages, move_long_messages);
}

void fvi_background_stop(fvi_engine *engine)
{
    fvi_background *background = &engine->background;
    fvi_service *service = &engine->device->service;

    fvi_service_lock(service);
    fvi_observer_remove(&engine->observer);
    fvi_timer_stop(service, &background->look);
    fvi_timer_stop(service, &background->starvation);
    fvi_timer_stop(service, &background->floods);
    fvi_watch_stop(service, &background->channel);
    fvi_service_unlock(service);
    fvi_job_cancel(&engine->device->workers, &background->move_long_messages);
}
