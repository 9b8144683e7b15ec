/* Making a connection, asking about it, and waiting for its tickets. */
#include "connection/connection.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "connection/options.h"

#define FIRST_OPS  16 /* the ring of operations grows from this on demand */
#define POOL_BYTES (256 << 10)

static void abort_tenant(fvi_tenant *tenant)
{
    fvi_connection_abort(FVI_CONTAINER_OF(tenant, fv_connection, tenant));
}

int fvi_connection_new(fvi_engine *engine, fv_connection **connection)
{
    fv_connection *made = calloc(1, sizeof(*made));
    fvi_op *ops = malloc(FIRST_OPS * sizeof(*ops));

    if (!made || !ops) {
        free(made);
        free(ops);
        return fvi_fail(ENOMEM, "cannot make a connection: out of memory");
    }

    fvi_list *lists[] = {&made->held_buffers, &made->windows, &made->unread,     &made->waiting,
                         &made->faulted,      &made->queued,  &made->tenant.node};

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    made->engine = engine;
    made->tenant.abort = abort_tenant;
    made->ops = ops;
    made->ops_mask = FIRST_OPS - 1;
    made->max_message = engine->options.max_message;
    made->max_rd_atomic = engine->options.max_rd_atomic;
    snprintf(made->peer, sizeof(made->peer), "no peer");
    fvi_timer_init(&made->timer, fvi_connection_on_timer);
    fvi_list_append(&engine->members, &made->member);
    *connection = made;
    return 0;
}

void fvi_connection_free(fv_connection *connection)
{
    if (!connection->group)
        fvi_engine_destroy(connection->engine);
    free(connection->ops);
    free(connection);
}

static bool uses(const fv_connection *connection, const fv_region *region)
{
    uint64_t ticket = atomic_load(&connection->finished);

    while (ticket < connection->last_ticket)
        if (fvi_op_at(connection, ++ticket)->region == region)
            return true;
    FVI_LIST_FOR_EACH (node, &connection->windows)
        if (FVI_CONTAINER_OF(node, fvi_window, node)->region == region)
            return true;
    return false;
}

static bool any_member_uses(const fvi_engine *engine, const fv_region *region)
{
    FVI_LIST_FOR_EACH (node, &engine->members)
        if (uses(FVI_CONTAINER_OF(node, fv_connection, member), region))
            return true;
    return false;
}

bool fvi_engine_uses(fvi_engine *engine, const fv_region *region)
{
    fvi_lock_take(&engine->lock);
    bool used = any_member_uses(engine, region);

    /* The work may be done, with nobody having looked. */
    if (used) {
        fvi_engine_reap_all(engine);
        fvi_engine_settle(engine);
        used = any_member_uses(engine, region);
    }
    fvi_lock_release(&engine->lock);
    return used;
}

static bool tenant_uses(fvi_tenant *tenant, const fv_region *region)
{
    return fvi_engine_uses(FVI_CONTAINER_OF(tenant, fv_connection, tenant)->engine, region);
}

int fvi_connection_create(fv_device *device, const fv_connection_options *options,
                          fv_connection **connection)
{
    fvi_engine *engine;
    fv_connection *made;
    int code =
        fvi_engine_create(device, options, &(fvi_engine_shape){1, POOL_BYTES, false}, &engine);

    if (code)
        return code;
    code = fvi_connection_new(engine, &made);
    if (code) {
        fvi_engine_stop(engine);
        fvi_engine_destroy(engine);
        return code;
    }
    code = fvi_queue_pair_create(made);
    if (code) {
        fvi_connection_abort(made);
        fvi_connection_free(made);
        return code;
    }
    made->tenant.uses = tenant_uses;
    fvi_list_append(&device->tenants, &made->tenant.node);
    *connection = made;
    return 0;
}

int fv_connection_create(fv_device *device, const fv_connection_options *options,
                         fv_connection **connection)
{
    fvi_defaults defaults = fvi_lone_defaults(device);
    fv_connection_options resolved;
    int code = fvi_device_enter(device);

    *connection = NULL;
    if (code)
        return code;
    code = fvi_options_resolve(device, options, &defaults, &resolved);
    if (!code)
        code = fvi_connection_create(device, &resolved, connection);
    pthread_mutex_unlock(&device->lock);
    return code;
}

int fvi_connection_require_peer(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    if (connection->state == FV_CONNECTION_NEW && connection->start && !connection->closing) {
        fvi_lock_release(&engine->lock);
        pthread_mutex_lock(&engine->device->lock);
        connection->start(connection);
        pthread_mutex_unlock(&engine->device->lock);
        fvi_lock_take(&engine->lock);
    }
    if (connection->accepts_posts)
        return 0;
    if (connection->state == FV_CONNECTION_NEW && !connection->closing)
        return fvi_fail(ENOTCONN, "the connection has no peer yet; connect or dial first");
    return fvi_connection_refuse(connection);
}

int fv_connection_endpoint(fv_connection *connection, fv_endpoint *endpoint)
{
    int code = fvi_engine_enter(connection->engine);

    if (code)
        return code;
    *endpoint = connection->local;
    fvi_engine_leave(connection->engine);
    if (!endpoint->flags)
        return fvi_fail(ENOTCONN, "a group's connection has no endpoint before its first use");
    return 0;
}

/* ---- Waiting ---- */

typedef struct awaited {
    const fv_connection *connection;
    uint64_t ticket;
} awaited;

static bool has_finished(const void *subject)
{
    const awaited *what = subject;

    return what->connection->succeeded >= what->ticket || fvi_has_ended(what->connection);
}

static int wait_for(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    awaited what = {connection, ticket};

    if (FVI_UNLIKELY(ticket > connection->last_ticket))
        return fvi_fail(EINVAL, "ticket %" PRIu64 " was never given; the last was %" PRIu64, ticket,
                        connection->last_ticket);
    if (!has_finished(&what))
        fvi_engine_progress(connection->engine, FVI_OUTGOING);
    if (FVI_LIKELY(connection->succeeded >= ticket))
        return 0;

    int code = fvi_engine_wait(connection->engine, FVI_OUTGOING, has_finished, &what, timeout_ns);

    if (code == -ETIMEDOUT)
        return fvi_explain_stall(connection, "a ticket");
    return code || connection->succeeded >= ticket ? code : fvi_connection_report(connection);
}

int fv_connection_wait(fv_connection *connection, uint64_t ticket, int64_t timeout_ns)
{
    int code = fvi_engine_enter(connection->engine);

    if (code)
        return code;
    code = wait_for(connection, ticket, timeout_ns);
    fvi_engine_leave(connection->engine);
    return code;
}

int fv_connection_drain(fv_connection *connection, int64_t timeout_ns)
{
    int code = fvi_engine_enter(connection->engine);

    if (code)
        return code;
    code = wait_for(connection, connection->last_user_ticket, timeout_ns);
    fvi_engine_leave(connection->engine);
    return code;
}

uint64_t fv_connection_finished(const fv_connection *connection)
{
    return atomic_load_explicit(&connection->finished, memory_order_acquire);
}

int fv_connection_fd(fv_connection *connection)
{
    return fvi_engine_user_fd(connection->engine);
}

int fv_connection_arm(fv_connection *connection)
{
    return fvi_engine_user_arm(connection->engine);
}

/* ---- State ---- */

static void count_pending(const fv_connection *connection, fv_connection_info *info)
{
    for (uint64_t ticket = info->finished_ticket; ticket < info->last_ticket;) {
        const fvi_op *op = fvi_op_at(connection, ++ticket);
        uint64_t count = op->source == FVI_FROM_BATCH ? op->pieces->count : 1;

        info->pending_send += op->kind == FVI_OP_SEND;
        info->pending_write += op->kind == FVI_OP_WRITE ? count : 0;
        info->pending_read += op->kind == FVI_OP_READ ? count : 0;
        info->pending_atomic += fvi_is_atomic(op);
    }
}

int fv_connection_query(fv_connection *connection, fv_connection_info *info, size_t size)
{
    fvi_engine *engine = connection->engine;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    if (connection->qp) {
        fvi_engine_reap_all(engine);
        fvi_engine_settle(engine);
    }

    fv_connection_info ours = {
        .local = connection->local,
        .remote = connection->remote,
        .state = connection->state,
        .error = connection->error,
        .status = connection->status,
        .send_depth = engine->options.send_depth,
        .recv_depth = engine->options.recv_depth,
        .max_inline = connection->max_inline,
        .max_message = connection->max_message,
        .mtu = connection->mtu,
        .max_rd_atomic = connection->max_rd_atomic,
        .messages = connection->unread_count,
        .pending_receive =
            engine->srq && connection->qp ? engine->shared_posted : connection->recvs_posted,
        .last_ticket = connection->last_ticket,
        .finished_ticket = atomic_load(&connection->finished),
    };

    memcpy(ours.peer, connection->peer, sizeof(ours.peer));
    count_pending(connection, &ours);
    fvi_engine_leave(engine);
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}
