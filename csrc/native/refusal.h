/* The reason for refusing a call, which an errno has no room for. soft0 gives one just before it
 * fails, level 1 works one out for other devices, and fv_last_error() ends with it. Each thread has
 * its own. */
#ifndef FVI_NATIVE_REFUSAL_H
#define FVI_NATIVE_REFUSAL_H

#include <stdbool.h>

#include "base/compiler.h"

/* Records why, and what to do; level 1 says what failed. Sets errno to `errnum` and returns it. */
FVI_COLD FVI_PRINTF(2, 3) int fvi_refuse(int errnum, const char *format, ...);

bool fvi_has_refusal(void);

/* The reason last given, once; else NULL. The text stands until the thread's next refusal. */
const char *fvi_take_refusal(void);

#endif
