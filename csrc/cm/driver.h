/* Which connection manager the process uses: librdmacm, or soft0's. */
#ifndef FVI_CM_DRIVER_H
#define FVI_CM_DRIVER_H

#include "native/librdmacm.h"

/* The first call decides, since channels and identifiers name no device. It is soft0's where
 * fv_device_open() would have no other device to consider, unless FLATVERBS_LIBRDMACM is set and
 * FLATVERBS_DEVICE does not name soft0. */
const fvi_cm_driver *fvi_cm(void);

#endif
