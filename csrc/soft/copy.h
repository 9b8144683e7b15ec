/* Copying into and out of a bulk ring.
 *
 * Long copies avoid memcpy(), whose `rep movsb` is twenty times slower on some AMD processors when
 * the target lies a few bytes further into its page than the source, as memory from malloc() does.
 */
#ifndef FVI_SOFT_COPY_H
#define FVI_SOFT_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { SOFT_LONG_COPY = 2048 };

/* Between cores that share a cache, a ring is best filled through it. Between cores that do not,
 * stores that bypass the caches are three times faster. Threads move, so a filler times both. */
typedef struct soft_filler {
    uint32_t fills;
    uint32_t cost[2]; /* nanoseconds for a MiB: through the cache, and past it */
} soft_filler;

/* `filler` is NULL unless the target is a ring. */
void fvi_soft_move_long(unsigned char *to, const unsigned char *from, size_t size,
                        soft_filler *filler);

/* From 8 to 32 bytes, without a call. */
static inline void soft_move_words(unsigned char *to, const unsigned char *from, size_t size)
{
    if (size <= 16) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    }
}

static inline void soft_move(void *to, const void *from, size_t size, soft_filler *filler)
{
    if (size - 8 <= 32 - 8)
        soft_move_words(to, from, size);
    else if (size >= SOFT_LONG_COPY)
        fvi_soft_move_long(to, from, size, filler);
    else if (size)
        memcpy(to, from, size);
}

#endif
