/* The inside of a group. */
#ifndef FVI_GROUP_GROUP_H
#define FVI_GROUP_GROUP_H

#include "group/address.h"

/* What is not constant is under the device's lock, or is the engine's. */
struct fv_group {
    fvi_host host;
    fvi_tenant tenant;
    fvi_engine *engine;
    fvi_acceptor *acceptor; /* NULL once closed */
    fvi_rank_address own;
    fvi_rank_address *addresses; /* by rank; NULL before joining */
    fv_connection **members;     /* by rank; each NULL until it is needed */
    char trouble[FV_ERROR_MAX];  /* why callers are kept waiting, or empty; the engine's */
};

/* ---- member.c: each needs the device's lock alone ---- */

/* The connection to `rank`, made if need be. It has no queue pair until its first use. */
int fvi_group_member(fv_group *group, uint32_t rank, fv_connection **connection);

/* The group's fvi_host.admit. */
int fvi_group_admit(fvi_host *host, uint32_t rank, const fvi_address *client,
                    fv_connection **connection);

#endif
