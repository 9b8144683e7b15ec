/* Receive queues, of a QP or shared. */
#include <stdlib.h>

#include "soft/verbs/verbs.h"

int fvi_soft_init_receive_queue(soft_receive_queue *rq, const fv_pd *pd, uint32_t max_wr,
                                uint32_t max_sge)
{
    *rq = (soft_receive_queue){.stride = sizeof(soft_receive) + max_sge * sizeof(fv_sge),
                               .mask = soft_ring_mask(max_wr),
                               .max_wr = max_wr,
                               .max_sge = max_sge,
                               .pd = pd};
    fvi_list_init(&rq->starved);
    return (rq->ring = calloc((size_t)rq->mask + 1, rq->stride)) ? 0 : ENOMEM;
}

static inline int enqueue(soft_receive_queue *rq, const fv_recv_wr *wr)
{
    soft_receive *receive = soft_receive_at(rq, rq->tail);

    if (FVI_UNLIKELY((uint32_t)wr->num_sge > rq->max_sge))
        return soft_fail(EINVAL, "the receive has too many SGEs: %d, and its queue takes %u",
                         wr->num_sge, rq->max_sge);
    if (FVI_UNLIKELY(rq->tail - rq->head >= rq->max_wr))
        return soft_fail(ENOMEM, "the receive queue is full, with %u requests", rq->max_wr);
    for (int i = 0; i < wr->num_sge; i++)
        receive->entries[i] = wr->sg_list[i];
    receive->wr_id = wr->wr_id;
    receive->count = (uint32_t)wr->num_sge;
    rq->tail++;
    return 0;
}

static void feed(soft_nic *nic, soft_receive_queue *rq)
{
    fvi_soft_offer_receive(rq);
    if (atomic_load_explicit(&nic->node.doorbell->state, memory_order_relaxed) !=
        SOFT_DOORBELL_POLLED)
        fvi_soft_catch_up(nic);
}

static inline int post_list(soft_nic *nic, soft_receive_queue *rq, fv_recv_wr **wr)
{
    int error = 0;

    /* A card would have dropped what came before this receive. */
    if (FVI_UNLIKELY(rq->unreliable) && rq->head == rq->tail)
        fvi_soft_catch_up(nic);
    while (*wr && !(error = enqueue(rq, *wr)))
        *wr = (*wr)->next;
    if (FVI_UNLIKELY(!fvi_list_is_empty(&rq->starved)))
        feed(nic, rq);
    return error;
}

static inline int post_on_qp(soft_qp *qp, fv_recv_wr **wr)
{
    int error;

    if (FVI_UNLIKELY(qp->rq != &qp->own_rq))
        return soft_fail(EINVAL, "QP %#x takes its receives from an SRQ", soft_qp_num(qp));
    if (FVI_UNLIKELY(qp->state == FV_QPS_RESET))
        return soft_fail(EINVAL, "QP %#x is in RESET, and receives need INIT", soft_qp_num(qp));
    error = post_list(qp->nic, qp->rq, wr);
    if (FVI_UNLIKELY(qp->state == FV_QPS_ERR))
        fvi_soft_flush_receives(qp);
    return error;
}

int fvi_soft_post_recv(fv_qp *handle, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    soft_qp *qp = (soft_qp *)handle;
    int error = ECHILD;

    if (soft_enter(qp->nic)) {
        error = post_on_qp(qp, &wr);
        soft_leave(qp->nic);
    }
    if (FVI_UNLIKELY(error) && bad_wr)
        *bad_wr = wr;
    return error;
}

int fvi_soft_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    soft_nic *nic = soft_nic_of(srq->context);
    int error = ECHILD;

    if (soft_enter(nic)) {
        error = post_list(nic, &((soft_srq *)srq)->queue, &wr);
        soft_leave(nic);
    }
    if (FVI_UNLIKELY(error) && bad_wr)
        *bad_wr = wr;
    return error;
}
