#include "connection/diagnose.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "endpoint/gid.h"
#include "queue/block_batch.h"
#include "queue/chain.h"

#define TOO_LONG                                                                                   \
    "the message is probably too long for the peer's receive buffers; raise its max_message"

const char *fvi_kind_name(uint8_t kind)
{
    static const char *const names[] = {
        [FVI_OP_SEND] = "send",
        [FVI_OP_WRITE] = "write",
        [FVI_OP_READ] = "read",
        [FVI_OP_FETCH_ADD] = "fetch_add",
        [FVI_OP_COMPARE_SWAP] = "compare_swap",
        [FVI_OP_MASKED_FETCH_ADD] = "masked_fetch_add",
        [FVI_OP_MASKED_COMPARE_SWAP] = "masked_compare_swap",
        [FVI_OP_GRANT] = "grant",
        [FVI_OP_REVOKE] = "revoke",
    };

    return names[kind];
}

int fvi_explain_flags(const fv_connection *connection, uint8_t kind, uint32_t unknown)
{
    if (unknown == FV_POST_IMM && kind <= FVI_OP_WRITE)
        return fvi_fail(
            EOPNOTSUPP,
            "cannot %s with an immediate: %s is an iWARP device, which has none; send a "
            "message behind it instead, which arrives once all before it has landed",
            fvi_kind_name(kind), fvi_device_of(connection)->port.name);
    return fvi_fail(EINVAL, "cannot %s with flags %#x", fvi_kind_name(kind), unknown);
}

int fvi_explain_messenger(const char *what)
{
    return fvi_fail(EINVAL,
                    "cannot %s on a connection that has a messenger; send and receive through "
                    "that, whose messages arrive behind earlier writes",
                    what);
}

int fvi_explain_range(uint8_t kind, const char *where, uint64_t offset, uint64_t length,
                      uint64_t size)
{
    uint64_t larger = FVI_MAX(offset, length);

    fvi_set_error("cannot %s %" PRIu64 " bytes at offset %" PRIu64
                  ": out of bounds of %s, which has %" PRIu64,
                  fvi_kind_name(kind), length, offset, where, size);
    if (larger > INT64_MAX)
        return fvi_fail(ERANGE, "%s; was it given the negative number -%" PRIu64 "?",
                        fv_last_error(), -larger);
    return -ERANGE;
}

int fvi_explain_remote(const fv_connection *connection, uint8_t kind,
                       const fv_remote_region *remote, uint64_t offset, uint64_t length)
{
    static const char *const uses[] = {
        [FV_REMOTE_READ] = "reads", [FV_REMOTE_WRITE] = "writes", [FV_REMOTE_ATOMIC] = "atomics"};
    uint32_t needed = fvi_remote_access_for(kind);
    fvi_text where;

    snprintf(where.text, sizeof(where.text), "the remote region of %s", connection->peer.name);
    if (!(remote->access & needed))
        return fvi_fail(
            EACCES, "cannot %s: %s lacks that permission; the peer must register it for remote %s",
            fvi_kind_name(kind), where.text, uses[needed]);
    if (remote->length > UINT64_MAX - remote->address)
        return fvi_fail(EINVAL, "cannot %s: %s ends past the last address", fvi_kind_name(kind),
                        where.text);
    return fvi_explain_range(kind, where.text, offset, length, remote->length);
}

/* As much of an operation as an error tells. */
typedef struct summary {
    uint8_t kind, source;
    uint64_t size; /* bytes, or transfers */
    uint64_t remote;
} summary;

static summary summarise(const fv_connection *connection, uint64_t ticket)
{
    const fvi_op *op = fvi_op_at(&connection->member.sends, ticket);
    bool is_batch = op->source == FVI_FROM_BATCH || op->source == FVI_FROM_BLOCKS;

    if (op->kind >= FVI_OP_GRANT)
        return (summary){.kind = op->kind};
    return (summary){op->kind, op->source, is_batch ? fvi_transfers_of(op) : op->piece.length,
                     op->piece.remote};
}

static fvi_text describe(summary op)
{
    const char *name = fvi_kind_name(op.kind);
    fvi_text out;

    if (op.source == FVI_FROM_BLOCKS)
        snprintf(out.text, sizeof(out.text), "%s of %" PRIu64 " blocks", name, op.size);
    else if (op.source == FVI_FROM_BATCH)
        snprintf(out.text, sizeof(out.text), "%s_many of %" PRIu64 " transfers", name, op.size);
    else if (op.kind == FVI_OP_SEND)
        snprintf(out.text, sizeof(out.text), "send of %.32s", fvi_size_text(op.size).text);
    else if (op.kind >= FVI_OP_GRANT)
        snprintf(out.text, sizeof(out.text), "%s", name);
    else
        snprintf(out.text, sizeof(out.text), "%s of %.32s at remote address %#" PRIx64, name,
                 fvi_size_text(op.size).text, op.remote);
    return out;
}

/* ---- Why a connection has ended ---- */

static const char *cause_of_outgoing(uint32_t status, uint8_t kind)
{
    switch (status) {
    case FV_WC_REM_ACCESS_ERR:
        return "the peer refused the key, the bounds or the permission; it may have closed or "
               "revoked the region, registered it smaller or with less access, or just died";
    case FV_WC_REM_INV_REQ_ERR:
        return kind == FVI_OP_SEND ? TOO_LONG
                                   : "the peer's queue pair does not allow this operation, or "
                                     "allows fewer reads in flight than max_rd_atomic";
    case FV_WC_REM_OP_ERR:
        return kind == FVI_OP_SEND ? TOO_LONG : "the peer could not carry it out";
    case FV_WC_RETRY_EXC_ERR:
        return "the peer does not answer; it has died, closed, or not connected to our endpoint, "
               "or the network drops the packets";
    case FV_WC_RNR_RETRY_EXC_ERR:
        return "the peer's receive buffers stayed full; it must call recv, or we must raise "
               "rnr_retry";
    case FV_WC_LOC_PROT_ERR:
    case FV_WC_LOC_ACCESS_ERR:
        return "the device could not use the local memory; was it unmapped while registered?";
    case FV_WC_MW_BIND_ERR:
        return "the device could not bind a memory window to the region";
    default:
        return "the device gave no other reason; the kernel's log may";
    }
}

static const char *cause_of_incoming(uint32_t status)
{
    if (status == FV_WC_LOC_LEN_ERR || status == FV_WC_LOC_QP_OP_ERR)
        return "the peer probably sent a message too long for max_message; raise it";
    return "most likely the peer used a wrong key, went out of bounds or lacked a permission, as "
           "when it uses a region that we have closed";
}

int fvi_describe_too_long(const fv_connection *connection, uint64_t length, fvi_error *error)
{
    return fvi_error_set(
        error, EMSGSIZE,
        "cannot send %" PRIu64 " bytes to %s: the message is too long for "
        "max_message, %u; raise that on both sides, write the data instead, or use "
        "a messenger (Messenger, fv_messenger_create), which takes any size",
        length, connection->peer.name, connection->max_message);
}

int fvi_describe_lost_peer(const fv_connection *connection, uint64_t confirmed, fvi_error *error)
{
    static const char *const ends[] = {
        [FV_PEER_END_NONE] = "closed the connection or died",
        [FV_PEER_END_CLEAN] = "closed the connection",
        [FV_PEER_END_ABRUPT] = "died or aborted the connection",
        [FV_PEER_END_UNKNOWN] = "closed the connection or died",
    };
    const fvi_peer *peer = &connection->peer;

    if (confirmed == connection->member.sends.last)
        return fvi_error_set(error, ECONNRESET, "%s %s", peer->name, ends[peer->end]);
    return fvi_error_set(error, ECONNRESET, "%s %s before a %s had finished", peer->name,
                         ends[peer->end], describe(summarise(connection, confirmed + 1)).text);
}

/* iWARP ends both sides in one way, whether the peer has gone or has refused a request. */
static int describe_iwarp_flush(const fv_connection *connection, const fvi_evidence *evidence,
                                fvi_error *error)
{
    const fvi_send_queue *queue = &connection->member.sends;
    uint64_t suspect = queue->succeeded + 1;

    while (suspect <= queue->last && !fvi_is_one_sided(fvi_op_at(queue, suspect)->kind))
        suspect++;
    if (suspect > queue->last || !fvi_op_at(queue, suspect)->end ||
        connection->peer.end == FV_PEER_END_CLEAN)
        return fvi_describe_lost_peer(connection, evidence->confirmed, error);
    return fvi_error_set(error, EIO,
                         "a %s to %s failed: the peer refused the key, the bounds or the "
                         "permission, as for a region that it has closed or revoked, or it died or "
                         "aborted; iWARP does not say which",
                         describe(summarise(connection, suspect)).text, connection->peer.name);
}

/* What the two sides of a silent connection should compare, in the terms of its link. */
static void add_path(const fv_connection *connection, const fvi_evidence *evidence,
                     fvi_error *error)
{
    const fv_endpoint *ours = &connection->local, *theirs = &connection->peer.endpoint;
    const fvi_port *port = &fvi_device_of(connection)->port;

    if (port->link == FV_ENDPOINT_INFINIBAND)
        fvi_error_describe(
            error,
            "%s; check that LID %u still reaches LID %u on one subnet, and that both "
            "are in the partition %#06x, one as a full member",
            error->text, ours->lid, theirs->lid, evidence->pkey);
    else if (port->link == FV_ENDPOINT_ETHERNET && port->transport == FV_TRANSPORT_IB)
        fvi_error_describe(error,
                           "%s; check that GID %s reaches GID %s, with one version of RoCE and an "
                           "MTU of %u",
                           error->text, fvi_gid_text(&ours->gid).text,
                           fvi_gid_text(&theirs->gid).text, connection->mtu);
}

/* Requests fail in order, and each operation's last is signalled: so the oldest is to blame. */
static int describe_completion(const fv_connection *connection, const fvi_evidence *evidence,
                               fvi_error *error)
{
    const fvi_send_queue *queue = &connection->member.sends;
    const fvi_fault *fault = &connection->ending.fault;
    const fv_device *device = fvi_device_of(connection);
    const char *status = fv_wc_status_str(fault->status), *peer = connection->peer.name;
    const bool is_ours = fault->direction == FVI_OUTGOING && fault->status != FV_WC_WR_FLUSH_ERR;
    const bool is_silence = fault->status == FV_WC_RETRY_EXC_ERR;
    const bool is_probe = fvi_send_queue_is_idle(queue);
    const summary op =
        is_probe ? (summary){.kind = FVI_OP_WRITE} : summarise(connection, queue->succeeded + 1);
    const fvi_text what = is_probe ? (fvi_text){"keepalive probe"} : describe(op);

    if (evidence->port.code == -EIO || (!is_ours && evidence->port.code == -ENETDOWN))
        return fvi_error_set(error, -evidence->port.code, "the connection to %s failed: %s", peer,
                             evidence->port.text);
    /* Soft-iWARP gives the second for a request that meets a closed socket. */
    if (device->card.is_iwarp &&
        (fault->status == FV_WC_WR_FLUSH_ERR || (is_ours && fault->status == FV_WC_LOC_QP_OP_ERR)))
        return describe_iwarp_flush(connection, evidence, error);
    if (fault->status == FV_WC_WR_FLUSH_ERR && !is_probe &&
        fvi_op_at(queue, queue->succeeded + 1)->end)
        return fvi_error_set(error, EIO,
                             "a %s to %s failed (%s): %s stopped the queue pair; "
                             "the link may have been down for a moment, or the path may not carry "
                             "an MTU of %u, or the peer may have used a key that is not valid",
                             what.text, peer, status, device->port.name, connection->mtu);
    if (!is_ours)
        return fvi_error_set(error, EIO, "%s ended the connection to %s (%s): %s",
                             device->port.name, peer, status, cause_of_incoming(fault->status));
    if (is_silence && evidence->port.code == -ENETDOWN)
        return fvi_error_set(error, ENETDOWN, "a %s to %s failed: %s", what.text, peer,
                             evidence->port.text);
    if (is_silence && connection->peer.end)
        return fvi_describe_lost_peer(connection, evidence->confirmed, error);
    if (is_silence && is_probe && fvi_has_heard_peer(connection) &&
        !connection->peer.terms.keeps_alive)
        return fvi_error_set(error, ECONNRESET,
                             "%s no longer answers keepalive probes (%s): it has closed the "
                             "connection or died, or the network between has failed",
                             peer, status);
    fvi_error_set(error, EIO, "a %s to %s failed (%s): %s", what.text, peer, status,
                  cause_of_outgoing(fault->status, op.kind));
    if (is_silence)
        add_path(connection, evidence, error);
    return error->code;
}

void fvi_diagnose(const fv_connection *connection, const fvi_evidence *evidence, fvi_error *error)
{
    const fvi_send_queue *queue = &connection->member.sends;

    if (fvi_device_has_failed(fvi_device_of(connection))) {
        *error = fvi_device_of(connection)->failure;
    } else if (connection->ending.cause == FVI_BY_PEER) {
        fvi_describe_lost_peer(connection, evidence->confirmed, error);
    } else if (connection->ending.fault.kind == FVI_FLOODED) {
        fvi_error_set(
            error, ENOBUFS,
            "%s was disconnected: its messages passed the cap of %s for each member of a "
            "poller, filled the shared receive buffers, and went unread for a second; read "
            "them sooner, or ask for private receive buffers",
            connection->peer.name, fvi_size_text(fvi_engine_of(connection)->shape.window).text);
    } else if (connection->ending.fault.kind == FVI_LOST_RACES) {
        const fvi_op *op = fvi_op_at(queue, queue->posted + 1);

        fvi_error_set(error, EBUSY,
                      "a %s on %s lost %u races for its word; lessen the contention or raise "
                      "masked_retries",
                      fvi_kind_name(op->kind), connection->peer.name, op->retries - 1);
    } else if (describe_completion(connection, evidence, error) == -EIO && *evidence->detail) {
        fvi_error_describe(error, "%s (soft0 says: %s)", error->text, evidence->detail);
    }
}

/* ---- Why a wait has ended ---- */

typedef struct unfinished_wait {
    const char *before, *after; /* the peer's name, and the operation if there is one */
    const char *awaited;
    summary op;
    char peer[FV_PEER_MAX];
} unfinished_wait;

_Static_assert(sizeof(unfinished_wait) <= FVI_DETAILS_MAX, "it is kept as it is");

static void compose(const void *details, char *text, size_t capacity)
{
    const unfinished_wait *wait = details;

    if (wait->awaited)
        snprintf(text, capacity, "timed out waiting for %s: a %s to %s has not finished; %s",
                 wait->awaited, describe(wait->op).text, wait->peer, wait->after);
    else
        snprintf(text, capacity, "%s%s%s", wait->before, wait->peer, wait->after);
}

static int explain_wait(const fv_connection *connection, int errnum, unfinished_wait *wait)
{
    memcpy(wait->peer, connection->peer.name, sizeof(wait->peer));
    fvi_set_lazy_error(compose, wait, sizeof(*wait));
    return -errnum;
}

static const char *cause_of_stall(const fv_connection *connection, const fvi_op *op)
{
    const fvi_send_queue *queue = &connection->member.sends;

    if (connection->phase == FVI_CONNECTING)
        return "the connection is still being set up";
    if (connection->peer.end)
        return "the peer has ended, and its last acknowledgements may still be on their way";
    if ((connection->peer.terms.awaits_accept ||
         (queue->mailbox && !queue->mailbox->is_accepted)) &&
        fvi_is_one_sided(op->kind))
        return "the server has not accepted this connection yet, and until then allows only sends";
    if (!op->end && !queue->held_count && fvi_buffer_needed(queue) &&
        !fvi_send_queue_has_buffer(queue, fvi_buffer_needed(queue)))
        return "work for other peers holds all the send buffers, and no more could be registered";
    if (fvi_op_cost(op))
        return "the peer's receive buffers are probably full: it is stalled until the peer calls "
               "recv";
    return "the transfer may be long, or the peer slow, dead or not connected yet";
}

int fvi_explain_stall(const fv_connection *connection, const char *awaited)
{
    const fvi_send_queue *queue = &connection->member.sends;
    uint64_t ticket = queue->succeeded + 1;

    return explain_wait(connection, ETIMEDOUT,
                        &(unfinished_wait){
                            .awaited = awaited,
                            .op = summarise(connection, ticket),
                            .after = cause_of_stall(connection, fvi_op_at(queue, ticket)),
                        });
}

int fvi_explain_full_backlog(const fv_connection *connection)
{
    return explain_wait(
        connection, EAGAIN,
        &(unfinished_wait){.before = "nothing was posted: the backlog for ", .after = " is full"});
}

int fvi_explain_silence(const fv_connection *connection)
{
    const fvi_recv_queue *queue = connection->member.receives;
    bool is_crowded_out = queue->srq && !fvi_recv_queue_free_buffers(queue);

    return explain_wait(connection, ETIMEDOUT,
                        &(unfinished_wait){
                            .before = "timed out in recv: no message has come from ",
                            .after = is_crowded_out
                                         ? "; other ranks' unread messages, or other members', "
                                           "fill the shared receive buffers, so receive those "
                                           "first"
                                         : "",
                        });
}

int fvi_explain_slow_setup(const fv_connection *connection)
{
    const char *cause = connection->unresolved
                            ? ": its address has not resolved (by ARP or neighbour discovery); "
                              "check that the two GIDs can reach each other"
                            : ": it has not answered; a firewall may drop the packets, or it "
                              "listens with another set-up or has 128 clients not yet accepted";

    return explain_wait(connection, ETIMEDOUT,
                        &(unfinished_wait){.before = "timed out connecting to ", .after = cause});
}
