/* An open port: what the parts of level 2 share about it, and what has been made from it. */
#ifndef FVI_DEVICE_DEVICE_H
#define FVI_DEVICE_DEVICE_H

#include <stdatomic.h>

#include <flatverbs/device.h>

#include "device/card.h"
#include "device/parent.h"
#include "device/workers.h"

#define FVI_SPARE_EVENTFDS 8
#define FVI_REMOTE_ALL     (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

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
    fvi_parent parent;
    fvi_unshared command_fd;
    atomic_uint_fast64_t registered;
    atomic_bool closed;
    atomic_bool has_failed;
    fvi_error failure; /* set once, before that */

    fvi_service service;
    fvi_watch events; /* the context's asynchronous ones */
    fvi_list observers;
    fvi_workers workers;
    fvi_regions regions;

    pthread_mutex_t eventfds_lock;
    int spare_eventfds[FVI_SPARE_EVENTFDS];
    unsigned spare_eventfd_count;
};

static inline bool fvi_device_is_inherited(const fv_device *device)
{
    return fvi_parent_is_inherited(&device->parent);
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

static inline void fvi_device_hold(fv_device *device)
{
    fvi_parent_hold(&device->parent);
}

static inline void fvi_device_drop(fv_device *device)
{
    fvi_parent_drop(&device->parent);
}

/* Ends the service thread and the workers. */
void fvi_device_stop_threads(fv_device *device);

/* A thread that blocks in a wait takes an eventfd from here, so that a connection needs none. */
int fvi_device_borrow_eventfd(fv_device *device);
void fvi_device_return_eventfd(fv_device *device, int fd);

#endif
