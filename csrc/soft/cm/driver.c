/* soft0's table of rdma_cm. */
#include <stdlib.h>

#include "soft/cm/calls.h"
#include "soft/cm/service.h"
#include "soft/soft.h"

static fv_context **get_devices(int *count)
{
    fv_context **list;
    soft_cm_device device;
    int error = fvi_soft_cm_start(&device);

    if (count)
        *count = 0;
    if (soft_cm_result(error))
        return NULL;
    if (!(list = calloc(2, sizeof(void *))))
        return soft_fail_null(ENOMEM, "there is no memory for a list");
    list[0] = device.context;
    if (count)
        *count = 1;
    return list;
}

static void free_devices(fv_context **list)
{
    free(list);
}

static uint16_t get_src_port(fv_cm_id *id)
{
    return ((const fvi_address *)(void *)&id->route.src_storage)->v4.sin_port;
}

static uint16_t get_dst_port(fv_cm_id *id)
{
    return ((const fvi_address *)(void *)&id->route.dst_storage)->v4.sin_port;
}

const fvi_cm_driver fvi_soft_cm_driver = {
    .get_devices = get_devices,
    .free_devices = free_devices,
    .get_src_port = get_src_port,
    .get_dst_port = get_dst_port,
    .create_event_channel = fvi_soft_cm_create_event_channel,
    .destroy_event_channel = fvi_soft_cm_destroy_event_channel,
    .create_id = fvi_soft_cm_create_id,
    .destroy_id = fvi_soft_cm_destroy_id,
    .migrate_id = fvi_soft_cm_migrate_id,
    .set_option = fvi_soft_cm_set_option,
    .bind_addr = fvi_soft_cm_bind_addr,
    .listen = fvi_soft_cm_listen,
    .resolve_addr = fvi_soft_cm_resolve_addr,
    .resolve_route = fvi_soft_cm_resolve_route,
    .create_qp = fvi_soft_cm_create_qp,
    .destroy_qp = fvi_soft_cm_destroy_qp,
    .create_srq = fvi_soft_cm_create_srq,
    .destroy_srq = fvi_soft_cm_destroy_srq,
    .connect = fvi_soft_cm_connect,
    .accept = fvi_soft_cm_accept,
    .reject = fvi_soft_cm_reject,
    .notify = fvi_soft_cm_notify,
    .disconnect = fvi_soft_cm_disconnect,
    .join_multicast = fvi_soft_cm_join_multicast,
    .leave_multicast = fvi_soft_cm_leave_multicast,
    .get_cm_event = fvi_soft_cm_get_cm_event,
    .ack_cm_event = fvi_soft_cm_ack_cm_event,
    .getaddrinfo = fvi_soft_cm_getaddrinfo,
    .freeaddrinfo = fvi_soft_cm_freeaddrinfo,
    .create_ep = fvi_soft_cm_create_ep,
    .destroy_ep = fvi_soft_cm_destroy_ep,
    .get_request = fvi_soft_cm_get_request,
    .create_qp_ex = fvi_soft_cm_create_qp_ex,
    .create_srq_ex = fvi_soft_cm_create_srq_ex,
    .join_multicast_ex = fvi_soft_cm_join_multicast_ex,
    .init_qp_attr = fvi_soft_cm_init_qp_attr,
    .establish = fvi_soft_cm_establish,
    .set_local_ece = fvi_soft_cm_set_local_ece,
    .get_remote_ece = fvi_soft_cm_get_remote_ece,
    .reject_ece = fvi_soft_cm_reject_ece,
};
