/* Withdrawing a write or read from the backlog. */
#include <stdlib.h>

#include "connection/checks.h"
#include "progress/post.h"
#include "progress/wake.h"
#include "queue/retire.h"

static int cancel(fv_connection *connection, uint64_t ticket, fvi_cancelled **spare)
{
    fvi_send_queue *queue = &connection->member.sends;

    if (ticket > queue->last)
        return fvi_refuse_ticket(queue, ticket);
    if (fvi_was_cancelled(queue, ticket))
        return 1;
    if (fvi_has_ended(connection) || !fvi_can_cancel(queue, ticket))
        return 0;
    if (!queue->cancelled) {
        queue->cancelled = *spare;
        *spare = NULL;
    }
    if (!queue->cancelled)
        return fvi_fail(ENOMEM, "nothing was cancelled: out of memory");
    fvi_cancel(queue, ticket);
    fvi_member_post(&connection->member);
    fvi_member_notify(&connection->member);
    return 1;
}

int fv_connection_cancel(fv_connection *connection, uint64_t ticket)
{
    fvi_engine *engine = fvi_engine_of(connection);
    fvi_cancelled *spare = NULL;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    if (!connection->member.sends.cancelled) {
        fvi_engine_unlock(engine);
        spare = calloc(1, sizeof(*spare));
        fvi_engine_lock(engine);
    }
    code = cancel(connection, ticket, &spare);
    fvi_engine_unlock(engine);
    free(spare);
    return code;
}
