/* A device's asynchronous events, and the failure of the card itself. Some failures have no
 * completion: after a fatal error a card flushes nothing. */
#ifndef FVI_DEVICE_EVENTS_H
#define FVI_DEVICE_EVENTS_H

#include "device/device.h"

/* An engine or a listener. */
typedef struct fvi_observer {
    /* `object`, a completion queue, shared receive queue or queue pair that may be another's, has
     * failed; or with NULL, the card. Runs under the service's lock. */
    void (*on_failure)(struct fvi_observer *observer, const void *object, const fvi_error *error);
    fvi_list node;
} fvi_observer;

/* Starts the service thread unless it runs, and fails if the card has. Needs no lock. */
int fvi_observer_add(fv_device *device, fvi_observer *observer, fvi_error *error);

/* The rest needs the service's lock. This does nothing to one that is all zero, or not added. */
void fvi_observer_remove(fvi_observer *observer);

/* The card is lost for good. `what` follows its name: "was removed". */
void fvi_device_fail(fv_device *device, const char *what);

#endif
