/* The ibv_wr_ calls of an extended queue pair. */
#include "recording.h"

static void begin(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
    recorded_qp *recorded = (recorded_qp *)qp;

    if (recorded->built_count < MAX_BUILT)
        recorded->built[recorded->built_count] = (built_request){qp->wr_id, opcode, qp->wr_flags};
    recorded->built_count++;
}

static void wr_start(struct ibv_qp_ex *qp)
{
    RECORD("wr_start", P(qp));
    ((recorded_qp *)qp)->built_count = 0;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
    recorded_qp *recorded = (recorded_qp *)qp;
    uint32_t count = recorded->built_count;
    int errnum = RECORD("wr_complete", P(qp));

    if (errnum)
        return errnum;
    if (count > MAX_BUILT || recorded->sends_held + count > recorded->cap.max_send_wr)
        return ENOMEM;
    for (const built_request *request = recorded->built; count--; request++)
        run(recorded, request->wr_id, request->opcode, request->flags, 0);
    return 0;
}

static void wr_abort(struct ibv_qp_ex *qp)
{
    RECORD("wr_abort", P(qp));
}

static void wr_send(struct ibv_qp_ex *qp)
{
    RECORD("wr_send", qp->wr_id, qp->wr_flags);
    begin(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm_data)
{
    RECORD("wr_send_imm", qp->wr_id, qp->wr_flags, imm_data);
    begin(qp, IBV_WR_SEND_WITH_IMM);
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t invalidate_rkey)
{
    RECORD("wr_send_inv", qp->wr_id, qp->wr_flags, invalidate_rkey);
    begin(qp, IBV_WR_SEND_WITH_INV);
}

static void wr_send_tso(struct ibv_qp_ex *qp, void *hdr, uint16_t hdr_sz, uint16_t mss)
{
    RECORD("wr_send_tso", qp->wr_id, qp->wr_flags, P(hdr), hdr_sz, mss);
    begin(qp, IBV_WR_TSO);
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
    RECORD("wr_rdma_read", qp->wr_id, qp->wr_flags, rkey, remote_addr);
    begin(qp, IBV_WR_RDMA_READ);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
    RECORD("wr_rdma_write", qp->wr_id, qp->wr_flags, rkey, remote_addr);
    begin(qp, IBV_WR_RDMA_WRITE);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                              __be32 imm_data)
{
    RECORD("wr_rdma_write_imm", qp->wr_id, qp->wr_flags, rkey, remote_addr, imm_data);
    begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                              uint64_t compare, uint64_t swap)
{
    RECORD("wr_atomic_cmp_swp", qp->wr_id, qp->wr_flags, rkey, remote_addr, compare, swap);
    begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                                uint64_t add)
{
    RECORD("wr_atomic_fetch_add", qp->wr_id, qp->wr_flags, rkey, remote_addr, add);
    begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                            const void *atomic_wr)
{
    RECORD("wr_atomic_write", qp->wr_id, qp->wr_flags, rkey, remote_addr, P(atomic_wr));
    begin(qp, IBV_WR_ATOMIC_WRITE);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
                       const struct ibv_mw_bind_info *info)
{
    RECORD("wr_bind_mw", qp->wr_id, qp->wr_flags, P(mw), rkey, P(info->mr), info->addr,
           info->length, info->mw_access_flags);
    begin(qp, IBV_WR_BIND_MW);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t invalidate_rkey)
{
    RECORD("wr_local_inv", qp->wr_id, qp->wr_flags, invalidate_rkey);
    begin(qp, IBV_WR_LOCAL_INV);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
    RECORD("wr_set_sge", P(qp), lkey, addr, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t num_sge, const struct ibv_sge *sg_list)
{
    RECORD("wr_set_sge_list", P(qp), num_sge, P(sg_list));
    record_sges(sg_list, num_sge);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *addr, size_t length)
{
    RECORD("wr_set_inline_data", P(qp), P(addr), length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t num_buf,
                                    const struct ibv_data_buf *buf_list)
{
    RECORD("wr_set_inline_data_list", P(qp), num_buf, P(buf_list));
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t remote_qpn,
                           uint32_t remote_qkey)
{
    RECORD("wr_set_ud_addr", P(qp), P(ah), remote_qpn, remote_qkey);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t remote_srqn)
{
    RECORD("wr_set_xrc_srqn", P(qp), remote_srqn);
}

#define IF_ASKED(flag, op) (qp->op = send_ops_flags & IBV_QP_EX_WITH_##flag ? (op) : NULL)

void add_builders(struct ibv_qp_ex *qp, uint64_t send_ops_flags)
{
    qp->wr_start = wr_start;
    qp->wr_complete = wr_complete;
    qp->wr_abort = wr_abort;
    qp->wr_set_sge = wr_set_sge;
    qp->wr_set_sge_list = wr_set_sge_list;
    qp->wr_set_inline_data = wr_set_inline_data;
    qp->wr_set_inline_data_list = wr_set_inline_data_list;
    qp->wr_set_ud_addr = wr_set_ud_addr;
    qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
    IF_ASKED(SEND, wr_send);
    IF_ASKED(SEND_WITH_IMM, wr_send_imm);
    IF_ASKED(SEND_WITH_INV, wr_send_inv);
    IF_ASKED(TSO, wr_send_tso);
    IF_ASKED(RDMA_READ, wr_rdma_read);
    IF_ASKED(RDMA_WRITE, wr_rdma_write);
    IF_ASKED(RDMA_WRITE_WITH_IMM, wr_rdma_write_imm);
    IF_ASKED(ATOMIC_CMP_AND_SWP, wr_atomic_cmp_swp);
    IF_ASKED(ATOMIC_FETCH_AND_ADD, wr_atomic_fetch_add);
    IF_ASKED(ATOMIC_WRITE, wr_atomic_write);
    IF_ASKED(BIND_MW, wr_bind_mw);
    IF_ASKED(LOCAL_INV, wr_local_inv);
}
