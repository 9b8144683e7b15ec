/* A device's service thread: it watches descriptors and runs timers, off the fast path.
 *
 * Handlers run with the device's lock held, so whoever holds that lock knows that none is running.
 */
#ifndef FVI_DEVICE_SERVICE_H
#define FVI_DEVICE_SERVICE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include <flatverbs/device.h>

#include "base/list.h"

typedef struct fvi_watch {
    void (*on_ready)(struct fvi_watch *watch);
    int fd;
    bool active;
} fvi_watch;

typedef struct fvi_timer {
    void (*on_due)(struct fvi_timer *timer);
    fvi_list node;
    int64_t deadline;
} fvi_timer;

typedef struct fvi_service {
    pthread_mutex_t lock; /* guards all but `removals`; nothing else is locked while it is held */
    pthread_t thread;
    bool running, stopped;
    int epoll_fd;
    fvi_watch bell;   /* makes the thread look at its timers again */
    fvi_watch events; /* the context's asynchronous events */
    fvi_list timers;
    int64_t wakes_at;
    uint64_t removals; /* of watches; under the device's lock */
} fvi_service;

void fvi_service_init(fvi_service *service);

/* Ends the thread for good. The device's lock must not be held. */
void fvi_service_stop(fv_device *device);

/* These two need the device's lock. Watching again changes the EPOLL* `events`. */
int fvi_watch_start(fv_device *device, fvi_watch *watch, uint32_t events);
void fvi_watch_stop(fv_device *device, fvi_watch *watch);

void fvi_timer_init(fvi_timer *timer, void (*on_due)(fvi_timer *timer));

/* Runs the handler once, at `deadline`. May be called under any lock. */
int fvi_timer_start(fv_device *device, fvi_timer *timer, int64_t deadline);

/* Needs the device's lock. */
void fvi_timer_stop(fv_device *device, fvi_timer *timer);

#endif
