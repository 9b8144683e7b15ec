/* Setting connections up through rdma_cm. It has its own context, so we bring our queue pair and
 * move it through its states ourselves. Our endpoint rides as private data, for its limits; a peer
 * that sends none is served too. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include <flatverbs/cm.h>

#include "base/descriptor.h"
#include "connection/setup.h"
#include "endpoint/formats.h"

#define RESOLVE_MS     5000
#define REJECT_NO_PORT 8 /* InfiniBand's "invalid service ID" */

/* An identifier with a channel of its own. */
typedef struct handle {
    fv_device *device;
    fv_cm_event_channel *channel;
    fv_cm_id *id;
    fvi_watch watch;
} handle;

/* What we keep of an event, which must be acknowledged before its identifier can move or go. */
typedef struct news {
    uint32_t kind;
    int status;
    fv_cm_id *id;
    fv_endpoint endpoint; /* zero unless the peer sent one */
} news;

typedef struct cm_link {
    fvi_link link;
    handle handle;
    fv_connection *connection;
    fvi_host *host; /* NULL on a client */
    bool open, hung_up;
} cm_link;

typedef struct cm_acceptor {
    fvi_acceptor acceptor;
    handle handle;
    fvi_host *host;
} cm_acceptor;

static void close_handle(handle *self)
{
    fvi_watch_stop(self->device, &self->watch);
    if (self->id)
        fv_cm_destroy_id(self->id);
    if (self->channel)
        fv_cm_destroy_event_channel(self->channel);
}

/* Makes a new identifier, unless there is one to take over. Close it even after a failure. */
static int open_handle(handle *self, fv_device *device, void (*on_ready)(fvi_watch *))
{
    self->device = device;
    if (device->port.link == FV_ENDPOINT_SOFT)
        return fvi_fail(EOPNOTSUPP, "%s has no rdma_cm; set the connection up by TCP",
                        device->port.name);

    int code = fv_cm_create_event_channel(&self->channel);

    if (!code)
        code = self->id ? fv_cm_migrate_id(self->id, self->channel)
                        : fv_cm_create_id(self->channel, NULL, FV_CM_PS_TCP, &self->id);
    if (code)
        return code;
    self->watch = (fvi_watch){.on_ready = on_ready, .fd = fv_cm_event_channel_fd(self->channel)};
    fvi_set_nonblocking(self->watch.fd);
    return fvi_watch_start(device, &self->watch, EPOLLIN);
}

static int take_news(const handle *self, news *out)
{
    fv_cm_event *event;
    int code = fv_cm_get_cm_event(self->channel, &event);

    if (code)
        return code;

    const fv_cm_conn_param *param = &event->param.conn;

    *out = (news){.kind = event->event, .status = event->status, .id = event->id};
    if (!param->private_data || param->private_data_len < FV_ENDPOINT_SIZE ||
        fv_endpoint_from_bytes(param->private_data, FV_ENDPOINT_SIZE, FV_FORMAT_NATIVE,
                               &out->endpoint))
        out->endpoint = (fv_endpoint){0};
    fv_cm_ack_cm_event(event);
    return 0;
}

/* rdma_cm picks the device by the IP route, but our queue pair and regions are on one port. */
static int check_port(const fvi_port *port, const fv_cm_id *id)
{
    const char *name = fv_get_device_name(fv_context_device(fv_cm_id_verbs(id)));
    uint8_t number = fv_cm_id_port_num(id);

    if (strcmp(name, port->name) == 0 && number == port->number)
        return 0;
    return fvi_fail(ENETUNREACH,
                    "rdma_cm puts that address on %s:%u, but the open device is %s:%u; open the "
                    "other, or use an address of this port",
                    name, number, port->name, port->number);
}

/* ---- The queue pair ---- */

static int attributes_for(fv_cm_id *id, uint32_t state, fv_qp_attr *attr, uint32_t *mask)
{
    *attr = (fv_qp_attr){.qp_state = state};
    return fv_cm_init_qp_attr(id, attr, mask);
}

/* rdma_cm knows the path and the packet numbers. The rest is ours: its min_rnr_timer is 0, which
 * stalls a send for 655 ms. */
static int connect_queue_pair(fv_connection *connection, fv_cm_id *id, fv_endpoint peer)
{
    fv_qp_attr init, rtr, rts, ours = {0};
    uint32_t init_mask, rtr_mask, rts_mask;
    int code = attributes_for(id, FV_QPS_INIT, &init, &init_mask);

    if (!code)
        code = attributes_for(id, FV_QPS_RTR, &rtr, &rtr_mask);
    if (!code)
        code = attributes_for(id, FV_QPS_RTS, &rts, &rts_mask);
    if (code)
        return code;
    if (!peer.mtu && connection->local.mtu < fvi_mtu_bytes(rtr.path_mtu))
        return fvi_fail(EINVAL, "mtu is %u, but a peer that is not flatverbs uses the route's, %u",
                        connection->local.mtu, fvi_mtu_bytes(rtr.path_mtu));
    peer.mtu = FVI_MIN(peer.mtu ? peer.mtu : UINT32_MAX, fvi_mtu_bytes(rtr.path_mtu));
    peer.qp_num = rtr.dest_qp_num;
    peer.lid = rtr.ah_attr.dlid;
    peer.gid = rtr.ah_attr.grh.dgid;
    peer.psn = rtr.rq_psn;
    peer.max_rd_atomic = rts.max_rd_atomic;
    fvi_queue_pair_agree(connection, &peer, &ours);
    connection->local.psn = rts.sq_psn;

    rtr.path_mtu = ours.path_mtu;
    rtr.max_dest_rd_atomic = ours.max_dest_rd_atomic;
    rtr.min_rnr_timer = ours.min_rnr_timer;
    rts.max_rd_atomic = ours.max_rd_atomic;
    rts.timeout = ours.timeout;
    rts.retry_cnt = ours.retry_cnt;
    rts.rnr_retry = ours.rnr_retry;
    code = fv_modify_qp(connection->qp, &init, init_mask & ~(uint32_t)FV_QP_ACCESS_FLAGS);
    if (!code)
        code = fv_modify_qp(connection->qp, &rtr, rtr_mask);
    return code ? code : fv_modify_qp(connection->qp, &rts, rts_mask);
}

static int connect_locked(const cm_link *self, const fv_endpoint *peer)
{
    fv_connection *connection = self->connection;

    fvi_lock_take(&connection->engine->lock);
    int code = fvi_has_ended(connection) ? fvi_connection_refuse(connection)
                                         : connect_queue_pair(connection, self->handle.id, *peer);
    fvi_lock_release(&connection->engine->lock);

    return code;
}

/* Asks for a connection or, on a server, accepts one. */
static int offer(const cm_link *self)
{
    const fv_connection *connection = self->connection;
    const fv_connection_options *options = &connection->engine->options;
    uint8_t bytes[FV_ENDPOINT_SIZE];
    fv_cm_conn_param param = {
        .private_data = bytes,
        .private_data_len = sizeof(bytes),
        .responder_resources = (uint8_t)options->max_rd_atomic,
        .initiator_depth = (uint8_t)connection->max_rd_atomic,
        .retry_count = (uint8_t)options->retry_cnt,
        .rnr_retry_count = (uint8_t)options->rnr_retry,
        .qp_num = connection->local.qp_num,
    };
    int code = fv_endpoint_to_bytes(&connection->local, FV_FORMAT_NATIVE, bytes, sizeof(bytes));

    if (code < 0)
        return code;
    return self->host ? fv_cm_accept(self->handle.id, &param)
                      : fv_cm_connect(self->handle.id, &param);
}

/* ---- One connection ---- */

static void hang_up(fvi_link *link)
{
    cm_link *self = FVI_CONTAINER_OF(link, cm_link, link);

    /* Before that the service thread owns the identifier, and destroying it tells the peer. */
    if (self->connection->established && !self->hung_up)
        fv_cm_disconnect(self->handle.id);
    self->hung_up = true;
}

static void destroy(fvi_link *link)
{
    cm_link *self = FVI_CONTAINER_OF(link, cm_link, link);

    close_handle(&self->handle);
    free(self);
}

static int fail_by(const news *event)
{
    if (event->kind == FV_CM_EVENT_REJECTED)
        return fvi_fail(ECONNREFUSED, "rdma_cm was rejected (reason %d): %s", event->status,
                        event->status == REJECT_NO_PORT
                            ? "nothing listens there"
                            : "the peer listens on another port of its, is short of resources, or "
                              "has too many clients waiting");
    return fvi_fail(EHOSTUNREACH,
                    "rdma_cm reported %s (status %d); the address must be one of the peer's RDMA "
                    "port, not loopback",
                    fv_cm_event_str(event->kind), event->status);
}

static int resolve_route(const cm_link *self)
{
    const fvi_port *port = &self->handle.device->port;
    int code = check_port(port, self->handle.id);

    if (!code && port->traffic_class)
        code = fv_cm_set_option(self->handle.id, FV_CM_OPTION_ID, FV_CM_OPTION_ID_TOS,
                                &port->traffic_class, sizeof(port->traffic_class));
    return code ? code : fv_cm_resolve_route(self->handle.id, RESOLVE_MS);
}

/* Returns 0 to wait for more, 1 when the connection is made, or a failure. */
static int step(const cm_link *self, const news *event)
{
    int code;

    switch (event->kind) {
    case FV_CM_EVENT_ADDR_RESOLVED:
        return resolve_route(self);
    case FV_CM_EVENT_ROUTE_RESOLVED:
        return offer(self);
    case FV_CM_EVENT_CONNECT_RESPONSE:
        code = connect_locked(self, &event->endpoint);
        if (!code)
            code = fv_cm_establish(self->handle.id);
        return code ? code : 1;
    case FV_CM_EVENT_ESTABLISHED:
        return 1;
    case FV_CM_EVENT_ADDR_CHANGE:
        return 0;
    default:
        return fail_by(event);
    }
}

static void after_step(cm_link *self, int result)
{
    if (!result)
        return;
    self->open = result > 0;
    if (!self->open)
        fvi_watch_stop(self->handle.device, &self->handle.watch);
    fvi_setup_end(self->connection, self->host, FVI_MIN(result, 0));
}

static void on_event(fvi_watch *watch)
{
    cm_link *self = FVI_CONTAINER_OF(watch, cm_link, handle.watch);
    news event;
    int code = take_news(&self->handle, &event);

    if (code == -EAGAIN)
        return;
    if (!self->open) {
        after_step(self, code ? code : step(self, &event));
    } else if (code || event.kind != FV_CM_EVENT_ADDR_CHANGE) {
        fvi_watch_stop(self->handle.device, watch);
        fvi_connection_lose_peer(self->connection);
    }
}

static int make_link(fv_connection *connection, fvi_host *host, fv_cm_id *id, cm_link **link)
{
    cm_link *self = calloc(1, sizeof(*self));

    if (!self) {
        if (id)
            fv_cm_destroy_id(id);
        return fvi_fail(ENOMEM, "cannot use rdma_cm: out of memory");
    }
    self->link = (fvi_link){hang_up, NULL, destroy};
    self->connection = connection;
    self->host = host;
    self->handle.id = id;

    int code = open_handle(&self->handle, connection->engine->device, on_event);

    if (!code)
        code = fvi_setup_begin(connection, &self->link);
    if (code)
        destroy(&self->link);
    else
        *link = self;
    return code;
}

/* The best of `addresses` for a port: one of its own address's family, if it has an address. */
static const fvi_address *choose(const fvi_addresses *addresses, const fvi_address *own)
{
    for (unsigned i = 0; own && i < addresses->count; i++)
        if (addresses->each[i].any.sa_family == own->any.sa_family)
            return &addresses->each[i];
    return addresses->each;
}

int fvi_cm_dial(fv_connection *connection, const fvi_addresses *addresses)
{
    fvi_address own;
    const fvi_address *source =
        fvi_address_of_port(&connection->engine->device->port, &own) ? &own : NULL;
    const fvi_address *target = choose(addresses, source);
    cm_link *self;
    int code = make_link(connection, NULL, NULL, &self);

    if (code)
        return code;
    fvi_setup_name_peer(connection, target);
    /* Our own address as the source keeps the route on our port when several would do. */
    if (source && source->any.sa_family != target->any.sa_family)
        source = NULL;
    after_step(self, fv_cm_resolve_addr(self->handle.id, source, target, RESOLVE_MS));
    return 0;
}

/* ---- Listening ---- */

static void serve(fvi_host *host, const news *request)
{
    fv_connection *connection;
    fvi_address client;
    cm_link *link;

    memcpy(&client, fv_cm_get_peer_addr(request->id), sizeof(client));

    int code = check_port(&host->device->port, request->id);

    if (!code)
        code = host->admit(host, 0, &client, &connection);
    if (code) {
        fv_cm_reject(request->id, NULL, 0);
        fv_cm_destroy_id(request->id);
        return;
    }
    code = make_link(connection, host, request->id, &link);
    if (code) {
        host->troubled(host, code);
        fvi_setup_end(connection, host, code);
        return;
    }
    code = connect_locked(link, &request->endpoint);
    after_step(link, code ? code : offer(link));
}

static void on_request(fvi_watch *watch)
{
    cm_acceptor *self = FVI_CONTAINER_OF(watch, cm_acceptor, handle.watch);
    news event;
    int code = take_news(&self->handle, &event);

    if (!code && event.kind == FV_CM_EVENT_CONNECT_REQUEST)
        serve(self->host, &event);
    else if (!code && event.kind == FV_CM_EVENT_DEVICE_REMOVAL)
        self->host->troubled(self->host, fvi_fail(ENODEV, "the listener's device was removed"));
}

static void close_acceptor(fvi_acceptor *acceptor)
{
    cm_acceptor *self = FVI_CONTAINER_OF(acceptor, cm_acceptor, acceptor);

    close_handle(&self->handle);
    free(self);
}

static int bind_and_listen(cm_acceptor *self, const fvi_address *address)
{
    fv_cm_id *id = self->handle.id;
    int code = fv_cm_bind_addr(id, address);

    /* A wildcard is bound to no device. */
    if (!code && fv_cm_id_verbs(id))
        code = check_port(&self->host->device->port, id);
    if (!code)
        code = fv_cm_listen(id, SOMAXCONN);
    if (code)
        return fvi_fail(-code, "cannot listen on %s by rdma_cm: %s", fvi_address_text(address).text,
                        fv_last_error());
    memcpy(&self->acceptor.address, fv_cm_get_local_addr(id), sizeof(self->acceptor.address));
    return 0;
}

int fvi_cm_listen(fvi_host *host, const fvi_addresses *addresses, fvi_acceptor **acceptor)
{
    cm_acceptor *self = calloc(1, sizeof(*self));
    fvi_address own;

    if (!self)
        return fvi_fail(ENOMEM, "cannot listen: out of memory");
    self->acceptor.close = close_acceptor;
    self->host = host;

    int code = open_handle(&self->handle, host->device, on_request);

    if (!code)
        code = bind_and_listen(
            self, choose(addresses, fvi_address_of_port(&host->device->port, &own) ? &own : NULL));
    if (code)
        close_acceptor(&self->acceptor);
    else
        *acceptor = &self->acceptor;
    return code;
}
