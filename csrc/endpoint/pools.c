#include "endpoint/pools.h"

#include <inttypes.h>

#include "base/error.h"

int fvi_pools_regions(const char *side, const fv_pool *pools, uint64_t count, uint64_t region_count,
                      fvi_region_range *range)
{
    uint64_t first = UINT64_MAX, end = 0;

    if (count > FV_POOLS_MAX || region_count > FV_POOLS_MAX)
        return fvi_fail(EINVAL,
                        "the %s list has %" PRIu64 " pools in %" PRIu64
                        " regions, and may have %d of each",
                        side, count, region_count, FV_POOLS_MAX);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t last = (uint64_t)pools[i].region + pools[i].more_regions;

        if (FVI_UNLIKELY(last >= region_count))
            return fvi_fail(EINVAL,
                            "%s pool %" PRIu64 " names region %" PRIu64 " of a list of %" PRIu64,
                            side, i, last, region_count);
        first = FVI_MIN(first, pools[i].region);
        end = FVI_MAX(end, last + 1);
    }
    *range = count ? (fvi_region_range){first, end - first} : (fvi_region_range){0};
    return 0;
}

int fvi_refuse_pool(const char *side, uint64_t index, const fv_pool *pool, uint64_t room)
{
    if (pool->count > 1 && pool->stride < pool->block_size)
        return fvi_fail(EINVAL,
                        "the blocks of %s pool %" PRIu64 " overlap: they have %" PRIu64
                        " bytes, and a stride of %" PRIu64,
                        side, index, pool->block_size, pool->stride);
    return fvi_fail(ERANGE,
                    "%s pool %" PRIu64 " is out of bounds: it has %" PRIu64 " blocks of %" PRIu64
                    " bytes, %" PRIu64 " apart from offset %" PRIu64 " on, in a region of %" PRIu64
                    " bytes",
                    side, index, pool->count, pool->block_size, pool->stride, pool->offset, room);
}

int fv_pools_part(const fv_pool *pools, uint64_t count, uint64_t offset, uint64_t length,
                  fv_pool *parts)
{
    for (uint64_t i = 0; i < count; i++) {
        uint64_t size = pools[i].block_size;

        if (offset > size || length > size - offset || offset > UINT64_MAX - pools[i].offset)
            return fvi_fail(ERANGE,
                            "cannot take %" PRIu64 " bytes at offset %" PRIu64
                            " of each block: those of pool %" PRIu64 " have %" PRIu64 " bytes",
                            length, offset, i, size);
    }
    for (uint64_t i = 0; i < count; i++) {
        parts[i] = pools[i];
        parts[i].offset += pools[i].count ? offset : 0;
        parts[i].block_size = length;
    }
    return 0;
}
