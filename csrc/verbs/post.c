/* Posting lists of work requests. Success costs one indirect call; the rest is for failure.
 *
 * Providers say ENOMEM or EINVAL, and not alike, for a full queue, too many SGEs and too much
 * inline data. The request and the queue's limits tell these apart. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "verbs/call.h"
#include "verbs/explain.h"

/* Where a list was refused. */
typedef struct position {
    size_t posted, total;
} position;

/* Both kinds of request, and a tag operation, keep `next` in the same place. */
_Static_assert(offsetof(fv_send_wr, next) == offsetof(fv_recv_wr, next) &&
                   offsetof(fv_ops_wr, next) == offsetof(fv_recv_wr, next),
               "position_in() walks all three");

static position position_in(const void *list, const void *refused)
{
    position at = {0, 0};

    while (list) {
        if (list == refused)
            at.posted = at.total;
        at.total++;
        memcpy(&list, (const char *)list + offsetof(fv_recv_wr, next), sizeof(list));
    }
    if (!refused)
        at.posted = at.total;
    return at;
}

/* errno is not cleared on this path, so it cannot be trusted to explain a bare -1. */
static int errnum_of(int result)
{
    int errnum = result == -1 ? EIO : fvi_errnum(result);

    return errnum == EAGAIN ? ENOMEM : errnum; /* a full queue, and no call here waits */
}

static int failed(const fv_context *context, int errnum, const char *kind, const char *queue,
                  position at)
{
    int result = fvi_failed(context, errnum, "post a %s to %s", kind, queue);

    if (at.total > 1)
        fvi_set_error("%s (%zu of the %zu requests were posted)", fv_last_error(), at.posted,
                      at.total);
    return result;
}

static fvi_text name_of(const fv_qp *qp)
{
    fvi_text name;

    snprintf(name.text, sizeof(name.text), "%s queue pair %#x", fvi_qp_type_name(qp->qp_type),
             qp->qp_num);
    return name;
}

static bool means_full(int errnum)
{
    return errnum == ENOMEM || errnum == ENOSPC;
}

static bool may_be_a_limit(int errnum)
{
    return errnum == EINVAL || means_full(errnum);
}

static bool can_query(fv_qp *qp, int errnum, fv_qp_attr *attr)
{
    return may_be_a_limit(errnum) && !fv_query_qp(qp, attr, FV_QP_CAP, NULL, sizeof(*attr));
}

static uint64_t length_of(const fv_send_wr *wr)
{
    uint64_t length = 0;

    for (int i = 0; i < wr->num_sge; i++)
        length += wr->sg_list[i].length;
    return length;
}

/* A request over a limit reads the same on every device. Otherwise a driver's own reason stands. */
static void explain_send(fv_qp *qp, int errnum, const fv_send_wr *wr)
{
    fv_qp_attr attr;

    if (!wr || !can_query(qp, errnum, &attr))
        return;
    if ((uint32_t)wr->num_sge > attr.cap.max_send_sge)
        fvi_refuse(errnum, "the request has %d SGEs, and max_send_sge is %u", wr->num_sge,
                   attr.cap.max_send_sge);
    else if (wr->send_flags & FV_SEND_INLINE && length_of(wr) > attr.cap.max_inline_data)
        fvi_refuse(errnum, "the request has %" PRIu64 " bytes inline, and max_inline_data is %u",
                   length_of(wr), attr.cap.max_inline_data);
    else if (fvi_has_refusal())
        return;
    else if (means_full(errnum))
        fvi_refuse(errnum,
                   "the send queue is full (max_send_wr is %u); poll for completions, and "
                   "signal a request before it fills",
                   attr.cap.max_send_wr);
    else if (qp->state < FV_QPS_RTS)
        fvi_refuse(errnum, "it is in the state %s; move it to RTS first",
                   fvi_qp_state_name(qp->state));
    else
        fvi_refuse(errnum, "the device refuses this %s request (opcode %u, send_flags %#x)",
                   fv_wr_opcode_str(wr->opcode), wr->opcode, wr->send_flags);
}

static void explain_receive(int errnum, const fv_recv_wr *wr, uint32_t max_wr, uint32_t max_sge)
{
    if (wr && (uint32_t)wr->num_sge > max_sge)
        fvi_refuse(errnum, "the request has %d SGEs, and the queue takes %u", wr->num_sge, max_sge);
    else if (means_full(errnum) && !fvi_has_refusal())
        fvi_refuse(errnum, "the receive queue is full (it holds %u); poll for completions", max_wr);
}

/* erdma refuses requests in that state, where others flush them. */
static void explain_error_state(fv_qp *qp, int errnum)
{
    fv_qp_attr attr;

    if (errnum == EIO && !fvi_has_refusal() &&
        !fv_query_qp(qp, &attr, FV_QP_STATE, NULL, sizeof(attr)) && attr.qp_state == FV_QPS_ERR)
        fvi_refuse(errnum, "it is in the state ERR; an earlier completion or event says why");
}

FVI_COLD static int send_failed(fv_qp *qp, int result, const fv_send_wr *list,
                                const fv_send_wr *refused)
{
    int errnum = errnum_of(result);

    explain_send(qp, errnum, refused ? refused : list);
    explain_error_state(qp, errnum);
    return failed(qp->context, errnum, "request", name_of(qp).text, position_in(list, refused));
}

FVI_COLD static int receive_failed(fv_qp *qp, int result, const fv_recv_wr *list,
                                   const fv_recv_wr *refused)
{
    int errnum = errnum_of(result);
    fv_qp_attr attr;

    if (can_query(qp, errnum, &attr)) {
        if (qp->srq)
            fvi_refuse(errnum, "it has a shared receive queue; post there");
        else if (qp->state == FV_QPS_RESET)
            fvi_refuse(errnum, "it is in the state RESET; move it to INIT first");
        else
            explain_receive(errnum, refused, attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    }
    explain_error_state(qp, errnum);
    return failed(qp->context, errnum, "receive", name_of(qp).text, position_in(list, refused));
}

FVI_COLD static int shared_receive_failed(fv_srq *srq, int result, const fv_recv_wr *list,
                                          const fv_recv_wr *refused)
{
    int errnum = errnum_of(result);
    fv_srq_attr attr;

    if (may_be_a_limit(errnum) && !fv_query_srq(srq, &attr, sizeof(attr)))
        explain_receive(errnum, refused, attr.max_wr, attr.max_sge);
    return failed(srq->context, errnum, "receive", "a shared receive queue",
                  position_in(list, refused));
}

/* A provider that leaves `refused` alone has refused the first request. One that clears it, as rxe
 * does when its doorbell fails, has queued them all. */

int fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad_wr)
{
    fv_send_wr *refused = wr;
    int result = qp->context->ops.post_send(qp, wr, &refused);

    if (FVI_LIKELY(!result))
        return 0;
    if (bad_wr)
        *bad_wr = refused;
    return send_failed(qp, result, wr, refused);
}

int fv_post_recv(fv_qp *qp, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    fv_recv_wr *refused = wr;
    int result = qp->context->ops.post_recv(qp, wr, &refused);

    if (FVI_LIKELY(!result))
        return 0;
    if (bad_wr)
        *bad_wr = refused;
    return receive_failed(qp, result, wr, refused);
}

int fv_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    fv_recv_wr *refused = wr;
    int result = srq->context->ops.post_srq_recv(srq, wr, &refused);

    if (FVI_LIKELY(!result))
        return 0;
    if (bad_wr)
        *bad_wr = refused;
    return shared_receive_failed(srq, result, wr, refused);
}

int fv_post_wq_recv(fv_wq *wq, fv_recv_wr *wr, fv_recv_wr **bad_wr)
{
    fv_recv_wr *refused = wr;
    int result = wq->post_recv(wq, wr, &refused);

    if (FVI_LIKELY(!result))
        return 0;
    if (bad_wr)
        *bad_wr = refused;
    if (means_full(errnum_of(result)))
        fvi_refuse(ENOMEM, "the queue is full; poll for completions");
    return failed(wq->context, errnum_of(result), "receive", "a work queue",
                  position_in(wr, refused));
}

int fv_post_srq_ops(fv_srq *srq, fv_ops_wr *wr, fv_ops_wr **bad_wr)
{
    fv_ops_wr *refused = wr;
    int result = FVI_CALL_EX(srq->context, post_srq_ops, srq, wr, &refused);

    if (!result)
        return 0;
    if (bad_wr)
        *bad_wr = refused;
    return failed(srq->context, errnum_of(result), "tag operation", "a shared receive queue",
                  position_in(wr, refused));
}
