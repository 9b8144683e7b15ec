/* A connection's queue pair, from its creation until work can flow. Each call needs the
 * connection's qp_lock and no other, and may block. */
#ifndef FVI_CONNECTION_QUEUE_PAIR_H
#define FVI_CONNECTION_QUEUE_PAIR_H

#include "connection/connection.h"

/* The changes of state that connect a queue pair, as far as a path and a peer determine them. */
typedef struct fvi_qp_moves {
    fv_qp_attr init, rtr, rts;
    uint32_t init_mask, rtr_mask, rts_mask; /* a move whose mask is 0 is left out */
} fvi_qp_moves;

/* Makes the queue pair and all that it needs, unless that is done. With `allows_access` false,
 * peers can only send to it. */
int fvi_queue_pair_create(fv_connection *connection, bool allows_access, fvi_error *error);

/* Lets the peer use remote keys from now on, and tells it so. A failure is the connection's. */
void fvi_queue_pair_allow_access(fv_connection *connection);

/* Takes on the smaller of each limit. It is all that iWARP needs, where the kernel makes the moves.
 */
void fvi_queue_pair_agree(fv_connection *connection, const fv_endpoint *peer);

/* Does that, and makes the queue pair ready to receive from and send to
 * `peer`. `moves` is from rdma_cm, or NULL for those that the endpoint calls for. After a failure
 * another peer may be tried, unless the connection has ended. -EAGAIN means that the peer's address
 * has not resolved within a second, as is common when a large job starts: call it again. */
int fvi_queue_pair_connect(fv_connection *connection, const fv_endpoint *peer, fvi_qp_moves *moves,
                           fvi_error *error);

#endif
