#include "setup/listener.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/close.h"
#include "connection/create.h"
#include "connection/options.h"
#include "connection/phase.h"
#include "connection/queue_pair.h"
#include "setup/cm_listen.h"
#include "setup/tcp_listen.h"

/* Each holds locked memory, so further clients wait their turn. */
#define CLIENTS_MAX 128

#define PATIENCE (10 * FVI_SECOND)

struct fv_listener {
    fvi_server server;
    fvi_child child;
    fvi_observer observer;
    fvi_listener_owner *owner;
    fvi_list in_owner;
    fv_connection_options options;
    fvi_address address;
    int fd; /* an eventfd, signalled while accepting would not wait */
    fvi_job discard_failed;
    pthread_mutex_t abort_lock;
    fvi_acceptor *acceptor; /* under that lock; NULL once closed */

    /* Under the service's lock. */
    bool is_closed, is_signalled;
    fvi_list joining, ready, failed;
    unsigned count;    /* on all three lists */
    fvi_error trouble; /* its code is 0 if there is none to report */
};

static fvi_service *service_of(const fv_listener *listener)
{
    return &listener->server.device->service;
}

/* A poller's loop must go on when one client is refused, so there no call fails for that. */
static bool must_report_trouble(const fv_listener *listener)
{
    return listener->trouble.code && !listener->owner;
}

static void announce(fv_listener *listener)
{
    bool has_client = !listener->is_closed && !fvi_list_is_empty(&listener->ready);
    bool would_return = has_client || listener->is_closed || must_report_trouble(listener) ||
                        fvi_device_has_failed(listener->server.device);

    if (would_return != listener->is_signalled)
        (would_return ? fvi_eventfd_signal : fvi_eventfd_clear)(listener->fd);
    listener->is_signalled = would_return;
    if (listener->owner)
        listener->owner->on_change(listener->owner, &listener->in_owner, has_client);
}

static fv_connection *client_at(const fvi_list *node)
{
    return FVI_CONTAINER_OF(node, fv_connection, child.node);
}

/* ---- For the handshakes ---- */

static void on_trouble(fvi_server *server, const fvi_error *error)
{
    fv_listener *listener = FVI_CONTAINER_OF(server, fv_listener, server);

    listener->trouble = *error;
    announce(listener);
}

static void on_failure(fvi_observer *observer, const void *object, const fvi_error *error)
{
    (void)object;
    (void)error;
    announce(FVI_CONTAINER_OF(observer, fv_listener, observer));
}

static int admit(fvi_server *server, uint32_t rank, const fvi_address *client,
                 fv_connection **connection, fvi_error *error)
{
    fv_listener *listener = FVI_CONTAINER_OF(server, fv_listener, server);

    (void)rank;
    if (listener->count >= CLIENTS_MAX)
        return -EAGAIN;
    *connection = listener->owner ? listener->owner->new_connection(listener->owner)
                                  : fvi_connection_new(server->device, &listener->options);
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
        announce(listener);
    else
        fvi_job_submit(&server->device->workers, &listener->discard_failed);
}

/* ---- Ending. None of the rest needs a lock, unless it says so ---- */

static void discard_all(fv_listener *listener, fvi_list *clients)
{
    for (;;) {
        fvi_service_lock(service_of(listener));
        fvi_list *node = clients->next;

        if (node != clients) {
            fvi_list_remove(node);
            listener->count--;
        }
        fvi_service_unlock(service_of(listener));
        if (node == clients)
            return;
        fvi_connection_abort(client_at(node));
        fvi_connection_free(client_at(node));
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
    announce(listener);
    fvi_service_unlock(service_of(listener));
    fvi_job_cancel(&listener->server.device->workers, &listener->discard_failed);
    discard_all(listener, &listener->joining);
    discard_all(listener, &listener->ready);
    discard_all(listener, &listener->failed);
    pthread_mutex_unlock(&listener->abort_lock);
}

void fv_listener_close(fv_listener *listener)
{
    fvi_child_abort(&listener->child);
}

void fv_listener_release(fv_listener *listener)
{
    if (!listener || fvi_device_is_inherited(listener->server.device))
        return;

    fvi_parent *parent = listener->child.parent ? fvi_child_remove(&listener->child) : NULL;

    close(listener->fd);
    free(listener);
    if (parent)
        fvi_parent_drop(parent);
}

/* ---- Listening ---- */

static void initialise(fv_listener *listener, fv_device *device)
{
    static const fvi_child_kind kind = {.abort = abort_listener};

    listener->server = (fvi_server){
        .device = device,
        .setup = listener->options.setup,
        .patience = PATIENCE,
        .has_accept = true,
        .refuses_when_full = listener->owner != NULL,
        .admit = admit,
        .on_done = on_done,
        .on_trouble = on_trouble,
    };
    listener->child.kind = &kind;
    listener->observer.on_failure = on_failure;
    fvi_job_init(&listener->discard_failed, discard_failed);
    pthread_mutex_init(&listener->abort_lock, NULL);
    fvi_list_init(&listener->in_owner);
    fvi_list_init(&listener->joining);
    fvi_list_init(&listener->ready);
    fvi_list_init(&listener->failed);
}

/* It is its parent's before it has any client, so that none outlives the parent's abort. */
static int start(fv_listener *listener, const fvi_addresses *addresses, fvi_error *error)
{
    fv_device *device = listener->server.device;
    fvi_parent *parent = listener->owner ? listener->owner->parent : &device->parent;

    pthread_mutex_lock(&listener->abort_lock);
    bool has_failed = fvi_child_add(parent, &listener->child, error) ||
                      fvi_observer_add(device, &listener->observer, error) ||
                      (listener->server.setup == FV_SETUP_RDMA_CM ? fvi_cm_listen : fvi_tcp_listen)(
                          &listener->server, addresses, &listener->acceptor, error);

    if (!has_failed)
        listener->address = listener->acceptor->address;
    pthread_mutex_unlock(&listener->abort_lock);
    return has_failed ? error->code : 0;
}

int fvi_listen(fv_device *device, const char *host, uint16_t port,
               const fv_connection_options *options, fvi_listener_owner *owner,
               fv_listener **listener)
{
    fvi_addresses addresses;
    fvi_error error;
    int code = fvi_resolve(host, port, &addresses);

    if (code)
        return code;

    fv_listener *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot listen: out of memory");
    made->options = *options;
    made->owner = owner;
    code = made->fd = fvi_eventfd_open();
    if (code < 0) {
        free(made);
        return code;
    }
    initialise(made, device);
    if (start(made, &addresses, &error)) {
        fv_listener_release(made);
        return fvi_error_report(&error);
    }
    *listener = made;
    return 0;
}

int fv_device_listen(fv_device *device, const char *host, uint16_t port,
                     const fv_connection_options *options, fv_listener **listener)
{
    fv_connection_options resolved;
    int code = fvi_device_check_open(device);

    *listener = NULL;
    if (!code)
        code = fvi_options_resolve(device, options, FVI_LONE_DEFAULTS, &resolved);
    return code ? code : fvi_listen(device, host, port, &resolved, NULL, listener);
}

fv_listener *fvi_listener_of(const fvi_list *node)
{
    return FVI_CONTAINER_OF(node, fv_listener, in_owner);
}

uint16_t fv_listener_port(const fv_listener *listener)
{
    return fvi_address_port(&listener->address);
}

void fv_listener_address(const fv_listener *listener, fv_address *address)
{
    *address = fvi_address_for_users(&listener->address);
}

int fv_listener_fd(fv_listener *listener)
{
    const fv_device *device = listener->server.device;

    return fvi_device_is_inherited(device) ? fvi_device_refuse_child(device) : listener->fd;
}

/* ---- Accepting ---- */

/* Needs the service's lock. It is the listener's or its parent's at every moment. */
static int adopt_first(fv_listener *listener, fv_connection **connection)
{
    fv_connection *client = client_at(listener->ready.next);
    fvi_error error;

    fvi_list_remove(&client->child.node);
    if (fvi_child_add(listener->child.parent, &client->child, &error)) {
        fvi_list_append(&listener->ready, &client->child.node);
        return fvi_error_report(&error);
    }
    listener->count--;
    if (listener->owner)
        listener->owner->on_accept(client);
    *connection = client;
    return 0;
}

typedef struct silence {
    fvi_address address;
    char trouble[FVI_DETAILS_MAX - sizeof(fvi_address)];
} silence;

static void compose_silence(const void *details, char *text, size_t capacity)
{
    const silence *wait = details;

    snprintf(text, capacity, "timed out in accept: no client has connected to %s%s%s",
             fvi_address_text(&wait->address).text,
             *wait->trouble ? "; note that one was turned down: " : "", wait->trouble);
}

/* Needs the service's lock. Gives -ETIMEDOUT if there is no client yet. */
static int take_client(fv_listener *listener, fv_connection **connection)
{
    fvi_error *trouble = &listener->trouble;
    silence wait = {.address = listener->address};

    if (listener->is_closed)
        return fvi_fail(EBADF, "the listener on %s is closed",
                        fvi_address_text(&listener->address).text);
    if (fvi_device_has_failed(listener->server.device))
        return fvi_error_report(&listener->server.device->failure);
    if (!fvi_list_is_empty(&listener->ready))
        return adopt_first(listener, connection);
    if (must_report_trouble(listener)) {
        int code = fvi_final_code(trouble->code);

        trouble->code = 0;
        return fvi_fail(-code, "could not serve a client: %s", trouble->text);
    }
    if (trouble->code)
        memcpy(wait.trouble, trouble->text, strnlen(trouble->text, sizeof(wait.trouble) - 1));
    fvi_set_lazy_error(compose_silence, &wait, sizeof(wait));
    return -ETIMEDOUT;
}

int fv_listener_accept(fv_listener *listener, int64_t timeout_ns, fv_connection **connection)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    int code, ready = 1;

    *connection = NULL;
    if (fvi_device_is_inherited(listener->server.device))
        return fvi_device_refuse_child(listener->server.device);
    do {
        fvi_service_lock(service_of(listener));
        code = take_client(listener, connection);
        if (code != -ETIMEDOUT)
            announce(listener);
        fvi_service_unlock(service_of(listener));
    } while (
        code == -ETIMEDOUT &&
        (ready = fvi_poll_until(&(struct pollfd){listener->fd, POLLIN, 0}, 1, deadline, NULL)) > 0);
    if (code)
        return ready < 0 ? ready : code;
    pthread_mutex_lock(&(*connection)->qp_lock);
    fvi_queue_pair_allow_access(*connection);
    pthread_mutex_unlock(&(*connection)->qp_lock);
    return 0;
}
