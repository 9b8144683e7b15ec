/* Work queues, indirection tables, flows and counters. */
#include "recording.h"

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    *bad_wr = wr;
    return RECORD("post_wq_recv", P(wq), wr->wr_id, P(wr->sg_list), wr->num_sge);
}

/* Like a provider, leaves wq_context to its caller. */
static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
    struct ibv_wq *wq =
        make(RECORD("create_wq", P(attr->wq_context), attr->wq_type, attr->max_wr, attr->max_sge,
                    P(attr->pd), P(attr->cq), attr->comp_mask, attr->create_flags),
             sizeof(*wq));

    if (wq)
        *wq = (struct ibv_wq){.context = context,
                              .pd = attr->pd,
                              .cq = attr->cq,
                              .wq_num = next_number(),
                              .post_recv = post_wq_recv};
    return wq;
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
    if (attr->attr_mask & IBV_WQ_ATTR_STATE)
        wq->state = attr->wq_state;
    return RECORD("modify_wq", P(wq), attr->attr_mask, attr->wq_state, attr->curr_wq_state,
                  attr->flags, attr->flags_mask);
}

static int destroy_wq(struct ibv_wq *wq)
{
    return destroy(RECORD("destroy_wq", P(wq)), wq);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
                                              struct ibv_rwq_ind_table_init_attr *attr)
{
    int errnum =
        RECORD("create_rwq_ind_table", attr->log_ind_tbl_size, P(attr->ind_tbl), attr->comp_mask);

    for (size_t index = 0; index < (size_t)1 << attr->log_ind_tbl_size; index++) {
        const struct ibv_wq *wq = attr->ind_tbl[index];

        RECORD("ind_tbl", index, P(wq), wq->wq_num);
    }
    struct ibv_rwq_ind_table *table = make(errnum, sizeof(*table));

    if (table)
        table->context = context;
    return table;
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
    return destroy(RECORD("destroy_rwq_ind_table", P(table)), table);
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
    int errnum = RECORD("create_flow", P(qp), attr->comp_mask, attr->type, attr->size,
                        attr->priority, attr->num_of_specs, attr->port, attr->flags);
    const uint8_t *next = (const uint8_t *)(attr + 1);

    for (int i = 0; i < attr->num_of_specs; i++) {
        struct ibv_flow_spec_action_drop header; /* only a type and a size */
        const struct ibv_flow_spec_action_drop *spec = memcpy(&header, next, sizeof(header));

        RECORD("flow_spec", spec->type, spec->size);
        record_bytes("flow_spec_bytes", next, spec->size);
        next += spec->size;
    }
    struct ibv_flow *flow = make(errnum, sizeof(*flow));

    if (flow)
        flow->context = qp->context;
    return flow;
}

static int destroy_flow(struct ibv_flow *flow)
{
    return destroy(RECORD("destroy_flow", P(flow)), flow);
}

static struct ibv_counters *create_counters(struct ibv_context *context,
                                            struct ibv_counters_init_attr *attr)
{
    struct ibv_counters *counters =
        make(RECORD("create_counters", attr->comp_mask), sizeof(*counters));

    if (counters)
        counters->context = context;
    return counters;
}

static int attach_counters(struct ibv_counters *counters, struct ibv_counter_attach_attr *attr,
                           struct ibv_flow *flow)
{
    return RECORD("attach_counters_point_flow", P(counters), attr->counter_desc, attr->index,
                  P(flow));
}

/* Counter N reads 100 + N. */
static int read_counters(struct ibv_counters *counters, uint64_t *values, uint32_t ncounters,
                         uint32_t flags)
{
    for (uint32_t i = 0; i < ncounters; i++)
        values[i] = 100 + i;
    return RECORD("read_counters", P(counters), ncounters, flags);
}

static int destroy_counters(struct ibv_counters *counters)
{
    return destroy(RECORD("destroy_counters", P(counters)), counters);
}

void add_offload_ops(struct verbs_context *ops)
{
    ops->create_wq = create_wq;
    ops->modify_wq = modify_wq;
    ops->destroy_wq = destroy_wq;
    ops->create_rwq_ind_table = create_table;
    ops->destroy_rwq_ind_table = destroy_table;
    ops->ibv_create_flow = create_flow;
    ops->ibv_destroy_flow = destroy_flow;
    ops->create_counters = create_counters;
    ops->attach_counters_point_flow = attach_counters;
    ops->read_counters = read_counters;
    ops->destroy_counters = destroy_counters;
}
