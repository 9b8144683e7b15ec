#include "setup/cm_listen.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "setup/cm.h"
#include "setup/host.h"

typedef struct cm_acceptor {
    fvi_acceptor acceptor;
    fvi_cm_id cm;
    fvi_server *server;
    bool is_local; /* it was asked for loopback, so it serves this machine alone */
} cm_acceptor;

static void serve(const cm_acceptor *self, const fvi_cm_event *request)
{
    fvi_server *server = self->server;
    fv_connection *connection;
    fvi_address client;
    fvi_error error;

    memcpy(&client, fv_cm_get_peer_addr(request->id), sizeof(client));
    if ((self->is_local && !fvi_is_same_host(&client, &self->acceptor.address)) ||
        fvi_cm_check_port(&server->device->port, request->id, &error) ||
        server->admit(server, 0, &client, &connection, &error)) {
        fv_cm_reject(request->id, NULL, 0);
        fv_cm_destroy_id(request->id);
        return;
    }
    fvi_cm_serve(server, connection, request);
}

static void on_request(fvi_watch *watch)
{
    cm_acceptor *self = FVI_CONTAINER_OF(watch, cm_acceptor, cm.watch);
    fvi_cm_event event;
    fvi_error error;

    if (!fvi_cm_id_take_event(&self->cm, &event, &error) &&
        event.kind == FV_CM_EVENT_CONNECT_REQUEST)
        serve(self, &event);
}

static void close_acceptor(fvi_acceptor *acceptor)
{
    cm_acceptor *self = FVI_CONTAINER_OF(acceptor, cm_acceptor, acceptor);
    fvi_service *service = &self->server->device->service;

    fvi_service_lock(service);
    fvi_watch_stop(service, &self->cm.watch);
    fvi_service_unlock(service);
    fvi_cm_id_close(&self->cm);
    free(self);
}

static int bind_and_listen(cm_acceptor *self, const fvi_address *address, fvi_error *error)
{
    fv_cm_id *id = self->cm.id;

    /* A wildcard is bound to no device. */
    if (fvi_cm_set_traffic_class(&self->cm, error) ||
        fvi_error_keep(error, fv_cm_bind_addr(id, address)) ||
        (fv_cm_id_verbs(id) && fvi_cm_check_port(&self->cm.device->port, id, error)) ||
        fvi_error_keep(error, fv_cm_listen(id, SOMAXCONN)))
        return fvi_error_set(error, -error->code, "cannot listen on %s by rdma_cm: %s",
                             fvi_address_text(address).text, error->text);
    memcpy(&self->acceptor.address, fv_cm_get_local_addr(id), sizeof(self->acceptor.address));
    return 0;
}

int fvi_cm_listen(fvi_server *server, const fvi_addresses *addresses, fvi_acceptor **acceptor,
                  fvi_error *error)
{
    fv_device *device = server->device;
    cm_acceptor *self = calloc(1, sizeof(*self));
    fvi_addresses wanted = *addresses;
    fvi_address own;

    if (!self)
        return fvi_error_set(error, ENOMEM, "cannot listen: out of memory");
    self->acceptor.close = close_acceptor;
    self->server = server;
    self->is_local = fvi_cm_replace_loopback(device, &wanted);

    int code = fvi_cm_id_open(&self->cm, device, on_request, error);

    if (!code)
        code = bind_and_listen(
            self, fvi_cm_choose(&wanted, fvi_port_address(&device->port, 0, &own) ? &own : NULL),
            error);
    if (!code) {
        fvi_service_lock(&device->service);
        code = fvi_watch_start(&device->service, &self->cm.watch, EPOLLIN, error);
        fvi_service_unlock(&device->service);
    }
    if (code)
        close_acceptor(&self->acceptor);
    else
        *acceptor = &self->acceptor;
    return code;
}
