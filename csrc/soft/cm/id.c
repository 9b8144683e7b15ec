/* Making and destroying identifiers, and their options. */
#include <string.h>

#include "soft/cm/calls.h"
#include "soft/cm/service.h"

int fvi_soft_cm_make_id(fv_cm_event_channel *channel, uint32_t space, uint32_t qp_type,
                        fv_cm_id **made)
{
    fv_cm_event_channel *own = NULL;
    soft_cm_device device;
    soft_cm_id *id;
    int error;

    if (space != FV_CM_PS_TCP && space != FV_CM_PS_UDP && space != FV_CM_PS_IB &&
        space != FV_CM_PS_IPOIB)
        return soft_fail(EINVAL, "%#x is no port space", space);
    if (qp_type != FV_QPT_RC && qp_type != FV_QPT_UD)
        return soft_fail(EOPNOTSUPP, "soft0's rdma_cm has RC and UD, not QP type %u", qp_type);
    if ((error = fvi_soft_cm_start(&device)))
        return error;
    if (!channel && !(channel = own = fvi_soft_cm_create_event_channel()))
        return errno;
    if (fvi_soft_cm_enter(((soft_cm_channel *)channel)->generation))
        return ECHILD;
    if ((id = fvi_soft_cm_new_id(device, space, qp_type))) {
        id->native.channel = channel;
        id->is_synchronous = own;
        *made = &id->native;
    }
    fvi_soft_cm_unlock();
    if (!id && own)
        fvi_soft_cm_destroy_event_channel(own);
    return id ? 0 : soft_fail(ENOMEM, "there is no memory for an id");
}

int fvi_soft_cm_create_id(fv_cm_event_channel *channel, fv_cm_id **id, void *context, uint32_t ps)
{
    bool is_datagram = ps == FV_CM_PS_UDP || ps == FV_CM_PS_IPOIB;
    int error = fvi_soft_cm_make_id(channel, ps, is_datagram ? FV_QPT_UD : FV_QPT_RC, id);

    if (!error)
        (*id)->context = context;
    return soft_cm_result(error);
}

static void discard_requests(soft_cm_id *listener)
{
    FVI_LIST_FOR_EACH (node, &fvi_soft_cm.ids) {
        soft_cm_id *request = FVI_CONTAINER_OF(node, soft_cm_id, in_manager);

        if (request->listener == listener)
            fvi_soft_cm_discard(request);
    }
}

int fvi_soft_cm_destroy_id(fv_cm_id *handle)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fv_cm_event_channel *own = id->is_synchronous ? handle->channel : NULL;

    fvi_soft_cm_release_event(handle);
    if (fvi_soft_cm_enter(id->generation))
        return -1;
    fvi_soft_cm_abandon(id);
    if (id->waiting)
        discard_requests(id);
    fvi_soft_cm_await_acks(id);
    fvi_soft_cm_forget_groups(id);
    fvi_soft_cm_discard(id);
    fvi_soft_cm_unlock();
    if (own)
        fvi_soft_cm_destroy_event_channel(own);
    return 0;
}

static int set_option(soft_cm_id *id, int name, const void *value, size_t size)
{
    bool takes_byte = name == FV_CM_OPTION_ID_TOS || name == FV_CM_OPTION_ID_ACK_TIMEOUT;
    size_t expected = takes_byte ? sizeof(uint8_t) : sizeof(int);
    bool is_on;

    if (!value || size != expected)
        return soft_fail(EINVAL, "option %d takes %zu bytes, not %zu", name, expected, size);
    is_on = memcmp(value, &(int){0}, size) != 0;
    if (name == FV_CM_OPTION_ID_TOS) {
        id->traffic_class = *(const uint8_t *)value;
    } else if (name == FV_CM_OPTION_ID_ACK_TIMEOUT) {
        if (soft_is_datagram(id))
            return soft_fail(EINVAL, "datagrams have no ACK timeout");
        id->ack_timeout = *(const uint8_t *)value % 32;
    } else if (name == FV_CM_OPTION_ID_REUSEADDR) {
        if (id->state != SOFT_ID_IDLE && (!is_on || id->state == SOFT_ID_LISTENING))
            return fvi_soft_cm_out_of_order(id);
        if (id->state == SOFT_ID_IDLE)
            id->binding.is_shared = is_on;
    } else {
        if (id->state > SOFT_ID_BOUND)
            return fvi_soft_cm_out_of_order(id);
        id->binding.is_single_stack = is_on;
        id->has_afonly = true;
    }
    return 0;
}

int fvi_soft_cm_set_option(fv_cm_id *handle, int level, int name, const void *value, size_t size)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    int error;

    if (level != FV_CM_OPTION_ID || name < FV_CM_OPTION_ID_TOS ||
        name > FV_CM_OPTION_ID_ACK_TIMEOUT)
        return soft_cm_result(soft_fail(ENOSYS, "soft0 has no option %d at level %d", name, level));
    if (fvi_soft_cm_enter(id->generation))
        return -1;
    error = set_option(id, name, value, size);
    fvi_soft_cm_unlock();
    return soft_cm_result(error);
}
