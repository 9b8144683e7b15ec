/* Completion events and asynchronous events. Each queue of them has an eventfd that counts it, so
 * that waiting for an event is a read(), which blocks, restarts and polls as it does on a card. */
#ifndef FVI_SOFT_TRANSPORT_EVENTS_H
#define FVI_SOFT_TRANSPORT_EVENTS_H

#include "soft/transport/objects.h"

typedef struct soft_queued_event {
    fv_async_event event;
    const void *object;
    fvi_list in_context;
} soft_queued_event;

/* A descriptor that is readable once for each event. -1 with the error recorded. */
int fvi_soft_open_event_fd(void);

/* Never blocks. Where that cannot be had (before Linux 5.12), a reader skips the stale count. */
void fvi_soft_take_back_count(int fd);

void fvi_soft_notify(soft_cq *cq);
void fvi_soft_withdraw_notices(soft_cq *cq);

/* `object` is the CQ, QP or SRQ, or NULL for an event of the port. */
void fvi_soft_raise(fv_context *context, uint32_t type, void *object);
void fvi_soft_withdraw_events(fv_context *context, const void *object);

#endif
