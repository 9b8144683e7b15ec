/* The receiving end of a lane: opening, closing, and finding those that have packets. */
#ifndef FVI_SOFT_SHM_RX_H
#define FVI_SOFT_SHM_RX_H

#include <sys/mman.h>

#include "soft/shm/copy.h"
#include "soft/shm/note.h"

enum {
    SOFT_GROUP = 16, /* slots whose cache lines travel together, in a stream */
    SOFT_PACKETS_AT_ONCE = 4 * SOFT_GROUP,
};

/* Why the owner is not ready for the next packet. */
typedef enum soft_hold {
    SOFT_HOLD_NONE,
    SOFT_HOLD_DEAF, /* a card would drop the packet, and the requester would retry */
    SOFT_HOLD_RNR,  /* no receive is posted */
} soft_hold;

struct soft_rx_lane {
    soft_lane *lane;
    soft_peer *peer; /* NULL once the peer is lost */
    soft_node *node;
    void *owner;
    soft_cursor cursor;
    uint32_t psn;
    soft_hold hold;
    bool hot, wide;
    uint32_t streak;    /* short packets in a row that followed another */
    uint32_t served_at; /* the node's `polls` */
    uint32_t rest;      /* polls from then on that leave it alone */
    soft_terms terms;
    soft_filler filler;
    fvi_list in_due, in_doorbell, in_owner, in_peer, in_held, in_starved;

    int64_t give_up_at; /* of the hold */
    uint64_t index_at_sweep;
    int64_t active_at;
    struct soft_tx_lane *twin;
};

/* Takes over the mapping, unless it returns NULL: nothing adopts the lane, or memory is short. */
soft_rx_lane *fvi_soft_open_rx(soft_peer *peer, const soft_terms *terms, soft_lane *lane);

/* Fails the packet at the cursor, now or whenever it comes, and frees the lane. */
void fvi_soft_close_rx(soft_rx_lane *in, uint32_t status, const char *why);

/* Has the lane served in the next round of progress. */
void fvi_soft_queue_rx(soft_rx_lane *in);

/* When every place for a polled lane is taken, frees those of lanes that have been quiet. */
void fvi_soft_cool_lanes(soft_node *node, int64_t now);

/* Whether to let a stream's sender get ahead. A look at the slot that it is about to fill would
 * stall it for a cache line's round trip, at every packet. */
static inline bool soft_trails_stream(const soft_rx_lane *in, uint32_t polls)
{
    return polls - in->served_at < in->rest;
}

/* Takes the page faults of the slots now, and not during the lane's first lap. */
static inline void soft_prefault(soft_lane *lane)
{
    enum { POPULATE_WRITE = 23 }; /* from Linux 5.14 on */

    madvise(lane, offsetof(soft_lane, bulk), POPULATE_WRITE);
}

static inline void soft_queue_and_wake(soft_rx_lane *in)
{
    fvi_soft_queue_rx(in);
    soft_wake(&in->node->self);
}

static inline void soft_warm(soft_rx_lane *in)
{
    soft_node *node = in->node;

    if (in->hot || node->hot_count == SOFT_HOT_LANES)
        return;
    node->hot[node->hot_count++] = in;
    in->hot = true;
    atomic_store_explicit(&in->lane->attention, SOFT_WATCHED, memory_order_relaxed);
}

static inline void soft_wake_requester(const soft_rx_lane *in)
{
    soft_fence();
    if (in->peer)
        soft_wake(in->peer);
}

static inline void soft_acknowledge(const soft_rx_lane *in)
{
    atomic_store_explicit(&in->lane->done, in->cursor.index, memory_order_release);
}

static inline void soft_fetch_slot(const soft_rx_lane *in, uint64_t index)
{
    __builtin_prefetch(&in->lane->slots[index % SOFT_SLOTS]);
}

/* Fetches the groups of slots that a stream's sender has filled, and gives the end of them. A look
 * at a slot that it is about to fill stalls it, so this looks only at the last of each group. */
static inline uint64_t soft_survey_stream(const soft_rx_lane *in)
{
    uint64_t start = in->cursor.index, filled = start, first = start | (SOFT_GROUP - 1);

    for (uint64_t last = first; last - start < SOFT_PACKETS_AT_ONCE; last += SOFT_GROUP)
        soft_fetch_slot(in, last);
    for (uint64_t last = first;
         last - start < SOFT_PACKETS_AT_ONCE && soft_has_news(in->lane, last); last += SOFT_GROUP)
        filled = last + 1;
    /* Downwards, or the CPU's own prefetcher would run on into the group that is being filled. */
    for (uint64_t index = filled; index != start;)
        soft_fetch_slot(in, --index);
    return filled;
}

static inline void soft_allow_widening(soft_rx_lane *in)
{
    soft_node *node = in->node;

    if (in->wide || node->wide_rx_lanes == SOFT_WIDE_LANES)
        return;
    node->wide_rx_lanes++;
    in->wide = true;
    atomic_store_explicit(&in->lane->may_widen, 1, memory_order_relaxed);
}

static inline void soft_expect_packet(soft_rx_lane *in)
{
    __builtin_prefetch(&in->lane->slots[in->cursor.index % SOFT_SLOTS]);
    __builtin_prefetch(&in->lane->closed);
    fvi_soft_queue_rx(in);
}

static inline void soft_answer_doorbell(soft_node *node)
{
    _Atomic uint64_t *words = node->doorbell->words;

    for (unsigned word = 0; word < SOFT_DOORBELL_WORDS; word++) {
        uint64_t bits = atomic_load_explicit(&words[word], memory_order_relaxed);

        if (!bits)
            continue;
        /* The bits are cleared last, so that the lanes' cache lines and the doorbell's travel at
         * once.
         */
        for (uint64_t rest = bits; rest; rest &= rest - 1)
            FVI_LIST_FOR_EACH (each, &node->doorbell_lanes[64 * word + __builtin_ctzll(rest)])
                soft_expect_packet(FVI_CONTAINER_OF(each, soft_rx_lane, in_doorbell));
        atomic_fetch_and(&words[word], ~bits);
    }
}

static inline bool soft_is_ringing(const soft_doorbell *doorbell)
{
    uint64_t any = 0;

#pragma GCC unroll 8
    for (unsigned word = 0; word < SOFT_DOORBELL_WORDS; word++)
        any |= atomic_load_explicit(&doorbell->words[word], memory_order_relaxed);
    return any;
}

#endif
