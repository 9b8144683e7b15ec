/* This machine's own addresses: which of them peers can dial. Needs no lock. */
#ifndef FVI_SETUP_HOST_H
#define FVI_SETUP_HOST_H

#include <ifaddrs.h>

#include "setup/address.h"

/* Where a group listens. `host` is its option, and may be NULL. May block on the name service. */
int fvi_own_host(const fvi_port *port, const char *host, uint16_t tcp_port,
                 fvi_addresses *addresses);

/* The IP address of the port itself, if it has one. */
bool fvi_port_address(const fvi_port *port, uint16_t tcp_port, fvi_address *address);

/* The address that other machines are likeliest to reach, or NULL. It is on `netdev`, unless that
 * is NULL. `of_gid`, which may be NULL too, beats all others if the machine has it. Pure. */
const fvi_address *fvi_best_address(const struct ifaddrs *interfaces, const char *netdev,
                                    const fvi_address *of_gid);

#endif
