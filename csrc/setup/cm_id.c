#include "setup/cm_id.h"

#include <string.h>

#include "base/descriptor.h"
#include "setup/greeting.h"

int fvi_cm_id_open(fvi_cm_id *self, fv_device *device, void (*on_ready)(fvi_watch *watch),
                   fvi_error *error)
{
    self->device = device;

    int code = fv_cm_create_event_channel(&self->channel);

    if (!code)
        code = self->id ? fv_cm_migrate_id(self->id, self->channel)
                        : fv_cm_create_id(self->channel, NULL, FV_CM_PS_TCP, &self->id);
    if (code)
        return fvi_error_keep(error, code);
    self->watch = (fvi_watch){.on_ready = on_ready, .fd = fv_cm_event_channel_fd(self->channel)};
    fvi_set_nonblocking(self->watch.fd);
    fvi_unshared_start(&self->unshared, self->watch.fd, false);
    return 0;
}

void fvi_cm_id_close(fvi_cm_id *self)
{
    if (self->id)
        fv_cm_destroy_id(self->id);
    fvi_unshared_stop(&self->unshared);
    if (self->channel)
        fv_cm_destroy_event_channel(self->channel);
}

int fvi_cm_id_take_event(const fvi_cm_id *self, fvi_cm_event *event, fvi_error *error)
{
    fv_cm_event *taken;

    if (fvi_error_keep(error, fv_cm_get_cm_event(self->channel, &taken)))
        return error->code;

    const fv_cm_conn_param *param = &taken->param.conn;

    *event = (fvi_cm_event){.kind = taken->event, .status = taken->status, .id = taken->id};
    if (!param->private_data || param->private_data_len < FV_ENDPOINT_SIZE ||
        fv_endpoint_from_bytes(param->private_data, FV_ENDPOINT_SIZE, FV_FORMAT_NATIVE,
                               &event->endpoint))
        event->endpoint = (fv_endpoint){0};
    event->has_mailbox =
        event->endpoint.flags && param->private_data_len >= FV_ENDPOINT_SIZE + FVI_TRAILER_SIZE &&
        self->device->card.is_iwarp &&
        !fvi_trailer_read((const uint8_t *)param->private_data + FV_ENDPOINT_SIZE, &event->mailbox);
    event->max_rd_atomic = param->initiator_depth;
    if (event->kind == FV_CM_EVENT_REJECTED && param->private_data &&
        fvi_is_refusal(fvi_protocol_of(FV_SETUP_TCP), param->private_data,
                       param->private_data_len)) {
        /* InfiniBand pads it with zeros. */
        event->refusal_size = (uint8_t)strnlen(
            param->private_data, FVI_MIN(param->private_data_len, FVI_CM_REFUSAL_MAX));
        memcpy(event->refusal, param->private_data, event->refusal_size);
    }
    fv_cm_ack_cm_event(taken);
    if (event->kind == FV_CM_EVENT_DEVICE_REMOVAL)
        fvi_device_fail(self->device, "was removed");
    return 0;
}

void fvi_cm_refuse(fv_cm_id *id, const fvi_error *reason)
{
    const char *cause = reason->text;
    uint8_t bytes[FVI_REFUSAL_MAX];

    /* A message says what failed, then why, then what to do: the middle matters most. */
    for (const char *next; strcspn(cause, ";") > FVI_CM_REFUSAL_MAX / 2 &&
                           (next = strstr(cause, ": ")) && next < cause + strcspn(cause, ";");)
        cause = next + 2;

    size_t size = fvi_refusal_write(cause, bytes);

    fv_cm_reject(id, bytes, (uint8_t)FVI_MIN(size, FVI_CM_REFUSAL_MAX));
}

int fvi_cm_check_port(const fvi_port *port, const fv_cm_id *id, fvi_error *error)
{
    const char *name = fv_get_device_name(fv_context_device(fv_cm_id_verbs(id)));
    uint8_t number = fv_cm_id_port_num(id);

    if (strcmp(name, port->name) == 0 && number == port->number)
        return 0;
    return fvi_error_set(error, ENETUNREACH,
                         "rdma_cm puts that address on %s:%u, but the open device is %s:%u; open "
                         "the other, or use an address of this port",
                         name, number, port->name, port->number);
}

int fvi_cm_set_traffic_class(const fvi_cm_id *cm, fvi_error *error)
{
    const uint8_t *wanted = &cm->device->port.traffic_class;

    return *wanted ? fvi_error_keep(error,
                                    fv_cm_set_option(cm->id, FV_CM_OPTION_ID, FV_CM_OPTION_ID_TOS,
                                                     wanted, sizeof(*wanted)))
                   : 0;
}

const fvi_address *fvi_cm_choose(const fvi_addresses *addresses, const fvi_address *own)
{
    for (unsigned i = 0; own && i < addresses->count; i++)
        if (addresses->each[i].any.sa_family == own->any.sa_family)
            return &addresses->each[i];
    return addresses->each;
}
