/* A port that has been chosen. choice.c does the choosing. */
#include "select/port.h"

#include <stdio.h>
#include <string.h>

#include "endpoint/gid.h"
#include "select/gid_table.h"

#define LINKS (FV_ENDPOINT_INFINIBAND | FV_ENDPOINT_ETHERNET | FV_ENDPOINT_SOFT)

#define HOP_LIMIT 255

void fvi_port_close(fvi_port *port)
{
    if (port->context)
        (void)fv_close_device(port->context);
    port->context = NULL;
}

fvi_text fvi_port_text(const fvi_port *port)
{
    fvi_text out;

    if (port->number)
        snprintf(out.text, sizeof(out.text), "%s:%u", port->name, port->number);
    else
        snprintf(out.text, sizeof(out.text), "%s", port->name);
    return out;
}

fvi_text fvi_port_down_text(const fvi_port *port, uint32_t state)
{
    fvi_text out = {"is down; check its cable and switch port"};

    if (port->link == FV_ENDPOINT_SOFT)
        out = (fvi_text){"is down, because a fault was injected"};
    else if (state == FV_PORT_INIT || state == FV_PORT_ARMED)
        out = (fvi_text){
            "has a link, and is down until it is set up; start a subnet manager, such as opensm"};
    else if (port->link == FV_ENDPOINT_ETHERNET)
        snprintf(out.text, sizeof(out.text), "is down; check that its link%s%s is up and cabled",
                 port->netdev[0] ? " " : "", port->netdev);
    return out;
}

uint32_t fvi_port_mbps(const fvi_port *port)
{
    /* Each code is one bit: 1X, 4X, 8X, 12X, 2X; and SDR, DDR, QDR, FDR10, FDR, EDR ... XDR. */
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t lane_mbps[] = {2500,  5000,  10000,  10000, 14000,
                                         25000, 50000, 100000, 200000};
    const fv_port_attr *attr = &port->attr;
    size_t width = (size_t)__builtin_ffs(attr->active_width) - 1;
    size_t speed = (size_t)__builtin_ffs(
                       (int)(attr->active_speed_ex ? attr->active_speed_ex : attr->active_speed)) -
                   1;

    return width < FVI_COUNT(lanes) && speed < FVI_COUNT(lane_mbps)
               ? lanes[width] * lane_mbps[speed]
               : 0;
}

int fvi_port_check_connectable(const fvi_port *port)
{
    if (port->transport != FV_TRANSPORT_IB && port->transport != FV_TRANSPORT_IWARP)
        return fvi_fail(
            EOPNOTSUPP,
            "cannot connect through %s: like EFA and usNIC, it has no reliable "
            "connected (RC) queue pairs; use level 1 with those it has, or another device",
            port->name);
    return 0;
}

int fvi_port_query_up(const fvi_port *port, fv_port_attr *attr)
{
    int result = fv_query_port(port->context, port->number, attr, sizeof(*attr));

    if (result == 0 && !fvi_port_state_is_up(attr->state))
        return fvi_fail(ENETDOWN, "%s %s", fvi_port_text(port).text,
                        fvi_port_down_text(port, attr->state).text);
    return result;
}

/* ---- The path to a peer ---- */

static const char *link_name(uint32_t link)
{
    return link == FV_ENDPOINT_SOFT         ? "the embedded device soft0"
           : link == FV_ENDPOINT_INFINIBAND ? "InfiniBand"
                                            : "RoCE (Ethernet)";
}

static bool is_ipv4(const fv_gid *gid)
{
    const struct in6_addr address = fvi_gid_address(gid);

    return IN6_IS_ADDR_V4MAPPED(&address);
}

static int check_infiniband_peer(const fv_port_attr *attr, const fv_endpoint *peer)
{
    if (!attr->lid)
        return fvi_fail(ENETUNREACH, "this port has LID 0; start a subnet manager, such as opensm");
    if (!peer->lid)
        return fvi_fail(
            ENETUNREACH,
            "the peer has LID 0, and InfiniBand needs a LID; it is on RoCE, or its port "
            "has no subnet manager");
    if ((attr->flags & FV_QPF_GRH_REQUIRED) && fvi_gid_is_zero(&peer->gid))
        return fvi_fail(ENETUNREACH, "the peer has a zero GID, and this port, which is a virtual "
                                     "one, needs a GID as well as a LID");
    return 0;
}

static int check_roce_peer(const fvi_port *port, const fv_endpoint *peer)
{
    if (fvi_gid_is_zero(&peer->gid))
        return fvi_fail(ENETUNREACH, "the peer has a zero GID, and RoCE needs a GID; %s",
                        peer->lid ? "its LID suggests that it is on InfiniBand"
                                  : "have it choose one (ibv_rc_pingpong: -g, perftest: -x)");
    if (port->link != FV_ENDPOINT_SOFT && port->gid_type == FV_GID_TYPE_ROCE_V2 &&
        is_ipv4(&port->gid) != is_ipv4(&peer->gid))
        return fvi_fail(ENETUNREACH,
                        "of our GID %s and the peer's %s, one is IPv4 and one is IPv6; choose GIDs "
                        "of one kind on both sides, here with FLATVERBS_GID",
                        fvi_gid_text(&port->gid).text, fvi_gid_text(&peer->gid).text);
    return 0;
}

static int check_peer(const fvi_port *port, const fv_port_attr *attr, const fv_endpoint *peer)
{
    uint32_t link = peer->flags & LINKS;

    if (link && link != port->link)
        return fvi_fail(ENETUNREACH,
                        "the peer is on %s, and this side on %s; choose ports of one network, with "
                        "FLATVERBS_DEVICE",
                        link_name(link), link_name(port->link));
    return port->link == FV_ENDPOINT_INFINIBAND ? check_infiniband_peer(attr, peer)
                                                : check_roce_peer(port, peer);
}

/* Returns 1, 0 or a failure. */
static int holds_our_gid(const fvi_port *port, uint32_t index, bool on_any_netdev)
{
    fvi_gid_row row;
    int result = fvi_gid_row_read(port->context, port->number, index, &row);

    if (result <= 0)
        return result;
    return !memcmp(&row.gid, &port->gid, sizeof(fv_gid)) && row.type == port->gid_type &&
           (on_any_netdev || !strcmp(row.netdev, port->netdev));
}

/* The kernel renumbers entries as addresses come and go, and peers know ours by its value. */
static int find_gid(const fvi_port *port, const fv_port_attr *attr)
{
    int found = holds_our_gid(port, port->gid_index, false);

    if (found)
        return found < 0 ? found : (int)port->gid_index;
    for (int renamed = 0; renamed < 2; renamed++)
        for (int index = 0; index < FVI_MIN(attr->gid_tbl_len, FVI_GIDS_MAX); index++)
            if ((found = holds_our_gid(port, (uint32_t)index, renamed)))
                return found < 0 ? found : index;
    return fvi_fail(
        ENODEV,
        "our GID %s has left the port's table since the device was opened; restore that "
        "address, or open the device again",
        fvi_gid_text(&port->gid).text);
}

/* Within one InfiniBand subnet the LID is enough, and saves 40 bytes in each packet. */
static bool needs_grh(const fvi_port *port, const fv_port_attr *attr, const fv_endpoint *peer)
{
    return port->link != FV_ENDPOINT_INFINIBAND || (attr->flags & FV_QPF_GRH_REQUIRED) ||
           (!fvi_gid_is_zero(&peer->gid) &&
            peer->gid.global.subnet_prefix != port->gid.global.subnet_prefix);
}

int fvi_port_path(const fvi_port *port, const fv_endpoint *peer, fv_ah_attr *path)
{
    fv_port_attr attr;
    int result = fvi_port_query_up(port, &attr);

    if (result < 0)
        return result;
    bool global = needs_grh(port, &attr, peer);

    result = check_peer(port, &attr, peer);
    if (result == 0 && global)
        result = find_gid(port, &attr);
    if (result < 0)
        return fvi_fail(-result, "cannot reach QP %#x from %s: %s", peer->qp_num,
                        fvi_port_text(port).text, fv_last_error());
    *path = (fv_ah_attr){
        .dlid = port->link == FV_ENDPOINT_INFINIBAND ? peer->lid : 0,
        .sl = port->service_level,
        .is_global = global,
        .port_num = port->number,
    };
    if (global)
        path->grh = (fv_global_route){.dgid = peer->gid,
                                      .sgid_index = (uint8_t)result,
                                      .hop_limit = HOP_LIMIT,
                                      .traffic_class = port->traffic_class};
    return 0;
}
