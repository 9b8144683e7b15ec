/* The words for a failure on a connection: which operation, which peer, and the likely cause. */
#include <inttypes.h>
#include <stdio.h>

#include "connection/connection.h"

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
        [FVI_OP_PROBE] = "keepalive probe",
    };

    return names[kind];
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

    snprintf(where.text, sizeof(where.text), "the remote region of %s", connection->peer);
    if (!(remote->access & needed))
        return fvi_fail(
            EACCES, "cannot %s: %s lacks that permission; the peer must register it for remote %s",
            fvi_kind_name(kind), where.text, uses[needed]);
    if (remote->length > UINT64_MAX - remote->address)
        return fvi_fail(EINVAL, "cannot %s: %s ends past the last address", fvi_kind_name(kind),
                        where.text);
    return fvi_explain_range(kind, where.text, offset, length, remote->length);
}

static fvi_text describe(const fv_connection *connection, uint64_t ticket)
{
    const fvi_op *op = fvi_op_at(connection, ticket);
    const char *name = fvi_kind_name(op->kind);
    fvi_text out;

    if (op->source == FVI_FROM_BATCH)
        snprintf(out.text, sizeof(out.text), "%s_many of %" PRIu64 " transfers with key %#x", name,
                 op->pieces->count, op->rkey);
    else if (op->kind == FVI_OP_SEND)
        snprintf(out.text, sizeof(out.text), "send of %.32s", fvi_size_text(op->piece.length).text);
    else if (op->kind >= FVI_OP_GRANT)
        snprintf(out.text, sizeof(out.text), "%s", name);
    else
        snprintf(out.text, sizeof(out.text),
                 "%s of %.32s at remote address %#" PRIx64 " with key %#x", name,
                 fvi_size_text(op->piece.length).text, op->piece.remote, op->rkey);
    return out;
}

static bool has_unfinished(const fv_connection *connection)
{
    return connection->succeeded < connection->last_ticket;
}

static const char *cause_of_outgoing(uint32_t status, const fvi_op *op)
{
    switch (status) {
    case FV_WC_REM_ACCESS_ERR:
        return "the peer refused the key, the bounds or the permission; it may have closed or "
               "revoked the region, registered it smaller or with less access, or just died";
    case FV_WC_REM_INV_REQ_ERR:
        return op->kind == FVI_OP_SEND ? TOO_LONG
                                       : "the peer's queue pair does not allow this operation, or "
                                         "allows fewer reads in flight than max_rd_atomic";
    case FV_WC_REM_OP_ERR:
        return op->kind == FVI_OP_SEND ? TOO_LONG : "the peer could not carry it out";
    case FV_WC_RETRY_EXC_ERR:
        return "the peer does not answer; it has died, closed, or not connected to our endpoint, "
               "or the network drops the packets (check both sides' GID and MTU)";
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

int fvi_explain_lost_peer(const fv_connection *connection)
{
    if (!has_unfinished(connection))
        return fvi_fail(ECONNRESET, "%s closed the connection or died", connection->peer);
    return fvi_fail(ECONNRESET, "%s closed the connection or died before a %s had finished",
                    connection->peer, describe(connection, connection->succeeded + 1).text);
}

/* Requests fail in order, and each operation's last is signalled: so the oldest is to blame. */
int fvi_explain_fault(fv_connection *connection)
{
    const fvi_port *port = &connection->engine->device->port;
    const fvi_fault *fault = &connection->fault;
    const char *status = fv_wc_status_str(fault->status);
    fvi_link *link = connection->link;
    uint64_t ticket = connection->succeeded + 1;

    if (fault->queue == FVI_INCOMING || fault->status == FV_WC_WR_FLUSH_ERR ||
        !has_unfinished(connection)) {
        if (fvi_port_check_up(port) == -ENETDOWN)
            return fvi_fail(ENETDOWN, "the connection to %s failed: %s", connection->peer,
                            fv_last_error());
        return fvi_fail(EIO, "%s ended the connection to %s (%s): %s", port->name, connection->peer,
                        status, cause_of_incoming(fault->status));
    }

    fvi_text what = describe(connection, ticket);

    if (fault->status == FV_WC_RETRY_EXC_ERR) {
        if (fvi_port_check_up(port) == -ENETDOWN)
            return fvi_fail(ENETDOWN, "a %s to %s failed: %s", what.text, connection->peer,
                            fv_last_error());
        if (connection->peer_gone || (link && link->is_cut && link->is_cut(link)))
            return fvi_explain_lost_peer(connection);
    }
    return fvi_fail(EIO, "a %s to %s failed (%s): %s", what.text, connection->peer, status,
                    cause_of_outgoing(fault->status, fvi_op_at(connection, ticket)));
}

static const char *cause_of_stall(const fv_connection *connection, const fvi_op *op)
{
    if (connection->state == FV_CONNECTION_CONNECTING)
        return "the connection is still being set up";
    if (op->kind == FVI_OP_SEND || op->flags & FV_POST_IMM)
        return "the peer's receive buffers are probably full: it is stalled until the peer calls "
               "recv";
    return "the transfer may be long, or the peer slow, dead or not connected yet";
}

int fvi_explain_stall(const fv_connection *connection, const char *awaited)
{
    uint64_t ticket = connection->succeeded + 1;

    return fvi_fail(ETIMEDOUT, "timed out waiting for %s: a %s to %s has not finished; %s", awaited,
                    describe(connection, ticket).text, connection->peer,
                    cause_of_stall(connection, fvi_op_at(connection, ticket)));
}

int fvi_explain_silence(const fv_connection *connection)
{
    const fvi_engine *engine = connection->engine;
    bool crowded_out = engine->srq && !engine->shared_posted;

    return fvi_fail(ETIMEDOUT, "timed out in recv: no message has come from %s%s", connection->peer,
                    crowded_out
                        ? "; other ranks' unread messages fill the group's receive buffers, "
                          "so receive those first"
                        : "");
}

int fvi_explain_slow_setup(const fv_connection *connection)
{
    return fvi_fail(
        ETIMEDOUT,
        "timed out connecting to %s: it has not answered; a firewall may drop the "
        "packets, or it listens with another set-up or has 128 clients not yet accepted",
        connection->peer);
}
