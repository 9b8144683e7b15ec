/* Making a group, asking about it, and closing it. */
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/sized.h"
#include "connection/close.h"
#include "connection/create.h"
#include "connection/options.h"
#include "connection/phase.h"
#include "group/member.h"
#include "setup/host.h"
#include "setup/tcp_listen.h"

#define POOL_BYTES (1 << 20)

/* The bounds of a rank's window, and what all windows together are kept to where those allow. */
#define USUAL_LEAST_WINDOW (UINT64_C(1) << 20)
#define LEAST_WINDOW       (UINT64_C(64) << 10)
#define ALL_WINDOWS        (UINT64_C(1) << 30)

/* ---- Closing ---- */

static fv_group *group_of(fvi_child *child)
{
    return FVI_CONTAINER_OF(child, fv_group, child);
}

static fv_connection *connection_at(const fvi_list *node)
{
    return fvi_connection_of(FVI_CONTAINER_OF(node, fvi_member, node));
}

/* A wait gives up the lock, but members leave the list only when the group is released. */
static int finish_round(const fvi_engine *engine, int64_t deadline)
{
    int result = 0;

    for (const fvi_list *node = engine->members.next; node != &engine->members; node = node->next) {
        int code = fvi_connection_finish(connection_at(node), fvi_time_left(deadline));

        if (code && code != -ETIMEDOUT)
            return code;
        result = code ? code : result;
    }
    return result;
}

static int finish(fvi_child *child, int64_t timeout_ns)
{
    fv_group *group = group_of(child);
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);

    fvi_engine_lock(group->engine);
    group->shuts_down = true;

    /* The first round waits for none, so that all refuse new posts from the start. */
    int code = finish_round(group->engine, 0);

    for (int64_t now; code == -ETIMEDOUT && (now = fvi_now()) < deadline;)
        code = finish_round(group->engine, FVI_MIN(deadline, now + FVI_SHUTDOWN_ROUND));
    fvi_engine_unlock(group->engine);
    return code;
}

static int report_loss(fvi_child *child)
{
    fvi_engine *engine = group_of(child)->engine;
    int code = 0;

    fvi_engine_lock(engine);
    for (const fvi_list *node = engine->members.next; node != &engine->members && !code;
         node = node->next)
        code = fvi_connection_report_loss(connection_at(node));
    fvi_engine_unlock(engine);
    return code;
}

static void abort_group(fvi_child *child)
{
    fv_group *group = group_of(child);
    fvi_engine *engine = group->engine;

    pthread_mutex_lock(&group->abort_lock);
    if (group->acceptor)
        group->acceptor->close(group->acceptor);
    group->acceptor = NULL;

    /* From here it gets no new members. */
    fvi_service_lock(fvi_service_of(group));
    fvi_engine_lock(engine);
    group->is_closed = engine->stopping = true;
    fvi_engine_unlock(engine);
    fvi_service_unlock(fvi_service_of(group));
    FVI_LIST_FOR_EACH (node, &engine->members)
        fvi_connection_abort(connection_at(node));
    fvi_engine_stop(engine);
    pthread_mutex_unlock(&group->abort_lock);
}

static void destroy(fv_group *group)
{
    if (group->engine) {
        FVI_LIST_FOR_EACH (node, &group->engine->members)
            fvi_connection_free(connection_at(node));
        fvi_engine_free(group->engine);
    }
    free((void *)group->members);
    free(group->addresses);
    free(group);
}

int fv_group_shutdown(fv_group *group, int64_t timeout_ns)
{
    return fvi_child_shutdown(group->server.device, &group->child, timeout_ns);
}

int fv_group_close(fv_group *group, int64_t timeout_ns)
{
    return fvi_child_close(group->server.device, &group->child, timeout_ns);
}

void fv_group_abort(fv_group *group)
{
    if (!fvi_device_is_inherited(group->server.device))
        abort_group(&group->child);
}

void fv_group_release(fv_group *group)
{
    if (!group || fvi_device_is_inherited(group->server.device))
        return;

    fv_device *device = group->server.device;

    fvi_child_remove(device, &group->child);
    destroy(group);
    fvi_device_drop(device);
}

/* ---- Making ---- */

static int check_request(uint32_t rank, uint32_t size, const fv_group_options *options)
{
    if (!size || size > FV_GROUP_SIZE_MAX || rank >= size)
        return fvi_fail(EINVAL,
                        "there is no rank %u in a group of %u: ranks count from 0, and a group has "
                        "from 1 to %u",
                        rank, size, FV_GROUP_SIZE_MAX);
    if (options->port > UINT16_MAX)
        return fvi_fail(EINVAL, "port %u is beyond 65535", options->port);
    if (options->flags & ~(uint32_t)FV_GROUP_PRIVATE_RECVS)
        return fvi_fail(EINVAL, "unknown group flags in %#x", options->flags);
    return 0;
}

static int resolve_options(const fv_device *device, const fv_group_options *options, bool shares,
                           fv_connection_options *resolved)
{
    const fvi_defaults defaults = {
        .send_depth = 64,
        .recv_depth = shares ? 4096 : 32,
        .recv_bytes = shares ? 2 << 20 : 128 << 10,
        .shares_receives = shares,
    };
    int code = fvi_options_resolve(device, options->connection, &defaults, resolved);

    if (!code && resolved->setup != FV_SETUP_TCP)
        return fvi_fail(EINVAL, "a group's connections are set up by TCP alone");
    return code;
}

/* Credit is given by halves, so twice what fills the buffers lets one rank have recv_depth unread.
 */
static uint64_t window_for(const fv_connection_options *options, uint32_t size)
{
    uint64_t buffers =
        (uint64_t)options->recv_depth * (options->max_message + FVI_MESSAGE_OVERHEAD);
    uint64_t wanted = FVI_MAX(2 * buffers, USUAL_LEAST_WINDOW);

    return FVI_MIN(wanted, FVI_MAX(ALL_WINDOWS / size, LEAST_WINDOW));
}

/* The callers wait meanwhile, and nobody else would ever learn why. */
static void on_trouble(fvi_server *server, const fvi_error *error)
{
    fv_group *group = FVI_CONTAINER_OF(server, fv_group, server);

    fvi_engine_lock(group->engine);
    snprintf(group->trouble, sizeof(group->trouble), "%s", error->text);
    fvi_engine_unlock(group->engine);
}

static int start(fv_group *group, bool shares, const fvi_addresses *addresses, fvi_error *error)
{
    const fv_connection_options *options = &group->options;
    fv_device *device = group->server.device;
    fvi_rank_address *own = &group->own;
    const fvi_engine_shape shape = {
        .members = own->size,
        .send_depth = options->send_depth,
        .recv_depth = options->recv_depth,
        .max_message = options->max_message,
        .pool_bytes = POOL_BYTES,
        .window = shares ? window_for(options, own->size) : 0,
        .spin_ns = options->spin_ns,
    };

    if (getrandom(own->credentials.token, FVI_TOKEN_SIZE, 0) != FVI_TOKEN_SIZE)
        return fvi_error_set(error, errno, "cannot make a group's token: %s",
                             fvi_errno_text(errno).text);
    group->server.credentials = own->credentials;
    group->members = (fv_connection **)calloc(own->size, sizeof(fv_connection *));
    group->engine = group->members ? fvi_engine_new(device, &shape, fvi_connection_on_fault) : NULL;
    if (!group->engine)
        return fvi_error_set(error, ENOMEM, "cannot make a group: out of memory");
    if (!fvi_engine_open(group->engine, error) &&
        !fvi_tcp_listen(&group->server, addresses, &group->acceptor, error)) {
        own->listener = group->acceptor->address;
        if (!fvi_child_add(device, &group->child, error))
            return 0;
    }
    abort_group(&group->child);
    return error->code;
}

int fv_group_create(fv_device *device, uint32_t rank, uint32_t size,
                    const fv_group_options *options, fv_group **group)
{
    static const fvi_child_kind kind = {finish, report_loss, abort_group};
    fv_connection_options resolved;
    fv_group_options whole;
    fvi_addresses addresses;
    fvi_error error;
    int code = fvi_sized_read(&whole, sizeof(whole), options, "fv_group_options");
    bool shares =
        device->card.features & FV_FEATURE_SHARED_RECVS && !(whole.flags & FV_GROUP_PRIVATE_RECVS);

    *group = NULL;
    if (!code)
        code = check_request(rank, size, &whole);
    if (!code)
        code = fvi_device_check_open(device);
    if (!code)
        code = fvi_require_endpoints(device, "make a group");
    if (!code)
        code = resolve_options(device, &whole, shares, &resolved);
    if (!code)
        code = fvi_group_host(&device->port, whole.host, (uint16_t)whole.port, &addresses);
    if (code)
        return code;

    fv_group *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot make a group: out of memory");
    made->server = (fvi_server){
        .device = device,
        .setup = FV_SETUP_TCP,
        .patience = whole.connect_timeout_ns ? whole.connect_timeout_ns : 60 * FVI_SECOND,
        .ranks = size,
        .admit = fvi_group_admit,
        .on_trouble = on_trouble,
    };
    made->owner = (fvi_owner){fvi_group_connect, fvi_group_on_end};
    made->child.kind = &kind;
    made->options = resolved;
    made->own = (fvi_rank_address){
        .credentials.rank = rank, .size = size, .max_message = resolved.max_message};
    pthread_mutex_init(&made->abort_lock, NULL);
    if (start(made, shares, &addresses, &error)) {
        destroy(made);
        return fvi_error_report(&error);
    }
    *group = made;
    return 0;
}

int fv_group_query(fv_group *group, fv_group_info *info, size_t size)
{
    fvi_engine *engine = group->engine;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;

    fv_group_info ours = {
        .rank = group->own.credentials.rank,
        .size = group->own.size,
        .max_message = group->own.max_message,
        .shared_recvs = fvi_engine_shares_receives(engine),
    };

    FVI_LIST_FOR_EACH (node, &engine->members) {
        ours.connected += connection_at(node)->phase == FVI_OPEN;
        ours.failed += connection_at(node)->phase == FVI_FAILED;
    }
    fvi_engine_unlock(engine);
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}
