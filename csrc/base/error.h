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

/* Sets this thread's message without composing it, for an outcome that callers mostly ignore, such
 * as an empty poll. `details` is copied, and fv_last_error() gives it to `compose` if it is asked.
 */
#define FVI_DETAILS_MAX 256
typedef void fvi_composer(const void *details, char *text, size_t capacity);
void fvi_set_lazy_error(fvi_composer *compose, const void *details, size_t size);

/* A failure on its way between the functions of level 2, or between its threads. Only a public
 * function makes it the thread's message. */
typedef struct fvi_error {
    int code; /* a negative errno */
    char text[FV_ERROR_MAX];
} fvi_error;

/* The arguments may include error->text. */
FVI_COLD FVI_PRINTF(2, 3) void fvi_error_describe(fvi_error *error, const char *format, ...);

/* Fills in `error` and yields -errnum. */
#define fvi_error_set(error, errnum, ...)                                                          \
    (fvi_error_describe(error, __VA_ARGS__), (error)->code = fvi_code(errnum))

/* Yields the result of a call that reports through fv_last_error(), and keeps it if it is a
 * failure. */
static inline int fvi_error_keep(fvi_error *error, int result)
{
    return FVI_LIKELY(result >= 0) ? result : fvi_error_set(error, -result, "%s", fv_last_error());
}

/* Makes `error` this thread's message, and yields its code. */
static inline int fvi_error_report(const fvi_error *error)
{
    return fvi_fail(-error->code, "%s", error->text);
}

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
