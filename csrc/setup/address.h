/* IP addresses for setting connections up. */
#ifndef FVI_SETUP_ADDRESS_H
#define FVI_SETUP_ADDRESS_H

#include <stdbool.h>

#include "base/error.h"
#include "base/socket_address.h"
#include "select/port.h"

#define FVI_ADDRESSES_MAX 8

/* What a host's name stands for, best first. Never empty. */
typedef struct fvi_addresses {
    unsigned count;
    fvi_address each[FVI_ADDRESSES_MAX];
} fvi_addresses;

/* May block on the name service. */
int fvi_resolve(const char *host, uint16_t port, fvi_addresses *addresses);

socklen_t fvi_address_size(const fvi_address *address);
uint16_t fvi_address_port(const fvi_address *address);

/* "192.0.2.1:7471" or "[2001:db8::1]:7471". */
fvi_text fvi_address_text(const fvi_address *address);

/* IPv4 that is mapped into IPv6 is given as IPv4. */
fv_address fvi_address_for_users(const fvi_address *address);

/* To and from 16 bytes, in which IPv4 is mapped into IPv6 as it is in a GID. */
fvi_address fvi_address_from_bytes(const uint8_t *bytes, uint16_t port);
void fvi_address_to_bytes(const fvi_address *address, uint8_t *bytes);

fvi_address fvi_address_with_port(const fvi_address *address, uint16_t port);
bool fvi_is_same_host(const fvi_address *one, const fvi_address *other);
bool fvi_is_loopback(const fvi_address *address);

/* The IP address that the port's GID stands for, if it is a routable one. */
bool fvi_address_of_port(const fvi_port *port, fvi_address *address);

#endif
