/* The draining phase. Only a destroyed queue pair is sure to touch no more memory, so it goes
 * first, outside every shared lock, and only then do the tickets finish. */
#ifndef FVI_CONNECTION_DRAIN_H
#define FVI_CONNECTION_DRAIN_H

#include "connection/connection.h"

/* Takes a connection that is draining to its end, or waits for the thread that is doing so. Does
 * nothing in another phase. Needs no lock. */
void fvi_connection_drain(fv_connection *connection);

/* The same with the lock, which it gives up meanwhile. */
static inline void fvi_connection_await_end(fv_connection *connection)
{
    if (FVI_LIKELY(connection->phase != FVI_DRAINING))
        return;
    fvi_engine_unlock(fvi_engine_of(connection));
    fvi_connection_drain(connection);
    fvi_engine_lock(fvi_engine_of(connection));
}

#endif
