/* Creating, querying and destroying queue pairs. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "native/driver.h"
#include "soft/transport/multicast.h"
#include "soft/transport/serve.h"
#include "soft/verbs/verbs.h"

#define LONGEST_LINGER (250 * FVI_MILLISECOND)

static int check_kind(const fv_qp_init *init)
{
    uint32_t known = FV_QP_INIT_ATTR_PD | FV_QP_INIT_ATTR_SEND_OPS_FLAGS |
                     (init->create_flags ? 0 : FV_QP_INIT_ATTR_CREATE_FLAGS);
    uint64_t lacking;

    if (init->qp_type < FV_QPT_RC || init->qp_type > FV_QPT_UD)
        return soft_fail(EOPNOTSUPP, "QP type %u is unsupported: soft0 has RC, UC and UD",
                         init->qp_type);
    if (init->comp_mask & ~known)
        return soft_fail(EOPNOTSUPP, "the QP attributes %#x of comp_mask are unsupported",
                         init->comp_mask & ~known);
    if (init->comp_mask & FV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
        (lacking = init->send_ops_flags & ~fvi_soft_send_ops(init->qp_type)))
        return soft_fail(EOPNOTSUPP,
                         "the send_ops_flags %#" PRIx64 " are unsupported on QP type %u", lacking,
                         init->qp_type);
    return 0;
}

static int check_parts(const fv_context *context, const fv_qp_init *init)
{
    if (!(init->comp_mask & FV_QP_INIT_ATTR_PD) || !init->pd || !init->send_cq || !init->recv_cq)
        return soft_fail(EINVAL, "a QP needs a protection domain, a send CQ and a receive CQ");
    if (init->pd->context != context || init->send_cq->context != context ||
        init->recv_cq->context != context || (init->srq && init->srq->context != context))
        return soft_fail(EINVAL, "a QP's protection domain, CQs and SRQ must be of one context");
    return 0;
}

/* Grants what was asked, so that a program that counts on more fails here and not on a card. */
static int grant(const fv_qp_init *init, fv_qp_cap *cap)
{
    const struct {
        const char *name;
        const uint32_t *value;
        uint32_t limit;
    } limits[] = {
        {"max_send_wr", &cap->max_send_wr, SOFT_MAX_WR},
        {"max_recv_wr", &cap->max_recv_wr, SOFT_MAX_WR},
        {"max_send_sge", &cap->max_send_sge, SOFT_MAX_SGE},
        {"max_recv_sge", &cap->max_recv_sge, SOFT_MAX_SGE},
        {"max_inline_data", &cap->max_inline_data, SOFT_MAX_INLINE},
    };

    *cap = init->cap;
    cap->max_send_sge = FVI_MAX(cap->max_send_sge, 1U);
    if (init->srq)
        cap->max_recv_wr = cap->max_recv_sge = 0;
    for (size_t i = 0; i < FVI_COUNT(limits); i++)
        if (*limits[i].value > limits[i].limit)
            return soft_fail(EINVAL, "%s is %u, and the limit is %u", limits[i].name,
                             *limits[i].value, limits[i].limit);
    return 0;
}

static void free_qp(soft_qp *qp)
{
    fvi_soft_free_builder(qp->builder);
    free(qp->sq.ring);
    free(qp->own_rq.ring);
    free(qp->taken);
    free(qp->fanout.members.numbers);
    free(qp);
}

static int make_queues(soft_qp *qp, const fv_qp_init *init)
{
    const fv_qp_cap *cap = &qp->attr.cap;
    size_t data = FVI_MAX(cap->max_send_sge * sizeof(fv_sge), (cap->max_inline_data + 7) & ~7U);

    qp->sq.stride = (uint32_t)(sizeof(soft_request) + FVI_MAX(data, sizeof(soft_bind)));
    qp->sq.mask = soft_ring_mask(cap->max_send_wr);
    qp->rq = init->srq ? &((soft_srq *)init->srq)->queue : &qp->own_rq;
    if (fvi_soft_init_receive_queue(&qp->own_rq, init->pd, cap->max_recv_wr, cap->max_recv_sge) ||
        !(qp->sq.ring = calloc((size_t)qp->sq.mask + 1, qp->sq.stride)) ||
        !(qp->taken = malloc(qp->rq->stride)) ||
        (init->comp_mask & FV_QP_INIT_ATTR_SEND_OPS_FLAGS && fvi_soft_init_builder(qp)))
        return soft_fail(ENOMEM, "there is no memory for a QP of %u sends and %u receives",
                         cap->max_send_wr, cap->max_recv_wr);
    return 0;
}

/* Goes round the indexes, so that a stale number seldom finds a new QP. */
static int take_number(soft_nic *nic, soft_qp *qp)
{
    for (int i = 0; i < SOFT_MAX_QPS; i++) {
        uint32_t index = nic->next_index++ % SOFT_MAX_QPS;

        if (!nic->qps[index]) {
            nic->qps[index] = qp;
            qp->native.qp_base.qp_num = nic->node.number << SOFT_INDEX_BITS | index;
            return 0;
        }
    }
    return soft_fail(ENOMEM, "this process has %d QPs, which is the limit", SOFT_MAX_QPS);
}

static void count_as_user(const soft_qp *qp, int change)
{
    const fv_qp *native = &qp->native.qp_base;

    ((soft_pd *)native->pd)->users += change;
    soft_send_cq(qp)->users += change;
    soft_recv_cq(qp)->users += change;
    if (native->srq)
        ((soft_srq *)native->srq)->users += change;
    if (native->qp_type != FV_QPT_RC)
        qp->rq->unreliable += change;
}

static int set_up(soft_qp *qp, fv_context *context, const fv_qp_init *init)
{
    fvi_list *lists[] = {&qp->tx_lanes, &qp->rx_lanes, &qp->windows, &qp->groups,
                         &qp->in_awaiting_port};
    int error;

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    qp->nic = soft_nic_of(context);
    qp->signals_all = init->sq_sig_all;
    qp->send_ops = init->comp_mask & FV_QP_INIT_ATTR_SEND_OPS_FLAGS ? init->send_ops_flags : 0;
    qp->native.qp_base = (fv_qp){.context = context,
                                 .qp_context = init->qp_context,
                                 .pd = init->pd,
                                 .send_cq = init->send_cq,
                                 .recv_cq = init->recv_cq,
                                 .srq = init->srq,
                                 .qp_type = init->qp_type,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER};
    if ((error = grant(init, &qp->attr.cap)) || (error = make_queues(qp, init)) ||
        (error = take_number(qp->nic, qp)))
        return error;
    qp->native.qp_base.handle = soft_enrol(context, SOFT_QP, &qp->member, qp);
    count_as_user(qp, 1);
    return 0;
}

fv_qp *fvi_soft_create_qp_ex(fv_context *context, fv_qp_init *init)
{
    soft_qp *qp;
    int error;

    if (check_kind(init) || check_parts(context, init) ||
        !(qp = fvi_soft_begin_object(context, sizeof *qp, "a QP")))
        return NULL;
    error = set_up(qp, context, init);
    soft_leave(soft_nic_of(context));
    if (error) {
        free_qp(qp);
        errno = error;
        return NULL;
    }
    init->cap = qp->attr.cap;
    return (fv_qp *)qp;
}

fv_qp *fvi_soft_create_qp(fv_pd *pd, fv_qp_init *init)
{
    fv_qp_init whole = {.comp_mask = FV_QP_INIT_ATTR_PD, .pd = pd};
    fv_qp *qp;

    memcpy(&whole, init, FVI_QP_INIT_BASE_SIZE);
    qp = fvi_soft_create_qp_ex(pd->context, &whole);
    memcpy(init, &whole, FVI_QP_INIT_BASE_SIZE);
    return qp;
}

int fvi_soft_query_qp(fv_qp *handle, fv_qp_attr *attr, int mask, fv_qp_init *init)
{
    soft_qp *qp = (soft_qp *)handle;
    fv_qp_init whole = {.qp_context = handle->qp_context,
                        .send_cq = handle->send_cq,
                        .recv_cq = handle->recv_cq,
                        .srq = handle->srq,
                        .qp_type = handle->qp_type,
                        .sq_sig_all = qp->signals_all};

    if (!soft_enter(qp->nic))
        return ECHILD;
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    if (mask & FV_QP_STATE)
        handle->state = qp->state;
    soft_leave(qp->nic);
    whole.cap = attr->cap;
    memcpy(init, &whole, FVI_QP_INIT_BASE_SIZE);
    return 0;
}

/* A card would have sent these long ago, and programs such as mckey never ask whether it has. */
static void finish_unreliable_sends(soft_qp *qp)
{
    FVI_UNCANCELLABLE;
    int64_t deadline = fvi_now() + LONGEST_LINGER;

    while (soft_qp_type(qp) != FV_QPT_RC && qp->state == FV_QPS_RTS &&
           qp->sq.sent != qp->sq.posted && fvi_now() < deadline) {
        soft_leave(qp->nic);
        poll(NULL, 0, 1);
        soft_enter(qp->nic);
        fvi_soft_catch_up(qp->nic);
    }
}

int fvi_soft_destroy_qp(fv_qp *handle)
{
    soft_qp *qp = (soft_qp *)handle;

    if (!soft_enter(qp->nic))
        return ECHILD;
    if (!fvi_list_is_empty(&qp->groups) && !soft_context_of(handle->context)->closing) {
        soft_leave(qp->nic);
        return soft_fail(EBUSY, "the QP is still attached to a multicast group; detach it first");
    }
    finish_unreliable_sends(qp);
    fvi_list_remove(&qp->member.in_context);
    fvi_soft_detach_all(qp);
    fvi_soft_reset_qp(qp);
    FVI_LIST_FOR_EACH (node, &qp->rx_lanes)
        fvi_soft_refuse_lane(FVI_CONTAINER_OF(node, soft_rx_lane, in_owner), SOFT_DESTROYED,
                             "which has been destroyed, nothing answers");
    fvi_soft_unbind_all(qp);
    qp->nic->qps[handle->qp_num % SOFT_MAX_QPS] = NULL;
    count_as_user(qp, -1);
    fvi_soft_withdraw_events(handle->context, qp);
    fvi_soft_await_acks(handle->context, &qp->tally, "a QP");
    soft_leave(qp->nic);
    free_qp(qp);
    return 0;
}

static int change_group(fv_qp *handle, const fv_gid *gid, int (*change)(soft_qp *, const fv_gid *))
{
    soft_qp *qp = (soft_qp *)handle;
    int error;

    if (!soft_enter(qp->nic))
        return ECHILD;
    /* What has come already is judged by the old membership. */
    fvi_soft_catch_up(qp->nic);
    error = change(qp, gid);
    soft_leave(qp->nic);
    return error;
}

/* RoCE has no LIDs. */
int fvi_soft_attach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid)
{
    (void)lid;
    return change_group(qp, gid, fvi_soft_attach);
}

int fvi_soft_detach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid)
{
    (void)lid;
    return change_group(qp, gid, fvi_soft_detach);
}
