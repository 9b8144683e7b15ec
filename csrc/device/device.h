/* An open port: what the parts of level 2 share about it, and what has been made from it. */
#ifndef FVI_DEVICE_DEVICE_H
#define FVI_DEVICE_DEVICE_H

#include <stdatomic.h>

#include <flatverbs/device.h>

#include "device/card.h"
#include "device/fork.h"
#include "device/workers.h"

#define FVI_SPARE_EVENTFDS 8
#define FVI_REMOTE_ALL     (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

typedef struct fvi_child fvi_child;

/* What the device needs of a connection, listener or group. None of the calls holds a lock. */
typedef struct fvi_child_kind {
    /* Refuses new posts and waits for the unfinished ones. Returns 0, -ETIMEDOUT or -EINTR. These
     * two are NULL for what posts nothing. */
    int (*finish)(fvi_child *child, int64_t timeout_ns);
    /* Reports a failure that lost work, unless some call has. */
    int (*report_loss)(fvi_child *child);
    void (*abort)(fvi_child *child);
} fvi_child_kind;

struct fvi_child {
    const fvi_child_kind *kind;
    fvi_list node;
    unsigned visitors; /* threads that are closing the device, and are calling it */
};

/* The device's regions. Nothing else is locked while their lock is held, but the workers'. */
typedef struct fvi_regions {
    pthread_mutex_t lock;
    pthread_cond_t deregistered;
    fvi_list open;
    fvi_list due;        /* of fv_region_close_later(): unused now, and not yet deregistered */
    fvi_list unreported; /* likewise, but not yet given by fv_device_next_closed() */
    atomic_bool any_unreported;
    fvi_job close_due;
} fvi_regions;

struct fv_device {
    fvi_port port;
    fvi_card card;
    fv_pd *pd;
    unsigned generation; /* of the process that opened it */
    fvi_unshared command_fd;
    atomic_uint references;
    atomic_uint_fast64_t registered;
    atomic_bool closed;
    atomic_bool has_failed;
    fvi_error failure; /* set once, before that */

    fvi_service service;
    fvi_watch events; /* the context's asynchronous ones */
    fvi_list observers;
    fvi_workers workers;
    fvi_regions regions;

    pthread_mutex_t lock; /* guards the children */
    pthread_cond_t visit_ended;
    fvi_list children;

    pthread_mutex_t eventfds_lock;
    int spare_eventfds[FVI_SPARE_EVENTFDS];
    unsigned spare_eventfd_count;
};

static inline bool fvi_device_is_inherited(const fv_device *device)
{
    return FVI_UNLIKELY(device->generation != fvi_generation);
}

static inline bool fvi_device_has_failed(const fv_device *device)
{
    return FVI_UNLIKELY(atomic_load(&device->has_failed));
}

/* Whether a verb has failed with `code` because the kernel has removed the device, and with it all
 * that was made on it. */
bool fvi_device_is_gone(const fv_device *device, int code);

/* The port's attributes as they are now. If it is down, or this fails, they are those of when it
 * was opened. Reports through fv_last_error(). */
int fvi_device_port_now(const fv_device *device, fv_port_attr *attr);

/* These three report through fv_last_error(), since public calls start with them. */
FVI_COLD int fvi_device_refuse_child(const fv_device *device);
int fvi_device_check_open(const fv_device *device);
int fvi_require_endpoints(const fv_device *device, const char *action);

void fvi_device_hold(fv_device *device);

/* The last drop destroys the device, so no lock may be held, and no thread of its own may call it.
 */
void fvi_device_drop(fv_device *device);

/* Ends the service thread and the workers. */
void fvi_device_stop_threads(fv_device *device);

/* A thread that blocks in a wait takes an eventfd from here, so that a connection needs none. */
int fvi_device_borrow_eventfd(fv_device *device);
void fvi_device_return_eventfd(fv_device *device, int fd);

#endif
