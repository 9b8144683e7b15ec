#include "connection/drain.h"

#include <endian.h>
#include <stdlib.h>

#include <flatverbs/soft.h>

#include "connection/diagnose.h"
#include "connection/phase.h"
#include "progress/member.h"
#include "queue/retire.h"

/* Destroying a queue pair may purge its completions, so it is stopped and they are taken first. But
 * only where they are needed: once stopped, Soft-RoCE withholds the acknowledgement of a message
 * that it has just delivered. Closing discards messages, though a shared queue needs its buffers.
 */
static bool needs_completions(const fv_connection *connection)
{
    const fvi_engine *engine = fvi_engine_of(connection);

    return connection->ending.cause != FVI_BY_CLOSING ||
           !fvi_send_queue_is_idle(&connection->member.sends) ||
           (fvi_engine_shares_receives(engine) && !engine->stopping);
}

static uint16_t partition_of(const fv_connection *connection)
{
    const fvi_port *port = &fvi_device_of(connection)->port;
    fv_qp_attr attr;
    uint16_t pkey;

    return fv_query_qp(connection->qp, &attr, FV_QP_PKEY_INDEX, &(fv_qp_init){0}, sizeof(attr)) ||
                   fv_query_pkey(port->context, port->number, attr.pkey_index, &pkey)
               ? 0
               : be16toh(pkey);
}

static void gather(const fv_connection *connection, fvi_evidence *evidence)
{
    const fv_device *device = fvi_device_of(connection);

    if (device->card.explains_faults)
        fv_soft_explain(connection->local.qp_num, evidence->detail, sizeof(evidence->detail));
    if (device->port.link == FV_ENDPOINT_INFINIBAND)
        evidence->pkey = partition_of(connection);
    fvi_error_keep(&evidence->port, fvi_port_query_up(&device->port, &(fv_port_attr){0}));
}

static int move_to(const fv_connection *connection, uint32_t state)
{
    return fv_modify_qp(connection->qp, &(fv_qp_attr){.qp_state = state}, FV_QP_STATE);
}

typedef enum fate { DESTROYED, ONLY_RESET, STILL_ALIVE } fate;

static fate destroy_queue_pair(fv_connection *connection, fvi_error *error)
{
    /* A bound window holds its queue pair. */
    FVI_LIST_FOR_EACH (node, &connection->grants.windows)
        fv_dealloc_mw(FVI_CONTAINER_OF(node, fvi_window, node)->mw);
    if (!connection->qp || fvi_error_keep(error, fv_destroy_qp(connection->qp)) >= 0 ||
        fvi_device_is_gone(fvi_device_of(connection), error->code))
        return DESTROYED;
    return move_to(connection, FV_QPS_RESET) ? STILL_ALIVE : ONLY_RESET;
}

static void end_grants(fv_connection *connection)
{
    FVI_LIST_FOR_EACH (node, &connection->grants.windows) {
        fvi_window *window = FVI_CONTAINER_OF(node, fvi_window, node);

        if (window->use)
            fvi_region_end_use(window->use);
        free(window);
    }
    fvi_list_init(&connection->grants.windows);
    fvi_list_init(&connection->member.sends.revoked);
    fvi_hash_clear(&connection->grants.by_key);
}

static void finish(fv_connection *connection, fvi_evidence *evidence)
{
    fvi_member *member = &connection->member;
    fvi_ending *ending = &connection->ending;
    fvi_peer *peer = &connection->peer;

    fvi_member_unbind(member);
    if (!peer->end && fvi_peer_has_left_farewell(connection))
        peer->end = FV_PEER_END_CLEAN;
    if (member->sends.mailbox)
        peer->cost_arrived = fvi_mailbox_cost_arrived(member->sends.mailbox);
    evidence->confirmed = fvi_confirmed_by(&member->sends, peer->cost_arrived);
    if (ending->cause == FVI_BY_FAULT || ending->cause == FVI_BY_PEER)
        fvi_diagnose(connection, evidence, &ending->error);
    if (ending->error.code == -ECONNRESET && connection->was_open && !peer->end)
        peer->end = peer->terms.has_mailbox ? FV_PEER_END_ABRUPT : FV_PEER_END_UNKNOWN;
    fvi_member_finish(member, evidence->confirmed);
    member->sends.mailbox = NULL;
    end_grants(connection);
}

/* No ticket finishes and no region is let go, so that nobody frees what the device may yet use. */
static void give_up(fv_connection *connection, const fvi_error *refusal)
{
    fvi_member_abandon(&connection->member);
    fvi_error_set(&connection->ending.error, EIO,
                  "the connection to %s has ended, but its memory stays in use until the process "
                  "ends: %s",
                  connection->peer.name, refusal->text);
}

static void drain(fv_connection *connection, bool stops_first)
{
    fvi_engine *engine = fvi_engine_of(connection);
    fvi_evidence evidence = {0};
    fvi_error refusal;

    if (connection->qp && connection->ending.cause == FVI_BY_FAULT)
        gather(connection, &evidence);
    if (connection->qp && stops_first)
        move_to(connection, FV_QPS_ERR);
    fvi_member_halt(&connection->member);

    fate outcome = destroy_queue_pair(connection, &refusal);

    connection->qp = NULL;
    fvi_engine_lock(engine);
    engine->leaks |= outcome != DESTROYED;
    if (outcome == STILL_ALIVE)
        give_up(connection, &refusal);
    else
        finish(connection, &evidence);
    if (connection->peer.link && connection->peer.link->hang_up)
        connection->peer.link->hang_up(connection->peer.link);
    fvi_connection_set_phase(connection, connection->ending.error.code ? FVI_FAILED : FVI_CLOSED);
    if (fvi_is_rank(connection))
        connection->owner->on_end(connection);
    fvi_engine_unlock(engine);
    if (outcome == STILL_ALIVE)
        return;
    fvi_member_tidy(&connection->member);
    fvi_mailbox_destroy(connection->mailbox);
}

void fvi_connection_drain(fv_connection *connection)
{
    fvi_assert_may_block();
    pthread_mutex_lock(&connection->qp_lock);
    fvi_engine_lock(fvi_engine_of(connection));
    bool is_draining = connection->phase == FVI_DRAINING;
    bool stops_first = needs_completions(connection);
    fvi_engine_unlock(fvi_engine_of(connection));

    if (is_draining)
        drain(connection, stops_first);
    pthread_mutex_unlock(&connection->qp_lock);
}
