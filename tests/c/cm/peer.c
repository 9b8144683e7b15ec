#include "peer.h"

#include <arpa/inet.h>

struct sockaddr_in ipv4(const char *host, uint16_t port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};

    assert_int_equal(inet_pton(AF_INET, host, &address.sin_addr), 1);
    return address;
}

fv_cm_event *await_event(const peer *self, uint32_t type)
{
    fv_cm_event *event;

    await_readable(fv_cm_event_channel_fd(self->channel));
    assert_ok(fv_cm_get_cm_event(self->channel, &event));
    assert_string_equal(fv_cm_event_str(event->event), fv_cm_event_str(type));
    return event;
}

void pass_event(const peer *self, uint32_t type)
{
    assert_ok(fv_cm_ack_cm_event(await_event(self, type)));
}

peer new_peer(uint32_t ps)
{
    peer self = {0};

    assert_ok(fv_cm_create_event_channel(&self.channel));
    assert_ok(fv_cm_create_id(self.channel, NULL, ps, &self.id));
    return self;
}

peer listening_peer(void)
{
    struct sockaddr_in address = ipv4(RXE0, 0);
    peer self = new_peer(FV_CM_PS_TCP);

    assert_ok(fv_cm_bind_addr(self.id, &address));
    assert_ok(fv_cm_listen(self.id, 4));
    return self;
}

peer resolved_peer(uint16_t port)
{
    struct sockaddr_in address = ipv4(RXE0, port);
    peer self = new_peer(FV_CM_PS_TCP);

    assert_ok(fv_cm_resolve_addr(self.id, NULL, &address, TIMEOUT_MS));
    pass_event(&self, FV_CM_EVENT_ADDR_RESOLVED);
    assert_ok(fv_cm_resolve_route(self.id, TIMEOUT_MS));
    pass_event(&self, FV_CM_EVENT_ROUTE_RESOLVED);
    return self;
}

uint16_t port_of(const peer *listener)
{
    return ntohs(fv_cm_get_src_port(listener->id));
}

peer adopt(fv_cm_event *request)
{
    peer self = {.id = request->id};

    assert_ok(fv_cm_ack_cm_event(request));
    assert_ok(fv_cm_create_event_channel(&self.channel));
    assert_ok(fv_cm_migrate_id(self.id, self.channel));
    return self;
}

fv_qp_init equip(peer *self, uint32_t qp_type)
{
    rig device = {.context = fv_cm_id_verbs(self->id)};

    assert_ok(fv_alloc_pd(device.context, &device.pd));
    self->pd = device.pd;
    make_side(&device, &self->end);
    return qp_init_for(&device, &self->end, qp_type);
}

void equip_with_qp(peer *self, uint32_t qp_type)
{
    fv_qp_init init = equip(self, qp_type);

    assert_ok(fv_cm_create_qp(self->id, self->pd, &init));
    self->end.qp = fv_cm_id_qp(self->id);
}

fv_cm_conn_param usual_param(void)
{
    return (fv_cm_conn_param){
        .responder_resources = 1, .initiator_depth = 1, .retry_count = 6, .rnr_retry_count = 7};
}

void send_bytes(const peer *self, size_t offset, uint32_t length)
{
    fv_sge sge = sge_of(&self->end, offset, length);
    fv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = FV_WR_SEND};

    assert_ok(fv_post_send(self->end.qp, &wr, NULL));
}

void close_peer(peer *self)
{
    if (fv_cm_id_qp(self->id))
        self->end.qp = NULL;
    fv_cm_destroy_qp(self->id);
    if (self->pd) {
        free_side(&self->end);
        assert_ok(fv_dealloc_pd(self->pd));
    }
    assert_ok(fv_cm_destroy_id(self->id));
    fv_cm_destroy_event_channel(self->channel);
}
