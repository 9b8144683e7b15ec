/* Waiting on the CQs that an id was given with its queue pair. */
#include "cm/call.h"

static int await_completion(const fv_cm_id *id, fv_cq *cq, fv_wc *wc)
{
    int result;

    if (!cq)
        return fvi_failed(id->verbs,
                          fvi_refuse(EINVAL, "the id has no CQ of its own; leave it NULL for "
                                             "fv_cm_create_qp(), or poll the one that you gave"),
                          "wait for a completion");
    /* One that came before the arming raises no event, so it polls on both sides of that. */
    while (!(result = fv_poll_cq(cq, 1, wc)) && !(result = fv_req_notify_cq(cq, 0)) &&
           !(result = fv_poll_cq(cq, 1, wc)) && !(result = fv_get_cq_event(cq->channel, &cq, NULL)))
        fv_ack_cq_events(cq, 1);
    return result;
}

int fv_cm_get_send_comp(fv_cm_id *id, fv_wc *wc)
{
    return await_completion(id, id->send_cq, wc);
}

int fv_cm_get_recv_comp(fv_cm_id *id, fv_wc *wc)
{
    return await_completion(id, id->recv_cq, wc);
}
