#include "verbs/explain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "verbs/call.h"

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

/* A limit of 0 is one that the device did not state. */
static int explain_limits(int errnum, const limit *limits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (limits[i].allowed > 0 && limits[i].asked > limits[i].allowed)
            return fvi_refuse(errnum, "%s is %" PRId64 ", and the device allows %" PRId64,
                              limits[i].name, limits[i].asked, limits[i].allowed);
    return errnum;
}

static uint64_t pinned_bytes(void)
{
    static const char label[] = "VmPin:";
    FILE *status = fopen("/proc/self/status", "re");
    uint64_t kib = 0;
    char line[256];

    if (!status)
        return 0;
    while (fgets(line, sizeof(line), status))
        if (strncmp(line, label, strlen(label)) == 0)
            kib = strtoull(line + strlen(label), NULL, 10);
    fclose(status);
    return kib * 1024;
}

int fvi_explain_memlock(int result)
{
    int errnum = fvi_errnum(result);
    struct rlimit memlock;
    char pinned[sizeof(fvi_text) + 32] = "";

    if (fvi_has_refusal() || getrlimit(RLIMIT_MEMLOCK, &memlock) ||
        memlock.rlim_cur == RLIM_INFINITY)
        return errnum;
    /* The kernel says EPERM when nothing at all may be locked. */
    if (errnum != ENOMEM && !(errnum == EPERM && memlock.rlim_cur == 0))
        return errnum;
    uint64_t bytes = pinned_bytes();

    if (bytes)
        snprintf(pinned, sizeof(pinned), ", with %s pinned already", fvi_size_text(bytes).text);
    return fvi_refuse(ENOMEM,
                      "the locked-memory limit is %s%s; raise it with `ulimit -l` "
                      "(Docker: --ulimit memlock=-1)",
                      fvi_size_text(memlock.rlim_cur).text, pinned);
}

static int explain_fault(void)
{
    const char *refusal = fvi_take_refusal();
    char cause[256];

    snprintf(cause, sizeof(cause), "%s",
             refusal ? refusal : "the range is not all host memory mapped with that access");
    return fvi_refuse(EFAULT,
                      "%s; GPU memory needs a card with a peer memory module (such as "
                      "nvidia-peermem), or registration as a dma-buf",
                      cause);
}

int fvi_explain_registration(fv_context *context, int result, size_t length, uint32_t access)
{
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (errnum == EFAULT)
        return explain_fault();
    if (!can_explain(context, &device))
        return errnum;
    if (access & FV_ACCESS_ON_DEMAND && !(device.odp_caps.general_caps & FV_ODP_SUPPORT))
        return lacks("on-demand paging");
    if (errnum != EINVAL)
        return fvi_explain_memlock(errnum);
    if (access & REMOTE_CHANGES && !(access & FV_ACCESS_LOCAL_WRITE))
        return fvi_refuse(errnum, "remote writes and atomics need FV_ACCESS_LOCAL_WRITE too");
    if (access & FV_ACCESS_REMOTE_ATOMIC && device.orig_attr.atomic_cap == FV_ATOMIC_NONE)
        return lacks("atomics");
    if (!length)
        return fvi_refuse(errnum, "the device takes no empty region");
    if (device.orig_attr.max_mr_size && length > device.orig_attr.max_mr_size)
        return fvi_refuse(errnum, "the device's largest region is %s",
                          fvi_size_text(device.orig_attr.max_mr_size).text);
    return errnum;
}

int fvi_explain_cq(fv_context *context, int result, const fv_cq_init_attr_ex *attr)
{
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (!can_explain(context, &device))
        return errnum;
    if (attr->wc_flags & TIMESTAMPS && !device.completion_timestamp_mask)
        return lacks("completion timestamps");
    if (errnum != EINVAL)
        return fvi_explain_memlock(errnum);
    if ((int32_t)attr->cqe < 1 || attr->cqe > (uint32_t)device.orig_attr.max_cqe)
        return fvi_refuse(errnum, "the device allows 1 to %d", device.orig_attr.max_cqe);
    if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
        return fvi_refuse(errnum, "comp_vector is %d, and the device has %d",
                          (int)attr->comp_vector, context->num_comp_vectors);
    return errnum;
}

int fvi_explain_srq(fv_context *context, int result, const fv_srq_attr *attr)
{
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (!can_explain(context, &device))
        return errnum;
    if (!device.orig_attr.max_srq)
        return lacks("shared receive queues");
    const limit limits[] = {
        {"max_wr", attr->max_wr, device.orig_attr.max_srq_wr},
        {"max_sge", attr->max_sge, device.orig_attr.max_srq_sge},
    };

    return fvi_explain_memlock(explain_limits(errnum, limits, FVI_COUNT(limits)));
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
    int errnum = fvi_errnum(result);
    fv_device_attr_ex device;

    if (!can_explain(context, &device))
        return errnum;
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
    errnum = fvi_explain_memlock(explain_limits(errnum, limits, FVI_COUNT(limits)));
    if (errnum == EINVAL && !fvi_has_refusal() && init->cap.max_inline_data)
        fvi_refuse(errnum,
                   "max_inline_data is %u, which may be over a limit that devices do not "
                   "state; try less",
                   init->cap.max_inline_data);
    return errnum;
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
