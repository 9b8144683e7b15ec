/* Building work requests by calls, on an extended queue pair. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "native/libibverbs.h"
#include "soft/soft.h"
#include "verbs/call.h"

FVI_COLD static int lacks(const fv_qp_ex *qp, const char *op)
{
    fvi_refuse(EOPNOTSUPP, "unsupported by its type or its provider, or not in its send_ops_flags");
    return fvi_failed(qp->qp_base.context, EOPNOTSUPP, "call fv_%s for queue pair %#x", op,
                      qp->qp_base.qp_num);
}

/* Providers set only the operations that were asked for. */
#define BUILD(op, ...) (FVI_LIKELY(qp->op) ? (qp->op(__VA_ARGS__), 0) : lacks(qp, #op))

/* The last two operations came in rdma-core 44 and 45, and nothing says how long a provider's
 * struct is. In an older one their place holds a mask or a heap address, so an operation counts
 * only if it points into a loaded library. That search is slow, and `proven` remembers its last
 * success. */
static bool is_code(const fv_qp_ex *qp, const void *op, _Atomic(const void *) *proven)
{
    Dl_info info;

    if (op == *proven || fvi_soft_owns(qp->qp_base.context))
        return true;
    if (!dladdr(op, &info))
        return false;
    *proven = op;
    return true;
}

/* The release of rdma-core, which is the third number in libibverbs' file name; 0 if unknown. */
static unsigned long rdma_core_release(void)
{
    const char *at = strstr(fvi_libibverbs_library()->path, "libibverbs.so.1.");

    at = at ? strchr(at + strlen("libibverbs.so.1."), '.') : NULL;
    return at ? strtoul(at + 1, NULL, 10) : 0;
}

/* Before rdma-core 64, Soft-RoCE takes each entry of a gather list to be as long as the first, and
 * an inline list to be empty. It then moves the wrong bytes, and reports success. */
static bool miscounts_lists(const fv_qp_ex *qp)
{
    static _Atomic(const void *) proven;
    const void *provider = (const void *)qp->qp_base.context->ops.post_send;
    Dl_info info;

    if (FVI_LIKELY(provider == proven))
        return false;
    if (dladdr(provider, &info) && strstr(info.dli_fname, "librxe-") && rdma_core_release() < 64)
        return true;
    proven = provider;
    return false;
}

FVI_COLD static int list_refused(const fv_qp_ex *qp)
{
    fvi_refuse(EOPNOTSUPP,
               "unsupported by Soft-RoCE before rdma-core 64, which would send the wrong "
               "number of bytes; give one piece, or post the list with fv_post_send");
    return fvi_failed(qp->qp_base.context, EOPNOTSUPP,
                      "build a request from a list for queue pair %#x", qp->qp_base.qp_num);
}

int fv_qp_to_qp_ex(fv_qp *qp, fv_qp_ex **qp_ex)
{
    *qp_ex = FVI_MAKE(qp->context, qp_to_qp_ex, qp);
    if (*qp_ex)
        return 0;
    if (!fvi_has_refusal())
        fvi_refuse(EOPNOTSUPP, "unsupported unless it is created with send_ops_flags and "
                               "FV_QP_INIT_ATTR_SEND_OPS_FLAGS");
    return fvi_failed(qp->context, EOPNOTSUPP, "extend queue pair %#x", qp->qp_num);
}

void fv_wr_start(fv_qp_ex *qp)
{
    qp->wr_start(qp);
}

FVI_COLD static int batch_failed(const fv_qp *qp, int result)
{
    int errnum = result == -1 ? EIO : fvi_errnum(result);

    if (!fvi_has_refusal() && (errnum == ENOMEM || errnum == ENOSPC))
        fvi_refuse(errnum, "the send queue is full, or a request exceeds max_send_sge or "
                           "max_inline_data; none was posted");
    return fvi_failed(qp->context, errnum, "post the requests built for queue pair %#x",
                      qp->qp_num);
}

int fv_wr_complete(fv_qp_ex *qp)
{
    int result = qp->wr_complete(qp);

    return FVI_LIKELY(!result) ? 0 : batch_failed(&qp->qp_base, result);
}

void fv_wr_abort(fv_qp_ex *qp)
{
    qp->wr_abort(qp);
}

void fv_qp_ex_set_wr_id(fv_qp_ex *qp, uint64_t wr_id)
{
    qp->wr_id = wr_id;
}

void fv_qp_ex_set_wr_flags(fv_qp_ex *qp, uint32_t wr_flags)
{
    qp->wr_flags = wr_flags;
}

int fv_wr_send(fv_qp_ex *qp)
{
    return BUILD(wr_send, qp);
}

int fv_wr_send_imm(fv_qp_ex *qp, uint32_t imm_data)
{
    return BUILD(wr_send_imm, qp, imm_data);
}

int fv_wr_send_inv(fv_qp_ex *qp, uint32_t invalidate_rkey)
{
    return BUILD(wr_send_inv, qp, invalidate_rkey);
}

int fv_wr_send_tso(fv_qp_ex *qp, void *hdr, uint16_t hdr_sz, uint16_t mss)
{
    return BUILD(wr_send_tso, qp, hdr, hdr_sz, mss);
}

int fv_wr_rdma_read(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
    return BUILD(wr_rdma_read, qp, rkey, remote_addr);
}

int fv_wr_rdma_write(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
    return BUILD(wr_rdma_write, qp, rkey, remote_addr);
}

int fv_wr_rdma_write_imm(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint32_t imm_data)
{
    return BUILD(wr_rdma_write_imm, qp, rkey, remote_addr, imm_data);
}

int fv_wr_atomic_cmp_swp(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare,
                         uint64_t swap)
{
    return BUILD(wr_atomic_cmp_swp, qp, rkey, remote_addr, compare, swap);
}

int fv_wr_atomic_fetch_add(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t add)
{
    return BUILD(wr_atomic_fetch_add, qp, rkey, remote_addr, add);
}

int fv_wr_atomic_write(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, const void *atomic_wr)
{
    static _Atomic(const void *) proven;

    if (!is_code(qp, (const void *)qp->wr_atomic_write, &proven))
        return lacks(qp, "wr_atomic_write");
    return BUILD(wr_atomic_write, qp, rkey, remote_addr, atomic_wr);
}

int fv_wr_flush(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, size_t length, uint8_t type,
                uint8_t level)
{
    static _Atomic(const void *) proven;

    if (!is_code(qp, (const void *)qp->wr_flush, &proven))
        return lacks(qp, "wr_flush");
    return BUILD(wr_flush, qp, rkey, remote_addr, length, type, level);
}

int fv_wr_bind_mw(fv_qp_ex *qp, fv_mw *mw, uint32_t rkey, const fv_mw_bind_info *bind_info)
{
    return BUILD(wr_bind_mw, qp, mw, rkey, bind_info);
}

int fv_wr_local_inv(fv_qp_ex *qp, uint32_t invalidate_rkey)
{
    return BUILD(wr_local_inv, qp, invalidate_rkey);
}

int fv_wr_set_sge(fv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
    return BUILD(wr_set_sge, qp, lkey, addr, length);
}

static bool lengths_differ(size_t num_sge, const fv_sge *sg_list)
{
    for (size_t i = 1; i < num_sge; i++)
        if (sg_list[i].length != sg_list[0].length)
            return true;
    return false;
}

int fv_wr_set_sge_list(fv_qp_ex *qp, size_t num_sge, const fv_sge *sg_list)
{
    if (num_sge > 1 && miscounts_lists(qp) && lengths_differ(num_sge, sg_list))
        return list_refused(qp);
    return BUILD(wr_set_sge_list, qp, num_sge, sg_list);
}

int fv_wr_set_inline_data(fv_qp_ex *qp, void *addr, size_t length)
{
    return BUILD(wr_set_inline_data, qp, addr, length);
}

int fv_wr_set_inline_data_list(fv_qp_ex *qp, size_t num_buf, const fv_data_buf *buf_list)
{
    if (num_buf && miscounts_lists(qp))
        return list_refused(qp);
    return BUILD(wr_set_inline_data_list, qp, num_buf, buf_list);
}

int fv_wr_set_ud_addr(fv_qp_ex *qp, fv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey)
{
    return BUILD(wr_set_ud_addr, qp, ah, remote_qpn, remote_qkey);
}

int fv_wr_set_xrc_srqn(fv_qp_ex *qp, uint32_t remote_srqn)
{
    return BUILD(wr_set_xrc_srqn, qp, remote_srqn);
}
