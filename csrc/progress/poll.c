#include "progress/poll.h"

#include "base/descriptor.h"
#include "progress/flood.h"
#include "progress/post.h"
#include "progress/wake.h"
#include "queue/retire.h"

/* NULL if its queue pair has been destroyed. */
static inline fvi_member *member_of(const fvi_engine *engine, const fv_wc *wc)
{
    fvi_hash_node *node = fvi_hash_find(&engine->by_qp_num, wc->qp_num);

    return FVI_LIKELY(node) ? FVI_CONTAINER_OF(node, fvi_member, by_qp_num) : NULL;
}

static FVI_COLD void fail_completion(fvi_member *member, int direction, const fv_wc *wc)
{
    fvi_member_fault(member, &(fvi_fault){FVI_FAILED_COMPLETION, wc->status, direction, NULL});
}

static FVI_INLINE int poll_cq(fvi_engine *engine, fv_cq *cq, fv_wc *wcs)
{
    int count = fv_poll_cq(cq, FVI_CHAIN_MAX, wcs);

    if (FVI_LIKELY(count >= 0))
        return count;
    fvi_engine_fail_verb(engine);
    return 0;
}

static FVI_INLINE int poll_outgoing(fvi_engine *engine, const fvi_cq_pair *pair)
{
    fv_wc wcs[FVI_CHAIN_MAX];
    int count = poll_cq(engine, pair->cq[FVI_OUTGOING], wcs);

    for (const fv_wc *wc = wcs; wc < wcs + count; wc++) {
        /* A success says as much as the successes before it on the same queue pair. But a
         * mailbox needs to see that of its own read. */
        if (wc + 1 < wcs + count && wc[1].qp_num == wc->qp_num && !wc[1].status && !wc->status &&
            !engine->device->card.is_iwarp)
            continue;

        fvi_member *member = member_of(engine, wc);

        if (FVI_UNLIKELY(!member))
            continue;
        if (FVI_UNLIKELY(wc->status != FV_WC_SUCCESS))
            fail_completion(member, FVI_OUTGOING, wc);
        else if (FVI_UNLIKELY(!fvi_retire(&member->sends, wc->wr_id)))
            fvi_member_fault(member, &(fvi_fault){.kind = FVI_LOST_RACES});
        /* Those that have no buffer at all come first. */
        if (FVI_UNLIKELY(!fvi_list_is_empty(&engine->starved)))
            fvi_engine_post_starved(engine);
        if (member->has_backlog)
            fvi_member_post(member);
        fvi_member_notify(member);
    }
    return count;
}

// NOLINTBEGIN(misc-no-recursion): polling one direction may poll the other, which goes no deeper
static FVI_COLD void take_unwanted(fvi_engine *engine, fvi_member *member, const fv_wc *wc)
{
    /* Receives are flushed after a request has failed, and that one tells why. */
    if (member && member->sends.allowed)
        fvi_engine_poll_dry(engine, FVI_OUTGOING);
    if (member)
        fail_completion(member, FVI_INCOMING, wc);
    if (!member && !fvi_engine_shares_receives(engine))
        return;
    if (fvi_recv_queue_recycle(member ? member->receives : &engine->shared_receives, wc))
        fvi_engine_fail_verb(engine);
}

static FVI_COLD void free_shared_buffers(fvi_engine *engine)
{
    fvi_recv_queue *queue = &engine->shared_receives;

    for (fvi_recv_buffer *buffer; (buffer = fvi_engine_next_to_move(engine));) {
        uint32_t size = fvi_arrival_size(&buffer->arrival);

        if (size > FVI_SHORT_COPY) {
            fvi_job_submit(&engine->device->workers, &engine->background.move_long_messages);
            return;
        }
        if (fvi_recv_queue_move(queue, buffer, fvi_arrival_copy(buffer, size)))
            fvi_engine_fail_verb(engine);
    }
}

static FVI_INLINE int poll_incoming(fvi_engine *engine, const fvi_cq_pair *pair)
{
    fv_wc wcs[FVI_CHAIN_MAX];

    /* Before polling and not after, so that a message that is read at once is not copied twice. */
    if (FVI_UNLIKELY(fvi_recv_queue_runs_low(&engine->shared_receives)))
        free_shared_buffers(engine);

    int count = poll_cq(engine, pair->cq[FVI_INCOMING], wcs);

    /* A shared queue has no spares, so none of its buffers waits once the messages have stopped. */
    if (!count && fvi_recv_queue_flush(&engine->shared_receives))
        fvi_engine_fail_verb(engine);
    for (const fv_wc *wc = wcs; wc < wcs + count; wc++) {
        fvi_member *member = member_of(engine, wc);

        if (FVI_UNLIKELY(!member || wc->status != FV_WC_SUCCESS)) {
            take_unwanted(engine, member, wc);
            continue;
        }
        fvi_recv_queue_deliver(member->receives, &member->inbox, &engine->arrivals, wc);
        fvi_member_notify(member);
    }
    return count;
}

int fvi_engine_poll(fvi_engine *engine, int direction)
{
    int count = 0;

    fvi_assert_holds(FVI_ENGINE_LOCK, engine);
    for (const fvi_cq_pair *pair = engine->cqs; pair; pair = pair->next)
        if (direction == FVI_OUTGOING)
            count += poll_outgoing(engine, pair);
        else if (pair->depth[FVI_INCOMING])
            count += poll_incoming(engine, pair);
    return count;
}

void fvi_engine_progress_in_turn(fvi_engine *engine)
{
    const fvi_cq_pair *pair = engine->next_in_turn ? engine->next_in_turn : engine->cqs;

    if (!pair)
        return;
    engine->next_in_turn = pair->next;
    engine->user_polls[FVI_OUTGOING]++;
    engine->user_polls[FVI_INCOMING]++;
    poll_outgoing(engine, pair);
    poll_incoming(engine, pair);
}

void fvi_engine_poll_dry(fvi_engine *engine, int direction)
{
    int64_t left = 0;

    /* Polling posts more work, so a queue may never run dry; but it held no more than its depth. */
    for (const fvi_cq_pair *pair = engine->cqs; pair; pair = pair->next)
        left += pair->depth[direction];
    for (int count = 1; left > 0 && count; left -= count)
        count = fvi_engine_poll(engine, direction);
}
// NOLINTEND(misc-no-recursion)

void fvi_engine_poll_all(fvi_engine *engine)
{
    fvi_engine_poll_dry(engine, FVI_OUTGOING);
    fvi_engine_poll_dry(engine, FVI_INCOMING);
}

/* Arms each queue whose event has come, or that was never armed. Whoever takes an event arms its
 * queue again, so a thread, an event loop and the service thread can all sleep on one descriptor.
 */
bool fvi_engine_arm(fvi_engine *engine)
{
    bool is_armed = true;
    void *context;
    fv_cq *cq;

    while (engine->channel && fvi_is_readable(fv_comp_channel_fd(engine->channel), 0) &&
           !fv_get_cq_event(engine->channel, &cq, &context)) {
        fvi_cq_pair *pair = context;

        pair->armed[cq == pair->cq[FVI_INCOMING]] = false;
        fv_ack_cq_events(cq, 1);
    }
    for (fvi_cq_pair *pair = engine->cqs; pair; pair = pair->next)
        for (int direction = 0; direction < FVI_DIRECTIONS; direction++) {
            if (!pair->armed[direction])
                pair->armed[direction] = !fv_req_notify_cq(pair->cq[direction], 0);
            if (!pair->armed[direction])
                fvi_engine_fail_verb(engine);
            is_armed &= pair->armed[direction];
        }
    fvi_engine_poll_all(engine);
    if (fvi_recv_queue_runs_low(&engine->shared_receives))
        free_shared_buffers(engine);
    return is_armed;
}
