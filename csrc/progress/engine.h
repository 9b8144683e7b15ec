/* An engine: the completion queues, buffers and lock that serve one connection, or many. Its
 * members are their queues; it knows nothing else of them, and tells of a fault through one
 * callback.
 *
 * Its lock guards it and its members. Throughout progress/, a function needs that lock unless it
 * says otherwise. Nothing that can block runs under it. */
#ifndef FVI_PROGRESS_ENGINE_H
#define FVI_PROGRESS_ENGINE_H

#include <semaphore.h>

#include "base/lock.h"
#include "device/events.h"
#include "queue/recv_queue.h"
#include "queue/send_queue.h"

enum fvi_direction { FVI_OUTGOING, FVI_INCOMING, FVI_DIRECTIONS };

typedef struct fvi_engine fvi_engine;

/* A completion queue for each direction. It has room for all that its members can have in flight,
 * so none waits for another's slots. The engine grows by adding a pair. A shared receive queue
 * needs only the first pair's incoming queue, which later pairs borrow. */
typedef struct fvi_cq_pair {
    fv_cq *cq[FVI_DIRECTIONS];
    struct fvi_cq_pair *next;
    uint32_t depth[FVI_DIRECTIONS]; /* 0 for a borrowed one */
    bool armed[FVI_DIRECTIONS];
    uint32_t members, vacancies;
} fvi_cq_pair;

typedef struct fvi_member {
    fvi_engine *engine;
    fvi_send_queue sends;
    fvi_inbox inbox;
    fvi_recv_queue *receives; /* the engine's shared one, or the next field */
    fvi_recv_queue own_receives;

    fvi_cq_pair *cqs; /* NULL unless it has a place in one */
    fvi_hash_node by_qp_num;
    uint64_t bound_at; /* the engine's count of binds, while it has a queue pair; else 0 */
    bool has_backlog;
    bool needs_own_buffer;
    fvi_job job; /* gets it that buffer, and makes its long copies */
    bool awaits_news;
    fvi_timer read_news;         /* of the peer's mailbox, while it is stalled */
    uint64_t read_when_flooding; /* its inbox's cost_read at the last look */
    unsigned looks_unread;
    fvi_list node, in_starved, in_changed, in_flooding;
    fvi_list sleepers; /* who wait for a change to this member */
} fvi_member;

/* Why a member can post no more. */
typedef struct fvi_fault {
    enum {
        FVI_NO_FAULT,
        FVI_FAILED_COMPLETION,
        FVI_DEVICE_ERROR,
        FVI_LOST_RACES,
        FVI_FLOODED
    } kind;
    uint32_t status; /* these two: of the completion */
    int direction;
    const fvi_error *error; /* of a verb or an event, for the length of the callback */
} fvi_fault;

/* A thread in a wait, or an event loop, whose eventfd is signalled at the next change. That takes
 * it off its lists. */
typedef struct fvi_sleeper {
    fvi_list in_subject; /* a member's sleepers, or the engine's */
    fvi_list in_threads;
    int fd;
} fvi_sleeper;

/* An epoll descriptor over the channel and a sleeper's eventfd. */
typedef struct fvi_event_fd {
    fvi_sleeper sleeper;
    int fd; /* -1 until it is asked for */
} fvi_event_fd;

typedef struct fvi_engine_shape {
    uint32_t members;    /* that its first completion queues are for */
    uint32_t send_depth; /* with any slots that its queue pair has beyond the option */
    uint32_t recv_depth, max_message;
    uint32_t recv_spares;    /* buffers that a private receive queue has beyond its depth */
    uint32_t pool_bytes;     /* roughly how much to spend on send buffers */
    uint64_t window;         /* with a shared receive queue: the cost that a peer may have unread */
    uint64_t all_windows;    /* and that all may have copied out */
    bool disconnects_floods; /* see flood.h */
    int64_t spin_ns;
} fvi_engine_shape;

/* How the service thread attends to an engine that no user polls. */
typedef struct fvi_background {
    enum { FVI_UNATTENDED, FVI_LOOKS_SELDOM, FVI_LOOKS_OFTEN } mode;
    unsigned idle_looks;
    uint64_t polls_seen[FVI_DIRECTIONS];
    fvi_timer look;
    fvi_watch channel;

    bool times_starvation;
    uint64_t returns_seen; /* of the send pool's */
    fvi_timer starvation;

    bool times_floods;
    uint64_t polls_at_floods;
    fvi_timer floods;

    fvi_job move_long_messages;
} fvi_background;

struct fvi_engine {
    fvi_lock lock;
    fv_device *device;
    fvi_engine_shape shape;
    void (*on_fault)(fvi_member *member, const fvi_fault *fault);
    fvi_observer observer;
    bool stopping;          /* all its members are being closed */
    atomic_bool has_failed; /* the card has, or a queue that all members use */
    bool leaks; /* a queue pair could not be destroyed, so nothing that it uses can be freed */

    fv_comp_channel *channel; /* NULL unless it is open */
    fvi_cq_pair *cqs;
    const fvi_cq_pair *next_in_turn; /* or NULL for the first */
    pthread_mutex_t growing;         /* is taken before the lock, by who may have to add a pair */
    uint64_t user_polls[FVI_DIRECTIONS];

    fvi_list members;
    fvi_hash by_qp_num;
    uint32_t backlogs; /* how many members have one */
    fvi_list starved;  /* members in line for a send buffer */
    fvi_list flooding; /* members that have passed their window */
    fvi_list changed;  /* members that have changed since an event loop last asked */
    fvi_list arrivals; /* the unread messages of all, oldest first */
    fvi_region_user regions;
    fvi_recv_queue shared_receives;
    uint32_t shared_slots;

    /* A shared buffer that is in doubt can be posted again once every queue pair has gone that
     * might be filling it. Those are the witnesses: all that were bound up to `witnessed_at`. */
    uint64_t binds, witnessed_at;
    uint32_t bound, witnesses;

    fvi_list sleepers;   /* who wait for a change to any member */
    fvi_list threads;    /* all that are asleep */
    fvi_sleeper *leader; /* the one of them that sleeps on the channel too */
    sem_t leader_awake;  /* posted once it no longer does, if the engine is being stopped */
    fvi_event_fd event_loop;
    int own_eventfd; /* for a thread that waits on all members, while none has it; else -1 */

    fvi_background background;
    fvi_send_pool pool;
};

static inline void fvi_engine_lock(fvi_engine *engine)
{
    fvi_note_locking(FVI_ENGINE_LOCK, engine);
    fvi_lock_take(&engine->lock);
}

static inline bool fvi_engine_try_lock(fvi_engine *engine)
{
    bool taken = fvi_lock_try(&engine->lock);

    if (taken)
        fvi_note_locking(FVI_ENGINE_LOCK, engine);
    return taken;
}

static inline void fvi_engine_unlock(fvi_engine *engine)
{
    fvi_note_unlocking(FVI_ENGINE_LOCK, engine);
    fvi_lock_release(&engine->lock);
}

/* How a public call starts: takes the lock, unless this is a forked child. */
static inline int fvi_engine_enter(fvi_engine *engine)
{
    if (fvi_device_is_inherited(engine->device))
        return fvi_device_refuse_child(engine->device);
    fvi_engine_lock(engine);
    return 0;
}

static inline bool fvi_engine_shares_receives(const fvi_engine *engine)
{
    return engine->shape.window != 0;
}

/* ---- engine.c. These need no lock ---- */

/* Only allocates: NULL if there is no memory. */
fvi_engine *fvi_engine_new(fv_device *device, const fvi_engine_shape *shape,
                           void (*on_fault)(fvi_member *member, const fvi_fault *fault));

/* Makes its resources on the device. Stop it even after a failure. May block. */
int fvi_engine_open(fvi_engine *engine, fvi_error *error);

/* Frees those resources, once its members have none. Not for two threads at once. May block. */
void fvi_engine_stop(fvi_engine *engine);

/* Frees a stopped engine that has no members. */
void fvi_engine_free(fvi_engine *engine);

/* Returns 0, or fails with -EIO if `has_failed`. Needs no lock. */
int fvi_engine_check(const fvi_engine *engine);

/* Finds the member a place in a pair of completion queues. May block. */
int fvi_engine_place(fvi_member *member, fvi_error *error);

#endif
