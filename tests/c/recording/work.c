/* Work requests. Like mlx5, it says ENOMEM for a full queue, too many SGEs and too much inline
 * data. */
#include "recording.h"

void enter_error(recorded_qp *qp)
{
    struct ibv_wc wc = {.status = IBV_WC_WR_FLUSH_ERR, .qp_num = qp->ex.qp_base.qp_num};

    qp->ex.qp_base.state = IBV_QPS_ERR;
    for (uint32_t i = 0; i < qp->receive_count; i++) {
        wc.wr_id = qp->receives[i];
        complete(qp->ex.qp_base.recv_cq, &wc, NULL, 0);
    }
    qp->receive_count = 0;
}

static enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
    static const enum ibv_wc_opcode opcodes[IBV_WR_ATOMIC_WRITE + 1] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
        [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
        [IBV_WR_TSO] = IBV_WC_TSO,
        [IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
    };

    return opcode <= IBV_WR_ATOMIC_WRITE ? opcodes[opcode] : IBV_WC_SEND;
}

void run(recorded_qp *qp, uint64_t wr_id, enum ibv_wr_opcode opcode, unsigned flags,
         uint64_t length)
{
    struct ibv_qp *base = &qp->ex.qp_base;

    lock();
    const struct ibv_wc wc = {
        .wr_id = wr_id,
        .status = base->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : injected_status(),
        .opcode = completion_opcode(opcode),
        .byte_len = (uint32_t)length,
        .qp_num = base->qp_num,
    };

    qp->sends_held++;
    qp->sends_unsignalled++;
    if (wc.status || flags & IBV_SEND_SIGNALED || qp->signals_all) {
        complete(base->send_cq, &wc, qp, qp->sends_unsignalled);
        qp->sends_unsignalled = 0;
    }
    if (wc.status)
        enter_error(qp);
    unlock();
}

uint64_t record_sges(const struct ibv_sge *sg_list, size_t num_sge)
{
    uint64_t length = 0;

    for (const struct ibv_sge *sge = sg_list; num_sge--; sge++) {
        RECORD("sge", sge->addr, sge->length, sge->lkey);
        length += sge->length;
    }
    return length;
}

/* Logs every arm of the unions, and leaves it to the reader to pick. */
static int record_send(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
    return RECORD("post_send", P(qp), wr->wr_id, wr->num_sge, wr->opcode, wr->send_flags,
                  wr->imm_data, wr->invalidate_rkey, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey,
                  wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add, wr->wr.atomic.swap,
                  wr->wr.atomic.rkey, P(wr->wr.ud.ah), wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey,
                  wr->qp_type.xrc.remote_srqn, P(wr->bind_mw.mw), wr->bind_mw.rkey,
                  P(wr->bind_mw.bind_info.mr), wr->bind_mw.bind_info.addr,
                  wr->bind_mw.bind_info.length, wr->bind_mw.bind_info.mw_access_flags,
                  P(wr->tso.hdr), wr->tso.hdr_sz, wr->tso.mss);
}

static int send_one(recorded_qp *qp, const struct ibv_send_wr *wr)
{
    int errnum = record_send(&qp->ex.qp_base, wr);

    if (errnum)
        return errnum;
    if ((uint32_t)wr->num_sge > qp->cap.max_send_sge || qp->sends_held == qp->cap.max_send_wr)
        return ENOMEM;
    uint64_t length = record_sges(wr->sg_list, (size_t)wr->num_sge);

    if (wr->send_flags & IBV_SEND_INLINE && length > qp->cap.max_inline_data)
        return ENOMEM;
    run(qp, wr->wr_id, wr->opcode, wr->send_flags, length);
    return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    int errnum = 0;

    lock();
    for (; wr && !errnum; wr = wr->next) {
        errnum = send_one((recorded_qp *)qp, wr);
        if (errnum)
            *bad_wr = wr;
    }
    unlock();
    return errnum;
}

static int receive_one(recorded_qp *qp, const struct ibv_recv_wr *wr)
{
    int errnum = RECORD("post_recv", P(qp), wr->wr_id, wr->num_sge);

    if (errnum)
        return errnum;
    if ((uint32_t)wr->num_sge > qp->cap.max_recv_sge || qp->receive_count == qp->cap.max_recv_wr)
        return ENOMEM;
    record_sges(wr->sg_list, (size_t)wr->num_sge);
    qp->receives[qp->receive_count++] = wr->wr_id;
    if (qp->ex.qp_base.state == IBV_QPS_ERR)
        enter_error(qp);
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    int errnum = 0;

    lock();
    for (; wr && !errnum; wr = wr->next) {
        errnum = receive_one((recorded_qp *)qp, wr);
        if (errnum)
            *bad_wr = wr;
    }
    unlock();
    return errnum;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    for (; wr; wr = wr->next) {
        int errnum = RECORD("post_srq_recv", P(srq), wr->wr_id, wr->num_sge);

        if (errnum) {
            *bad_wr = wr;
            return errnum;
        }
        record_sges(wr->sg_list, (size_t)wr->num_sge);
    }
    return 0;
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
    *bad_wr = wr;
    return RECORD("post_srq_ops", P(srq), wr->wr_id, wr->opcode, wr->flags, wr->tm.unexpected_cnt,
                  wr->tm.handle, wr->tm.add.recv_wr_id, P(wr->tm.add.sg_list), wr->tm.add.num_sge,
                  wr->tm.add.tag, wr->tm.add.mask);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    int errnum =
        RECORD("bind_mw", P(qp), P(mw), bind->wr_id, bind->send_flags, P(bind->bind_info.mr),
               bind->bind_info.addr, bind->bind_info.length, bind->bind_info.mw_access_flags);

    if (!errnum) {
        mw->rkey = ibv_inc_rkey(mw->rkey);
        run((recorded_qp *)qp, bind->wr_id, IBV_WR_BIND_MW, bind->send_flags, 0);
    }
    return errnum;
}

void add_work_ops(struct verbs_context *ops)
{
    ops->context.ops.post_send = post_send;
    ops->context.ops.post_recv = post_recv;
    ops->context.ops.post_srq_recv = post_srq_recv;
    ops->context.ops.bind_mw = bind_mw;
    ops->post_srq_ops = post_srq_ops;
}
