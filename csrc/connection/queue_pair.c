/* A connection's queue pair, from its creation until work can flow. */
#include <stdio.h>

#include "base/clock.h"
#include "connection/connection.h"
#include "endpoint/formats.h"
#include "endpoint/gid.h"

/* No verb tells a device's inline limit, so we ask for less until it agrees. */
static int create_with_inline(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;
    const fv_connection_options *options = &engine->options;

    for (uint32_t size = options->max_inline;; size = size > 32 ? size / 2 : 0) {
        fv_qp_init init = {
            .send_cq = engine->cq[FVI_OUTGOING],
            .recv_cq = engine->cq[FVI_INCOMING],
            .srq = engine->srq,
            .cap = {.max_send_wr = options->send_depth,
                    .max_recv_wr = engine->srq ? 0 : options->recv_depth,
                    .max_send_sge = 1,
                    .max_recv_sge = engine->srq ? 0 : 1,
                    .max_inline_data = size},
            .qp_type = FV_QPT_RC,
            .comp_mask = FV_QP_INIT_ATTR_PD,
            .pd = engine->device->pd,
        };
        int code = fv_create_qp(engine->device->port.context, &init, &connection->qp);

        if (!code)
            connection->max_inline = options->max_inline ? init.cap.max_inline_data : 0;
        if (!size || (code != -EINVAL && code != -EOPNOTSUPP && code != -E2BIG))
            return code;
    }
}

/* The queue pair allows everything, and each region says what it allows. */
static int move_to_init(fv_connection *connection)
{
    const fv_device *device = connection->engine->device;
    const uint32_t mask = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS;
    fv_qp_attr attr = {
        .qp_state = FV_QPS_INIT,
        .port_num = device->port.number,
        .qp_access_flags = fvi_remote_verbs_access(FVI_REMOTE_ALL),
    };

    if (fvi_device_features(device) & FV_FEATURE_ATOMICS) {
        int code = fv_modify_qp(connection->qp, &attr, mask);

        if (code != -EINVAL && code != -EOPNOTSUPP)
            return code;
    }
    attr.qp_access_flags &= ~(uint32_t)FV_ACCESS_REMOTE_ATOMIC;
    return fv_modify_qp(connection->qp, &attr, mask);
}

static fv_endpoint describe(const fv_connection *connection)
{
    const fv_connection_options *options = &connection->engine->options;
    const fvi_port *port = &connection->engine->device->port;

    return (fv_endpoint){
        .qp_num = fv_qp_num(connection->qp),
        .lid = port->attr.lid,
        .gid = port->gid,
        .psn = options->psn,
        .mtu = options->mtu ? options->mtu : fvi_mtu_bytes(port->attr.active_mtu),
        .max_rd_atomic = options->max_rd_atomic,
        .max_message = options->max_message,
        .port = port->number,
        .flags = port->link | FV_ENDPOINT_ACCEPTS_PROBES,
    };
}

int fvi_queue_pair_create(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;
    int code = 0;

    if (!engine->srq)
        code = fvi_buffers_create(engine->device, engine->options.recv_depth,
                                  engine->options.max_message, "receive", &connection->ring);
    if (!code)
        code = create_with_inline(connection);
    if (code)
        return code;
    connection->local = describe(connection);
    fvi_engine_map(engine, connection);
    code = move_to_init(connection);
    return code || engine->srq ? code : fvi_ring_fill(engine, connection);
}

int fvi_connection_require_new(fv_connection *connection)
{
    if (fvi_has_ended(connection) || connection->closing)
        return fvi_connection_refuse(connection);
    if (connection->state != FV_CONNECTION_NEW || connection->group)
        return fvi_fail(EISCONN, "the connection already has a peer, %s; make another",
                        connection->peer);
    return 0;
}

static uint32_t smaller_known(uint32_t ours, uint32_t theirs)
{
    return theirs ? FVI_MIN(ours, theirs) : ours;
}

void fvi_queue_pair_agree(fv_connection *connection, const fv_endpoint *peer, fv_qp_attr *attr)
{
    const fv_connection_options *options = &connection->engine->options;

    connection->remote = *peer;
    connection->mtu = smaller_known(connection->local.mtu, peer->mtu);
    connection->max_message = smaller_known(options->max_message, peer->max_message);
    /* Too many reads in flight fail a connection, so an unknown peer gets one. */
    connection->max_rd_atomic = FVI_MIN(options->max_rd_atomic, FVI_MAX(peer->max_rd_atomic, 1));

    attr->path_mtu = fvi_mtu_code(connection->mtu);
    attr->max_rd_atomic = (uint8_t)connection->max_rd_atomic;
    attr->max_dest_rd_atomic = (uint8_t)options->max_rd_atomic;
    attr->min_rnr_timer = (uint8_t)options->min_rnr_timer;
    attr->timeout = (uint8_t)options->ack_timeout;
    attr->retry_cnt = (uint8_t)options->retry_cnt;
    attr->rnr_retry = (uint8_t)options->rnr_retry;
}

static int move_to_rts(fv_connection *connection, fv_qp_attr *attr)
{
    attr->qp_state = FV_QPS_RTR;
    int code = fv_modify_qp(connection->qp, attr,
                            FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN |
                                FV_QP_RQ_PSN | FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER);

    if (code)
        return code;
    attr->qp_state = FV_QPS_RTS;
    code = fv_modify_qp(connection->qp, attr,
                        FV_QP_STATE | FV_QP_SQ_PSN | FV_QP_MAX_QP_RD_ATOMIC | FV_QP_TIMEOUT |
                            FV_QP_RETRY_CNT | FV_QP_RNR_RETRY);
    /* Half connected, it can take no other peer. */
    if (code)
        fvi_connection_fail(connection, code);
    return code;
}

int fvi_queue_pair_connect(fv_connection *connection, const fv_endpoint *peer)
{
    fv_qp_attr attr = {
        .dest_qp_num = peer->qp_num,
        .rq_psn = peer->psn,
        .sq_psn = connection->local.psn,
    };
    int code = fvi_endpoint_check(peer, EINVAL, "connect to");

    if (!code)
        code = fvi_port_path(&connection->engine->device->port, peer, &attr.ah_attr);
    if (code)
        return code;
    fvi_queue_pair_agree(connection, peer, &attr);
    code = move_to_rts(connection, &attr);
    if (code)
        connection->remote = (fv_endpoint){0};
    return code;
}

void fvi_connection_establish(fv_connection *connection)
{
    fvi_engine *engine = connection->engine;
    int64_t keepalive_ns = engine->options.keepalive_ns;

    if (fvi_has_ended(connection) || !fvi_list_is_empty(&connection->faulted))
        return;
    connection->state = FV_CONNECTION_CONNECTED;
    connection->established = connection->pumps = true;
    connection->accepts_posts = !connection->closing;
    if (keepalive_ns && connection->remote.flags & FV_ENDPOINT_ACCEPTS_PROBES) {
        int code = fvi_timer_start(engine->device, &connection->timer,
                                   fvi_deadline(fvi_now(), keepalive_ns));

        if (code)
            fvi_connection_fail(connection, code);
    }
    fvi_pump(connection);
    fvi_engine_notify(engine);
}

static void name_peer(fv_connection *connection)
{
    const fv_endpoint *peer = &connection->remote;

    if (peer->lid)
        snprintf(connection->peer, sizeof(connection->peer), "peer LID %u QP %#x", peer->lid,
                 peer->qp_num);
    else
        snprintf(connection->peer, sizeof(connection->peer), "peer %.64s QP %#x",
                 fvi_gid_text(&peer->gid).text, peer->qp_num);
}

int fv_connection_connect(fv_connection *connection, const fv_endpoint *peer)
{
    fvi_engine *engine = connection->engine;
    int code = fvi_engine_enter(engine);

    if (code)
        return code;
    code = fvi_connection_require_new(connection);
    if (!code)
        code = fvi_queue_pair_connect(connection, peer);
    if (!code) {
        name_peer(connection);
        fvi_connection_establish(connection);
    }
    fvi_engine_settle(engine);
    if (connection->state == FV_CONNECTION_FAILED)
        code = fvi_connection_report(connection);
    fvi_engine_leave(engine);
    return code;
}
