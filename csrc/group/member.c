/* How two ranks come to have exactly one connection.
 *
 * Each side has one queue pair for the other, whoever dials. If both do, the lower rank leaves the
 * higher one's call unanswered, and the higher gives its own up to answer the lower's. */
#include <stdio.h>

#include "group/group.h"

static uint32_t state_of(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    uint32_t state = connection->state;
    fvi_lock_release(&connection->engine->lock);

    return state;
}

static int equip(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    int code = fvi_queue_pair_create(connection);
    fvi_lock_release(&connection->engine->lock);

    return code;
}

static int connect_to_self(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    int code = fvi_queue_pair_connect(connection, &connection->local);
    fvi_lock_release(&connection->engine->lock);

    if (!code)
        fvi_setup_end(connection, NULL, 0);
    return code;
}

static int dial(fv_group *group, fv_connection *connection)
{
    const fvi_rank_address *peer = &group->addresses[connection->rank];
    fvi_credentials credentials = peer->credentials;

    credentials.rank = group->own.credentials.rank;
    connection->dialled = true;
    return fvi_tcp_dial(connection, &(fvi_addresses){1, {peer->listener}}, &credentials,
                        fvi_deadline(fvi_now(), group->host.patience));
}

static void start(fv_connection *connection)
{
    fv_group *group = connection->group;

    if (state_of(connection) != FV_CONNECTION_NEW)
        return;

    int code = equip(connection);

    if (!code)
        code = connection->rank == group->own.credentials.rank ? connect_to_self(connection)
                                                               : dial(group, connection);
    if (code)
        fvi_setup_end(connection, NULL, code);
}

int fvi_group_member(fv_group *group, uint32_t rank, fv_connection **connection)
{
    fv_connection **member = &group->members[rank];
    int code = 0;

    if (!*member) {
        fvi_lock_take(&group->engine->lock);
        code = fvi_connection_new(group->engine, member);
        if (!code) {
            (*member)->group = group;
            (*member)->rank = rank;
            (*member)->start = start;
            snprintf((*member)->peer, sizeof((*member)->peer), "rank %u", rank);
        }
        fvi_lock_release(&group->engine->lock);
    }
    *connection = *member;
    return code;
}

static void give_up_dial(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    fvi_link *link = connection->link;

    connection->link = NULL;
    fvi_lock_release(&connection->engine->lock);
    link->destroy(link);
    connection->dialled = false;
}

int fvi_group_admit(fvi_host *host, uint32_t rank, const fvi_address *client,
                    fv_connection **connection)
{
    fv_group *group = FVI_CONTAINER_OF(host, fv_group, host);
    uint32_t own_rank = group->own.credentials.rank;

    if (rank >= group->own.size || rank == own_rank)
        return fvi_fail(EPROTO, "rank %u of %u has no peer of rank %u", own_rank, group->own.size,
                        rank);

    fvi_lock_take(&group->engine->lock);
    group->trouble[0] = '\0';
    fvi_lock_release(&group->engine->lock);

    int code = fvi_group_member(group, rank, connection);

    if (code)
        return code;

    fv_connection *member = *connection;
    uint32_t state = state_of(member);

    if (state == FV_CONNECTION_NEW) {
        fvi_setup_name_peer(member, group->addresses ? &group->addresses[rank].listener : client);
        code = equip(member);
        if (code)
            fvi_setup_end(member, NULL, code);
        return code;
    }
    if (state != FV_CONNECTION_CONNECTING || !member->dialled)
        return fvi_fail(EISCONN, "rank %u has had its connection to rank %u, and makes no second",
                        own_rank, rank);
    if (own_rank < rank)
        return -EAGAIN;
    give_up_dial(member);
    return 0;
}
