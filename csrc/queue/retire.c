#include "queue/retire.h"

#include <stdlib.h>
#include <string.h>

#include "queue/block_batch.h"

static uint64_t result_of(const fvi_op *op)
{
    uint64_t word;

    memcpy(&word, op->atomic.result->data, sizeof(word));
    return word;
}

static FVI_INLINE void release(fvi_send_queue *queue, const fvi_op *op)
{
    if (FVI_LIKELY(op->source == FVI_FROM_REGION)) {
        fvi_region_end_use(op->use);
    } else if (op->source == FVI_FROM_BYTES && op->copy) {
        queue->copied_bytes -= op->piece.length;
        free(op->copy);
    } else if (op->source == FVI_FROM_BATCH) {
        queue->copied_bytes -= fvi_pieces_size(op->pieces);
        fvi_pieces_return(queue->pool, op->pieces);
        fvi_region_end_use(op->use);
    } else if (op->source == FVI_FROM_BLOCKS) {
        queue->copied_bytes -= op->blocks->size;
        fvi_block_batch_free(op->blocks);
    } else if (op->source == FVI_FROM_BUFFER && op->buffer) {
        fvi_send_queue_return_buffer(queue, op->buffer);
    }
}

static FVI_INLINE void succeed(fvi_send_queue *queue, const fvi_op *op)
{
    if (FVI_LIKELY(op->source != FVI_NO_BYTES)) {
        release(queue, op);
    } else if (op->kind == FVI_OP_REVOKE) {
        fvi_region_end_use(op->window->use);
        op->window->use = NULL;
        fvi_list_append(&queue->revoked, &op->window->in_revoked);
    } else if (fvi_is_atomic(op->kind) && op->atomic.old) {
        *op->atomic.old = result_of(op);
    }
}

/* An attempt is the last if its guess was right, or if the word that it saw would not change. */
static bool judge_masked_attempt(fvi_send_queue *queue, fvi_op *op)
{
    uint64_t seen = result_of(op);

    queue->awaits_masked = false;
    if (seen == op->atomic.guess || fvi_masked_apply(op, seen) == seen) {
        queue->posted++;
        fvi_pass_cancelled(queue);
        return true;
    }
    op->atomic.guess = seen;
    /* The first guess is blind, so it is no lost race. */
    return op->retries++ <= queue->limits.masked_retries;
}

static FVI_INLINE void free_up_to(fvi_send_queue *queue, uint64_t request)
{
    queue->requests_done = request;
    while (queue->held_count) {
        fvi_send_buffer *buffer = FVI_CONTAINER_OF(queue->held.next, fvi_send_buffer, node);

        if (buffer->request > request)
            break;
        fvi_list_remove(&buffer->node);
        queue->held_count--;
        fvi_send_queue_return_buffer(queue, buffer);
    }
}

/* Finishes the tickets whose requests, up to `proven`, have reached the peer. */
static FVI_INLINE void finish_up_to(fvi_send_queue *queue, uint64_t proven)
{
    uint64_t ticket = queue->succeeded;

    while (ticket < queue->posted && fvi_op_at(queue, ticket + 1)->end <= proven)
        succeed(queue, fvi_op_at(queue, ++ticket));
    queue->succeeded = ticket;
    atomic_store_explicit(&queue->finished, ticket, memory_order_release);
}

bool fvi_retire_requests(fvi_send_queue *queue, uint64_t request)
{
    uint64_t proven =
        FVI_UNLIKELY(queue->mailbox) ? fvi_mailbox_complete(queue->mailbox, request) : request;
    bool goes_on = true;

    if (FVI_UNLIKELY(queue->awaits_masked) && request == queue->requests_posted)
        goes_on = judge_masked_attempt(queue, fvi_op_at(queue, queue->posted + 1));
    finish_up_to(queue, proven);
    free_up_to(queue, proven);
    if (FVI_UNLIKELY(fvi_send_queue_is_oversized(queue)))
        fvi_send_queue_shrink(queue);
    return goes_on;
}

uint64_t fvi_confirmed_by(const fvi_send_queue *queue, uint64_t cost_arrived)
{
    uint64_t cost = queue->cost_sent, confirmed = queue->succeeded;

    for (uint64_t ticket = queue->posted; ticket > queue->succeeded; ticket--)
        cost -= fvi_op_cost(fvi_op_at(queue, ticket));
    /* A message vouches for the writes before it, but not for a reply that we have yet to get. */
    for (uint64_t ticket = queue->succeeded + 1; ticket <= queue->posted; ticket++) {
        const fvi_op *op = fvi_op_at(queue, ticket);

        cost += fvi_op_cost(op);
        if (op->kind > FVI_OP_WRITE || cost > cost_arrived)
            break;
        if (fvi_op_cost(op) || (fvi_is_void(op) && confirmed == ticket - 1))
            confirmed = ticket;
    }
    return confirmed;
}

void fvi_retire_all(fvi_send_queue *queue, uint64_t confirmed)
{
    for (uint64_t ticket = queue->succeeded + 1; ticket <= queue->last; ticket++)
        release(queue, fvi_op_at(queue, ticket));
    for (uint64_t ticket = queue->posted + 1; ticket <= queue->last_cancelled; ticket++)
        if (fvi_op_at(queue, ticket)->flags & FVI_CANCELLED)
            fvi_cancelled_add(queue->cancelled, ticket);
    free_up_to(queue, queue->requests_posted);
    queue->succeeded = FVI_MAX(queue->succeeded, confirmed);
    queue->posted = queue->last;
    atomic_store_explicit(&queue->finished, queue->last, memory_order_release);
    fvi_send_queue_shrink(queue);
}

/* ---- Cancelling ---- */

bool fvi_can_cancel(const fvi_send_queue *queue, uint64_t ticket)
{
    const fvi_op *op = fvi_op_at(queue, ticket);

    return ticket > queue->posted && (op->kind == FVI_OP_WRITE || op->kind == FVI_OP_READ);
}

bool fvi_was_cancelled(const fvi_send_queue *queue, uint64_t ticket)
{
    if (ticket > atomic_load(&queue->finished))
        return fvi_op_at(queue, ticket)->flags & FVI_CANCELLED;
    return queue->cancelled && fvi_cancelled_has(queue->cancelled, ticket);
}

void fvi_pass_cancelled(fvi_send_queue *queue)
{
    while (queue->posted < queue->last_cancelled &&
           fvi_op_at(queue, queue->posted + 1)->flags & FVI_CANCELLED)
        fvi_cancelled_add(queue->cancelled, ++queue->posted);
}

/* One that has begun ends with its latest request, which ended a chain and so is signalled. Its
 * immediate has cost nothing yet. */
void fvi_cancel(fvi_send_queue *queue, uint64_t ticket)
{
    fvi_op *op = fvi_op_at(queue, ticket);

    op->flags = (op->flags & ~FV_POST_IMM) | FVI_CANCELLED;
    if (fvi_is_void(op)) {
        release(queue, op);
        op->kind = FVI_OP_WRITE; /* which awaits no reply */
        op->source = FVI_NO_BYTES;
    }
    queue->last_cancelled = FVI_MAX(queue->last_cancelled, ticket);
    fvi_pass_cancelled(queue);
    finish_up_to(queue, queue->mailbox ? queue->mailbox->proven : queue->requests_done);
}
