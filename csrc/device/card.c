#include "device/card.h"

/* Cards disagree on what a length of 2 GiB means, so requests stay below it. */
#define MAX_TRANSFER (1U << 30)

static uint32_t features_of(const fv_device_attr *limits)
{
    const uint32_t windows = FV_DEVICE_MEM_WINDOW_TYPE_2A | FV_DEVICE_MEM_WINDOW_TYPE_2B;

    return (limits->atomic_cap != FV_ATOMIC_NONE ? FV_FEATURE_ATOMICS : 0) |
           (limits->device_cap_flags & windows ? FV_FEATURE_GRANTS : 0) |
           (limits->max_srq > 0 ? FV_FEATURE_SHARED_RECVS : 0);
}

fvi_card fvi_card_of(const fvi_port *port)
{
    const fv_device_attr *limits = &port->limits;
    const bool is_soft0 = port->link == FV_ENDPOINT_SOFT;

    return (fvi_card){
        .features = features_of(limits),
        .max_transfer = FVI_MIN(port->attr.max_msg_sz, MAX_TRANSFER),
        .max_queue_depth = (uint32_t)FVI_MIN(limits->max_qp_wr, limits->max_cqe),
        .max_shared_recvs = (uint32_t)FVI_MIN(limits->max_srq_wr, limits->max_cqe),
        .max_completions = (uint32_t)limits->max_cqe,
        .max_rd_atomic = (uint32_t)FVI_MIN(limits->max_qp_rd_atom, limits->max_qp_init_rd_atom),
        .explains_faults = is_soft0,
        /* Soft-RoCE's fence waits for later reads too, which hangs a request that is retried. */
        .fence_can_hang = fvi_port_is_soft_roce(port),
    };
}
