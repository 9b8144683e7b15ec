/* Handing an event to the program, with the work that librdmacm does at that moment. */
#include <stdlib.h>

#include "native/refusal.h"
#include "soft/cm/calls.h"
#include "soft/verbs/verbs.h"

enum { DEFAULT_PKEY = 0xffff, EXACTLY = 2, RATE_100_GBPS = 16, PACKET_LIFE_TIME = 16 };

void fvi_soft_cm_show_addresses(soft_cm_id *id)
{
    fv_cm_id *native = &id->native;

    memcpy(&native->route.src_storage, &id->binding.address, sizeof(fvi_address));
    memcpy(&native->route.dst_storage, &id->peer_address, sizeof(fvi_address));
    if (native->verbs || fvi_soft_is_wildcard(&id->binding.address))
        return;
    native->verbs = id->device.context;
    native->pd = id->device.pd;
    native->port_num = SOFT_CM_PORT;
    native->route.ibaddr = (fv_cm_ib_addr){.sgid = id->device.gid, .dgid = id->device.gid};
}

static void show_route(soft_cm_id *id)
{
    id->path = (fvi_sa_path_rec){.dgid = id->device.gid,
                                 .sgid = id->device.gid,
                                 .hop_limit = SOFT_CM_HOP_LIMIT,
                                 .traffic_class = id->traffic_class,
                                 .reversible = 1,
                                 .numb_path = 1,
                                 .pkey = DEFAULT_PKEY,
                                 .mtu_selector = EXACTLY,
                                 .mtu = FV_MTU_4096,
                                 .rate_selector = EXACTLY,
                                 .rate = RATE_100_GBPS,
                                 .packet_life_time_selector = EXACTLY,
                                 .packet_life_time = PACKET_LIFE_TIME};
    id->native.route.path_rec = &id->path;
    id->native.route.num_paths = 1;
}

static void show(soft_cm_id *id, uint32_t type)
{
    fvi_soft_cm_lock();
    fvi_soft_cm_show_addresses(id);
    if (type != FV_CM_EVENT_ADDR_RESOLVED)
        show_route(id);
    fvi_soft_cm_unlock();
}

static void fail_event(fv_cm_event *event, uint32_t type, int error)
{
    fvi_take_refusal(); /* the call succeeds, so this is not its reason */
    event->event = type;
    event->status = -error;
}

/* An identifier that has a QP finishes connecting by itself. */
static void take_response(fv_cm_event *event)
{
    soft_cm_id *id = (soft_cm_id *)event->id;
    int error = fvi_soft_cm_connect_qp(event->id, FV_CM_MAX_RESP_RES, FV_CM_MAX_INIT_DEPTH);

    fvi_soft_cm_lock();
    if (!error)
        error = fvi_soft_cm_send_ready(id);
    fvi_soft_cm_unlock();
    event->event = FV_CM_EVENT_ESTABLISHED;
    if (error) {
        fvi_soft_cm_stop_qp(event->id);
        fail_event(event, FV_CM_EVENT_CONNECT_ERROR, error);
    }
}

static void attach(fv_cm_event *event)
{
    int error = fvi_soft_attach_mcast(event->id->qp, &event->param.ud.ah_attr.grh.dgid, 0);

    if (error)
        fail_event(event, FV_CM_EVENT_MULTICAST_ERROR, error);
}

static void prepare(soft_cm_event *taken)
{
    fv_cm_event *event = &taken->native;

    switch (event->event) {
    case FV_CM_EVENT_CONNECT_REQUEST:
        event->id->context = event->listen_id->context;
        show((soft_cm_id *)event->id, event->event);
        /* If this fails, the request shares its listener's channel. */
        if (taken->owner->is_synchronous && fvi_soft_cm_migrate_id(event->id, NULL))
            fvi_take_refusal();
        break;
    case FV_CM_EVENT_ADDR_RESOLVED:
    case FV_CM_EVENT_ROUTE_RESOLVED:
        show((soft_cm_id *)event->id, event->event);
        break;
    case FV_CM_EVENT_CONNECT_RESPONSE:
        if (event->id->qp)
            take_response(event);
        break;
    case FV_CM_EVENT_REJECTED:
        if (fvi_soft_cm_stop_qp(event->id))
            fvi_take_refusal();
        break;
    case FV_CM_EVENT_MULTICAST_JOIN:
        if (event->id->qp && taken->attaches)
            attach(event);
        break;
    default:
        break;
    }
}

int fvi_soft_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event)
{
    soft_cm_event *taken = NULL;
    int error = event ? fvi_soft_cm_take_event((soft_cm_channel *)channel, &taken) : EINVAL;

    if (error)
        return soft_cm_result(error);
    prepare(taken);
    *event = &taken->native;
    return 0;
}

int fvi_soft_cm_complete(fv_cm_id *id, int error)
{
    if (error || !((soft_cm_id *)id)->is_synchronous)
        return soft_cm_result(error);
    fvi_soft_cm_release_event(id);
    if (fvi_soft_cm_get_cm_event(id->channel, &id->event))
        return -1;
    if (id->event->event == FV_CM_EVENT_REJECTED)
        return soft_cm_result(ECONNREFUSED);
    return soft_cm_result(abs(id->event->status));
}
