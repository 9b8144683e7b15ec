/* What rdma_cm needs before its first identifier: a context, and a thread that reads the sockets.
 * Like librdmacm's contexts, both last as long as the process. */
#ifndef FVI_SOFT_CM_SERVICE_H
#define FVI_SOFT_CM_SERVICE_H

#include "soft/cm/state.h"

/* Takes the lock itself. Returns 0 or an errno. */
int fvi_soft_cm_start(soft_cm_device *device);

#endif
