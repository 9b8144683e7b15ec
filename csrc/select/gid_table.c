#include "select/gid_table.h"

#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "base/descriptor.h"
#include "endpoint/gid.h"

_Static_assert(FV_NETDEV_MAX == IF_NAMESIZE, "if_indextoname() writes this much");

/* A shortage that was taken for a hole would silently choose a GID that peers may not reach. */
int fvi_gid_row_read(fv_context *context, uint8_t port, uint32_t index, fvi_gid_row *row)
{
    fv_gid_entry entry;
    int result = fv_query_gid_ex(context, port, index, &entry, 0, sizeof(entry));

    if (result < 0)
        return fvi_is_shortage(-result) ? result : 0;
    /* Old kernels show an empty entry as its subnet prefix alone. */
    if (fvi_gid_is_zero(&entry.gid) ||
        (!entry.gid.global.interface_id && entry.gid.raw[0] == 0xfe && entry.gid.raw[1] == 0x80))
        return 0;
    *row = (fvi_gid_row){.gid = entry.gid, .index = index, .type = entry.gid_type};
    if (!entry.ndev_ifindex || if_indextoname(entry.ndev_ifindex, row->netdev))
        return 1;
    row->netdev[0] = '\0';
    return fvi_is_shortage(errno) ? fvi_descriptor_failure("name a GID's network device") : 1;
}

int fvi_gid_table_read(fv_context *context, uint8_t port, const fv_port_attr *attr,
                       fvi_gid_table *table)
{
    table->count = 0;
    for (int index = 0; index < FVI_MIN(attr->gid_tbl_len, FVI_GIDS_MAX); index++) {
        int result = fvi_gid_row_read(context, port, (uint32_t)index, &table->rows[table->count]);

        if (result < 0)
            return result;
        table->count += (size_t)result;
    }
    return 0;
}

enum reach { LINK_LOCAL, ROUTABLE_IPV6, ROUTABLE_IPV4, REACHES };

static enum reach reach_of(const fv_gid *gid)
{
    const struct in6_addr address = fvi_gid_address(gid);
    const uint8_t *ipv4 = gid->raw + 12;

    if (!IN6_IS_ADDR_V4MAPPED(&address))
        return IN6_IS_ADDR_LINKLOCAL(&address) ? LINK_LOCAL : ROUTABLE_IPV6;
    return ipv4[0] == 169 && ipv4[1] == 254 ? LINK_LOCAL : ROUTABLE_IPV4;
}

int fvi_gid_row_rank(const fvi_gid_row *row)
{
    /* InfiniBand has no network device and routes by LID: each entry is as good as RoCE's best. */
    if (row->type == FV_GID_TYPE_IB)
        return 3 * REACHES + ROUTABLE_IPV4;
    int tier = 2 * (row->netdev[0] != '\0') + (row->type == FV_GID_TYPE_ROCE_V2);

    return tier * REACHES + (int)reach_of(&row->gid);
}

fvi_text fvi_gid_row_text(const fvi_gid_row *row)
{
    static const char *const reaches[] = {"link-local", "routable IPv6", "routable IPv4"};
    fvi_text out = {"InfiniBand"};

    if (row->type != FV_GID_TYPE_IB)
        snprintf(out.text, sizeof(out.text), "RoCE v%d, %s, %s%s",
                 row->type == FV_GID_TYPE_ROCE_V2 ? 2 : 1, reaches[reach_of(&row->gid)],
                 row->netdev[0] ? "on " : "no visible network device", row->netdev);
    return out;
}

static bool in_subnet(const fv_gid *gid, const fv_gid *subnet, uint32_t bits)
{
    uint32_t whole = bits / 8, spare = 8 - bits % 8;

    return !memcmp(gid, subnet, whole) &&
           (spare == 8 || gid->raw[whole] >> spare == subnet->raw[whole] >> spare);
}

static bool meets(const fvi_gid_row *row, const fvi_gid_filter *filter)
{
    switch (filter->kind) {
    case FVI_GID_INDEX:
        return row->index == filter->index;
    case FVI_GID_NETDEV:
        return !strcmp(row->netdev, filter->netdev);
    case FVI_GID_SUBNET:
        return in_subnet(&row->gid, &filter->subnet, filter->prefix_bits);
    default:
        return true;
    }
}

static int refuse_filter(const fvi_gid_table *table, const fvi_gid_filter *filter)
{
    char list[FV_REASON_MAX - 200] = "";
    size_t used = 0, listed = 0;

    for (; listed < table->count && used + 100 < sizeof(list); listed++) {
        const fvi_gid_row *row = &table->rows[listed];

        used += (size_t)snprintf(list + used, sizeof(list) - used, "%s%u (%s%s%s%s)",
                                 listed ? ", " : "", row->index, fvi_gid_text(&row->gid).text,
                                 row->type == FV_GID_TYPE_ROCE_V1 ? " v1" : "",
                                 row->netdev[0] ? " on " : "", row->netdev);
    }
    return fvi_fail(ENODEV, "has no GID for %s; its usable indexes are %s%s", filter->source.text,
                    list, listed < table->count ? " and more: see `flatverbs devices`" : "");
}

int fvi_gid_table_choose(const fvi_gid_table *table, const fvi_gid_filter *filter)
{
    const fvi_gid_row *best = NULL;

    if (!table->count)
        return fvi_fail(ENODEV, "has an empty GID table; bring its network device up with an IP "
                                "address, and in a container make that device visible");
    for (const fvi_gid_row *row = table->rows; row < table->rows + table->count; row++)
        if (meets(row, filter) && (!best || fvi_gid_row_rank(row) > fvi_gid_row_rank(best)))
            best = row;
    return best ? (int)(best - table->rows) : refuse_filter(table, filter);
}
