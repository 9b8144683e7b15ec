#include "connection/outcome.h"

#include "connection/diagnose.h"
#include "connection/drain.h"

int fvi_connection_report(fv_connection *connection)
{
    fvi_connection_await_end(connection);
    if (!connection->ending.error.code)
        return fvi_fail(EBADF, "the connection to %s was closed before the work finished",
                        connection->peer.name);
    connection->ending.reported = true;
    return fvi_error_report(&connection->ending.error);
}

int fvi_connection_refuse(fv_connection *connection)
{
    const fvi_error *failure = &connection->ending.error;
    fvi_error error;

    fvi_connection_await_end(connection);
    if (connection->phase == FVI_CLOSED || connection->shuts_down)
        return fvi_fail(EBADF, "the connection to %s is closed%s%s", connection->peer.name,
                        failure->code ? "; before that, " : "", failure->text);
    if (failure->code)
        return fvi_connection_report(connection);
    /* The peer has ended, and the work in flight may yet finish. */
    connection->ending.reported = true;
    fvi_describe_lost_peer(connection, connection->member.sends.succeeded, &error);
    return fvi_error_report(&error);
}

static bool is_new(const fv_connection *connection)
{
    return connection->phase == FVI_NEW && !connection->shuts_down;
}

int fvi_connection_require_peer(fv_connection *connection)
{
    if (is_new(connection) && fvi_is_rank(connection)) {
        fvi_engine_unlock(fvi_engine_of(connection));
        connection->owner->connect(connection);
        fvi_engine_lock(fvi_engine_of(connection));
    }
    if (connection->accepts_posts)
        return 0;
    if (is_new(connection))
        return fvi_fail(ENOTCONN, "the connection has no peer yet; connect or dial first");
    return fvi_connection_refuse(connection);
}

int fvi_connection_claim_new(fv_connection *connection)
{
    fvi_engine *engine = fvi_engine_of(connection);
    int code;

    if (fvi_device_is_inherited(engine->device))
        return fvi_device_refuse_child(engine->device);
    pthread_mutex_lock(&connection->qp_lock);
    fvi_engine_lock(engine);
    if (is_new(connection) && !fvi_is_rank(connection)) {
        fvi_engine_unlock(engine);
        return 0;
    }
    pthread_mutex_unlock(&connection->qp_lock);
    code = fvi_has_ended(connection) || connection->shuts_down
               ? fvi_connection_refuse(connection)
               : fvi_fail(EISCONN, "the connection already has a peer, %s; make another",
                          connection->peer.name);
    fvi_engine_unlock(engine);
    return code;
}
