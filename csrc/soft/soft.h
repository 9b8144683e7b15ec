/* The embedded device, soft0, as a driver. It gives its reasons through native/refusal.h. */
#ifndef FVI_SOFT_SOFT_H
#define FVI_SOFT_SOFT_H

#include <stdbool.h>

#include "native/driver.h"
#include "native/librdmacm.h"

#define FVI_SOFT_NAME "soft0"

extern const fvi_driver fvi_soft_driver;
extern const fvi_cm_driver fvi_soft_cm_driver;

bool fvi_soft_owns(const fv_context *context);

#endif
