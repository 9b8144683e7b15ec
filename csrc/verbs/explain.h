/* Working out why a device refused a call, from its errno and its limits. All of it runs after the
 * failure. Each fvi_explain_ function takes the native result, leaves a refusal if it finds the
 * cause and the driver gave none, and returns the positive errno to report. */
#ifndef FVI_VERBS_EXPLAIN_H
#define FVI_VERBS_EXPLAIN_H

#include "base/compiler.h"
#include "native/layout.h"

FVI_COLD int fvi_explain_registration(fv_context *context, int result, const void *addr,
                                      size_t length, uint32_t access);
FVI_COLD int fvi_explain_cq(fv_context *context, int result, const fv_cq_init_attr_ex *attr);
FVI_COLD int fvi_explain_srq(fv_context *context, int result, const fv_srq_attr *attr);
FVI_COLD int fvi_explain_qp(fv_context *context, int result, const fv_qp_init *init);
FVI_COLD int fvi_explain_port(fv_context *context, int result, uint32_t port_num);
FVI_COLD int fvi_explain_transition(fv_qp *qp, int result, const fv_qp_attr *attr, uint32_t mask);

/* Records a poll's failure and returns its negative errno. */
FVI_COLD int fvi_poll_failed(const fv_cq *cq, int result);

/* Short names for messages: "RC", "RTS". */
const char *fvi_qp_type_name(uint32_t qp_type);
const char *fvi_qp_state_name(uint32_t state);

#endif
