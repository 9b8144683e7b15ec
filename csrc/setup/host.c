#include "setup/host.h"

#include <net/if.h>
#include <netdb.h>
#include <string.h>

#include "base/environment.h"
#include "device/device.h"

enum merit { UNUSABLE, INWARD, IPV6, IPV4, OF_GID };

/* Peers cannot dial a wildcard, nor a link-local address without knowing its link. */
static bool can_be_dialled(const fvi_address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr != htonl(INADDR_ANY);
    return address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr) &&
           !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

/* Bridges to containers and guests, and the 169.254 link to a server's management controller, have
 * the same address on every machine of a cluster. */
static bool leads_inward(const char *netdev, const fvi_address *address)
{
    static const char *const bridges[] = {"docker", "br-", "virbr", "cni", "lxcbr", "lxdbr"};

    for (size_t i = 0; i < FVI_COUNT(bridges); i++)
        if (!strncmp(netdev, bridges[i], strlen(bridges[i])))
            return true;
    return address->any.sa_family == AF_INET && ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe;
}

static const fvi_address *address_of(const struct ifaddrs *interface)
{
    return (const fvi_address *)(const void *)interface->ifa_addr;
}

static enum merit merit_of(const struct ifaddrs *interface, const char *netdev,
                           const fvi_address *of_gid)
{
    const fvi_address *address = address_of(interface);
    const unsigned working = IFF_UP | IFF_RUNNING;

    if (!address || !can_be_dialled(address) || (interface->ifa_flags & working) != working ||
        (netdev && strcmp(interface->ifa_name, netdev) != 0))
        return UNUSABLE;
    if (of_gid && fvi_is_same_host(address, of_gid))
        return OF_GID;
    if (!netdev && interface->ifa_flags & IFF_LOOPBACK)
        return UNUSABLE;
    if (leads_inward(interface->ifa_name, address))
        return INWARD;
    return address->any.sa_family == AF_INET ? IPV4 : IPV6;
}

const fvi_address *fvi_best_address(const struct ifaddrs *interfaces, const char *netdev,
                                    const fvi_address *of_gid)
{
    const fvi_address *best = NULL;
    enum merit highest = UNUSABLE;

    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        enum merit merit = merit_of(each, netdev, of_gid);

        if (merit > highest) {
            highest = merit;
            best = address_of(each);
        }
    }
    return best;
}

static bool find_own(const fvi_port *port, const char *netdev, uint16_t tcp_port,
                     fvi_addresses *addresses)
{
    fvi_address gid;
    const fvi_address *of_gid = fvi_address_of_port(port, &gid) ? &gid : NULL;
    struct ifaddrs *interfaces;

    /* A sandbox may forbid the listing. */
    bool listed = !getifaddrs(&interfaces);
    const fvi_address *best = listed   ? fvi_best_address(interfaces, netdev, of_gid)
                              : netdev ? NULL
                                       : of_gid;

    if (best)
        *addresses = (fvi_addresses){1, {fvi_address_with_port(best, tcp_port)}};
    if (listed)
        freeifaddrs(interfaces);
    return best != NULL;
}

bool fvi_port_address(const fvi_port *port, uint16_t tcp_port, fvi_address *address)
{
    fvi_addresses own;
    /* An iWARP port's GID is made from its MAC address, and names no more than its netdev. */
    bool is_found = port->transport == FV_TRANSPORT_IWARP
                        ? port->netdev[0] && find_own(port, port->netdev, tcp_port, &own)
                        : fvi_address_of_port(port, own.each);

    if (is_found)
        *address = fvi_address_with_port(own.each, tcp_port);
    return is_found;
}

static int find_named(const fvi_port *port, const char *host, uint16_t tcp_port,
                      fvi_addresses *addresses)
{
    if (strlen(host) < IF_NAMESIZE && !strchr(host, ':') && if_nametoindex(host))
        return find_own(port, host, tcp_port, addresses)
                   ? 0
                   : fvi_fail(
                         EADDRNOTAVAIL,
                         "the network device %s is down, or has no address that peers can dial",
                         host);

    int code = fvi_resolve(host, tcp_port, addresses);

    if (!code && !can_be_dialled(addresses->each))
        return fvi_fail(EINVAL,
                        "peers cannot dial %s; the address must be neither a wildcard nor "
                        "link-local",
                        fvi_address_text(addresses->each).text);
    return code;
}

int fvi_own_host(const fvi_port *port, const char *host, uint16_t tcp_port,
                 fvi_addresses *addresses)
{
    const char *source = host ? "host" : "FLATVERBS_HOST";
    char variable[NI_MAXHOST];
    int length = host ? 0 : fvi_variable_read(source, variable, sizeof(variable));

    if (length < 0)
        return fvi_fail(EINVAL, "%s is longer than any host's name, %d bytes", source,
                        NI_MAXHOST - 1);
    if (length)
        host = variable;
    if (!host && port->transport == FV_TRANSPORT_IWARP && port->netdev[0])
        return find_named(port, port->netdev, tcp_port, addresses);
    if (!host)
        return port->link != FV_ENDPOINT_SOFT && find_own(port, NULL, tcp_port, addresses)
                   ? 0
                   : fvi_resolve("127.0.0.1", tcp_port, addresses);

    int code = find_named(port, host, tcp_port, addresses);

    return code ? fvi_fail(-code, "cannot listen on %s=%s: %s", source,
                           fvi_quoted(host, strlen(host)).text, fv_last_error())
                : 0;
}

int fv_device_host(fv_device *device, fv_address *address)
{
    fvi_addresses addresses;
    int code = fvi_own_host(&device->port, NULL, 0, &addresses);

    if (!code)
        *address = fvi_address_for_users(addresses.each);
    return code;
}
