/* Getting an operation into a connection's send queue: admit, fill in the next entry, submit. */
#ifndef FVI_CONNECTION_ADMIT_H
#define FVI_CONNECTION_ADMIT_H

#include "connection/connection.h"

/* Beside the FV_POST_ flags: for what is bounded by something else than the backlog. */
#define FVI_POST_UNLIMITED 0x80

/* What an operation needs before it can be added. */
typedef struct fvi_needs {
    fv_region *region; /* to be open; or NULL */
    uint64_t copied_bytes;
    uint64_t message; /* the length of a send, else 0 */
    uint32_t flags;
    fvi_region_use *use; /* is filled in: the region's, whose count the caller raises */
} fvi_needs;

FVI_COLD int fvi_admit_slowly(fv_connection *connection, fvi_needs needs);

/* Takes the engine's lock, and waits for room. On success the lock is held until fvi_submit(), and
 * the next entry is free. It is a public call's step, so it reports through fv_last_error(). */
static FVI_INLINE int fvi_admit(fv_connection *connection, fvi_needs *needs)
{
    const fvi_send_queue *queue = &connection->member.sends;
    fvi_engine *engine = fvi_engine_of(connection);
    int code = fvi_engine_enter(engine);

    if (FVI_UNLIKELY(code))
        return code;
    needs->use = needs->region ? fvi_region_find_use(&engine->regions, needs->region) : NULL;
    if (FVI_LIKELY(connection->accepts_posts && (needs->use || !needs->region) &&
                   needs->message <= connection->longest_send &&
                   fvi_send_queue_has_room(queue, needs->copied_bytes) &&
                   fvi_send_queue_has_entry(queue)))
        return 0;
    code = fvi_admit_slowly(connection, *needs);
    if (code)
        fvi_engine_unlock(engine);
    else if (needs->region)
        needs->use = fvi_region_find_use(&engine->regions, needs->region);
    return code;
}

/* Gives the next entry its ticket, posts what it can, gives up the lock, and returns the ticket. */
int64_t fvi_submit(fv_connection *connection);

#endif
