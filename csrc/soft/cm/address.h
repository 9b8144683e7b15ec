/* IP addresses, as rdma_cm sees them. soft0 serves every address of this machine. */
#ifndef FVI_SOFT_CM_ADDRESS_H
#define FVI_SOFT_CM_ADDRESS_H

#include <stdbool.h>

#include "base/error.h"
#include "base/socket_address.h"

/* Copies a caller's sockaddr. Returns 0, or EINVAL for NULL and for other families. */
int fvi_soft_read_address(const void *given, fvi_address *address);

fvi_address fvi_soft_loopback(sa_family_t family);
bool fvi_soft_is_wildcard(const fvi_address *address);
bool fvi_soft_is_loopback(const fvi_address *address);
bool fvi_soft_is_group(const fvi_address *address);
bool fvi_soft_is_same_host(const fvi_address *a, const fvi_address *b);

/* Without the port. */
fvi_text fvi_soft_host_text(const fvi_address *address);

/* Calls `visit` with each address of an interface, until it gives other than 0. Returns that, or
 * the errno of a failure to list them. */
int fvi_soft_visit_addresses(int (*visit)(const fvi_address *each, const void *argument),
                             const void *argument);

/* Returns 0 for an address of this machine, ENODEV for another, or the errno of a failure. */
int fvi_soft_check_local(const fvi_address *address);

#endif
