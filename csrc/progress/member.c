#include "progress/member.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress/flood.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "queue/chain.h"
#include "queue/retire.h"

#define SMALLEST_OWN_BUFFER 4096

/* A card flushes a half-filled shared buffer a moment after the move to the error state. */
#define FLUSH_NAPS   50
#define FLUSH_NAP_US 200

/* ---- Its job. Each step gives up the lock meanwhile ---- */

static void copy_long_send(fvi_member *member)
{
    fvi_send_queue *queue = &member->sends;
    fvi_op *op = fvi_op_at(queue, queue->posted + 1);
    fvi_send_buffer *buffer = fvi_send_queue_take_buffer(queue);
    size_t length = op->piece.length;
    void *copy = op->copy;

    fvi_engine_unlock(member->engine);
    memcpy(buffer->data, copy, length);
    free(copy);
    fvi_engine_lock(member->engine);

    /* It is still the first of the backlog, but the ring may have grown. */
    op = fvi_op_at(queue, queue->posted + 1);
    op->source = FVI_FROM_BUFFER;
    op->buffer = buffer;
    queue->copied_bytes -= length;
}

static fvi_buffers *take_own_buffer(fvi_send_queue *queue)
{
    fvi_buffers *own = queue->own;

    queue->own = NULL;
    queue->own_is_free = false;
    return own;
}

static void make_own_buffer(fvi_member *member, uint32_t needed)
{
    fvi_engine *engine = member->engine;
    fvi_buffers *old = take_own_buffer(&member->sends), *made = NULL;
    uint32_t size = SMALLEST_OWN_BUFFER;
    fvi_error unused; /* without one it gets in line again */

    while (size < needed)
        size *= 2;
    fvi_engine_unlock(engine);
    fvi_buffers_destroy(old);
    fvi_send_buffers_create(engine->device, 1, FVI_MIN(size, FVI_MAX(engine->shape.max_message, 8)),
                            &made, &unused);
    fvi_engine_lock(engine);
    member->sends.own = made;
    member->sends.own_is_free = made != NULL;
}

static void run_job(fvi_job *job)
{
    fvi_member *member = FVI_CONTAINER_OF(job, fvi_member, job);
    fvi_send_queue *queue = &member->sends;

    fvi_engine_lock(member->engine);
    uint32_t needed = fvi_buffer_needed(queue);

    if (needed && fvi_send_queue_has_buffer(queue, needed)) {
        if (fvi_is_long_copy(queue, fvi_op_at(queue, queue->posted + 1)))
            copy_long_send(member);
    } else if (needed && member->needs_own_buffer && !queue->held_count) {
        make_own_buffer(member, needed);
    }
    member->needs_own_buffer = false;
    fvi_member_post(member);
    fvi_engine_unlock(member->engine);
}

static void read_news(fvi_timer *timer)
{
    fvi_member *member = FVI_CONTAINER_OF(timer, fvi_member, read_news);

    fvi_engine_lock(member->engine);
    member->awaits_news = false;
    member->sends.mailbox->wants_news = true;
    fvi_member_post(member);
    fvi_engine_unlock(member->engine);
}

/* ---- Its life ---- */

bool fvi_member_attach(fvi_member *member, fvi_engine *engine, const fvi_send_limits *limits)
{
    if (!fvi_send_queue_init(&member->sends, &engine->pool, limits))
        return false;
    member->engine = engine;
    member->receives =
        fvi_engine_shares_receives(engine) ? &engine->shared_receives : &member->own_receives;
    fvi_inbox_init(&member->inbox);
    fvi_recv_queue_init(&member->own_receives);
    member->read_news.on_due = read_news;
    fvi_job_init(&member->job, run_job);
    fvi_list_init(&member->in_starved);
    fvi_list_init(&member->in_changed);
    fvi_list_init(&member->in_flooding);
    fvi_list_init(&member->sleepers);
    fvi_engine_lock(engine);
    fvi_list_append(&engine->members, &member->node);
    fvi_engine_unlock(engine);
    return true;
}

void fvi_member_detach(fvi_member *member)
{
    fvi_engine_lock(member->engine);
    fvi_list_remove(&member->node);
    fvi_list_remove(&member->in_changed);
    fvi_list_remove(&member->in_flooding);
    fvi_engine_unlock(member->engine);
    fvi_send_queue_free(&member->sends);
}

void fvi_member_bind(fvi_member *member, fv_qp *qp)
{
    fvi_engine *engine = member->engine;
    fvi_hash_node *predecessor = fvi_hash_find(&engine->by_qp_num, fv_qp_num(qp));

    /* Another thread has just destroyed a queue pair of this number. Its completions are not ours.
     */
    if (predecessor) {
        fvi_engine_poll_all(engine);
        fvi_hash_remove(&engine->by_qp_num, predecessor);
    }
    fvi_hash_add(&engine->by_qp_num, &member->by_qp_num, fv_qp_num(qp));
    member->bound_at = ++engine->binds;
    engine->bound++;
    member->sends.qp = qp;
    member->own_receives.qp = fvi_engine_shares_receives(engine) ? NULL : qp;
    member->own_receives.may_put_off = engine->shape.recv_spares;
}

static bool keeps_shared_buffers(const fvi_engine *engine)
{
    return engine->shared_receives.srq && !engine->stopping;
}

/* Destroying the queue pair would drop that completion, and with it the buffer. */
static void await_flush(fvi_engine *engine)
{
    fvi_recv_queue *queue = &engine->shared_receives;
    const uint32_t before = queue->doubted;

    fvi_recv_queue_doubt(queue);
    for (int naps = 0; naps < FLUSH_NAPS && queue->doubted > before; naps++) {
        fvi_engine_unlock(engine);
        usleep(FLUSH_NAP_US);
        fvi_engine_lock(engine);
        fvi_engine_poll_dry(engine, FVI_INCOMING);
    }
}

void fvi_member_halt(fvi_member *member)
{
    fv_device *device = member->engine->device;

    fvi_job_cancel(&device->workers, &member->job);
    if (member->sends.mailbox) {
        fvi_service_lock(&device->service);
        fvi_timer_stop(&device->service, &member->read_news);
        fvi_service_unlock(&device->service);
    }
    fvi_engine_lock(member->engine);
    member->sends.allowed = 0;
    member->own_receives.qp = NULL;
    fvi_engine_poll_all(member->engine);
    if (member->bound_at && keeps_shared_buffers(member->engine))
        await_flush(member->engine);
    fvi_engine_unlock(member->engine);
}

void fvi_member_unbind(fvi_member *member)
{
    fvi_engine *engine = member->engine;

    fvi_engine_poll_all(engine);
    fvi_hash_remove(&engine->by_qp_num, &member->by_qp_num);
    if (member->cqs)
        member->cqs->vacancies++;
    if (member->bound_at) {
        engine->bound--;
        engine->witnesses -= member->bound_at <= engine->witnessed_at;
    }
    member->bound_at = 0;
    fvi_flood_end(member);
    member->cqs = NULL;
    member->sends.qp = NULL;
    member->own_receives.posted = 0;
}

void fvi_member_finish(fvi_member *member, uint64_t confirmed)
{
    fvi_retire_all(&member->sends, confirmed);
    fvi_list_remove(&member->in_starved);
    fvi_member_post(member);
    fvi_engine_post_starved(member->engine);
}

void fvi_member_abandon(fvi_member *member)
{
    fvi_engine *engine = member->engine;

    fvi_hash_remove(&engine->by_qp_num, &member->by_qp_num);
    fvi_list_remove(&member->in_starved);
    fvi_list_remove(&member->in_flooding);
    engine->backlogs -= member->has_backlog;
    member->has_backlog = false;
}

static void replace_shared_buffer(fvi_engine *engine)
{
    fvi_buffers *buffers;
    fvi_error unused; /* the queue goes on with one fewer, and the next loss tries again */

    if (fvi_recv_buffers_create(engine->device, 1, engine->shape.max_message, &buffers, &unused))
        return;
    fvi_engine_lock(engine);
    if (fvi_recv_queue_add(&engine->shared_receives, buffers))
        fvi_engine_fail_verb(engine);
    fvi_engine_unlock(engine);
}

/* Returns whether so many are in doubt that one more is needed. */
static bool account_for_shared_buffers(fvi_engine *engine)
{
    fvi_recv_queue *queue = &engine->shared_receives;

    fvi_engine_poll_dry(engine, FVI_INCOMING);
    fvi_recv_queue_doubt(queue);
    /* With no queue pair left, the second turn takes back those that the first put in waiting. */
    for (int turn = 0; turn < 2 && !engine->witnesses && queue->doubted; turn++) {
        fvi_recv_queue_reclaim(queue, engine->shared_slots);
        engine->witnessed_at = engine->binds;
        engine->witnesses = engine->bound;
    }
    return queue->total - queue->doubted <= queue->depth / 2;
}

void fvi_member_tidy(fvi_member *member)
{
    fvi_engine *engine = member->engine;

    fvi_engine_lock(engine);
    fvi_buffers *own = take_own_buffer(&member->sends);
    bool needs_one_more = keeps_shared_buffers(engine) && account_for_shared_buffers(engine);
    fvi_engine_unlock(engine);

    fvi_buffers_destroy(own);
    if (needs_one_more)
        replace_shared_buffer(engine);
}

void fvi_member_close(fvi_member *member)
{
    fvi_engine *engine = member->engine;

    fvi_engine_lock(engine);
    FVI_LIST_FOR_EACH (node, &member->inbox.unread) {
        fvi_arrival *arrival = FVI_CONTAINER_OF(node, fvi_arrival, in_inbox);

        fvi_recv_queue_take(member->receives, arrival);
        if (fvi_recv_queue_discard(member->receives, arrival))
            fvi_engine_fail_verb(engine);
    }
    bool is_in_device = member->sends.qp != NULL;
    fvi_engine_unlock(engine);

    if (!is_in_device)
        fvi_recv_queue_free(&member->own_receives);
}
