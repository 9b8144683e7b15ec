/* GIDs and paths.
 *
 * Index 0 is fe80::MMMM:MMMM:UUUU:UUUU and index 1 is fd66:7630:NNNN:NNNN:MMMM:MMMM:UUUU:UUUU.
 * U is the user. M and N stand for the running kernel and its network namespace, which is as far
 * as an abstract socket reaches. */
#ifndef FVI_SOFT_TRANSPORT_PATH_H
#define FVI_SOFT_TRANSPORT_PATH_H

#include "soft/transport/nic.h"

void fvi_soft_make_gids(fv_gid gids[SOFT_GIDS]);

/* The index of the GID that starts with the same `size` bytes, or -1. */
int fvi_soft_find_gid(const soft_nic *nic, const fv_gid *gid, size_t size);

/* Returns 0 or EINVAL. */
int fvi_soft_check_port(uint32_t port_num);

/* Checks that a path leads to this device, and reduces it to a route. Returns 0 or an errno. */
int fvi_soft_route(const soft_nic *nic, const fv_ah_attr *path, soft_route *route);
fv_grh fvi_soft_make_grh(const soft_nic *nic, soft_route route, uint32_t length);

static inline bool soft_is_multicast(const fv_gid *gid)
{
    static const uint8_t ipv4_mapped[12] = {[10] = 0xff, 0xff};

    return gid->raw[0] == 0xff ||
           (!memcmp(gid->raw, ipv4_mapped, sizeof ipv4_mapped) && gid->raw[12] >> 4 == 0xe);
}

#endif
