#include "native/librdmacm.h"

int fv_cm_event_channel_fd(const fv_cm_event_channel *channel)
{
    return channel->fd;
}

const void *fv_cm_get_local_addr(const fv_cm_id *id)
{
    return &id->route.src_storage;
}

const void *fv_cm_get_peer_addr(const fv_cm_id *id)
{
    return &id->route.dst_storage;
}

const fv_cm_ib_addr *fv_cm_id_ibaddr(const fv_cm_id *id)
{
    return &id->route.ibaddr;
}

fv_context *fv_cm_id_verbs(const fv_cm_id *id)
{
    return id->verbs;
}

uint8_t fv_cm_id_port_num(const fv_cm_id *id)
{
    return id->port_num;
}

uint32_t fv_cm_id_ps(const fv_cm_id *id)
{
    return id->ps;
}

uint32_t fv_cm_id_qp_type(const fv_cm_id *id)
{
    return id->qp_type;
}

fv_cm_event_channel *fv_cm_id_channel(const fv_cm_id *id)
{
    return id->channel;
}

fv_cm_event *fv_cm_id_event(const fv_cm_id *id)
{
    return id->event;
}

fv_qp *fv_cm_id_qp(const fv_cm_id *id)
{
    return id->qp;
}

fv_srq *fv_cm_id_srq(const fv_cm_id *id)
{
    return id->srq;
}

fv_pd *fv_cm_id_pd(const fv_cm_id *id)
{
    return id->pd;
}

fv_cq *fv_cm_id_send_cq(const fv_cm_id *id)
{
    return id->send_cq;
}

fv_cq *fv_cm_id_recv_cq(const fv_cm_id *id)
{
    return id->recv_cq;
}

fv_comp_channel *fv_cm_id_send_cq_channel(const fv_cm_id *id)
{
    return id->send_cq_channel;
}

fv_comp_channel *fv_cm_id_recv_cq_channel(const fv_cm_id *id)
{
    return id->recv_cq_channel;
}

void *fv_cm_id_user_context(const fv_cm_id *id)
{
    return id->context;
}

void fv_cm_id_set_user_context(fv_cm_id *id, void *context)
{
    id->context = context;
}
