#include "select/partition.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "base/descriptor.h"

#define FULL_MEMBER 0x8000
#define LISTED_MAX  8

/* The key at `index`, 0 if that entry is empty or unreadable, or a shortage. */
static int key_at(const fvi_port *port, int index)
{
    uint16_t key;
    int result = fv_query_pkey(port->context, port->number, index, &key);

    if (result < 0)
        return fvi_is_shortage(-result) ? result : 0;
    return be16toh(key) & ~FULL_MEMBER ? be16toh(key) : 0;
}

static int refuse(const fvi_port *port)
{
    char keys[LISTED_MAX * sizeof(", 0x0000")] = "";
    int count = 0;

    for (int index = 0; index < port->attr.pkey_tbl_len && count <= LISTED_MAX; index++) {
        int key = key_at(port, index);
        size_t used = strlen(keys);

        if (key > 0 && count++ < LISTED_MAX)
            snprintf(keys + used, sizeof(keys) - used, "%s%#06x", used ? ", " : "", key);
    }
    return fvi_fail(ENODEV, "is not in the partition %#06x: its P_Key table has %s%s; %s",
                    port->pkey, count ? keys : "no key", count > LISTED_MAX ? " and more" : "",
                    port->link == FV_ENDPOINT_INFINIBAND
                        ? "set pkey or FLATVERBS_PKEY to a key (not an index), or have the subnet "
                          "manager add the port"
                        : "only InfiniBand has partitions, so leave out pkey and FLATVERBS_PKEY");
}

int fvi_partition_find(const fvi_port *port)
{
    int limited = -1;

    if (!port->pkey)
        return 0;
    for (int index = 0; index < port->attr.pkey_tbl_len; index++) {
        int key = key_at(port, index);

        if (key < 0)
            return fvi_fail(-key, "cannot be queried: %s", fv_last_error());
        if (key == (port->pkey | FULL_MEMBER))
            return index;
        if (key == (port->pkey & ~FULL_MEMBER) && limited < 0)
            limited = index;
    }
    return limited >= 0 ? limited : refuse(port);
}

int fvi_partition_index(const fvi_port *port, uint16_t *index)
{
    int found = fvi_partition_find(port);

    if (found < 0)
        return fvi_fail(-found, "cannot make a queue pair: %s %s", fvi_port_text(port).text,
                        fv_last_error());
    *index = (uint16_t)found;
    return 0;
}
