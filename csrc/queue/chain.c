#include "queue/chain.h"

#include <string.h>

#include "queue/block_batch.h"
#include "queue/request.h"
#include "queue/retire.h"

/* The chain being built. Each add_ function fills requests from `next` on, up to `limit`, and says
 * whether the operation's bytes are now all posted. */
typedef struct chain {
    fv_send_wr *next, *limit;
} chain;

static fv_send_wr *add(fvi_send_queue *queue, chain *to, const fvi_op *op, fv_sge sge)
{
    fvi_fill_request(to->next, ++queue->requests_posted, fvi_opcodes[op->kind], sge, 0);
    return to->next++;
}

/* The queue holds the buffer until the request has completed. */
static fv_send_wr *add_buffer(fvi_send_queue *queue, chain *to, const fvi_op *op,
                              fvi_send_buffer *buffer, uint32_t length)
{
    fv_send_wr *wr =
        add(queue, to, op, (fv_sge){(uintptr_t)buffer->data, length, buffer->set->lkey});

    buffer->request = wr->wr_id;
    fvi_list_append(&queue->held, &buffer->node);
    queue->held_count++;
    return wr;
}

/* ---- From a region ---- */

/* Whether each piece of a batch is one request, and either all or none of them go inline. There
 * must be one left: a batch whose pieces filled a chain comes back for its immediate alone. */
static bool is_uniform(const fvi_send_queue *queue, const fvi_op *op)
{
    const fvi_pieces *pieces = op->pieces;
    uint64_t inline_limit = fvi_inline_limit(queue, op->kind, op->use->region);

    return op->index < pieces->count && pieces->shortest &&
           pieces->longest <= queue->limits.max_transfer &&
           (pieces->shortest > inline_limit || pieces->longest <= inline_limit);
}

/* The loop that batches spend their time in. It decides nothing, and all that it needs is in local
 * variables. */
static FVI_INLINE bool add_pieces(fvi_send_queue *queue, chain *to, fvi_op *op, uint64_t stride)
{
    const fvi_pieces *pieces = op->pieces;
    const fv_region *region = op->use->region;
    const bool inlines = pieces->longest <= fvi_inline_limit(queue, op->kind, region);
    const uint64_t here = op->piece.local + (inlines ? fvi_to_pointer(region) : 0);
    const uint64_t there = op->piece.remote;
    const fvi_alike alike =
        fvi_alike_for(op->kind, inlines, fvi_lkey_for(op->kind, region), op->rkey);
    const uint32_t common_length = (uint32_t)pieces->longest;
    const uint64_t *offsets = pieces->offsets + op->index;
    const uint64_t *remote_offsets = pieces->remote_offsets + op->index;
    const uint64_t *lengths = pieces->lengths + op->index * stride;
    const uint64_t count = FVI_MIN(pieces->count - op->index, (uint64_t)(to->limit - to->next));
    fv_send_wr *wr = to->next;
    fv_sge *sge = wr->sg_list;

#pragma GCC unroll 4
    for (uint64_t i = 0; i < count; i++)
        fvi_fill_alike(&wr[i], &sge[i], alike,
                       (fvi_piece){here + offsets[i], there + remote_offsets[i],
                                   stride ? lengths[i] : common_length});
    fvi_number_alike(queue, wr, count);
    to->next += count;
    op->index += count;
    return op->index == pieces->count;
}

/* Inlined in its caller, the loop would have too few registers. */
static FVI_NOINLINE bool add_uniform(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    return op->pieces->stride ? add_pieces(queue, to, op, 1) : add_pieces(queue, to, op, 0);
}

static inline fvi_piece piece_at(const fvi_op *op, uint64_t index)
{
    if (op->source != FVI_FROM_BATCH)
        return op->piece;
    return (fvi_piece){op->piece.local + op->pieces->offsets[index],
                       op->piece.remote + op->pieces->remote_offsets[index],
                       op->pieces->lengths[index * op->pieces->stride]};
}

static inline uint64_t count_of(const fvi_op *op)
{
    return op->source == FVI_FROM_BATCH ? op->pieces->count : 1;
}

static bool add_transfers(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    const fv_region *region = op->use->region;
    const uint64_t count = count_of(op), longest = queue->limits.max_transfer;
    const uint64_t inline_limit = fvi_inline_limit(queue, op->kind, region);
    const uint64_t to_pointer = fvi_to_pointer(region);
    const uint32_t opcode = fvi_opcodes[op->kind], lkey = fvi_lkey_for(op->kind, region),
                   rkey = op->rkey;
    uint64_t request = queue->requests_posted, index = op->index, offset = op->offset;
    fv_send_wr *wr = to->next, *limit = to->limit;

    for (; wr < limit && index < count; wr++) {
        fvi_piece piece = piece_at(op, index);
        uint64_t local = piece.local + offset, length = piece.length - offset;

        wr->wr.rdma.remote_addr = piece.remote + offset;
        wr->wr.rdma.rkey = rkey;
        if (FVI_UNLIKELY(length > longest)) {
            length = longest;
            offset += longest;
        } else {
            index++;
            offset = 0;
        }
        fvi_fill_transfer(wr, ++request, opcode, (fv_sge){local, (uint32_t)length, lkey},
                          inline_limit, to_pointer);
    }
    to->next = wr;
    queue->requests_posted = request;
    op->index = index;
    op->offset = offset;
    return index == count;
}

/* ---- From elsewhere ---- */

/* A send needs a buffer of its whole length. A write goes in pieces, so any buffer will do. */
static uint32_t buffer_for(const fvi_send_queue *queue, const fvi_op *op)
{
    if (fvi_is_atomic(op->kind))
        return sizeof(uint64_t);
    if (op->source != FVI_FROM_BYTES ||
        op->piece.length - op->offset <= fvi_inline_limit(queue, op->kind, NULL))
        return 0;
    return op->kind == FVI_OP_SEND ? (uint32_t)op->piece.length : 1;
}

static bool add_bytes(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    while (to->next < to->limit && !op->index) {
        uint64_t length = op->piece.length - op->offset, local = op->piece.local + op->offset;
        uint32_t needed = buffer_for(queue, op);
        fv_send_wr *wr = to->next;

        if (!needed) {
            fvi_fill_transfer(to->next++, ++queue->requests_posted, fvi_opcodes[op->kind],
                              (fv_sge){local, (uint32_t)length, 0}, length, 0);
        } else if (fvi_send_queue_has_buffer(queue, needed) && !fvi_is_long_copy(queue, op)) {
            fvi_send_buffer *buffer = fvi_send_queue_take_buffer(queue);

            length = FVI_MIN(length, FVI_MIN(buffer->set->size, queue->pool->max_copy));
            memcpy(buffer->data, (const void *)(uintptr_t)local, length);
            add_buffer(queue, to, op, buffer, (uint32_t)length);
        } else {
            break;
        }
        wr->wr.rdma.remote_addr = op->piece.remote + op->offset;
        wr->wr.rdma.rkey = op->rkey;
        op->offset += length;
        op->index = op->offset == op->piece.length;
    }
    return op->index;
}

static bool add_atomic(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    if (!fvi_send_queue_has_buffer(queue, sizeof(uint64_t)))
        return false;

    fvi_atomic *atomic = &op->atomic;
    bool masked = op->kind == FVI_OP_MASKED_FETCH_ADD || op->kind == FVI_OP_MASKED_COMPARE_SWAP;
    fvi_send_buffer *result = fvi_send_queue_take_buffer(queue);
    fv_send_wr *wr = add_buffer(queue, to, op, result, sizeof(uint64_t));

    atomic->result = result;
    wr->wr.atomic.remote_addr = op->piece.remote;
    wr->wr.atomic.rkey = op->rkey;
    wr->wr.atomic.compare_add = masked ? atomic->guess : atomic->operand;
    wr->wr.atomic.swap = masked ? fvi_masked_apply(op, atomic->guess) : atomic->desired;
    queue->awaits_masked = masked;
    return !masked;
}

static bool add_window(fvi_send_queue *queue, chain *to, const fvi_op *op)
{
    const fvi_window *window = op->window;
    fv_send_wr *wr = add(queue, to, op, (fv_sge){0});

    queue->local_requests++;
    /* Soft-RoCE refuses a bind that has anything in this field. */
    wr->imm_data_invalidated_rkey_union.invalidated_rkey =
        op->kind == FVI_OP_REVOKE ? window->granted.rkey : 0;
    wr->bind_mw_tso_union.bind_mw.mw = window->mw;
    wr->bind_mw_tso_union.bind_mw.rkey = window->granted.rkey;
    wr->bind_mw_tso_union.bind_mw.bind_info = (fv_mw_bind_info){
        .mr = window->use->region->mr,
        .addr = window->granted.address,
        .length = window->granted.length,
        .mw_access_flags = fvi_remote_verbs_access(window->granted.access),
    };
    return true;
}

static bool add_data(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    switch (op->source) {
    case FVI_FROM_BYTES:
        return add_bytes(queue, to, op);
    case FVI_FROM_BUFFER:
        add_buffer(queue, to, op, op->buffer, (uint32_t)op->piece.length);
        op->buffer = NULL;
        return true;
    case FVI_FROM_BLOCKS:
        to->next = fvi_add_blocks(queue, op, to->next, to->limit);
        return op->blocks->next_pool == op->blocks->pool_count;
    case FVI_NO_BYTES:
        return fvi_is_atomic(op->kind) ? add_atomic(queue, to, op) : add_window(queue, to, op);
    default:
        return op->source == FVI_FROM_BATCH && is_uniform(queue, op) ? add_uniform(queue, to, op)
                                                                     : add_transfers(queue, to, op);
    }
}

/* ---- Whole operations ---- */

/* The peer's notice has the length of the request that carries the immediate. After several pieces
 * that is an empty one, lest the last piece's length be taken for the whole. */
static bool add_requests(fvi_send_queue *queue, chain *to, fvi_op *op)
{
    const fv_send_wr *first = to->next;

    if (!add_data(queue, to, op))
        return false;
    if (!(op->flags & FV_POST_IMM) || (!op->end && to->next - first == 1))
        return true;
    if (to->next == to->limit)
        return false;

    fv_send_wr *notice = add(queue, to, op, (fv_sge){0});

    notice->wr.rdma.remote_addr = piece_at(op, 0).remote;
    notice->wr.rdma.rkey = op->rkey;
    return true;
}

/* A fence waits for every earlier read and atomic, and holds back all that follows it. */
static void keep_order(fvi_send_queue *queue, const fvi_op *op, fv_send_wr *first)
{
    if (fvi_needs_fence(queue, op) && queue->last_fence <= queue->last_read) {
        first->send_flags |= FV_SEND_FENCE;
        queue->last_fence = first->wr_id;
    }
    if (op->kind == FVI_OP_READ || fvi_is_atomic(op->kind))
        queue->last_read = queue->requests_posted;
}

static bool mailbox_allows(const fvi_send_queue *queue, const fvi_op *op)
{
    return FVI_LIKELY(!queue->mailbox) ||
           fvi_mailbox_allows(queue->mailbox, fvi_op_cost(op), fvi_is_one_sided(op->kind));
}

static bool may_start(const fvi_send_queue *queue, const fvi_op *op)
{
    const fvi_send_limits *limits = &queue->limits;

    if (FVI_UNLIKELY(limits->fences_by_waiting) && fvi_needs_fence(queue, op))
        return false;
    if (fvi_is_atomic(op->kind) && limits->atomics_go_alone && fvi_has_requests_in_flight(queue))
        return false;
    return fvi_peer_allows(queue, op, 0) && mailbox_allows(queue, op);
}

/* The first operation of the backlog, if only a lack of slots or buffers can hold it up; or NULL.
 */
static fvi_op *next_op(const fvi_send_queue *queue)
{
    fvi_op *op = fvi_op_at(queue, queue->posted + 1);

    return fvi_send_queue_has_backlog(queue) && !queue->awaits_masked && may_start(queue, op)
               ? op
               : NULL;
}

static uint32_t build_chain(fvi_send_queue *queue)
{
    fv_send_wr *start = queue->pool->chain;
    chain to = {start, start + FVI_MIN(fvi_free_slots(queue), queue->limits.chain_length)};

    for (fvi_op *op; to.next < to.limit && (op = next_op(queue));) {
        fv_send_wr *first = to.next;
        bool whole = add_requests(queue, &to, op);

        if (to.next == first)
            break;
        op->end = queue->requests_posted;
        keep_order(queue, op, first);
        if (!whole)
            continue;
        fvi_end_op(queue, op, to.next - 1);
        if (FVI_UNLIKELY(queue->mailbox) && fvi_op_cost(op))
            queue->mailbox->messages_sent++;
        if (FVI_UNLIKELY(queue->last_cancelled > queue->posted))
            fvi_pass_cancelled(queue);
    }
    return (uint32_t)(to.next - start);
}

uint32_t fvi_buffer_needed(const fvi_send_queue *queue)
{
    const fvi_op *op = next_op(queue);

    return op ? buffer_for(queue, op) : 0;
}

/* Returns FVI_NEEDS_NEWS if nothing but the peer's mailbox can change anything. */
static int post_mailbox_requests(fvi_send_queue *queue)
{
    fvi_mailbox *mailbox = queue->mailbox;

    while (fvi_mailbox_next_request(mailbox, queue->requests_posted, queue->pool->chain)) {
        queue->requests_posted++;

        int code = fvi_post_chain(queue, 1);

        if (code)
            return code;
    }

    bool is_stalled = fvi_send_queue_has_backlog(queue)
                          ? !mailbox_allows(queue, fvi_op_at(queue, queue->posted + 1))
                          : mailbox->flags_to_write != 0;

    return (is_stalled && !mailbox->reading) || fvi_mailbox_is_unanswered(mailbox)
               ? FVI_NEEDS_NEWS
               : FVI_NEEDS_NOTHING;
}

/* Soft-iWARP lends TCP the pages of a request that is not signalled, beyond its end. Each then
 * completes, so those inside a run need their numbers too. */
static void signal_each(const fvi_send_queue *queue, uint32_t count)
{
    fv_send_wr *wr = queue->pool->chain;

    for (uint64_t request = queue->requests_posted - count; count--; wr++) {
        wr->wr_id = ++request;
        wr->send_flags |= FV_SEND_SIGNALED;
    }
}

int fvi_post_backlog(fvi_send_queue *queue)
{
    for (uint32_t count; (count = build_chain(queue));) {
        if (FVI_UNLIKELY(fvi_is_bare_iwarp(queue)))
            signal_each(queue, count);

        int code = fvi_post_chain(queue, count);

        if (FVI_UNLIKELY(code))
            return code;
    }

    int need = FVI_UNLIKELY(queue->mailbox) && queue->allowed ? post_mailbox_requests(queue) : 0;
    uint32_t needed = fvi_buffer_needed(queue);

    if (FVI_LIKELY(need || !needed))
        return need;
    if (!fvi_send_queue_has_buffer(queue, needed))
        return queue->held_count ? FVI_NEEDS_NOTHING : FVI_NEEDS_BUFFER;
    return fvi_is_long_copy(queue, next_op(queue)) ? FVI_NEEDS_LONG_COPY : FVI_NEEDS_NOTHING;
}

bool fvi_takes_bytes_at_once(const fvi_send_queue *queue, const fvi_op *op)
{
    uint64_t length = op->piece.length;

    if (!fvi_path_is_clear(queue) || !may_start(queue, op))
        return false;
    return !buffer_for(queue, op) || (fvi_send_queue_has_buffer(queue, length) &&
                                      (op->kind == FVI_OP_SEND || length <= queue->pool->max_copy));
}

int fvi_post_probe(fvi_send_queue *queue)
{
    fv_send_wr *wr = queue->pool->chain;

    if (queue->mailbox) {
        queue->mailbox->wants_news = true;

        int need = post_mailbox_requests(queue);

        return FVI_MIN(need, 0);
    }
    fvi_fill_request(wr, ++queue->requests_posted, FV_WR_RDMA_WRITE, (fv_sge){0}, 0);
    wr->wr.rdma.remote_addr = 0;
    wr->wr.rdma.rkey = 0;
    return fvi_post_chain(queue, 1);
}
