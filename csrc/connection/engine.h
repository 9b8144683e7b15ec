/* An engine: the completion queues and buffers that serve one connection, or all of a group's.
 *
 * Its lock guards it and its connections. Unless a function says otherwise, it needs that lock. */
#ifndef FVI_CONNECTION_ENGINE_H
#define FVI_CONNECTION_ENGINE_H

#include <semaphore.h>

#include "base/lock.h"
#include "connection/buffers.h"
#include "device/device.h"

/* The most requests that are posted, or completions that are reaped, in one call. */
#define FVI_CHAIN_MAX 32

enum { FVI_OUTGOING, FVI_INCOMING, FVI_QUEUES };

/* Someone whose bell is to be rung at the next change. Ringing takes it off the list. */
typedef struct fvi_sleeper {
    fvi_list node;
    int bell;
} fvi_sleeper;

typedef struct fvi_engine_shape {
    uint32_t members;    /* how many connections it may serve */
    uint32_t pool_bytes; /* roughly how much to spend on send buffers */
    bool shared_recvs;
} fvi_engine_shape;

typedef struct fvi_engine {
    fvi_lock lock;
    fv_device *device;
    fv_connection_options options;
    bool stopping; /* all its members are being closed */
    bool stopped;

    fv_cq *cq[FVI_QUEUES];
    uint32_t cq_depth[FVI_QUEUES];
    bool armed[FVI_QUEUES];
    fv_comp_channel *channel;
    uint32_t credits;      /* room in the outgoing completion queue */
    uint32_t chain_length; /* at most FVI_CHAIN_MAX */
    uint32_t max_transfer;
    bool fences_by_waiting; /* the device's own fence cannot be trusted */
    uint64_t changes;       /* counts what waiters might care about */

    fvi_buffers *pool;
    fvi_list free_buffers;
    uint32_t pool_share; /* the most that one connection may hold */

    fv_srq *srq;
    fvi_buffers *shared_ring;
    uint32_t shared_posted;
    fvi_list arrivals; /* unread messages, oldest first */

    fvi_list members;
    fv_connection **buckets; /* members that have a queue pair, by its number */
    uint32_t bucket_mask;
    fvi_list waiting; /* members in line for credits or buffers */
    fvi_list faulted; /* members that fvi_engine_settle() has to end */

    fvi_list sleepers;
    unsigned asleep;  /* threads that are using the channel's descriptor */
    sem_t all_awake;  /* posted by the last of them, once the engine has stopped */
    fvi_sleeper user; /* the event loop behind `user_fd` */
    int user_fd;

    /* background.c */
    uint32_t backlogs; /* members with work that only polling can move on */
    uint64_t user_reaps, reaps_seen;
    unsigned idle_looks;
    bool supervised;
    fvi_timer look;
    fvi_watch takeover;

    fv_send_wr chain[FVI_CHAIN_MAX]; /* each stays linked to the next, and to its entry below */
    fv_sge chain_sges[FVI_CHAIN_MAX];
} fvi_engine;

/* Needs no lock. Holds the device. */
int fvi_engine_create(fv_device *device, const fv_connection_options *options,
                      const fvi_engine_shape *shape, fvi_engine **engine);

/* Frees the device's resources, once all members are closed. Needs the device's lock alone. */
void fvi_engine_stop(fvi_engine *engine);

/* Frees a stopped engine, and drops the device. Needs no lock. */
void fvi_engine_destroy(fvi_engine *engine);

/* Takes the engine's lock, unless this is a forked child. */
static inline int fvi_engine_enter(fvi_engine *engine)
{
    if (fvi_device_is_inherited(engine->device))
        return fvi_device_refuse_child(engine->device);
    fvi_lock_take(&engine->lock);
    return 0;
}

static inline void fvi_engine_leave(fvi_engine *engine)
{
    fvi_lock_release(&engine->lock);
}

/* ---- progress.c ---- */

void fvi_engine_map(fvi_engine *engine, fv_connection *connection);
void fvi_engine_unmap(fvi_engine *engine, fv_connection *connection);

/* Handles some of one queue's completions, and returns how many. Ends no connection. */
int fvi_engine_reap(fvi_engine *engine, int queue);

/* Reaps all that is in both queues now. */
void fvi_engine_reap_all(fvi_engine *engine);

/* Makes the channel's descriptor readable at the next completion, and handles the earlier ones. */
void fvi_engine_arm(fvi_engine *engine);

/* Lets the members that are in line post, in turn. */
void fvi_engine_pump_waiting(fvi_engine *engine);

FVI_COLD void fvi_engine_end_faulted(fvi_engine *engine);

/* Ends the connections that have met a failure. Call it before giving up the lock. */
static inline void fvi_engine_settle(fvi_engine *engine)
{
    if (FVI_UNLIKELY(!fvi_list_is_empty(&engine->faulted)))
        fvi_engine_end_faulted(engine);
}

/* One step of a user's thread on one queue. */
static inline void fvi_engine_progress(fvi_engine *engine, int queue)
{
    engine->user_reaps += queue == FVI_OUTGOING;
    fvi_engine_reap(engine, queue);
    fvi_engine_settle(engine);
}

/* ---- wait.c ---- */

void fvi_engine_wake(fvi_engine *engine);

/* Tells waiters that something has changed. */
static inline void fvi_engine_notify(fvi_engine *engine)
{
    engine->changes++;
    if (FVI_UNLIKELY(!fvi_list_is_empty(&engine->sleepers)))
        fvi_engine_wake(engine);
}

/* Makes progress until `is_ready`, which must hold once the engine has stopped. Gives up the lock
 * meanwhile, and polls `queue` most. Returns 0 or a negative errno; the message of -ETIMEDOUT is
 * left to the caller. */
int fvi_engine_wait(fvi_engine *engine, int queue, bool (*is_ready)(const void *subject),
                    const void *subject, int64_t timeout_ns);

/* The descriptor for event loops. These two take the lock themselves. */
int fvi_engine_user_fd(fvi_engine *engine);
int fvi_engine_user_arm(fvi_engine *engine);

/* ---- background.c ---- */

void fvi_engine_init_background(fvi_engine *engine);

/* Has the service thread drain the backlogs whenever no user does. */
void fvi_engine_supervise(fvi_engine *engine);

/* ---- inbox.c ---- */

/* Posts every buffer of a new ring: the connection's, or with NULL the shared one. */
int fvi_ring_fill(fvi_engine *engine, fv_connection *connection);

/* Takes a receive completion. `connection` is NULL if it has ended. */
void fvi_inbox_deliver(fvi_engine *engine, fv_connection *connection, const fv_wc *wc);

/* Hands an unread message to the user, and posts its buffer again. */
int fvi_inbox_take(fvi_engine *engine, fvi_buffer *buffer, fv_message *message, void *data,
                   size_t capacity);

void fvi_inbox_discard(fv_connection *connection);

#endif
