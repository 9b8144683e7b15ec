/* A driver's own reason for refusing a call, which an errno has no room for. soft0 gives one just
 * before it fails, and level 1 takes it for fv_last_error(). Each thread has its own. */
#ifndef FVI_NATIVE_REFUSAL_H
#define FVI_NATIVE_REFUSAL_H

#include "base/compiler.h"

/* Records why, and what to do; level 1 says what failed. Sets errno to `errnum` and returns it. */
FVI_COLD FVI_PRINTF(2, 3) int fvi_refuse(int errnum, const char *format, ...);

/* The reason last given, once; else NULL. The text stands until the thread's next refusal. */
const char *fvi_take_refusal(void);

#endif
