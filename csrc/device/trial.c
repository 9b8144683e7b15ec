#include "device/trial.h"

#include "base/descriptor.h"
#include "select/partition.h"

#define DEPTH 16 /* more than the sizes that are tried */

static bool is_refusal(int code)
{
    return code < 0 && !fvi_is_shortage(-code);
}

/* bnxt_re's driver reports windows for which its provider has no verb. */
static void try_window(fvi_card *card, fv_pd *pd)
{
    fv_mw *mw;
    int code = fv_alloc_mw(pd, FV_MW_TYPE_2, &mw);

    if (!code)
        fv_dealloc_mw(mw);
    if (is_refusal(code))
        card->features &= ~(uint32_t)FV_FEATURE_GRANTS;
}

static void try_shared_receives(fvi_card *card, fv_pd *pd)
{
    fv_srq *srq;
    int code = fv_create_srq(pd, &(fv_srq_init_attr){.attr = {.max_wr = 1, .max_sge = 1}}, &srq);

    if (!code)
        fv_destroy_srq(srq);
    if (is_refusal(code))
        card->features &= ~(uint32_t)FV_FEATURE_SHARED_RECVS;
}

/* No verb tells the inline limit, so we ask for less until the provider agrees. */
static fv_qp *create_with_most_inline(fvi_card *card, const fvi_port *port, fv_pd *pd, fv_cq *cq)
{
    const uint32_t first = FVI_MIN(card->max_inline, FVI_USUAL_INLINE);
    const uint32_t depth = FVI_MIN(card->max_queue_depth, DEPTH);

    for (uint32_t size = first;; size = fvi_less_inline(size)) {
        fv_qp_init init = {
            .send_cq = cq,
            .recv_cq = cq,
            .cap = {depth, 1, 1, 1, size},
            .qp_type = FV_QPT_RC,
            .comp_mask = FV_QP_INIT_ATTR_PD,
            .pd = pd,
        };
        fv_qp *qp;
        int code = fv_create_qp(port->context, &init, &qp);

        if (!code && size < first)
            card->max_inline = size;
        if (!code || !is_refusal(code) || !size)
            return code ? NULL : qp;
    }
}

static bool move_to_init(fvi_card *card, const fvi_port *port, fv_qp *qp)
{
    const uint32_t mask = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS;
    fv_qp_attr attr = {.qp_state = FV_QPS_INIT, .port_num = port->number};

    if (fvi_partition_index(port, &attr.pkey_index))
        return false;
    if (card->features & FV_FEATURE_ATOMICS) {
        attr.qp_access_flags = FV_ACCESS_REMOTE_ATOMIC;

        int code = fv_modify_qp(qp, &attr, mask);

        if (!is_refusal(code))
            return !code;
        attr.qp_access_flags = 0;
    }
    if (fv_modify_qp(qp, &attr, mask))
        return false;
    card->features &= ~(uint32_t)FV_FEATURE_ATOMICS;
    return true;
}

static bool takes_inline(fv_qp *qp, uint32_t size)
{
    static const char bytes[FVI_USUAL_INLINE];
    fv_send_wr wr = {
        .sg_list = &(fv_sge){(uintptr_t)bytes, size, 0},
        .num_sge = 1,
        .opcode = FV_WR_SEND,
        .send_flags = FV_SEND_INLINE,
    };

    return !fv_post_send(qp, &wr, NULL);
}

/* Up to rdma-core 45, hns grants more than it lets us post. In the error state a provider checks a
 * request as ever, and the card only flushes it. One that takes none there tells us nothing. */
static void try_posting(fvi_card *card, fv_qp *qp)
{
    const uint32_t first = FVI_MIN(card->max_inline, FVI_USUAL_INLINE);
    uint32_t size = first;

    if (!size || fv_modify_qp(qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE))
        return;
    while (size && !takes_inline(qp, size))
        size = fvi_less_inline(size);
    if (size && size < first)
        card->max_inline = size;
}

void fvi_card_try(fvi_card *card, const fvi_port *port, fv_pd *pd)
{
    fv_cq *cq;

    if (card->features & FV_FEATURE_GRANTS)
        try_window(card, pd);
    if (card->features & FV_FEATURE_SHARED_RECVS)
        try_shared_receives(card, pd);
    if (fv_create_cq(port->context, (int)FVI_MIN(card->max_completions, DEPTH), NULL, NULL, 0, &cq))
        return;

    fv_qp *qp = create_with_most_inline(card, port, pd, cq);

    if (qp && move_to_init(card, port, qp))
        try_posting(card, qp);
    if (qp)
        fv_destroy_qp(qp);
    fv_destroy_cq(cq);
}
