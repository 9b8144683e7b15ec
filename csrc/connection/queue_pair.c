#include "connection/queue_pair.h"

#include "base/descriptor.h"
#include "connection/options.h"
#include "connection/phase.h"
#include "endpoint/formats.h"
#include "progress/member.h"
#include "progress/post.h"
#include "select/partition.h"

/* As often as NCCL does. */
#define MOST_UNRESOLVED 35U

static int check_alive(fv_connection *connection, fvi_error *error)
{
    fvi_assert_may_block();
    fvi_engine_lock(fvi_engine_of(connection));
    bool has_ended = fvi_has_ended(connection);
    fvi_engine_unlock(fvi_engine_of(connection));

    return has_ended ? fvi_error_set(error, EBADF, "the connection has ended") : 0;
}

static void fail(fv_connection *connection, const fvi_error *error)
{
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_connection_fail(connection, error);
    fvi_engine_unlock(fvi_engine_of(connection));
}

/* ---- Creating ---- */

static uint32_t receive_buffers(const fv_connection *connection)
{
    return connection->options.recv_depth + fvi_engine_of(connection)->shape.recv_spares;
}

static int create(fv_connection *connection, uint32_t *max_inline)
{
    const fv_connection_options *options = &connection->options;
    const fvi_member *member = &connection->member;
    const fv_device *device = fvi_device_of(connection);
    fv_srq *srq = member->receives->srq;
    fv_qp_init init = {
        .send_cq = member->cqs->cq[FVI_OUTGOING],
        .recv_cq = member->cqs->cq[FVI_INCOMING],
        .srq = srq,
        .cap = {.max_send_wr = options->send_depth + fvi_extra_slots(&device->card),
                .max_recv_wr = srq ? 0 : receive_buffers(connection),
                .max_send_sge = 1,
                .max_recv_sge = srq ? 0 : 1,
                .max_inline_data = *max_inline},
        .qp_type = FV_QPT_RC,
        .comp_mask = FV_QP_INIT_ATTR_PD,
        .pd = device->pd,
    };
    int code = fv_create_qp(device->port.context, &init, &connection->qp);

    if (!code && *max_inline)
        *max_inline = FVI_MIN(init.cap.max_inline_data, device->card.max_inline);
    return code;
}

/* Room for inline data and depth compete, so we ask for less of the first until both fit. */
static int create_with_inline(fv_connection *connection, uint32_t *max_inline, fvi_error *error)
{
    const fv_connection_options *options = &connection->options;
    uint32_t size = FVI_MIN(options->max_inline, fvi_device_of(connection)->card.max_inline);

    for (;; size = fvi_less_inline(size)) {
        *max_inline = size;

        int code = fvi_error_keep(error, create(connection, max_inline));

        if (!code || fvi_is_shortage(-code))
            return code;
        if (!size)
            return fvi_options_blame_depth(fvi_device_of(connection), options, error);
    }
}

/* The queue pair allows all that the card has, and each region says what it allows. */
static uint32_t full_access(const fv_connection *connection)
{
    bool has_atomics = fvi_device_of(connection)->card.features & FV_FEATURE_ATOMICS;

    return FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_WRITE |
           (has_atomics ? FV_ACCESS_REMOTE_ATOMIC : 0);
}

/* The peer must be able to reach a mailbox from the start. */
static int move_to_init(fv_connection *connection, bool allows_access, fvi_error *error)
{
    const uint32_t mask = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS;
    fv_qp_attr attr = {.qp_state = FV_QPS_INIT, .port_num = fvi_device_of(connection)->port.number};

    if (fvi_error_keep(error,
                       fvi_partition_index(&fvi_device_of(connection)->port, &attr.pkey_index)))
        return error->code;
    attr.qp_access_flags = allows_access || connection->mailbox ? full_access(connection) : 0;
    return fvi_error_keep(error, fv_modify_qp(connection->qp, &attr, mask));
}

static fv_endpoint describe(const fv_connection *connection, const fv_port_attr *now)
{
    const fv_connection_options *options = &connection->options;
    const fvi_port *port = &fvi_device_of(connection)->port;

    return (fv_endpoint){
        .qp_num = fv_qp_num(connection->qp),
        .lid = now->lid,
        .gid = port->gid,
        .psn = options->psn == FVI_ANY_PSN ? 0 : options->psn,
        .mtu = options->mtu ? options->mtu : fvi_mtu_bytes(now->active_mtu),
        .max_rd_atomic = options->max_rd_atomic,
        .max_message = options->max_message,
        .port = port->number,
        .flags = port->link | FV_ENDPOINT_ACCEPTS_PROBES,
    };
}

int fvi_queue_pair_create(fv_connection *connection, bool allows_access, fvi_error *error)
{
    const fv_connection_options *options = &connection->options;
    fvi_member *member = &connection->member;
    fvi_engine *engine = member->engine;
    fvi_buffers *buffers = NULL;
    uint32_t max_inline;
    fv_port_attr now;

    if (connection->qp)
        return 0;
    if (check_alive(connection, error) ||
        fvi_error_keep(error, fvi_device_port_now(engine->device, &now)) ||
        (!connection->owner && fvi_engine_open(engine, error)) || fvi_engine_place(member, error) ||
        create_with_inline(connection, &max_inline, error) ||
        (engine->device->card.is_iwarp &&
         fvi_mailbox_create(engine->device, options->recv_depth, &connection->mailbox, error)) ||
        move_to_init(connection, allows_access, error) ||
        (!fvi_engine_shares_receives(engine) &&
         fvi_recv_buffers_create(engine->device, receive_buffers(connection), options->max_message,
                                 &buffers, error)))
        return error->code;

    fvi_engine_lock(engine);
    connection->local = describe(connection, &now);
    member->sends.limits.max_inline = max_inline;
    fvi_member_bind(member, connection->qp);

    int code = buffers ? fvi_recv_queue_add(member->receives, buffers) : 0;

    fvi_engine_unlock(engine);
    return fvi_error_keep(error, code);
}

static bool is_in_error_state(fv_qp *qp)
{
    fv_qp_attr attr;

    return !fv_query_qp(qp, &attr, FV_QP_STATE, &(fv_qp_init){0}, sizeof(attr)) &&
           attr.qp_state == FV_QPS_ERR;
}

void fvi_queue_pair_allow_access(fv_connection *connection)
{
    fv_qp_attr attr = {.qp_state = FV_QPS_RTS, .qp_access_flags = full_access(connection)};
    fvi_error error;

    if (check_alive(connection, &error))
        return;
    if (connection->mailbox) {
        fvi_mailbox_note_accept(connection->mailbox);
        return;
    }

    int code = fvi_error_keep(
        &error, fv_modify_qp(connection->qp, &attr, FV_QP_STATE | FV_QP_ACCESS_FLAGS));
    /* By a client that tried too early. A shared receive queue has no completion to show it. */
    bool is_flushed = code && is_in_error_state(connection->qp);

    fvi_engine_lock(fvi_engine_of(connection));
    if (is_flushed)
        fvi_member_fault(&connection->member, &(fvi_fault){FVI_FAILED_COMPLETION,
                                                           FV_WC_WR_FLUSH_ERR, FVI_INCOMING, NULL});
    else if (code)
        fvi_connection_fail(connection, &error);
    else
        fvi_peer_say(&connection->peer, FVI_ACCEPTED, 0);
    fvi_engine_unlock(fvi_engine_of(connection));
}

/* ---- Connecting ---- */

static uint32_t smaller_known(uint32_t ours, uint32_t theirs)
{
    return theirs ? FVI_MIN(ours, theirs) : ours;
}

/* With a zero endpoint, takes an agreement back. */
void fvi_queue_pair_agree(fv_connection *connection, const fv_endpoint *peer)
{
    const fv_connection_options *options = &connection->options;
    fvi_send_limits *limits = &connection->member.sends.limits;
    bool is_little_endian = peer->flags & FV_ENDPOINT_LITTLE_ENDIAN_IMM;

    fvi_engine_lock(fvi_engine_of(connection));
    connection->peer.endpoint = *peer;
    connection->mtu = smaller_known(connection->local.mtu, peer->mtu);
    connection->max_message = smaller_known(options->max_message, peer->max_message);
    connection->longest_send = FVI_MIN(connection->longest_send, connection->max_message);
    /* Too many reads in flight fail a connection, so an unknown peer gets one. */
    connection->max_rd_atomic = FVI_MIN(options->max_rd_atomic, FVI_MAX(peer->max_rd_atomic, 1));
    /* hns wants an inline request to fit one packet. */
    limits->max_inline = FVI_MIN(limits->max_inline, connection->mtu);
    limits->little_endian_imm = is_little_endian;
    connection->member.inbox.little_endian_imm = is_little_endian;
    fvi_engine_unlock(fvi_engine_of(connection));
}

static int moves_for(const fv_connection *connection, const fv_endpoint *peer, fvi_qp_moves *moves)
{
    *moves = (fvi_qp_moves){
        .rtr = {.qp_state = FV_QPS_RTR, .dest_qp_num = peer->qp_num, .rq_psn = peer->psn},
        .rtr_mask = FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN |
                    FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER,
        .rts = {.qp_state = FV_QPS_RTS, .sq_psn = connection->local.psn},
        .rts_mask = FV_QP_STATE | FV_QP_SQ_PSN | FV_QP_MAX_QP_RD_ATOMIC | FV_QP_TIMEOUT |
                    FV_QP_RETRY_CNT | FV_QP_RNR_RETRY,
    };

    int code = fvi_endpoint_check(peer, EINVAL, "connect to");

    return code ? code : fvi_port_path(&fvi_device_of(connection)->port, peer, &moves->rtr.ah_attr);
}

/* Ours even with rdma_cm: its min_rnr_timer is 0, which stalls a send for 655 ms. */
static void choose_the_rest(const fv_connection *connection, fvi_qp_moves *moves)
{
    const fv_connection_options *options = &connection->options;
    const fvi_port *port = &fvi_device_of(connection)->port;

    if (port->service_level)
        moves->rtr.ah_attr.sl = port->service_level;
    if (port->traffic_class && moves->rtr.ah_attr.is_global)
        moves->rtr.ah_attr.grh.traffic_class = port->traffic_class;
    moves->rtr.path_mtu = fvi_mtu_code(connection->mtu);
    moves->rtr.max_dest_rd_atomic = (uint8_t)options->max_rd_atomic;
    moves->rtr.min_rnr_timer = (uint8_t)options->min_rnr_timer;
    moves->rts.max_rd_atomic = (uint8_t)connection->max_rd_atomic;
    moves->rts.timeout = (uint8_t)options->ack_timeout;
    moves->rts.retry_cnt = (uint8_t)options->retry_cnt;
    moves->rts.rnr_retry = (uint8_t)options->rnr_retry;
}

static int move(fv_connection *connection, fv_qp_attr *attr, uint32_t mask, fvi_error *error)
{
    mask &= ~(uint32_t)FV_QP_ACCESS_FLAGS;
    if (!mask || !fvi_error_keep(error, fv_modify_qp(connection->qp, attr, mask)))
        return 0;
    if (error->code == -ETIMEDOUT && attr->qp_state == FV_QPS_RTR) {
        if (++connection->unresolved < MOST_UNRESOLVED)
            return error->code = -EAGAIN;
        fvi_error_describe(error,
                           "the peer's address did not resolve (by ARP or neighbour discovery) in "
                           "%u tries; check that the two GIDs can reach each other: %s",
                           MOST_UNRESOLVED, error->text);
    }
    return error->code = fvi_final_code(error->code);
}

int fvi_queue_pair_connect(fv_connection *connection, const fv_endpoint *peer, fvi_qp_moves *moves,
                           fvi_error *error)
{
    fvi_qp_moves by_endpoint;

    if (check_alive(connection, error) ||
        (!moves && fvi_error_keep(error, moves_for(connection, peer, &by_endpoint))))
        return error->code;
    moves = moves ? moves : &by_endpoint;
    fvi_queue_pair_agree(connection, peer);
    choose_the_rest(connection, moves);
    if (move(connection, &moves->init, moves->init_mask, error) ||
        move(connection, &moves->rtr, moves->rtr_mask, error)) {
        fvi_queue_pair_agree(connection, &(fv_endpoint){0});
        return error->code;
    }
    connection->unresolved = 0;
    if (!move(connection, &moves->rts, moves->rts_mask, error))
        return 0;
    /* Half connected, it can take no other peer. */
    fail(connection, error);
    return error->code;
}
