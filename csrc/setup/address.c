#include "setup/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#define IPV4_AT 12 /* in a mapped address */

/* For the usual things that are written round a host. */
static const char *advice_for(const char *host)
{
    const char *colon = strchr(host, ':');

    if (strstr(host, "://"))
        return "; give the host alone, not a URL";
    if (strpbrk(host, " \t\r\n\"'"))
        return "; leave out the blanks or quotes";
    if (strstr(host, "]:") || (colon && colon == strrchr(host, ':')))
        return "; give the port by itself, not as part of the host";
    return strpbrk(host, "[]") ? "; brackets go round a whole IPv6 address, or are left out" : "";
}

int fvi_resolve(const char *host, uint16_t port, fvi_addresses *addresses)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char service[8], bare[NI_MAXHOST];

    if (!host || !*host)
        return fvi_fail(EINVAL, "the host is empty; give a name or an address, or to listen on "
                                "every address, \"0.0.0.0\" or \"::\"");
    snprintf(service, sizeof(service), "%u", port);

    size_t length = strlen(host);
    /* URLs, and our own messages, write an IPv6 address in brackets. */
    bool has_brackets = host[0] == '[' && host[length - 1] == ']' && length < sizeof(bare);

    if (has_brackets)
        snprintf(bare, sizeof(bare), "%.*s", (int)length - 2, host + 1);

    int problem = getaddrinfo(has_brackets ? bare : host, service, &hints, &found);

    addresses->count = 0;
    if (!problem) {
        for (struct addrinfo *at = found; at && addresses->count < FVI_ADDRESSES_MAX;
             at = at->ai_next)
            if (at->ai_addrlen <= sizeof(fvi_address))
                memcpy(&addresses->each[addresses->count++], at->ai_addr, at->ai_addrlen);
        freeaddrinfo(found);
    }
    if (!addresses->count)
        return fvi_fail(EADDRNOTAVAIL, "cannot resolve host %s: %s%s",
                        fvi_quoted(host, length).text, gai_strerror(problem ? problem : EAI_NONAME),
                        advice_for(host));
    return 0;
}

socklen_t fvi_address_size(const fvi_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t fvi_address_port(const fvi_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

fvi_text fvi_address_text(const fvi_address *address)
{
    bool is_v4 = address->any.sa_family == AF_INET;
    char host[INET6_ADDRSTRLEN] = "?";
    fvi_text out;

    inet_ntop(address->any.sa_family,
              is_v4 ? (const void *)&address->v4.sin_addr : (const void *)&address->v6.sin6_addr,
              host, sizeof(host));
    snprintf(out.text, sizeof(out.text), is_v4 ? "%s:%u" : "[%s]:%u", host,
             fvi_address_port(address));
    return out;
}

fv_address fvi_address_for_users(const fvi_address *address)
{
    fv_address out = {.port = fvi_address_port(address)};
    const bool is_mapped =
        address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
    const fvi_address plain = is_mapped ? fvi_address_with_port(address, 0) : *address;

    getnameinfo(&plain.any, fvi_address_size(&plain), out.host, sizeof(out.host), NULL, 0,
                NI_NUMERICHOST);
    return out;
}

fvi_address fvi_address_from_bytes(const uint8_t *bytes, uint16_t port)
{
    fvi_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    memcpy(&address.v6.sin6_addr, bytes, sizeof(address.v6.sin6_addr));
    if (IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr)) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.v4.sin_addr, bytes + IPV4_AT, sizeof(address.v4.sin_addr));
    }
    return address;
}

void fvi_address_to_bytes(const fvi_address *address, uint8_t *bytes)
{
    static const uint8_t mapped[IPV4_AT] = {[10] = 0xff, [11] = 0xff};

    if (address->any.sa_family == AF_INET6) {
        memcpy(bytes, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
        return;
    }
    memcpy(bytes, mapped, sizeof(mapped));
    memcpy(bytes + IPV4_AT, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
}

fvi_address fvi_address_with_port(const fvi_address *address, uint16_t port)
{
    uint8_t bytes[16];

    fvi_address_to_bytes(address, bytes);
    return fvi_address_from_bytes(bytes, port);
}

bool fvi_is_same_host(const fvi_address *one, const fvi_address *other)
{
    uint8_t bytes[2][16];

    fvi_address_to_bytes(one, bytes[0]);
    fvi_address_to_bytes(other, bytes[1]);
    return !memcmp(bytes[0], bytes[1], sizeof(bytes[0]));
}

bool fvi_is_loopback(const fvi_address *address)
{
    const fvi_address plain = fvi_address_with_port(address, 0);

    return plain.any.sa_family == AF_INET ? ntohl(plain.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                                          : IN6_IS_ADDR_LOOPBACK(&plain.v6.sin6_addr);
}

bool fvi_address_of_port(const fvi_port *port, fvi_address *address)
{
    *address = fvi_address_from_bytes(port->gid.raw, 0);
    return port->link == FV_ENDPOINT_ETHERNET && port->transport != FV_TRANSPORT_IWARP &&
           (address->any.sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}
