/* Finishing a send queue's tickets as their requests complete, and giving back what they held. */
#ifndef FVI_QUEUE_RETIRE_H
#define FVI_QUEUE_RETIRE_H

#include "queue/send_queue.h"

/* The requests up to `request` have succeeded. Returns false if a masked atomic has now lost more
 * races than it may. */
bool fvi_retire_requests(fvi_send_queue *queue, uint64_t request);

/* The same. When each operation is waited for, a completion ends the only one that there is. */
static FVI_INLINE bool fvi_retire(fvi_send_queue *queue, uint64_t request)
{
    const uint64_t ticket = queue->succeeded + 1;
    const fvi_op *op = fvi_op_at(queue, ticket);

    if (ticket != queue->last || !op->is_simple || op->end != request ||
        FVI_UNLIKELY(fvi_send_queue_is_oversized(queue)))
        return fvi_retire_requests(queue, request);
    if (op->source == FVI_FROM_REGION)
        fvi_region_end_use(op->use);
    queue->requests_done = request;
    queue->succeeded = ticket;
    atomic_store_explicit(&queue->finished, ticket, memory_order_release);
    return true;
}

/* The last ticket that is sure to have taken effect, given that messages of so much cost have
 * arrived at the peer. Its acknowledgements may have been lost. */
uint64_t fvi_confirmed_by(const fvi_send_queue *queue, uint64_t cost_arrived);

/* Finishes every ticket, once the device can no longer touch their memory. Those up to `confirmed`
 * have succeeded. */
void fvi_retire_all(fvi_send_queue *queue, uint64_t confirmed);

/* ---- Cancelling. Each takes a ticket that has been given ---- */

bool fvi_can_cancel(const fvi_send_queue *queue, uint64_t ticket);
bool fvi_was_cancelled(const fvi_send_queue *queue, uint64_t ticket);

/* Needs `queue->cancelled`. Tickets may finish by it, and the backlog may be able to go on. */
void fvi_cancel(fvi_send_queue *queue, uint64_t ticket);

/* Counts the cancelled operations at the start of the backlog as posted. */
FVI_COLD void fvi_pass_cancelled(fvi_send_queue *queue);

#endif
