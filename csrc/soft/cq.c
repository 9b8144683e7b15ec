/* Completion queues. */
#include <sched.h>
#include <stdlib.h>

#include "soft/queues.h"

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

static int64_t *due_at(const soft_cq *cq, uint32_t index)
{
    return (int64_t *)(void *)(cq->entries + cq->mask + 1) + (index & cq->mask);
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
    cq->engine = soft_engine_of(context);
    cq->entries = entries;
    cq->mask = soft_ring_mask((uint32_t)cqe);
    fvi_list_init(&cq->in_channel);
    fvi_list_init(&cq->in_delaying);
    if (channel)
        channel->refcnt = (int)++((soft_channel *)channel)->users;
    soft_leave(cq->engine);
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
        *due_at(&resized, index) = *due_at(cq, index);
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

    if (!soft_enter(cq->engine))
        return ECHILD;
    error = resize(cq, cqe);
    soft_leave(cq->engine);
    return error;
}

int fvi_soft_destroy_cq(fv_cq *handle)
{
    soft_cq *cq = (soft_cq *)handle;
    int error = fvi_soft_end_object(handle->context, &cq->member, &cq->users, "CQ");

    if (error)
        return error;
    cq->engine->armed_cqs -= cq->arming != SOFT_UNARMED;
    fvi_list_remove(&cq->in_delaying);
    fvi_soft_withdraw_notices(cq);
    fvi_soft_withdraw_events(handle->context, cq);
    fvi_soft_await_acks(handle->context, &cq->tally, "a CQ");
    if (handle->channel)
        handle->channel->refcnt = (int)--((soft_channel *)handle->channel)->users;
    soft_leave(cq->engine);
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
    soft_engine *engine = cq->engine;
    bool yields = false;
    int taken;

    if (!soft_enter(engine))
        return -ECHILD;
    if (cq->visible - cq->head < (uint32_t)count)
        yields = fvi_soft_poll(engine);
    taken = take(cq, count, wc);
    soft_leave(engine);
    if (FVI_UNLIKELY(yields) && !taken)
        sched_yield();
    return taken;
}

int fvi_soft_req_notify_cq(fv_cq *handle, int solicited_only)
{
    soft_cq *cq = (soft_cq *)handle;
    soft_arming arming = solicited_only ? SOFT_ARMED_SOLICITED : SOFT_ARMED;

    if (!soft_enter(cq->engine))
        return ECHILD;
    if (handle->channel) {
        cq->engine->armed_cqs += cq->arming == SOFT_UNARMED;
        if (cq->arming != SOFT_ARMED)
            cq->arming = arming;
        fvi_soft_expect_sleep(cq->engine);
    }
    soft_leave(cq->engine);
    return 0;
}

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
    soft_engine *engine = cq->engine;
    int64_t due = fvi_deadline(fvi_now(), engine->faults.wanted.delay_ns);

    *due_at(cq, cq->tail - 1) = due;
    if (fvi_list_is_empty(&cq->in_delaying))
        fvi_list_append(&engine->delaying, &cq->in_delaying);
    soft_need_timer(engine, due);
}

int64_t fvi_soft_watch_cqs(soft_engine *engine, int64_t now)
{
    bool delays = engine->faults.wanted.delay_ns;
    int64_t next = FVI_NEVER;

    FVI_LIST_FOR_EACH (node, &engine->delaying) {
        soft_cq *cq = FVI_CONTAINER_OF(node, soft_cq, in_delaying);

        while (cq->visible != cq->tail && (!delays || *due_at(cq, cq->visible) <= now))
            soft_cq_show_next(cq);
        if (cq->visible == cq->tail)
            fvi_list_remove(node);
        else
            next = FVI_MIN(next, *due_at(cq, cq->visible));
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
            *due_at(cq, kept) = *due_at(cq, index);
        kept++;
    }
    cq->visible = visible;
    cq->tail = kept;
}
