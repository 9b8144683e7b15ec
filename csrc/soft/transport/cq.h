/* Completion queues, as the transport fills them. */
#ifndef FVI_SOFT_TRANSPORT_CQ_H
#define FVI_SOFT_TRANSPORT_CQ_H

#include "soft/transport/events.h"

typedef struct soft_completion {
    fv_wc wc;
    soft_qp *sender;   /* whose send queue gets its room back when this is polled */
    uint32_t releases; /* up to this request */
    bool solicited;
} soft_completion;

typedef enum soft_arming { SOFT_UNARMED, SOFT_ARMED_SOLICITED, SOFT_ARMED } soft_arming;

struct soft_cq {
    fv_cq_ex native;
    soft_nic *nic;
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

FVI_COLD void fvi_soft_overrun(soft_cq *cq);
FVI_COLD void fvi_soft_delay(soft_cq *cq);

/* Shows the delayed completions that are due, and returns when the next one is. */
int64_t fvi_soft_watch_cqs(soft_nic *nic, int64_t now);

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
    if (FVI_UNLIKELY(cq->tail++ != cq->visible || cq->nic->faults.wanted.delay_ns))
        fvi_soft_delay(cq);
    else
        soft_cq_show_next(cq);
}

/* When a delayed completion may be seen. */
static inline int64_t *soft_due_at(const soft_cq *cq, uint32_t index)
{
    return (int64_t *)(void *)(cq->entries + cq->mask + 1) + (index & cq->mask);
}

#endif
