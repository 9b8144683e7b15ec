/* What the parts of level 2 share about a device and its regions.
 *
 * Locks are taken in this order: the device's, an engine's, then the service's or `bells_lock`. */
#ifndef FVI_DEVICE_DEVICE_H
#define FVI_DEVICE_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <flatverbs/device.h>

#include "base/compiler.h"
#include "base/list.h"
#include "device/service.h"
#include "select/port.h"

#define FVI_SPARE_BELLS 8
#define FVI_REMOTE_ALL  (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

/* A connection, listener or group, as its device sees it. Both calls hold the device's lock. */
typedef struct fvi_tenant {
    fvi_list node;
    void (*abort)(struct fvi_tenant *tenant); /* closes it, which takes it off the list */
    bool (*uses)(struct fvi_tenant *tenant, const fv_region *region); /* or NULL */
} fvi_tenant;

struct fv_device {
    fvi_port port;
    fv_pd *pd;
    unsigned generation; /* of the process that opened it */
    atomic_uint references;
    atomic_uint_fast64_t registered;

    pthread_mutex_t lock; /* guards what follows, and all set-up and closing */
    bool closed;
    fvi_list tenants, regions;
    fvi_service service;

    pthread_mutex_t bells_lock;
    int spare_bells[FVI_SPARE_BELLS];
    unsigned spare_bell_count;
};

enum fvi_region_state {
    FVI_REGION_OPEN,
    FVI_REGION_CLOSING, /* seen only by those who do not hold the device's lock */
    FVI_REGION_CLOSED,
};

struct fv_region {
    fv_device *device;
    atomic_int state;
    uint32_t access, lkey, rkey;
    uint64_t address, length; /* as the device addresses it */
    char *data;               /* as the processor does; NULL if it cannot */
    fv_mr *mr;                /* NULL when empty or closed */
    bool owns_mapping;
    fvi_list node;
};

/* Counts the forks that led to this process: a test of ownership that needs no system call. */
extern unsigned fvi_generation;

static inline bool fvi_device_is_inherited(const fv_device *device)
{
    return FVI_UNLIKELY(device->generation != fvi_generation);
}

FVI_COLD int fvi_device_refuse_child(const fv_device *device);

/* Takes the device's lock, unless the device is inherited or closed. */
int fvi_device_enter(fv_device *device);

/* Closes a tenant, taking the device's lock. Does nothing in a forked child. */
void fvi_device_evict(fv_device *device, fvi_tenant *tenant);

void fvi_device_hold(fv_device *device);

/* The last drop destroys the device, and so must not hold its lock. */
void fvi_device_drop(fv_device *device);

uint32_t fvi_device_features(const fv_device *device);

/* The longest single request. Cards disagree on what a length of 2 GiB means, so stay below it. */
static inline uint32_t fvi_device_max_transfer(const fv_device *device)
{
    return FVI_MIN(device->port.attr.max_msg_sz, 1U << 30);
}

/* The bells that threads sleep on are shared, so that a connection needs none of its own. */
int fvi_device_borrow_bell(fv_device *device);
void fvi_device_return_bell(fv_device *device, int fd);

/* FV_ACCESS_REMOTE_* for FV_REMOTE_*. */
uint32_t fvi_remote_verbs_access(uint32_t access);

/* Closes a region that nothing uses. Needs the device's lock. */
int fvi_region_deregister(fv_region *region);

#endif
