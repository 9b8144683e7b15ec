/* The events that wait on a channel. Every function needs the lock. */
#ifndef FVI_SOFT_CM_QUEUE_H
#define FVI_SOFT_CM_QUEUE_H

#include "soft/cm/state.h"

typedef struct soft_cm_event {
    fv_cm_event native;
    soft_cm_id *owner; /* whose destruction waits for it: for a request, the listener */
    bool attaches;     /* taking it attaches the identifier's QP to a group */
    unsigned char data[SOFT_CM_MAX_DATA];
    fvi_list in_queue;
} soft_cm_event;

/* Makes sure of the identifier's next `count` events, since the thread has nobody to tell of a lack
 * of memory. Returns 0 or ENOMEM. */
int fvi_soft_cm_reserve(soft_cm_id *id, unsigned count);

/* Queues a reserved event. The caller fills in the rest before it unlocks. */
soft_cm_event *fvi_soft_cm_post(soft_cm_id *id, uint32_t type, int status);

/* Moves the waiting events of the identifier and of its requests to another channel. */
void fvi_soft_cm_move_events(soft_cm_id *id, fv_cm_event_channel *to);

/* Takes back the waiting events that join the group. */
void fvi_soft_cm_withdraw_joins(soft_cm_id *id, const fv_gid *group);

/* Hangs up and takes back its waiting events, so that it has no more. */
void fvi_soft_cm_abandon(soft_cm_id *id);

/* Frees the identifier with its waiting events. */
void fvi_soft_cm_discard(soft_cm_id *id);

#endif
