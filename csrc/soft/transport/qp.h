/* Queue pairs: their queues, their lanes, and how they fail. */
#ifndef FVI_SOFT_TRANSPORT_QP_H
#define FVI_SOFT_TRANSPORT_QP_H

#include "soft/shm/group.h"
#include "soft/transport/cq.h"
#include "soft/transport/memory.h"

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
    fvi_list starved;    /* rx lanes that wait for a receive */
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

/* The group that a QP last sent to. */
typedef struct soft_fanout {
    fv_gid group;
    soft_members members;
    uint32_t sent; /* members that have the request under way */
    int64_t listed_at;
} soft_fanout;

typedef struct soft_builder soft_builder;

struct soft_qp {
    fv_qp_ex native;
    soft_nic *nic;
    uint32_t state; /* the native field is only what the program last saw */
    soft_send_queue sq;
    soft_tx_lane *tx;              /* the one last used */
    soft_receive_queue *rq;        /* its own, or the SRQ's */
    const soft_rx_lane *receiving; /* the lane whose message is under way */
    soft_receive *taken;           /* a copy of that message's receive */
    soft_receipt receipt;          /* for the last packet that it ran */
    bool has_taken, signals_all, heard_peer;
    fv_qp_attr attr;

    soft_receive_queue own_rq;
    fvi_list tx_lanes, rx_lanes, windows, groups;
    soft_fanout fanout;
    fvi_list in_awaiting_port;
    int64_t port_deadline;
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

/* How far a message moves the PSN. */
static inline uint32_t soft_next_psn(uint32_t psn, uint32_t length, uint32_t mtu)
{
    return (psn + (length ? ((length - 1) >> (7 + mtu)) + 1 : 1)) & 0xffffff;
}

/* Finishes the oldest request. */
static FVI_INLINE void soft_complete(soft_qp *qp, uint32_t status)
{
    static const uint8_t opcodes[] = {
        [SOFT_OP_SEND] = FV_WC_SEND,
        [SOFT_OP_WRITE] = FV_WC_RDMA_WRITE,
        [SOFT_OP_READ] = FV_WC_RDMA_READ,
        [SOFT_OP_COMPARE_SWAP] = FV_WC_COMP_SWAP,
        [SOFT_OP_FETCH_ADD] = FV_WC_FETCH_ADD,
        [SOFT_OP_BIND] = FV_WC_BIND_MW,
        [SOFT_OP_INVALIDATE] = FV_WC_LOCAL_INV,
    };

    const soft_request *request = soft_request_at(&qp->sq, qp->sq.finished++);
    soft_cq *cq = soft_send_cq(qp);
    soft_completion *entry;

    if ((!request->signaled && !status) || !(entry = soft_cq_reserve(cq)))
        return;
    *entry = (soft_completion){.wc = {.wr_id = request->wr_id,
                                      .status = status,
                                      .opcode = opcodes[request->op],
                                      .byte_len = request->length,
                                      .qp_num = soft_qp_num(qp)},
                               .sender = qp,
                               .releases = qp->sq.finished};
    soft_cq_publish(cq);
}

/* The QP that owns either end of a lane. */
#define soft_qp_of(lane) ((soft_qp *)(lane)->owner)

/* Succeeds even if there is no such peer: the lane is then lost. NULL with errno and qp->halted
 * set. */
soft_tx_lane *fvi_soft_open_lane(soft_qp *qp, uint32_t to_qp);

/* An unreliable QP's lane to `to_qp`, which it opens if need be. It may free the QP's dead ones. */
soft_tx_lane *fvi_soft_find_lane(soft_qp *qp, uint32_t to_qp);
void fvi_soft_close_lane(soft_tx_lane *out);

void fvi_soft_flush_sends(soft_qp *qp);
void fvi_soft_fail_receive(soft_qp *qp, uint64_t wr_id, uint32_t status);
void fvi_soft_flush_receives(soft_qp *qp);

/* Lets the lane that has waited longest try again. When it stops waiting, it calls this in turn. */
void fvi_soft_offer_receive(soft_receive_queue *rq);

/* Moves the QP to ERR and flushes it. It frees the QP's tx lanes, but no lane. */
void fvi_soft_stop_qp(soft_qp *qp);

/* Keeps the first reason for fv_soft_explain(), and traces each. */
FVI_COLD FVI_PRINTF(2, 3) void fvi_soft_blame(soft_qp *qp, const char *format, ...);

/* Has its held packets judged again, since the QP has changed. */
void fvi_soft_review_holds(soft_qp *qp);

/* Drops all work without completions. */
void fvi_soft_reset_qp(soft_qp *qp);

#endif
