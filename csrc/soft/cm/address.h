/* IP addresses, as rdma_cm sees them. soft0 serves every address of this machine. */
#ifndef FVI_SOFT_CM_ADDRESS_H
#define FVI_SOFT_CM_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

/* The port lies at the same place in both families. */
typedef union soft_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} soft_address;

/* Copies a caller's sockaddr. Returns 0, or EINVAL for NULL and for other families. */
int fvi_soft_read_address(const void *given, soft_address *address);

soft_address fvi_soft_loopback(sa_family_t family);
bool fvi_soft_is_wildcard(const soft_address *address);
bool fvi_soft_is_loopback(const soft_address *address);
bool fvi_soft_is_group(const soft_address *address);
bool fvi_soft_is_same_host(const soft_address *a, const soft_address *b);

/* Without the port. */
fvi_text fvi_soft_host_text(const soft_address *address);

/* Calls `visit` with each address of an interface, until it gives other than 0. Returns that, or
 * the errno of a failure to list them. */
int fvi_soft_visit_addresses(int (*visit)(const soft_address *each, const void *argument),
                             const void *argument);

/* Returns 0 for an address of this machine, ENODEV for another, or the errno of a failure. */
int fvi_soft_check_local(const soft_address *address);

#endif
