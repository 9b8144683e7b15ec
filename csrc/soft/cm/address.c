#include "soft/cm/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <string.h>

#include "soft/report.h"

static bool copy(const struct sockaddr *given, fvi_address *address)
{
    memset(address, 0, sizeof *address);
    if (!given || (given->sa_family != AF_INET && given->sa_family != AF_INET6))
        return false;
    memcpy(address, given, given->sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6);
    return true;
}

int fvi_soft_read_address(const void *given, fvi_address *address)
{
    return copy(given, address) ? 0 : soft_fail(EINVAL, "soft0 needs an IPv4 or IPv6 address");
}

fvi_address fvi_soft_loopback(sa_family_t family)
{
    fvi_address address = {.v6.sin6_family = family};

    if (family == AF_INET)
        address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else
        address.v6.sin6_addr = in6addr_loopback;
    return address;
}

bool fvi_soft_is_wildcard(const fvi_address *address)
{
    return address->any.sa_family == AF_INET ? !address->v4.sin_addr.s_addr
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool fvi_soft_is_loopback(const fvi_address *address)
{
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool fvi_soft_is_group(const fvi_address *address)
{
    return address->any.sa_family == AF_INET ? IN_MULTICAST(ntohl(address->v4.sin_addr.s_addr))
                                             : IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr);
}

bool fvi_soft_is_same_host(const fvi_address *a, const fvi_address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

fvi_text fvi_soft_host_text(const fvi_address *address)
{
    fvi_text host = {""};

    if (address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address->v4.sin_addr, host.text, sizeof host.text);
    else
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host.text, sizeof host.text);
    return host;
}

int fvi_soft_visit_addresses(int (*visit)(const fvi_address *each, const void *argument),
                             const void *argument)
{
    struct ifaddrs *all;
    fvi_address address;
    int result = 0;

    if (getifaddrs(&all))
        return soft_fail(errno, "cannot list this machine's addresses: %s",
                         fvi_errno_text(errno).text);
    for (const struct ifaddrs *each = all; each && !result; each = each->ifa_next)
        if (copy(each->ifa_addr, &address))
            result = visit(&address, argument);
    freeifaddrs(all);
    return result;
}

static int find(const fvi_address *each, const void *wanted)
{
    return fvi_soft_is_same_host(each, wanted) ? EEXIST : 0;
}

int fvi_soft_check_local(const fvi_address *address)
{
    int found = fvi_soft_is_loopback(address) ? EEXIST : fvi_soft_visit_addresses(find, address);

    if (found)
        return found == EEXIST ? 0 : found;
    return ENODEV;
}
