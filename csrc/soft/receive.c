/* Receive queues, of a QP or shared. */
#include <stdlib.h>

#include "soft/queues.h"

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

void fvi_soft_offer_receive(soft_receive_queue *rq)
{
    if (rq->head != rq->tail && !fvi_list_is_empty(&rq->starved))
        fvi_soft_queue_inlet(FVI_CONTAINER_OF(rq->starved.next, soft_inlet, in_starved));
}

static void feed(soft_engine *engine, soft_receive_queue *rq)
{
    fvi_soft_offer_receive(rq);
    if (atomic_load_explicit(&engine->bell->state, memory_order_relaxed) != SOFT_BELL_POLLED)
        fvi_soft_catch_up(engine);
}

static inline int post_list(soft_engine *engine, soft_receive_queue *rq, fv_recv_wr **wr)
{
    int error = 0;

    /* A card would have dropped what came before this receive. */
    if (FVI_UNLIKELY(rq->unreliable) && rq->head == rq->tail)
        fvi_soft_catch_up(engine);
    while (*wr && !(error = enqueue(rq, *wr)))
        *wr = (*wr)->next;
    if (FVI_UNLIKELY(!fvi_list_is_empty(&rq->starved)))
        feed(engine, rq);
    return error;
}

static inline int post_on_qp(soft_qp *qp, fv_recv_wr **wr)
{
    int error;

    if (FVI_UNLIKELY(qp->rq != &qp->own_rq))
        return soft_fail(EINVAL, "QP %#x takes its receives from an SRQ", soft_qp_num(qp));
    if (FVI_UNLIKELY(qp->state == FV_QPS_RESET))
        return soft_fail(EINVAL, "QP %#x is in RESET, and receives need INIT", soft_qp_num(qp));
    error = post_list(qp->engine, qp->rq, wr);
    if (FVI_UNLIKELY(qp->state == FV_QPS_ERR))
        fvi_soft_flush_receives(qp);
    return error;
}

int fvi_soft_post_recv(fv_qp *handle, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    soft_qp *qp = (soft_qp *)handle;
    int error = ECHILD;

    if (soft_enter(qp->engine)) {
        error = post_on_qp(qp, &wr);
        soft_leave(qp->engine);
    }
    if (FVI_UNLIKELY(error) && bad_wr)
        *bad_wr = wr;
    return error;
}

int fvi_soft_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    soft_engine *engine = soft_engine_of(srq->context);
    int error = ECHILD;

    if (soft_enter(engine)) {
        error = post_list(engine, &((soft_srq *)srq)->queue, &wr);
        soft_leave(engine);
    }
    if (FVI_UNLIKELY(error) && bad_wr)
        *bad_wr = wr;
    return error;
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

    if (qp->has_taken)
        fvi_soft_fail_receive(qp, qp->taken->wr_id, FV_WC_WR_FLUSH_ERR);
    qp->has_taken = false;
    while (rq->head != rq->tail)
        fvi_soft_fail_receive(qp, soft_receive_at(rq, rq->head++)->wr_id, FV_WC_WR_FLUSH_ERR);
}
