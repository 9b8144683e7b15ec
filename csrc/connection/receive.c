#include "connection/receive.h"

#include <stdlib.h>
#include <string.h>

#include "connection/checks.h"
#include "connection/diagnose.h"
#include "connection/drain.h"
#include "connection/outcome.h"
#include "connection/peer.h"
#include "connection/reserved.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "progress/wait.h"

/* The connection may be closed meanwhile. */
static FVI_NOINLINE int copy_long(fvi_member *member, fvi_arrival *arrival, void *data)
{
    fvi_buffers *set = arrival->is_copy ? NULL : fvi_buffer_of(arrival)->set;
    int code = 0;

    if (set)
        fvi_buffers_hold(set);
    fvi_engine_unlock(member->engine);
    memcpy(data, fvi_arrival_data(arrival), arrival->length);
    if (set) {
        fvi_engine_lock(member->engine);
        code = fvi_recv_queue_discard(member->receives, arrival);
        fvi_engine_unlock(member->engine);
        fvi_buffers_drop(set);
    } else {
        free(arrival);
    }
    fvi_engine_lock(member->engine);
    return code;
}

static FVI_INLINE int receive(fvi_arrival *arrival, fv_message *message, void *data,
                              size_t capacity)
{
    fv_connection *connection = fvi_sender_of(arrival);
    fvi_member *member = &connection->member;
    size_t size = fvi_arrival_size(arrival);
    int code;

    *message = (fv_message){
        .kind = arrival->kind,
        .length = arrival->length,
        .has_imm = arrival->has_imm,
        .imm = arrival->imm,
        .rank = connection->rank,
    };
    if (FVI_UNLIKELY(size > capacity))
        return fvi_fail(EMSGSIZE,
                        "a message of %zu bytes from %s does not fit in %zu; it is still first in "
                        "line, so receive again with more room",
                        size, connection->peer.name, capacity);
    fvi_recv_queue_take(member->receives, arrival);
    if (FVI_UNLIKELY(size > FVI_SHORT_COPY)) {
        code = copy_long(member, arrival, data);
    } else {
        if (size)
            memcpy(data, fvi_arrival_data(arrival), size);
        code = fvi_recv_queue_discard(member->receives, arrival);
    }
    if (FVI_UNLIKELY(code))
        fvi_member_fail_verb(member);
    if (FVI_UNLIKELY(member->inbox.cost_read >= connection->peer.credit_due))
        fvi_peer_give_credit(connection);
    /* A reply is often the only sign that a program takes of its writes' end. */
    if (FVI_UNLIKELY(member->engine->regions.awaited))
        fvi_engine_poll_dry(member->engine, FVI_OUTGOING);
    return 0;
}

int fvi_receive(fvi_arrival *arrival, fv_message *message, void *data, size_t capacity)
{
    return receive(arrival, message, data, capacity);
}

static bool can_receive(const void *subject)
{
    const fv_connection *connection = subject;

    return connection->member.inbox.count || fvi_has_ended(connection);
}

static int await_message(fv_connection *connection, int64_t timeout_ns)
{
    const fvi_awaited message = {can_receive, connection, &connection->member.sleepers,
                                 FVI_INCOMING};
    const fvi_inbox *inbox = &connection->member.inbox;
    int code = connection->phase == FVI_NEW ? fvi_connection_require_peer(connection) : 0;

    /* There is time for it now. */
    if (fvi_recv_queue_flush(connection->member.receives))
        fvi_member_fail_verb(&connection->member);
    if (!code)
        code = fvi_engine_wait(fvi_engine_of(connection), &message, timeout_ns);
    if (code)
        return code == -ETIMEDOUT ? fvi_explain_silence(connection) : code;
    /* Draining may yet find some. */
    if (!inbox->count)
        fvi_connection_await_end(connection);
    if (inbox->count)
        return 0;
    code = fvi_connection_refuse(connection);
    return fvi_fail(-code, "cannot recv: %s", fv_last_error());
}

static FVI_INLINE int find_message(fv_connection *connection, int64_t timeout_ns)
{
    const fvi_inbox *inbox = &connection->member.inbox;

    if (!inbox->count && FVI_LIKELY(connection->phase == FVI_OPEN))
        fvi_engine_progress(fvi_engine_of(connection), FVI_INCOMING);
    return inbox->count ? 0 : await_message(connection, timeout_ns);
}

static fvi_arrival *first_unread(const fv_connection *connection)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a message leaves this list before it is freed
    return FVI_CONTAINER_OF(connection->member.inbox.unread.next, fvi_arrival, in_inbox);
}

int fvi_connection_recv(fv_connection *connection, fv_message *message, void *data, size_t capacity,
                        int64_t timeout_ns)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = find_message(connection, timeout_ns);
    if (!code)
        code = receive(first_unread(connection), message, data, capacity);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

int fv_connection_recv(fv_connection *connection, fv_message *message, void *data, size_t capacity,
                       int64_t timeout_ns)
{
    return fvi_has_messenger(connection)
               ? fvi_explain_messenger("recv")
               : fvi_connection_recv(connection, message, data, capacity, timeout_ns);
}

int fv_connection_recv_many(fv_connection *connection, fv_message *messages, int count, void *data,
                            size_t capacity, int64_t timeout_ns)
{
    if (count < 1)
        return fvi_fail(EINVAL, "cannot recv %d messages: ask for at least 1", count);
    if (fvi_has_messenger(connection))
        return fvi_explain_messenger("recv");

    int code = fvi_engine_enter(fvi_engine_of(connection)), taken = 0;

    if (code)
        return code;
    code = find_message(connection, timeout_ns);
    while (!code && taken < count && connection->member.inbox.count) {
        size_t size = fvi_arrival_size(first_unread(connection));

        if (taken && size > capacity)
            break;
        code = receive(first_unread(connection), &messages[taken++], data, capacity);
        if (!code && size) {
            data = (char *)data + size;
            capacity -= size;
        }
    }
    fvi_engine_unlock(fvi_engine_of(connection));
    return code ? code : taken;
}
