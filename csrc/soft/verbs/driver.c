/* soft0's table of verbs. What it leaves out is unsupported. */
#include "soft/soft.h"
#include "soft/verbs/verbs.h"

static fv_verbs_device device = {.node_type = FV_NODE_CA,
                                 .transport_type = FV_TRANSPORT_IB,
                                 .name = FVI_SOFT_NAME,
                                 .dev_name = FVI_SOFT_NAME};

static fv_verbs_device **get_device_list(int *count)
{
    static fv_verbs_device *list[] = {&device, NULL};

    if (count)
        *count = 1;
    return list;
}

static void free_device_list(fv_verbs_device **list)
{
    (void)list;
}

/* No page is pinned, so a fork cannot take one from under the device. */
static int fork_init(void)
{
    return 0;
}

static int is_fork_initialized(void)
{
    return FV_FORK_UNNEEDED;
}

/* Only the last 8 bytes of a write are sure to land last. */
static int query_qp_data_in_order(fv_qp *qp, uint32_t opcode, uint32_t flags)
{
    (void)qp, (void)opcode, (void)flags;
    return 0;
}

const fvi_driver fvi_soft_driver = {
    .get_device_list = get_device_list,
    .free_device_list = free_device_list,
    .get_device_guid = fvi_soft_get_device_guid,
    .open_device = fvi_soft_open_device,
    .close_device = fvi_soft_close_device,
    .get_async_event = fvi_soft_get_async_event,
    .ack_async_event = fvi_soft_ack_async_event,
    .query_device = fvi_soft_query_device,
    .query_port = fvi_soft_query_port,
    .query_gid = fvi_soft_query_gid,
    .alloc_pd = fvi_soft_alloc_pd,
    .dealloc_pd = fvi_soft_dealloc_pd,
    .reg_mr = fvi_soft_reg_mr,
    .dereg_mr = fvi_soft_dereg_mr,
    .create_comp_channel = fvi_soft_create_comp_channel,
    .destroy_comp_channel = fvi_soft_destroy_comp_channel,
    .create_cq = fvi_soft_create_cq,
    .destroy_cq = fvi_soft_destroy_cq,
    .get_cq_event = fvi_soft_get_cq_event,
    .ack_cq_events = fvi_soft_ack_cq_events,
    .create_qp = fvi_soft_create_qp,
    .modify_qp = fvi_soft_modify_qp,
    .query_qp = fvi_soft_query_qp,
    .destroy_qp = fvi_soft_destroy_qp,
    .fork_init = fork_init,
    .is_fork_initialized = is_fork_initialized,
    .query_gid_ex = fvi_soft_query_gid_ex,
    .query_gid_table = fvi_soft_query_gid_table,
    .query_pkey = fvi_soft_query_pkey,
    .get_pkey_index = fvi_soft_get_pkey_index,
    .reg_mr_iova = fvi_soft_reg_mr_iova,
    .reg_mr_iova2 = fvi_soft_reg_mr_iova2,
    .rereg_mr = fvi_soft_rereg_mr,
    .resize_cq = fvi_soft_resize_cq,
    .create_srq = fvi_soft_create_srq,
    .modify_srq = fvi_soft_modify_srq,
    .query_srq = fvi_soft_query_srq,
    .destroy_srq = fvi_soft_destroy_srq,
    .qp_to_qp_ex = fvi_soft_qp_to_qp_ex,
    .query_qp_data_in_order = query_qp_data_in_order,
    .attach_mcast = fvi_soft_attach_mcast,
    .detach_mcast = fvi_soft_detach_mcast,
    .create_ah = fvi_soft_create_ah,
    .init_ah_from_wc = fvi_soft_init_ah_from_wc,
    .create_ah_from_wc = fvi_soft_create_ah_from_wc,
    .destroy_ah = fvi_soft_destroy_ah,
};

bool fvi_soft_owns(const fv_context *context)
{
    return context->ops.post_send == fvi_soft_post_send;
}
