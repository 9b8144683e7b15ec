/* Flow steering and its counters. */
#include "verbs/call.h"
#include "verbs/shortage.h"

int fv_create_flow(fv_qp *qp, fv_flow_attr *attr, fv_flow **flow)
{
    *flow = fvi_mask_is_known(attr->comp_mask, 0) ? FVI_MAKE_EX(qp->context, create_flow, qp, attr)
                                                  : NULL;
    return fvi_made(qp->context, *flow, "create a flow steering rule");
}

int fv_destroy_flow(fv_flow *flow)
{
    fv_context *context = flow->context;

    return fvi_done(context, FVI_CALL_EX(context, destroy_flow, flow),
                    "destroy a flow steering rule");
}

int fv_create_counters(fv_context *context, fv_counters_init_attr *attr, fv_counters **counters)
{
    *counters = fvi_mask_is_known(attr->comp_mask, 0)
                    ? FVI_MAKE_EX(context, create_counters, context, attr)
                    : NULL;
    return fvi_made(context, *counters, "create flow counters");
}

int fv_destroy_counters(fv_counters *counters)
{
    fv_context *context = counters->context;

    return fvi_done(context, FVI_CALL_EX(context, destroy_counters, counters),
                    "destroy flow counters");
}

int fv_attach_counters_point_flow(fv_counters *counters, fv_counter_attach_attr *attr,
                                  fv_flow *flow)
{
    fv_context *context = counters->context;
    int result = fvi_mask_is_known(attr->comp_mask, 0)
                     ? FVI_CALL_EX(context, attach_counters_point_flow, counters, attr, flow)
                     : EINVAL;

    return fvi_done(context, result, "attach a flow counter");
}

int fv_read_counters(fv_counters *counters, uint64_t *values, uint32_t ncounters, uint32_t flags)
{
    fv_context *context = counters->context;

    return fvi_done(context,
                    FVI_CALL_EX(context, read_counters, counters, values, ncounters, flags),
                    "read flow counters");
}
