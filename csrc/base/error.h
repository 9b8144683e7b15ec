/* Recording failures for fv_last_error(). */
#ifndef FVI_BASE_ERROR_H
#define FVI_BASE_ERROR_H

#include <errno.h>
#include <stdint.h>

#include <flatverbs/error.h>

#include "base/compiler.h"

/* Sets this thread's message. The arguments may include fv_last_error(). Keeps errno. */
FVI_COLD FVI_PRINTF(1, 2) void fvi_set_error(const char *format, ...);

/* The failure code of an errno. A missing errno must not turn a failure into success. */
static inline int fvi_code(int errnum)
{
    return errnum > 0 ? -errnum : -EIO;
}

/* Sets the message and yields -errnum. A macro, so that analysers see the result is negative. */
#define fvi_fail(errnum, ...) (fvi_set_error(__VA_ARGS__), fvi_code(errnum))

/* Text for a message, returned by value: fvi_fail(E, "%s", fvi_size_text(n).text). */
typedef struct fvi_text {
    char text[160];
} fvi_text;

/* "4097 bytes", "64 MiB": exact, so that a size never reads the same as a limit it exceeds. */
fvi_text fvi_size_text(uint64_t bytes);

/* strerror(), safe among threads. */
fvi_text fvi_errno_text(int errnum);

/* A user's or peer's text in quotes, with unprintable bytes escaped and a long tail cut. */
fvi_text fvi_quoted(const char *text, size_t length);

#endif
