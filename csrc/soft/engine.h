/* The engine: the one device of a process, shared by all its contexts and guarded by one lock.
 *
 * Outside engine.c, a function that takes an engine, a link, an inlet or an outlet expects the
 * lock to be held. */
#ifndef FVI_SOFT_ENGINE_H
#define FVI_SOFT_ENGINE_H

#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <flatverbs/soft.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/lock.h"
#include "native/layout.h"
#include "soft/fence.h"
#include "soft/report.h"
#include "soft/wire.h"

/* A QP number is a node, which the process claims by binding its socket, and an index. */
enum {
    SOFT_INDEX_BITS = 13,
    SOFT_MAX_QPS = 1 << SOFT_INDEX_BITS,
    SOFT_NODES = (1 << (24 - SOFT_INDEX_BITS)) - 2, /* from 1: QPs 0, 1 and 0xffffff are special */
    SOFT_HOT_LANES = 8,
    SOFT_WIDE_LANES = 8, /* each way, that use all of their bulk ring */
    SOFT_PORT = 1,
    SOFT_GIDS = 2,
};

/* A deadline that asks only for a regular look. */
#define SOFT_SOMETIME (FVI_NEVER - 1)

typedef struct soft_engine soft_engine;
typedef struct soft_inlet soft_inlet;
typedef struct soft_qp soft_qp;
typedef struct soft_key soft_key;

/* A socket to another process. The engine's link to itself has none. */
typedef struct soft_link {
    soft_engine *engine;
    soft_bell *bell; /* the peer's; NULL until its greeting comes */
    int fd;
    uint32_t node; /* the peer's; 0 while unknown */
    pid_t pid;
    bool greeted;
    fvi_list outlets, inlets;
    fvi_list in_engine;
} soft_link;

/* A hash table of keys by their index, which is all of a number but its low byte. */
typedef struct soft_key_table {
    soft_key **buckets;
    uint32_t mask; /* one less than the number of buckets */
    uint32_t count;
    uint32_t serial; /* of the last key made */
} soft_key_table;

typedef struct soft_fault_state {
    fv_soft_faults wanted;
    bool counts_requests;
    bool port_down;
    uint64_t requests, random;
} soft_fault_state;

struct soft_engine {
    fvi_lock lock;
    _Atomic uint32_t polls; /* by the program's threads */
    uint32_t idle_polls;
    uint32_t armed_cqs, armed_at; /* `polls` when the last one was armed */
    soft_bell *bell;
    unsigned hot_count;
    soft_inlet *hot[SOFT_HOT_LANES]; /* polled directly; the rest ring the bell */
    fvi_list due;                    /* inlets to serve */
    fvi_list due_mark;               /* in `due`, where the round under way ends */
    fvi_list busy;                   /* outlets that await acknowledgements */
    fvi_list *next_busy;             /* of the walk over `busy` that is under way */
    soft_key_table keys;
    soft_fault_state faults;

    unsigned wide_inlets, wide_outlets;
    fvi_list held;     /* inlets whose QP is not ready for their next packet */
    fvi_list delaying; /* CQs that hide completions */
    fvi_list grounded; /* QPs that wait for the port */
    fvi_list stranded; /* outlets that have left `busy` for a while, because their peer is gone */
    int64_t wake_at;   /* the thread will look at the clock by then */
    bool wants_timer;  /* some deadline was set since it last did */
    uint32_t notified; /* counts completion events */
    _Atomic int64_t swept_at;

    int bell_fd, listen_fd, epoll_fd, wake_fd;
    bool unsettled; /* a socket call must be tried again */
    bool stopping;
    pthread_t thread;
    sem_t started;
    uint32_t node, next_index;

    uint64_t random;
    fv_gid gids[SOFT_GIDS];
    soft_link self;
    fvi_list links, contexts;
    soft_engine *ancestor; /* the engine of the process that this one was forked from */
    fvi_list bell_lanes[SOFT_BELL_BITS];
    soft_qp *qps[SOFT_MAX_QPS];
};

/* engine.c */

/* Adds a context to the process's engine, which starts with the first and ends with the last. */
soft_engine *fvi_soft_join(fvi_list *context);
void fvi_soft_quit(soft_engine *engine, fvi_list *context);

/* Keeps the engine from starting or ending, and locks it. NULL if none runs. Always unpin. */
soft_engine *fvi_soft_pin(void);
void fvi_soft_unpin(soft_engine *engine);

FVI_COLD void fvi_soft_complain_of_fork(void);

/* Takes the lock. False, with the error ECHILD recorded, in a forked child. */
static inline bool soft_enter(soft_engine *engine)
{
    fvi_lock_give_way(&engine->lock);
    if (FVI_LIKELY(fvi_lock_take(&engine->lock)))
        return true;
    fvi_soft_complain_of_fork();
    return false;
}

static inline void soft_leave(soft_engine *engine)
{
    fvi_lock_release(&engine->lock);
}

static inline soft_qp *soft_find_qp(const soft_engine *engine, uint32_t qp_num)
{
    return qp_num >> SOFT_INDEX_BITS == engine->node ? engine->qps[qp_num % SOFT_MAX_QPS] : NULL;
}

/* SplitMix64. */
static inline uint64_t soft_random(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

/* progress.c */

/* Does a little of the work that is waiting, and sees to it that someone does the rest. */
void fvi_soft_catch_up(soft_engine *engine);

/* A round on behalf of a polling thread. True if that thread has found nothing for so long that it
 * should offer its core to others. */
bool fvi_soft_poll(soft_engine *engine);

/* The calling thread is likely to sleep, so peers must wake the device's thread from now on. */
void fvi_soft_expect_sleep(soft_engine *engine);
void *fvi_soft_run_thread(void *argument);

static inline uint32_t soft_polls(const soft_engine *engine)
{
    return atomic_load_explicit(&engine->polls, memory_order_relaxed);
}

/* link.c */

int fvi_soft_listen(soft_engine *engine);

/* Handles whatever has come on the sockets. It only queues work, so any caller is safe. */
void fvi_soft_serve_sockets(soft_engine *engine);

/* Finds or makes a link. ECONNREFUSED and EPERM mean that no process of ours has that node. */
int fvi_soft_reach(soft_engine *engine, uint32_t node, soft_link **link);

/* Sends the greeting and the offers of lanes that have not gone yet. */
void fvi_soft_flush_link(soft_link *link);
void fvi_soft_close_link(soft_link *link);

/* In a forked child: closes the descriptors that would keep the parent looking alive. */
void fvi_soft_disown_link(soft_link *link);
void fvi_soft_kick(soft_link *link);

/* Wakes the peer's thread, unless its bell says it will look anyway. Needs a fence before it. */
static inline void soft_wake(soft_link *link)
{
    uint32_t asleep = SOFT_BELL_ASLEEP;

    if (FVI_UNLIKELY(atomic_load_explicit(&link->bell->state, memory_order_relaxed) == asleep) &&
        atomic_compare_exchange_strong(&link->bell->state, &asleep, SOFT_BELL_KICKED))
        fvi_soft_kick(link);
}

/* Makes sure that someone sweeps at `deadline`. */
static inline void soft_need_timer(soft_engine *engine, int64_t deadline)
{
    engine->wants_timer = true;
    if (FVI_UNLIKELY(deadline < engine->wake_at)) {
        engine->wake_at = 0;
        fvi_soft_kick(&engine->self);
    }
}

/* Adds one to an eventfd. Unlike write(), it never cancels the thread, which holds the lock. */
static inline void soft_count_up(int fd)
{
    syscall(SYS_write, fd, &(uint64_t){1}, sizeof(uint64_t));
}

/* shared.c */

/* Makes sealed memory that has no name. NULL with errno set, like fvi_soft_map(). */
void *fvi_soft_share(const char *label, size_t size, int *fd);

/* Maps a peer's memory, if it is of this size and cannot shrink under us. */
void *fvi_soft_map(int fd, size_t size);

/* faults.c */

/* Gives a new engine the process's faults. Returns 0, or EINVAL for bad ones in the environment. */
int fvi_soft_load_faults(soft_engine *engine);

/* Counts a posted request, and returns the status that it must fail with, or 0. */
uint32_t fvi_soft_count_request(soft_engine *engine);
bool fvi_soft_loses_datagram(soft_engine *engine);

/* address.c */

void fvi_soft_make_gids(fv_gid gids[SOFT_GIDS]);

/* Checks that a path leads to this device, and reduces it to a route. Returns 0 or an errno. */
int fvi_soft_route(const soft_engine *engine, const fv_ah_attr *path, soft_route *route);
fv_grh fvi_soft_make_grh(const soft_engine *engine, soft_route route, uint32_t length);

#endif
