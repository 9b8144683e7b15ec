/* What fv_create_qp() shares with the connection manager's way of making a queue pair. */
#ifndef FVI_VERBS_QP_H
#define FVI_VERBS_QP_H

#include <flatverbs/verbs.h>

#define FVI_KNOWN_QP_INIT_MASK (2 * FV_QP_INIT_ATTR_SEND_OPS_FLAGS - 1)

/* Records why a queue pair could not be made, and returns the negative errno. */
int fvi_create_qp_failed(fv_context *context, int result, const fv_qp_init *asked);

#endif
