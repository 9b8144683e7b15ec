/* Making a poller and its members, and ending them. */
#include "poller/poller.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "connection/create.h"
#include "connection/phase.h"
#include "connection/queue_pair.h"
#include "progress/wake.h"

#define POOL_BYTES         (1 << 20)
#define SHARED_RECV_BYTES  (2 << 20)
#define MOST_SHARED_RECVS  4096
#define MOST_PRIVATE_RECVS 32

/* The bounds of a peer's window, and what all unread messages together are kept to. */
#define USUAL_WINDOW (UINT64_C(1) << 20)
#define LEAST_WINDOW (UINT64_C(64) << 10)
#define ALL_WINDOWS  (UINT64_C(1) << 30)

/* ---- Members ---- */

static fv_connection *new_member(fv_poller *poller)
{
    return fvi_connection_new_member(poller->engine, &poller->options, &poller->owner,
                                     poller->member_size);
}

static void hand_over(fv_connection *connection)
{
    fvi_poller_member *member = fvi_poller_member_of(connection);

    fvi_engine_lock(fvi_engine_of(connection));
    fvi_list_init(&member->in_ready);
    fvi_list_init(&member->in_unlisted);
    member->is_users = true;
    /* Messages may have come already. */
    if (connection->phase != FVI_NEW)
        fvi_member_notify(&connection->member);
    fvi_engine_unlock(fvi_engine_of(connection));
}

static void forget(fv_connection *connection)
{
    fvi_poller_member *member = fvi_poller_member_of(connection);

    if (!member->is_users)
        return;
    fvi_poller_set_reader(connection, NULL, NULL);
    fvi_engine_lock(fvi_engine_of(connection));
    member->is_users = false;
    fvi_list_remove(&member->in_ready);
    fvi_list_remove(&member->in_unlisted);
    fvi_engine_unlock(fvi_engine_of(connection));
}

void fvi_poller_set_reader(fv_connection *connection, bool (*has_message)(void *reader),
                           void *reader)
{
    if (!connection->owner || fvi_device_is_inherited(fvi_device_of(connection)))
        return;

    fvi_poller_member *member = fvi_poller_member_of(connection);
    fv_poller *poller = fvi_poller_of(connection);

    pthread_mutex_lock(&poller->readers_lock);
    fvi_engine_lock(poller->engine);
    poller->readers += (unsigned)((has_message != NULL) - (member->has_message != NULL));
    member->has_message = has_message;
    member->reader = reader;
    fvi_member_notify(&connection->member);
    fvi_engine_unlock(poller->engine);
    pthread_mutex_unlock(&poller->readers_lock);
}

int fvi_poller_add_member(fv_poller *poller, fv_connection **connection, fvi_error *error)
{
    fv_connection *made = new_member(poller);

    if (!made)
        return fvi_error_set(error, ENOMEM, "cannot make a connection: out of memory");

    int code = fvi_child_add(&poller->owner.parent, &made->child, error);

    if (code) {
        fvi_connection_free(made);
        return code;
    }
    hand_over(made);
    *connection = made;
    return 0;
}

int fv_poller_connection(fv_poller *poller, fv_connection **connection)
{
    fv_connection *made;
    fvi_error error;
    int code = fvi_device_check_open(poller->engine->device);

    *connection = NULL;
    if (code)
        return code;
    if (fvi_poller_add_member(poller, &made, &error))
        return fvi_error_report(&error);
    pthread_mutex_lock(&made->qp_lock);
    code = fvi_queue_pair_create(made, true, &error);
    pthread_mutex_unlock(&made->qp_lock);
    if (code) {
        fv_connection_release(made);
        return fvi_error_report(&error);
    }
    *connection = made;
    return 0;
}

/* ---- Listeners ---- */

static fv_connection *new_client(fvi_listener_owner *owner)
{
    return new_member(FVI_CONTAINER_OF(owner, fv_poller, for_listeners));
}

static void on_listener_change(fvi_listener_owner *owner, fvi_list *node, bool has_client)
{
    fv_poller *poller = FVI_CONTAINER_OF(owner, fv_poller, for_listeners);

    fvi_engine_lock(poller->engine);
    if (has_client) {
        fvi_list_join(&poller->listeners, node);
        fvi_sleepers_wake(&poller->engine->sleepers);
    } else {
        fvi_list_remove(node);
    }
    fvi_engine_unlock(poller->engine);
}

int fv_poller_listen(fv_poller *poller, const char *host, uint16_t port, fv_listener **listener)
{
    fv_device *device = poller->engine->device;
    int code = fvi_device_check_open(device);

    *listener = NULL;
    return code
               ? code
               : fvi_listen(device, host, port, &poller->options, &poller->for_listeners, listener);
}

/* ---- Ending ---- */

static fv_poller *poller_of(fvi_child *child)
{
    return FVI_CONTAINER_OF(child, fv_poller, child);
}

int fvi_poller_finish(fvi_child *child, int64_t timeout_ns)
{
    return fvi_parent_finish(&poller_of(child)->owner.parent, timeout_ns);
}

int fvi_poller_report_loss(fvi_child *child)
{
    return fvi_parent_report_loss(&poller_of(child)->owner.parent);
}

static void abort_poller(fv_poller *poller)
{
    pthread_mutex_lock(&poller->abort_lock);
    fvi_engine_lock(poller->engine);
    poller->is_closed = poller->engine->stopping = true;
    fvi_engine_unlock(poller->engine);
    fvi_parent_abort(&poller->owner.parent);
    fvi_engine_stop(poller->engine);
    pthread_mutex_unlock(&poller->abort_lock);
}

void fvi_poller_abort(fvi_child *child)
{
    abort_poller(poller_of(child));
}

static void destroy(fvi_parent *parent)
{
    fv_poller *poller = FVI_CONTAINER_OF(parent, fv_poller, owner.parent);
    fv_device *device = poller->engine->device;

    fvi_event_fd_close(&poller->fd);
    fvi_engine_free(poller->engine);
    free(poller);
    fvi_device_drop(device);
}

void fvi_poller_release(fv_poller *poller)
{
    if (poller->child.parent)
        fvi_parent_drop(fvi_child_remove(&poller->child));
    else
        poller->child.kind->abort(&poller->child);
    fvi_parent_drop(&poller->owner.parent);
}

int fv_poller_shutdown(fv_poller *poller, int64_t timeout_ns)
{
    return fvi_child_shutdown(&poller->child, timeout_ns);
}

int fv_poller_close(fv_poller *poller, int64_t timeout_ns)
{
    return fvi_child_close(&poller->child, timeout_ns);
}

void fv_poller_abort(fv_poller *poller)
{
    fvi_child_abort(&poller->child);
}

void fv_poller_release(fv_poller *poller)
{
    if (poller && !fvi_parent_is_inherited(&poller->owner.parent))
        fvi_poller_release(poller);
}

/* ---- Making ---- */

/* Credit is given by halves, so a window is twice what a peer is sure to be able to leave unread. A
 * rank may fill all the buffers, as far as the group's size allows. */
static void choose_windows(const fvi_poller_kind *kind, fvi_engine_shape *shape)
{
    const uint64_t message = (uint64_t)shape->max_message + FVI_MESSAGE_OVERHEAD;

    if (kind->is_bounded) {
        shape->window = FVI_MIN(FVI_MAX(2 * message * shape->recv_depth, USUAL_WINDOW),
                                FVI_MAX(ALL_WINDOWS / shape->members, LEAST_WINDOW));
        shape->all_windows = UINT64_MAX;
    } else {
        shape->window = FVI_MAX(2 * message, USUAL_WINDOW);
        shape->all_windows = FVI_MAX(4 * shape->window, ALL_WINDOWS);
        shape->disconnects_floods = true;
    }
}

static fvi_engine *new_engine(fv_device *device, const fv_connection_options *options, bool shares,
                              const fvi_poller_kind *kind, uint32_t members)
{
    fvi_engine_shape shape = {
        .members = members,
        .send_depth = options->send_depth + fvi_extra_slots(&device->card),
        .recv_depth = options->recv_depth,
        .max_message = options->max_message,
        .pool_bytes = POOL_BYTES,
        .spin_ns = options->spin_ns,
    };

    if (shares)
        choose_windows(kind, &shape);
    return fvi_engine_new(device, &shape, fvi_connection_on_fault);
}

static void initialise(fv_poller *poller, const fvi_poller_kind *kind)
{
    fvi_parent_init(&poller->owner.parent, destroy);
    poller->owner.on_free = forget;
    poller->for_listeners =
        (fvi_listener_owner){&poller->owner.parent, new_client, hand_over, on_listener_change};
    poller->child.kind = &kind->child;
    poller->member_size = kind->member_size;
    pthread_mutex_init(&poller->abort_lock, NULL);
    pthread_mutex_init(&poller->readers_lock, NULL);
    fvi_list_init(&poller->ready);
    fvi_list_init(&poller->listeners);
    fvi_list_init(&poller->unlisted);
    fvi_event_fd_init(&poller->fd);
    fvi_device_hold(poller->engine->device);
}

int fvi_poller_new(fv_device *device, const fv_connection_options *options, bool private_recvs,
                   const fvi_poller_kind *kind, uint32_t members, fv_poller **poller)
{
    const bool shares = device->card.features & FV_FEATURE_SHARED_RECVS && !private_recvs;
    const fvi_defaults defaults = {
        .send_depth = kind->send_depth,
        .recv_depth = shares ? MOST_SHARED_RECVS : MOST_PRIVATE_RECVS,
        .recv_bytes = shares ? SHARED_RECV_BYTES : kind->private_recv_bytes,
        .shares_receives = shares,
    };
    fv_connection_options resolved;
    fvi_error error;
    int code = fvi_device_check_open(device);

    if (!code)
        code = fvi_options_resolve(device, options, &defaults, &resolved);
    if (code)
        return code;

    fv_poller *made = calloc(1, kind->size);

    if (made)
        made->engine = new_engine(device, &resolved, shares, kind, members);
    if (!made || !made->engine) {
        free(made);
        return fvi_fail(ENOMEM, "cannot make a poller or group: out of memory");
    }
    made->options = resolved;
    initialise(made, kind);
    if (fvi_engine_open(made->engine, &error)) {
        abort_poller(made);
        fvi_parent_drop(&made->owner.parent);
        return fvi_error_report(&error);
    }
    *poller = made;
    return 0;
}

int fv_poller_create(fv_device *device, const fv_connection_options *options, uint32_t flags,
                     fv_poller **poller)
{
    /* On mlx5 such a send queue pins 8 KiB, and their completions fill 4096 entries less one. */
    enum { SEND_DEPTH = 16, FIRST_MEMBERS = 255 };
    static const fvi_poller_kind kind = {
        .child = {fvi_poller_finish, fvi_poller_report_loss, fvi_poller_abort},
        .size = sizeof(fv_poller),
        .member_size = sizeof(fvi_poller_member),
        .send_depth = SEND_DEPTH,
        .private_recv_bytes = 32 << 10,
    };
    fv_poller *made;
    fvi_error error;

    *poller = NULL;
    if (flags & ~(uint32_t)FV_POLLER_PRIVATE_RECVS)
        return fvi_fail(EINVAL, "unknown poller flags in %#x", flags);

    int code = fvi_poller_new(device, options, flags, &kind, FIRST_MEMBERS, &made);

    if (code)
        return code;
    /* A server must be able to sleep when its clients have taken every descriptor. */
    made->engine->own_eventfd = fvi_eventfd_open();
    if (fvi_error_keep(&error, FVI_MIN(made->engine->own_eventfd, 0)) ||
        fvi_child_add(&device->parent, &made->child, &error)) {
        fvi_poller_release(made);
        return fvi_error_report(&error);
    }
    *poller = made;
    return 0;
}
