/* The dialling calls, and the start and end of every handshake. */
#include <stdio.h>

#include "base/descriptor.h"
#include "connection/setup.h"

int fvi_setup_begin(fv_connection *connection, fvi_link *link)
{
    fvi_lock_take(&connection->engine->lock);
    int code = connection->state <= FV_CONNECTION_CONNECTING && !connection->link
                   ? 0
                   : fvi_connection_require_new(connection);

    if (!code) {
        connection->link = link;
        connection->state = FV_CONNECTION_CONNECTING;
        connection->accepts_posts = !connection->closing;
    }
    fvi_lock_release(&connection->engine->lock);
    return code;
}

void fvi_setup_end(fv_connection *connection, fvi_host *host, int code)
{
    fvi_engine *engine = connection->engine;

    if (host && host->troubled && fvi_is_shortage(-code))
        host->troubled(host, code);
    fvi_lock_take(&engine->lock);
    if (code) {
        /* These three say that a wait has ended and the work goes on, which would be untrue. */
        bool misleads = code == -ETIMEDOUT || code == -EINTR || code == -EAGAIN;

        fvi_set_error("cannot connect to %s: %s", connection->peer, fv_last_error());
        fvi_connection_fail(connection, misleads ? -EHOSTUNREACH : code);
    } else {
        fvi_connection_establish(connection);
    }
    fvi_engine_settle(engine);

    bool established = connection->established;

    fvi_lock_release(&engine->lock);
    if (host && host->settled)
        host->settled(host, connection, established);
}

void fvi_setup_name_peer(fv_connection *connection, const fvi_address *address)
{
    fvi_lock_take(&connection->engine->lock);
    if (connection->group)
        snprintf(connection->peer, sizeof(connection->peer), "rank %u at %.64s", connection->rank,
                 fvi_address_text(address).text);
    else
        snprintf(connection->peer, sizeof(connection->peer), "peer %.64s",
                 fvi_address_text(address).text);
    fvi_lock_release(&connection->engine->lock);
}

int fv_connection_dial(fv_connection *connection, const char *host, uint16_t port)
{
    fvi_engine *engine = connection->engine;
    fvi_addresses addresses;
    int code = fvi_resolve(host, port, &addresses);

    if (!code)
        code = fvi_device_enter(engine->device);
    if (code)
        return code;
    fvi_lock_take(&engine->lock);
    code = fvi_connection_require_new(connection);
    fvi_lock_release(&engine->lock);
    if (!code)
        code = engine->options.setup == FV_SETUP_RDMA_CM
                   ? fvi_cm_dial(connection, &addresses)
                   : fvi_tcp_dial(connection, &addresses, &(fvi_credentials){0}, FVI_NEVER);
    pthread_mutex_unlock(&engine->device->lock);
    return code;
}

static bool has_settled(const void *subject)
{
    const fv_connection *connection = subject;

    return connection->state >= FV_CONNECTION_CONNECTED;
}

int fv_connection_wait_connected(fv_connection *connection, int64_t timeout_ns)
{
    int code = fvi_engine_enter(connection->engine);

    if (code)
        return code;
    if (connection->state == FV_CONNECTION_NEW)
        code = fvi_connection_require_peer(connection);
    if (!code)
        code =
            fvi_engine_wait(connection->engine, FVI_OUTGOING, has_settled, connection, timeout_ns);
    /* A peer that has connected, sent and closed already has left messages to read. */
    if (connection->established)
        code = 0;
    else if (code == -ETIMEDOUT)
        code = fvi_explain_slow_setup(connection);
    else if (!code)
        code = fvi_connection_refuse(connection);
    fvi_engine_leave(connection->engine);
    return code;
}

int fv_device_dial(fv_device *device, const char *host, uint16_t port,
                   const fv_connection_options *options, int64_t timeout_ns,
                   fv_connection **connection)
{
    int code = fv_connection_create(device, options, connection);

    if (!code)
        code = fv_connection_dial(*connection, host, port);
    if (!code)
        code = fv_connection_wait_connected(*connection, timeout_ns);
    if (code) {
        fv_connection_release(*connection);
        *connection = NULL;
    }
    return code;
}
