/* A send queue: a ring of operations by ticket, and the count of its requests in the device.
 *
 *     succeeded <= posted <= last
 *
 * The operations after `posted` are the backlog. chain.h turns them into work requests, and
 * retire.h finishes them. Its owner does the locking. */
#ifndef FVI_QUEUE_SEND_QUEUE_H
#define FVI_QUEUE_SEND_QUEUE_H

#include "queue/cancelled.h"
#include "queue/mailbox.h"
#include "queue/op.h"

/* fvi_send_queue.allowed */
#define FVI_ALLOWS_TWO_SIDED 0x1 /* and whatever else needs no remote key */
#define FVI_ALLOWS_ONE_SIDED 0x2
#define FVI_ALLOWS_SHORTCUT  0x4 /* past the mailbox, which it does not have */

/* The backlog is full when its copies take this much, and can never take more than that. */
#define FVI_COPIES_LIMIT (UINT64_C(64) << 20)
#define FVI_HARD_LIMIT   (UINT64_C(2) << 30)

typedef struct fvi_send_limits {
    uint32_t depth;        /* requests in the device */
    uint32_t chain_length; /* at most FVI_CHAIN_MAX */
    uint32_t backlog;      /* unfinished operations */
    uint32_t max_inline, max_transfer;
    uint32_t masked_retries;
    bool fences_by_waiting, atomics_go_alone, is_iwarp;
    bool little_endian_imm;
} fvi_send_limits;

typedef struct fvi_send_queue {
    fv_qp *qp;
    fvi_send_pool *pool;
    uint32_t allowed; /* what may go to the device: nothing before connecting, or after a failure */
    fvi_send_limits limits;

    fvi_op *ops;
    uint64_t ops_mask;
    uint64_t last;      /* ticket */
    uint64_t posted;    /* every request of this ticket and the earlier ones is posted */
    uint64_t succeeded; /* this ticket and the earlier ones have succeeded */
    _Atomic uint64_t finished;
    uint64_t copied_bytes; /* of unregistered data and of batches' arrays */

    uint64_t requests_posted, requests_done;
    uint64_t local_requests;        /* of those posted: binds and invalidations */
    uint64_t last_read, last_fence; /* requests; an atomic counts as a read */
    bool awaits_masked; /* the next ticket is a masked atomic with a request in flight */

    /* By fvi_op_cost(), from the start. A message may go while the first is below the second. */
    uint64_t cost_sent, cost_allowed;

    fvi_mailbox *mailbox; /* on iWARP, with a peer that has one too; else NULL */

    fvi_list held; /* buffers, by request */
    uint32_t held_count;
    fvi_buffers *own; /* one buffer, once stalled peers have kept the pool from it; or NULL */
    bool own_is_free;

    uint64_t last_cancelled;  /* ticket; the backlog never starts with a cancelled operation */
    fvi_cancelled *cancelled; /* NULL until one is */

    fvi_list revoked; /* windows that are no longer needed */
} fvi_send_queue;

/* Fails only for lack of memory. */
bool fvi_send_queue_init(fvi_send_queue *queue, fvi_send_pool *pool, const fvi_send_limits *limits);
void fvi_send_queue_free(fvi_send_queue *queue);

static inline fvi_op *fvi_op_at(const fvi_send_queue *queue, uint64_t ticket)
{
    return &queue->ops[ticket & queue->ops_mask];
}

static inline bool fvi_send_queue_is_idle(const fvi_send_queue *queue)
{
    return queue->succeeded == queue->last;
}

static inline bool fvi_send_queue_has_backlog(const fvi_send_queue *queue)
{
    return queue->posted < queue->last;
}

static inline bool fvi_has_requests_in_flight(const fvi_send_queue *queue)
{
    return queue->requests_posted != queue->requests_done;
}

/* With a peer that has no mailbox, so that nothing but a completion tells of a request. */
static inline bool fvi_is_bare_iwarp(const fvi_send_queue *queue)
{
    return queue->limits.is_iwarp && !queue->mailbox;
}

/* Whether it has anything that only more posting can finish. */
static inline bool fvi_send_queue_must_post(const fvi_send_queue *queue)
{
    return fvi_send_queue_has_backlog(queue) ||
           (FVI_UNLIKELY(queue->mailbox) && queue->allowed &&
            fvi_mailbox_is_busy(queue->mailbox, queue->requests_posted));
}

/* Whether `more` bytes stay within `limit`. A lone copy may be of any size. */
static inline bool fvi_copy_fits(uint64_t held, uint64_t more, uint64_t limit)
{
    return !more || !held || (held < limit && more <= limit - held);
}

/* Whether the backlog has room for an operation that copies so many bytes. */
static inline bool fvi_send_queue_has_room(const fvi_send_queue *queue, uint64_t copied_bytes)
{
    return queue->last - queue->succeeded < queue->limits.backlog &&
           fvi_copy_fits(queue->copied_bytes, copied_bytes, FVI_COPIES_LIMIT);
}

/* Likewise, for one that may overflow it. */
bool fvi_send_queue_can_overflow(const fvi_send_queue *queue, uint64_t copied_bytes);

static inline bool fvi_send_queue_has_entry(const fvi_send_queue *queue)
{
    return queue->last - queue->succeeded <= queue->ops_mask;
}

/* Doubles the ring. Fails only for lack of memory. */
bool fvi_send_queue_grow(fvi_send_queue *queue);

/* Whether the ring has grown past the backlog's limit. */
static inline bool fvi_send_queue_is_oversized(const fvi_send_queue *queue)
{
    return queue->ops_mask / 2 >= queue->limits.backlog;
}

/* Gives back the memory of such a ring, if it is idle. */
void fvi_send_queue_shrink(fvi_send_queue *queue);

/* The next entry, for the caller to fill in. Raising `last` then gives it its ticket. */
static inline fvi_op *fvi_send_queue_next(fvi_send_queue *queue, uint8_t kind, uint8_t source,
                                          uint32_t flags)
{
    fvi_op *op = fvi_op_at(queue, queue->last + 1);

    op->kind = kind;
    op->source = source;
    op->flags = (uint8_t)flags;
    op->is_simple = false;
    op->index = op->offset = op->end = 0;
    return op;
}

/* Whether there is a buffer of at least `size` bytes to take. Those of the pool hold any message.
 */
static inline bool fvi_send_queue_has_buffer(const fvi_send_queue *queue, uint64_t size)
{
    return fvi_send_pool_offers(queue->pool, queue->held_count) ||
           (queue->own_is_free && size <= queue->own->size);
}

fvi_send_buffer *fvi_send_queue_take_buffer(fvi_send_queue *queue);
void fvi_send_queue_return_buffer(fvi_send_queue *queue, fvi_send_buffer *buffer);

/* Arrays for `words` numbers, or NULL. These two need no lock. */
fvi_pieces *fvi_pieces_take(fvi_send_pool *pool, uint64_t words);
void fvi_pieces_return(fvi_send_pool *pool, fvi_pieces *pieces);

#endif
