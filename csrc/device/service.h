/* A device's service thread: it watches descriptors and runs timers, off the fast path.
 *
 * Handlers run with the service's lock held, so whoever holds it knows that none is running. They
 * never block: what may is a job, for workers.h. */
#ifndef FVI_DEVICE_SERVICE_H
#define FVI_DEVICE_SERVICE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/lock_order.h"

typedef struct fvi_watch {
    void (*on_ready)(struct fvi_watch *watch);
    int fd;
    bool active;
} fvi_watch;

/* Needs only `on_due` to be set. */
typedef struct fvi_timer {
    void (*on_due)(struct fvi_timer *timer);
    fvi_heap_node node;
} fvi_timer;

typedef struct fvi_service {
    pthread_mutex_t lock; /* guards the watches, and all that handlers use */
    pthread_t thread;
    bool running, stopped;
    int epoll_fd;
    fvi_watch wakeup;  /* an eventfd, which makes the thread look at its timers again */
    uint64_t removals; /* of watches */

    pthread_mutex_t timers_lock; /* nothing else is locked while it is held */
    fvi_heap timers;
    int64_t wakes_at;
} fvi_service;

void fvi_service_init(fvi_service *service);

static inline void fvi_service_lock(fvi_service *service)
{
    fvi_note_locking(FVI_SERVICE_LOCK, service);
    pthread_mutex_lock(&service->lock);
}

static inline void fvi_service_unlock(fvi_service *service)
{
    pthread_mutex_unlock(&service->lock);
    fvi_note_unlocking(FVI_SERVICE_LOCK, service);
}

/* Starts the thread unless it runs. Watches and timers need it. Needs the service's lock. */
int fvi_service_start(fvi_service *service, fvi_error *error);

/* Ends the thread for good. Needs no lock. */
void fvi_service_stop(fvi_service *service);

/* These two need the service's lock. Watching again changes the EPOLL* `events`. */
int fvi_watch_start(fvi_service *service, fvi_watch *watch, uint32_t events, fvi_error *error);
void fvi_watch_stop(fvi_service *service, fvi_watch *watch);

/* Runs the handler once, at `deadline` and no longer at an earlier one. May be called under any
 * lock. */
void fvi_timer_start(fvi_service *service, fvi_timer *timer, int64_t deadline);

/* Needs the service's lock. */
void fvi_timer_stop(fvi_service *service, fvi_timer *timer);

#endif
