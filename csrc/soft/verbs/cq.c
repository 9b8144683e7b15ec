/* Completion queues. */
#include <sched.h>
#include <stdlib.h>

#include "soft/verbs/verbs.h"

static soft_completion *make_entries(int cqe)
{
    soft_completion *entries;

    if (cqe < 1 || cqe > SOFT_MAX_CQE)
        return soft_fail_null(EINVAL, "a CQ holds from 1 to %d completions, not %d", SOFT_MAX_CQE,
                              cqe);
    /* The times of delayed completions follow the entries. Their pages are seldom touched. */
    entries = calloc((size_t)soft_ring_mask((uint32_t)cqe) + 1, sizeof *entries + sizeof(int64_t));
    return entries ? entries : soft_fail_null(ENOMEM, "there is no memory for a CQ of %d", cqe);
}

fv_cq *fvi_soft_create_cq(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                          int comp_vector)
{
    soft_completion *entries;
    soft_cq *cq;

    if (comp_vector < 0 || comp_vector >= context->num_comp_vectors)
        return soft_fail_null(EINVAL, "completion vectors run from 0 to %d, not to %d",
                              context->num_comp_vectors - 1, comp_vector);
    if (channel && channel->context != context)
        return soft_fail_null(EINVAL, "a CQ's channel must be of its context");
    if (!(entries = make_entries(cqe)))
        return NULL;
    if (!(cq = fvi_soft_begin_object(context, sizeof *cq, "a CQ"))) {
        free(entries);
        return NULL;
    }
    cq->native.cq_base = (fv_cq){.context = context,
                                 .channel = channel,
                                 .cq_context = cq_context,
                                 .handle = soft_enrol(context, SOFT_CQ, &cq->member, cq),
                                 .cqe = cqe,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER};
    cq->nic = soft_nic_of(context);
    cq->entries = entries;
    cq->mask = soft_ring_mask((uint32_t)cqe);
    fvi_list_init(&cq->in_channel);
    fvi_list_init(&cq->in_delaying);
    if (channel)
        channel->refcnt = (int)++((soft_channel *)channel)->users;
    soft_leave(cq->nic);
    return (fv_cq *)cq;
}

static int resize(soft_cq *cq, int cqe)
{
    soft_cq resized = {.entries = make_entries(cqe), .mask = soft_ring_mask((uint32_t)cqe)};

    if (!resized.entries)
        return errno;
    if ((uint32_t)cqe < cq->tail - cq->head) {
        free(resized.entries);
        return soft_fail(EINVAL, "the CQ holds %u completions, so it cannot shrink to %d",
                         cq->tail - cq->head, cqe);
    }
    for (uint32_t index = cq->head; index != cq->tail; index++) {
        resized.entries[index & resized.mask] = cq->entries[index & cq->mask];
        *soft_due_at(&resized, index) = *soft_due_at(cq, index);
    }
    free(cq->entries);
    cq->entries = resized.entries;
    cq->mask = resized.mask;
    cq->native.cq_base.cqe = cqe;
    return 0;
}

int fvi_soft_resize_cq(fv_cq *handle, int cqe)
{
    soft_cq *cq = (soft_cq *)handle;
    int error;

    if (!soft_enter(cq->nic))
        return ECHILD;
    error = resize(cq, cqe);
    soft_leave(cq->nic);
    return error;
}

int fvi_soft_destroy_cq(fv_cq *handle)
{
    soft_cq *cq = (soft_cq *)handle;
    int error = fvi_soft_end_object(handle->context, &cq->member, &cq->users, "CQ");

    if (error)
        return error;
    cq->nic->armed_cqs -= cq->arming != SOFT_UNARMED;
    fvi_list_remove(&cq->in_delaying);
    fvi_soft_withdraw_notices(cq);
    fvi_soft_withdraw_events(handle->context, cq);
    fvi_soft_await_acks(handle->context, &cq->tally, "a CQ");
    if (handle->channel)
        handle->channel->refcnt = (int)--((soft_channel *)handle->channel)->users;
    soft_leave(cq->nic);
    free(cq->entries);
    free(cq);
    return 0;
}

static inline int take(soft_cq *cq, int count, fv_wc *wc)
{
    int taken = 0;

    for (; taken < count && cq->head != cq->visible; taken++) {
        const soft_completion *entry = &cq->entries[cq->head++ & cq->mask];

        wc[taken] = entry->wc;
        if (entry->sender)
            entry->sender->sq.released = entry->releases;
    }
    /* Starting over keeps a quiet queue to one cache line, which tells when there are hundreds. */
    if (taken && cq->head == cq->tail)
        cq->head = cq->visible = cq->tail = 0;
    if (FVI_UNLIKELY(cq->overrun) && !taken)
        return -soft_fail(EOVERFLOW, "the CQ overran its %d entries, and is of no more use",
                          cq->native.cq_base.cqe);
    return taken;
}

int fvi_soft_poll_cq(fv_cq *handle, int count, fv_wc *wc)
{
    soft_cq *cq = (soft_cq *)handle;
    soft_nic *nic = cq->nic;
    bool yields = false;
    int taken;

    if (!soft_enter(nic))
        return -ECHILD;
    if (cq->visible - cq->head < (uint32_t)count)
        yields = fvi_soft_poll(nic);
    taken = take(cq, count, wc);
    soft_leave(nic);
    if (FVI_UNLIKELY(yields) && !taken)
        sched_yield();
    return taken;
}

int fvi_soft_req_notify_cq(fv_cq *handle, int solicited_only)
{
    soft_cq *cq = (soft_cq *)handle;
    soft_arming arming = solicited_only ? SOFT_ARMED_SOLICITED : SOFT_ARMED;

    if (!soft_enter(cq->nic))
        return ECHILD;
    if (handle->channel) {
        cq->nic->armed_cqs += cq->arming == SOFT_UNARMED;
        if (cq->arming != SOFT_ARMED)
            cq->arming = arming;
        fvi_soft_expect_sleep(cq->nic);
    }
    soft_leave(cq->nic);
    return 0;
}
