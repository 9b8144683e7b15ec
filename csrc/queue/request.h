/* The rules for building a work request, which every posting loop shares. */
#ifndef FVI_QUEUE_REQUEST_H
#define FVI_QUEUE_REQUEST_H

#include <endian.h>
#include <string.h>

#include "queue/send_queue.h"

static const uint32_t fvi_opcodes[] = {
    [FVI_OP_SEND] = FV_WR_SEND,
    [FVI_OP_WRITE] = FV_WR_RDMA_WRITE,
    [FVI_OP_READ] = FV_WR_RDMA_READ,
    [FVI_OP_FETCH_ADD] = FV_WR_ATOMIC_FETCH_AND_ADD,
    [FVI_OP_COMPARE_SWAP] = FV_WR_ATOMIC_CMP_AND_SWP,
    [FVI_OP_MASKED_FETCH_ADD] = FV_WR_ATOMIC_CMP_AND_SWP,
    [FVI_OP_MASKED_COMPARE_SWAP] = FV_WR_ATOMIC_CMP_AND_SWP,
    [FVI_OP_GRANT] = FV_WR_BIND_MW,
    [FVI_OP_REVOKE] = FV_WR_LOCAL_INV,
};

/* We count slots ourselves: devices grant more than is asked, and would hide a mistake. */
static inline uint32_t fvi_free_slots(const fvi_send_queue *queue)
{
    uint32_t in_flight = (uint32_t)(queue->requests_posted - queue->requests_done);

    /* A mailbox's requests may come on top. */
    return queue->limits.depth - FVI_MIN(in_flight, queue->limits.depth);
}

static inline bool fvi_reads_in_flight(const fvi_send_queue *queue)
{
    return queue->last_read > queue->requests_done;
}

/* Whether the operation must not overtake reads or atomics that are in flight. */
static FVI_INLINE bool fvi_needs_fence(const fvi_send_queue *queue, const fvi_op *op)
{
    return fvi_reads_in_flight(queue) && op->kind != FVI_OP_READ &&
           (!(op->flags & FV_POST_NO_FENCE) || fvi_is_bare_iwarp(queue));
}

/* Whether the peer is ready for it: connected, past `accept`, and with room in its window. */
static FVI_INLINE bool fvi_peer_allows(const fvi_send_queue *queue, const fvi_op *op, uint32_t also)
{
    uint32_t needed =
        also | (fvi_is_one_sided(op->kind) ? FVI_ALLOWS_ONE_SIDED : FVI_ALLOWS_TWO_SIDED);

    return (queue->allowed & needed) == needed &&
           (!fvi_op_cost(op) || queue->cost_sent < queue->cost_allowed);
}

/* Whether nothing in the queue is in the way of a new operation's first request. */
static FVI_INLINE bool fvi_path_is_clear(const fvi_send_queue *queue)
{
    return !fvi_send_queue_has_backlog(queue) &&
           queue->requests_posted - queue->requests_done < queue->limits.depth;
}

static inline uint32_t fvi_lkey_for(uint8_t kind, const fv_region *region)
{
    if (!region)
        return 0;
    return kind == FVI_OP_READ ? region->read_lkey : region->lkey;
}

/* The longest piece of `region`, or with NULL of unregistered bytes, that may go inline now.
 * Inlining reads the bytes at once, which no fence can hold back behind a read into them. */
static inline uint64_t fvi_inline_limit(const fvi_send_queue *queue, uint8_t kind,
                                        const fv_region *region)
{
    bool may_inline =
        !region || (kind != FVI_OP_READ && region->data && !fvi_reads_in_flight(queue));

    return may_inline ? queue->limits.max_inline : 0;
}

/* What turns the device's address for a region's bytes into the CPU's, which is what an
 * inline request needs. */
static inline uint64_t fvi_to_pointer(const fv_region *region)
{
    return region ? (uintptr_t)region->data - region->address : 0;
}

static inline void fvi_fill_request(fv_send_wr *wr, uint64_t request, uint32_t opcode, fv_sge sge,
                                    uint32_t flags)
{
    wr->wr_id = request;
    *wr->sg_list = sge;
    /* Some cards read an entry of length 0 as 2 GiB. */
    wr->num_sge = sge.length != 0;
    wr->opcode = opcode;
    wr->send_flags = flags;
}

/* The same for a piece of a transfer, which goes inline if it has from 1 to `inline_limit` bytes.
 */
static FVI_INLINE void fvi_fill_transfer(fv_send_wr *wr, uint64_t request, uint32_t opcode,
                                         fv_sge sge, uint64_t inline_limit, uint64_t to_pointer)
{
    bool inlines = (uint64_t)sge.length - 1 < inline_limit;

    sge.addr += inlines ? to_pointer : 0;
    fvi_fill_request(wr, request, opcode, sge, inlines ? FV_SEND_INLINE : 0);
}

/* What a run of one-sided requests has in common. Building them is bound by its stores, so fields
 * that are neighbours go in one. */
typedef struct fvi_alike {
    uint32_t __attribute__((vector_size(16))) head; /* from num_sge to the immediate */
    uint32_t lkey, rkey;
} fvi_alike;

_Static_assert(offsetof(fv_send_wr, wr) - offsetof(fv_send_wr, num_sge) == 16, "head fills that");

static FVI_INLINE fvi_alike fvi_alike_for(uint8_t kind, bool inlines, uint32_t lkey, uint32_t rkey)
{
    return (fvi_alike){{1, fvi_opcodes[kind], inlines ? FV_SEND_INLINE : 0, 0}, lkey, rkey};
}

/* Fills in all but wr_id. */
static FVI_INLINE void fvi_fill_alike(fv_send_wr *wr, fv_sge *sge, fvi_alike alike, fvi_piece piece)
{
    const uint32_t __attribute__((vector_size(8))) tail = {(uint32_t)piece.length, alike.lkey};

    sge->addr = piece.local;
    memcpy((char *)sge + offsetof(fv_sge, length), &tail, sizeof(tail));
    memcpy((char *)wr + offsetof(fv_send_wr, num_sge), &alike.head, sizeof(alike.head));
    wr->wr.rdma.remote_addr = piece.remote;
    wr->wr.rdma.rkey = alike.rkey;
}

/* Counts a run of at least one. Only its first can be fenced and its last signalled, so only those
 * need their numbers. Whoever signals the others must number them. */
static FVI_INLINE void fvi_number_alike(fvi_send_queue *queue, fv_send_wr *first, uint64_t count)
{
    first->wr_id = queue->requests_posted + 1;
    first[count - 1].wr_id = queue->requests_posted += count;
}

/* Makes `last` the end of the operation that was next. It is signalled even inside a chain: the
 * operation after it may stall, and must not hold up this ticket. */
static FVI_INLINE void fvi_end_op(fvi_send_queue *queue, const fvi_op *op, fv_send_wr *last)
{
    queue->posted++;
    queue->cost_sent += fvi_op_cost(op);
    last->send_flags |= FV_SEND_SIGNALED;
    if (!(op->flags & FV_POST_IMM))
        return;
    last->opcode = op->kind == FVI_OP_SEND ? FV_WR_SEND_WITH_IMM : FV_WR_RDMA_WRITE_WITH_IMM;
    last->imm_data_invalidated_rkey_union.imm_data =
        queue->limits.little_endian_imm ? htole32(op->imm) : htobe32(op->imm);
}

/* Returns what fv_post_send() does. */
static FVI_INLINE int fvi_post_chain(fvi_send_queue *queue, uint32_t count)
{
    fv_send_wr *first = queue->pool->chain, *last = first + count - 1;

    last->next = NULL;
    last->send_flags |= FV_SEND_SIGNALED;

    int code = fv_post_send(queue->qp, first, NULL);

    last->next = last + 1;
    return code;
}

/* Whether a new transfer is one request that needs no buffer, no fence and no wait. Most are. */
static FVI_INLINE bool fvi_is_simple(const fvi_send_queue *queue, const fvi_op *op)
{
    const fvi_send_limits *limits = &queue->limits;

    return op->piece.length <=
               (op->source == FVI_FROM_BYTES ? limits->max_inline : limits->max_transfer) &&
           fvi_path_is_clear(queue) && fvi_peer_allows(queue, op, FVI_ALLOWS_SHORTCUT) &&
           !fvi_needs_fence(queue, op);
}

/* Gives a simple transfer its ticket, and posts it. It reads `op` and not the ring's `entry`, so
 * that once inlined it has the kind and source as constants, and the rest in registers. */
static FVI_INLINE int fvi_post_simple(fvi_send_queue *queue, const fvi_op *op, fvi_op *entry,
                                      const fv_region *region)
{
    fv_sge sge = {op->piece.local, (uint32_t)op->piece.length, fvi_lkey_for(op->kind, region)};
    fv_send_wr *wr = queue->pool->chain;
    uint64_t request = entry->end = ++queue->requests_posted;

    entry->is_simple = true;
    queue->last++;
    fvi_fill_transfer(wr, request, fvi_opcodes[op->kind], sge,
                      fvi_inline_limit(queue, op->kind, region), fvi_to_pointer(region));
    wr->wr.rdma.remote_addr = op->piece.remote;
    wr->wr.rdma.rkey = op->rkey;
    if (op->kind == FVI_OP_READ)
        queue->last_read = request;
    fvi_end_op(queue, op, wr);
    return fvi_post_chain(queue, 1);
}

#endif
