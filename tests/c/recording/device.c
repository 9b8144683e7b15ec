/* Devices, contexts, and their queries. */
#include <endian.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "recording.h"

#undef ibv_query_port

static struct ibv_device devices[MAX_DEVICES];

const device_config *config_of(const struct ibv_context *context)
{
    return device_at((int)(context->device - devices));
}

/* Fails as the calls do that return -1. */
static int or_minus_one(int errnum)
{
    errno = errnum;
    return errnum ? -1 : 0;
}

static void describe(int index)
{
    const device_config *config = device_at(index);
    const char *sysfs = getenv("SYSFS_PATH");
    struct ibv_device device = {
        .node_type = config->transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA,
        .transport_type = (enum ibv_transport_type)config->transport,
    };

    memcpy(device.name, config->name, sizeof(device.name));
    snprintf(device.dev_name, sizeof(device.dev_name), "uverbs%d", index);
    snprintf(device.ibdev_path, sizeof(device.ibdev_path), "%s/class/infiniband/%s",
             sysfs ? sysfs : "/sys", config->name);
    devices[index] = device;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    int count = device_count();
    struct ibv_device **list =
        make(RECORD("get_device_list", count), (MAX_DEVICES + 1) * sizeof(void *));

    for (int i = 0; list && i < count; i++) {
        describe(i);
        list[i] = &devices[i];
    }
    if (num_devices)
        *num_devices = list ? count : 0;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    destroy(0, list);
}

int ibv_get_device_index(struct ibv_device *device)
{
    return (int)(device - devices);
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(0x0002c90300000001 + (uint64_t)ibv_get_device_index(device));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const device_config *config = config_of(context);
    const unsigned windows = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;

    *device_attr = (struct ibv_device_attr){
        .fw_ver = "1.2.3",
        .node_guid = ibv_get_device_guid(context->device),
        .vendor_id = config->vendor,
        .max_mr_size = UINT64_MAX,
        .max_qp = 1 << 16,
        .max_qp_wr = (int)config->max_qp_wr,
        .device_cap_flags =
            IBV_DEVICE_XRC | IBV_DEVICE_MEM_MGT_EXTENSIONS | (config->windows ? windows : 0),
        .max_sge = (int)config->max_sge,
        .max_sge_rd = (int)config->max_sge,
        .max_cq = 1 << 16,
        .max_cqe = (int)config->max_cqe,
        .max_mr = 1 << 20,
        .max_pd = 1 << 16,
        .max_qp_rd_atom = (int)config->rd_atomic,
        .max_qp_init_rd_atom = (int)config->rd_atomic,
        .atomic_cap = config->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_mw = config->windows ? 1 << 16 : 0,
        .max_srq = config->srq ? 1 << 16 : 0,
        .max_srq_wr = (int)config->max_qp_wr,
        .max_srq_sge = (int)config->max_sge,
        .max_pkeys = 1,
        .phys_port_cnt = (uint8_t)config->port_count,
    };
    return RECORD("query_device", P(context));
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t attr_size)
{
    struct ibv_device_attr_ex all = {
        .odp_caps.general_caps = IBV_ODP_SUPPORT,
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = 156250,
        .tso_caps = {.max_tso = 1 << 18, .supported_qpts = 1 << IBV_QPT_RAW_PACKET},
        .rss_caps.supported_qpts = 1 << IBV_QPT_RAW_PACKET,
        .max_dm_size = 1 << 17,
    };
    int errnum = ibv_query_device(context, &all.orig_attr);

    (void)input;
    memcpy(attr, &all, attr_size < sizeof(all) ? attr_size : sizeof(all));
    return errnum;
}

static const port_config *port_of(const struct ibv_context *context, uint32_t port_num)
{
    const device_config *config = config_of(context);

    return port_num >= 1 && port_num <= config->port_count ? &config->ports[port_num - 1] : NULL;
}

/* Writes only the fields that the first libibverbs had, so the rest are the caller's to define. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    const port_config *port = port_of(context, port_num);
    int errnum = RECORD("query_port", P(context), port_num);

    if (errnum || !port)
        return errnum ? errnum : EINVAL;
    const struct ibv_port_attr attr = {
        .state = port->state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = (enum ibv_mtu)(__builtin_ctz(port->mtu) - 7),
        .gid_tbl_len = (int)port->gids,
        .max_msg_sz = port->max_msg_sz,
        .pkey_tbl_len = port->pkey_count,
        .lid = (uint16_t)port->lid,
        .active_width = (uint8_t)port->width,
        .active_speed = (uint8_t)port->speed,
        .phys_state = port->state == IBV_PORT_DOWN ? 3 : 5,
        .link_layer = (uint8_t)port->link,
    };

    memcpy(port_attr, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

static int read_gid(struct ibv_context *context, uint32_t port_num, uint32_t index,
                    struct ibv_gid_entry *entry)
{
    const port_config *port = port_of(context, port_num);

    if (!port || index >= port->gids || port->table[index].is_unreadable)
        return EINVAL;
    *entry = port->table[index].entry;
    entry->gid_index = index;
    entry->port_num = port_num;
    return entry->gid.global.subnet_prefix || entry->gid.global.interface_id ? 0 : ENODATA;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry = {0};
    int errnum = RECORD("query_gid", P(context), port_num, index);

    if (!errnum && read_gid(context, port_num, (uint32_t)index, &entry) == EINVAL)
        errnum = EINVAL;
    *gid = entry.gid;
    return or_minus_one(errnum);
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    int errnum = RECORD("query_gid_ex", P(context), port_num, gid_index, flags, entry_size);

    return errnum ? errnum : read_gid(context, port_num, gid_index, entry);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    int errnum = RECORD("query_gid_table", P(context), max_entries, flags, entry_size);
    struct ibv_gid_entry entry;
    size_t count = 0;

    if (errnum)
        return -errnum;
    for (uint32_t port_num = 1; port_of(context, port_num); port_num++) {
        for (uint32_t index = 0; index < MAX_GIDS; index++) {
            if (read_gid(context, port_num, index, &entry))
                continue;
            if (count == max_entries)
                return -EINVAL;
            entries[count++] = entry;
        }
    }
    return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    const port_config *port = port_of(context, port_num);
    int errnum = RECORD("query_pkey", P(context), port_num, index);

    if (errnum || !port || index < 0 || index >= port->pkey_count)
        return or_minus_one(errnum ? errnum : ENOENT);
    *pkey = htobe16(port->pkeys[index]);
    return 0;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    values->raw_clock = (struct timespec){.tv_sec = 12, .tv_nsec = 34};
    return RECORD("query_rt_values", P(context), values->comp_mask);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    const device_config *config = device_at(ibv_get_device_index(device));
    int errnum = RECORD("open_device", P(device));
    struct verbs_context *ops = make(errnum ? errnum : (int)config->open, sizeof(*ops));

    if (!ops)
        return NULL;
    ops->sz = sizeof(*ops);
    ops->query_device_ex = query_device_ex;
    ops->query_rt_values = query_rt_values;
    ops->context.device = device;
    ops->context.cmd_fd = -1;
    ops->context.async_fd = eventfd(0, EFD_CLOEXEC);
    ops->context.num_comp_vectors = 4;
    ops->context.abi_compat = config->extended ? __VERBS_ABI_IS_EXTENDED : NULL;
    add_memory_ops(ops);
    add_cq_ops(ops);
    add_qp_ops(ops);
    add_work_ops(ops);
    add_offload_ops(ops);
    return &ops->context;
}

/* As in libibverbs, an early failure leaves the descriptor open, and a provider's closes it. */
struct ibv_context *ibv_import_device(int cmd_fd)
{
    if (or_minus_one(RECORD("import_device", cmd_fd)))
        return NULL;
    struct ibv_context *context = ibv_open_device(&devices[0]);

    if (context)
        context->cmd_fd = cmd_fd;
    else
        close(cmd_fd);
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    RECORD("close_device", P(context));
    close(context->async_fd);
    if (context->cmd_fd >= 0)
        close(context->cmd_fd);
    return destroy(0, (char *)context - offsetof(struct verbs_context, context));
}

/* Nothing raises an event, so this blocks or fails as the descriptor does. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    eventfd_t count;

    *event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
    return eventfd_read(context->async_fd, &count);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    RECORD("ack_async_event", event->event_type);
}

int ibv_fork_init(void)
{
    return record("fork_init", "", NULL);
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}
