/* What a public call says of a connection that cannot serve it. Each reports through
 * fv_last_error(), and may give up the lock meanwhile: a failure is told only once the device has
 * let go of all memory. */
#ifndef FVI_CONNECTION_OUTCOME_H
#define FVI_CONNECTION_OUTCOME_H

#include "connection/connection.h"

/* Reports what has ended the connection, to a call that waited for its work. */
FVI_COLD int fvi_connection_report(fv_connection *connection);

/* Likewise for a new request, to which "closed" matters more than an earlier failure. */
FVI_COLD int fvi_connection_refuse(fv_connection *connection);

/* Returns 0 if the connection has a peer or is getting one, which a group's starts to now. */
int fvi_connection_require_peer(fv_connection *connection);

/* Needs no lock. If the connection has yet to be given a peer, returns 0 with its qp_lock held, so
 * that no other call gives it one. */
int fvi_connection_claim_new(fv_connection *connection);

#endif
