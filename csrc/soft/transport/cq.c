#include "soft/transport/cq.h"

void fvi_soft_overrun(soft_cq *cq)
{
    if (cq->overrun)
        return;
    cq->overrun = true;
    fvi_soft_trace("a CQ overran its %d entries", cq->native.cq_base.cqe);
    fvi_soft_raise(cq->native.cq_base.context, FV_EVENT_CQ_ERR, cq);
    if (cq->arming)
        fvi_soft_notify(cq);
}

void fvi_soft_delay(soft_cq *cq)
{
    soft_nic *nic = cq->nic;
    int64_t due = fvi_deadline(fvi_now(), nic->faults.wanted.delay_ns);

    *soft_due_at(cq, cq->tail - 1) = due;
    if (fvi_list_is_empty(&cq->in_delaying))
        fvi_list_append(&nic->delaying, &cq->in_delaying);
    soft_need_timer(&nic->node, due);
}

int64_t fvi_soft_watch_cqs(soft_nic *nic, int64_t now)
{
    bool delays = nic->faults.wanted.delay_ns;
    int64_t next = FVI_NEVER;

    FVI_LIST_FOR_EACH (node, &nic->delaying) {
        soft_cq *cq = FVI_CONTAINER_OF(node, soft_cq, in_delaying);

        while (cq->visible != cq->tail && (!delays || *soft_due_at(cq, cq->visible) <= now))
            soft_cq_show_next(cq);
        if (cq->visible == cq->tail)
            fvi_list_remove(node);
        else
            next = FVI_MIN(next, *soft_due_at(cq, cq->visible));
    }
    return next;
}

void fvi_soft_purge(soft_cq *cq, uint32_t qp_num)
{
    uint32_t kept = cq->head, visible = cq->head;

    for (uint32_t index = cq->head; index != cq->tail; index++) {
        if (cq->entries[index & cq->mask].wc.qp_num == qp_num)
            continue;
        cq->entries[kept & cq->mask] = cq->entries[index & cq->mask];
        if (index - cq->head < cq->visible - cq->head)
            visible++;
        else
            *soft_due_at(cq, kept) = *soft_due_at(cq, index);
        kept++;
    }
    cq->visible = visible;
    cq->tail = kept;
}
