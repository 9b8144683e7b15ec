/* Ids: making them, giving them addresses and queue pairs, and ending them. */
#include <netdb.h>
#include <string.h>

#include "cm/call.h"
#include "verbs/events.h"
#include "verbs/qp.h"
#include "verbs/ranges.h"

int fv_cm_get_devices(fv_context ***list)
{
    int count = 0;

    *list = FVI_CM_MAKE(get_devices, &count);
    return *list ? count : fvi_cm_started(-1, "list devices");
}

void fv_cm_free_devices(fv_context **list)
{
    if (list)
        fvi_cm()->free_devices(list);
}

int fv_cm_create_id(fv_cm_event_channel *channel, void *context, uint32_t ps, fv_cm_id **id)
{
    *id = NULL;
    return fvi_cm_started(FVI_CM_CALL(create_id, channel, id, context, ps), "create an id");
}

int fv_cm_destroy_id(fv_cm_id *id)
{
    fvi_events_settle(id, FVI_ANY_EVENT_TYPE);
    return fvi_cm_done(NULL, FVI_CM_CALL(destroy_id, id), "destroy an id", NULL);
}

int fv_cm_migrate_id(fv_cm_id *id, fv_cm_event_channel *channel)
{
    fvi_events_settle(id, FVI_ANY_EVENT_TYPE);
    return fvi_cm_done(id, FVI_CM_CALL(migrate_id, id, channel), "change an id's channel", NULL);
}

int fv_cm_set_option(fv_cm_id *id, int level, int optname, const void *optval, size_t optlen)
{
    bool is_timeout = level == FV_CM_OPTION_ID && optname == FV_CM_OPTION_ID_ACK_TIMEOUT &&
                      optval && optlen == sizeof(uint8_t);
    bool fits = !is_timeout || fvi_fits("ACK_TIMEOUT", *(const uint8_t *)optval, FVI_TIMER_BITS);

    return fvi_cm_done(id,
                       fits ? FVI_CM_CALL(set_option, id, level, optname, optval, optlen) : EINVAL,
                       "set an option", NULL);
}

int fv_cm_bind_addr(fv_cm_id *id, const void *addr)
{
    return fvi_cm_done(id, FVI_CM_CALL(bind_addr, id, addr), "bind to", addr);
}

int fv_cm_resolve_addr(fv_cm_id *id, const void *src_addr, const void *dst_addr, int timeout_ms)
{
    return fvi_cm_done(id, FVI_CM_CALL(resolve_addr, id, src_addr, dst_addr, timeout_ms), "resolve",
                       dst_addr);
}

int fv_cm_resolve_route(fv_cm_id *id, int timeout_ms)
{
    return fvi_cm_done(id,
                       fvi_cm_has_device(id) ? FVI_CM_CALL(resolve_route, id, timeout_ms) : EINVAL,
                       "find a route to", fv_cm_get_peer_addr(id));
}

uint16_t fv_cm_get_src_port(fv_cm_id *id)
{
    return fvi_cm()->get_src_port(id);
}

uint16_t fv_cm_get_dst_port(fv_cm_id *id)
{
    return fvi_cm()->get_dst_port(id);
}

static int check_can_take(const fv_cm_id *id, const void *existing, const fv_pd *pd)
{
    if (!fvi_cm_has_device(id))
        return EINVAL;
    if (existing)
        return fvi_refuse(EINVAL, "the id has one already");
    if (pd && pd->context != id->verbs)
        return fvi_refuse(EINVAL, "the protection domain must be from fv_cm_id_verbs()");
    return 0;
}

int fv_cm_create_qp(fv_cm_id *id, fv_pd *pd, fv_qp_init *init)
{
    fv_qp_init asked = {0};

    memcpy(&asked, init, FVI_QP_INIT_BASE_SIZE);
    int result = check_can_take(id, id->qp, pd);

    if (!result)
        result = FVI_CM_CALL(create_qp, id, pd, init);
    return result ? fvi_create_qp_failed(id->verbs, result, &asked) : 0;
}

int fv_cm_create_qp_ex(fv_cm_id *id, fv_qp_init *init)
{
    if (!init->comp_mask)
        return fv_cm_create_qp(id, init->pd, init);
    const fv_qp_init asked = *init;
    int result = check_can_take(id, id->qp, init->comp_mask & FV_QP_INIT_ATTR_PD ? init->pd : NULL);

    if (!result)
        result = fvi_mask_is_known(init->comp_mask, FVI_KNOWN_QP_INIT_MASK)
                     ? FVI_CM_CALL(create_qp_ex, id, init)
                     : EINVAL;
    return result ? fvi_create_qp_failed(id->verbs, result, &asked) : 0;
}

/* An id has CQs only if librdmacm made them, and then they go with the queue pair. */
static void settle_queue_pair(const fv_cm_id *id)
{
    fvi_events_settle(id->qp, FVI_ANY_EVENT_TYPE);
    fvi_events_settle(id->send_cq, FVI_ANY_EVENT_TYPE);
    fvi_events_settle(id->recv_cq, FVI_ANY_EVENT_TYPE);
}

void fv_cm_destroy_qp(fv_cm_id *id)
{
    if (!id->qp)
        return;
    settle_queue_pair(id);
    fvi_cm()->destroy_qp(id);
}

int fv_cm_create_srq(fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *attr)
{
    int result = check_can_take(id, id->srq, pd);

    return fvi_done(id->verbs, result ? result : FVI_CM_CALL(create_srq, id, pd, attr),
                    "create a shared receive queue");
}

int fv_cm_create_srq_ex(fv_cm_id *id, fv_srq_init_attr_ex *attr)
{
    int result =
        check_can_take(id, id->srq, attr->comp_mask & FV_SRQ_INIT_ATTR_PD ? attr->pd : NULL);

    if (!result)
        result = fvi_mask_is_known(attr->comp_mask, 2 * FV_SRQ_INIT_ATTR_TM - 1)
                     ? FVI_CM_CALL(create_srq_ex, id, attr)
                     : EINVAL;
    return fvi_done(id->verbs, result, "create a shared receive queue");
}

void fv_cm_destroy_srq(fv_cm_id *id)
{
    if (!id->srq)
        return;
    fvi_events_settle(id->srq, FVI_ANY_EVENT_TYPE);
    fvi_events_settle(id->recv_cq, FVI_ANY_EVENT_TYPE);
    fvi_cm()->destroy_srq(id);
}

int fv_cm_init_qp_attr(fv_cm_id *id, fv_qp_attr *attr, uint32_t *attr_mask)
{
    uint32_t state = attr->qp_state;

    memset(attr, 0, sizeof(*attr));
    attr->qp_state = state;
    *attr_mask = 0;
    return fvi_cm_done(id, FVI_CM_CALL(init_qp_attr, id, attr, attr_mask),
                       "get a queue pair's attributes", NULL);
}

int fv_cm_getaddrinfo(const char *node, const char *service, const fv_cm_addrinfo *hints,
                      fv_cm_addrinfo **result)
{
    *result = NULL;
    int code = FVI_CM_CALL(getaddrinfo, node, service, hints, result);

    if (code == 0 || code == -1 || code == EAI_SYSTEM)
        return fvi_cm_started(code ? -1 : 0, "look up an address");
    node = node ? node : "";
    service = service ? service : "";
    return fvi_fail(code == EAI_MEMORY ? ENOMEM : EADDRNOTAVAIL,
                    "cannot look up host %s, port %s: %s", fvi_quoted(node, strlen(node)).text,
                    fvi_quoted(service, strlen(service)).text, gai_strerror(code));
}

void fv_cm_freeaddrinfo(fv_cm_addrinfo *result)
{
    if (result)
        fvi_cm()->freeaddrinfo(result);
}

int fv_cm_create_ep(fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init, fv_cm_id **id)
{
    *id = NULL;
    return fvi_cm_done(NULL, FVI_CM_CALL(create_ep, id, info, pd, init), "create an endpoint for",
                       info->ai_flags & FV_CM_RAI_PASSIVE ? info->ai_src_addr : info->ai_dst_addr);
}

void fv_cm_destroy_ep(fv_cm_id *id)
{
    settle_queue_pair(id);
    fvi_events_settle(id->srq, FVI_ANY_EVENT_TYPE);
    fvi_events_settle(id, FVI_ANY_EVENT_TYPE);
    fvi_cm()->destroy_ep(id);
}
