/* Why a device refused the address of a peer. */
#ifndef FVI_VERBS_ADDRESS_H
#define FVI_VERBS_ADDRESS_H

#include "base/error.h"
#include "native/layout.h"

/* As the functions of explain.h. */
FVI_COLD int fvi_explain_address(fv_context *context, int result, const fv_ah_attr *attr);

/* The values that the two sides should compare. */
FVI_COLD fvi_text fvi_ah_attr_text(fv_context *context, const fv_ah_attr *attr);

#endif
