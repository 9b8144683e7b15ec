/* librdmacm's exported calls, served by soft0. The shorthands of rdma_verbs.h are inline verbs. */
#include "soft/soft.h"

#define FORWARD(type, call, parameters, ...)                                                       \
    type rdma_##call parameters                                                                    \
    {                                                                                              \
        return fvi_soft_cm_driver.call(__VA_ARGS__);                                               \
    }
#define FORWARD_VOID(call, parameters, ...)                                                        \
    void rdma_##call parameters                                                                    \
    {                                                                                              \
        fvi_soft_cm_driver.call(__VA_ARGS__);                                                      \
    }

// clang-format off
FORWARD(fv_cm_event_channel *, create_event_channel, (void), )
FORWARD_VOID(destroy_event_channel, (fv_cm_event_channel *channel), channel)
FORWARD(fv_context **, get_devices, (int *count), count)
FORWARD_VOID(free_devices, (fv_context **list), list)
FORWARD(int, create_id,
        (fv_cm_event_channel *channel, fv_cm_id **id, void *context, uint32_t ps),
        channel, id, context, ps)
FORWARD(int, destroy_id, (fv_cm_id *id), id)
FORWARD(int, migrate_id, (fv_cm_id *id, fv_cm_event_channel *channel), id, channel)
FORWARD(int, set_option,
        (fv_cm_id *id, int level, int optname, const void *optval, size_t optlen),
        id, level, optname, optval, optlen)
FORWARD(int, bind_addr, (fv_cm_id *id, const void *addr), id, addr)
FORWARD(int, listen, (fv_cm_id *id, int backlog), id, backlog)
FORWARD(int, resolve_addr,
        (fv_cm_id *id, const void *src_addr, const void *dst_addr, int timeout_ms),
        id, src_addr, dst_addr, timeout_ms)
FORWARD(int, resolve_route, (fv_cm_id *id, int timeout_ms), id, timeout_ms)
FORWARD(int, create_qp, (fv_cm_id *id, fv_pd *pd, fv_qp_init *init), id, pd, init)
FORWARD_VOID(destroy_qp, (fv_cm_id *id), id)
FORWARD(int, create_srq, (fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *init), id, pd, init)
FORWARD_VOID(destroy_srq, (fv_cm_id *id), id)
FORWARD(int, connect, (fv_cm_id *id, fv_cm_conn_param *param), id, param)
FORWARD(int, accept, (fv_cm_id *id, fv_cm_conn_param *param), id, param)
FORWARD(int, reject,
        (fv_cm_id *id, const void *private_data, uint8_t private_data_len),
        id, private_data, private_data_len)
FORWARD(int, notify, (fv_cm_id *id, uint32_t event_type), id, event_type)
FORWARD(int, disconnect, (fv_cm_id *id), id)
FORWARD(int, join_multicast, (fv_cm_id *id, const void *addr, void *context), id, addr, context)
FORWARD(int, leave_multicast, (fv_cm_id *id, const void *addr), id, addr)
FORWARD(int, get_cm_event, (fv_cm_event_channel *channel, fv_cm_event **event), channel, event)
FORWARD(int, ack_cm_event, (fv_cm_event *event), event)
FORWARD(int, getaddrinfo,
        (const char *node, const char *service, const fv_cm_addrinfo *hints,
         fv_cm_addrinfo **result),
        node, service, hints, result)
FORWARD_VOID(freeaddrinfo, (fv_cm_addrinfo *result), result)
FORWARD(int, create_ep,
        (fv_cm_id **id, fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init), id, info, pd, init)
FORWARD_VOID(destroy_ep, (fv_cm_id *id), id)
FORWARD(int, get_request, (fv_cm_id *listen_id, fv_cm_id **id), listen_id, id)
FORWARD(uint16_t, get_src_port, (fv_cm_id *id), id)
FORWARD(uint16_t, get_dst_port, (fv_cm_id *id), id)
FORWARD(int, create_qp_ex, (fv_cm_id *id, fv_qp_init *init), id, init)
FORWARD(int, create_srq_ex, (fv_cm_id *id, fv_srq_init_attr_ex *init), id, init)
FORWARD(int, join_multicast_ex,
        (fv_cm_id *id, fv_cm_join_mc_attr_ex *attr, void *context), id, attr, context)
FORWARD(int, init_qp_attr,
        (fv_cm_id *id, fv_qp_attr *attr, uint32_t *attr_mask), id, attr, attr_mask)
FORWARD(int, establish, (fv_cm_id *id), id)
FORWARD(int, set_local_ece, (fv_cm_id *id, fv_ece *ece), id, ece)
FORWARD(int, get_remote_ece, (fv_cm_id *id, fv_ece *ece), id, ece)
FORWARD(int, reject_ece,
        (fv_cm_id *id, const void *private_data, uint8_t private_data_len),
        id, private_data, private_data_len)
// clang-format on
