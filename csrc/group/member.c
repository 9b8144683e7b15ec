#include "group/member.h"

#include <stdio.h>

#include "connection/peer.h"
#include "connection/phase.h"
#include "connection/queue_pair.h"
#include "setup/handshake.h"

static fv_group *group_of(const fv_connection *connection)
{
    return FVI_CONTAINER_OF(connection->owner, fv_group, poller.owner);
}

static fvi_rank *rank_of(fv_connection *connection)
{
    return FVI_CONTAINER_OF(connection, fvi_rank, member.connection);
}

static fvi_phase phase_of(const fv_connection *connection)
{
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_phase phase = connection->phase;
    fvi_engine_unlock(fvi_engine_of(connection));

    return phase;
}

int fvi_group_member(fv_group *group, uint32_t rank, fv_connection **connection, fvi_error *error)
{
    *connection = group->members[rank];
    if (*connection)
        return 0;

    fv_connection *made;
    int code = fvi_poller_add_member(&group->poller, &made, error);

    if (code)
        return code;
    fvi_engine_lock(group->poller.engine);
    made->rank = rank;
    snprintf(made->peer.name, sizeof(made->peer.name), "rank %u", rank);
    if (rank == group->own.credentials.rank)
        group->to_self = made;
    fvi_engine_unlock(group->poller.engine);
    *connection = group->members[rank] = made;
    return 0;
}

/* ---- A rank and itself: the link is a call ---- */

static void say_to_self(fvi_link *link, fvi_signal signal, uint64_t value)
{
    if (signal == FVI_CREDIT)
        fvi_peer_signals(&FVI_CONTAINER_OF(link, fvi_rank, to_self)->member.connection, signal,
                         value);
}

static void keep(fvi_link *link)
{
    (void)link;
}

static void connect_to_self(fv_group *group, fv_connection *connection)
{
    const fvi_terms terms = {
        .keeps_alive = true, .obeys_window = true, .window = group->poller.engine->shape.window};
    fvi_link *link = &rank_of(connection)->to_self;
    fvi_error error;

    pthread_mutex_lock(&connection->qp_lock);
    if (phase_of(connection) == FVI_NEW) {
        int code;

        *link = (fvi_link){.say = say_to_self, .destroy = keep};
        code = fvi_setup_begin(connection, link, &error);
        if (!code)
            code = fvi_queue_pair_create(connection, true, &error);
        if (!code)
            do
                code = fvi_queue_pair_connect(connection, &connection->local, NULL, &error);
            while (code == -EAGAIN);
        if (code)
            fvi_setup_fail(connection, NULL, &error);
        else
            fvi_setup_succeed(connection, NULL, &terms);
    }
    pthread_mutex_unlock(&connection->qp_lock);
}

/* ---- Two ranks ---- */

static void dial(fv_group *group, fv_connection *connection)
{
    const fvi_rank_address *peer = &group->addresses[connection->rank];
    fvi_credentials credentials = peer->credentials;
    fvi_error error;

    credentials.rank = group->own.credentials.rank;
    if (fvi_tcp_dial(connection, &(fvi_addresses){1, {peer->listener}}, &credentials,
                     fvi_deadline(fvi_now(), group->server.patience), 0, &error))
        fvi_setup_fail(connection, NULL, &error);
}

void fvi_group_connect(fv_connection *connection)
{
    fv_group *group = group_of(connection);

    if (connection->rank == group->own.credentials.rank) {
        connect_to_self(group, connection);
        return;
    }
    fvi_service_lock(fvi_service_of(group));
    if (phase_of(connection) == FVI_NEW)
        dial(group, connection);
    fvi_service_unlock(fvi_service_of(group));
}

int fvi_group_admit(fvi_server *server, uint32_t rank, const fvi_address *client,
                    fv_connection **connection, fvi_error *error)
{
    fv_group *group = FVI_CONTAINER_OF(server, fv_group, server);
    uint32_t own_rank = group->own.credentials.rank;

    if (rank >= group->own.size || rank == own_rank)
        return fvi_error_set(error, EPROTO, "rank %u of %u has no peer of rank %u", own_rank,
                             group->own.size, rank);
    if (fvi_group_member(group, rank, connection, error))
        return error->code;

    fv_connection *member = *connection;

    fvi_engine_lock(group->poller.engine);
    bool is_new = member->phase == FVI_NEW, shuts_down = member->shuts_down;

    group->trouble[0] = '\0';
    fvi_engine_unlock(group->poller.engine);
    if (is_new && shuts_down)
        return fvi_error_set(error, EBADF, "rank %u is closing", own_rank);
    if (is_new) {
        fvi_setup_name_peer(member, group->addresses ? &group->addresses[rank].listener : client);
        return 0;
    }

    fvi_call call = fvi_tcp_check_call(member, rank < own_rank);

    if (call == FVI_NO_CALL)
        return fvi_error_set(error, EISCONN,
                             "rank %u has had its connection to rank %u, and makes no second",
                             own_rank, rank);
    return call == FVI_CALL_GIVEN_UP ? 0 : -EAGAIN;
}

void fvi_group_on_end(fv_connection *connection)
{
    fv_group *group = group_of(connection);
    fvi_arrival *end = &rank_of(connection)->end;
    const int code = connection->ending.error.code;

    if (connection != group->to_self) {
        group->others_ended++;
        group->last_ended = connection;
    }
    /* A rank of release 1.0 does not say how it has ended, and mostly ends in order. */
    if (!code || !connection->was_open || connection->shuts_down ||
        group->poller.engine->has_failed ||
        (code == -ECONNRESET && connection->peer.end != FV_PEER_END_ABRUPT))
        return;
    *end = (fvi_arrival){.inbox = &connection->member.inbox, .kind = FV_MESSAGE_ENDED};
    fvi_list_append(&group->poller.engine->arrivals, &end->in_order);
}
