/* Why a queue pair would not change its state: the rules of ibv_modify_qp(3). */
#include <stdio.h>

#include "endpoint/formats.h"
#include "verbs/address.h"
#include "verbs/call.h"
#include "verbs/explain.h"

#define STATE(name) (1U << FV_QPS_##name)
#define TO_INIT     (FV_QP_PKEY_INDEX | FV_QP_PORT)
#define TO_RTR      (FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN)

/* The states from which each can be entered. */
static const uint32_t sources[] = {
    [FV_QPS_RESET] = UINT32_MAX,
    [FV_QPS_INIT] = STATE(RESET) | STATE(INIT),
    [FV_QPS_RTR] = STATE(INIT),
    [FV_QPS_RTS] = STATE(RTR) | STATE(RTS) | STATE(SQD) | STATE(SQE),
    [FV_QPS_SQD] = STATE(RTS) | STATE(SQD),
    [FV_QPS_SQE] = 0,
    [FV_QPS_ERR] = ~STATE(RESET),
};

/* What each step from RESET up to RTS needs. */
static const uint32_t required[][FV_QPS_RTS + 1] = {
    [FV_QPT_RC] =
        {
            [FV_QPS_INIT] = TO_INIT | FV_QP_ACCESS_FLAGS,
            [FV_QPS_RTR] = TO_RTR | FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER,
            [FV_QPS_RTS] = FV_QP_SQ_PSN | FV_QP_MAX_QP_RD_ATOMIC | FV_QP_RETRY_CNT |
                           FV_QP_RNR_RETRY | FV_QP_TIMEOUT,
        },
    [FV_QPT_UC] = {[FV_QPS_INIT] = TO_INIT | FV_QP_ACCESS_FLAGS,
                   [FV_QPS_RTR] = TO_RTR,
                   [FV_QPS_RTS] = FV_QP_SQ_PSN},
    [FV_QPT_UD] = {[FV_QPS_INIT] = TO_INIT | FV_QP_QKEY, [FV_QPS_RTS] = FV_QP_SQ_PSN},
    [FV_QPT_RAW_PACKET] = {[FV_QPS_INIT] = FV_QP_PORT},
};

#define NAMED(bit) {bit, #bit}

static int explain_missing(uint32_t missing)
{
    static const struct {
        uint32_t bit;
        const char *name;
    } bits[] = {
        NAMED(FV_QP_ACCESS_FLAGS),
        NAMED(FV_QP_PKEY_INDEX),
        NAMED(FV_QP_PORT),
        NAMED(FV_QP_QKEY),
        NAMED(FV_QP_AV),
        NAMED(FV_QP_PATH_MTU),
        NAMED(FV_QP_TIMEOUT),
        NAMED(FV_QP_RETRY_CNT),
        NAMED(FV_QP_RNR_RETRY),
        NAMED(FV_QP_RQ_PSN),
        NAMED(FV_QP_MAX_QP_RD_ATOMIC),
        NAMED(FV_QP_MIN_RNR_TIMER),
        NAMED(FV_QP_SQ_PSN),
        NAMED(FV_QP_MAX_DEST_RD_ATOMIC),
        NAMED(FV_QP_DEST_QPN),
    };
    char names[FVI_COUNT(bits) * 32] = "";
    int used = 0;

    for (size_t i = 0; i < FVI_COUNT(bits); i++)
        if (missing & bits[i].bit)
            used += snprintf(names + used, sizeof(names) - (size_t)used, "%s%s", used ? " | " : "",
                             bits[i].name);
    return fvi_refuse(EINVAL, "attr_mask lacks %s", names);
}

static void explain_rules(const fv_qp *qp, uint32_t to, uint32_t mask)
{
    if (to >= FVI_COUNT(sources) || qp->state > FV_QPS_ERR || !(sources[to] & 1U << qp->state)) {
        fvi_refuse(EINVAL, "there is no such step; the way is RESET, INIT, RTR, RTS");
        return;
    }
    bool is_step_up = to == qp->state + 1 && to <= FV_QPS_RTS;

    if (is_step_up && qp->qp_type < FVI_COUNT(required) && required[qp->qp_type][to] & ~mask)
        explain_missing(required[qp->qp_type][to] & ~mask);
}

static void explain_values(fv_qp *qp, const fv_qp_attr *attr, uint32_t mask)
{
    fv_device_attr device;

    if (fvi_has_refusal() || fv_query_device(qp->context, &device, sizeof(device)))
        return;
    if (mask & FV_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > device.max_qp_init_rd_atom)
        fvi_refuse(EINVAL, "max_rd_atomic is %u, and the device allows %d", attr->max_rd_atomic,
                   device.max_qp_init_rd_atom);
    else if (mask & FV_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > device.max_qp_rd_atom)
        fvi_refuse(EINVAL, "max_dest_rd_atomic is %u, and the device allows %d",
                   attr->max_dest_rd_atomic, device.max_qp_rd_atom);
    else if (mask & FV_QP_PORT)
        fvi_explain_port(qp->context, EINVAL, attr->port_num);
}

/* With no cause to name, shows what was refused. */
static void show_values(fv_qp *qp, int errnum, const fv_qp_attr *attr, uint32_t mask)
{
    const struct {
        uint32_t bit, value;
        const char *name;
    } values[] = {
        {FV_QP_PATH_MTU, fvi_mtu_bytes(attr->path_mtu), "MTU"},
        {FV_QP_PORT, attr->port_num, "port"},
        {FV_QP_PKEY_INDEX, attr->pkey_index, "pkey_index"},
        {FV_QP_ACCESS_FLAGS, attr->qp_access_flags, "qp_access_flags"},
        {FV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, "max_dest_rd_atomic"},
        {FV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, "max_rd_atomic"},
        {FV_QP_MIN_RNR_TIMER, attr->min_rnr_timer, "min_rnr_timer"},
        {FV_QP_TIMEOUT, attr->timeout, "timeout"},
        {FV_QP_RETRY_CNT, attr->retry_cnt, "retry_cnt"},
        {FV_QP_RNR_RETRY, attr->rnr_retry, "rnr_retry"},
    };
    char text[sizeof(fvi_text) + FVI_COUNT(values) * 32] = "";
    int used = 0;

    if (mask & FV_QP_AV)
        used =
            snprintf(text, sizeof(text), "%s", fvi_ah_attr_text(qp->context, &attr->ah_attr).text);
    for (size_t i = 0; i < FVI_COUNT(values); i++)
        if (mask & values[i].bit)
            used += snprintf(text + used, sizeof(text) - (size_t)used, "%s%s %u", used ? ", " : "",
                             values[i].name, values[i].value);
    if (used)
        fvi_refuse(errnum, "%s; it was given %s", fvi_verbs_errno_text(errnum).text, text);
}

int fvi_explain_transition(fv_qp *qp, int result, const fv_qp_attr *attr, uint32_t mask)
{
    int errnum = fvi_errnum(result);

    if (errnum == EINVAL && !fvi_has_refusal()) {
        explain_rules(qp, mask & FV_QP_STATE ? attr->qp_state : qp->state, mask);
        explain_values(qp, attr, mask);
    }
    if (mask & FV_QP_AV)
        errnum = fvi_explain_address(qp->context, errnum, &attr->ah_attr);
    if (!fvi_has_refusal())
        show_values(qp, errnum, attr, mask);
    return errnum;
}
