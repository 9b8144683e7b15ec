/* Endpoints: synchronous identifiers that come with their queue pairs. */
#include <string.h>

#include "native/driver.h"
#include "soft/cm/calls.h"

enum { RESOLVE_MS = 2000 };

static int open_passive(soft_cm_id *id, const fv_cm_addrinfo *info, fv_pd *pd,
                        const fv_qp_init *init)
{
    if (fvi_soft_cm_bind_addr(&id->native, info->ai_src_addr))
        return -1;
    if (pd)
        id->native.pd = id->qp_pd = pd;
    if (init) {
        memcpy(&id->qp_init, init, FVI_QP_INIT_BASE_SIZE);
        id->qp_init.qp_type = id->native.qp_type;
        id->has_qp_init = true;
    }
    return 0;
}

static int open_active(fv_cm_id *id, const fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init)
{
    if (fvi_soft_cm_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_MS) ||
        fvi_soft_cm_resolve_route(id, RESOLVE_MS))
        return -1;
    if (!init)
        return 0;
    init->qp_type = id->qp_type;
    return fvi_soft_cm_create_qp(id, pd, init);
}

void fvi_soft_cm_destroy_ep(fv_cm_id *id)
{
    fvi_soft_cm_destroy_qp(id);
    fvi_soft_cm_destroy_srq(id);
    fvi_soft_cm_destroy_id(id);
}

static int fail_and_destroy(fv_cm_id *id)
{
    int error = errno;

    fvi_soft_cm_destroy_ep(id);
    return soft_cm_result(error);
}

int fvi_soft_cm_create_ep(fv_cm_id **id, fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init)
{
    uint32_t space = (uint32_t)info->ai_port_space, qp_type = (uint32_t)info->ai_qp_type;
    fv_cm_id *made = NULL;
    int error;

    if (!qp_type)
        qp_type = space == FV_CM_PS_UDP ? FV_QPT_UD : FV_QPT_RC;
    if ((error = fvi_soft_cm_make_id(NULL, space, qp_type, &made)))
        return soft_cm_result(error);
    if (info->ai_flags & FV_CM_RAI_PASSIVE ? open_passive((soft_cm_id *)made, info, pd, init)
                                           : open_active(made, info, pd, init))
        return fail_and_destroy(made);
    *id = made;
    return 0;
}

int fvi_soft_cm_get_request(fv_cm_id *handle, fv_cm_id **id)
{
    const soft_cm_id *listener = (soft_cm_id *)handle;
    fv_qp_init init = listener->qp_init;
    fv_cm_event *event;

    if (!listener->is_synchronous)
        return soft_cm_result(
            soft_fail(EINVAL, "the id has a channel, and its requests come there"));
    fvi_soft_cm_release_event(handle);
    if (fvi_soft_cm_get_cm_event(handle->channel, &event))
        return -1;
    if (event->event != FV_CM_EVENT_CONNECT_REQUEST) {
        handle->event = event;
        return soft_cm_result(soft_fail(EINVAL, "the id's event is no request"));
    }
    event->id->event = event;
    if (listener->has_qp_init && fvi_soft_cm_create_qp(event->id, listener->qp_pd, &init))
        return fail_and_destroy(event->id);
    *id = event->id;
    return 0;
}
