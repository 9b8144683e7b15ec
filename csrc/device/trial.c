#include "device/trial.h"

#include "base/descriptor.h"
#include "select/partition.h"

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

static int create_qp(const fvi_port *port, fv_pd *pd, fv_cq *cq, fv_qp_cap cap, fv_qp **qp)
{
    fv_qp_init init = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = cap,
        .qp_type = FV_QPT_RC,
        .comp_mask = FV_QP_INIT_ATTR_PD,
        .pd = pd,
    };

    return fv_create_qp(port->context, &init, qp);
}

/* No verb tells the inline limit, so we ask for less until the provider agrees. */
static fv_qp *create_with_most_inline(fvi_card *card, const fvi_port *port, fv_pd *pd, fv_cq *cq)
{
    const uint32_t first = FVI_MIN(card->max_inline, FVI_USUAL_INLINE);

    for (uint32_t size = first;; size = fvi_less_inline(size)) {
        fv_qp *qp;
        int code = create_qp(port, pd, cq, (fv_qp_cap){1, 1, 1, 1, size}, &qp);

        if (!code && size < first)
            card->max_inline = size;
        if (!code || !is_refusal(code) || !size)
            return code ? NULL : qp;
    }
}

/* Atomics that are stated may still be refused as a queue pair's access. */
static void try_atomics(fvi_card *card, const fvi_port *port, fv_qp *qp)
{
    const uint32_t mask = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS;
    fv_qp_attr attr = {.qp_state = FV_QPS_INIT,
                       .port_num = port->number,
                       .qp_access_flags = FV_ACCESS_REMOTE_ATOMIC};

    if (fvi_partition_index(port, &attr.pkey_index) || !is_refusal(fv_modify_qp(qp, &attr, mask)))
        return;
    attr.qp_access_flags = 0;
    if (!fv_modify_qp(qp, &attr, mask))
        card->features &= ~(uint32_t)FV_FEATURE_ATOMICS;
}

void fvi_card_try(fvi_card *card, const fvi_port *port, fv_pd *pd)
{
    fv_cq *cq;

    if (card->features & FV_FEATURE_GRANTS)
        try_window(card, pd);
    if (card->features & FV_FEATURE_SHARED_RECVS)
        try_shared_receives(card, pd);
    if (fv_create_cq(port->context, 1, NULL, NULL, 0, &cq))
        return;

    fv_qp *qp = create_with_most_inline(card, port, pd, cq);

    if (qp && card->features & FV_FEATURE_ATOMICS)
        try_atomics(card, port, qp);
    if (qp)
        fv_destroy_qp(qp);
    fv_destroy_cq(cq);
}

uint32_t fvi_deepest_queue(const fvi_port *port, fv_pd *pd, bool is_send, uint32_t most)
{
    uint32_t works = 0, fails = most + 1;
    fv_cq *cq;

    if (fv_create_cq(port->context, 1, NULL, NULL, 0, &cq))
        return most;
    for (uint32_t depth = most; depth > works; depth = works + (fails - works) / 2) {
        const fv_qp_cap cap = {is_send ? depth : 1, is_send ? 1 : depth, 1, 1, 0};
        fv_qp *qp;
        int code = create_qp(port, pd, cq, cap, &qp);

        if (!code)
            fv_destroy_qp(qp);
        *(is_refusal(code) ? &fails : &works) = depth;
    }
    fv_destroy_cq(cq);
    /* If none can be made, depth is not the cause. */
    return works ? works : most;
}
