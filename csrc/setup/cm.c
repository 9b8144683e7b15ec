#include "setup/cm.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "connection/peer.h"
#include "connection/queue_pair.h"
#include "endpoint/formats.h"
#include "setup/greeting.h"
#include "setup/host.h"

#define RESOLVE_MS     5000
#define CALL_AGAIN     UINT32_MAX /* in place of an event */
#define REJECT_NO_PORT 8          /* InfiniBand's "invalid service ID" */

/* While it connects, the service thread takes each event, and a worker acts on it. */
typedef struct cm_link {
    fvi_link link;
    fvi_cm_id cm;
    fv_connection *connection;
    fvi_server *server; /* NULL on a client */
    fvi_cm_event event;
    fvi_job step, disconnect;
    fvi_address source, target; /* a client's; the first may be none */
    fvi_redial redial;
    fvi_timer pause;
    bool has_mailbox; /* the peer */
    bool is_open, is_destroyed;
    bool has_hung_up; /* under the engine's lock */
} cm_link;

/* ---- The steps, on a worker ---- */

static int move_for(fv_cm_id *id, uint32_t state, fv_qp_attr *attr, uint32_t *mask)
{
    *attr = (fv_qp_attr){.qp_state = state};
    return fv_cm_init_qp_attr(id, attr, mask);
}

static void meet_iwarp_peer(cm_link *self)
{
    const fvi_cm_event *event = &self->event;
    fv_endpoint peer = event->endpoint;

    if (!peer.flags)
        peer.max_rd_atomic = event->max_rd_atomic;
    fvi_queue_pair_agree(self->connection, &peer);
    self->has_mailbox = event->has_mailbox;
    if (self->has_mailbox)
        fvi_mailbox_connect(self->connection->mailbox, &event->mailbox, self->server != NULL);
}

/* rdma_cm takes the partition of the IPoIB interface whose address is used. */
static int check_partition(const fvi_port *port, uint16_t index, fvi_error *error)
{
    const uint16_t name = 0x7fff;
    uint16_t pkey;

    if (!port->pkey)
        return 0;
    if (fvi_error_keep(error, fv_query_pkey(port->context, port->number, index, &pkey)))
        return error->code;
    if (!((be16toh(pkey) ^ port->pkey) & name))
        return 0;
    return fvi_error_set(error, EINVAL,
                         "pkey is 0x%04x, but rdma_cm has chosen the partition 0x%04x; use the "
                         "address of an IPoIB interface in the right one",
                         port->pkey, be16toh(pkey));
}

/* rdma_cm knows the path and the packet numbers. Needs qp_lock. */
static int connect_queue_pair(cm_link *self, fvi_error *error)
{
    fv_connection *connection = self->connection;
    fv_endpoint peer = self->event.endpoint;
    fvi_qp_moves moves;

    if (self->cm.device->card.is_iwarp) {
        meet_iwarp_peer(self);
        return 0;
    }

    int code = move_for(self->cm.id, FV_QPS_INIT, &moves.init, &moves.init_mask);

    if (!code)
        code = move_for(self->cm.id, FV_QPS_RTR, &moves.rtr, &moves.rtr_mask);
    if (!code)
        code = move_for(self->cm.id, FV_QPS_RTS, &moves.rts, &moves.rts_mask);
    if (code)
        return fvi_error_keep(error, code);
    if (check_partition(&self->cm.device->port, moves.init.pkey_index, error))
        return error->code;

    uint32_t route_mtu = fvi_mtu_bytes(moves.rtr.path_mtu);

    if (!peer.mtu && connection->local.mtu < route_mtu)
        return fvi_error_set(error, EINVAL,
                             "mtu is %u, but a peer that is not flatverbs uses the route's, %u",
                             connection->local.mtu, route_mtu);
    peer.mtu = FVI_MIN(peer.mtu ? peer.mtu : UINT32_MAX, route_mtu);
    peer.qp_num = moves.rtr.dest_qp_num;
    peer.lid = moves.rtr.ah_attr.dlid;
    peer.gid = moves.rtr.ah_attr.grh.dgid;
    peer.psn = moves.rtr.rq_psn;
    peer.max_rd_atomic = moves.rts.max_rd_atomic;
    fvi_engine_lock(fvi_engine_of(connection));
    connection->local.psn = moves.rts.sq_psn;
    fvi_engine_unlock(fvi_engine_of(connection));
    return fvi_queue_pair_connect(connection, &peer, &moves, error);
}

/* Asks for a connection or, on a server, accepts one. */
static int offer(const cm_link *self, fvi_error *error)
{
    const fv_connection *connection = self->connection;
    const fv_connection_options *options = &connection->options;
    uint8_t bytes[FV_ENDPOINT_SIZE + FVI_TRAILER_SIZE];
    fv_cm_conn_param param = {
        .private_data = bytes,
        .private_data_len = connection->mailbox ? sizeof(bytes) : FV_ENDPOINT_SIZE,
        .responder_resources = (uint8_t)options->max_rd_atomic,
        .initiator_depth = (uint8_t)connection->max_rd_atomic,
        .retry_count = (uint8_t)options->retry_cnt,
        .rnr_retry_count = (uint8_t)options->rnr_retry,
        .qp_num = connection->local.qp_num,
    };
    int code = fv_endpoint_to_bytes(&connection->local, FV_FORMAT_NATIVE, bytes, sizeof(bytes));

    if (connection->mailbox) {
        const fvi_mailbox_address mailbox = fvi_mailbox_address_of(connection->mailbox);

        fvi_trailer_write(&mailbox, bytes + FV_ENDPOINT_SIZE);
    }
    if (code >= 0)
        code = (self->server ? fv_cm_accept : fv_cm_connect)(self->cm.id, &param);
    if (code == -ECONNREFUSED)
        return fvi_error_set(error, ECONNREFUSED, "%s; nothing listens there", fv_last_error());
    return fvi_error_keep(error, code);
}

static int resolve_address(const cm_link *self, fvi_error *error)
{
    const fvi_address *source = self->source.any.sa_family ? &self->source : NULL;

    return fvi_error_keep(error,
                          fv_cm_resolve_addr(self->cm.id, source, &self->target, RESOLVE_MS));
}

/* An identifier is good for one call. */
static int call_again(cm_link *self, fvi_error *error)
{
    fv_cm_destroy_id(self->cm.id);
    self->cm.id = NULL;

    int code =
        fvi_error_keep(error, fv_cm_create_id(self->cm.channel, NULL, FV_CM_PS_TCP, &self->cm.id));

    return code ? code : resolve_address(self, error);
}

static int resolve_route(const cm_link *self, fvi_error *error)
{
    if (fvi_cm_check_port(&self->cm.device->port, self->cm.id, error) ||
        fvi_cm_set_traffic_class(&self->cm, error))
        return error->code;
    return fvi_error_keep(error, fv_cm_resolve_route(self->cm.id, RESOLVE_MS));
}

static bool finds_no_way(uint32_t kind)
{
    return kind == FV_CM_EVENT_ADDR_ERROR || kind == FV_CM_EVENT_ROUTE_ERROR ||
           kind == FV_CM_EVENT_UNREACHABLE;
}

/* Of a step that has failed. iWARP may find out in the very call that asks for a connection. */
static bool finds_nobody(const fvi_cm_event *event)
{
    return finds_no_way(event->kind) || event->kind == FV_CM_EVENT_ROUTE_RESOLVED ||
           (event->kind == FV_CM_EVENT_REJECTED && !event->refusal_size);
}

static int fail_by(const fvi_cm_event *event, fvi_error *error)
{
    if (event->refusal_size)
        return fvi_error_keep(error, fvi_refusal_read(event->refusal, event->refusal_size));
    /* iWARP gives an errno in place of a reason, and the same one for all. */
    if (event->kind == FV_CM_EVENT_REJECTED && event->status < 0)
        return fvi_error_set(error, ECONNREFUSED,
                             "rdma_cm was rejected: nothing listens there, or the peer is short of "
                             "resources or has too many clients waiting");
    if (event->kind == FV_CM_EVENT_REJECTED)
        return fvi_error_set(error, ECONNREFUSED, "rdma_cm was rejected (reason %d): %s",
                             event->status,
                             event->status == REJECT_NO_PORT
                                 ? "nothing listens there"
                                 : "the peer listens on another port of its, is short of "
                                   "resources, or has too many clients waiting");
    return fvi_error_set(
        error, EHOSTUNREACH, "rdma_cm reported %s (status %d)%s", fv_cm_event_str(event->kind),
        event->status,
        finds_no_way(event->kind) ? "; the address must be one of the peer's RDMA port" : "");
}

/* Returns 0 to wait for more, 1 when the connection is made, -EAGAIN to be called again, or a
 * failure. */
static int act(cm_link *self, fvi_error *error)
{
    if (!self->connection->qp && self->event.kind != FV_CM_EVENT_CONNECT_REQUEST)
        return fvi_error_set(error, EBADF, "the connection has ended");
    switch (self->event.kind) {
    case CALL_AGAIN:
        return call_again(self, error);
    case FV_CM_EVENT_ADDR_RESOLVED:
        return resolve_route(self, error);
    case FV_CM_EVENT_ROUTE_RESOLVED:
        return offer(self, error);
    case FV_CM_EVENT_CONNECT_REQUEST:
        if (fvi_queue_pair_create(self->connection, !self->server->has_accept, error)) {
            fvi_cm_refuse(self->cm.id, error);
            return error->code;
        }
        return connect_queue_pair(self, error) ? error->code : offer(self, error);
    case FV_CM_EVENT_CONNECT_RESPONSE:
        if (connect_queue_pair(self, error) || fvi_error_keep(error, fv_cm_establish(self->cm.id)))
            return error->code;
        return 1;
    case FV_CM_EVENT_ESTABLISHED:
        /* An iWARP caller gets no response before it. */
        if (!self->server && self->connection->mailbox)
            meet_iwarp_peer(self);
        return 1;
    default:
        return fail_by(&self->event, error);
    }
}

static void after_step(cm_link *self, int result, fvi_error *error)
{
    const fvi_terms terms = {
        .tells_end = true,
        .hides_accept = !self->server && !self->has_mailbox,
        .has_mailbox = self->has_mailbox,
    };

    if (result >= 0 && fvi_watch_start(&self->cm.device->service, &self->cm.watch, EPOLLIN, error))
        result = error->code;
    self->is_open = result > 0;
    if (result > 0) {
        fvi_address local, peer;

        memcpy(&local, fv_cm_get_local_addr(self->cm.id), sizeof(local));
        memcpy(&peer, fv_cm_get_peer_addr(self->cm.id), sizeof(peer));
        fvi_setup_note_addresses(self->connection, &local, &peer);
        fvi_setup_succeed(self->connection, self->server, &terms);
    } else if (result && (!finds_nobody(&self->event) ||
                          !fvi_redial_later(&self->redial, result, &self->cm.device->service,
                                            &self->pause))) {
        fvi_setup_fail(self->connection, self->server, error);
    }
}

static void run_step(fvi_job *job)
{
    cm_link *self = FVI_CONTAINER_OF(job, cm_link, step);
    fvi_error error = {0};

    pthread_mutex_lock(&self->connection->qp_lock);
    int result = act(self, &error);
    pthread_mutex_unlock(&self->connection->qp_lock);

    fvi_service_lock(&self->cm.device->service);
    if (!self->is_destroyed && result == -EAGAIN && self->connection->unresolved)
        fvi_job_submit(&self->cm.device->workers, job);
    else if (!self->is_destroyed)
        after_step(self, result, &error);
    fvi_service_unlock(&self->cm.device->service);
}

/* ---- The link ---- */

static void on_event(fvi_watch *watch)
{
    cm_link *self = FVI_CONTAINER_OF(watch, cm_link, cm.watch);
    fv_device *device = self->cm.device;
    fvi_error error;
    int code = fvi_cm_id_take_event(&self->cm, &self->event, &error);

    if (code == -EAGAIN || (!code && self->event.kind == FV_CM_EVENT_ADDR_CHANGE))
        return;
    fvi_watch_stop(&device->service, watch);
    if (self->is_open) {
        fvi_engine_lock(fvi_engine_of(self->connection));
        fvi_peer_hangs_up(self->connection,
                          self->has_mailbox ? FV_PEER_END_ABRUPT : FV_PEER_END_UNKNOWN);
        fvi_engine_unlock(fvi_engine_of(self->connection));
    } else if (code) {
        after_step(self, code, &error);
    } else {
        fvi_job_submit(&device->workers, &self->step);
    }
}

static void on_paused(fvi_timer *timer)
{
    cm_link *self = FVI_CONTAINER_OF(timer, cm_link, pause);

    self->event.kind = CALL_AGAIN;
    fvi_job_submit(&self->cm.device->workers, &self->step);
}

static void run_disconnect(fvi_job *job)
{
    fv_cm_disconnect(FVI_CONTAINER_OF(job, cm_link, disconnect)->cm.id);
}

static void hang_up(fvi_link *link)
{
    cm_link *self = FVI_CONTAINER_OF(link, cm_link, link);

    /* Before that, destroying the identifier tells the peer. */
    if (self->connection->was_open && !self->has_hung_up)
        fvi_job_submit(&self->cm.device->workers, &self->disconnect);
    self->has_hung_up = self->connection->was_open;
}

static void say(fvi_link *link, fvi_signal signal, uint64_t value)
{
    (void)value;
    if (signal == FVI_GOODBYE)
        hang_up(link);
}

static void destroy(fvi_link *link)
{
    cm_link *self = FVI_CONTAINER_OF(link, cm_link, link);
    fv_device *device = self->cm.device;

    fvi_service_lock(&device->service);
    self->is_destroyed = true;
    fvi_timer_stop(&device->service, &self->pause);
    fvi_watch_stop(&device->service, &self->cm.watch);
    fvi_service_unlock(&device->service);
    fvi_job_cancel(&device->workers, &self->step);
    fvi_job_cancel(&device->workers, &self->disconnect);
    fvi_cm_id_close(&self->cm);
    free(self);
}

/* Takes over `id`, unless that is NULL, even if it fails. */
static cm_link *make_link(fv_connection *connection, fvi_server *server, fv_cm_id *id,
                          fvi_error *error)
{
    cm_link *self = calloc(1, sizeof(*self));

    if (!self) {
        fvi_error_set(error, ENOMEM, "cannot use rdma_cm: out of memory");
        if (id) {
            fvi_cm_refuse(id, error);
            fv_cm_destroy_id(id);
        }
        return NULL;
    }
    self->link = (fvi_link){say, hang_up, destroy};
    self->connection = connection;
    self->server = server;
    self->cm.id = id;
    self->pause.on_due = on_paused;
    fvi_job_init(&self->step, run_step);
    fvi_job_init(&self->disconnect, run_disconnect);
    if (!fvi_cm_id_open(&self->cm, fvi_device_of(connection), on_event, error) &&
        !fvi_setup_begin(connection, &self->link, error))
        return self;
    if (id)
        fvi_cm_refuse(id, error);
    fvi_cm_id_close(&self->cm);
    free(self);
    return NULL;
}

bool fvi_cm_replace_loopback(const fv_device *device, fvi_addresses *addresses)
{
    bool replaces =
        !device->card.has_no_address && fvi_is_loopback(addresses->each) &&
        fvi_port_address(&device->port, fvi_address_port(addresses->each), addresses->each);

    if (replaces)
        addresses->count = 1;
    return replaces;
}

int fvi_cm_dial(fv_connection *connection, const fvi_addresses *addresses, int64_t retry_until,
                fvi_error *error)
{
    fvi_address own;
    const fvi_address *source =
        fvi_port_address(&fvi_device_of(connection)->port, 0, &own) ? &own : NULL;
    const fvi_address *target = fvi_cm_choose(addresses, source);
    cm_link *self = make_link(connection, NULL, NULL, error);

    if (!self)
        return error->code;
    fvi_setup_name_peer(connection, target);
    /* Our own address as the source keeps the route on our port when several would do. */
    if (source && source->any.sa_family == target->any.sa_family)
        self->source = *source;
    self->target = *target;
    self->redial.until = retry_until;
    after_step(self, resolve_address(self, error), error);
    return 0;
}

void fvi_cm_serve(fvi_server *server, fv_connection *connection, const fvi_cm_event *request)
{
    fvi_error error;
    cm_link *link = make_link(connection, server, request->id, &error);

    if (!link) {
        server->on_trouble(server, &error);
        fvi_setup_fail(connection, server, &error);
        return;
    }
    link->event = *request;
    fvi_job_submit(&server->device->workers, &link->step);
}
