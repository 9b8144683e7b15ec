/* A listener: the clients that it has connected in the background, until they are accepted. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/close.h"
#include "connection/create.h"
#include "connection/options.h"
#include "connection/phase.h"
#include "connection/queue_pair.h"
#include "setup/cm.h"
#include "setup/tcp_listen.h"

/* Each holds locked memory, so further clients wait their turn. */
#define CLIENTS_MAX 128

#define PATIENCE (10 * FVI_SECOND)

struct fv_listener {
    fvi_server server;
    fvi_child child;
    fvi_observer observer;
    fv_connection_options options;
    fvi_address address;
    int fd; /* an eventfd, signalled while accepting would not wait */
    fvi_job discard_failed;
    pthread_mutex_t abort_lock;
    fvi_acceptor *acceptor; /* under that lock; NULL once closed */

    /* Under the service's lock. */
    bool is_closed;
    fvi_list joining, ready, failed;
    unsigned count;    /* on all three lists */
    fvi_error trouble; /* its code is 0 if there is none to report */
};

static fvi_service *service_of(const fv_listener *listener)
{
    return &listener->server.device->service;
}

/* ---- For the handshakes ---- */

static void on_trouble(fvi_server *server, const fvi_error *error)
{
    fv_listener *listener = FVI_CONTAINER_OF(server, fv_listener, server);

    listener->trouble = *error;
    fvi_eventfd_signal(listener->fd);
}

static void on_failure(fvi_observer *observer, const void *object, const fvi_error *error)
{
    (void)error;
    if (!object)
        fvi_eventfd_signal(FVI_CONTAINER_OF(observer, fv_listener, observer)->fd);
}

static int admit(fvi_server *server, uint32_t rank, const fvi_address *client,
                 fv_connection **connection, fvi_error *error)
{
    fv_listener *listener = FVI_CONTAINER_OF(server, fv_listener, server);

    (void)rank;
    if (listener->count >= CLIENTS_MAX)
        return -EAGAIN;
    *connection = fvi_connection_new(server->device, &listener->options);
    if (!*connection) {
        fvi_error_set(error, ENOMEM, "cannot make a connection: out of memory");
        on_trouble(server, error);
        return error->code;
    }
    fvi_setup_name_peer(*connection, client);
    fvi_list_append(&listener->joining, &(*connection)->child.node);
    listener->count++;
    return 0;
}

static void on_done(fvi_server *server, fv_connection *connection, bool is_open)
{
    fv_listener *listener = FVI_CONTAINER_OF(server, fv_listener, server);

    if (listener->is_closed)
        return;
    fvi_list_remove(&connection->child.node);
    fvi_list_append(is_open ? &listener->ready : &listener->failed, &connection->child.node);
    if (is_open)
        fvi_eventfd_signal(listener->fd);
    else
        fvi_job_submit(&server->device->workers, &listener->discard_failed);
}

/* ---- Ending. None of these needs a lock, but the first ---- */

static fv_connection *take_first(fv_listener *listener, fvi_list *clients)
{
    fvi_list *node = clients->next;

    if (node == clients)
        return NULL;
    fvi_list_remove(node);
    listener->count--;
    return FVI_CONTAINER_OF(node, fv_connection, child.node);
}

static void discard(fv_connection *connection)
{
    fvi_connection_abort(connection);
    fvi_connection_free(connection);
}

static void discard_all(fv_listener *listener, fvi_list *clients)
{
    for (;;) {
        fvi_service_lock(service_of(listener));
        fv_connection *connection = take_first(listener, clients);
        fvi_service_unlock(service_of(listener));

        if (!connection)
            return;
        discard(connection);
    }
}

static void discard_failed(fvi_job *job)
{
    fv_listener *listener = FVI_CONTAINER_OF(job, fv_listener, discard_failed);

    discard_all(listener, &listener->failed);
}

static void abort_listener(fvi_child *child)
{
    fv_listener *listener = FVI_CONTAINER_OF(child, fv_listener, child);

    pthread_mutex_lock(&listener->abort_lock);
    if (listener->acceptor)
        listener->acceptor->close(listener->acceptor);
    listener->acceptor = NULL;
    fvi_service_lock(service_of(listener));
    listener->is_closed = true;
    fvi_observer_remove(&listener->observer);
    fvi_eventfd_signal(listener->fd);
    fvi_service_unlock(service_of(listener));
    fvi_job_cancel(&listener->server.device->workers, &listener->discard_failed);
    discard_all(listener, &listener->joining);
    discard_all(listener, &listener->ready);
    discard_all(listener, &listener->failed);
    pthread_mutex_unlock(&listener->abort_lock);
}

static void destroy(fv_listener *listener)
{
    close(listener->fd);
    free(listener);
}

void fv_listener_close(fv_listener *listener)
{
    if (!fvi_device_is_inherited(listener->server.device))
        abort_listener(&listener->child);
}

void fv_listener_release(fv_listener *listener)
{
    if (!listener || fvi_device_is_inherited(listener->server.device))
        return;

    fv_device *device = listener->server.device;

    fvi_child_remove(device, &listener->child);
    destroy(listener);
    fvi_device_drop(device);
}

/* ---- Listening and accepting, which need no lock either ---- */

static int start(fv_listener *listener, fv_device *device, const fvi_addresses *addresses,
                 fvi_error *error)
{
    static const fvi_child_kind kind = {.abort = abort_listener};

    listener->server = (fvi_server){
        .device = device,
        .setup = listener->options.setup,
        .patience = PATIENCE,
        .has_accept = true,
        .admit = admit,
        .on_done = on_done,
        .on_trouble = on_trouble,
    };
    listener->child.kind = &kind;
    listener->observer.on_failure = on_failure;
    fvi_job_init(&listener->discard_failed, discard_failed);
    pthread_mutex_init(&listener->abort_lock, NULL);
    fvi_list_init(&listener->joining);
    fvi_list_init(&listener->ready);
    fvi_list_init(&listener->failed);
    if (fvi_observer_add(device, &listener->observer, error) ||
        (listener->server.setup == FV_SETUP_RDMA_CM ? fvi_cm_listen : fvi_tcp_listen)(
            &listener->server, addresses, &listener->acceptor, error))
        return error->code;
    listener->address = listener->acceptor->address;
    return fvi_child_add(device, &listener->child, error);
}

int fv_device_listen(fv_device *device, const char *host, uint16_t port,
                     const fv_connection_options *options, fv_listener **listener)
{
    fv_connection_options resolved;
    fvi_addresses addresses;
    fvi_error error;
    int code = fvi_resolve(host, port, &addresses);

    *listener = NULL;
    if (!code)
        code = fvi_device_check_open(device);
    if (!code)
        code = fvi_options_resolve(device, options, FVI_LONE_DEFAULTS, &resolved);
    if (code)
        return code;

    fv_listener *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot listen: out of memory");
    made->options = resolved;
    code = made->fd = fvi_eventfd_open();
    if (code < 0) {
        free(made);
        return code;
    }
    if (start(made, device, &addresses, &error)) {
        abort_listener(&made->child);
        destroy(made);
        return fvi_error_report(&error);
    }
    *listener = made;
    return 0;
}

uint16_t fv_listener_port(const fv_listener *listener)
{
    return fvi_address_port(&listener->address);
}

/* Gives NULL, and returns 0, if there is no client yet. */
static int take_client(fv_listener *listener, fv_connection **connection)
{
    fvi_error *trouble = &listener->trouble;
    int code = 0;

    if (listener->is_closed)
        return fvi_fail(EBADF, "the listener on %s is closed",
                        fvi_address_text(&listener->address).text);
    if (fvi_device_has_failed(listener->server.device))
        return fvi_error_report(&listener->server.device->failure);
    *connection = take_first(listener, &listener->ready);
    if (!*connection && trouble->code) {
        code =
            fvi_fail(-fvi_final_code(trouble->code), "could not serve a client: %s", trouble->text);
        trouble->code = 0;
    }
    if ((*connection || code) && fvi_list_is_empty(&listener->ready) && !trouble->code)
        fvi_eventfd_clear(listener->fd);
    return code;
}

static int hand_over(fv_connection *client, fv_connection **connection)
{
    fvi_error error;

    if (fvi_child_add(fvi_device_of(client), &client->child, &error)) {
        discard(client);
        return fvi_error_report(&error);
    }
    pthread_mutex_lock(&client->qp_lock);
    fvi_queue_pair_allow_access(client);
    pthread_mutex_unlock(&client->qp_lock);
    *connection = client;
    return 0;
}

static void compose_silence(const void *address, char *text, size_t capacity)
{
    snprintf(text, capacity, "timed out in accept: no client has connected to %s",
             fvi_address_text(address).text);
}

int fv_listener_accept(fv_listener *listener, int64_t timeout_ns, fv_connection **connection)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    fv_connection *client = NULL;
    int result;

    *connection = NULL;
    if (fvi_device_is_inherited(listener->server.device))
        return fvi_device_refuse_child(listener->server.device);
    do {
        fvi_service_lock(service_of(listener));
        result = take_client(listener, &client);
        fvi_service_unlock(service_of(listener));
        if (client)
            return hand_over(client, connection);
        if (!result)
            result = fvi_poll_until(&(struct pollfd){listener->fd, POLLIN, 0}, 1, deadline, NULL);
    } while (result > 0);
    if (result)
        return result;
    fvi_set_lazy_error(compose_silence, &listener->address, sizeof(listener->address));
    return -ETIMEDOUT;
}

int fv_listener_fd(fv_listener *listener)
{
    const fv_device *device = listener->server.device;

    return fvi_device_is_inherited(device) ? fvi_device_refuse_child(device) : listener->fd;
}
