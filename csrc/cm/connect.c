/* Making and ending connections, and joining multicast groups. */
#include "cm/call.h"
#include "verbs/events.h"
#include "verbs/ranges.h"

/* The private data that InfiniBand's connection messages hold, after rdma_cm's own header. */
#define REQUEST_ROOM    56
#define ACCEPTANCE_ROOM 196
#define REJECTION_ROOM  148

/* librdmacm copies all that it is given, and the kernel then says only EINVAL. */
FVI_COLD static int explain_private_data(const fv_cm_id *id, int result, size_t length, size_t room)
{
    int errnum = fvi_errnum(result);

    if (errnum == EINVAL && !fvi_has_refusal() && id->ps == FV_CM_PS_TCP && length > room)
        fvi_refuse(errnum, "the private data is %zu bytes, and there is room for %zu", length,
                   room);
    return errnum;
}

static int answered(fv_cm_id *id, int result, const char *action, size_t length, size_t room)
{
    if (!result)
        return 0;
    return fvi_cm_done(id, explain_private_data(id, result, length, room), action,
                       fv_cm_get_peer_addr(id));
}

static bool param_fits(const fv_cm_id *id, const fv_cm_conn_param *param)
{
    return fvi_fits("rnr_retry_count", param->rnr_retry_count, FVI_RETRY_BITS) &&
           fvi_fits("flow_control", param->flow_control, 1) &&
           (id->qp || fvi_fits("qp_num", param->qp_num, FVI_QPN_BITS));
}

static bool can_connect(const fv_cm_id *id, const fv_cm_conn_param *param)
{
    if ((param && !param_fits(id, param)) || !fvi_cm_has_device(id))
        return false;
    if (!param && !id->qp)
        fvi_refuse(EINVAL, "the id has no queue pair, so `param` must name one");
    return param || id->qp;
}

int fv_cm_listen(fv_cm_id *id, int backlog)
{
    return fvi_cm_done(id, FVI_CM_CALL(listen, id, backlog), "listen at", fv_cm_get_local_addr(id));
}

int fv_cm_get_request(fv_cm_id *listen_id, fv_cm_id **id)
{
    *id = NULL;
    return fvi_cm_done(listen_id, fvi_explain_wait(FVI_CM_CALL(get_request, listen_id, id)),
                       "get a request at", fv_cm_get_local_addr(listen_id));
}

int fv_cm_connect(fv_cm_id *id, fv_cm_conn_param *param)
{
    /* Accepting ignores this one. */
    bool fits = !param || fvi_fits("retry_count", param->retry_count, FVI_RETRY_BITS);

    return answered(id, fits && can_connect(id, param) ? FVI_CM_CALL(connect, id, param) : EINVAL,
                    "connect to", param ? param->private_data_len : 0, REQUEST_ROOM);
}

int fv_cm_accept(fv_cm_id *id, fv_cm_conn_param *param)
{
    return answered(id, can_connect(id, param) ? FVI_CM_CALL(accept, id, param) : EINVAL, "accept",
                    param ? param->private_data_len : 0, ACCEPTANCE_ROOM);
}

int fv_cm_reject(fv_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    return answered(id, FVI_CM_CALL(reject, id, private_data, private_data_len), "reject",
                    private_data_len, REJECTION_ROOM);
}

int fv_cm_reject_ece(fv_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    return answered(id, FVI_CM_CALL(reject_ece, id, private_data, private_data_len), "reject",
                    private_data_len, REJECTION_ROOM);
}

static bool has_no_qp(const fv_cm_id *id)
{
    if (id->qp)
        fvi_refuse(EINVAL, "the id has a queue pair, for which librdmacm does this itself");
    return !id->qp;
}

int fv_cm_establish(fv_cm_id *id)
{
    return fvi_cm_done(id, has_no_qp(id) ? FVI_CM_CALL(establish, id) : EINVAL,
                       "finish connecting to", fv_cm_get_peer_addr(id));
}

int fv_cm_notify(fv_cm_id *id, uint32_t event_type)
{
    return fvi_cm_done(id, FVI_CM_CALL(notify, id, event_type), "pass on an event", NULL);
}

int fv_cm_disconnect(fv_cm_id *id)
{
    return fvi_cm_done(id, fvi_cm_has_device(id) ? FVI_CM_CALL(disconnect, id) : EINVAL,
                       "disconnect from", fv_cm_get_peer_addr(id));
}

int fv_cm_set_local_ece(fv_cm_id *id, fv_ece *ece)
{
    int result = has_no_qp(id) && fvi_mask_is_known(ece->comp_mask, 0) &&
                         fvi_fits("vendor_id", ece->vendor_id, FVI_VENDOR_BITS)
                     ? FVI_CM_CALL(set_local_ece, id, ece)
                     : EINVAL;

    return fvi_cm_done(id, result, "offer ECE options", NULL);
}

int fv_cm_get_remote_ece(fv_cm_id *id, fv_ece *ece, size_t size)
{
    fv_ece answer = {0};
    int result = has_no_qp(id) ? FVI_CM_CALL(get_remote_ece, id, &answer) : EINVAL;

    return fvi_answer(fvi_cm_done(id, result, "get the peer's ECE options", NULL), ece, size,
                      &answer, sizeof(answer));
}

int fv_cm_join_multicast(fv_cm_id *id, const void *addr, void *context)
{
    return fvi_cm_done(id, FVI_CM_CALL(join_multicast, id, addr, context), "join", addr);
}

int fv_cm_join_multicast_ex(fv_cm_id *id, fv_cm_join_mc_attr_ex *attr, void *context)
{
    const uint32_t known = FV_CM_JOIN_MC_ATTR_ADDRESS | FV_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    int result = fvi_mask_is_known(attr->comp_mask, known)
                     ? FVI_CM_CALL(join_multicast_ex, id, attr, context)
                     : EINVAL;

    return fvi_cm_done(id, result, "join",
                       attr->comp_mask & FV_CM_JOIN_MC_ATTR_ADDRESS ? attr->addr : NULL);
}

int fv_cm_leave_multicast(fv_cm_id *id, const void *addr)
{
    fvi_events_settle(id, FV_CM_EVENT_MULTICAST_JOIN);
    fvi_events_settle(id, FV_CM_EVENT_MULTICAST_ERROR);
    int result = FVI_CM_CALL(leave_multicast, id, addr);

    if (result && errno == EADDRNOTAVAIL)
        fvi_refuse(EADDRNOTAVAIL, "the id has not joined that group");
    return fvi_cm_done(id, result, "leave", addr);
}
