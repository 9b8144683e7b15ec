#include "connection/peer.h"

#include "base/clock.h"
#include "connection/diagnose.h"
#include "connection/phase.h"
#include "progress/background.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "queue/chain.h"
#include "queue/retire.h"

/* With the default retries a silent peer then ends every wait within two of these and 8 seconds. */
#define KEEPALIVE (4 * FVI_SECOND)

/* A peer may hang up as soon as it has our last message, before its acknowledgement has reached us.
 * So work in flight gets some time. */
#define GRACE      (2 * FVI_SECOND)
#define GRACE_STEP (2 * FVI_MILLISECOND)

static void look_at(fv_connection *connection, int64_t deadline)
{
    if (deadline != FVI_NEVER)
        fvi_timer_start(&fvi_device_of(connection)->service, &connection->peer.timer, deadline);
}

/* ---- Keepalive ---- */

static int64_t probe_interval(const fv_connection *connection)
{
    const fvi_peer *peer = &connection->peer;

    /* A probe fails a queue pair that allows no writes, as another program's may. */
    if (!(peer->endpoint.flags & FV_ENDPOINT_ACCEPTS_PROBES) ||
        (connection->mailbox && !peer->terms.has_mailbox))
        return FV_FOREVER;
    if (connection->options.keepalive_ns)
        return connection->options.keepalive_ns;
    return peer->terms.keeps_alive ? FV_FOREVER : KEEPALIVE;
}

/* An endpoint that is pasted by hand connects late, so by default its first word is waited for. */
static bool is_ready_for_probes(const fv_connection *connection)
{
    const fvi_terms *terms = &connection->peer.terms;

    if (terms->awaits_accept || terms->hides_accept)
        return !terms->awaits_accept && connection->member.inbox.cost_arrived;
    return connection->options.keepalive_ns || terms->tells_end || fvi_has_heard_peer(connection);
}

static uint64_t activity_of(const fvi_member *member)
{
    return member->sends.requests_posted + member->inbox.cost_arrived;
}

static void keep_alive(fv_connection *connection)
{
    fvi_member *member = &connection->member;

    if (connection->accepts_posts && is_ready_for_probes(connection) &&
        !fvi_has_requests_in_flight(&member->sends) && fvi_send_queue_is_idle(&member->sends) &&
        activity_of(member) == connection->peer.last_activity && fvi_post_probe(&member->sends))
        fvi_member_fail_verb(member);
    connection->peer.last_activity = activity_of(member);
    look_at(connection, fvi_deadline(fvi_now(), probe_interval(connection)));
}

/* ---- Its end ---- */

static bool has_hope(const fv_connection *connection, int64_t now)
{
    const fvi_send_queue *queue = &connection->member.sends;
    const fvi_peer *peer = &connection->peer;

    if (fvi_confirmed_by(queue, peer->cost_arrived) == queue->last)
        return false;
    return !peer->has_hung_up || (fvi_has_requests_in_flight(queue) && now < peer->grace_ends);
}

static void review(fv_connection *connection)
{
    const fvi_peer *peer = &connection->peer;

    if (!fvi_has_ended(connection))
        fvi_engine_poll_all(fvi_engine_of(connection));
    if (!peer->end && fvi_peer_has_left_farewell(connection)) {
        connection->peer.end = FV_PEER_END_CLEAN;
        fvi_connection_set_phase(connection, connection->phase);
    }
    if (fvi_has_ended(connection))
        return;

    int64_t now = fvi_now();

    if (connection->ending.fault.kind) {
        /* It was silent, and has had a moment to show whether it died. */
        if (peer->end || now >= peer->grace_ends)
            fvi_connection_end(connection, FVI_BY_FAULT);
    } else if (!peer->end) {
        keep_alive(connection);
    } else if (has_hope(connection, now)) {
        look_at(connection, now + GRACE_STEP);
    } else {
        fvi_connection_end(connection, FVI_BY_PEER);
    }
}

void fvi_peer_on_timer(fvi_timer *timer)
{
    fv_connection *connection = FVI_CONTAINER_OF(timer, fv_connection, peer.timer);

    fvi_engine_lock(fvi_engine_of(connection));
    review(connection);
    fvi_engine_unlock(fvi_engine_of(connection));
}

static void note_end(fv_connection *connection, uint32_t end)
{
    /* Once we have ended, the peer hangs up in answer, which says nothing of it. */
    if (connection->phase > FVI_DRAINING)
        return;
    if (fvi_peer_has_left_farewell(connection))
        end = FV_PEER_END_CLEAN;
    if (!connection->peer.end)
        connection->peer.end =
            connection->said_goodbye && end == FV_PEER_END_ABRUPT ? FV_PEER_END_UNKNOWN : end;
    fvi_connection_set_phase(connection, connection->phase);
    review(connection);
}

void fvi_peer_hangs_up(fv_connection *connection, uint32_t end)
{
    connection->peer.has_hung_up = true;
    connection->peer.grace_ends = fvi_now() + GRACE;
    note_end(connection, end);
}

/* ---- Opening, and its signals ---- */

void fvi_peer_give_credit(fv_connection *connection)
{
    uint64_t window = fvi_engine_of(connection)->shape.window;
    uint64_t read = connection->member.inbox.cost_read;

    /* Then it is due at each message, since recv_depth buffers are posted or unread. */
    if (connection->peer.terms.has_mailbox) {
        if (!fvi_has_ended(connection))
            fvi_mailbox_note_buffer(connection->mailbox);
        return;
    }
    connection->peer.credit_due = read + window / 2;
    fvi_peer_say(&connection->peer, FVI_CREDIT, read + window);
}

void fvi_peer_signals(fv_connection *connection, fvi_signal signal, uint64_t value)
{
    fvi_send_queue *queue = &connection->member.sends;

    if (fvi_has_ended(connection) && signal != FVI_GOODBYE)
        return;
    switch (signal) {
    case FVI_GOODBYE:
        connection->peer.cost_arrived = value;
        note_end(connection, FV_PEER_END_CLEAN);
        return;
    case FVI_CREDIT:
        queue->cost_allowed = FVI_MAX(queue->cost_allowed, value);
        break;
    case FVI_ACCEPTED:
        connection->peer.terms.awaits_accept = false;
        fvi_connection_set_phase(connection, connection->phase);
        break;
    }
    fvi_member_post(&connection->member);
}

/* Sends that were posted while dialling were held to our own limit alone. */
static void check_early_sends(fv_connection *connection)
{
    const fvi_send_queue *queue = &connection->member.sends;
    fvi_error error;

    if (connection->max_message == connection->options.max_message)
        return;
    for (uint64_t ticket = queue->succeeded; ticket < queue->last && !fvi_has_ended(connection);) {
        const fvi_op *op = fvi_op_at(queue, ++ticket);

        if (op->kind == FVI_OP_SEND && op->piece.length > connection->max_message) {
            fvi_describe_too_long(connection, op->piece.length, &error);
            fvi_connection_fail(connection, &error);
        }
    }
}

void fvi_connection_open(fv_connection *connection, const fvi_terms *terms)
{
    uint64_t window = fvi_engine_of(connection)->shape.window;

    if (!fvi_has_ended(connection))
        check_early_sends(connection);
    if (fvi_has_ended(connection))
        return;
    connection->peer.terms = *terms;
    connection->longest_send = connection->max_message;
    if (terms->window)
        connection->member.sends.cost_allowed = terms->window;
    if (terms->obeys_window && window)
        connection->peer.credit_due = window / 2;
    if (connection->member.inbox.cost_read >= connection->peer.credit_due)
        fvi_peer_give_credit(connection);
    if (terms->has_mailbox) {
        connection->member.sends.mailbox = connection->mailbox;
        connection->peer.credit_due = 0;
    }
    fvi_connection_set_phase(connection, FVI_OPEN);
    look_at(connection, fvi_deadline(fvi_now(), probe_interval(connection)));
    fvi_member_post(&connection->member);
    if (connection->member.has_backlog)
        fvi_engine_attend(fvi_engine_of(connection));
}
