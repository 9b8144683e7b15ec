/* Receiving: the ring of posted buffers, and the messages that wait in them. */
#include <endian.h>
#include <string.h>

#include "connection/connection.h"

/* `connection` may be NULL only if the queue is shared. */
static FVI_INLINE int post_buffer(fvi_engine *engine, fv_connection *connection, fvi_buffer *buffer)
{
    fv_sge sge = {(uintptr_t)buffer->data, buffer->home->size, buffer->home->lkey};
    fv_recv_wr wr = {.wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = 1};
    int code;

    if (!connection || engine->srq) {
        code = fv_post_srq_recv(engine->srq, &wr, NULL);
        engine->shared_posted += !code;
    } else {
        code = fv_post_recv(connection->qp, &wr, NULL);
        connection->recvs_posted += !code;
    }
    return code;
}

int fvi_ring_fill(fvi_engine *engine, fv_connection *connection)
{
    fvi_buffers *ring = connection ? connection->ring : engine->shared_ring;
    int code = 0;

    for (uint32_t i = 0; i < ring->count && !code; i++)
        code = post_buffer(engine, connection, &ring->each[i]);
    return code;
}

static void describe(const fv_connection *connection, const fv_wc *wc, fvi_buffer *buffer)
{
    uint32_t imm = wc->imm_data_invalidated_rkey_union.imm_data;
    bool is_write = wc->opcode == FV_WC_RECV_RDMA_WITH_IMM;
    bool has_imm = wc->wc_flags & FV_WC_WITH_IMM;

    imm = connection->remote.flags & FV_ENDPOINT_LITTLE_ENDIAN_IMM ? le32toh(imm) : be32toh(imm);
    buffer->message = (fv_message){
        .kind = is_write ? FV_MESSAGE_WRITE : FV_MESSAGE_SEND,
        .length = is_write ? wc->byte_len : FVI_MIN(wc->byte_len, buffer->home->size),
        .has_imm = has_imm,
        .imm = has_imm ? imm : 0,
        .rank = connection->rank,
    };
}

void fvi_inbox_deliver(fvi_engine *engine, fv_connection *connection, const fv_wc *wc)
{
    fvi_buffer *buffer = (fvi_buffer *)(uintptr_t)wc->wr_id;

    if (engine->srq)
        engine->shared_posted--;
    else if (connection)
        connection->recvs_posted--;

    if (FVI_UNLIKELY(!connection || wc->status != FV_WC_SUCCESS)) {
        if (connection)
            fvi_connection_fault(connection, FVI_INCOMING, wc);
        if (engine->srq)
            post_buffer(engine, NULL, buffer);
        return;
    }
    describe(connection, wc, buffer);
    buffer->connection = connection;
    fvi_list_append(&connection->unread, &buffer->node);
    fvi_list_append(&engine->arrivals, &buffer->arrival);
    connection->unread_count++;
}

static FVI_INLINE void recycle(fvi_engine *engine, fvi_buffer *buffer)
{
    fv_connection *connection = buffer->connection;

    fvi_list_remove(&buffer->node);
    fvi_list_remove(&buffer->arrival);
    connection->unread_count--;
    if ((engine->srq || connection->qp) && FVI_UNLIKELY(post_buffer(engine, connection, buffer)))
        fvi_connection_fail(connection, -EIO);
}

static FVI_INLINE int take(fvi_engine *engine, fvi_buffer *buffer, fv_message *message, void *data,
                           size_t capacity)
{
    size_t length = buffer->message.kind == FV_MESSAGE_SEND ? buffer->message.length : 0;

    *message = buffer->message;
    if (FVI_UNLIKELY(length > capacity))
        return fvi_fail(EMSGSIZE,
                        "a message of %zu bytes from %s does not fit in %zu; it is still first in "
                        "line, so receive again with more room",
                        length, buffer->connection->peer, capacity);
    if (length)
        memcpy(data, buffer->data, length);
    recycle(engine, buffer);
    fvi_engine_settle(engine);
    return 0;
}

int fvi_inbox_take(fvi_engine *engine, fvi_buffer *buffer, fv_message *message, void *data,
                   size_t capacity)
{
    return take(engine, buffer, message, data, capacity);
}

void fvi_inbox_discard(fv_connection *connection)
{
    FVI_LIST_FOR_EACH (node, &connection->unread)
        recycle(connection->engine, FVI_CONTAINER_OF(node, fvi_buffer, node));
}

static bool can_receive(const void *subject)
{
    const fv_connection *connection = subject;

    return connection->unread_count || fvi_has_ended(connection);
}

static int await_message(fv_connection *connection, int64_t timeout_ns)
{
    int code = connection->state == FV_CONNECTION_NEW ? fvi_connection_require_peer(connection) : 0;

    if (!code)
        code =
            fvi_engine_wait(connection->engine, FVI_INCOMING, can_receive, connection, timeout_ns);
    if (code == -ETIMEDOUT)
        return fvi_explain_silence(connection);
    if (code || connection->unread_count)
        return code;
    code = fvi_connection_refuse(connection);
    return fvi_fail(-code, "cannot recv: %s", fv_last_error());
}

int fv_connection_recv(fv_connection *connection, fv_message *message, void *data, size_t capacity,
                       int64_t timeout_ns)
{
    fvi_engine *engine = connection->engine;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    if (!connection->unread_count)
        code = await_message(connection, timeout_ns);
    if (!code)
        code = take(engine, FVI_CONTAINER_OF(connection->unread.next, fvi_buffer, node), message,
                    data, capacity);
    fvi_engine_leave(engine);
    return code;
}
