/* Making, joining, asking and closing a group. */
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/sized.h"
#include "connection/greeting.h"
#include "connection/options.h"
#include "group/host.h"

#define POOL_BYTES (1 << 20)

/* ---- Making and ending ---- */

static int resolve_options(const fv_device *device, const fv_group_options *options, bool shared,
                           fv_connection_options *resolved)
{
    const fv_device_attr *limits = &device->port.limits;
    const fvi_defaults defaults = {
        .send_depth = 64,
        .recv_depth = shared ? 4096 : 32,
        .recv_bytes = shared ? 2 << 20 : 128 << 10,
        .max_recv_depth = (uint32_t)(shared ? limits->max_srq_wr : limits->max_qp_wr),
    };
    int code = fvi_options_resolve(device, options->connection, &defaults, resolved);

    if (!code && resolved->setup != FV_SETUP_TCP)
        return fvi_fail(EINVAL, "a group's connections are set up by TCP alone");
    return code;
}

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
static void on_trouble(fvi_host *host, int code)
{
    fv_group *group = FVI_CONTAINER_OF(host, fv_group, host);

    (void)code;
    fvi_lock_take(&group->engine->lock);
    snprintf(group->trouble, sizeof(group->trouble), "%s", fv_last_error());
    fvi_lock_release(&group->engine->lock);
}

static void abort_group(fv_group *group)
{
    if (group->acceptor)
        group->acceptor->close(group->acceptor);
    group->acceptor = NULL;
    fvi_lock_take(&group->engine->lock);
    group->engine->stopping = true;
    fvi_lock_release(&group->engine->lock);
    FVI_LIST_FOR_EACH (node, &group->engine->members)
        fvi_connection_abort(FVI_CONTAINER_OF(node, fv_connection, member));
    fvi_engine_stop(group->engine);
    fvi_list_remove(&group->tenant.node);
}

static void abort_tenant(fvi_tenant *tenant)
{
    abort_group(FVI_CONTAINER_OF(tenant, fv_group, tenant));
}

static bool tenant_uses(fvi_tenant *tenant, const fv_region *region)
{
    return fvi_engine_uses(FVI_CONTAINER_OF(tenant, fv_group, tenant)->engine, region);
}

static void destroy(fv_group *group)
{
    if (group->engine) {
        FVI_LIST_FOR_EACH (node, &group->engine->members)
            fvi_connection_free(FVI_CONTAINER_OF(node, fv_connection, member));
        fvi_engine_destroy(group->engine);
    }
    free(group->members);
    free(group->addresses);
    free(group);
}

static int start(fv_group *group, const fv_group_options *options, const fvi_addresses *addresses)
{
    fv_device *device = group->host.device;
    fvi_rank_address *own = &group->own;
    bool shared = fvi_device_features(device) & FV_FEATURE_SHARED_RECVS &&
                  !(options->flags & FV_GROUP_PRIVATE_RECVS);
    fv_connection_options resolved;
    int code = resolve_options(device, options, shared, &resolved);

    if (code)
        return code;
    group->members = calloc(own->size, sizeof(fv_connection *));
    if (!group->members)
        return fvi_fail(ENOMEM, "cannot make a group: out of memory");
    if (getrandom(own->credentials.token, FVI_TOKEN_SIZE, 0) != FVI_TOKEN_SIZE)
        return fvi_fail(errno, "cannot make a group's token: %s", fvi_errno_text(errno).text);
    own->max_message = resolved.max_message;
    group->host.credentials = own->credentials;
    code = fvi_engine_create(device, &resolved, &(fvi_engine_shape){own->size, POOL_BYTES, shared},
                             &group->engine);
    if (code)
        return code;
    fvi_list_append(&device->tenants, &group->tenant.node);
    code = fvi_tcp_listen(&group->host, addresses, &group->acceptor);
    if (code)
        abort_group(group);
    else
        own->listener = group->acceptor->address;
    return code;
}

int fv_group_create(fv_device *device, uint32_t rank, uint32_t size,
                    const fv_group_options *options, fv_group **group)
{
    fv_group_options whole;
    fvi_addresses addresses;
    int code = fvi_sized_read(&whole, sizeof(whole), options, "fv_group_options");

    *group = NULL;
    if (!code)
        code = check_request(rank, size, &whole);
    if (!code)
        code = fvi_group_host(&device->port, whole.host, (uint16_t)whole.port, &addresses);
    if (code)
        return code;

    fv_group *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot make a group: out of memory");
    made->host = (fvi_host){
        .device = device,
        .setup = FV_SETUP_TCP,
        .patience = whole.connect_timeout_ns ? whole.connect_timeout_ns : 60 * FVI_SECOND,
        .ranks = size,
        .admit = fvi_group_admit,
        .troubled = on_trouble,
    };
    made->tenant = (fvi_tenant){.abort = abort_tenant, .uses = tenant_uses};
    made->own.credentials.rank = rank;
    made->own.size = size;
    code = fvi_device_enter(device);
    if (!code) {
        code = start(made, &whole, &addresses);
        pthread_mutex_unlock(&device->lock);
    }
    if (code)
        destroy(made);
    else
        *group = made;
    return code;
}

void fv_group_abort(fv_group *group)
{
    fvi_device_evict(group->host.device, &group->tenant);
}

int fv_group_close(fv_group *group, int64_t timeout_ns)
{
    if (fvi_device_is_inherited(group->host.device))
        return 0;

    int code = fvi_engine_finish(group->engine, NULL, timeout_ns);

    fv_group_abort(group);
    return code;
}

void fv_group_release(fv_group *group)
{
    if (!group || fvi_device_is_inherited(group->host.device))
        return;
    fv_group_abort(group);
    destroy(group);
}

/* ---- Joining ---- */

static int refuse_closed(void)
{
    return fvi_fail(EBADF, "the group is closed");
}

/* Takes the device's lock, unless the group cannot be used. */
static int enter(fv_group *group)
{
    int code = fvi_device_enter(group->host.device);

    if (code || group->acceptor)
        return code;
    pthread_mutex_unlock(&group->host.device->lock);
    return refuse_closed();
}

int fv_group_address(fv_group *group, void *bytes, size_t capacity)
{
    if (capacity < FV_GROUP_ADDRESS_SIZE)
        return fvi_fail(EMSGSIZE, "a group address takes %d bytes, and does not fit in %zu",
                        FV_GROUP_ADDRESS_SIZE, capacity);
    fvi_rank_address_write(&group->own, bytes);
    return FV_GROUP_ADDRESS_SIZE;
}

static int read_address(const fv_group *group, const uint8_t *bytes, uint32_t rank,
                        fvi_rank_address *address)
{
    const fvi_rank_address *own = &group->own;
    int code = fvi_rank_address_read(bytes, address);

    if (code)
        return fvi_fail(-code, "cannot join, because of address %u: %s", rank, fv_last_error());
    if (address->credentials.rank != rank || address->size != own->size)
        return fvi_fail(
            EINVAL,
            "cannot join: address %u of %u is that of rank %u of %u; list them in order "
            "of rank",
            rank, own->size, address->credentials.rank, address->size);
    if (address->max_message != own->max_message)
        return fvi_fail(
            EINVAL, "cannot join: max_message is %u here and %u on rank %u; it must be the same",
            own->max_message, address->max_message, rank);
    if (rank == own->credentials.rank &&
        !fvi_tokens_match(&address->credentials, &own->credentials))
        return fvi_fail(
            EINVAL,
            "cannot join: address %u is not this group's own; the list may be left from "
            "an earlier run",
            rank);
    return 0;
}

static int join(fv_group *group, const uint8_t *bytes, size_t length)
{
    uint32_t size = group->own.size;
    int code = 0;

    if (group->addresses)
        return fvi_fail(EISCONN, "the group has joined already");
    if (length != (size_t)size * FV_GROUP_ADDRESS_SIZE)
        return fvi_fail(EINVAL, "cannot join: %zu bytes are not the addresses of %u ranks, %d each",
                        length, size, FV_GROUP_ADDRESS_SIZE);

    fvi_rank_address *addresses = calloc(size, sizeof(*addresses));

    if (!addresses)
        return fvi_fail(ENOMEM, "cannot join: out of memory");
    for (uint32_t rank = 0; rank < size && !code; rank++)
        code = read_address(group, bytes + (size_t)rank * FV_GROUP_ADDRESS_SIZE, rank,
                            &addresses[rank]);
    if (code)
        free(addresses);
    else
        group->addresses = addresses;
    return code;
}

int fv_group_join(fv_group *group, const void *addresses, size_t length)
{
    int code = enter(group);

    if (code)
        return code;
    code = join(group, addresses, length);
    pthread_mutex_unlock(&group->host.device->lock);
    return code;
}

/* ---- Using ---- */

static int member(fv_group *group, uint32_t rank, fv_connection **connection)
{
    if (rank >= group->own.size)
        return fvi_fail(ERANGE, "there is no rank %u in a group of %u", rank, group->own.size);
    if (!group->addresses)
        return fvi_fail(ENOTCONN,
                        "the group has not joined yet; give it the ranks' addresses first");
    return fvi_group_member(group, rank, connection);
}

int fv_group_connection(fv_group *group, uint32_t rank, fv_connection **connection)
{
    int code = enter(group);

    *connection = NULL;
    if (code)
        return code;
    code = member(group, rank, connection);
    pthread_mutex_unlock(&group->host.device->lock);
    return code;
}

static int dial_all(fv_group *group)
{
    const fvi_rank_address *own = &group->own;
    int code = 0;

    /* From the next rank on, so that the job's calls do not all land on rank 0 at once. */
    for (uint32_t step = 1; step < own->size && !code; step++) {
        fv_connection *connection;

        code = enter(group);
        if (code)
            break;
        code = member(group, (own->credentials.rank + step) % own->size, &connection);
        if (!code)
            connection->start(connection);
        pthread_mutex_unlock(&group->host.device->lock);
    }
    return code;
}

static bool has_ended(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    bool ended = fvi_has_ended(connection);
    fvi_lock_release(&connection->engine->lock);

    return ended;
}

int fv_group_connect_all(fv_group *group, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    fv_connection *failed = NULL;
    int code = dial_all(group);

    for (uint32_t rank = 0; rank < group->own.size && !code; rank++) {
        if (rank == group->own.credentials.rank)
            continue;

        int64_t left = deadline - fvi_now();
        int result = fv_connection_wait_connected(group->members[rank], FVI_MAX(left, 0));

        /* If the connection goes on, it is the wait itself that has failed. */
        if (result && !has_ended(group->members[rank]))
            code = result;
        else if (result && !failed)
            failed = group->members[rank];
    }
    return code || !failed ? code : fv_connection_wait_connected(failed, 0);
}

static bool can_receive(const void *subject)
{
    const fvi_engine *engine = subject;

    return !fvi_list_is_empty(&engine->arrivals) || engine->stopped;
}

static void count_members(const fvi_engine *engine, fv_group_info *info)
{
    FVI_LIST_FOR_EACH (node, &engine->members) {
        uint32_t state = FVI_CONTAINER_OF(node, fv_connection, member)->state;

        info->connected += state == FV_CONNECTION_CONNECTED;
        info->failed += state == FV_CONNECTION_FAILED;
    }
}

static int explain_silence(const fv_group *group)
{
    if (*group->trouble)
        return fvi_fail(ETIMEDOUT,
                        "timed out in recv: no message has come from any rank; note that one has "
                        "been kept waiting: %s",
                        group->trouble);
    FVI_LIST_FOR_EACH (node, &group->engine->members) {
        const fv_connection *connection = FVI_CONTAINER_OF(node, fv_connection, member);

        if (connection->error)
            return fvi_fail(ETIMEDOUT,
                            "timed out in recv: no message has come from any rank; note "
                            "that %s",
                            connection->failure);
    }
    return fvi_fail(ETIMEDOUT, "timed out in recv: no message has come from any rank");
}

int fv_group_recv(fv_group *group, fv_message *message, void *data, size_t capacity,
                  int64_t timeout_ns)
{
    fvi_engine *engine = group->engine;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    code = fvi_engine_wait(engine, FVI_INCOMING, can_receive, engine, timeout_ns);
    if (code == -ETIMEDOUT)
        code = explain_silence(group);
    else if (engine->stopped)
        code = refuse_closed();
    else if (!code)
        code = fvi_inbox_take(engine, FVI_CONTAINER_OF(engine->arrivals.next, fvi_buffer, arrival),
                              message, data, capacity);
    fvi_engine_leave(engine);
    return code;
}

int fv_group_fd(fv_group *group)
{
    return fvi_engine_user_fd(group->engine);
}

int fv_group_arm(fv_group *group)
{
    return fvi_engine_user_arm(group->engine);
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
        .shared_recvs = engine->srq != NULL,
    };

    count_members(engine, &ours);
    fvi_engine_leave(engine);
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}
