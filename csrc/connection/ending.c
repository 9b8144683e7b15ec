/* How connections end: by a failure, with the peer's going, or by being closed. */
#include <stdio.h>

#include <flatverbs/soft.h>

#include "base/clock.h"
#include "connection/connection.h"

/* A peer may close as soon as it has our last message, before its acknowledgement has reached us.
 * So work in flight gets some time after the peer has gone, and an orderly close waits a little for
 * the peer to hang up too. */
#define GRACE      (2 * FVI_SECOND)
#define GRACE_STEP FVI_MILLISECOND
#define LINGER     FVI_SECOND

static void halt(fv_connection *connection)
{
    connection->pumps = connection->accepts_posts = false;
    if (fvi_list_is_empty(&connection->faulted))
        fvi_list_append(&connection->engine->faulted, &connection->faulted);
}

static void keep_failure(fv_connection *connection, int code)
{
    connection->error = code;
    snprintf(connection->failure, sizeof(connection->failure), "%s", fv_last_error());
}

void fvi_connection_fail(fv_connection *connection, int code)
{
    if (fvi_has_ended(connection) || !fvi_list_is_empty(&connection->faulted))
        return;
    keep_failure(connection, code);
    halt(connection);
}

void fvi_connection_fault(fv_connection *connection, int queue, const fv_wc *wc)
{
    fvi_fault *fault = &connection->fault;

    /* A flush only follows from a failure, which may be in the other queue and seen later. */
    if (!fault->status || (fault->status == FV_WC_WR_FLUSH_ERR && wc->status != fault->status))
        *fault = (fvi_fault){wc->status, queue};
    if (!fvi_has_ended(connection))
        halt(connection);
}

static bool is_idle(const fv_connection *connection)
{
    return connection->succeeded == connection->last_ticket;
}

/* Closing discards messages, but a shared receive queue that lives on must get its buffers back. */
static bool needs_completions(const fv_connection *connection)
{
    return connection->state != FV_CONNECTION_CLOSED || !is_idle(connection) ||
           (connection->engine->srq && !connection->engine->stopping);
}

/* Only a destroyed queue pair is sure to touch no more memory. Destroying it may also purge its
 * completions, so it is stopped and they are taken first. But only where they are needed: once
 * stopped, Soft-RoCE withholds the acknowledgement of a message that it has just delivered. */
static void destroy_queue_pair(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    if (needs_completions(connection))
        fv_modify_qp(connection->qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE);
    fvi_engine_reap_all(engine);
    /* A bound window holds its queue pair. */
    FVI_LIST_FOR_EACH (node, &connection->windows) {
        fvi_window *window = FVI_CONTAINER_OF(node, fvi_window, node);

        fv_dealloc_mw(window->mw);
        window->mw = NULL;
    }
    fv_destroy_qp(connection->qp);
    connection->qp = NULL;
    /* Another queue pair may get its number, and must find none of its completions. */
    fvi_engine_reap_all(engine);
    fvi_engine_unmap(engine, connection);
    connection->recvs_posted = 0;
}

static void end_by_fault(fv_connection *connection)
{
    char detail[256] = "";

    /* The embedded device can tell which key or bounds it was, while the queue pair lasts. */
    if (connection->local.flags & FV_ENDPOINT_SOFT)
        fv_soft_explain(connection->local.qp_num, detail, sizeof(detail));
    destroy_queue_pair(connection);
    connection->status = connection->fault.status;

    int code = fvi_explain_fault(connection);

    if (code == -EIO && *detail)
        fvi_set_error("%s (soft0 says: %s)", fv_last_error(), detail);
    keep_failure(connection, code);
}

static void end(fv_connection *connection, uint32_t state)
{
    char message[FV_ERROR_MAX];

    /* The calling thread may be busy with another connection, or have its own failure to report. */
    snprintf(message, sizeof(message), "%s", fv_last_error());
    connection->state = state;
    connection->pumps = connection->accepts_posts = false;
    fvi_list_remove(&connection->faulted);
    if (state == FV_CONNECTION_FAILED && !connection->error)
        end_by_fault(connection);
    else if (connection->qp)
        destroy_queue_pair(connection);
    FVI_LIST_FOR_EACH (node, &connection->windows)
        fvi_window_destroy(FVI_CONTAINER_OF(node, fvi_window, node));
    fvi_retire_all(connection);
    if (connection->link)
        connection->link->hang_up(connection->link);
    fvi_engine_pump_waiting(connection->engine);
    fvi_engine_notify(connection->engine);
    fvi_set_error("%s", message);
}

void fvi_engine_end_faulted(fvi_engine *engine)
{
    while (!fvi_list_is_empty(&engine->faulted))
        end(FVI_CONTAINER_OF(engine->faulted.next, fv_connection, faulted), FV_CONNECTION_FAILED);
}

int fvi_connection_report(fv_connection *connection)
{
    if (!connection->error)
        return fvi_fail(EBADF, "the connection to %s was closed before the work finished",
                        connection->peer);
    connection->error_reported = true;
    return fvi_fail(-connection->error, "%s", connection->failure);
}

int fvi_connection_refuse(fv_connection *connection)
{
    if (connection->state == FV_CONNECTION_CLOSED || connection->closing)
        return fvi_fail(EBADF, "the connection to %s is closed%s%s", connection->peer,
                        connection->error ? "; before that, " : "", connection->failure);
    return connection->error ? fvi_connection_report(connection)
                             : fvi_explain_lost_peer(connection);
}

/* ---- The peer's going, and keepalive ---- */

static void mourn(fv_connection *connection)
{
    int64_t now = fvi_now();

    if (is_idle(connection) && connection->closing)
        return;
    if (is_idle(connection) || now >= connection->grace_ends ||
        fvi_timer_start(connection->engine->device, &connection->timer, now + GRACE_STEP))
        fvi_connection_fail(connection, fvi_explain_lost_peer(connection));
}

static void keep_alive(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    if (connection->accepts_posts && is_idle(connection) &&
        connection->requests_posted == connection->requests_at_last_probe)
        fvi_post_probe(connection);
    connection->requests_at_last_probe = connection->requests_posted;
    fvi_timer_start(engine->device, &connection->timer,
                    fvi_deadline(fvi_now(), engine->options.keepalive_ns));
}

static void attend(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    if (fvi_has_ended(connection))
        return;
    fvi_engine_reap_all(engine);
    fvi_engine_settle(engine);
    if (fvi_has_ended(connection))
        return;
    if (connection->peer_gone)
        mourn(connection);
    else
        keep_alive(connection);
    fvi_engine_settle(engine);
}

void fvi_connection_on_timer(fvi_timer *timer)
{
    fv_connection *connection = FVI_CONTAINER_OF(timer, fv_connection, timer);

    fvi_lock_take(&connection->engine->lock);
    attend(connection);
    fvi_lock_release(&connection->engine->lock);
}

void fvi_connection_lose_peer(fv_connection *connection)
{
    fvi_lock_take(&connection->engine->lock);
    if (!connection->peer_gone) {
        connection->peer_gone = true;
        connection->accepts_posts = false;
        connection->grace_ends = fvi_now() + GRACE;
        attend(connection);
        fvi_engine_notify(connection->engine);
    }
    fvi_lock_release(&connection->engine->lock);
}

/* ---- Closing ---- */

/* The connections that are being closed: one, or all of an engine's. */
typedef struct closing {
    fvi_engine *engine;
    fv_connection *only;
} closing;

static fv_connection *first_where(const closing *set, bool (*holds)(fv_connection *connection))
{
    if (set->only)
        return holds(set->only) ? set->only : NULL;
    FVI_LIST_FOR_EACH (node, &set->engine->members) {
        fv_connection *connection = FVI_CONTAINER_OF(node, fv_connection, member);

        if (holds(connection))
            return connection;
    }
    return NULL;
}

static void for_each(const closing *set, void (*act)(fv_connection *connection))
{
    if (set->only)
        act(set->only);
    else
        FVI_LIST_FOR_EACH (node, &set->engine->members)
            act(FVI_CONTAINER_OF(node, fv_connection, member));
}

static void refuse_posts(fv_connection *connection)
{
    connection->closing = true;
    connection->accepts_posts = false;
}

static bool has_work(fv_connection *connection)
{
    return !fvi_has_ended(connection) && connection->succeeded < connection->last_user_ticket;
}

static bool hides_loss(fv_connection *connection)
{
    return connection->succeeded < connection->last_user_ticket &&
           connection->state == FV_CONNECTION_FAILED && !connection->error_reported;
}

static bool lingers(fv_connection *connection)
{
    return connection->state == FV_CONNECTION_CONNECTED && connection->closing &&
           connection->link && !connection->peer_gone;
}

static void hang_up(fv_connection *connection)
{
    if (lingers(connection))
        connection->link->hang_up(connection->link);
}

static bool all_finished(const void *set)
{
    return !first_where(set, has_work);
}

static bool all_parted(const void *set)
{
    return !first_where(set, lingers);
}

static int finish(const closing *set, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);

    for_each(set, refuse_posts);
    fvi_engine_notify(set->engine);

    int code = fvi_engine_wait(set->engine, FVI_OUTGOING, all_finished, set, timeout_ns);

    if (code == -ETIMEDOUT) {
        fvi_explain_stall(first_where(set, has_work), "the last work");
        return fvi_fail(ETIMEDOUT, "closed with work unfinished: %s", fv_last_error());
    }
    if (code)
        return code;

    int64_t left = deadline - fvi_now();

    for_each(set, hang_up);
    fvi_engine_wait(set->engine, FVI_OUTGOING, all_parted, set, FVI_MIN(FVI_MAX(left, 0), LINGER));

    fv_connection *loser = first_where(set, hides_loss);

    return loser ? fvi_connection_report(loser) : 0;
}

int fvi_engine_finish(fvi_engine *engine, fv_connection *only, int64_t timeout_ns)
{
    fvi_lock_take(&engine->lock);
    int code = finish(&(closing){engine, only}, timeout_ns);
    fvi_lock_release(&engine->lock);

    return code;
}

void fvi_connection_abort(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;

    fvi_lock_take(&engine->lock);
    if (!fvi_has_ended(connection))
        end(connection, FV_CONNECTION_CLOSED);
    connection->state = FV_CONNECTION_CLOSED;
    fvi_inbox_discard(connection);
    fvi_engine_settle(engine);
    fvi_buffers_destroy(connection->ring);
    connection->ring = NULL;

    fvi_link *link = connection->link;

    connection->link = NULL;
    fvi_lock_release(&engine->lock);
    if (link)
        link->destroy(link);
    fvi_timer_stop(engine->device, &connection->timer);
    if (!connection->group) {
        fvi_engine_stop(engine);
        fvi_list_remove(&connection->tenant.node);
    }
}

void fv_connection_abort(fv_connection *connection)
{
    fvi_device_evict(connection->engine->device, &connection->tenant);
}

int fv_connection_close(fv_connection *connection, int64_t timeout_ns)
{
    if (fvi_device_is_inherited(connection->engine->device))
        return 0;

    int code = fvi_engine_finish(connection->engine, connection, timeout_ns);

    fv_connection_abort(connection);
    return code;
}

void fv_connection_release(fv_connection *connection)
{
    if (!connection || connection->group || fvi_device_is_inherited(connection->engine->device))
        return;
    fv_connection_abort(connection);
    fvi_connection_free(connection);
}
