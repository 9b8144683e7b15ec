/* Life with the peer: opening, what it signals, whether it is alive, and its end. */
#ifndef FVI_CONNECTION_PEER_H
#define FVI_CONNECTION_PEER_H

#include "connection/connection.h"

/* The peer is ready, so work may flow. Does nothing to a connection that has ended. */
void fvi_connection_open(fv_connection *connection, const fvi_terms *terms);

void fvi_peer_signals(fv_connection *connection, fvi_signal signal, uint64_t value);

/* The link has ended. `end` is the FV_PEER_END_ that this means, unless a goodbye came before. */
void fvi_peer_hangs_up(fv_connection *connection, uint32_t end);

/* Call it when the inbox's cost_read has reached `credit_due`. */
FVI_COLD void fvi_peer_give_credit(fv_connection *connection);

/* The handler of the peer's timer. Takes the lock. */
void fvi_peer_on_timer(fvi_timer *timer);

#endif
