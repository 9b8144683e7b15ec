/* The NIC: the one device of a process, shared by all its contexts and guarded by one lock.
 *
 * Outside nic.c, a function that takes a NIC, a QP or a lane expects the lock to be held. */
#ifndef FVI_SOFT_TRANSPORT_NIC_H
#define FVI_SOFT_TRANSPORT_NIC_H

#include <semaphore.h>

#include <flatverbs/soft.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/lock.h"
#include "native/layout.h"
#include "soft/shm/tx.h"

enum { SOFT_MAX_QPS = 1 << SOFT_INDEX_BITS, SOFT_PORT = 1, SOFT_GIDS = 2 };

typedef struct soft_nic soft_nic;
typedef struct soft_qp soft_qp;
typedef struct soft_key soft_key;

/* A hash table of keys by their index, which is all of a number but its low byte. */
typedef struct soft_key_table {
    soft_key **buckets;
    uint32_t mask; /* one less than the number of buckets */
    uint32_t count;
    uint32_t serial; /* of the last key made */
} soft_key_table;

typedef struct soft_fault_state {
    bool counts_requests, port_down;
    bool has_failed; /* so it cannot be opened */
    fv_soft_faults wanted;
    uint64_t requests, random;
} soft_fault_state;

struct soft_nic {
    fvi_lock lock;
    uint32_t idle_polls;
    uint32_t armed_cqs, armed_at; /* the node's `polls` when the last one was armed */
    soft_key_table keys;
    soft_fault_state faults;
    soft_node node;

    fvi_list held;          /* rx lanes whose QP is not ready for their next packet */
    fvi_list delaying;      /* CQs that hide completions */
    fvi_list awaiting_port; /* QPs that wait for the port */
    uint32_t notified;      /* counts completion events */
    _Atomic int64_t swept_at;

    bool stopping;
    pthread_t thread;
    sem_t started;
    uint32_t next_index;

    uint64_t pinned;     /* the bytes that a card would have pinned for the regions */
    int64_t attached_at; /* when a QP last joined a multicast group */
    uint64_t random;
    fv_gid gids[SOFT_GIDS];
    fvi_list contexts;
    soft_nic *ancestor; /* the NIC of the process that this one was forked from */
    soft_qp *qps[SOFT_MAX_QPS];
};

/* Adds a context to the process's NIC, which starts with the first and ends with the last. */
soft_nic *fvi_soft_join(fvi_list *context);
void fvi_soft_quit(soft_nic *nic, fvi_list *context);

/* Keeps the NIC from starting or ending, and locks it. NULL if none runs. Always unpin. */
soft_nic *fvi_soft_pin(void);
void fvi_soft_unpin(soft_nic *nic);

/* Takes the lock. False, with the error ECHILD recorded, in a forked child. */
static inline bool soft_enter(soft_nic *nic)
{
    fvi_lock_give_way(&nic->lock);
    if (FVI_LIKELY(fvi_lock_take(&nic->lock)))
        return true;
    fvi_soft_complain_of_fork();
    return false;
}

static inline void soft_leave(soft_nic *nic)
{
    fvi_lock_release(&nic->lock);
}

static inline soft_qp *soft_find_qp(const soft_nic *nic, uint32_t qp_num)
{
    return qp_num >> SOFT_INDEX_BITS == nic->node.number ? nic->qps[qp_num % SOFT_MAX_QPS] : NULL;
}

/* SplitMix64. */
static inline uint64_t soft_random(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

#endif
