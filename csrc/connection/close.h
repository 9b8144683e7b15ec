/* Closing: the orderly part, which can be repeated, and the abort that follows it. */
#ifndef FVI_CONNECTION_CLOSE_H
#define FVI_CONNECTION_CLOSE_H

#include "connection/connection.h"

/* Refuses new posts, waits for the unfinished ones, and says goodbye. Gives up the lock meanwhile.
 * Returns 0, or reports the end of the wait through fv_last_error(). */
int fvi_connection_finish(fv_connection *connection, int64_t timeout_ns);

/* Reports a failure that lost work, unless some call has. */
int fvi_connection_report_loss(fv_connection *connection);

/* Closes at once, and frees all that it has on the device. Needs no lock, and may block. */
void fvi_connection_abort(fv_connection *connection);

/* A connection that has no owner, as its device sees it. */
extern const fvi_child_kind fvi_connection_kind;

#endif
