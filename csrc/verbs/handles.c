#include "native/layout.h"

int32_t fv_verbs_device_node_type(const fv_verbs_device *device)
{
    return device->node_type;
}

int32_t fv_verbs_device_transport_type(const fv_verbs_device *device)
{
    return device->transport_type;
}

const char *fv_verbs_device_dev_name(const fv_verbs_device *device)
{
    return device->dev_name;
}

const char *fv_verbs_device_ibdev_path(const fv_verbs_device *device)
{
    return device->ibdev_path;
}

fv_verbs_device *fv_context_device(const fv_context *context)
{
    return context->device;
}

int fv_context_cmd_fd(const fv_context *context)
{
    return context->cmd_fd;
}

int fv_context_async_fd(const fv_context *context)
{
    return context->async_fd;
}

int fv_context_num_comp_vectors(const fv_context *context)
{
    return context->num_comp_vectors;
}

fv_context *fv_pd_context(const fv_pd *pd)
{
    return pd->context;
}

uint32_t fv_pd_handle(const fv_pd *pd)
{
    return pd->handle;
}

fv_context *fv_mr_context(const fv_mr *mr)
{
    return mr->context;
}

fv_pd *fv_mr_pd(const fv_mr *mr)
{
    return mr->pd;
}

void *fv_mr_addr(const fv_mr *mr)
{
    return mr->addr;
}

size_t fv_mr_length(const fv_mr *mr)
{
    return mr->length;
}

uint32_t fv_mr_handle(const fv_mr *mr)
{
    return mr->handle;
}

uint32_t fv_mr_lkey(const fv_mr *mr)
{
    return mr->lkey;
}

uint32_t fv_mr_rkey(const fv_mr *mr)
{
    return mr->rkey;
}

fv_pd *fv_mw_pd(const fv_mw *mw)
{
    return mw->pd;
}

uint32_t fv_mw_rkey(const fv_mw *mw)
{
    return mw->rkey;
}

uint32_t fv_mw_type(const fv_mw *mw)
{
    return mw->type;
}

void fv_mw_set_rkey(fv_mw *mw, uint32_t rkey)
{
    mw->rkey = rkey;
}

uint32_t fv_dm_handle(const fv_dm *dm)
{
    return dm->comp_mask & FVI_DM_MASK_HANDLE ? dm->handle : 0;
}

fv_context *fv_comp_channel_context(const fv_comp_channel *channel)
{
    return channel->context;
}

int fv_comp_channel_fd(const fv_comp_channel *channel)
{
    return channel->fd;
}

fv_context *fv_cq_context(const fv_cq *cq)
{
    return cq->context;
}

fv_comp_channel *fv_cq_channel(const fv_cq *cq)
{
    return cq->channel;
}

void *fv_cq_user_context(const fv_cq *cq)
{
    return cq->cq_context;
}

int fv_cq_cqe(const fv_cq *cq)
{
    return cq->cqe;
}

fv_context *fv_qp_context(const fv_qp *qp)
{
    return qp->context;
}

void *fv_qp_user_context(const fv_qp *qp)
{
    return qp->qp_context;
}

fv_pd *fv_qp_pd(const fv_qp *qp)
{
    return qp->pd;
}

fv_cq *fv_qp_send_cq(const fv_qp *qp)
{
    return qp->send_cq;
}

fv_cq *fv_qp_recv_cq(const fv_qp *qp)
{
    return qp->recv_cq;
}

fv_srq *fv_qp_srq(const fv_qp *qp)
{
    return qp->srq;
}

uint32_t fv_qp_num(const fv_qp *qp)
{
    return qp->qp_num;
}

uint32_t fv_qp_state(const fv_qp *qp)
{
    return qp->state;
}

uint32_t fv_qp_type(const fv_qp *qp)
{
    return qp->qp_type;
}

fv_context *fv_srq_context(const fv_srq *srq)
{
    return srq->context;
}

void *fv_srq_user_context(const fv_srq *srq)
{
    return srq->srq_context;
}

fv_pd *fv_srq_pd(const fv_srq *srq)
{
    return srq->pd;
}

void *fv_wq_user_context(const fv_wq *wq)
{
    return wq->wq_context;
}

uint32_t fv_wq_num(const fv_wq *wq)
{
    return wq->wq_num;
}

uint32_t fv_wq_state(const fv_wq *wq)
{
    return wq->state;
}
