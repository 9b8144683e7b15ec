#include "soft/transport/qp.h"

#include <stdarg.h>
#include <stdio.h>

#include "soft/shm/peer.h"

static soft_terms terms_for(soft_qp *qp, uint32_t to_qp)
{
    return (soft_terms){.lane_id = qp->lanes_made++,
                        .from_qp = soft_qp_num(qp),
                        .to_qp = to_qp,
                        .qp_type = soft_qp_type(qp),
                        .psn = qp->attr.sq_psn,
                        .mtu = qp->attr.path_mtu,
                        .timeout = qp->attr.timeout,
                        .retry_cnt = qp->attr.retry_cnt,
                        .rnr_retry = qp->attr.rnr_retry};
}

static soft_tx_lane *fail_to_open(soft_qp *qp, uint32_t to_qp, int error)
{
    qp->halted =
        fvi_soft_reason("there is no way to QP %#x: %s%s", to_qp, fvi_errno_text(error).text,
                        error == EMFILE ? "; raise the limit with `ulimit -n`" : "");
    errno = error;
    return NULL;
}

soft_tx_lane *fvi_soft_open_lane(soft_qp *qp, uint32_t to_qp)
{
    soft_node *node = &qp->nic->node;
    soft_terms terms = terms_for(qp, to_qp);
    soft_peer *peer;
    int error = fvi_soft_reach(node, to_qp >> SOFT_INDEX_BITS, &peer);
    soft_tx_lane *out;

    if (error && error != ECONNREFUSED && error != EPERM)
        return fail_to_open(qp, to_qp, error);
    if (!(out = fvi_soft_open_tx(node, error ? NULL : peer, &terms)))
        return fail_to_open(qp, to_qp, errno);
    out->owner = qp;
    fvi_list_append(&qp->tx_lanes, &out->in_owner);
    return out;
}

void fvi_soft_close_lane(soft_tx_lane *out)
{
    if (soft_qp_of(out)->tx == out)
        soft_qp_of(out)->tx = NULL;
    fvi_soft_close_tx(out);
}

soft_tx_lane *fvi_soft_find_lane(soft_qp *qp, uint32_t to_qp)
{
    FVI_LIST_FOR_EACH (node, &qp->tx_lanes) {
        soft_tx_lane *out = FVI_CONTAINER_OF(node, soft_tx_lane, in_owner);

        if (out->terms.to_qp == to_qp && out->peer)
            return out;
    }
    FVI_LIST_FOR_EACH (node, &qp->tx_lanes) {
        soft_tx_lane *out = FVI_CONTAINER_OF(node, soft_tx_lane, in_owner);

        if (soft_is_dead(out))
            fvi_soft_close_lane(out);
    }
    return fvi_soft_open_lane(qp, to_qp);
}

/* A device that has failed flushes nothing. */
static bool is_silent(const soft_qp *qp)
{
    return soft_context_of(qp->native.qp_base.context)->has_failed;
}

void fvi_soft_flush_sends(soft_qp *qp)
{
    soft_send_queue *sq = &qp->sq;

    if (is_silent(qp))
        return;
    while (sq->finished != sq->posted)
        soft_complete(qp, FV_WC_WR_FLUSH_ERR);
    sq->sent = sq->posted;
    sq->offset = sq->reads = 0;
}

void fvi_soft_offer_receive(soft_receive_queue *rq)
{
    if (rq->head != rq->tail && !fvi_list_is_empty(&rq->starved))
        fvi_soft_queue_rx(FVI_CONTAINER_OF(rq->starved.next, soft_rx_lane, in_starved));
}

void fvi_soft_fail_receive(soft_qp *qp, uint64_t wr_id, uint32_t status)
{
    soft_completion *entry = soft_cq_reserve(soft_recv_cq(qp));

    if (!entry)
        return;
    *entry = (soft_completion){
        .wc = {.wr_id = wr_id, .status = status, .opcode = FV_WC_RECV, .qp_num = soft_qp_num(qp)}};
    soft_cq_publish(soft_recv_cq(qp));
}

void fvi_soft_flush_receives(soft_qp *qp)
{
    soft_receive_queue *rq = &qp->own_rq;

    if (is_silent(qp))
        return;
    if (qp->has_taken)
        fvi_soft_fail_receive(qp, qp->taken->wr_id, FV_WC_WR_FLUSH_ERR);
    qp->has_taken = false;
    while (rq->head != rq->tail)
        fvi_soft_fail_receive(qp, soft_receive_at(rq, rq->head++)->wr_id, FV_WC_WR_FLUSH_ERR);
}

void fvi_soft_blame(soft_qp *qp, const char *format, ...)
{
    char text[sizeof qp->failure];
    va_list values;

    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (!qp->failure[0])
        memcpy(qp->failure, text, strlen(text) + 1);
    fvi_soft_trace("QP %#x: %s", soft_qp_num(qp), text);
}

void fvi_soft_review_holds(soft_qp *qp)
{
    FVI_LIST_FOR_EACH (node, &qp->rx_lanes) {
        soft_rx_lane *in = FVI_CONTAINER_OF(node, soft_rx_lane, in_owner);

        if (in->hold) {
            fvi_soft_queue_rx(in);
            soft_wake(&qp->nic->node.self);
        }
    }
}

static void leave_lanes(soft_qp *qp)
{
    FVI_LIST_FOR_EACH (node, &qp->tx_lanes)
        fvi_soft_close_lane(FVI_CONTAINER_OF(node, soft_tx_lane, in_owner));
    fvi_list_remove(&qp->in_awaiting_port);
    qp->receiving = NULL;
    qp->fanout.sent = 0;
    qp->attr.sq_draining = 0;
    fvi_soft_review_holds(qp);
}

void fvi_soft_stop_qp(soft_qp *qp)
{
    if (qp->state == FV_QPS_ERR)
        return;
    qp->state = FV_QPS_ERR;
    leave_lanes(qp);
    fvi_soft_flush_sends(qp);
    fvi_soft_flush_receives(qp);
    if (qp->native.qp_base.srq && !is_silent(qp))
        fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_QP_LAST_WQE_REACHED, qp);
}

void fvi_soft_reset_qp(soft_qp *qp)
{
    soft_send_queue *sq = &qp->sq;

    qp->state = FV_QPS_RESET;
    leave_lanes(qp);
    fvi_soft_purge(soft_send_cq(qp), soft_qp_num(qp));
    fvi_soft_purge(soft_recv_cq(qp), soft_qp_num(qp));
    sq->released = sq->finished = sq->sent = sq->posted;
    sq->offset = sq->reads = 0;
    qp->own_rq.head = qp->own_rq.tail;
    qp->has_taken = qp->heard_peer = false;
    qp->receipt = (soft_receipt){0};
    qp->failure[0] = '\0';
}
