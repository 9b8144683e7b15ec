/* A listener: the clients that it has connected in the background, until they are accepted. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/options.h"
#include "connection/setup.h"

/* Each holds locked memory, so further clients wait their turn. */
#define CLIENTS_MAX 128

#define PATIENCE (10 * FVI_SECOND)

/* Everything in it is under the device's lock. */
struct fv_listener {
    fvi_host host;
    fvi_tenant tenant;
    fv_connection_options options;
    fvi_acceptor *acceptor; /* NULL once closed */
    fvi_address address;
    int bell; /* rung while accepting would not wait */
    fvi_list joining, ready;
    unsigned joining_count, ready_count;
    int trouble;
    char trouble_message[FV_ERROR_MAX];
};

static void on_trouble(fvi_host *host, int code)
{
    fv_listener *listener = FVI_CONTAINER_OF(host, fv_listener, host);

    listener->trouble = code;
    snprintf(listener->trouble_message, sizeof(listener->trouble_message), "%s", fv_last_error());
    fvi_bell_ring(listener->bell);
}

static int admit(fvi_host *host, uint32_t rank, const fvi_address *client,
                 fv_connection **connection)
{
    fv_listener *listener = FVI_CONTAINER_OF(host, fv_listener, host);

    (void)rank;
    if (listener->ready_count + listener->joining_count >= CLIENTS_MAX)
        return -EAGAIN;

    int code = fvi_connection_create(host->device, &listener->options, connection);

    if (code) {
        on_trouble(host, code);
        return code == -EAGAIN ? -ENOMEM : code;
    }
    fvi_setup_name_peer(*connection, client);
    fvi_list_append(&listener->joining, &(*connection)->queued);
    listener->joining_count++;
    return 0;
}

static void discard(fv_connection *connection)
{
    fvi_list_remove(&connection->queued);
    fvi_connection_abort(connection);
    fvi_connection_free(connection);
}

static void on_settled(fvi_host *host, fv_connection *connection, bool established)
{
    fv_listener *listener = FVI_CONTAINER_OF(host, fv_listener, host);

    listener->joining_count--;
    if (!established) {
        discard(connection);
        return;
    }
    fvi_list_remove(&connection->queued);
    fvi_list_append(&listener->ready, &connection->queued);
    listener->ready_count++;
    fvi_bell_ring(listener->bell);
}

static void abort_tenant(fvi_tenant *tenant)
{
    fv_listener *listener = FVI_CONTAINER_OF(tenant, fv_listener, tenant);

    if (!listener->acceptor)
        return;
    listener->acceptor->close(listener->acceptor);
    listener->acceptor = NULL;
    FVI_LIST_FOR_EACH (node, &listener->joining)
        discard(FVI_CONTAINER_OF(node, fv_connection, queued));
    FVI_LIST_FOR_EACH (node, &listener->ready)
        discard(FVI_CONTAINER_OF(node, fv_connection, queued));
    fvi_list_remove(&tenant->node);
    fvi_bell_ring(listener->bell);
}

static int start(fv_listener *listener, fv_device *device, const fvi_addresses *addresses,
                 const fv_connection_options *options)
{
    fvi_defaults defaults = fvi_lone_defaults(device);
    int code = fvi_options_resolve(device, options, &defaults, &listener->options);

    if (code)
        return code;
    listener->host = (fvi_host){
        .device = device,
        .setup = listener->options.setup,
        .patience = PATIENCE,
        .admit = admit,
        .settled = on_settled,
        .troubled = on_trouble,
    };
    listener->tenant.abort = abort_tenant;
    fvi_list_init(&listener->joining);
    fvi_list_init(&listener->ready);
    listener->bell = fvi_bell_open();
    if (listener->bell < 0)
        return listener->bell;
    code = (listener->host.setup == FV_SETUP_RDMA_CM ? fvi_cm_listen : fvi_tcp_listen)(
        &listener->host, addresses, &listener->acceptor);
    if (code) {
        close(listener->bell);
        return code;
    }
    listener->address = listener->acceptor->address;
    fvi_list_append(&device->tenants, &listener->tenant.node);
    fvi_device_hold(device);
    return 0;
}

int fv_device_listen(fv_device *device, const char *host, uint16_t port,
                     const fv_connection_options *options, fv_listener **listener)
{
    fvi_addresses addresses;
    int code = fvi_resolve(host, port, &addresses);

    *listener = NULL;
    if (!code)
        code = fvi_device_enter(device);
    if (code)
        return code;

    fv_listener *made = calloc(1, sizeof(*made));

    code = made ? start(made, device, &addresses, options)
                : fvi_fail(ENOMEM, "cannot listen: out of memory");
    pthread_mutex_unlock(&device->lock);
    if (code)
        free(made);
    else
        *listener = made;
    return code;
}

uint16_t fv_listener_port(const fv_listener *listener)
{
    return fvi_address_port(&listener->address);
}

/* Returns 1 with a connection, 0 if there is none yet, or a failure. */
static int take(fv_listener *listener, fv_connection **connection)
{
    int result = 0;

    if (!listener->acceptor)
        return fvi_fail(EBADF, "the listener on %s is closed",
                        fvi_address_text(&listener->address).text);
    if (listener->ready_count) {
        *connection = FVI_CONTAINER_OF(listener->ready.next, fv_connection, queued);
        fvi_list_remove(&(*connection)->queued);
        listener->ready_count--;
        result = 1;
    } else if (listener->trouble) {
        result =
            fvi_fail(-listener->trouble, "could not serve a client: %s", listener->trouble_message);
        listener->trouble = 0;
    }
    if (result && !listener->ready_count && !listener->trouble)
        fvi_bell_clear(listener->bell);
    return result;
}

int fv_listener_accept(fv_listener *listener, int64_t timeout_ns, fv_connection **connection)
{
    fv_device *device = listener->host.device;
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);

    *connection = NULL;
    if (fvi_device_is_inherited(device))
        return fvi_device_refuse_child(device);
    for (;;) {
        pthread_mutex_lock(&device->lock);
        int result = take(listener, connection);
        pthread_mutex_unlock(&device->lock);

        if (result)
            return FVI_MIN(result, 0);
        result = fvi_poll_until(&(struct pollfd){listener->bell, POLLIN, 0}, 1, deadline, NULL);
        if (result < 0)
            return result;
        if (!result)
            return fvi_fail(ETIMEDOUT, "timed out in accept: no client has connected to %s",
                            fvi_address_text(&listener->address).text);
    }
}

int fv_listener_fd(fv_listener *listener)
{
    const fv_device *device = listener->host.device;

    return fvi_device_is_inherited(device) ? fvi_device_refuse_child(device) : listener->bell;
}

void fv_listener_close(fv_listener *listener)
{
    fvi_device_evict(listener->host.device, &listener->tenant);
}

void fv_listener_release(fv_listener *listener)
{
    if (!listener || fvi_device_is_inherited(listener->host.device))
        return;
    fv_listener_close(listener);
    close(listener->bell);
    fvi_device_drop(listener->host.device);
    free(listener);
}
