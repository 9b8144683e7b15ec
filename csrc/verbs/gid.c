/* GID tables. Before rdma-core 32, a GID's type and network device are in sysfs alone. */
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"
#include "verbs/call.h"
#include "verbs/explain.h"

int fv_query_gid(fv_context *context, uint8_t port_num, int index, fv_gid *gid)
{
    memset(gid, 0, sizeof(*gid));
    int result = FVI_CALL(context, query_gid, context, port_num, index, gid);

    if (!result)
        return 0;
    return fvi_failed(context, fvi_explain_port(context, result, port_num),
                      "read GID %d of port %u", index, port_num);
}

/* The first line of one of an entry's attributes, or "" if it cannot be read. */
static fvi_text read_attribute(const fv_context *context, const fv_gid_entry *entry,
                               const char *name)
{
    char file[64];
    fvi_text line;

    snprintf(file, sizeof(file), "/ports/%u/gid_attrs/%s/%u", entry->port_num, name,
             entry->gid_index);
    fvi_sysfs_read(fvi_sysfs_path("class/infiniband", context->device->name, file).text, line.text,
                   sizeof(line.text));
    return line;
}

static int query_port(fv_context *context, uint32_t port_num, fv_port_attr *port)
{
    memset(port, 0, sizeof(*port));
    return port_num > UINT8_MAX ? EINVAL
                                : FVI_CALL(context, query_port, context, (uint8_t)port_num, port);
}

/* As _ibv_query_gid_ex() would. Inside a container, the host's entries cannot be read: holes. */
static int entry_from_sysfs(fv_context *context, const fv_port_attr *port, fv_gid_entry *entry)
{
    if (entry->gid_index >= (uint32_t)port->gid_tbl_len)
        return EINVAL;
    if (FVI_CALL(context, query_gid, context, (uint8_t)entry->port_num, (int)entry->gid_index,
                 &entry->gid) ||
        !(entry->gid.global.subnet_prefix | entry->gid.global.interface_id))
        return ENODATA;
    if (port->link_layer != FV_LINK_LAYER_ETHERNET) {
        entry->gid_type = FV_GID_TYPE_IB;
        return 0;
    }
    bool is_v2 = strcmp(read_attribute(context, entry, "types").text, "RoCE v2") == 0;

    entry->gid_type = is_v2 ? FV_GID_TYPE_ROCE_V2 : FV_GID_TYPE_ROCE_V1;
    entry->ndev_ifindex = if_nametoindex(read_attribute(context, entry, "ndevs").text);
    return 0;
}

static bool takes_flags(uint32_t flags)
{
    if (flags)
        fvi_refuse(EINVAL, "flags is %#x, and must be 0", flags);
    return !flags;
}

static int query_entry(fv_context *context, fv_gid_entry *entry)
{
    fv_port_attr port;

    if (fvi_driver_of(context)->query_gid_ex)
        return FVI_CALL(context, query_gid_ex, context, entry->port_num, entry->gid_index, entry, 0,
                        sizeof(*entry));
    int result = query_port(context, entry->port_num, &port);

    return result ? result : entry_from_sysfs(context, &port, entry);
}

FVI_COLD static int explain_entry(fv_context *context, int result, uint32_t port_num,
                                  uint32_t index)
{
    int errnum = fvi_errnum(result);
    fv_port_attr port;

    if (fvi_has_refusal())
        return errnum;
    if (errnum == ENODATA)
        return fvi_refuse(errnum, "the entry is empty");
    if (!query_port(context, port_num, &port) && index >= (uint32_t)port.gid_tbl_len)
        return fvi_refuse(EINVAL, "the table has %d entries", port.gid_tbl_len);
    return fvi_explain_port(context, errnum, port_num);
}

int fv_query_gid_ex(fv_context *context, uint32_t port_num, uint32_t gid_index, fv_gid_entry *entry,
                    uint32_t flags, size_t size)
{
    fv_gid_entry answer = {.gid_index = gid_index, .port_num = port_num};
    int result = takes_flags(flags) ? query_entry(context, &answer) : EINVAL;

    if (result)
        result = fvi_failed(context, explain_entry(context, result, port_num, gid_index),
                            "read GID %u of port %u", gid_index, port_num);
    return fvi_answer(result, entry, size, &answer, sizeof(answer));
}

/* As _ibv_query_gid_table() would: a count, or a negative errno. */
static ssize_t table_from_sysfs(fv_context *context, fv_gid_entry *entries, size_t max_entries)
{
    fv_device_attr device;
    fv_port_attr port;
    size_t count = 0;
    int result = fv_query_device(context, &device, sizeof(device));

    for (uint32_t port_num = 1; !result && port_num <= device.phys_port_cnt; port_num++) {
        result = query_port(context, port_num, &port);
        for (int index = 0; !result && index < port.gid_tbl_len; index++) {
            fv_gid_entry entry = {.gid_index = (uint32_t)index, .port_num = port_num};

            if (entry_from_sysfs(context, &port, &entry))
                continue;
            if (count == max_entries)
                return -EINVAL;
            entries[count++] = entry;
        }
    }
    return result ? -fvi_errnum(result) : (ssize_t)count;
}

static ssize_t query_table(fv_context *context, fv_gid_entry *entries, size_t max_entries)
{
    if (!fvi_driver_of(context)->query_gid_table)
        return table_from_sysfs(context, entries, max_entries);
    errno = 0;
    return fvi_driver_of(context)->query_gid_table(context, entries, max_entries, 0,
                                                   sizeof(*entries));
}

/* The kernel takes the table's size in bytes as 16 bits. */
#define MOST_ENTRIES (UINT16_MAX / sizeof(fv_gid_entry))

int fv_query_gid_table(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                       uint32_t flags, size_t size)
{
    size_t room = FVI_MIN(max_entries, MOST_ENTRIES);
    fv_gid_entry *answers = calloc(room + 1, sizeof(*answers));
    ssize_t count = !takes_flags(flags) ? -EINVAL
                    : answers           ? query_table(context, answers, room)
                                        : -ENOMEM;

    for (ssize_t i = 0; i < count; i++)
        fvi_answer(0, (char *)entries + (size_t)i * size, size, &answers[i], sizeof(*answers));
    free(answers);
    if (count == -EINVAL && !fvi_has_refusal())
        fvi_refuse(EINVAL, "it has more than the %zu entries that there is room for", room);
    return count < 0 ? fvi_failed(context, (int)count, "read the GID table") : (int)count;
}
