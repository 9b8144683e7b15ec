/* GIDs as the many tools spell them. */
#ifndef FVI_ENDPOINT_GID_H
#define FVI_ENDPOINT_GID_H

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

#include <flatverbs/endpoint.h>

/* Reads a GID that is all of `word`. Sixteen bytes between colons that could be decimal or
 * hexadecimal are refused, unless the caller knows that they are `decimal`. */
int fvi_gid_read(const char *word, bool decimal, fv_gid *gid);

/* The same bytes, for the IN6_IS_ADDR_* tests. */
static inline struct in6_addr fvi_gid_address(const fv_gid *gid)
{
    struct in6_addr address;

    memcpy(&address, gid, sizeof(address));
    return address;
}

static inline bool fvi_gid_is_zero(const fv_gid *gid)
{
    return !memcmp(gid, &in6addr_any, sizeof(in6addr_any));
}

/* A GID for a message. */
typedef struct fvi_gid_name {
    char text[INET6_ADDRSTRLEN];
} fvi_gid_name;

fvi_gid_name fvi_gid_text(const fv_gid *gid);

#endif
