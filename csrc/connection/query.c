/* Asking about a connection. */
#include <string.h>

#include "base/sized.h"
#include "connection/drain.h"
#include "progress/poll.h"
#include "queue/block_batch.h"

int fv_connection_endpoint(fv_connection *connection, fv_endpoint *endpoint)
{
    int code = fvi_require_endpoints(fvi_device_of(connection), "give an endpoint");

    if (!code)
        code = fvi_engine_enter(fvi_engine_of(connection));
    if (code)
        return code;
    *endpoint = connection->local;
    fvi_engine_unlock(fvi_engine_of(connection));
    if (!endpoint->flags)
        return fvi_fail(ENOTCONN, "a group's connection has no endpoint before it is connected");
    return 0;
}

/* The spares are left out, so that this and the unread messages add up to recv_depth. */
static uint32_t pending_receives(const fvi_member *member)
{
    uint32_t buffers = member->sends.qp ? fvi_recv_queue_free_buffers(member->receives) : 0;

    return buffers - FVI_MIN(buffers, member->engine->shape.recv_spares);
}

static void count_pending(const fvi_send_queue *queue, fv_connection_info *info)
{
    for (uint64_t ticket = info->finished_ticket; ticket < info->last_ticket;) {
        const fvi_op *op = fvi_op_at(queue, ++ticket);
        uint64_t count = fvi_transfers_of(op);

        info->pending_send += op->kind == FVI_OP_SEND;
        info->pending_write += op->kind == FVI_OP_WRITE ? count : 0;
        info->pending_read += op->kind == FVI_OP_READ ? count : 0;
        info->pending_atomic += fvi_is_atomic(op->kind);
    }
}

int fv_connection_query(fv_connection *connection, fv_connection_info *info, size_t size)
{
    static const uint32_t states[] = {
        [FVI_NEW] = FV_CONNECTION_NEW,        [FVI_CONNECTING] = FV_CONNECTION_CONNECTING,
        [FVI_OPEN] = FV_CONNECTION_CONNECTED, [FVI_FAILED] = FV_CONNECTION_FAILED,
        [FVI_CLOSED] = FV_CONNECTION_CLOSED,
    };
    const fvi_member *member = &connection->member;
    const fvi_ending *ending = &connection->ending;
    int code = fvi_engine_enter(member->engine);

    if (code)
        return code;
    if (member->sends.qp)
        fvi_engine_poll_all(member->engine);
    fvi_connection_await_end(connection);

    fv_connection_info ours = {
        .local = connection->local,
        .remote = connection->peer.endpoint,
        .state = states[connection->phase],
        .error = ending->error.code,
        .status = ending->cause == FVI_BY_FAULT ? ending->fault.status : 0,
        .send_depth = connection->options.send_depth,
        .recv_depth = connection->options.recv_depth,
        .max_inline = member->sends.limits.max_inline,
        .max_message = connection->max_message,
        .mtu = connection->mtu,
        .max_rd_atomic = connection->max_rd_atomic,
        .messages = member->inbox.count,
        .pending_receive = pending_receives(member),
        .last_ticket = member->sends.last,
        .finished_ticket = atomic_load(&member->sends.finished),
        .peer_end = connection->peer.end,
    };

    memcpy(ours.peer, connection->peer.name, sizeof(ours.peer));
    /* A caller that only wants progress need not pay for the length of the backlog. */
    if (size > offsetof(fv_connection_info, pending_send))
        count_pending(&member->sends, &ours);
    fvi_engine_unlock(member->engine);
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}
