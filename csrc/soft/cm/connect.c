/* The program's steps in making and ending a connection. */
#include "soft/cm/calls.h"
#include "soft/transport/objects.h"

enum { MAX_RETRIES = 7 };

/* What the peer has said by now counts first, as the kernel would have handled it already. */
static int enter(soft_cm_id *id)
{
    if (fvi_soft_cm_enter(id->generation))
        return ECHILD;
    fvi_soft_cm_serve(id);
    return 0;
}

static int step(fv_cm_id *handle, int (*take)(soft_cm_id *id))
{
    soft_cm_id *id = (soft_cm_id *)handle;
    int error = enter(id);

    if (error)
        return error;
    error = take(id);
    fvi_soft_cm_unlock();
    return error;
}

static int set_data(soft_cm_id *id, soft_cm_kind kind, const void *data, uint8_t length)
{
    uint8_t room = fvi_soft_cm_room(kind, id->native.qp_type);

    if (data && length > room)
        return soft_fail(EINVAL, "the private data is %u bytes, and there is room for %u", length,
                         room);
    memset(id->ours.data, 0, sizeof id->ours.data);
    if (data)
        memcpy(id->ours.data, data, length);
    return 0;
}

static int choose_depth(uint8_t *depth, uint8_t usual, const char *name)
{
    if (*depth == FV_CM_MAX_RESP_RES)
        *depth = FVI_MIN(usual, (uint8_t)SOFT_MAX_RD_ATOMIC);
    if (*depth > SOFT_MAX_RD_ATOMIC)
        return soft_fail(EINVAL, "%s is %u, and the limit is %d", name, *depth, SOFT_MAX_RD_ATOMIC);
    return 0;
}

/* Fills in what the caller left open. A depth defaults to the peer's, if it has spoken. */
static int choose_terms(const soft_cm_id *id, const fv_cm_conn_param *given,
                        fv_cm_conn_param *terms)
{
    const fv_qp *qp = id->native.qp;

    *terms = given ? *given
                   : (fv_cm_conn_param){.responder_resources = FV_CM_MAX_RESP_RES,
                                        .initiator_depth = FV_CM_MAX_INIT_DEPTH,
                                        .retry_count = MAX_RETRIES,
                                        .rnr_retry_count = MAX_RETRIES};
    if (qp) {
        terms->qp_num = qp->qp_num;
        terms->srq = qp->srq != NULL;
    }
    if (soft_is_datagram(id))
        return 0;
    if (choose_depth(&terms->responder_resources,
                     id->has_peer ? id->responder_resources : UINT8_MAX, "responder_resources"))
        return EINVAL;
    return choose_depth(&terms->initiator_depth, id->has_peer ? id->initiator_depth : UINT8_MAX,
                        "initiator_depth");
}

static int set_terms(soft_cm_id *id, soft_cm_kind kind, const fv_cm_conn_param *terms)
{
    soft_cm_message *ours = &id->ours;

    ours->responder_resources = terms->responder_resources;
    ours->initiator_depth = terms->initiator_depth;
    ours->flow_control = terms->flow_control & 1;
    ours->retry_count = FVI_MIN(terms->retry_count, (uint8_t)MAX_RETRIES);
    ours->rnr_retry_count = FVI_MIN(terms->rnr_retry_count, (uint8_t)MAX_RETRIES);
    ours->srq = terms->srq != 0;
    ours->qp_num = terms->qp_num & 0xffffff;
    return set_data(id, kind, terms->private_data, terms->private_data_len);
}

int fvi_soft_cm_connect(fv_cm_id *handle, fv_cm_conn_param *param)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fv_cm_conn_param terms = {0};
    int error;

    if (enter(id))
        return -1;
    if (id->state != SOFT_ID_ROUTE_RESOLVED)
        error = fvi_soft_cm_out_of_order(id);
    else if (!(error = choose_terms(id, param, &terms)) &&
             !(error = set_terms(id, SOFT_CM_REQ, &terms)))
        error = fvi_soft_cm_send_request(id);
    fvi_soft_cm_unlock();
    return fvi_soft_cm_complete(handle, error);
}

/* As in the kernel, a request that could not be accepted is rejected. */
static int reply(soft_cm_id *id, const fv_cm_conn_param *terms)
{
    int error;

    fvi_soft_cm_lock();
    if (!(error = set_terms(id, SOFT_CM_REP, terms)))
        error = fvi_soft_cm_send_reply(id);
    else if (id->state == SOFT_ID_REQ_RECEIVED)
        fvi_soft_cm_send_rejection(id, SOFT_REJ_CONSUMER);
    fvi_soft_cm_unlock();
    return error;
}

int fvi_soft_cm_accept(fv_cm_id *handle, fv_cm_conn_param *param)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fv_cm_conn_param terms = {0};
    int error;

    if (enter(id))
        return -1;
    error = id->state == SOFT_ID_REQ_RECEIVED ? choose_terms(id, param, &terms)
                                              : fvi_soft_cm_out_of_order(id);
    fvi_soft_cm_unlock();
    if (error)
        return soft_cm_result(error);
    if (soft_is_datagram(id))
        return soft_cm_result(reply(id, &terms));
    if (!(error =
              fvi_soft_cm_connect_qp(handle, terms.responder_resources, terms.initiator_depth)) &&
        (error = reply(id, &terms)))
        fvi_soft_cm_stop_qp(handle);
    return fvi_soft_cm_complete(handle, error);
}

static int reject(soft_cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
    int error;

    if (enter(id))
        return -1;
    if (!(error = set_data(id, SOFT_CM_REJ, data, length)))
        error = fvi_soft_cm_send_rejection(id, reason);
    fvi_soft_cm_unlock();
    return soft_cm_result(error);
}

int fvi_soft_cm_reject(fv_cm_id *id, const void *data, uint8_t length)
{
    return reject((soft_cm_id *)id, SOFT_REJ_CONSUMER, data, length);
}

int fvi_soft_cm_reject_ece(fv_cm_id *id, const void *data, uint8_t length)
{
    return reject((soft_cm_id *)id, SOFT_REJ_VENDOR_OPTION, data, length);
}

static int check_no_qp(const fv_cm_id *id)
{
    return id->qp ? soft_fail(EINVAL, "the id has a queue pair, for which rdma_cm does this itself")
                  : 0;
}

int fvi_soft_cm_establish(fv_cm_id *id)
{
    return check_no_qp(id) ? -1 : soft_cm_result(step(id, fvi_soft_cm_send_ready));
}

int fvi_soft_cm_notify(fv_cm_id *id, uint32_t event_type)
{
    if (event_type != FV_EVENT_COMM_EST)
        return soft_cm_result(soft_fail(EINVAL, "the only event to pass on is COMM_EST"));
    return soft_cm_result(step(id, fvi_soft_cm_assume_ready));
}

int fvi_soft_cm_disconnect(fv_cm_id *id)
{
    int error = fvi_soft_cm_stop_qp(id);

    return fvi_soft_cm_complete(id, error ? error : step(id, fvi_soft_cm_send_disconnect));
}

int fvi_soft_cm_set_local_ece(fv_cm_id *handle, fv_ece *ece)
{
    soft_cm_id *id = (soft_cm_id *)handle;

    if (!ece || !ece->vendor_id || ece->comp_mask)
        return soft_cm_result(soft_fail(EINVAL, "ECE options need a vendor_id, and no comp_mask"));
    if (check_no_qp(handle) || enter(id))
        return -1;
    id->ours.ece_vendor = ece->vendor_id;
    id->ours.ece_options = ece->options;
    fvi_soft_cm_unlock();
    return 0;
}

int fvi_soft_cm_get_remote_ece(fv_cm_id *handle, fv_ece *ece)
{
    soft_cm_id *id = (soft_cm_id *)handle;

    if (check_no_qp(handle) || enter(id))
        return -1;
    *ece = (fv_ece){.vendor_id = id->theirs.ece_vendor, .options = id->theirs.ece_options};
    fvi_soft_cm_unlock();
    return 0;
}
