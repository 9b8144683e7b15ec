/* The two ends of a lane: the requester's outlet and the responder's inlet. */
#ifndef FVI_SOFT_LANE_H
#define FVI_SOFT_LANE_H

#include <sys/mman.h>

#include "soft/copy.h"
#include "soft/engine.h"

enum { SOFT_GROUP = 16 }; /* slots whose cache lines travel together, in a stream */

/* What the requester remembers of a packet, since the slot is not to be trusted. */
typedef struct soft_flight {
    uint32_t bulk_end;
    uint32_t returns; /* bytes that the responder puts there, or 0 */
    uint32_t request, offset;
} soft_flight;

typedef struct soft_outlet {
    soft_lane *lane;
    soft_link *link; /* NULL once the peer is lost */
    soft_qp *qp;
    uint64_t next, acked;          /* packet indexes */
    uint64_t announced;            /* `next` when the doorbell was last rung */
    uint32_t bulk_head, bulk_tail; /* they count up, and wrap */
    uint32_t returning;            /* packets in flight that bring data back */
    uint32_t sent_at;              /* the engine's `polls` at that time */
    bool converses;                /* receipts have been coming promptly */
    bool wide;
    soft_filler filler;
    fvi_list in_busy, in_qp, in_link;

    uint64_t acked_at_sweep;
    int64_t silent_since, remind_at; /* 0 until a sweep has seen it wait */
    int64_t stranded_until;          /* 0 until it has found the peer gone */
    const char *lost;                /* why the link is gone */
    soft_inlet *twin;                /* the other end, if it is ours and so shares the mapping */
    int fd;                          /* the lane's, until the peer has it */
    soft_terms terms;
    soft_flight flights[SOFT_SLOTS];
} soft_outlet;

typedef enum soft_hold {
    SOFT_HOLD_NONE,
    SOFT_HOLD_DEAF, /* a card would drop the packet, and the requester would retry */
    SOFT_HOLD_RNR,  /* no receive is posted */
} soft_hold;

struct soft_inlet {
    soft_lane *lane;
    soft_link *link; /* NULL once the peer is lost */
    soft_qp *qp;
    soft_cursor cursor;
    uint32_t psn;
    soft_hold hold;
    bool hot, wide;
    uint32_t streak;    /* short packets in a row that followed another */
    uint32_t served_at; /* the engine's `polls` */
    uint32_t rest;      /* polls from then on that leave it alone */
    soft_terms terms;
    soft_filler filler;
    fvi_list in_due, in_bell, in_qp, in_link, in_held, in_starved;

    int64_t give_up_at; /* of the hold */
    uint64_t index_at_sweep;
    int64_t active_at;
    soft_outlet *twin;
};

/* outlet.c */

/* Succeeds even if there is no such peer: the lane is then lost. NULL with errno and qp->halted
 * set. */
soft_outlet *fvi_soft_open_outlet(soft_qp *qp, uint32_t to_qp);
/* An unreliable QP's lane to `to_qp`, which it opens if need be. It may free the QP's dead ones. */
soft_outlet *fvi_soft_find_outlet(soft_qp *qp, uint32_t to_qp);
void fvi_soft_close_outlet(soft_outlet *out);
void fvi_soft_lose_outlet(soft_outlet *out, const char *why);
void fvi_soft_rest_outlet(soft_outlet *out);

/* Sets the lane's bit in the peer's doorbell, and wakes the peer if it sleeps. */
void fvi_soft_ring(soft_outlet *out);

/* Reminds a silent peer, and loses one that stays silent for too long. */
void fvi_soft_watch_outlet(soft_outlet *out, int64_t now);

/* Sets an RC lane aside whose peer is gone, and gives true, until it is time to fail it. */
bool fvi_soft_strand_outlet(soft_outlet *out);

/* Has the stranded lanes whose time has come looked at again. Returns the next deadline. */
int64_t fvi_soft_watch_stranded(soft_engine *engine, int64_t now);

/* inlet.c */

/* Takes over the mapping, unless it returns NULL: there is no such QP, or no memory. */
soft_inlet *fvi_soft_open_inlet(soft_link *link, const soft_terms *terms, soft_lane *lane);

/* Fails the packet at the cursor, now or whenever it comes, and frees the inlet. */
void fvi_soft_close_inlet(soft_inlet *in, uint32_t status, const char *why);

/* Has the inlet served in the next round of progress. */
void fvi_soft_queue_inlet(soft_inlet *in);

/* Runs a bounded number of packets. Either may free this inlet, but no other. The second is for
 * when the reason may be another than a packet: it also notices that the lane has closed. */
void fvi_soft_serve(soft_inlet *in);
void fvi_soft_visit(soft_inlet *in);

/* Ends holds that have lasted too long, and stops polling quiet lanes. Returns the next deadline.
 */
int64_t fvi_soft_watch_inlets(soft_engine *engine, int64_t now);

/* responder.c */

/* What became of a packet. With neither a hold nor a refusal, it is done with. */
typedef struct soft_verdict {
    soft_hold hold;
    uint32_t refusal; /* the requester's status */
} soft_verdict;

/* Fills in `why` for a refusal, and for a hold. */
soft_verdict fvi_soft_respond(soft_inlet *in, const soft_decoded *decoded, soft_reason *why);

/* What running some packets has shown. All but the count is from the last of them. */
typedef struct soft_run {
    uint32_t count;
    bool follows;
    soft_receipt receipt;
} soft_run;

/* A short cut past decoding and responding, for RC sends that fit in their slots. It stops at
 * packet `end`, after a lone one, and before any that is of another kind or might wait or fail. */
soft_run fvi_soft_run_short_sends(soft_inlet *in, uint64_t end);

/* requester.c */

/* Takes acknowledgements, completes requests and sends more. It may free any outlet of that QP. */
void fvi_soft_reap(soft_outlet *out);

/* Takes the receipt on a packet from the QP's peer. It may free the QP's outlet. */
void fvi_soft_take_receipt(soft_qp *qp, soft_receipt receipt);

enum { SOFT_POLLS_FOR_REPLY = 64 };

/* Whether to let a stream's sender get ahead. A look at the slot that it is about to fill would
 * stall it for a cache line's round trip, at every packet. */
static inline bool soft_trails_stream(const soft_inlet *in, uint32_t polls)
{
    return polls - in->served_at < in->rest;
}

/* Whether a look at `done` would most likely just take its cache line from the peer. */
static inline bool soft_expects_receipt(const soft_outlet *out, uint32_t polls)
{
    return out->converses && polls - out->sent_at < SOFT_POLLS_FOR_REPLY;
}

static inline bool soft_has_answer(const soft_outlet *out)
{
    return atomic_load_explicit(&out->lane->done, memory_order_relaxed) != out->acked ||
           atomic_load_explicit(&out->lane->refusal, memory_order_relaxed) || !out->link;
}

/* Takes the page faults of the slots now, and not during the lane's first lap. */
static inline void soft_prefault(soft_lane *lane)
{
    enum { POPULATE_WRITE = 23 }; /* from Linux 5.14 on */

    madvise(lane, offsetof(soft_lane, bulk), POPULATE_WRITE);
}

/* How long a card would keep retrying a packet that gets no answer. */
static inline int64_t soft_retry_time(uint8_t timeout, uint8_t retry_cnt)
{
    return timeout ? (INT64_C(4096) << timeout % 32) * (retry_cnt + 1) : -1;
}

/* How far a message moves the PSN. */
static inline uint32_t soft_next_psn(uint32_t psn, uint32_t length, uint32_t mtu)
{
    return (psn + (length ? ((length - 1) >> (7 + mtu)) + 1 : 1)) & 0xffffff;
}

#endif
