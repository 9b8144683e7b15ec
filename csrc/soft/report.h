/* Explaining failures: to level 1, and on standard error while the trace is on. */
#ifndef FVI_SOFT_REPORT_H
#define FVI_SOFT_REPORT_H

#include <stdbool.h>

#include "base/error.h"

/* Gives the reason why a verb fails, sets errno, and traces it. */
FVI_COLD FVI_PRINTF(2, 3) void fvi_soft_complain(int errnum, const char *format, ...);

/* The driver's two ways of failing: a positive errno, or NULL. */
#define soft_fail(errnum, ...)      (fvi_soft_complain(errnum, __VA_ARGS__), (errnum))
#define soft_fail_null(errnum, ...) (fvi_soft_complain(errnum, __VA_ARGS__), NULL)

FVI_COLD void fvi_soft_complain_of_fork(void);

FVI_COLD FVI_PRINTF(1, 2) void fvi_soft_trace(const char *format, ...);

/* Returns 0, or EINVAL if FLATVERBS_SOFT_TRACE says neither on nor off. */
int fvi_soft_check_trace_variable(void);

typedef struct soft_reason {
    char text[256];
} soft_reason;

FVI_COLD FVI_PRINTF(1, 2) soft_reason fvi_soft_reason(const char *format, ...);

/* NULL past the last status. */
const char *fvi_soft_status_name(uint32_t status);
const char *fvi_soft_state_name(uint32_t state);
const char *fvi_soft_op_name(unsigned op);

#endif
