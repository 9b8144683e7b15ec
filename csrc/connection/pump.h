/* The steps of turning an operation into work requests, which pump.c shares with posting. */
#ifndef FVI_CONNECTION_PUMP_H
#define FVI_CONNECTION_PUMP_H

#include <endian.h>

#include "connection/connection.h"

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
    [FVI_OP_PROBE] = FV_WR_RDMA_WRITE,
};

/* We count slots ourselves: devices grant more than is asked, and would hide a mistake. */
static inline uint32_t fvi_send_room(const fv_connection *connection)
{
    const fvi_engine *engine = connection->engine;
    uint32_t in_flight = (uint32_t)(connection->requests_posted - connection->requests_done);

    return FVI_MIN(engine->options.send_depth - in_flight, engine->credits);
}

static inline bool fvi_reads_in_flight(const fv_connection *connection)
{
    return connection->last_read > connection->requests_done;
}

/* Whether what needs a fence has to stay in the backlog for now. */
static inline bool fvi_fence_holds(const fv_connection *connection)
{
    return fvi_reads_in_flight(connection) && connection->engine->fences_by_waiting;
}

static inline bool fvi_needs_fence(const fvi_op *op)
{
    return op->kind != FVI_OP_READ && !(op->flags & FV_POST_NO_FENCE);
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

/* The longest piece of a region that may go inline now. Inlining reads the bytes at once, which no
 * fence can hold back behind a read into them. */
static inline uint64_t fvi_inline_limit(const fv_connection *connection, const fvi_op *op)
{
    bool may_inline =
        op->kind != FVI_OP_READ && op->region->data && !fvi_reads_in_flight(connection);

    return may_inline ? connection->max_inline : 0;
}

/* What turns the device's address for a region's bytes into the processor's. */
static inline uint64_t fvi_to_pointer(const fv_region *region)
{
    return (uintptr_t)region->data - region->address;
}

/* Signalled even inside a chain: the next operation may stall, and must not hold up this ticket. */
static FVI_INLINE void fvi_mark_last(const fv_connection *connection, const fvi_op *op,
                                     fv_send_wr *last)
{
    last->send_flags |= FV_SEND_SIGNALED;
    if (!(op->flags & FV_POST_IMM))
        return;
    last->opcode = op->kind == FVI_OP_SEND ? FV_WR_SEND_WITH_IMM : FV_WR_RDMA_WRITE_WITH_IMM;
    last->imm_data_invalidated_rkey_union.imm_data =
        connection->remote.flags & FV_ENDPOINT_LITTLE_ENDIAN_IMM ? htole32(op->imm)
                                                                 : htobe32(op->imm);
}

static FVI_INLINE void fvi_post_chain(fv_connection *connection, uint32_t count)
{
    fvi_engine *engine = connection->engine;
    fv_send_wr *last = &engine->chain[count - 1];

    engine->credits -= count;
    last->next = NULL;
    last->send_flags |= FV_SEND_SIGNALED;

    int code = fv_post_send(connection->qp, engine->chain, NULL);

    last->next = last + 1;
    if (FVI_UNLIKELY(code))
        fvi_connection_fail(connection, -EIO);
}

/* Whether a new operation's first request could be posted now. */
static inline bool fvi_pump_is_clear(const fv_connection *connection)
{
    return connection->pumps && !connection->has_backlog && fvi_send_room(connection);
}

#endif
