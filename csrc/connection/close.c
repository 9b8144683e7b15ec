#include "connection/close.h"

#include "base/clock.h"
#include "connection/diagnose.h"
#include "connection/drain.h"
#include "connection/outcome.h"
#include "connection/phase.h"
#include "progress/member.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "progress/wait.h"

/* How long a goodbye through the mailbox may take to leave, whatever the timeout of the close. */
#define GOODBYE_NS (50 * FVI_MILLISECOND)

static bool has_users_work(const fv_connection *connection)
{
    const fvi_send_queue *queue = &connection->member.sends;

    if (queue->last == connection->expendable.through)
        return queue->succeeded < connection->expendable.after;
    return !fvi_send_queue_is_idle(queue);
}

/* After a goodbye through the mailbox, that counts as work too: the close that follows would cut it
 * off. */
static bool has_no_work(const void *subject)
{
    const fv_connection *connection = subject;
    const fvi_send_queue *queue = &connection->member.sends;

    return (!has_users_work(connection) &&
            !(connection->said_goodbye && fvi_send_queue_must_post(queue) &&
              !connection->peer.end)) ||
           fvi_has_ended(connection);
}

/* It counts the messages that have arrived, so the peer needs no more acknowledgements from us, and
 * there is no answer to wait for. */
static void say_goodbye(fv_connection *connection)
{
    fvi_member *member = &connection->member;

    connection->said_goodbye = true;
    fvi_engine_poll_dry(member->engine, FVI_INCOMING);
    if (member->sends.mailbox) {
        connection->goodbye_deadline = fvi_now() + GOODBYE_NS;
        fvi_mailbox_say_farewell(member->sends.mailbox, member->inbox.cost_arrived);
        fvi_member_post(member);
    } else {
        fvi_peer_say(&connection->peer, FVI_GOODBYE, member->inbox.cost_arrived);
    }
}

static int await_work(fv_connection *connection, int64_t timeout_ns)
{
    const fvi_awaited work = {has_no_work, connection, &connection->member.sleepers, FVI_OUTGOING};

    return fvi_engine_wait(fvi_engine_of(connection), &work, timeout_ns);
}

static int finish(fv_connection *connection, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);

    if (!connection->shuts_down) {
        connection->shuts_down = true;
        fvi_connection_set_phase(connection, connection->phase);
    }
    /* The caller knows that this work may be lost, and a server cannot wait for each dead peer. */
    if (connection->ending.reported && connection->peer.has_hung_up)
        fvi_connection_end(connection, FVI_BY_PEER);

    int code = await_work(connection, timeout_ns);

    if (!code && !connection->said_goodbye && !fvi_has_ended(connection)) {
        say_goodbye(connection);
        code = await_work(connection, fvi_time_left(deadline));
    }
    /* A goodbye that is still on its way is no lost work. */
    if (code && !(code == -ETIMEDOUT && connection->said_goodbye))
        return code == -ETIMEDOUT ? fvi_explain_stall(connection, "the last work") : code;
    if (!fvi_send_queue_is_idle(&connection->member.sends))
        fvi_connection_await_end(connection);
    return 0;
}

static int report_loss(fv_connection *connection)
{
    bool hides_loss = connection->phase == FVI_FAILED && !connection->ending.reported &&
                      has_users_work(connection);

    return hides_loss ? fvi_connection_report(connection) : 0;
}

void fvi_connection_abort(fv_connection *connection)
{
    fvi_engine *engine = fvi_engine_of(connection);
    fv_device *device = engine->device;

    pthread_mutex_lock(&connection->abort_lock);
    fvi_engine_lock(engine);
    if (connection->goodbye_deadline && !has_no_work(connection))
        await_work(connection, fvi_time_left(connection->goodbye_deadline));
    fvi_connection_end(connection, FVI_BY_CLOSING);
    fvi_connection_await_end(connection);
    fvi_connection_set_phase(connection, FVI_CLOSED);

    fvi_link *link = connection->peer.link;

    connection->peer.link = NULL;
    fvi_engine_unlock(engine);
    if (link)
        link->destroy(link);
    fvi_job_cancel(&device->workers, &connection->drain);
    fvi_service_lock(&device->service);
    fvi_timer_stop(&device->service, &connection->peer.timer);
    fvi_service_unlock(&device->service);

    /* Another user's thread may have drained it, and still be tidying up. */
    pthread_mutex_lock(&connection->qp_lock);
    fvi_member_close(&connection->member);
    if (!connection->owner)
        fvi_engine_stop(engine);
    pthread_mutex_unlock(&connection->qp_lock);
    pthread_mutex_unlock(&connection->abort_lock);
}

/* ---- As a child of its device or owner ---- */

static fv_connection *connection_of(fvi_child *child)
{
    return FVI_CONTAINER_OF(child, fv_connection, child);
}

static int finish_child(fvi_child *child, int64_t timeout_ns)
{
    fv_connection *connection = connection_of(child);

    fvi_engine_lock(fvi_engine_of(connection));
    int code = finish(connection, timeout_ns);
    fvi_engine_unlock(fvi_engine_of(connection));

    return code;
}

static int report_child_loss(fvi_child *child)
{
    fv_connection *connection = connection_of(child);

    fvi_engine_lock(fvi_engine_of(connection));
    int code = report_loss(connection);
    fvi_engine_unlock(fvi_engine_of(connection));

    return code;
}

static void abort_child(fvi_child *child)
{
    fvi_connection_abort(connection_of(child));
}

const fvi_child_kind fvi_connection_kind = {finish_child, report_child_loss, abort_child};

int fv_connection_shutdown(fv_connection *connection, int64_t timeout_ns)
{
    return fvi_child_shutdown(&connection->child, timeout_ns);
}

int fv_connection_close(fv_connection *connection, int64_t timeout_ns)
{
    return fvi_child_close(&connection->child, timeout_ns);
}

void fv_connection_abort(fv_connection *connection)
{
    fvi_child_abort(&connection->child);
}
