/* The system's libibverbs, as a driver. Each of these loads it on first use. */
#ifndef FVI_NATIVE_LIBIBVERBS_H
#define FVI_NATIVE_LIBIBVERBS_H

#include "native/driver.h"
#include "native/library.h"

/* Every entry is NULL if the library did not load. */
const fvi_driver *fvi_libibverbs(void);

const fvi_library *fvi_libibverbs_library(void);

#endif
