/* Shared receive queues. */
#include <stdlib.h>

#include "soft/verbs/verbs.h"

static int check_depth(uint32_t max_wr)
{
    if (!max_wr || max_wr > SOFT_MAX_SRQ_WR)
        return soft_fail(EINVAL, "an SRQ holds from 1 to %d receives, not %u", SOFT_MAX_SRQ_WR,
                         max_wr);
    return 0;
}

static int make_queue(soft_receive_queue *queue, const fv_pd *pd, uint32_t max_wr, uint32_t max_sge)
{
    if (fvi_soft_init_receive_queue(queue, pd, max_wr, max_sge))
        return soft_fail(ENOMEM, "there is no memory for an SRQ of %u receives", max_wr);
    return 0;
}

fv_srq *fvi_soft_create_srq(fv_pd *pd, fv_srq_init_attr *init)
{
    fv_srq_attr *attr = &init->attr;
    soft_srq *srq;

    if (check_depth(attr->max_wr))
        return NULL;
    if (attr->max_sge > SOFT_MAX_SGE)
        return soft_fail_null(EINVAL, "a receive has at most %d SGEs, not %u", SOFT_MAX_SGE,
                              attr->max_sge);
    attr->max_sge = FVI_MAX(attr->max_sge, 1U);
    if (!(srq = fvi_soft_begin_object(pd->context, sizeof *srq, "an SRQ")))
        return NULL;
    if (make_queue(&srq->queue, pd, attr->max_wr, attr->max_sge)) {
        free(srq);
        srq = NULL;
    } else {
        srq->native = (fv_srq){.context = pd->context,
                               .srq_context = init->srq_context,
                               .pd = pd,
                               .handle = soft_enrol(pd->context, SOFT_SRQ, &srq->member, srq)};
        soft_hold_pd(pd);
    }
    soft_leave(soft_nic_of(pd->context));
    return (fv_srq *)srq;
}

fv_srq *fvi_soft_create_srq_ex(fv_context *context, fv_srq_init_attr_ex *init)
{
    fv_srq_init_attr basic = {.srq_context = init->srq_context, .attr = init->attr};
    fv_srq *srq;

    if (init->comp_mask & ~(FV_SRQ_INIT_ATTR_TYPE | FV_SRQ_INIT_ATTR_PD) ||
        (init->comp_mask & FV_SRQ_INIT_ATTR_TYPE && init->srq_type != FV_SRQT_BASIC))
        return soft_fail_null(EOPNOTSUPP, "XRC and tag-matching SRQs are unsupported");
    if (!(init->comp_mask & FV_SRQ_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
        return soft_fail_null(EINVAL, "an SRQ needs a protection domain of its context");
    srq = fvi_soft_create_srq(init->pd, &basic);
    init->attr = basic.attr;
    return srq;
}

static int resize(soft_receive_queue *queue, uint32_t max_wr)
{
    soft_receive_queue resized;
    int error;

    if (max_wr < queue->tail - queue->head)
        return soft_fail(EINVAL, "the SRQ holds %u receives, so it cannot shrink to %u",
                         queue->tail - queue->head, max_wr);
    if ((error = check_depth(max_wr)) ||
        (error = make_queue(&resized, queue->pd, max_wr, queue->max_sge)))
        return error;
    for (uint32_t index = queue->head; index != queue->tail; index++)
        memcpy(soft_receive_at(&resized, index), soft_receive_at(queue, index), queue->stride);
    free(queue->ring);
    queue->ring = resized.ring;
    queue->mask = resized.mask;
    queue->max_wr = max_wr;
    return 0;
}

static int modify(soft_srq *srq, const fv_srq_attr *attr, int mask)
{
    uint32_t max_wr = mask & FV_SRQ_MAX_WR ? attr->max_wr : srq->queue.max_wr;
    uint32_t limit = mask & FV_SRQ_LIMIT ? attr->srq_limit : srq->limit;
    int error;

    if (mask & ~(FV_SRQ_MAX_WR | FV_SRQ_LIMIT))
        return soft_fail(EINVAL, "the SRQ attribute mask %#x has unknown bits", (unsigned)mask);
    if (limit > max_wr)
        return soft_fail(EINVAL, "the limit %u is more than the SRQ's %u receives", limit, max_wr);
    if (mask & FV_SRQ_MAX_WR && (error = resize(&srq->queue, max_wr)))
        return error;
    srq->limit = limit;
    return 0;
}

int fvi_soft_modify_srq(fv_srq *srq, fv_srq_attr *attr, int mask)
{
    soft_nic *nic = soft_nic_of(srq->context);
    int error;

    if (!soft_enter(nic))
        return ECHILD;
    error = modify((soft_srq *)srq, attr, mask);
    soft_leave(nic);
    return error;
}

int fvi_soft_query_srq(fv_srq *handle, fv_srq_attr *attr)
{
    soft_nic *nic = soft_nic_of(handle->context);
    const soft_srq *srq = (soft_srq *)handle;

    if (!soft_enter(nic))
        return ECHILD;
    *attr = (fv_srq_attr){srq->queue.max_wr, srq->queue.max_sge, srq->limit};
    soft_leave(nic);
    return 0;
}

int fvi_soft_destroy_srq(fv_srq *handle)
{
    soft_srq *srq = (soft_srq *)handle;
    int error = fvi_soft_end_object(handle->context, &srq->member, &srq->users, "SRQ");

    if (error)
        return error;
    soft_release_pd(handle->pd);
    fvi_soft_withdraw_events(handle->context, srq);
    fvi_soft_await_acks(handle->context, &srq->tally, "an SRQ");
    soft_leave(soft_nic_of(handle->context));
    free(srq->queue.ring);
    free(srq);
    return 0;
}
