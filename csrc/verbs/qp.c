/* Making and changing queue pairs. */
#include "verbs/qp.h"

#include <string.h>

#include "verbs/call.h"
#include "verbs/events.h"
#include "verbs/explain.h"
#include "verbs/ranges.h"

/* Providers follow these pointers without looking. */
static const char *missing_object(const fv_qp_init *init, uint32_t mask)
{
    bool is_rss = mask & FV_QP_INIT_ATTR_IND_TABLE;

    if (init->qp_type == FV_QPT_XRC_RECV)
        return mask & FV_QP_INIT_ATTR_XRCD && init->xrcd ? NULL : "xrcd and FV_QP_INIT_ATTR_XRCD";
    if (!(mask & FV_QP_INIT_ATTR_PD) || !init->pd)
        return "pd and FV_QP_INIT_ATTR_PD";
    if (is_rss)
        return init->rwq_ind_tbl ? NULL : "rwq_ind_tbl";
    if (!init->send_cq)
        return "send_cq";
    return init->recv_cq || init->qp_type == FV_QPT_XRC_SEND ? NULL : "recv_cq";
}

static fv_qp *create(fv_context *context, fv_qp_init *init)
{
    uint32_t mask = init->comp_mask ? init->comp_mask : FV_QP_INIT_ATTR_PD;
    const char *missing = missing_object(init, mask);

    if (!fvi_mask_is_known(mask, FVI_KNOWN_QP_INIT_MASK))
        return NULL;
    if (mask & FV_QP_INIT_ATTR_CREATE_FLAGS && init->create_flags & FV_QP_CREATE_SOURCE_QPN &&
        !fvi_fits("source_qpn", init->source_qpn, FVI_QPN_BITS))
        return NULL;
    if (missing) {
        fvi_refuse(EINVAL, "it needs %s", missing);
        return NULL;
    }
    /* Half of the providers have no extended call. */
    if (mask == FV_QP_INIT_ATTR_PD)
        return FVI_MAKE(init->pd->context, create_qp, init->pd, init);
    return FVI_MAKE_EX(context, create_qp_ex, context, init);
}

int fvi_create_qp_failed(fv_context *context, int result, const fv_qp_init *asked)
{
    return fvi_failed(context, fvi_explain_qp(context, result, asked),
                      "create a queue pair of type %s for %u sends and %u receives",
                      fvi_qp_type_name(asked->qp_type), asked->cap.max_send_wr,
                      asked->cap.max_recv_wr);
}

int fv_create_qp(fv_context *context, fv_qp_init *init, fv_qp **qp)
{
    const fv_qp_cap asked = init->cap;

    *qp = create(context, init);
    if (*qp)
        return 0;
    init->cap = asked;
    return fvi_create_qp_failed(context, errno, init);
}

int fv_open_qp(fv_context *context, fv_qp_open_attr *attr, fv_qp **qp)
{
    *qp = fvi_mask_is_known(attr->comp_mask, 2 * FV_QP_OPEN_ATTR_TYPE - 1) &&
                  fvi_fits("qp_num", attr->qp_num, FVI_QPN_BITS)
              ? FVI_MAKE_EX(context, open_qp, context, attr)
              : NULL;
    return *qp ? 0 : fvi_failed(context, errno, "open XRC queue pair %#x", attr->qp_num);
}

int fv_destroy_qp(fv_qp *qp)
{
    fv_context *context = qp->context;

    fvi_events_settle(qp, FVI_ANY_EVENT_TYPE);
    return fvi_done(context, FVI_CALL(context, destroy_qp, qp), "destroy a queue pair");
}

int fv_modify_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t attr_mask)
{
    int result = fvi_qp_attr_fits(attr, attr_mask)
                     ? FVI_CALL(qp->context, modify_qp, qp, attr, (int)attr_mask)
                     : EINVAL;

    if (!result)
        return 0;
    return fvi_failed(qp->context, fvi_explain_transition(qp, result, attr, attr_mask),
                      "move %s queue pair %#x from %s to %s", fvi_qp_type_name(qp->qp_type),
                      qp->qp_num, fvi_qp_state_name(qp->state),
                      fvi_qp_state_name(attr_mask & FV_QP_STATE ? attr->qp_state : qp->state));
}

int fv_query_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t attr_mask, fv_qp_init *init, size_t size)
{
    fv_qp_attr answer;
    fv_qp_init made_with;

    memset(&answer, 0, sizeof(answer));
    memset(&made_with, 0, sizeof(made_with));
    int result = fvi_done(qp->context,
                          FVI_CALL(qp->context, query_qp, qp, &answer, (int)attr_mask, &made_with),
                          "query a queue pair");

    made_with.comp_mask = qp->pd ? FV_QP_INIT_ATTR_PD : 0;
    made_with.pd = qp->pd;
    if (init)
        fvi_answer(result, init, sizeof(*init), &made_with, sizeof(made_with));
    return fvi_answer(result, attr, size, &answer, sizeof(answer));
}

/* A library that cannot say promises nothing. */
int fv_query_qp_data_in_order(fv_qp *qp, uint32_t opcode, uint32_t flags)
{
    const fvi_driver *driver = fvi_driver_of(qp->context);

    return driver->query_qp_data_in_order ? driver->query_qp_data_in_order(qp, opcode, flags) : 0;
}

int fv_modify_qp_rate_limit(fv_qp *qp, fv_qp_rate_limit_attr *attr)
{
    int result = fvi_mask_is_known(attr->comp_mask, 0)
                     ? FVI_CALL_EX(qp->context, modify_qp_rate_limit, qp, attr)
                     : EINVAL;

    return fvi_done(qp->context, result, "limit a queue pair's rate");
}

int fv_set_ece(fv_qp *qp, fv_ece *ece)
{
    int result = fvi_mask_is_known(ece->comp_mask, 0) &&
                         fvi_fits("vendor_id", ece->vendor_id, FVI_VENDOR_BITS)
                     ? FVI_CALL(qp->context, set_ece, qp, ece)
                     : EINVAL;

    return fvi_done(qp->context, result, "set a queue pair's ECE options");
}

int fv_query_ece(fv_qp *qp, fv_ece *ece, size_t size)
{
    fv_ece answer = {0};
    int result = FVI_CALL(qp->context, query_ece, qp, &answer);

    return fvi_answer(fvi_done(qp->context, result, "query a queue pair's ECE options"), ece, size,
                      &answer, sizeof(answer));
}

int fv_attach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid)
{
    return fvi_done(qp->context, FVI_CALL(qp->context, attach_mcast, qp, gid, lid),
                    "attach a queue pair to a multicast group");
}

int fv_detach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid)
{
    return fvi_done(qp->context, FVI_CALL(qp->context, detach_mcast, qp, gid, lid),
                    "detach a queue pair from a multicast group");
}
