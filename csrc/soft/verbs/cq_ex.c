/* Extended CQs: the same queue, read one completion at a time. The native CQ's mutex is held from
 * start_poll() to end_poll(). */
#include <inttypes.h>

#include "soft/verbs/verbs.h"

static int next_poll(fv_cq_ex *cq)
{
    fv_wc *wc = &((soft_cq *)cq)->current;
    int count = fvi_soft_poll_cq(&cq->cq_base, 1, wc);

    if (count <= 0)
        return count ? -count : ENOENT;
    cq->wr_id = wc->wr_id;
    cq->status = wc->status;
    return 0;
}

static void end_poll(fv_cq_ex *cq)
{
    pthread_mutex_unlock(&cq->cq_base.mutex);
}

static int start_poll(fv_cq_ex *cq, fv_poll_cq_attr *attr)
{
    int error;

    if (attr && attr->comp_mask)
        return soft_fail(EINVAL, "the poll's comp_mask %#x has unknown bits", attr->comp_mask);
    pthread_mutex_lock(&cq->cq_base.mutex);
    if ((error = next_poll(cq)))
        end_poll(cq);
    return error;
}

#define READER(type, name, field)                                                                  \
    static type name(fv_cq_ex *cq)                                                                 \
    {                                                                                              \
        return ((soft_cq *)cq)->current.field;                                                     \
    }

READER(uint32_t, read_opcode, opcode)
READER(uint32_t, read_vendor_err, vendor_err)
READER(uint32_t, read_byte_len, byte_len)
READER(uint32_t, read_imm_data, imm_data_invalidated_rkey_union.imm_data)
READER(uint32_t, read_qp_num, qp_num)
READER(uint32_t, read_src_qp, src_qp)
READER(uint32_t, read_wc_flags, wc_flags)
READER(uint32_t, read_slid, slid)
READER(uint8_t, read_sl, sl)
READER(uint8_t, read_dlid_path_bits, dlid_path_bits)

fv_cq_ex *fvi_soft_create_cq_ex(fv_context *context, fv_cq_init_attr_ex *attr)
{
    fv_cq_ex *cq;

    if (attr->wc_flags & ~(uint64_t)FV_WC_STANDARD_FLAGS)
        return soft_fail_null(EOPNOTSUPP, "the wc_flags %#" PRIx64 " are unsupported",
                              attr->wc_flags & ~(uint64_t)FV_WC_STANDARD_FLAGS);
    if (attr->comp_mask & ~FV_CQ_INIT_ATTR_MASK_FLAGS ||
        (attr->comp_mask && attr->flags & ~FV_CREATE_CQ_ATTR_SINGLE_THREADED))
        return soft_fail_null(EOPNOTSUPP, "parent domains and ignoring overruns are unsupported");
    cq = (fv_cq_ex *)fvi_soft_create_cq(context, (int)attr->cqe, attr->cq_context, attr->channel,
                                        (int)attr->comp_vector);
    if (!cq)
        return NULL;
    cq->start_poll = start_poll;
    cq->next_poll = next_poll;
    cq->end_poll = end_poll;
    cq->read_opcode = read_opcode;
    cq->read_vendor_err = read_vendor_err;
    cq->read_byte_len = read_byte_len;
    cq->read_imm_data = read_imm_data;
    cq->read_qp_num = read_qp_num;
    cq->read_src_qp = read_src_qp;
    cq->read_wc_flags = read_wc_flags;
    cq->read_slid = read_slid;
    cq->read_sl = read_sl;
    cq->read_dlid_path_bits = read_dlid_path_bits;
    return cq;
}
