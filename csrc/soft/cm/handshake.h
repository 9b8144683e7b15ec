/* The state machine of a connection: what the kernel does for a card. Every function needs the
 * lock.
 *
 * An identifier that is destroyed, or whose process dies, says nothing. Its socket closes, and its
 * peer takes that for the message that the kernel would have sent. */
#ifndef FVI_SOFT_CM_HANDSHAKE_H
#define FVI_SOFT_CM_HANDSHAKE_H

#include "soft/cm/queue.h"

enum { SOFT_CM_GID_INDEX = 1, SOFT_CM_HOP_LIMIT = 64, SOFT_CM_PORT = 1 };

/* A request or a reply, established, disconnected, and the end of the time-wait. */
enum { SOFT_CM_EVENTS_IN_A_LIFE = 4 };

/* Handles all that has come on its socket. It may free an identifier that the program never had. */
void fvi_soft_cm_serve(soft_cm_id *id);

/* Its deadline has come. */
void fvi_soft_cm_expire(soft_cm_id *id);

/* The program's steps, which send id->ours. Each returns 0 or an errno. */
int fvi_soft_cm_send_request(soft_cm_id *id);
int fvi_soft_cm_send_reply(soft_cm_id *id);
int fvi_soft_cm_send_rejection(soft_cm_id *id, uint8_t reason);
int fvi_soft_cm_send_ready(soft_cm_id *id);
int fvi_soft_cm_assume_ready(soft_cm_id *id);
int fvi_soft_cm_send_disconnect(soft_cm_id *id);

/* Refuses a call that the identifier's state does not allow, with EINVAL. */
int fvi_soft_cm_out_of_order(const soft_cm_id *id);

fv_ah_attr fvi_soft_cm_path(const soft_cm_id *id);

#endif
