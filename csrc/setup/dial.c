/* The dialling calls. They need no lock. */
#include "connection/outcome.h"
#include "setup/cm.h"
#include "setup/handshake.h"

int fv_connection_dial_retrying(fv_connection *connection, const char *host, uint16_t port,
                                int64_t retry_for_ns)
{
    const int64_t until = fvi_deadline(fvi_now(), retry_for_ns);
    fvi_service *service = &fvi_device_of(connection)->service;
    fvi_addresses addresses;
    fvi_error error;
    int code = fvi_resolve(host, port, &addresses);

    if (!code && connection->options.setup == FV_SETUP_RDMA_CM)
        fvi_cm_replace_loopback(fvi_device_of(connection), &addresses);
    if (!code)
        code = fvi_connection_claim_new(connection);
    if (code)
        return code;
    fvi_service_lock(service);
    code =
        connection->options.setup == FV_SETUP_RDMA_CM
            ? fvi_cm_dial(connection, &addresses, until, &error)
            : fvi_tcp_dial(connection, &addresses, &(fvi_credentials){0}, FVI_NEVER, until, &error);
    fvi_service_unlock(service);
    pthread_mutex_unlock(&connection->qp_lock);
    return code ? fvi_error_report(&error) : 0;
}

int fv_connection_dial(fv_connection *connection, const char *host, uint16_t port)
{
    return fv_connection_dial_retrying(connection, host, port, 0);
}

int fv_device_dial(fv_device *device, const char *host, uint16_t port,
                   const fv_connection_options *options, int64_t timeout_ns,
                   fv_connection **connection)
{
    fvi_error error;
    int code = fv_connection_create(device, options, connection);

    if (!code)
        code = fv_connection_dial(*connection, host, port);
    if (!code)
        code = fv_connection_wait_connected(*connection, timeout_ns);
    if (!fvi_error_keep(&error, code))
        return 0;
    fv_connection_release(*connection);
    *connection = NULL;
    return fvi_error_report(&error);
}
