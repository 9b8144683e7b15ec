/* Turning the backlog's operations into chains of work requests. */
#include "connection/pump.h"

#include <string.h>

/* The chain being built. Each add_ function fills requests from `next` on, up to `limit`, and says
 * whether the operation is now posted whole. */
typedef struct chain {
    fv_send_wr *next, *limit;
} chain;

static bool has_buffer(const fv_connection *connection)
{
    const fvi_engine *engine = connection->engine;

    return connection->held_count < engine->pool_share && !fvi_list_is_empty(&engine->free_buffers);
}

/* Holds the buffer that was freed last, and so is warmest, for the next request. */
static fvi_buffer *hold_buffer(fv_connection *connection)
{
    fvi_list *node = connection->engine->free_buffers.previous;
    fvi_buffer *buffer = FVI_CONTAINER_OF(node, fvi_buffer, node);

    fvi_list_remove(node);
    fvi_list_append(&connection->held_buffers, node);
    connection->held_count++;
    buffer->request = connection->requests_posted + 1;
    return buffer;
}

bool fvi_pump_takes_bytes(const fv_connection *connection, uint64_t length)
{
    return fvi_pump_is_clear(connection) && !fvi_fence_holds(connection) &&
           (length <= connection->max_inline ||
            (length <= connection->engine->pool->size && has_buffer(connection)));
}

static fv_send_wr *add(fv_connection *connection, chain *to, const fvi_op *op, fv_sge sge,
                       uint32_t flags)
{
    fvi_fill_request(to->next, ++connection->requests_posted, fvi_opcodes[op->kind], sge, flags);
    return to->next++;
}

/* Whether each piece of a batch is one request, and either all or none of them go inline. */
static bool is_uniform(const fv_connection *connection, const fvi_op *op)
{
    const fvi_pieces *pieces = op->pieces;
    uint64_t max_inline = fvi_inline_limit(connection, op);

    return pieces->shortest && pieces->longest <= connection->engine->max_transfer &&
           (pieces->shortest > max_inline || pieces->longest <= max_inline);
}

/* The loop that batches spend their time in. It decides nothing, and all that it needs is in local
 * variables, which stay in registers only if it is not inlined. */
static FVI_NOINLINE bool add_uniform(fv_connection *connection, chain *to, fvi_op *op)
{
    const fvi_pieces *pieces = op->pieces;
    const bool inlines = pieces->longest <= fvi_inline_limit(connection, op);
    const uint64_t here = op->piece.local + (inlines ? fvi_to_pointer(op->region) : 0);
    const uint64_t there = op->piece.remote, stride = pieces->stride;
    const uint32_t flags = inlines ? FV_SEND_INLINE : 0, opcode = fvi_opcodes[op->kind];
    const uint32_t lkey = op->region->lkey, rkey = op->rkey;
    const uint64_t *offsets = pieces->offsets, *remote_offsets = pieces->remote_offsets;
    const uint64_t *length = pieces->lengths + op->index * stride;
    const uint64_t end = FVI_MIN(pieces->count, op->index + (uint64_t)(to->limit - to->next));
    uint64_t request = connection->requests_posted;
    fv_send_wr *wr = to->next;
    fv_sge *sge = wr->sg_list;

    for (uint64_t i = op->index; i < end; i++, length += stride, wr++, sge++) {
        *sge = (fv_sge){here + offsets[i], (uint32_t)*length, lkey};
        wr->wr_id = ++request;
        wr->num_sge = 1;
        wr->opcode = opcode;
        wr->send_flags = flags;
        wr->wr.rdma.remote_addr = there + remote_offsets[i];
        wr->wr.rdma.rkey = rkey;
    }
    to->next = wr;
    connection->requests_posted = request;
    op->index = end;
    return end == pieces->count;
}

static inline fvi_piece piece_at(const fvi_op *op, uint64_t index)
{
    if (op->source != FVI_FROM_BATCH)
        return op->piece;
    return (fvi_piece){op->piece.local + op->pieces->offsets[index],
                       op->piece.remote + op->pieces->remote_offsets[index],
                       op->pieces->lengths[index * op->pieces->stride]};
}

static bool add_transfers(fv_connection *connection, chain *to, fvi_op *op)
{
    const uint64_t count = op->source == FVI_FROM_BATCH ? op->pieces->count : 1;
    const uint64_t max_inline = fvi_inline_limit(connection, op),
                   shift = fvi_to_pointer(op->region);
    const uint64_t longest = connection->engine->max_transfer;
    const uint32_t opcode = fvi_opcodes[op->kind], lkey = op->region->lkey, rkey = op->rkey;
    uint64_t request = connection->requests_posted, index = op->index, offset = op->offset;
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
        if (length - 1 < max_inline)
            fvi_fill_request(wr, ++request, opcode, (fv_sge){local + shift, (uint32_t)length, lkey},
                             FV_SEND_INLINE);
        else
            fvi_fill_request(wr, ++request, opcode, (fv_sge){local, (uint32_t)length, lkey}, 0);
    }
    to->next = wr;
    connection->requests_posted = request;
    op->index = index;
    op->offset = offset;
    return index == count;
}

static bool add_bytes(fv_connection *connection, chain *to, fvi_op *op)
{
    const fvi_buffers *pool = connection->engine->pool;

    do {
        uint64_t left = op->piece.length - op->offset;
        fv_sge sge = {op->piece.local + op->offset, (uint32_t)left, 0};
        uint32_t flags = left ? FV_SEND_INLINE : 0;

        if (left > connection->max_inline) {
            if (!has_buffer(connection))
                return false;

            char *data = hold_buffer(connection)->data;

            sge.length = (uint32_t)FVI_MIN(left, pool->size);
            memcpy(data, (const void *)(uintptr_t)sge.addr, sge.length);
            sge = (fv_sge){(uintptr_t)data, sge.length, pool->lkey};
            flags = 0;
        }

        fv_send_wr *wr = add(connection, to, op, sge, flags);

        wr->wr.rdma.remote_addr = op->piece.remote + op->offset;
        wr->wr.rdma.rkey = op->rkey;
        op->offset += sge.length;
    } while (op->offset < op->piece.length && to->next < to->limit);
    return op->offset == op->piece.length;
}

static bool add_atomic(fv_connection *connection, chain *to, fvi_op *op)
{
    if (!has_buffer(connection))
        return false;

    fvi_atomic *atomic = &op->atomic;
    bool masked = op->kind == FVI_OP_MASKED_FETCH_ADD || op->kind == FVI_OP_MASKED_COMPARE_SWAP;

    atomic->result = hold_buffer(connection);

    fv_sge sge = {(uintptr_t)atomic->result->data, sizeof(uint64_t),
                  connection->engine->pool->lkey};
    fv_send_wr *wr = add(connection, to, op, sge, 0);

    wr->wr.atomic.remote_addr = op->piece.remote;
    wr->wr.atomic.rkey = op->rkey;
    wr->wr.atomic.compare_add = masked ? atomic->guess : atomic->operand;
    wr->wr.atomic.swap = masked ? fvi_masked_apply(op, atomic->guess) : atomic->desired;
    connection->awaits_masked = masked;
    return !masked;
}

static bool add_window(fv_connection *connection, chain *to, const fvi_op *op)
{
    const fvi_window *window = op->window;
    fv_send_wr *wr = add(connection, to, op, (fv_sge){0}, 0);

    /* Soft-RoCE refuses a bind that has anything in this field. */
    wr->imm_data_invalidated_rkey_union.invalidated_rkey =
        op->kind == FVI_OP_REVOKE ? window->granted.rkey : 0;
    wr->bind_mw_tso_union.bind_mw.mw = window->mw;
    wr->bind_mw_tso_union.bind_mw.rkey = window->granted.rkey;
    wr->bind_mw_tso_union.bind_mw.bind_info = (fv_mw_bind_info){
        .mr = window->region->mr,
        .addr = window->granted.address,
        .length = window->granted.length,
        .mw_access_flags = fvi_remote_verbs_access(window->granted.access),
    };
    return true;
}

static bool add_requests(fv_connection *connection, chain *to, fvi_op *op)
{
    if (op->source == FVI_FROM_BYTES)
        return add_bytes(connection, to, op);
    if (op->source == FVI_FROM_BATCH && is_uniform(connection, op))
        return add_uniform(connection, to, op);
    if (op->source != FVI_NO_BYTES)
        return add_transfers(connection, to, op);
    return fvi_is_atomic(op) ? add_atomic(connection, to, op) : add_window(connection, to, op);
}

/* A fence waits for every earlier read and atomic, and holds back all that follows it. */
static void keep_order(fv_connection *connection, const fvi_op *op, fv_send_wr *first)
{
    if (fvi_reads_in_flight(connection) && fvi_needs_fence(op) &&
        connection->last_fence <= connection->last_read) {
        first->send_flags |= FV_SEND_FENCE;
        connection->last_fence = first->wr_id;
    }
    if (op->kind == FVI_OP_READ || fvi_is_atomic(op))
        connection->last_read = connection->requests_posted;
}

static bool may_post(const fv_connection *connection)
{
    return connection->pumped < connection->last_ticket && connection->pumps &&
           !connection->awaits_masked;
}

static uint32_t build_chain(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;
    uint32_t room = fvi_send_room(connection);
    chain to = {engine->chain, engine->chain + FVI_MIN(room, engine->chain_length)};

    while (to.next < to.limit && may_post(connection)) {
        fvi_op *op = fvi_op_at(connection, connection->pumped + 1);
        fv_send_wr *first = to.next;

        if (FVI_UNLIKELY(fvi_fence_holds(connection)) && fvi_needs_fence(op))
            break;

        bool whole = add_requests(connection, &to, op);

        if (to.next == first)
            break;
        op->end = connection->requests_posted;
        keep_order(connection, op, first);
        if (whole) {
            fvi_mark_last(connection, op, to.next - 1);
            connection->pumped++;
        }
    }
    return (uint32_t)(to.next - engine->chain);
}

void fvi_note_backlog(fv_connection *connection)
{
    bool has_backlog = connection->pumped < connection->last_ticket;

    connection->engine->backlogs += (uint32_t)(has_backlog - connection->has_backlog);
    connection->has_backlog = has_backlog;
}

void fvi_pump(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    while (may_post(connection)) {
        uint32_t count = build_chain(connection);

        if (!count) {
            /* What it lacks may be freed by another member, so its own completions will not do. */
            if ((!engine->credits || fvi_list_is_empty(&engine->free_buffers)) &&
                fvi_list_is_empty(&connection->waiting))
                fvi_list_append(&engine->waiting, &connection->waiting);
            break;
        }
        fvi_post_chain(connection, count);
    }
    fvi_note_backlog(connection);
}
