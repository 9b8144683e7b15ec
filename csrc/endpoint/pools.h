/* What makes a list of pools valid, on either side. Each reports through fv_last_error(). */
#ifndef FVI_ENDPOINT_POOLS_H
#define FVI_ENDPOINT_POOLS_H

#include <stdbool.h>

#include <flatverbs/blocks.h>

#include "base/compiler.h"

typedef struct fvi_region_range {
    uint64_t first, count;
} fvi_region_range;

/* Finds the regions from the first to the last that the pools name. `side` is for messages. */
int fvi_pools_regions(const char *side, const fv_pool *pools, uint64_t count, uint64_t region_count,
                      fvi_region_range *range);

/* Whether its blocks lie apart, and within regions of `room` bytes in all. */
static inline bool fvi_pool_fits(const fv_pool *pool, uint64_t room)
{
    uint64_t last;

    if (pool->offset > room || !pool->count)
        return pool->offset <= room;
    return pool->block_size <= room - pool->offset &&
           (pool->stride >= pool->block_size || pool->count == 1) &&
           !__builtin_mul_overflow(pool->count - 1, pool->stride, &last) &&
           last <= room - pool->offset - pool->block_size;
}

/* Says why it does not. */
FVI_COLD int fvi_refuse_pool(const char *side, uint64_t index, const fv_pool *pool, uint64_t room);

#endif
