#include "connection/phase.h"

#include "base/clock.h"
#include "progress/wake.h"

/* A dying peer's queue pair can go a moment before its socket does. */
#define DYING (50 * FVI_MILLISECOND)

static uint32_t allowed_by(const fvi_terms *terms)
{
    return FVI_ALLOWS_TWO_SIDED | (terms->awaits_accept ? 0 : FVI_ALLOWS_ONE_SIDED) |
           (terms->has_mailbox ? 0 : FVI_ALLOWS_SHORTCUT);
}

void fvi_connection_set_phase(fv_connection *connection, fvi_phase phase)
{
    const fvi_peer *peer = &connection->peer;
    bool flows = phase == FVI_OPEN && !connection->ending.fault.kind;

    connection->phase = phase;
    connection->was_open |= phase == FVI_OPEN;
    connection->accepts_posts =
        (phase == FVI_CONNECTING || phase == FVI_OPEN) && !connection->shuts_down && !peer->end;
    connection->member.sends.allowed = flows ? allowed_by(&peer->terms) : 0;
    fvi_member_notify(&connection->member);
}

void fvi_connection_end(fv_connection *connection, enum fvi_cause cause)
{
    if (fvi_has_ended(connection))
        return;
    connection->ending.cause = cause;
    fvi_connection_set_phase(connection, FVI_DRAINING);
    /* Whoever closes it, or needs its outcome first, drains it on their own thread. */
    if (cause != FVI_BY_CLOSING)
        fvi_job_submit(&fvi_device_of(connection)->workers, &connection->drain);
}

void fvi_connection_fail(fv_connection *connection, const fvi_error *error)
{
    if (fvi_has_ended(connection))
        return;
    connection->ending.error = *error;
    connection->ending.error.code = fvi_final_code(error->code);
    fvi_connection_end(connection, FVI_BY_ERROR);
}

static bool is_flush(const fvi_fault *fault)
{
    return fault->kind == FVI_FAILED_COMPLETION && fault->status == FV_WC_WR_FLUSH_ERR;
}

static bool may_be_peers_end(const fv_connection *connection, const fvi_fault *fault)
{
    return fault->status == FV_WC_RETRY_EXC_ERR ||
           (is_flush(fault) && fvi_device_of(connection)->card.is_iwarp);
}

void fvi_connection_on_fault(fvi_member *member, const fvi_fault *fault)
{
    fv_connection *connection = fvi_connection_of(member);
    fvi_fault *kept = &connection->ending.fault;
    fvi_peer *peer = &connection->peer;
    bool is_first = !kept->kind;

    /* One that has met a fault is about to end by it, and its provider may refuse all verbs. */
    if (fault->kind == FVI_DEVICE_ERROR) {
        if (is_first || fvi_device_has_failed(fvi_device_of(connection)))
            fvi_connection_fail(connection, fault->error);
        return;
    }
    /* A flush only follows from a failure, which may be seen later. */
    if (is_first || is_flush(kept))
        *kept = *fault;
    if (!is_first || fvi_has_ended(connection))
        return;
    /* On iWARP a rejection flushes the queue pair, and the event that follows tells why. */
    if (connection->phase == FVI_CONNECTING && may_be_peers_end(connection, fault))
        return;
    if (may_be_peers_end(connection, fault) && peer->terms.tells_end && !peer->end) {
        peer->grace_ends = fvi_now() + DYING;
        fvi_timer_start(&fvi_device_of(connection)->service, &peer->timer, peer->grace_ends);
    } else {
        fvi_connection_end(connection, FVI_BY_FAULT);
    }
}
