/* Turning a send queue's backlog into chains of work requests. */
#ifndef FVI_QUEUE_CHAIN_H
#define FVI_QUEUE_CHAIN_H

#include "queue/send_queue.h"

/* Why posting has stopped, if the queue's own completions or its peer will not start it again. */
enum fvi_post_need {
    FVI_NEEDS_NOTHING,
    FVI_NEEDS_BUFFER,    /* it holds none, and the pool has none */
    FVI_NEEDS_LONG_COPY, /* a send has to be copied into a buffer with no lock held */
    FVI_NEEDS_NEWS,      /* the peer's mailbox has to be read again after a while */
};

/* Posts as much of the backlog as there is room for. Returns an fvi_post_need, or the failure of
 * fv_post_send(). */
int fvi_post_backlog(fvi_send_queue *queue);

/* The size of the buffer that the first operation of the backlog needs, or 0. */
uint32_t fvi_buffer_needed(const fvi_send_queue *queue);

/* Whether an operation from unregistered bytes would be posted whole, at once. */
bool fvi_takes_bytes_at_once(const fvi_send_queue *queue, const fvi_op *op);

/* Whether it is a send that is too long to be copied under the lock. */
static inline bool fvi_is_long_copy(const fvi_send_queue *queue, const fvi_op *op)
{
    return op->kind == FVI_OP_SEND && op->source == FVI_FROM_BYTES &&
           op->piece.length > FVI_MAX(queue->pool->max_copy, queue->limits.max_inline);
}

/* Posts a write of zero bytes, or a read of the mailbox, which has no ticket, on a queue that has
 * nothing in flight. Returns what fv_post_send() does. */
int fvi_post_probe(fvi_send_queue *queue);

#endif
