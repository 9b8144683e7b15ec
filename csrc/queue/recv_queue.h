/* A receive queue, private or shared, and the messages that have arrived through it. Its owner does
 * the locking.
 *
 * A message waits in its buffer until it is read. On a shared queue that would let one peer keep
 * out the others, so there the newest are copied out whenever half the buffers are taken.
 *
 * A deep queue posts its buffers again in chains. A private one has spare buffers for that, so that
 * its depth is in the device or unread at all times. */
#ifndef FVI_QUEUE_RECV_QUEUE_H
#define FVI_QUEUE_RECV_QUEUE_H

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include <flatverbs/connection.h>

#include "queue/buffers.h"

#define FVI_RECV_CHAIN 8

/* One peer's unread messages. */
typedef struct fvi_inbox {
    fvi_list unread;
    uint32_t count;
    bool little_endian_imm;
    uint64_t cost_arrived, cost_read; /* from the start, as fvi_op_cost() counts */
    uint64_t cost_copied;             /* of those that are copied out now */
    fvi_list over_cap;                /* shared buffers whose messages could not be copied out */
} fvi_inbox;

/* An unread message: part of its buffer's header, or allocated with its data behind it. */
typedef struct fvi_arrival {
    fvi_list in_inbox;
    fvi_list in_order; /* among those of all peers */
    fvi_inbox *inbox;
    uint32_t length, imm;
    uint8_t kind; /* FV_MESSAGE_* */
    bool has_imm, is_copy;
} fvi_arrival;

typedef struct fvi_recv_buffer {
    fvi_arrival arrival;
    char *data;
    fvi_buffers *set;
    fvi_list node;    /* on a shared queue: among the posted, the movable, or those over a cap */
    uint32_t holders; /* its unread message, and each thread that is copying from it */
    /* On a shared queue: it is written to, and was not completed when some queue pair went. */
    enum { FVI_SURE, FVI_IN_DOUBT, FVI_AWAITS_WITNESSES } doubt;
} fvi_recv_buffer;

typedef struct fvi_recv_queue {
    /* Where buffers are posted. Both are NULL unless it is open. */
    fv_qp *qp;
    fv_srq *srq;
    fvi_buffers *buffers; /* a list: replacements come first */
    uint32_t depth;
    uint32_t posted; /* with those that are put off */

    uint32_t put_off, may_put_off;    /* buffers that wait in `chain` for more to join them */
    fv_recv_wr chain[FVI_RECV_CHAIN]; /* each stays linked to the next, and to its entry below */
    fv_sge sges[FVI_RECV_CHAIN];

    /* The rest is for a shared queue. */
    fvi_list in_device;      /* in the order of posting, which is the order of use */
    fvi_list movable;        /* those that hold an unread message, oldest first */
    uint32_t total, doubted; /* the second are among the posted */
    uint64_t cost_copied;    /* of all inboxes */
} fvi_recv_queue;

void fvi_inbox_init(fvi_inbox *inbox);
void fvi_recv_queue_init(fvi_recv_queue *queue);

/* How many of its buffers a queue can do without for a while. */
static inline uint32_t fvi_recv_spares(uint32_t depth)
{
    return depth >= 8 * FVI_RECV_CHAIN ? FVI_RECV_CHAIN - 1 : 0;
}

/* Registers `count` buffers, whose headers are ready for use. May block. */
int fvi_recv_buffers_create(fv_device *device, uint32_t count, uint32_t size, fvi_buffers **buffers,
                            fvi_error *error);

/* Takes over `buffers`, and posts them. This and the other calls that post return 0, or the failure
 * of the verb. */
int fvi_recv_queue_add(fvi_recv_queue *queue, fvi_buffers *buffers);

int fvi_recv_queue_post_chain(fvi_recv_queue *queue);

/* Posts those that are put off. */
static inline int fvi_recv_queue_flush(fvi_recv_queue *queue)
{
    return queue->put_off ? fvi_recv_queue_post_chain(queue) : 0;
}

/* Destroys its buffers, once no message is in one and the device has let go. May block. */
void fvi_recv_queue_free(fvi_recv_queue *queue);

/* A completion has failed, or its peer has ended: the buffer holds nothing. */
int fvi_recv_queue_recycle(fvi_recv_queue *queue, const fv_wc *wc);

/* What a posted buffer of a shared queue starts with, until the device writes to it. */
#define FVI_UNTOUCHED UINT64_C(0x8f1bbcdc5a827999)

static inline int fvi_recv_queue_post(fvi_recv_queue *queue, fvi_recv_buffer *buffer)
{
    if (queue->srq) {
        buffer->doubt = FVI_SURE;
        memcpy(buffer->data, &(uint64_t){FVI_UNTOUCHED}, sizeof(uint64_t));
        fvi_list_append(&queue->in_device, &buffer->node);
    } else if (!queue->qp) {
        return 0;
    }
    queue->posted++;
    queue->chain[queue->put_off].wr_id = (uintptr_t)buffer;
    queue->sges[queue->put_off] =
        (fv_sge){(uintptr_t)buffer->data, buffer->set->size, buffer->set->lkey};
    queue->put_off++;
    /* A shared queue's next poll posts the rest, but an empty one brings no completion to poll. */
    if (queue->put_off <= queue->may_put_off &&
        !(queue->srq && queue->posted - queue->doubted == queue->put_off))
        return 0;
    return fvi_recv_queue_post_chain(queue);
}

/* Gives up one hold on a buffer, and after the last posts it again. */
static inline int fvi_recv_queue_release(fvi_recv_queue *queue, fvi_recv_buffer *buffer)
{
    return --buffer->holders ? 0 : fvi_recv_queue_post(queue, buffer);
}

static inline fvi_recv_buffer *fvi_buffer_of(const fvi_arrival *arrival)
{
    return FVI_CONTAINER_OF(arrival, fvi_recv_buffer, arrival);
}

static inline uint32_t fvi_arrival_size(const fvi_arrival *arrival)
{
    return arrival->kind == FV_MESSAGE_SEND ? arrival->length : 0;
}

static inline uint64_t fvi_arrival_cost(const fvi_arrival *arrival)
{
    return (uint64_t)fvi_arrival_size(arrival) + FVI_MESSAGE_OVERHEAD;
}

static inline const char *fvi_arrival_data(const fvi_arrival *arrival)
{
    return arrival->is_copy ? (const char *)(arrival + 1) : fvi_buffer_of(arrival)->data;
}

/* Files the message of a successful completion in `inbox`, and at the end of `order`. */
static inline void fvi_recv_queue_deliver(fvi_recv_queue *queue, fvi_inbox *inbox, fvi_list *order,
                                          const fv_wc *wc)
{
    fvi_recv_buffer *buffer = (fvi_recv_buffer *)(uintptr_t)wc->wr_id;
    fvi_arrival *arrival = &buffer->arrival;
    uint32_t imm = wc->imm_data_invalidated_rkey_union.imm_data;
    bool is_write = wc->opcode == FV_WC_RECV_RDMA_WITH_IMM;

    queue->posted--;
    buffer->holders = 1;
    if (queue->srq) {
        queue->doubted -= buffer->doubt != FVI_SURE;
        fvi_list_remove(&buffer->node);
        fvi_list_append(&queue->movable, &buffer->node);
    }
    arrival->inbox = inbox;
    arrival->kind = is_write ? FV_MESSAGE_WRITE : FV_MESSAGE_SEND;
    arrival->length = is_write ? wc->byte_len : FVI_MIN(wc->byte_len, buffer->set->size);
    arrival->has_imm = wc->wc_flags & FV_WC_WITH_IMM;
    arrival->imm = !arrival->has_imm ? 0 : inbox->little_endian_imm ? le32toh(imm) : be32toh(imm);
    fvi_list_append(&inbox->unread, &arrival->in_inbox);
    fvi_list_append(order, &arrival->in_order);
    inbox->count++;
    inbox->cost_arrived += fvi_arrival_cost(arrival);
}

/* The message counts as read. Its data stays until fvi_recv_queue_discard(). */
static inline void fvi_recv_queue_take(fvi_recv_queue *queue, fvi_arrival *arrival)
{
    fvi_inbox *inbox = arrival->inbox;

    fvi_list_remove(&arrival->in_inbox);
    fvi_list_remove(&arrival->in_order);
    inbox->count--;
    inbox->cost_read += fvi_arrival_cost(arrival);
    if (!arrival->is_copy) {
        fvi_list_remove(&fvi_buffer_of(arrival)->node);
        return;
    }
    inbox->cost_copied -= fvi_arrival_cost(arrival);
    queue->cost_copied -= fvi_arrival_cost(arrival);
    /* That makes room for another copy. */
    if (!fvi_list_is_empty(&inbox->over_cap)) {
        fvi_list *node = inbox->over_cap.next;

        fvi_list_remove(node);
        fvi_list_append(&queue->movable, node);
    }
}

static inline int fvi_recv_queue_discard(fvi_recv_queue *queue, fvi_arrival *arrival)
{
    if (FVI_LIKELY(!arrival->is_copy))
        return fvi_recv_queue_release(queue, fvi_buffer_of(arrival));
    free(arrival);
    return 0;
}

/* ---- A shared queue ---- */

static inline uint32_t fvi_recv_queue_free_buffers(const fvi_recv_queue *queue)
{
    return queue->posted - queue->doubted;
}

static inline bool fvi_recv_queue_runs_low(const fvi_recv_queue *queue)
{
    return !fvi_list_is_empty(&queue->movable) &&
           fvi_recv_queue_free_buffers(queue) <= (queue->total - queue->doubted) / 2;
}

/* A copy of the buffer's data, or NULL. Needs no lock, if the buffer is held. */
fvi_arrival *fvi_arrival_copy(const fvi_recv_buffer *buffer, uint32_t size);

/* Puts the copy in the place of the buffer's message, or frees it if that has been read. */
int fvi_recv_queue_move(fvi_recv_queue *queue, fvi_recv_buffer *buffer, fvi_arrival *copy);

/* A queue pair that goes in mid-message may take its buffer with it, and no completion tells. Such
 * a buffer is written to and not completed, but so is one that a live peer is filling. This puts
 * all of them in doubt, until they complete. */
void fvi_recv_queue_doubt(fvi_recv_queue *queue);

/* Call it once all the queue pairs have gone that existed at the last call: those that were in
 * doubt then, and still are, are no one's, and are posted again while fewer than `slots` are. */
void fvi_recv_queue_reclaim(fvi_recv_queue *queue, uint32_t slots);

#endif
