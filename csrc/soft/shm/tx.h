/* The sending end of a lane: opening, closing, and getting the peer's attention. */
#ifndef FVI_SOFT_SHM_TX_H
#define FVI_SOFT_SHM_TX_H

#include "soft/shm/rx.h"

enum { SOFT_POLLS_FOR_REPLY = 64 };

/* What the requester remembers of a packet, since the slot is not to be trusted. */
typedef struct soft_flight {
    uint32_t bulk_end;
    uint32_t returns; /* bytes that the responder puts there, or 0 */
    uint32_t request, offset;
} soft_flight;

typedef struct soft_tx_lane {
    soft_lane *lane;
    soft_peer *peer; /* NULL once the peer is lost */
    soft_node *node;
    void *owner;
    uint64_t next, acked;          /* packet indexes */
    uint64_t receipted;            /* at least `acked`, which catches up with it at the next poll */
    uint64_t announced;            /* `next` when the doorbell was last rung */
    uint32_t bulk_head, bulk_tail; /* they count up, and wrap */
    uint32_t returning;            /* packets in flight that bring data back */
    uint32_t sent_at, receipt_at;  /* by the node's `polls` */
    bool converses;                /* receipts have been coming promptly */
    bool wide;
    soft_filler filler;
    fvi_list in_busy, in_owner, in_peer;

    uint64_t acked_at_sweep;
    int64_t silent_since, remind_at; /* 0 until a sweep has seen it wait */
    int64_t fail_at;                 /* 0 until it has found the peer gone */
    const char *lost;                /* why the peer is gone */
    soft_rx_lane *twin;              /* the other end, if it is ours and so shares the mapping */
    int fd;                          /* the lane's, until the peer has it */
    soft_terms terms;
    soft_flight flights[SOFT_SLOTS];
} soft_tx_lane;

/* With no peer, the lane is lost from the start. NULL with errno set. */
soft_tx_lane *fvi_soft_open_tx(soft_node *node, soft_peer *peer, const soft_terms *terms);
void fvi_soft_close_tx(soft_tx_lane *out);
void fvi_soft_lose_tx(soft_tx_lane *out, const char *why);
void fvi_soft_rest_tx(soft_tx_lane *out);

/* Sets the lane's bit in the peer's doorbell, and wakes the peer if it sleeps. */
void fvi_soft_ring(soft_tx_lane *out);

/* Reminds a silent peer, and loses one that stays silent for too long. */
void fvi_soft_watch_tx(soft_tx_lane *out, int64_t now);

/* Sets an RC lane aside whose peer is gone, and gives true, until it is time to fail it. */
bool fvi_soft_delay_failure(soft_tx_lane *out);

/* Has the failing lanes whose time has come looked at again. Returns the next deadline. */
int64_t fvi_soft_watch_failing(soft_node *node, int64_t now);

/* Sends the greeting and the offers of lanes that have not gone yet. */
void fvi_soft_flush_peer(soft_peer *peer);

/* Lets the lane use all of its bulk ring, if both ends can afford that. */
bool fvi_soft_widen(soft_tx_lane *out);

static inline bool soft_is_dead(const soft_tx_lane *out)
{
    return !out->peer ||
           atomic_load_explicit(&out->lane->attention, memory_order_relaxed) == SOFT_GONE;
}

/* Whether a look at `done` would most likely just take its cache line from the peer. */
static inline bool soft_expects_receipt(const soft_tx_lane *out, uint32_t polls)
{
    return out->converses && polls - out->sent_at < SOFT_POLLS_FOR_REPLY;
}

static inline bool soft_has_answer(const soft_tx_lane *out)
{
    return atomic_load_explicit(&out->lane->done, memory_order_relaxed) != out->acked ||
           atomic_load_explicit(&out->lane->refusal, memory_order_relaxed) || !out->peer;
}

/* How long a card would keep retrying a packet that gets no answer. */
static inline int64_t soft_retry_time(uint8_t timeout, uint8_t retry_cnt)
{
    return timeout ? (INT64_C(4096) << timeout % 32) * (retry_cnt + 1) : -1;
}

#endif
