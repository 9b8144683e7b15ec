/* Closing: the orderly part, which can be repeated, and the abort that follows it. */
#ifndef FVI_CONNECTION_CLOSE_H
#define FVI_CONNECTION_CLOSE_H

#include "connection/connection.h"

/* Closes at once, and frees all that it has on the device. Needs no lock, and may block. */
void fvi_connection_abort(fv_connection *connection);

/* A connection, as its parent sees it. */
extern const fvi_child_kind fvi_connection_kind;

#endif
