/* Values that are wider in libibverbs' structs than on the wire. The kernel and the providers cut
 * them in silence, so each check here refuses with EINVAL and returns false. */
#ifndef FVI_VERBS_RANGES_H
#define FVI_VERBS_RANGES_H

#include <stdbool.h>

#include <flatverbs/verbs.h>

enum {
    FVI_QPN_BITS = 24,
    FVI_PSN_BITS = 24,
    FVI_TIMER_BITS = 5,
    FVI_RETRY_BITS = 3,
    FVI_VENDOR_BITS = 24,
};

bool fvi_fits(const char *name, uint32_t value, unsigned bits);
bool fvi_ah_attr_fits(const fv_ah_attr *attr);

/* Checks only what `mask` names. */
bool fvi_qp_attr_fits(const fv_qp_attr *attr, uint32_t mask);

#endif
