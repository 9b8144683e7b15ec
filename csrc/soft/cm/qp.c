/* An identifier's queue pair and shared receive queue. */
#include "native/driver.h"
#include "soft/cm/calls.h"
#include "soft/verbs/verbs.h"

enum {
    INIT_MASK = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT,
    RTR_MASK = FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN |
        FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER,
    RTS_MASK = FV_QP_STATE | FV_QP_SQ_PSN | FV_QP_TIMEOUT | FV_QP_RETRY_CNT | FV_QP_RNR_RETRY |
        FV_QP_MAX_QP_RD_ATOMIC,
};

static uint32_t access_of(const soft_cm_id *id)
{
    if (id->state < SOFT_ID_REQ_SENT)
        return 0;
    return FV_ACCESS_REMOTE_WRITE |
           (id->responder_resources ? FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_ATOMIC : 0);
}

/* Until a connection is under way, the kernel answers for INIT whatever state was asked for. */
static int describe_move(const soft_cm_id *id, fv_qp_attr *attr, uint32_t *mask)
{
    bool has_no_connection = soft_is_datagram(id) || id->state < SOFT_ID_REQ_SENT;
    uint32_t state = attr->qp_state;

    *attr = (fv_qp_attr){.qp_state = state};
    if (!id->native.verbs || (!has_no_connection && id->state > SOFT_ID_ESTABLISHED))
        return fvi_soft_cm_out_of_order(id);
    if (has_no_connection || state == FV_QPS_INIT) {
        attr->port_num = SOFT_CM_PORT;
        attr->qkey = soft_is_datagram(id) ? FV_CM_UDP_QKEY : 0;
        attr->qp_access_flags = soft_is_datagram(id) ? 0 : access_of(id);
        *mask = INIT_MASK | (soft_is_datagram(id) ? FV_QP_QKEY : FV_QP_ACCESS_FLAGS);
    } else if (!id->has_peer) {
        return fvi_soft_cm_out_of_order(id);
    } else if (state == FV_QPS_RTR) {
        attr->ah_attr = fvi_soft_cm_path(id);
        attr->path_mtu = FV_MTU_4096;
        attr->dest_qp_num = id->theirs.qp_num;
        attr->rq_psn = id->ours.psn;
        attr->max_dest_rd_atomic = id->responder_resources;
        *mask = RTR_MASK;
    } else if (state == FV_QPS_RTS) {
        attr->sq_psn = id->theirs.psn;
        attr->timeout = id->ack_timeout;
        attr->retry_cnt = id->retry_count;
        attr->rnr_retry = id->theirs.rnr_retry_count;
        attr->max_rd_atomic = id->initiator_depth;
        *mask = RTS_MASK;
    } else {
        return soft_fail(EINVAL, "rdma_cm knows the moves to INIT, RTR and RTS, not to %s",
                         fvi_soft_state_name(state));
    }
    return 0;
}

int fvi_soft_cm_init_qp_attr(fv_cm_id *handle, fv_qp_attr *attr, uint32_t *mask)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    int error = fvi_soft_cm_enter(id->generation);

    if (!error) {
        error = describe_move(id, attr, mask);
        fvi_soft_cm_unlock();
    }
    return soft_cm_result(error);
}

static int move(fv_cm_id *id, fv_qp *qp, uint32_t state, uint8_t depth)
{
    fv_qp_attr attr = {.qp_state = state};
    uint32_t mask = 0;

    if (fvi_soft_cm_init_qp_attr(id, &attr, &mask))
        return errno;
    if (depth != FV_CM_MAX_RESP_RES)
        attr.max_dest_rd_atomic = attr.max_rd_atomic = depth;
    return fvi_soft_modify_qp(qp, &attr, (int)mask);
}

int fvi_soft_cm_connect_qp(fv_cm_id *id, uint8_t responder_resources, uint8_t initiator_depth)
{
    int error;

    if (!id->qp)
        return 0;
    /* INIT again, for the access flags that the request has since decided. */
    if ((error = move(id, id->qp, FV_QPS_INIT, 0)) ||
        (error = move(id, id->qp, FV_QPS_RTR, responder_resources)))
        return error;
    return move(id, id->qp, FV_QPS_RTS, initiator_depth);
}

int fvi_soft_cm_stop_qp(fv_cm_id *id)
{
    return id->qp ? fvi_soft_modify_qp(id->qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE)
                  : 0;
}

/* A UD queue pair needs no peer, so it goes all the way to RTS. */
static int start_qp(fv_cm_id *id, fv_qp *qp)
{
    int error = move(id, qp, FV_QPS_INIT, 0);

    if (error || id->qp_type != FV_QPT_UD ||
        (error = fvi_soft_modify_qp(qp, &(fv_qp_attr){.qp_state = FV_QPS_RTR}, FV_QP_STATE)))
        return error;
    return fvi_soft_modify_qp(qp, &(fv_qp_attr){.qp_state = FV_QPS_RTS},
                              FV_QP_STATE | FV_QP_SQ_PSN);
}

/* Gives `*given` a CQ of the identifier's, unless it is set or the queue is empty. */
static int supply_cq(fv_cm_id *id, uint32_t depth, fv_cq **given, fv_cq **cq,
                     fv_comp_channel **channel)
{
    if (*given || !depth)
        return 0;
    if (!(*channel = fvi_soft_create_comp_channel(id->verbs)) ||
        !(*cq = fvi_soft_create_cq(id->verbs, (int)depth, id, *channel, 0)))
        return errno;
    *given = *cq;
    return 0;
}

static void destroy_cq(fv_cq **cq, fv_comp_channel **channel)
{
    if (*cq)
        fvi_soft_destroy_cq(*cq);
    if (*channel)
        fvi_soft_destroy_comp_channel(*channel);
    *cq = NULL;
    *channel = NULL;
}

static void destroy_cqs(fv_cm_id *id)
{
    destroy_cq(&id->recv_cq, &id->recv_cq_channel);
    destroy_cq(&id->send_cq, &id->send_cq_channel);
}

static int make_qp(fv_cm_id *id, fv_qp_init *init)
{
    fv_qp *qp;
    int error;

    if ((error = supply_cq(id, init->cap.max_recv_wr, &init->recv_cq, &id->recv_cq,
                           &id->recv_cq_channel)) ||
        (error = supply_cq(id, init->cap.max_send_wr, &init->send_cq, &id->send_cq,
                           &id->send_cq_channel)))
        return error;
    if (!init->srq)
        init->srq = id->srq;
    if (!(qp = fvi_soft_create_qp_ex(id->verbs, init)))
        return errno;
    if ((error = start_qp(id, qp))) {
        fvi_soft_destroy_qp(qp);
        return error;
    }
    id->qp = qp;
    id->pd = qp->pd;
    return 0;
}

static int check_can_take(const fv_cm_id *id, const void *existing)
{
    if (!id->verbs)
        return soft_fail(EINVAL, "the id has no device yet; bind it or resolve an address first");
    return existing ? soft_fail(EINVAL, "the id has one already") : 0;
}

int fvi_soft_cm_create_qp_ex(fv_cm_id *id, fv_qp_init *init)
{
    fv_cq *send_cq = init->send_cq, *recv_cq = init->recv_cq;
    int error = check_can_take(id, id->qp);

    if (error)
        return soft_cm_result(error);
    if (!(init->comp_mask & FV_QP_INIT_ATTR_PD) || !init->pd)
        init->pd = id->pd;
    init->comp_mask |= FV_QP_INIT_ATTR_PD;
    if ((error = make_qp(id, init))) {
        destroy_cqs(id);
        init->send_cq = send_cq;
        init->recv_cq = recv_cq;
    }
    return soft_cm_result(error);
}

int fvi_soft_cm_create_qp(fv_cm_id *id, fv_pd *pd, fv_qp_init *init)
{
    fv_qp_init whole = {.comp_mask = FV_QP_INIT_ATTR_PD, .pd = pd};
    int result;

    memcpy(&whole, init, FVI_QP_INIT_BASE_SIZE);
    result = fvi_soft_cm_create_qp_ex(id, &whole);
    memcpy(init, &whole, FVI_QP_INIT_BASE_SIZE);
    return result;
}

void fvi_soft_cm_destroy_qp(fv_cm_id *id)
{
    if (id->qp)
        fvi_soft_destroy_qp(id->qp);
    id->qp = NULL;
    destroy_cqs(id);
}

int fvi_soft_cm_create_srq_ex(fv_cm_id *id, fv_srq_init_attr_ex *init)
{
    if (check_can_take(id, id->srq))
        return -1;
    if (!(init->comp_mask & FV_SRQ_INIT_ATTR_TYPE))
        return soft_cm_result(soft_fail(EINVAL, "comp_mask needs SRQ_INIT_ATTR_TYPE"));
    if (!(init->comp_mask & FV_SRQ_INIT_ATTR_PD) || !init->pd)
        init->pd = id->pd;
    init->comp_mask |= FV_SRQ_INIT_ATTR_PD;
    if (!(id->srq = fvi_soft_create_srq_ex(id->verbs, init)))
        return -1;
    id->pd = init->pd;
    return 0;
}

int fvi_soft_cm_create_srq(fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *init)
{
    fv_srq_init_attr_ex whole = {.srq_context = init->srq_context,
                                 .attr = init->attr,
                                 .comp_mask = FV_SRQ_INIT_ATTR_TYPE | FV_SRQ_INIT_ATTR_PD,
                                 .pd = pd};
    int result = fvi_soft_cm_create_srq_ex(id, &whole);

    init->attr = whole.attr;
    return result;
}

void fvi_soft_cm_destroy_srq(fv_cm_id *id)
{
    if (id->srq)
        fvi_soft_destroy_srq(id->srq);
    id->srq = NULL;
}
