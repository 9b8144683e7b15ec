/* The slow paths of the backlog: growing it, and waiting for room in it. */
#include "connection/backlog.h"

#include <stdlib.h>

#include "base/clock.h"

typedef struct applicant {
    const fv_connection *connection;
    uint64_t copied_bytes;
} applicant;

static bool may_go_on(const void *subject)
{
    const applicant *self = subject;

    return !self->connection->accepts_posts ||
           fvi_backlog_has_room(self->connection, self->copied_bytes);
}

static int await_room(fv_connection *connection, fvi_needs needs)
{
    applicant self = {connection, needs.copied_bytes};
    bool waits = !(needs.flags & FV_POST_NO_WAIT);
    int code = fvi_engine_wait(connection->engine, FVI_OUTGOING, may_go_on, &self,
                               waits ? connection->engine->options.post_timeout_ns : 0);

    if (code != -ETIMEDOUT)
        return code;
    if (!waits)
        return fvi_fail(EAGAIN, "nothing was posted: the backlog for %s is full", connection->peer);
    return fvi_explain_stall(connection, "room in the backlog, so nothing was posted");
}

static int grow(fv_connection *connection)
{
    uint64_t mask = connection->ops_mask * 2 + 1;
    fvi_op *ops = malloc((mask + 1) * sizeof(*ops));

    if (!ops)
        return fvi_fail(ENOMEM, "nothing was posted: no memory for a longer backlog");
    for (uint64_t ticket = connection->succeeded + 1; ticket <= connection->last_ticket; ticket++)
        ops[ticket & mask] = *fvi_op_at(connection, ticket);
    free(connection->ops);
    connection->ops = ops;
    connection->ops_mask = mask;
    return 0;
}

/* A close that is under way may yet be refused, and holds the device's lock until it is decided. */
static int await_region(fv_connection *connection, const fv_region *region)
{
    fvi_engine *engine = connection->engine;

    if (atomic_load(&region->state) == FVI_REGION_CLOSED)
        return fvi_fail(EBADF, "nothing was posted: the region is closed");
    fvi_lock_release(&engine->lock);
    pthread_mutex_lock(&engine->device->lock);
    fvi_lock_take(&engine->lock);
    pthread_mutex_unlock(&engine->device->lock);
    return 0;
}

int fvi_backlog_make_ready(fv_connection *connection, fvi_needs needs)
{
    int code = 0;

    while (!code && !fvi_backlog_is_ready(connection, needs)) {
        if (!connection->accepts_posts)
            code = fvi_connection_require_peer(connection);
        else if (needs.region && atomic_load(&needs.region->state) != FVI_REGION_OPEN)
            code = await_region(connection, needs.region);
        else if (!fvi_backlog_has_room(connection, needs.copied_bytes))
            code = await_room(connection, needs);
        else if (connection->last_ticket - connection->succeeded > connection->ops_mask)
            code = grow(connection);
    }
    return code;
}

int64_t fvi_backlog_submit(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;
    int64_t ticket = fvi_backlog_add(connection);

    fvi_pump(connection);
    if (connection->has_backlog)
        fvi_engine_progress(engine, FVI_OUTGOING);
    /* Someone has to finish what is still left. */
    if (connection->has_backlog && !engine->supervised)
        fvi_engine_supervise(engine);
    fvi_engine_settle(engine);
    fvi_engine_leave(engine);
    return ticket;
}

void fvi_post_probe(fv_connection *connection)
{
    fvi_op *op = fvi_backlog_next(connection, FVI_OP_PROBE, FVI_FROM_BYTES, 0);

    op->piece = (fvi_piece){0};
    op->rkey = 0;
    op->copy = NULL;
    connection->last_ticket++;
    fvi_pump(connection);
}
