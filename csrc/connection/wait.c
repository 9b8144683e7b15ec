/* Waiting for tickets, and for the connection to be made. */
#include "progress/wait.h"

#include <inttypes.h>

#include "connection/checks.h"
#include "connection/drain.h"
#include "connection/outcome.h"
#include "progress/event_fd.h"
#include "progress/poll.h"
#include "queue/retire.h"

typedef struct ticket_of {
    const fv_connection *connection;
    uint64_t ticket;
    bool is_alone; /* the wait is for that operation, and not for all up to it */
} ticket_of;

/* Whether it was cancelled, and no more of it can land. */
static bool is_withdrawn(const fvi_send_queue *queue, uint64_t ticket)
{
    return FVI_UNLIKELY(ticket <= queue->last_cancelled) && fvi_was_cancelled(queue, ticket) &&
           (ticket <= atomic_load(&queue->finished) || fvi_is_void(fvi_op_at(queue, ticket)));
}

static bool has_finished(const void *subject)
{
    const ticket_of *what = subject;
    const fvi_send_queue *queue = &what->connection->member.sends;

    return queue->succeeded >= what->ticket || fvi_has_ended(what->connection) ||
           (what->is_alone && is_withdrawn(queue, what->ticket));
}

static int wait_long(fv_connection *connection, uint64_t ticket, bool is_alone, int64_t timeout_ns)
{
    const fvi_send_queue *queue = &connection->member.sends;
    const ticket_of what = {connection, ticket, is_alone};
    const fvi_awaited awaited = {has_finished, &what, &connection->member.sleepers, FVI_OUTGOING};
    int code = fvi_engine_wait(fvi_engine_of(connection), &awaited, timeout_ns);

    if (code)
        return code == -ETIMEDOUT ? fvi_explain_stall(connection, "a ticket") : code;
    /* Draining may yet find that it has succeeded. */
    if (queue->succeeded < ticket)
        fvi_connection_await_end(connection);
    if (is_alone && is_withdrawn(queue, ticket))
        return fvi_fail(ECANCELED,
                        "ticket %" PRIu64 " for %s was cancelled; any part of it may have landed",
                        ticket, connection->peer.name);
    return queue->succeeded >= ticket ? 0 : fvi_connection_report(connection);
}

static FVI_INLINE int wait_for(fv_connection *connection, uint64_t ticket, bool is_alone,
                               int64_t timeout_ns)
{
    const fvi_send_queue *queue = &connection->member.sends;

    if (FVI_UNLIKELY(ticket > queue->last))
        return fvi_refuse_ticket(queue, ticket);
    if (queue->succeeded < ticket)
        fvi_engine_progress(fvi_engine_of(connection), FVI_OUTGOING);
    if (FVI_LIKELY(queue->succeeded >= ticket && ticket > queue->last_cancelled))
        return 0;
    return wait_long(connection, ticket, is_alone, timeout_ns);
}

int fv_connection_wait(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = wait_for(connection, ticket, true, timeout_ns);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

int fv_connection_drain(fv_connection *connection, int64_t timeout_ns)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = wait_for(connection, connection->member.sends.last, false, timeout_ns);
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
