#include "verbs/explain.h"

#include <inttypes.h>

#include "verbs/call.h"
#include "verbs/mapping.h"
#include "verbs/shortage.h"

#define REMOTE_CHANGES (FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_ATOMIC)
#define TIMESTAMPS                                                                                 \
    (FV_WC_EX_WITH_COMPLETION_TIMESTAMP | FV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

typedef struct limit {
    const char *name;
    int64_t asked, allowed;
} limit;

/* Whether there is anything to explain, and the device's attributes to do it with. */
static bool can_explain(fv_context *context, fv_device_attr_ex *device)
{
    return !fvi_has_refusal() && fv_query_device_ex(context, NULL, device, sizeof(*device)) == 0;
}

static int lacks(const char *feature)
{
    return fvi_refuse(EOPNOTSUPP, "unsupported: the device has no %s", feature);
}

/* Refuses the first that is exceeded, with EINVAL whatever the driver said: bnxt_re says nothing,
 * erdma EIO, and others ENOMEM. A limit of 0 is one that the device did not state. */
static bool exceeds(const limit *limits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (limits[i].allowed > 0 && limits[i].asked > limits[i].allowed)
            return fvi_refuse(EINVAL, "%s is %" PRId64 ", and the device allows %" PRId64,
                              limits[i].name, limits[i].asked, limits[i].allowed);
    return false;
}

/* What drivers say of memory that they cannot pin. */
static bool may_be_the_memory(int result)
{
    int errnum = fvi_errnum(result);

    return !result || errnum == EFAULT || errnum == EINVAL || errnum == EOPNOTSUPP;
}

int fvi_explain_registration(fv_context *context, int result, const void *addr, size_t length,
                             uint32_t access)
{
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (errnum == EFAULT)
        return fvi_explain_mapping(errnum, addr, length, access);
    if (!can_explain(context, &device))
        return fvi_explain_creation(result, length);
    if (access & FV_ACCESS_ON_DEMAND && !(device.odp_caps.general_caps & FV_ODP_SUPPORT))
        return lacks("on-demand paging");
    if (access & REMOTE_CHANGES && !(access & FV_ACCESS_LOCAL_WRITE))
        return fvi_refuse(EINVAL, "remote writes and atomics need FV_ACCESS_LOCAL_WRITE too");
    if (!length)
        return fvi_refuse(EINVAL, "the device takes no empty region");
    if (access & FV_ACCESS_ON_DEMAND)
        return fvi_explain_creation(result, 0);
    if (device.orig_attr.max_mr_size && length > device.orig_attr.max_mr_size)
        return fvi_refuse(EINVAL, "the device's largest region is %s",
                          fvi_size_text(device.orig_attr.max_mr_size).text);
    if (may_be_the_memory(result)) {
        if (access & FV_ACCESS_REMOTE_ATOMIC && device.orig_attr.atomic_cap == FV_ATOMIC_NONE)
            return lacks("atomics");
        if (fvi_explain_mapping(errnum, addr, length, access) == EFAULT)
            return EFAULT;
    }
    return fvi_explain_creation(result, length);
}

int fvi_explain_cq(fv_context *context, int result, const fv_cq_init_attr_ex *attr)
{
    fv_device_attr_ex device;

    if (can_explain(context, &device)) {
        if (attr->wc_flags & TIMESTAMPS && !device.completion_timestamp_mask)
            return lacks("completion timestamps");
        if ((int32_t)attr->cqe < 1 || attr->cqe > (uint32_t)device.orig_attr.max_cqe)
            return fvi_refuse(EINVAL, "the device allows 1 to %d", device.orig_attr.max_cqe);
        if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
            return fvi_refuse(EINVAL, "comp_vector is %d, and the device has %d",
                              (int)attr->comp_vector, context->num_comp_vectors);
    }
    return fvi_explain_creation(result, fvi_queue_bytes(attr->cqe));
}

int fvi_explain_srq(fv_context *context, int result, const fv_srq_attr *attr)
{
    fv_device_attr_ex device;

    if (can_explain(context, &device)) {
        const limit limits[] = {
            {"max_wr", attr->max_wr, device.orig_attr.max_srq_wr},
            {"max_sge", attr->max_sge, device.orig_attr.max_srq_sge},
        };

        if (!device.orig_attr.max_srq)
            return lacks("shared receive queues");
        if (exceeds(limits, FVI_COUNT(limits)))
            return EINVAL;
    }
    return fvi_explain_creation(result, fvi_queue_bytes(attr->max_wr));
}

static const char *missing_qp_feature(const fv_device_attr_ex *device, const fv_qp_init *init)
{
    bool is_xrc = init->qp_type == FV_QPT_XRC_SEND || init->qp_type == FV_QPT_XRC_RECV;

    if (is_xrc && !(device->orig_attr.device_cap_flags & FV_DEVICE_XRC))
        return "XRC";
    if (init->comp_mask & FV_QP_INIT_ATTR_MAX_TSO_HEADER && !device->tso_caps.max_tso)
        return "segmentation offload (TSO)";
    if (init->comp_mask & (FV_QP_INIT_ATTR_IND_TABLE | FV_QP_INIT_ATTR_RX_HASH) &&
        !device->rss_caps.supported_qpts)
        return "receive-side scaling (RSS)";
    return NULL;
}

int fvi_explain_qp(fv_context *context, int result, const fv_qp_init *init)
{
    uint64_t bytes = fvi_queue_bytes((uint64_t)init->cap.max_send_wr + init->cap.max_recv_wr);
    int errnum = result ? fvi_errnum(result) : EINVAL;
    fv_device_attr_ex device;

    if (!can_explain(context, &device))
        return fvi_explain_creation(result, bytes);
    const char *feature = missing_qp_feature(&device, init);
    const limit limits[] = {
        {"max_send_wr", init->cap.max_send_wr, device.orig_attr.max_qp_wr},
        {"max_recv_wr", init->srq ? 0 : init->cap.max_recv_wr, device.orig_attr.max_qp_wr},
        {"max_send_sge", init->cap.max_send_sge, device.orig_attr.max_sge},
        {"max_recv_sge", init->srq ? 0 : init->cap.max_recv_sge, device.orig_attr.max_sge},
    };

    if (feature)
        return lacks(feature);
    if (errnum == EPERM && init->qp_type == FV_QPT_RAW_PACKET)
        return fvi_refuse(errnum, "it needs the capability CAP_NET_RAW");
    if (exceeds(limits, FVI_COUNT(limits)))
        return EINVAL;
    if (errnum == EINVAL && init->cap.max_inline_data)
        return fvi_refuse(errnum,
                          "max_inline_data is %u and max_send_sge is %u, which alone or at this "
                          "depth may be over a limit that devices do not state; try less",
                          init->cap.max_inline_data, init->cap.max_send_sge);
    return fvi_explain_creation(result, bytes);
}

int fvi_explain_port(fv_context *context, int result, uint32_t port_num)
{
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (can_explain(context, &device) &&
        (port_num < 1 || port_num > device.orig_attr.phys_port_cnt))
        return fvi_refuse(EINVAL, "there is no port %u; its ports are 1 to %u", port_num,
                          device.orig_attr.phys_port_cnt);
    return errnum;
}

int fvi_poll_failed(const fv_cq *cq, int result)
{
    /* mlx4, mlx5 and hns fail with -2, their own constant, which would read as ENOENT. */
    int errnum = result == -1 || result == -2 ? EIO : result;

    return fvi_failed(cq->context, errnum, "poll a completion queue");
}
