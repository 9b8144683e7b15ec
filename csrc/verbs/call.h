/* Calling a device, and turning its many ways of failing into ours. */
#ifndef FVI_VERBS_CALL_H
#define FVI_VERBS_CALL_H

#include <errno.h>
#include <stdbool.h>

#include "base/error.h"
#include "native/driver.h"
#include "native/refusal.h"

const fvi_driver *fvi_driver_of(const fv_context *context);

/* The extended operations, if the context has them as far back as the member at `offset`. */
const fvi_verbs_context *fvi_extension_of(const fv_context *context, size_t offset);

/* Refuses with EOPNOTSUPP, blaming libibverbs' age where that is the cause. */
FVI_COLD int fvi_lacks_entry(const fv_context *context, const char *entry);

/* Each calls an entry of the context's driver (_EX: an extended operation), or fails as that entry
 * would with EOPNOTSUPP. CALL is for those that return an int, MAKE for those that return an
 * object, TELL for those that return nothing. They clear errno first, because a provider may fail
 * without setting it. */
#define FVI_CALL(context, entry, ...)                                                              \
    (errno = 0, fvi_driver_of(context)->entry ? fvi_driver_of(context)->entry(__VA_ARGS__)         \
                                              : fvi_lacks_entry(context, #entry))
#define FVI_MAKE(context, entry, ...)                                                              \
    (errno = 0, fvi_driver_of(context)->entry ? fvi_driver_of(context)->entry(__VA_ARGS__)         \
                                              : (fvi_lacks_entry(context, #entry), NULL))
#define FVI_TELL(context, entry, ...)                                                              \
    (fvi_driver_of(context)->entry ? (fvi_driver_of(context)->entry(__VA_ARGS__), 0)               \
                                   : fvi_lacks_entry(context, #entry))

#define FVI_EXTENSION(context, op) fvi_extension_of(context, offsetof(fvi_verbs_context, op))
#define FVI_HAS_EX(context, op)    (FVI_EXTENSION(context, op) && FVI_EXTENSION(context, op)->op)
#define FVI_CALL_EX(context, op, ...)                                                              \
    (errno = 0, FVI_HAS_EX(context, op) ? FVI_EXTENSION(context, op)->op(__VA_ARGS__) : EOPNOTSUPP)
#define FVI_MAKE_EX(context, op, ...)                                                              \
    (errno = 0, FVI_HAS_EX(context, op) ? FVI_EXTENSION(context, op)->op(__VA_ARGS__)              \
                                        : (errno = EOPNOTSUPP, NULL))

/* Whether a comp_mask has only `known` bits. If not, refuses with EINVAL. */
bool fvi_mask_is_known(uint64_t comp_mask, uint64_t known);

/* The positive errno behind a native failure, which is an errno of either sign, or -1 and errno. */
int fvi_errnum(int result);

/* Words for an errno from a device, with the remedy where there is a usual one. */
fvi_text fvi_verbs_errno_text(int errnum);

/* Records "cannot ACTION on DEVICE: WHY" for a native failure, where WHY is the waiting refusal or
 * else the errno, and returns the negative errno. `context` may be NULL. */
FVI_COLD FVI_PRINTF(3, 4) int fvi_failed(const fv_context *context, int result, const char *action,
                                         ...);

/* 0 if the call succeeded, else its failure. */
static inline int fvi_done(const fv_context *context, int result, const char *action)
{
    return result ? fvi_failed(context, result, "%s", action) : 0;
}

/* Takes the result of a call that waits for an event, gives EAGAIN and EINTR the words that they
 * have there, and returns 0 or the positive errno. */
int fvi_explain_wait(int result);

/* Hands the result of a query to a caller whose struct has `size` bytes; zeros if it failed. */
int fvi_answer(int result, void *out, size_t size, const void *answer, size_t answer_size);

#endif
