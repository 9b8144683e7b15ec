/* Why the kernel would not pin some memory, from what is mapped there. */
#ifndef FVI_VERBS_MAPPING_H
#define FVI_VERBS_MAPPING_H

#include <stddef.h>
#include <stdint.h>

#include "base/compiler.h"

/* If the memory is unfit for this FV_ACCESS_*, leaves a refusal and returns EFAULT; else returns
 * `errnum`, the driver's own. */
FVI_COLD int fvi_explain_mapping(int errnum, const void *addr, size_t length, uint32_t access);

#endif
