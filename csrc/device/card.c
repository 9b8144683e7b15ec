#include "device/card.h"

/* Cards disagree on what a length of 2 GiB means, so requests stay below it. */
#define MAX_TRANSFER (1U << 30)

#define VENDOR_MELLANOX     0x02c9 /* its IEEE number, which firmware gives */
#define VENDOR_MELLANOX_PCI 0x15b3
#define VENDOR_MICROSOFT    0x1414
#define VENDOR_HISILICON    0x19e5
#define HW_VER_HIP09        0x130

static uint32_t features_of(const fvi_port *port)
{
    const uint32_t windows = FV_DEVICE_MEM_WINDOW_TYPE_2A | FV_DEVICE_MEM_WINDOW_TYPE_2B;
    const fv_device_attr *limits = &port->limits;

    /* Some iWARP cards have more, but nothing tells whether the peer's does. */
    if (port->transport != FV_TRANSPORT_IB)
        return 0;
    return FV_FEATURE_IMMEDIATES | FV_FEATURE_ENDPOINTS |
           (limits->atomic_cap != FV_ATOMIC_NONE ? FV_FEATURE_ATOMICS : 0) |
           (limits->device_cap_flags & windows ? FV_FEATURE_GRANTS : 0) |
           (limits->max_srq > 0 && limits->max_srq_wr > 0 ? FV_FEATURE_SHARED_RECVS : 0);
}

static uint32_t most_inline(const fvi_port *port)
{
    /* mana grants any, and then ignores the flag. Its older drivers name no vendor, and no other
     * leaves max_msg_sz at 0. */
    if (port->limits.vendor_id == VENDOR_MICROSOFT || !port->attr.max_msg_sz)
        return 0;
    /* Up to rdma-core 45, hns grants more than fits a request, and then refuses the post. No trial
     * shows that, since it takes no inline data at all before a peer's MTU is known. */
    return port->limits.vendor_id == VENDOR_HISILICON ? 32 : FVI_MOST_INLINE;
}

fvi_card fvi_card_as_stated(const fvi_port *port)
{
    const fv_device_attr *limits = &port->limits;
    const bool is_iwarp = port->transport == FV_TRANSPORT_IWARP;
    const bool is_soft_roce = fvi_port_is_soft_roce(port);
    const uint32_t vendor = limits->vendor_id;
    const bool is_hip08 = vendor == VENDOR_HISILICON && limits->hw_ver != HW_VER_HIP09;
    const bool is_mellanox = vendor == VENDOR_MELLANOX || vendor == VENDOR_MELLANOX_PCI;

    return (fvi_card){
        .features = features_of(port),
        .max_transfer =
            port->attr.max_msg_sz - 1 < MAX_TRANSFER ? port->attr.max_msg_sz : MAX_TRANSFER,
        .max_inline = most_inline(port),
        .max_queue_depth = (uint32_t)FVI_MIN(limits->max_qp_wr, limits->max_cqe),
        .max_shared_recvs = (uint32_t)FVI_MIN(limits->max_srq_wr, limits->max_cqe),
        .max_completions = (uint32_t)limits->max_cqe,
        .max_rd_atomic = (uint32_t)FVI_MIN(limits->max_qp_rd_atom, limits->max_qp_init_rd_atom),
        /* Hip08 takes a longer one, and leaves it unset. */
        .max_ack_timeout = is_hip08 ? 20 : 31,
        /* mlx5 says so only when the bind is posted. */
        .max_grant = is_mellanox ? UINT64_C(1) << 31 : UINT64_MAX,
        .is_iwarp = is_iwarp,
        .ignores_iova = vendor == FVI_VENDOR_SIW,
        .has_no_address = port->link != FV_ENDPOINT_ETHERNET,
        .explains_faults = port->link == FV_ENDPOINT_SOFT,
        /* Soft-RoCE's fence waits for later reads too, which hangs a request that is retried. cxgb4
         * fences sends alone. */
        .fence_is_unsafe = is_soft_roce || is_iwarp,
        /* After a loss, Soft-RoCE can complete one by the acknowledgement of an earlier write. */
        .atomics_go_alone = is_soft_roce,
    };
}
