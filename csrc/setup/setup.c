#include "setup/setup.h"

#include <stdio.h>

#include "base/descriptor.h"
#include "connection/peer.h"
#include "connection/phase.h"

int fvi_setup_begin(fv_connection *connection, fvi_link *link, fvi_error *error)
{
    fvi_engine_lock(fvi_engine_of(connection));
    bool is_free = connection->phase <= FVI_CONNECTING && !connection->peer.link;

    if (is_free) {
        connection->peer.link = link;
        fvi_connection_set_phase(connection, FVI_CONNECTING);
    }
    fvi_engine_unlock(fvi_engine_of(connection));
    return is_free ? 0 : fvi_error_set(error, EBADF, "the connection is closed");
}

void fvi_setup_succeed(fv_connection *connection, fvi_server *server, const fvi_terms *terms)
{
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_connection_open(connection, terms);
    bool is_open = connection->was_open;
    fvi_engine_unlock(fvi_engine_of(connection));

    if (server && server->on_done)
        server->on_done(server, connection, is_open);
}

void fvi_setup_fail(fv_connection *connection, fvi_server *server, fvi_error *error)
{
    if (server && fvi_is_shortage(-error->code))
        server->on_trouble(server, error);
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_error_describe(error, "cannot connect to %s: %s", connection->peer.name, error->text);
    fvi_connection_fail(connection, error);
    fvi_engine_unlock(fvi_engine_of(connection));
    if (server && server->on_done)
        server->on_done(server, connection, false);
}

void fvi_setup_name_peer(fv_connection *connection, const fvi_address *address)
{
    char *name = connection->peer.name;

    fvi_engine_lock(fvi_engine_of(connection));
    if (connection->owner)
        snprintf(name, FV_PEER_MAX, "rank %u at %.64s", connection->rank,
                 fvi_address_text(address).text);
    else
        snprintf(name, FV_PEER_MAX, "peer %.64s", fvi_address_text(address).text);
    fvi_engine_unlock(fvi_engine_of(connection));
}
