/* A node: one process's part of the shared memory and sockets that join the processes of a user.
 *
 * It carries packets between numbers of 24 bits, and leaves what they stand for to the layer above,
 * whose lock must be held over every call in this folder. */
#ifndef FVI_SOFT_SHM_NODE_H
#define FVI_SOFT_SHM_NODE_H

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "soft/report.h"
#include "soft/shm/fence.h"
#include "soft/shm/wire.h"

/* A QP number is a node, which the process claims by binding its socket, and an index. */
enum {
    SOFT_INDEX_BITS = 13,
    SOFT_NODES = (1 << (24 - SOFT_INDEX_BITS)) - 2, /* from 1: QPs 0, 1 and 0xffffff are special */
    SOFT_HOT_LANES = 8,
    SOFT_WIDE_LANES = 8, /* each way, that use all of their bulk ring */
};

/* A deadline that asks only for a regular look. */
#define SOFT_SOMETIME (FVI_NEVER - 1)

typedef struct soft_node soft_node;
typedef struct soft_rx_lane soft_rx_lane;

/* Another process, and the socket to it. The node is a peer of itself too, with no socket. */
typedef struct soft_peer {
    soft_node *node;
    soft_doorbell *doorbell; /* the peer's; NULL until its greeting comes */
    int fd;
    uint32_t number; /* of the peer's node; 0 while unknown */
    pid_t pid;
    bool greeted;
    fvi_list tx_lanes, rx_lanes;
    fvi_list in_node;
} soft_peer;

/* Gives an offered lane its owner and puts it in the owner's list. False if it has none. */
typedef bool soft_adopter(soft_rx_lane *in);

struct soft_node {
    _Atomic uint32_t polls; /* by the program's threads */
    unsigned hot_count;
    soft_doorbell *doorbell;
    soft_rx_lane *hot[SOFT_HOT_LANES]; /* polled directly; the rest ring the doorbell */
    fvi_list due;                      /* rx lanes to serve */
    fvi_list due_mark;                 /* in `due`, where the round under way ends */
    fvi_list busy;                     /* tx lanes that await acknowledgements */
    fvi_list *next_busy;               /* of the walk over `busy` that is under way */

    int64_t wake_at;  /* the thread will look at the clock by then */
    bool wants_timer; /* some deadline was set since it last did */
    bool must_retry;  /* a socket call must be tried again */
    unsigned wide_rx_lanes, wide_tx_lanes;
    fvi_list failing; /* tx lanes that have left `busy` for a while, because their peer is gone */

    int doorbell_fd, listen_fd, epoll_fd, wake_fd;
    uint32_t number;
    soft_adopter *adopt;
    soft_peer self;
    fvi_list peers;
    fvi_list doorbell_lanes[SOFT_DOORBELL_BITS];
};

void fvi_soft_init_node(soft_node *node, soft_adopter *adopt);

/* Claims a number, of which `random` picks the first to try. Returns 0 or an errno. */
int fvi_soft_open_node(soft_node *node, uint64_t random);

/* Also for a node that did not open. */
void fvi_soft_close_node(soft_node *node);

/* In a forked child: closes the descriptors that would keep the parent looking alive. */
void fvi_soft_disown_node(soft_node *node);

static inline uint32_t soft_polls(const soft_node *node)
{
    return atomic_load_explicit(&node->polls, memory_order_relaxed);
}

/* Adds one to an eventfd. Unlike write(), it never cancels the thread, which holds the lock. */
static inline void soft_count_up(int fd)
{
    syscall(SYS_write, fd, &(uint64_t){1}, sizeof(uint64_t));
}

#endif
