/* The QP state machine: which moves there are, what each must and may set, and what it does. */
#include <stdio.h>

#include "soft/verbs/verbs.h"

enum {
    PLACE = FV_QP_PKEY_INDEX | FV_QP_PORT,
    PEER = FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN,
    RESPONDING = FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER,
    RETRYING = FV_QP_TIMEOUT | FV_QP_RETRY_CNT | FV_QP_RNR_RETRY | FV_QP_MAX_QP_RD_ATOMIC,
    PATHS = FV_QP_ALT_PATH | FV_QP_PATH_MIG_STATE,
    RUNNING = FV_QP_CUR_STATE | FV_QP_ACCESS_FLAGS | FV_QP_QKEY | FV_QP_MIN_RNR_TIMER | PATHS,
    UNSUPPORTED = PATHS | FV_QP_CAP | FV_QP_RATE_LIMIT,
    EVERY_TRANSPORT = FV_QP_STATE | FV_QP_CUR_STATE | FV_QP_EN_SQD_ASYNC_NOTIFY | FV_QP_SQ_PSN |
        PLACE,
    CONNECTED = EVERY_TRANSPORT | FV_QP_ACCESS_FLAGS | PEER | PATHS,
};

/* The attributes that each transport has. */
static const uint32_t attributes_of[] = {
    [FV_QPT_RC] = CONNECTED | RESPONDING | RETRYING,
    [FV_QPT_UC] = CONNECTED,
    [FV_QPT_UD] = EVERY_TRANSPORT | FV_QP_QKEY,
};

/* Besides these, any state can go to RESET, and any but RESET to ERR. */
static const struct move {
    uint32_t from, to, required, optional;
} moves[] = {
    {FV_QPS_RESET, FV_QPS_INIT, PLACE | FV_QP_ACCESS_FLAGS | FV_QP_QKEY, 0},
    {FV_QPS_INIT, FV_QPS_INIT, 0, PLACE | FV_QP_ACCESS_FLAGS | FV_QP_QKEY},
    {FV_QPS_INIT, FV_QPS_RTR, PEER | RESPONDING,
     FV_QP_PKEY_INDEX | FV_QP_ACCESS_FLAGS | FV_QP_QKEY | FV_QP_ALT_PATH},
    {FV_QPS_RTR, FV_QPS_RTS, FV_QP_SQ_PSN | RETRYING, RUNNING},
    {FV_QPS_RTS, FV_QPS_RTS, 0, RUNNING},
    {FV_QPS_RTS, FV_QPS_SQD, 0, FV_QP_EN_SQD_ASYNC_NOTIFY},
    {FV_QPS_SQD, FV_QPS_RTS, 0, RUNNING},
    {FV_QPS_SQD, FV_QPS_SQD, 0,
     PLACE | FV_QP_AV | RESPONDING | RETRYING | (RUNNING & ~FV_QP_CUR_STATE)},
};

#define FIELD(name, member, limit)                                                                 \
    {FV_QP_##name, #name, offsetof(fv_qp_attr, member), sizeof(((fv_qp_attr *)0)->member), limit}

/* A limit of 0 is checked elsewhere, or not at all. */
static const struct field {
    uint32_t bit;
    const char *name;
    size_t offset, size;
    uint8_t limit;
} fields[] = {
    FIELD(CUR_STATE, cur_qp_state, 0),
    FIELD(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0),
    FIELD(ACCESS_FLAGS, qp_access_flags, 0),
    FIELD(PKEY_INDEX, pkey_index, 0),
    FIELD(PORT, port_num, 0),
    FIELD(QKEY, qkey, 0),
    FIELD(AV, ah_attr, 0),
    FIELD(PATH_MTU, path_mtu, 0),
    FIELD(TIMEOUT, timeout, 31),
    FIELD(RETRY_CNT, retry_cnt, 7),
    FIELD(RNR_RETRY, rnr_retry, 7),
    FIELD(RQ_PSN, rq_psn, 0),
    FIELD(MAX_QP_RD_ATOMIC, max_rd_atomic, SOFT_MAX_RD_ATOMIC),
    FIELD(ALT_PATH, alt_ah_attr, 0),
    FIELD(MIN_RNR_TIMER, min_rnr_timer, 31),
    FIELD(SQ_PSN, sq_psn, 0),
    FIELD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, SOFT_MAX_RD_ATOMIC),
    FIELD(PATH_MIG_STATE, path_mig_state, 0),
    FIELD(CAP, cap, 0),
    FIELD(DEST_QPN, dest_qp_num, 0),
    FIELD(RATE_LIMIT, rate_limit, 0),
};

static soft_reason name_fields(uint32_t mask)
{
    soft_reason names = {""};

    for (size_t i = 0; i < FVI_COUNT(fields); i++)
        if (mask & fields[i].bit)
            names =
                fvi_soft_reason("%s%s%s", names.text, names.text[0] ? ", " : "", fields[i].name);
    return names.text[0] ? names : fvi_soft_reason("the unknown bits %#x", mask);
}

static int check_move(const soft_qp *qp, uint32_t to, uint32_t mask)
{
    const char *from_name = fvi_soft_state_name(qp->state), *to_name = fvi_soft_state_name(to);
    uint32_t has = attributes_of[soft_qp_type(qp)], wrong;
    const struct move *move = NULL, plain = {0};

    if (to == FV_QPS_RESET || (to == FV_QPS_ERR && qp->state != FV_QPS_RESET))
        move = &plain;
    for (size_t i = 0; i < FVI_COUNT(moves); i++)
        if (moves[i].from == qp->state && moves[i].to == to)
            move = &moves[i];
    if (!move)
        return soft_fail(EINVAL, "QP %#x is in %s, and no move leads from there to %s",
                         soft_qp_num(qp), from_name, to_name);
    if ((wrong = move->required & has & ~mask))
        return soft_fail(EINVAL, "the move from %s to %s needs %s in its mask", from_name, to_name,
                         name_fields(wrong).text);
    if ((wrong = mask & ~FV_QP_STATE & ~((move->required | move->optional) & has)))
        return soft_fail(EINVAL, "the move from %s to %s cannot set %s", from_name, to_name,
                         name_fields(wrong).text);
    return 0;
}

static int check_values(const soft_qp *qp, const fv_qp_attr *attr, uint32_t mask)
{
    soft_route route;

    if (mask & UNSUPPORTED)
        return soft_fail(EOPNOTSUPP, "setting %s is unsupported",
                         name_fields(mask & UNSUPPORTED).text);
    for (const struct field *field = fields; field < fields + FVI_COUNT(fields); field++) {
        const uint8_t *value = (const uint8_t *)attr + field->offset;

        if (mask & field->bit && field->limit && *value > field->limit)
            return soft_fail(EINVAL, "%s is %u, and the limit is %u", field->name, *value,
                             field->limit);
    }
    if (mask & FV_QP_CUR_STATE && attr->cur_qp_state != qp->state)
        return soft_fail(EINVAL, "QP %#x is in %s, not %s", soft_qp_num(qp),
                         fvi_soft_state_name(qp->state), fvi_soft_state_name(attr->cur_qp_state));
    if (mask & FV_QP_PORT && fvi_soft_check_port(attr->port_num))
        return EINVAL;
    if (mask & FV_QP_PKEY_INDEX && attr->pkey_index)
        return soft_fail(EINVAL, "the only P_Key index is 0, not %u", attr->pkey_index);
    if (mask & FV_QP_PATH_MTU && (attr->path_mtu < FV_MTU_256 || attr->path_mtu > FV_MTU_4096))
        return soft_fail(EINVAL, "path_mtu is %u, which is none of the MTU_ constants",
                         attr->path_mtu);
    return mask & FV_QP_AV ? fvi_soft_route(qp->nic, &attr->ah_attr, &route) : 0;
}

static void set_values(fv_qp_attr *ours, const fv_qp_attr *given, uint32_t mask)
{
    for (const struct field *field = fields; field < fields + FVI_COUNT(fields); field++)
        if (mask & field->bit)
            memcpy((char *)ours + field->offset, (const char *)given + field->offset, field->size);
    ours->rq_psn &= 0xffffff;
    ours->sq_psn &= 0xffffff;
    ours->dest_qp_num &= 0xffffff;
}

/* The lane is made here, so that posting allocates nothing. */
static int connect_qp(soft_qp *qp)
{
    if (soft_qp_type(qp) == FV_QPT_UD || (qp->tx = fvi_soft_open_lane(qp, qp->attr.dest_qp_num)))
        return 0;
    return soft_fail(errno, "%s", qp->halted.text);
}

static void enter_state(soft_qp *qp, uint32_t to, uint32_t mask)
{
    if (to == FV_QPS_ERR) {
        fvi_soft_stop_qp(qp);
        return;
    }
    if (to == FV_QPS_RESET) {
        fvi_soft_reset_qp(qp);
        return;
    }
    if (to != qp->state) {
        qp->attr.sq_draining = to == FV_QPS_SQD;
        if (!(mask & FV_QP_EN_SQD_ASYNC_NOTIFY))
            qp->attr.en_sqd_async_notify = 0;
    }
    qp->state = to;
    fvi_soft_review_holds(qp);
    fvi_soft_transmit(qp);
}

static int modify(soft_qp *qp, const fv_qp_attr *attr, uint32_t mask)
{
    uint32_t to = mask & FV_QP_STATE ? attr->qp_state : qp->state;
    fv_qp_attr before = qp->attr;
    int error;

    if (to != FV_QPS_RESET && !(mask & FV_QP_STATE && to == FV_QPS_ERR) &&
        fvi_soft_check_alive(qp->native.qp_base.context))
        return EIO;
    /* Like Soft-RoCE, it checks the mask only against a move that is named. */
    if ((mask & FV_QP_STATE && (error = check_move(qp, to, mask))) ||
        (error = check_values(qp, attr, mask)))
        return error;
    set_values(&qp->attr, attr, mask);
    if (qp->state == FV_QPS_RTR && to == FV_QPS_RTS && (error = connect_qp(qp))) {
        set_values(&qp->attr, &before, mask);
        return error;
    }
    enter_state(qp, to, mask);
    qp->native.qp_base.state = to;
    return 0;
}

int fvi_soft_modify_qp(fv_qp *handle, fv_qp_attr *attr, int mask)
{
    soft_qp *qp = (soft_qp *)handle;
    int error;

    if (!soft_enter(qp->nic))
        return ECHILD;
    /* What has come already is judged by the old state, and what is acknowledged is not flushed. */
    fvi_soft_catch_up(qp->nic);
    error = modify(qp, attr, (uint32_t)mask);
    soft_leave(qp->nic);
    return error;
}
