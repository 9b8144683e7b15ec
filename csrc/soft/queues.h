/* Completion queues, receive queues and queue pairs. */
#ifndef FVI_SOFT_QUEUES_H
#define FVI_SOFT_QUEUES_H

#include "soft/memory.h"

typedef struct soft_completion {
    fv_wc wc;
    soft_qp *sender;   /* whose send queue gets its room back when this is polled */
    uint32_t releases; /* up to this request */
    bool solicited;
} soft_completion;

typedef enum soft_arming { SOFT_UNARMED, SOFT_ARMED_SOLICITED, SOFT_ARMED } soft_arming;

struct soft_cq {
    fv_cq_ex native;
    soft_engine *engine;
    soft_completion *entries;
    uint32_t mask;
    uint32_t head, visible, tail; /* those from `visible` on are being delayed */
    soft_arming arming;
    bool overrun;

    unsigned users, notices;
    soft_tally tally;
    fvi_list in_channel, in_delaying;
    soft_member member;
    fv_wc current; /* of an extended poll */
};

typedef struct soft_receive {
    uint64_t wr_id;
    uint32_t count;
    fv_sge entries[];
} soft_receive;

typedef struct soft_receive_queue {
    unsigned char *ring;
    uint32_t stride, mask;
    uint32_t head, tail;
    uint32_t max_wr, max_sge;
    const fv_pd *pd;
    unsigned unreliable; /* QPs that take from it, and drop what finds it empty */
    fvi_list starved;    /* inlets that wait for a receive */
} soft_receive_queue;

typedef struct soft_srq {
    fv_srq native;
    soft_receive_queue queue;
    uint32_t limit;
    unsigned users;
    soft_tally tally;
    soft_member member;
} soft_srq;

typedef struct soft_request {
    uint64_t wr_id;
    uint64_t end; /* the lane's index after its last packet; 0 if it awaits no acknowledgement */
    soft_target target;
    uint64_t compare, swap;
    uint32_t length, key, imm, to_qp;
    uint8_t op, flags; /* of its packets */
    uint8_t count;     /* of `entries` */
    uint8_t status;    /* what it will fail with when its turn comes, or 0 */
    bool signaled, fenced, is_inline;
    bool spared;      /* an unreliable request that is not to be dropped */
    const char *flaw; /* the reason for a status that it had from the start */
    fv_sge entries[]; /* or the inline data, or a soft_bind */
} soft_request;

/* The counters only rise: released <= finished <= sent <= posted. */
typedef struct soft_send_queue {
    unsigned char *ring;
    uint32_t stride, mask;
    uint32_t origin; /* the request at the start of the ring; it moves up whenever that is empty */
    uint32_t posted, sent, finished;
    uint32_t released; /* as on a card, room comes back only when a completion is polled */
    uint32_t offset;   /* bytes sent of request number `sent` */
    uint32_t reads;    /* reads and atomics in flight */
} soft_send_queue;

typedef struct soft_builder soft_builder;

struct soft_qp {
    fv_qp_ex native;
    soft_engine *engine;
    uint32_t state; /* the native field is only what the program last saw */
    soft_send_queue sq;
    soft_outlet *outlet;         /* the one last used */
    soft_receive_queue *rq;      /* its own, or the SRQ's */
    const soft_inlet *receiving; /* the lane whose message is under way */
    soft_receive *taken;         /* a copy of that message's receive */
    soft_receipt receipt;        /* for the last packet that it ran */
    bool has_taken, signals_all, heard_peer;
    fv_qp_attr attr;

    soft_receive_queue own_rq;
    fvi_list outlets, inlets, windows;
    fvi_list in_grounded;
    int64_t grounded_until;
    uint64_t send_ops, lanes_made;
    soft_builder *builder;
    soft_tally tally;
    soft_member member;
    soft_reason halted; /* why request number `sq.sent` has a status */
    char failure[2 * sizeof(soft_reason)];
};

static inline soft_cq *soft_send_cq(const soft_qp *qp)
{
    return (soft_cq *)qp->native.qp_base.send_cq;
}

static inline soft_cq *soft_recv_cq(const soft_qp *qp)
{
    return (soft_cq *)qp->native.qp_base.recv_cq;
}

static inline uint32_t soft_qp_num(const soft_qp *qp)
{
    return qp->native.qp_base.qp_num;
}

static inline uint32_t soft_qp_type(const soft_qp *qp)
{
    return qp->native.qp_base.qp_type;
}

static inline soft_request *soft_request_at(const soft_send_queue *sq, uint32_t index)
{
    return (soft_request *)(void *)(sq->ring +
                                    (size_t)((index - sq->origin) & sq->mask) * sq->stride);
}

static inline soft_receive *soft_receive_at(const soft_receive_queue *rq, uint32_t index)
{
    return (soft_receive *)(void *)(rq->ring + (size_t)(index & rq->mask) * rq->stride);
}

/* cq.c */

fv_cq *fvi_soft_create_cq(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                          int comp_vector);
int fvi_soft_resize_cq(fv_cq *handle, int cqe);
int fvi_soft_destroy_cq(fv_cq *handle);
int fvi_soft_poll_cq(fv_cq *handle, int count, fv_wc *wc);
int fvi_soft_req_notify_cq(fv_cq *handle, int solicited_only);

FVI_COLD void fvi_soft_overrun(soft_cq *cq);
FVI_COLD void fvi_soft_delay(soft_cq *cq);

/* Shows the delayed completions that are due, and returns when the next one is. */
int64_t fvi_soft_watch_cqs(soft_engine *engine, int64_t now);

/* Removes a QP's completions, as cards do when it is reset or destroyed. */
void fvi_soft_purge(soft_cq *cq, uint32_t qp_num);

static inline bool soft_cq_has_room(const soft_cq *cq)
{
    return cq->tail - cq->head < (uint32_t)cq->native.cq_base.cqe && !cq->overrun;
}

/* A place for the next completion, to fill and then publish. NULL if the CQ has overrun. */
static inline soft_completion *soft_cq_reserve(soft_cq *cq)
{
    if (FVI_LIKELY(soft_cq_has_room(cq)))
        return &cq->entries[cq->tail & cq->mask];
    fvi_soft_overrun(cq);
    return NULL;
}

static inline void soft_cq_show_next(soft_cq *cq)
{
    const soft_completion *entry = &cq->entries[cq->visible++ & cq->mask];

    if (cq->arming && (cq->arming == SOFT_ARMED || entry->solicited || entry->wc.status))
        fvi_soft_notify(cq);
}

static inline void soft_cq_publish(soft_cq *cq)
{
    if (FVI_UNLIKELY(cq->tail++ != cq->visible || cq->engine->faults.wanted.delay_ns))
        fvi_soft_delay(cq);
    else
        soft_cq_show_next(cq);
}

/* cq_ex.c */

fv_cq_ex *fvi_soft_create_cq_ex(fv_context *context, fv_cq_init_attr_ex *attr);

/* receive.c */

/* Returns 0 or ENOMEM. */
int fvi_soft_init_receive_queue(soft_receive_queue *rq, const fv_pd *pd, uint32_t max_wr,
                                uint32_t max_sge);
int fvi_soft_post_recv(fv_qp *handle, fv_recv_wr *wr, fv_recv_wr **bad_wr);
int fvi_soft_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr);
void fvi_soft_fail_receive(soft_qp *qp, uint64_t wr_id, uint32_t status);
void fvi_soft_flush_receives(soft_qp *qp);

/* Lets the lane that has waited longest try again. When it stops waiting, it calls this in turn. */
void fvi_soft_offer_receive(soft_receive_queue *rq);

/* srq.c */

fv_srq *fvi_soft_create_srq(fv_pd *pd, fv_srq_init_attr *init);
fv_srq *fvi_soft_create_srq_ex(fv_context *context, fv_srq_init_attr_ex *init);
int fvi_soft_modify_srq(fv_srq *srq, fv_srq_attr *attr, int mask);
int fvi_soft_query_srq(fv_srq *handle, fv_srq_attr *attr);
int fvi_soft_destroy_srq(fv_srq *handle);

/* qp.c */

fv_qp *fvi_soft_create_qp(fv_pd *pd, fv_qp_init *init);
fv_qp *fvi_soft_create_qp_ex(fv_context *context, fv_qp_init *init);
int fvi_soft_query_qp(fv_qp *handle, fv_qp_attr *attr, int mask, fv_qp_init *init);
int fvi_soft_destroy_qp(fv_qp *handle);

/* Moves the QP to ERR and flushes it. It frees the QP's outlets, but no inlet. */
void fvi_soft_stop_qp(soft_qp *qp);

/* Keeps the first reason for fv_soft_explain(), and traces each. */
FVI_COLD FVI_PRINTF(2, 3) void fvi_soft_blame(soft_qp *qp, const char *format, ...);

/* Has its held packets judged again, since the QP has changed. */
void fvi_soft_review_holds(soft_qp *qp);

/* Drops all work without completions. */
void fvi_soft_reset_qp(soft_qp *qp);

/* modify.c */

int fvi_soft_modify_qp(fv_qp *handle, fv_qp_attr *attr, int mask);

/* send.c */

int fvi_soft_post_send(fv_qp *handle, fv_send_wr *wr, fv_send_wr **bad_wr);
int fvi_soft_bind_mw(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind);

/* Posts all of an array or none of it. Takes the lock itself. */
int fvi_soft_post_batch(soft_qp *qp, const fv_send_wr *batch, uint32_t count);

/* The FV_QP_EX_WITH_ bits that a transport has. */
uint64_t fvi_soft_send_ops(uint32_t qp_type);

/* requester.c */

/* Sends what the state, the fences and the lane allow, and completes what is finished. */
void fvi_soft_transmit(soft_qp *qp);
void fvi_soft_flush_sends(soft_qp *qp);

/* Fails QPs that have waited out their retries on a port that is down. Returns the next deadline.
 */
int64_t fvi_soft_watch_grounded(soft_engine *engine, int64_t now);

/* builder.c */

/* Gives the QP the wr_* operations. Returns 0 or ENOMEM. */
int fvi_soft_init_builder(soft_qp *qp);
void fvi_soft_free_builder(soft_builder *builder);
fv_qp_ex *fvi_soft_qp_to_qp_ex(fv_qp *qp);

#endif
