/* What the device says of itself: one RoCE v2 port. */
#include "base/sized.h"
#include "native/driver.h"
#include "soft/verbs/verbs.h"

enum {
    DEFAULT_PKEY = 0xffff, /* the same in either byte order */
    PHYSICAL_DISABLED = 3,
    PHYSICAL_LINK_UP = 5,
    GID_TABLE = 8, /* like a card's, it has empty entries */
    WIDTH_4X = 2,
    SPEED_25_GBPS = 32,
};

uint64_t fvi_soft_get_device_guid(fv_verbs_device *device)
{
    fv_gid gids[SOFT_GIDS];

    (void)device;
    fvi_soft_make_gids(gids);
    return gids[0].global.interface_id;
}

int fvi_soft_query_device(fv_context *context, fv_device_attr *attr)
{
    uint64_t guid = soft_nic_of(context)->gids[0].global.interface_id;

    *attr = (fv_device_attr){
        .fw_ver = FVI_VERSION,
        .node_guid = guid,
        .sys_image_guid = guid,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = 0xfffff000,
        .vendor_id = 0xffffff,
        .max_qp = SOFT_MAX_QPS,
        .max_qp_wr = SOFT_MAX_WR,
        .device_cap_flags = FV_DEVICE_CURR_QP_STATE_MOD | FV_DEVICE_PORT_ACTIVE_EVENT |
                            FV_DEVICE_SYS_IMAGE_GUID | FV_DEVICE_RC_RNR_NAK_GEN |
                            FV_DEVICE_SRQ_RESIZE | FV_DEVICE_MEM_WINDOW |
                            FV_DEVICE_MEM_MGT_EXTENSIONS | FV_DEVICE_MEM_WINDOW_TYPE_2B,
        .max_sge = SOFT_MAX_SGE,
        .max_sge_rd = SOFT_MAX_SGE,
        .max_cq = SOFT_MAX_KEYS,
        .max_cqe = SOFT_MAX_CQE,
        .max_mr = SOFT_MAX_KEYS - 1,
        .max_pd = SOFT_MAX_KEYS,
        .max_qp_rd_atom = SOFT_MAX_RD_ATOMIC,
        .max_res_rd_atom = SOFT_MAX_RD_ATOMIC * SOFT_MAX_QPS,
        .max_qp_init_rd_atom = SOFT_MAX_RD_ATOMIC,
        .atomic_cap = FV_ATOMIC_GLOB,
        .max_mw = SOFT_MAX_KEYS - 1,
        .max_mcast_grp = SOFT_MAX_QPS,
        .max_mcast_qp_attach = SOFT_MAX_QPS,
        .max_total_mcast_qp_attach = SOFT_MAX_QPS * SOFT_MAX_QPS,
        .max_ah = SOFT_MAX_KEYS,
        .max_srq = SOFT_MAX_KEYS,
        .max_srq_wr = SOFT_MAX_SRQ_WR,
        .max_srq_sge = SOFT_MAX_SGE,
        .max_pkeys = 1,
        .local_ca_ack_delay = 15,
        .phys_port_cnt = 1,
    };
    return 0;
}

int fvi_soft_query_device_ex(fv_context *context, const fv_query_device_ex_input *input,
                             fv_device_attr_ex *attr, size_t size)
{
    fv_device_attr_ex ours = {.phys_port_cnt_ex = 1};

    if (input && input->comp_mask)
        return soft_fail(EINVAL, "the query's comp_mask %#x has unknown bits", input->comp_mask);
    fvi_soft_query_device(context, &ours.orig_attr);
    ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags;
    fvi_sized_write(attr, size, &ours, sizeof ours);
    return 0;
}

int fvi_soft_query_port_ex(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size)
{
    soft_nic *nic = soft_nic_of(context);
    fv_port_attr ours = {.state = FV_PORT_ACTIVE,
                         .max_mtu = FV_MTU_4096,
                         .active_mtu = FV_MTU_4096,
                         .gid_tbl_len = GID_TABLE,
                         .port_cap_flags = FV_PORT_IP_BASED_GIDS,
                         .max_msg_sz = SOFT_MAX_MESSAGE,
                         .pkey_tbl_len = 1,
                         .max_vl_num = 1,
                         .active_width = WIDTH_4X,
                         .active_speed = SPEED_25_GBPS,
                         .phys_state = PHYSICAL_LINK_UP,
                         .link_layer = FV_LINK_LAYER_ETHERNET,
                         .flags = FV_QPF_GRH_REQUIRED};

    if (fvi_soft_check_port(port_num))
        return EINVAL;
    if (!soft_enter(nic))
        return ECHILD;
    if (nic->faults.port_down) {
        ours.state = FV_PORT_DOWN;
        ours.phys_state = PHYSICAL_DISABLED;
    }
    soft_leave(nic);
    fvi_sized_write(attr, size, &ours, sizeof ours);
    return 0;
}

int fvi_soft_query_port(fv_context *context, uint8_t port_num, fv_port_attr *attr)
{
    return fvi_soft_query_port_ex(context, port_num, attr, FVI_COMPAT_PORT_ATTR_SIZE);
}

int fvi_soft_query_gid_ex(fv_context *context, uint32_t port_num, uint32_t index,
                          fv_gid_entry *entry, uint32_t flags, size_t size)
{
    fv_gid_entry ours = {.gid_index = index, .port_num = port_num, .gid_type = FV_GID_TYPE_ROCE_V2};

    if (fvi_soft_check_port(port_num))
        return EINVAL;
    if (index >= GID_TABLE)
        return soft_fail(EINVAL, "the GID table has %d entries, and no index %d", GID_TABLE,
                         (int)index);
    if (flags)
        return soft_fail(EINVAL, "the flags %#x are unknown", flags);
    if (index >= SOFT_GIDS)
        return ENODATA;
    ours.gid = soft_nic_of(context)->gids[index];
    fvi_sized_write(entry, size, &ours, sizeof ours);
    return 0;
}

int fvi_soft_query_gid(fv_context *context, uint8_t port_num, int index, fv_gid *gid)
{
    fv_gid_entry entry = {0};
    int error = fvi_soft_query_gid_ex(context, port_num, (uint32_t)index, &entry, 0, sizeof entry);

    if (error && error != ENODATA)
        return -1;
    *gid = entry.gid;
    return 0;
}

ssize_t fvi_soft_query_gid_table(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                                 uint32_t flags, size_t size)
{
    if (max_entries < SOFT_GIDS)
        return -soft_fail(EINVAL, "the port has %d GIDs, and there is room for %zu", SOFT_GIDS,
                          max_entries);
    for (uint32_t index = 0; index < SOFT_GIDS; index++) {
        void *entry = (char *)entries + index * size;
        int error = fvi_soft_query_gid_ex(context, SOFT_PORT, index, entry, flags, size);

        if (error)
            return -error;
    }
    return SOFT_GIDS;
}

int fvi_soft_query_pkey(fv_context *context, uint8_t port_num, int index, uint16_t *pkey)
{
    (void)context;
    if (fvi_soft_check_port(port_num))
        return -1;
    if (index) {
        fvi_soft_complain(EINVAL, "the only P_Key index is 0, not %d", index);
        return -1;
    }
    *pkey = DEFAULT_PKEY;
    return 0;
}

int fvi_soft_get_pkey_index(fv_context *context, uint8_t port_num, uint16_t pkey)
{
    (void)context;
    if (fvi_soft_check_port(port_num))
        return -1;
    if (pkey == DEFAULT_PKEY)
        return 0;
    fvi_soft_complain(ENOENT, "the only P_Key is 0xffff");
    return -1;
}
