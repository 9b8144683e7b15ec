#include "group/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "endpoint/frame.h"

enum {
    RANK_AT = FVI_FRAME_FIELDS,
    SIZE_AT = RANK_AT + 4,
    MAX_MESSAGE_AT = SIZE_AT + 4,
    TOKEN_AT = MAX_MESSAGE_AT + 4,
    HOST_AT = TOKEN_AT + FVI_TOKEN_SIZE,
    PORT_AT = HOST_AT + 16,
    /* The ten bytes from PORT_AT + 2 are written as zero, and ignored. */
};

static const fvi_frame frame = {"group address", "FVG", 1, FV_GROUP_ADDRESS_SIZE};

void fvi_rank_address_write(const fvi_rank_address *address, uint8_t *bytes)
{
    memset(bytes, 0, frame.size);
    fvi_put_be(bytes + RANK_AT, 4, address->credentials.rank);
    fvi_put_be(bytes + SIZE_AT, 4, address->size);
    fvi_put_be(bytes + MAX_MESSAGE_AT, 4, address->max_message);
    memcpy(bytes + TOKEN_AT, address->credentials.token, FVI_TOKEN_SIZE);
    fvi_address_to_bytes(&address->listener, bytes + HOST_AT);
    fvi_put_be(bytes + PORT_AT, 2, fvi_address_port(&address->listener));
    fvi_frame_seal(&frame, bytes);
}

int fvi_rank_address_read(const uint8_t *bytes, fvi_rank_address *address)
{
    int code = fvi_frame_check(&frame, bytes, frame.size);

    if (code)
        return code;
    address->credentials.rank = (uint32_t)fvi_get_be(bytes + RANK_AT, 4);
    address->size = (uint32_t)fvi_get_be(bytes + SIZE_AT, 4);
    address->max_message = (uint32_t)fvi_get_be(bytes + MAX_MESSAGE_AT, 4);
    memcpy(address->credentials.token, bytes + TOKEN_AT, FVI_TOKEN_SIZE);
    address->listener =
        fvi_address_from_bytes(bytes + HOST_AT, (uint16_t)fvi_get_be(bytes + PORT_AT, 2));
    return 0;
}

/* 0 for an address that peers on other machines cannot use; else the higher the better. */
static int merit(const struct ifaddrs *interface)
{
    const fvi_address *address = (const fvi_address *)(const void *)interface->ifa_addr;
    const unsigned working = IFF_UP | IFF_RUNNING;

    if (!address || (interface->ifa_flags & (working | IFF_LOOPBACK)) != working)
        return 0;
    if (address->any.sa_family == AF_INET)
        return 2;
    return address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

static bool first_address(fvi_address *address)
{
    struct ifaddrs *interfaces;
    int best = 0;

    if (getifaddrs(&interfaces))
        return false;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        if (merit(each) <= best)
            continue;
        best = merit(each);
        memcpy(address, each->ifa_addr, fvi_address_size((const void *)each->ifa_addr));
    }
    freeifaddrs(interfaces);
    return best;
}

int fvi_group_default_host(const fvi_port *port, uint16_t tcp_port, fvi_addresses *addresses)
{
    const char *named = getenv("FLATVERBS_HOST");
    fvi_address address;
    uint8_t bytes[16];

    if (named && *named)
        return fvi_resolve(named, tcp_port, addresses);
    if (port->link == FV_ENDPOINT_SOFT ||
        !(fvi_address_of_port(port, &address) || first_address(&address)))
        return fvi_resolve("127.0.0.1", tcp_port, addresses);
    fvi_address_to_bytes(&address, bytes);
    *addresses = (fvi_addresses){1, {fvi_address_from_bytes(bytes, tcp_port)}};
    return 0;
}
