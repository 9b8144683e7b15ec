/* Copying into and out of a bulk ring.
 *
 * Long copies avoid memcpy(), whose `rep movsb` is twenty times slower on some AMD CPUs when
 * the target lies a few bytes further into its page than the source, as memory from malloc() does.
 */
#ifndef FVI_SOFT_SHM_COPY_H
#define FVI_SOFT_SHM_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

enum { SOFT_SHORT_COPY = 32, SOFT_LONG_COPY = 2048 };

/* Between cores that share a cache, a ring is best filled through it. Between cores that do not,
 * stores that bypass the caches are three times faster. Threads move, so a filler times both. */
typedef struct soft_filler {
    uint32_t fills;
    uint32_t cost[2]; /* nanoseconds for a MiB: through the cache, and past it */
} soft_filler;

/* `filler` is NULL unless the target is a ring. */
void fvi_soft_move_long(unsigned char *to, const unsigned char *from, size_t size,
                        soft_filler *filler);

/* Up to 32 bytes, without a call: from both ends, so that the two halves may overlap. */
static FVI_INLINE void soft_move_short(unsigned char *to, const unsigned char *from, size_t size)
{
    if (FVI_LIKELY(size - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size > 16) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}

/* Starts to load the first lines of what is about to be copied. In a stream of scattered writes
 * each would otherwise wait for memory in its turn. An address that is not mapped does no harm. */
static FVI_INLINE void soft_prefetch(uint64_t address, uint32_t size)
{
    for (uint32_t at = 0; at < FVI_MIN(size + address % 64, 320); at += 64)
        __builtin_prefetch((const void *)(uintptr_t)(address + at));
}

static inline void soft_move(void *to, const void *from, size_t size, soft_filler *filler)
{
    if (size <= SOFT_SHORT_COPY)
        soft_move_short(to, from, size);
    else if (size >= SOFT_LONG_COPY)
        fvi_soft_move_long(to, from, size, filler);
    else
        memcpy(to, from, size);
}

#endif
