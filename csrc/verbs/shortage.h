/* Why a device would not make an object, where the object's own attributes do not say. */
#ifndef FVI_VERBS_SHORTAGE_H
#define FVI_VERBS_SHORTAGE_H

#include <stdbool.h>
#include <stdint.h>

#include "verbs/call.h"

/* Whether this errno, from a call that creates, says that something has run out. */
bool fvi_is_exhaustion(int errnum);

/* Takes errno after a call that creates an object and pins up to `bytes` for it. Leaves a refusal
 * that names what has run out, as far as the numbers show, unless there is one already. Returns the
 * positive errno to report: ENOMEM for any shortage, and never one that belongs to a wait. */
FVI_COLD int fvi_explain_creation(int result, uint64_t bytes);

/* 0 if the call that has just returned made the object, else its failure. */
static inline int fvi_made(const fv_context *context, const void *object, const char *action)
{
    return object ? 0 : fvi_failed(context, fvi_explain_creation(errno, 0), "%s", action);
}

/* More than any provider pins for a queue of so many entries. */
static inline uint64_t fvi_queue_bytes(uint64_t entries)
{
    return (entries + 64) * 1024;
}

#endif
