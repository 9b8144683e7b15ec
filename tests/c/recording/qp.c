/* Queue pairs, shared receive queues and address handles. */
#include "recording.h"

typedef struct recorded_srq {
    struct ibv_srq srq;
    struct ibv_srq_attr attr;
} recorded_srq;

static int check_qp(const device_config *config, const struct ibv_qp_init_attr_ex *attr)
{
    const struct ibv_qp_cap *cap = &attr->cap;

    if (attr->qp_type == IBV_QPT_RC && !config->rc)
        return EOPNOTSUPP;
    bool fits = cap->max_send_wr <= config->max_qp_wr && cap->max_recv_wr <= config->max_qp_wr &&
                cap->max_send_sge <= config->max_sge && cap->max_recv_sge <= config->max_sge &&
                cap->max_inline_data <= config->max_inline;

    return fits ? 0 : EINVAL;
}

static struct ibv_qp *make_qp(int errnum, struct ibv_context *context,
                              const struct ibv_qp_init_attr_ex *attr)
{
    recorded_qp *qp = make(errnum ? errnum : check_qp(config_of(context), attr),
                           sizeof(*qp) + attr->cap.max_recv_wr * sizeof(uint64_t));

    if (!qp)
        return NULL;
    qp->ex.qp_base = (struct ibv_qp){
        .context = context,
        .qp_context = attr->qp_context,
        .pd = attr->pd,
        .send_cq = attr->send_cq,
        .recv_cq = attr->recv_cq,
        .srq = attr->srq,
        .qp_num = next_number(),
        .qp_type = attr->qp_type,
    };
    qp->cap = attr->cap;
    qp->signals_all = attr->sq_sig_all;
    if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        add_builders(&qp->ex, attr->send_ops_flags);
    return &qp->ex.qp_base;
}

static int record_init(const char *call, const struct ibv_qp_init_attr_ex *attr)
{
    return RECORD(call, P(attr->qp_context), P(attr->send_cq), P(attr->recv_cq), P(attr->srq),
                  attr->cap.max_send_wr, attr->cap.max_recv_wr, attr->cap.max_send_sge,
                  attr->cap.max_recv_sge, attr->cap.max_inline_data, attr->qp_type,
                  attr->sq_sig_all, attr->comp_mask, P(attr->pd), P(attr->xrcd), attr->create_flags,
                  attr->max_tso_header, P(attr->rwq_ind_tbl), attr->rx_hash_conf.rx_hash_function,
                  attr->rx_hash_conf.rx_hash_key_len, P(attr->rx_hash_conf.rx_hash_key),
                  attr->rx_hash_conf.rx_hash_fields_mask, attr->source_qpn, attr->send_ops_flags);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = qp_init_attr->qp_type, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

    memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    return make_qp(record_init("create_qp", &attr), pd->context, &attr);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
    int errnum = record_init("create_qp_ex", attr);

    if (attr->comp_mask & IBV_QP_INIT_ATTR_RX_HASH)
        record_bytes("rx_hash_key", attr->rx_hash_conf.rx_hash_key,
                     attr->rx_hash_conf.rx_hash_key_len);
    return make_qp(errnum, context, attr);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    const struct ibv_qp_init_attr_ex init = {.qp_context = attr->qp_context,
                                             .qp_type = attr->qp_type};
    struct ibv_qp *qp = make_qp(RECORD("open_qp", attr->comp_mask, attr->qp_num, P(attr->xrcd),
                                       P(attr->qp_context), attr->qp_type),
                                context, &init);

    if (qp)
        qp->qp_num = attr->qp_num;
    return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    struct ibv_qp_ex *ex = (struct ibv_qp_ex *)qp;

    return ex->wr_start ? ex : NULL;
}

static int check_change(const device_config *config, const struct ibv_qp_attr *attr, int mask)
{
    bool wants_atomics =
        mask & IBV_QP_ACCESS_FLAGS && attr->qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC;
    bool is_too_deep =
        (mask & IBV_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > config->rd_atomic) ||
        (mask & IBV_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > config->rd_atomic);

    return (wants_atomics && !config->remote_atomics) || is_too_deep ? EINVAL : 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    int errnum = RECORD(
        "modify_qp", P(qp), attr_mask, attr->qp_state, attr->path_mtu, attr->qkey, attr->rq_psn,
        attr->sq_psn, attr->dest_qp_num, attr->qp_access_flags, attr->ah_attr.grh.flow_label,
        attr->ah_attr.grh.sgid_index, attr->ah_attr.grh.hop_limit, attr->ah_attr.grh.traffic_class,
        attr->ah_attr.dlid, attr->ah_attr.sl, attr->ah_attr.is_global, attr->ah_attr.port_num,
        attr->pkey_index, attr->max_rd_atomic, attr->max_dest_rd_atomic, attr->min_rnr_timer,
        attr->port_num, attr->timeout, attr->retry_cnt, attr->rnr_retry, attr->rate_limit);

    if (attr_mask & IBV_QP_AV)
        record_bytes("dgid", attr->ah_attr.grh.dgid.raw, sizeof(union ibv_gid));
    if (!errnum)
        errnum = check_change(config_of(qp->context), attr, attr_mask);
    if (errnum || !(attr_mask & IBV_QP_STATE))
        return errnum;
    lock();
    qp->state = attr->qp_state;
    if (qp->state == IBV_QPS_ERR)
        enter_error((recorded_qp *)qp);
    unlock();
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    const recorded_qp *recorded = (recorded_qp *)qp;

    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->cap = recorded->cap;
    *init_attr =
        (struct ibv_qp_init_attr){qp->qp_context, qp->send_cq, qp->recv_cq,          qp->srq,
                                  recorded->cap,  qp->qp_type, recorded->signals_all};
    return RECORD("query_qp", P(qp), attr_mask);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    lock();
    forget_completions(qp->send_cq, (recorded_qp *)qp);
    unlock();
    return destroy(RECORD("destroy_qp", P(qp)), qp);
}

static int modify_qp_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
    return RECORD("modify_qp_rate_limit", P(qp), attr->rate_limit, attr->max_burst_sz,
                  attr->typical_pkt_sz);
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
    return !RECORD("query_qp_data_in_order", P(qp), op, flags);
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    ((recorded_qp *)qp)->ece = *ece;
    return RECORD("set_ece", P(qp), ece->vendor_id, ece->options);
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    *ece = ((recorded_qp *)qp)->ece;
    return RECORD("query_ece", P(qp));
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return RECORD("attach_mcast", P(qp), P(gid), lid);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return RECORD("detach_mcast", P(qp), P(gid), lid);
}

static struct ibv_srq *make_srq(int errnum, struct ibv_context *context, struct ibv_pd *pd,
                                void *srq_context, struct ibv_srq_attr attr)
{
    recorded_srq *made = make(config_of(context)->srq ? errnum : EOPNOTSUPP, sizeof(*made));

    if (!made)
        return NULL;
    *made = (recorded_srq){
        {.context = context, .srq_context = srq_context, .pd = pd, .handle = next_number()}, attr};
    return &made->srq;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    const struct ibv_srq_init_attr *init = srq_init_attr;
    int errnum = RECORD("create_srq", P(pd), P(init->srq_context), init->attr.max_wr,
                        init->attr.max_sge, init->attr.srq_limit);

    return make_srq(errnum, pd->context, pd, init->srq_context, init->attr);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
    int errnum =
        RECORD("create_srq_ex", P(init->srq_context), init->attr.max_wr, init->attr.max_sge,
               init->attr.srq_limit, init->comp_mask, init->srq_type, P(init->pd), P(init->xrcd),
               P(init->cq), init->tm_cap.max_num_tags, init->tm_cap.max_ops);

    return make_srq(errnum, context, init->pd, init->srq_context, init->attr);
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    return RECORD("modify_srq", P(srq), srq_attr->max_wr, srq_attr->srq_limit, srq_attr_mask);
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    *srq_attr = ((recorded_srq *)srq)->attr;
    return RECORD("query_srq", P(srq));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *srq_num)
{
    *srq_num = srq->handle;
    return RECORD("get_srq_num", P(srq), srq->handle);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return destroy(RECORD("destroy_srq", P(srq)), srq);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = make(RECORD("create_ah", P(pd), attr->grh.sgid_index, attr->dlid, attr->sl,
                                    attr->is_global, attr->port_num),
                             sizeof(*ah));

    if (ah)
        *ah = (struct ibv_ah){pd->context, pd, next_number()};
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    return destroy(RECORD("destroy_ah", P(ah)), ah);
}

void add_qp_ops(struct verbs_context *ops)
{
    ops->create_qp_ex = create_qp_ex;
    ops->open_qp = open_qp;
    ops->modify_qp_rate_limit = modify_qp_rate_limit;
    ops->create_srq_ex = create_srq_ex;
    ops->get_srq_num = get_srq_num;
}
