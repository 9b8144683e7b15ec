/* Making a group, asking about it, and closing it. */
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/sized.h"
#include "connection/create.h"
#include "group/member.h"
#include "setup/host.h"
#include "setup/tcp_listen.h"

/* ---- Closing ---- */

static void abort_group(fvi_child *child)
{
    fv_group *group = FVI_CONTAINER_OF(child, fv_group, poller.child);

    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the child is inside a group
    pthread_mutex_lock(&group->abort_lock);
    if (group->acceptor)
        group->acceptor->close(group->acceptor);
    group->acceptor = NULL;
    pthread_mutex_unlock(&group->abort_lock);
    fvi_service_lock(fvi_service_of(group));
    group->is_closed = true;
    fvi_service_unlock(fvi_service_of(group));
    fvi_poller_abort(child);
}

int fv_group_shutdown(fv_group *group, int64_t timeout_ns)
{
    return fv_poller_shutdown(&group->poller, timeout_ns);
}

int fv_group_close(fv_group *group, int64_t timeout_ns)
{
    return fv_poller_close(&group->poller, timeout_ns);
}

void fv_group_abort(fv_group *group)
{
    fv_poller_abort(&group->poller);
}

void fv_group_release(fv_group *group)
{
    if (!group || fvi_device_is_inherited(group->server.device))
        return;
    abort_group(&group->poller.child);
    for (uint32_t rank = 0; group->members && rank < group->own.size; rank++)
        if (group->members[rank])
            fvi_connection_release(group->members[rank]);
    free((void *)group->members);
    free(group->addresses);
    fvi_poller_release(&group->poller);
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

/* The callers wait meanwhile, and nobody else would ever learn why. */
static void on_trouble(fvi_server *server, const fvi_error *error)
{
    fv_group *group = FVI_CONTAINER_OF(server, fv_group, server);

    fvi_engine_lock(group->poller.engine);
    snprintf(group->trouble, sizeof(group->trouble), "%s", error->text);
    fvi_engine_unlock(group->poller.engine);
}

static int start(fv_group *group, const fvi_addresses *addresses, fvi_error *error)
{
    fvi_rank_address *own = &group->own;

    if (group->poller.options.setup != FV_SETUP_TCP)
        return fvi_error_set(error, EINVAL, "a group's connections are set up by TCP alone");
    if (getrandom(own->credentials.token, FVI_TOKEN_SIZE, 0) != FVI_TOKEN_SIZE)
        return fvi_error_set(error, errno, "cannot make a group's token: %s",
                             fvi_errno_text(errno).text);
    group->server.credentials = own->credentials;
    group->members = (fv_connection **)calloc(own->size, sizeof(fv_connection *));
    if (!group->members)
        return fvi_error_set(error, ENOMEM, "cannot make a group: out of memory");
    if (fvi_tcp_listen(&group->server, addresses, &group->acceptor, error))
        return error->code;
    own->listener = group->acceptor->address;
    return fvi_child_add(&group->server.device->parent, &group->poller.child, error);
}

int fv_group_create(fv_device *device, uint32_t rank, uint32_t size,
                    const fv_group_options *options, fv_group **group)
{
    static const fvi_poller_kind kind = {
        .child = {fvi_poller_finish, fvi_poller_report_loss, abort_group},
        .size = sizeof(fv_group),
        .member_size = sizeof(fvi_rank),
        .is_bounded = true,
        .send_depth = 64,
        .private_recv_bytes = 128 << 10,
    };
    fv_group_options whole;
    fvi_addresses addresses;
    fv_poller *poller;
    fvi_error error;
    int code = fvi_sized_read(&whole, sizeof(whole), options, "fv_group_options");

    *group = NULL;
    if (!code)
        code = check_request(rank, size, &whole);
    if (!code)
        code = fvi_require_endpoints(device, "make a group");
    if (!code)
        code = fvi_own_host(&device->port, whole.host, (uint16_t)whole.port, &addresses);
    if (!code)
        code = fvi_poller_new(device, whole.connection, whole.flags & FV_GROUP_PRIVATE_RECVS, &kind,
                              size, &poller);
    if (code)
        return code;

    fv_group *made = FVI_CONTAINER_OF(poller, fv_group, poller);

    poller->owner.connect = fvi_group_connect;
    poller->owner.on_end = fvi_group_on_end;
    made->server = (fvi_server){
        .device = device,
        .setup = FV_SETUP_TCP,
        .patience = whole.connect_timeout_ns ? whole.connect_timeout_ns : 60 * FVI_SECOND,
        .ranks = size,
        .admit = fvi_group_admit,
        .on_trouble = on_trouble,
    };
    made->own = (fvi_rank_address){
        .credentials.rank = rank, .size = size, .max_message = poller->options.max_message};
    pthread_mutex_init(&made->abort_lock, NULL);
    if (start(made, &addresses, &error)) {
        fv_group_release(made);
        return fvi_error_report(&error);
    }
    *group = made;
    return 0;
}

int fv_group_query(fv_group *group, fv_group_info *info, size_t size)
{
    fvi_engine *engine = group->poller.engine;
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
        fvi_phase phase = fvi_connection_of(FVI_CONTAINER_OF(node, fvi_member, node))->phase;

        ours.connected += phase == FVI_OPEN;
        ours.failed += phase == FVI_FAILED;
    }
    fvi_engine_unlock(engine);
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}
