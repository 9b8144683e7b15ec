#include "device/card.h"

#include <string.h>

/* Cards disagree on what a length of 2 GiB means, so requests stay below it. */
#define MAX_TRANSFER (1U << 30)

#define VENDOR_MELLANOX  0x02c9
#define VENDOR_HISILICON 0x19e5
#define FIRST_HIP09      0xa228 /* the parts before it are Hip08 */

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

fvi_card fvi_card_as_stated(const fvi_port *port)
{
    const fv_device_attr *limits = &port->limits;
    const bool is_iwarp = port->transport == FV_TRANSPORT_IWARP;
    const bool is_soft_roce = fvi_port_is_soft_roce(port);
    const bool is_hip08 =
        limits->vendor_id == VENDOR_HISILICON && limits->vendor_part_id < FIRST_HIP09;

    return (fvi_card){
        .features = features_of(port),
        /* mana leaves it at 0. */
        .max_transfer =
            port->attr.max_msg_sz - 1 < MAX_TRANSFER ? port->attr.max_msg_sz : MAX_TRANSFER,
        /* mana grants any, and then ignores the flag. */
        .max_inline = strncmp(port->name, "mana", 4) ? FVI_MOST_INLINE : 0,
        .max_queue_depth = (uint32_t)FVI_MIN(limits->max_qp_wr, limits->max_cqe),
        .max_shared_recvs = (uint32_t)FVI_MIN(limits->max_srq_wr, limits->max_cqe),
        .max_completions = (uint32_t)limits->max_cqe,
        .max_rd_atomic = (uint32_t)FVI_MIN(limits->max_qp_rd_atom, limits->max_qp_init_rd_atom),
        /* Hip08 takes a longer one, and leaves it unset. */
        .max_ack_timeout = is_hip08 ? 20 : 31,
        /* mlx5 says so only when the bind is posted. */
        .max_grant = limits->vendor_id == VENDOR_MELLANOX ? UINT64_C(1) << 31 : UINT64_MAX,
        .is_iwarp = is_iwarp,
        .has_no_address = port->link != FV_ENDPOINT_ETHERNET,
        .explains_faults = port->link == FV_ENDPOINT_SOFT,
        /* Soft-RoCE's fence waits for later reads too, which hangs a request that is retried. cxgb4
         * fences sends alone. */
        .fence_is_unsafe = is_soft_roce || is_iwarp,
        /* After a loss, Soft-RoCE can complete one by the acknowledgement of an earlier write. */
        .atomics_go_alone = is_soft_roce,
    };
}
