/* The inside of a group. */
#ifndef FVI_GROUP_GROUP_H
#define FVI_GROUP_GROUP_H

#include "group/address.h"

/* The connection to one rank. */
typedef struct fvi_rank {
    fv_connection connection;
    fvi_arrival end;  /* stands behind its last message, if fv_group_recv() is to report its end */
    fvi_link to_self; /* of the rank's connection to itself */
} fvi_rank;

struct fv_group {
    fvi_server server;
    fvi_owner owner;
    fvi_child child;
    fvi_engine *engine;
    fv_connection_options options;
    fvi_rank_address own;
    pthread_mutex_t abort_lock;
    fvi_acceptor *acceptor; /* under that lock; NULL once closed */

    /* Under the service's lock. */
    fvi_rank_address *addresses; /* by rank; NULL before joining */
    fv_connection **members;     /* by rank; each NULL until it is needed */

    /* Under the engine's. `is_closed` is changed under both. */
    bool shuts_down, is_closed;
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
