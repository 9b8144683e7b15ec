/* The inside of a group: a poller plus ranks. */
#ifndef FVI_GROUP_GROUP_H
#define FVI_GROUP_GROUP_H

#include "group/address.h"
#include "poller/poller.h"

/* The connection to one rank. */
typedef struct fvi_rank {
    fvi_poller_member member;
    fvi_arrival end;  /* stands behind its last message, if fv_group_recv() is to report its end */
    fvi_link to_self; /* of the rank's connection to itself */
} fvi_rank;

struct fv_group {
    fv_poller poller;
    fvi_server server;
    fvi_rank_address own;
    pthread_mutex_t abort_lock;
    fvi_acceptor *acceptor; /* under that lock; NULL once closed */

    /* Under the service's lock. */
    bool is_closed;
    fvi_rank_address *addresses; /* by rank; NULL before joining */
    fv_connection **members;     /* by rank; each NULL until it is needed */

    /* Under the engine's. */
    uint32_t others_ended;
    fv_connection *last_ended, *to_self;
    char trouble[FV_ERROR_MAX]; /* why callers are kept waiting, or empty */
};

static inline fvi_service *fvi_service_of(const fv_group *group)
{
    return &group->server.device->service;
}

static inline int fvi_group_refuse_closed(void)
{
    return fvi_fail(EBADF, "the group is closed");
}

#endif
