/* Getting an operation into a connection's backlog: admit, fill in the next entry, then submit. */
#ifndef FVI_CONNECTION_BACKLOG_H
#define FVI_CONNECTION_BACKLOG_H

#include "connection/connection.h"

#define FVI_MOST_COPIED (UINT64_C(64) << 20)

/* What an operation needs before it can be added. */
typedef struct fvi_needs {
    const fv_region *region; /* to be open; or NULL */
    uint64_t copied_bytes;
    uint32_t flags;
} fvi_needs;

/* A lone copy may be of any size. */
static inline bool fvi_backlog_has_room(const fv_connection *connection, uint64_t copied_bytes)
{
    uint64_t held = connection->copied_bytes;

    return connection->last_ticket - connection->succeeded < connection->engine->options.backlog &&
           (!copied_bytes || !held ||
            (held < FVI_MOST_COPIED && copied_bytes <= FVI_MOST_COPIED - held));
}

static inline bool fvi_backlog_is_ready(const fv_connection *connection, fvi_needs needs)
{
    return connection->accepts_posts && fvi_backlog_has_room(connection, needs.copied_bytes) &&
           connection->last_ticket - connection->succeeded <= connection->ops_mask &&
           (!needs.region ||
            atomic_load_explicit(&needs.region->state, memory_order_relaxed) == FVI_REGION_OPEN);
}

int fvi_backlog_make_ready(fv_connection *connection, fvi_needs needs);

/* On success the engine's lock is held, until fvi_backlog_submit() or fvi_engine_leave(). */
static FVI_INLINE int fvi_backlog_admit(fv_connection *connection, fvi_needs needs)
{
    int code = fvi_engine_enter(connection->engine);

    if (FVI_UNLIKELY(code) || FVI_LIKELY(fvi_backlog_is_ready(connection, needs)))
        return code;
    code = fvi_backlog_make_ready(connection, needs);
    if (code)
        fvi_engine_leave(connection->engine);
    return code;
}

/* The next entry. The caller sets what its kind needs in the union. */
static inline fvi_op *fvi_backlog_next(fv_connection *connection, uint8_t kind, uint8_t source,
                                       uint32_t flags)
{
    fvi_op *op = fvi_op_at(connection, connection->last_ticket + 1);

    op->kind = kind;
    op->source = source;
    op->flags = (uint8_t)flags;
    op->region = NULL;
    op->index = op->offset = op->end = 0;
    return op;
}

/* Gives the next entry its ticket. */
static inline int64_t fvi_backlog_add(fv_connection *connection)
{
    return (int64_t)(connection->last_user_ticket = ++connection->last_ticket);
}

/* Adds the next entry, posts what it can, gives up the lock, and returns the ticket. */
int64_t fvi_backlog_submit(fv_connection *connection);

#endif
