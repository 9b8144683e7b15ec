/* Shared receive queues, work queues and indirection tables. */
#include "verbs/call.h"
#include "verbs/events.h"
#include "verbs/explain.h"
#include "verbs/shortage.h"

static int created(fv_context *context, const fv_srq *srq, const fv_srq_attr *asked)
{
    if (srq)
        return 0;
    return fvi_failed(context, fvi_explain_srq(context, errno, asked),
                      "create a shared receive queue of %u entries", asked->max_wr);
}

int fv_create_srq(fv_pd *pd, fv_srq_init_attr *attr, fv_srq **srq)
{
    *srq = FVI_MAKE(pd->context, create_srq, pd, attr);
    return created(pd->context, *srq, &attr->attr);
}

static bool is_basic(const fv_srq_init_attr_ex *attr)
{
    return (attr->comp_mask & ~(uint32_t)FV_SRQ_INIT_ATTR_TYPE) == FV_SRQ_INIT_ATTR_PD &&
           (!(attr->comp_mask & FV_SRQ_INIT_ATTR_TYPE) || attr->srq_type == FV_SRQT_BASIC);
}

int fv_create_srq_ex(fv_context *context, fv_srq_init_attr_ex *attr, fv_srq **srq)
{
    if (is_basic(attr)) {
        fv_srq_init_attr basic = {attr->srq_context, attr->attr};
        int result = fv_create_srq(attr->pd, &basic, srq);

        attr->attr = basic.attr;
        return result;
    }
    *srq = fvi_mask_is_known(attr->comp_mask, 2 * FV_SRQ_INIT_ATTR_TM - 1)
               ? FVI_MAKE_EX(context, create_srq_ex, context, attr)
               : NULL;
    return created(context, *srq, &attr->attr);
}

int fv_modify_srq(fv_srq *srq, fv_srq_attr *attr, uint32_t attr_mask)
{
    return fvi_done(srq->context, FVI_CALL(srq->context, modify_srq, srq, attr, (int)attr_mask),
                    "change a shared receive queue");
}

int fv_query_srq(fv_srq *srq, fv_srq_attr *attr, size_t size)
{
    fv_srq_attr answer = {0};
    int result = FVI_CALL(srq->context, query_srq, srq, &answer);

    return fvi_answer(fvi_done(srq->context, result, "query a shared receive queue"), attr, size,
                      &answer, sizeof(answer));
}

int fv_get_srq_num(fv_srq *srq, uint32_t *srq_num)
{
    *srq_num = 0;
    return fvi_done(srq->context, FVI_CALL_EX(srq->context, get_srq_num, srq, srq_num),
                    "get the XRC number of a shared receive queue");
}

int fv_destroy_srq(fv_srq *srq)
{
    fv_context *context = srq->context;

    fvi_events_settle(srq, FVI_ANY_EVENT_TYPE);
    return fvi_done(context, FVI_CALL(context, destroy_srq, srq), "destroy a shared receive queue");
}

int fv_create_wq(fv_context *context, fv_wq_init_attr *attr, fv_wq **wq)
{
    *wq = fvi_mask_is_known(attr->comp_mask, FV_WQ_INIT_ATTR_FLAGS)
              ? FVI_MAKE_EX(context, create_wq, context, attr)
              : NULL;
    if (!*wq)
        return fvi_failed(context, fvi_explain_creation(errno, fvi_queue_bytes(attr->max_wr)),
                          "create a work queue of %u entries", attr->max_wr);
    /* Providers leave these to the inline ibv_create_wq(). */
    (*wq)->wq_context = attr->wq_context;
    (*wq)->events_completed = 0;
    pthread_mutex_init(&(*wq)->mutex, NULL);
    pthread_cond_init(&(*wq)->cond, NULL);
    return 0;
}

int fv_modify_wq(fv_wq *wq, fv_wq_attr *attr)
{
    return fvi_done(wq->context, FVI_CALL_EX(wq->context, modify_wq, wq, attr),
                    "change a work queue");
}

int fv_destroy_wq(fv_wq *wq)
{
    fv_context *context = wq->context;

    fvi_events_settle(wq, FVI_ANY_EVENT_TYPE);
    return fvi_done(context, FVI_CALL_EX(context, destroy_wq, wq), "destroy a work queue");
}

int fv_create_rwq_ind_table(fv_context *context, fv_rwq_ind_table_init_attr *attr,
                            fv_rwq_ind_table **table)
{
    *table = fvi_mask_is_known(attr->comp_mask, 0)
                 ? FVI_MAKE_EX(context, create_rwq_ind_table, context, attr)
                 : NULL;
    return fvi_made(context, *table, "create an RSS indirection table");
}

int fv_destroy_rwq_ind_table(fv_rwq_ind_table *table)
{
    fv_context *context = table->context;

    return fvi_done(context, FVI_CALL_EX(context, destroy_rwq_ind_table, table),
                    "destroy an RSS indirection table");
}
