#include "verbs/ranges.h"

#include <errno.h>

#include "native/refusal.h"

bool fvi_fits(const char *name, uint32_t value, unsigned bits)
{
    if (value >> bits == 0)
        return true;
    if (bits > 8)
        fvi_refuse(EINVAL, "%s is %#x, and must fit in %u bits", name, value, bits);
    else
        fvi_refuse(EINVAL, "%s is %u, and the limit is %u", name, value, (1U << bits) - 1);
    return false;
}

static bool is_constant(const char *name, uint32_t value, uint32_t first, uint32_t last,
                        const char *prefix)
{
    if (value >= first && value <= last)
        return true;
    fvi_refuse(EINVAL, "%s is %u, which is none of the %s constants", name, value, prefix);
    return false;
}

#define FITS(field, bits) fvi_fits(#field, attr->field, bits)
#define IS_CONSTANT(field, prefix, first, last)                                                    \
    is_constant(#field, attr->field, prefix##first, prefix##last, #prefix)

bool fvi_ah_attr_fits(const fv_ah_attr *attr)
{
    return FITS(sl, 4) && FITS(src_path_bits, 7) && FITS(static_rate, 6) &&
           (!attr->is_global || FITS(grh.flow_label, 20));
}

bool fvi_qp_attr_fits(const fv_qp_attr *attr, uint32_t mask)
{
#define IF_SET(bit, check) (!(mask & FV_QP_##bit) || (check))
    return IF_SET(STATE, IS_CONSTANT(qp_state, FV_QPS_, RESET, ERR)) &&
           IF_SET(CUR_STATE, IS_CONSTANT(cur_qp_state, FV_QPS_, RESET, ERR)) &&
           IF_SET(PATH_MTU, IS_CONSTANT(path_mtu, FV_MTU_, 256, 4096)) &&
           IF_SET(PATH_MIG_STATE, IS_CONSTANT(path_mig_state, FV_MIG_, MIGRATED, ARMED)) &&
           IF_SET(DEST_QPN, FITS(dest_qp_num, FVI_QPN_BITS)) &&
           IF_SET(RQ_PSN, FITS(rq_psn, FVI_PSN_BITS)) &&
           IF_SET(SQ_PSN, FITS(sq_psn, FVI_PSN_BITS)) &&
           IF_SET(TIMEOUT, FITS(timeout, FVI_TIMER_BITS)) &&
           IF_SET(MIN_RNR_TIMER, FITS(min_rnr_timer, FVI_TIMER_BITS)) &&
           IF_SET(RETRY_CNT, FITS(retry_cnt, FVI_RETRY_BITS)) &&
           IF_SET(RNR_RETRY, FITS(rnr_retry, FVI_RETRY_BITS)) &&
           IF_SET(AV, fvi_ah_attr_fits(&attr->ah_attr)) &&
           IF_SET(ALT_PATH,
                  FITS(alt_timeout, FVI_TIMER_BITS) && fvi_ah_attr_fits(&attr->alt_ah_attr));
#undef IF_SET
}
