/* Remote blocks and remote tensors, as bytes. */
#include "endpoint/frame.h"
#include "parsers.h"

static void require_pools_in_bounds(const fv_remote_blocks *list)
{
    for (const fv_pool *pool = list->pools; pool < list->pools + list->pool_count; pool++) {
        unsigned __int128 room = 0;

        require((uint64_t)pool->region + pool->more_regions < list->region_count);
        for (uint64_t i = 0; i <= pool->more_regions; i++)
            room += list->regions[pool->region + i].length;
        require(!pool->count || (unsigned __int128)(pool->count - 1) * pool->stride + pool->offset +
                                        pool->block_size <=
                                    room);
    }
}

static int decode(const uint8_t *bytes, size_t size, fv_remote_blocks **list,
                  const fv_tensor **tensors)
{
    return tensors ? fv_remote_tensors_from_bytes(bytes, size, list, tensors)
                   : fv_remote_blocks_from_bytes(bytes, size, list);
}

static void judge(const uint8_t *bytes, size_t size, const fv_tensor **tensors)
{
    fv_remote_blocks *list, *again;

    prepare((void *)&list, sizeof(void *));
    if (!accepted(decode(bytes, size, &list, tensors), EBADMSG, (void *)&list, sizeof(void *)))
        return;
    require_pools_in_bounds(list);

    uint8_t *written = copy_bytes(bytes, size);

    require((int64_t)size == (tensors ? fv_remote_tensors_to_bytes(list, *tensors, written, size)
                                      : fv_remote_blocks_to_bytes(list, written, size)));
    require(decode(written, size, &again, tensors) == 0);
    require(!memcmp(again->regions, list->regions, list->region_count * sizeof(*list->regions)));
    require(!memcmp(again->pools, list->pools, list->pool_count * sizeof(*list->pools)));
    fv_remote_blocks_free(again);
    fv_remote_blocks_free(list);
    free(written);
}

void fuzz_remote_blocks(const uint8_t *data, size_t size)
{
    uint8_t *bytes = copy_bytes(data, size);
    const fv_tensor *tensors;

    for (int pass = 0; pass < 2; pass++) {
        judge(bytes, size, NULL);
        judge(bytes, size, &tensors);
        if (size >= FVI_FRAME_FIELDS + 8)
            fvi_put_be(bytes + FVI_FRAME_FIELDS, 8, size);
        reseal(bytes, size);
    }
    free(bytes);
}
