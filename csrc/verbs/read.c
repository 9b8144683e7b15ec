/* Reading an extended completion queue, one field at a time. */
#include "verbs/call.h"
#include "verbs/explain.h"

/* Providers set only the readers of the fields that were asked for. */
#define READ(field) (FVI_LIKELY(cq->read_##field) ? cq->read_##field(cq) : 0)

fv_cq *fv_cq_ex_to_cq(fv_cq_ex *cq)
{
    return &cq->cq_base;
}

static int moved(const fv_cq_ex *cq, int result)
{
    if (FVI_LIKELY(result == 0 || result == ENOENT))
        return -result;
    return fvi_poll_failed(&cq->cq_base, result);
}

int fv_start_poll(fv_cq_ex *cq, fv_poll_cq_attr *attr)
{
    fv_poll_cq_attr none = {0};

    if (FVI_UNLIKELY(attr && attr->comp_mask) && !fvi_mask_is_known(attr->comp_mask, 0))
        return fvi_poll_failed(&cq->cq_base, EINVAL);
    return moved(cq, cq->start_poll(cq, &none));
}

int fv_next_poll(fv_cq_ex *cq)
{
    return moved(cq, cq->next_poll(cq));
}

void fv_end_poll(fv_cq_ex *cq)
{
    cq->end_poll(cq);
}

uint64_t fv_cq_ex_wr_id(const fv_cq_ex *cq)
{
    return cq->wr_id;
}

uint32_t fv_cq_ex_status(const fv_cq_ex *cq)
{
    return cq->status;
}

uint32_t fv_wc_read_opcode(fv_cq_ex *cq)
{
    return READ(opcode);
}

uint32_t fv_wc_read_vendor_err(fv_cq_ex *cq)
{
    return READ(vendor_err);
}

uint32_t fv_wc_read_byte_len(fv_cq_ex *cq)
{
    return READ(byte_len);
}

uint32_t fv_wc_read_imm_data(fv_cq_ex *cq)
{
    return READ(imm_data);
}

uint32_t fv_wc_read_invalidated_rkey(fv_cq_ex *cq)
{
    return READ(imm_data);
}

uint32_t fv_wc_read_qp_num(fv_cq_ex *cq)
{
    return READ(qp_num);
}

uint32_t fv_wc_read_src_qp(fv_cq_ex *cq)
{
    return READ(src_qp);
}

uint32_t fv_wc_read_wc_flags(fv_cq_ex *cq)
{
    return READ(wc_flags);
}

uint32_t fv_wc_read_slid(fv_cq_ex *cq)
{
    return READ(slid);
}

uint8_t fv_wc_read_sl(fv_cq_ex *cq)
{
    return READ(sl);
}

uint8_t fv_wc_read_dlid_path_bits(fv_cq_ex *cq)
{
    return READ(dlid_path_bits);
}

uint64_t fv_wc_read_completion_ts(fv_cq_ex *cq)
{
    return READ(completion_ts);
}

uint64_t fv_wc_read_completion_wallclock_ns(fv_cq_ex *cq)
{
    return READ(completion_wallclock_ns);
}

uint16_t fv_wc_read_cvlan(fv_cq_ex *cq)
{
    return READ(cvlan);
}

uint32_t fv_wc_read_flow_tag(fv_cq_ex *cq)
{
    return READ(flow_tag);
}

void fv_wc_read_tm_info(fv_cq_ex *cq, fv_wc_tm_info *tm_info)
{
    *tm_info = (fv_wc_tm_info){0};
    if (cq->read_tm_info)
        cq->read_tm_info(cq, tm_info);
}
