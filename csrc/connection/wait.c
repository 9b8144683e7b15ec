/* Waiting for tickets, and for the connection to be made. */
#include "progress/wait.h"

#include <inttypes.h>

#include "connection/diagnose.h"
#include "connection/drain.h"
#include "connection/outcome.h"
#include "progress/poll.h"

typedef struct ticket_of {
    const fv_connection *connection;
    uint64_t ticket;
} ticket_of;

static bool has_finished(const void *subject)
{
    const ticket_of *what = subject;

    return what->connection->member.sends.succeeded >= what->ticket ||
           fvi_has_ended(what->connection);
}

static int wait_long(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    const ticket_of what = {connection, ticket};
    const fvi_awaited awaited = {has_finished, &what, &connection->member.sleepers, FVI_OUTGOING};
    int code = fvi_engine_wait(fvi_engine_of(connection), &awaited, timeout_ns);

    if (code)
        return code == -ETIMEDOUT ? fvi_explain_stall(connection, "a ticket") : code;
    /* Draining may yet find that it has succeeded. */
    if (connection->member.sends.succeeded < ticket)
        fvi_connection_await_end(connection);
    return connection->member.sends.succeeded >= ticket ? 0 : fvi_connection_report(connection);
}

static FVI_INLINE int wait_for(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    const fvi_send_queue *queue = &connection->member.sends;

    if (FVI_UNLIKELY(ticket > queue->last))
        return fvi_fail(EINVAL, "ticket %" PRIu64 " was never given; the last was %" PRIu64, ticket,
                        queue->last);
    if (queue->succeeded < ticket)
        fvi_engine_progress(fvi_engine_of(connection), FVI_OUTGOING);
    return FVI_LIKELY(queue->succeeded >= ticket) ? 0 : wait_long(connection, ticket, timeout_ns);
}

int fv_connection_wait(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = wait_for(connection, ticket, timeout_ns);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

int fv_connection_drain(fv_connection *connection, int64_t timeout_ns)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = wait_for(connection, connection->member.sends.last, timeout_ns);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

uint64_t fv_connection_finished(const fv_connection *connection)
{
    return atomic_load_explicit(&connection->member.sends.finished, memory_order_acquire);
}

static bool is_past_connecting(const void *subject)
{
    const fv_connection *connection = subject;

    return connection->phase >= FVI_OPEN;
}

int fv_connection_wait_connected(fv_connection *connection, int64_t timeout_ns)
{
    const fvi_awaited awaited = {is_past_connecting, connection, &connection->member.sleepers,
                                 FVI_OUTGOING};
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    if (connection->phase == FVI_NEW)
        code = fvi_connection_require_peer(connection);
    if (!code)
        code = fvi_engine_wait(fvi_engine_of(connection), &awaited, timeout_ns);
    /* A peer that has connected, sent and closed already has left messages to read. */
    if (connection->was_open)
        code = 0;
    else if (code == -ETIMEDOUT)
        code = fvi_explain_slow_setup(connection);
    else if (!code)
        code = fvi_connection_refuse(connection);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

int fv_connection_fd(fv_connection *connection)
{
    return fvi_engine_event_loop_fd(fvi_engine_of(connection));
}

int fv_connection_arm(fv_connection *connection)
{
    return fvi_engine_arm_event_loop(fvi_engine_of(connection));
}
