#include "setup/setup.h"

#include <stdio.h>

#include "base/descriptor.h"
#include "connection/peer.h"
#include "connection/phase.h"

#define FIRST_PAUSE   (5 * FVI_MILLISECOND)
#define LONGEST_PAUSE (250 * FVI_MILLISECOND)

bool fvi_redial_later(fvi_redial *redial, int code, fvi_service *service, fvi_timer *timer)
{
    int64_t now = fvi_now();

    if (now >= redial->until ||
        (code != -ECONNREFUSED && code != -ECONNRESET && code != -EHOSTUNREACH &&
         code != -ENETUNREACH && code != -ETIMEDOUT))
        return false;
    redial->pause = FVI_MIN(FVI_MAX(2 * redial->pause, FIRST_PAUSE), LONGEST_PAUSE);
    fvi_timer_start(service, timer, FVI_MIN(now + redial->pause, redial->until));
    return true;
}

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
    /* ENOSPC is how epoll says that it has run out of watches. */
    if (server && (fvi_is_shortage(-error->code) || error->code == -ENOSPC))
        server->on_trouble(server, error);
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_error_describe(error, "cannot connect to %s: %s", connection->peer.name, error->text);
    fvi_connection_fail(connection, error);
    fvi_engine_unlock(fvi_engine_of(connection));
    if (server && server->on_done)
        server->on_done(server, connection, false);
}

void fvi_setup_note_addresses(fv_connection *connection, const fvi_address *local,
                              const fvi_address *peer)
{
    fvi_engine_lock(fvi_engine_of(connection));
    connection->peer.local_address = *local;
    connection->peer.address = *peer;
    fvi_engine_unlock(fvi_engine_of(connection));
}

int fv_connection_addresses(fv_connection *connection, fv_address *local, fv_address *peer)
{
    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;

    const fvi_address ours = connection->peer.local_address, theirs = connection->peer.address;

    fvi_engine_unlock(fvi_engine_of(connection));
    if (!theirs.any.sa_family)
        return fvi_fail(ENOTCONN, "the connection has not been dialled or accepted");
    *local = fvi_address_for_users(&ours);
    *peer = fvi_address_for_users(&theirs);
    return 0;
}

void fvi_setup_name_peer(fv_connection *connection, const fvi_address *address)
{
    char *name = connection->peer.name;

    fvi_engine_lock(fvi_engine_of(connection));
    if (fvi_is_rank(connection))
        snprintf(name, FV_PEER_MAX, "rank %u at %.64s", connection->rank,
                 fvi_address_text(address).text);
    else
        snprintf(name, FV_PEER_MAX, "peer %.64s", fvi_address_text(address).text);
    fvi_engine_unlock(fvi_engine_of(connection));
}
