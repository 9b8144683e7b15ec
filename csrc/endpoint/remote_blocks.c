/* The bytes of remote blocks and of remote tensors, as the manual lays them out. The second
 * format is the first with a label for each pool. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "endpoint/frame.h"
#include "endpoint/pools.h"

#define KNOWN_ACCESS (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

enum { HEADER = 20, REGION = 24, POOL = 40, DIMENSION = 16, CHECKSUM = 4 };

static const fvi_frame blocks_frame = {"remote blocks", "FVK", 1, HEADER + CHECKSUM};
static const fvi_frame tensors_frame = {"remote tensors", "FVT", 1, HEADER + CHECKSUM};

/* `ends[i]` is the length of the first i regions together. */
static int measure_regions(const fv_remote_region *regions, uint64_t count, uint64_t *ends)
{
    ends[0] = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (regions[i].length > UINT64_MAX - FVI_MAX(regions[i].address, ends[i]))
            return fvi_fail(EINVAL, "a region runs past the end of the address space");
        if (regions[i].access & ~(uint32_t)KNOWN_ACCESS)
            return fvi_fail(EINVAL, "a region's access must have only FV_REMOTE_* bits");
        ends[i + 1] = ends[i] + regions[i].length;
    }
    return 0;
}

static int check_list(const fv_remote_blocks *list, bool are_tensors, fvi_region_range *range)
{
    int code =
        fvi_pools_regions("remote", list->pools, list->pool_count, list->region_count, range);

    if (code || !list->pool_count)
        return code;

    uint64_t *ends = calloc(range->count + 1, sizeof(*ends));

    code = ends ? measure_regions(list->regions + range->first, range->count, ends)
                : fvi_fail(ENOMEM, "out of memory");
    for (uint64_t i = 0; i < list->pool_count && !code; i++) {
        const fv_pool *pool = &list->pools[i];
        const uint64_t *start = ends + (pool->region - range->first);
        uint64_t room = start[pool->more_regions + 1] - *start;

        if (!fvi_pool_fits(pool, room))
            code = fvi_refuse_pool("remote", i, pool, room);
        else if (are_tensors && pool->count != 1)
            code = fvi_fail(EINVAL, "the pool of tensor %" PRIu64 " is not one block", i);
    }
    free(ends);
    return code;
}

/* ---- Encoding ---- */

static void put(uint8_t **at, size_t width, uint64_t value)
{
    fvi_put_be(*at, width, value);
    *at += width;
}

static int64_t size_of_labels(const fv_tensor *tensors, uint64_t count)
{
    uint64_t size = 0;

    for (uint64_t i = 0; i < count; i++) {
        size_t name = strlen(tensors[i].name) + 1, dtype = strlen(tensors[i].dtype) + 1;

        if (FVI_MAX(name, dtype) > FV_TENSOR_TEXT_MAX || tensors[i].ndim > FV_TENSOR_NDIM_MAX)
            return fvi_fail(EINVAL,
                            "tensor %s may have %d bytes of name and of dtype, and %d dimensions",
                            fvi_quoted(tensors[i].name, name - 1).text, FV_TENSOR_TEXT_MAX - 1,
                            FV_TENSOR_NDIM_MAX);
        size += name + dtype + 1 + tensors[i].ndim * DIMENSION;
    }
    return (int64_t)size;
}

static void put_list(uint8_t **at, const fv_remote_blocks *list, fvi_region_range range)
{
    for (uint64_t i = range.first; i < range.first + range.count; i++) {
        put(at, 8, list->regions[i].address);
        put(at, 8, list->regions[i].length);
        put(at, 4, list->regions[i].rkey);
        put(at, 1, list->regions[i].access);
        put(at, 3, 0);
    }
    for (uint64_t i = 0; i < list->pool_count; i++) {
        put(at, 4, list->pools[i].region - range.first);
        put(at, 4, list->pools[i].more_regions);
        put(at, 8, list->pools[i].offset);
        put(at, 8, list->pools[i].block_size);
        put(at, 8, list->pools[i].stride);
        put(at, 8, list->pools[i].count);
    }
}

static void put_label(uint8_t **at, const fv_tensor *tensor)
{
    *at = mempcpy(*at, tensor->name, strlen(tensor->name) + 1);
    *at = mempcpy(*at, tensor->dtype, strlen(tensor->dtype) + 1);
    put(at, 1, tensor->ndim);
    for (uint64_t i = 0; i < tensor->ndim; i++) {
        put(at, 8, tensor->shape[i]);
        put(at, 8, tensor->strides[i]);
    }
}

static int64_t encode(const fvi_frame *kind, const fv_remote_blocks *list, const fv_tensor *tensors,
                      uint8_t *bytes, size_t capacity)
{
    const uint64_t label_count = kind == &tensors_frame ? list->pool_count : 0;
    fvi_frame frame = *kind;
    fvi_region_range range;
    int64_t labels = check_list(list, label_count != 0, &range);

    if (!labels)
        labels = size_of_labels(tensors, label_count);
    if (labels < 0)
        return fvi_fail((int)-labels, "cannot encode the %s: %s", frame.name, fv_last_error());
    frame.size += range.count * REGION + list->pool_count * POOL + (uint64_t)labels;
    if (!bytes)
        return (int64_t)frame.size;
    if (capacity < frame.size)
        return fvi_fail(EMSGSIZE, "cannot encode the %s: it needs %zu bytes, and has room for %zu",
                        frame.name, frame.size, capacity);

    uint8_t *at = bytes + FVI_FRAME_FIELDS;

    put(&at, 8, frame.size);
    put(&at, 4, range.count);
    put(&at, 4, list->pool_count);
    put_list(&at, list, range);
    for (uint64_t i = 0; i < label_count; i++)
        put_label(&at, &tensors[i]);
    fvi_frame_seal(&frame, bytes);
    return (int64_t)frame.size;
}

int64_t fv_remote_blocks_to_bytes(const fv_remote_blocks *blocks, void *bytes, size_t capacity)
{
    return encode(&blocks_frame, blocks, NULL, bytes, capacity);
}

int64_t fv_remote_tensors_to_bytes(const fv_remote_blocks *blocks, const fv_tensor *tensors,
                                   void *bytes, size_t capacity)
{
    return encode(&tensors_frame, blocks, tensors, bytes, capacity);
}

/* ---- Decoding ---- */

typedef struct decoder {
    const uint8_t *at, *end;
    char *free; /* in the result's one allocation */
} decoder;

static uint64_t get(decoder *from, size_t width)
{
    from->at += width;
    return fvi_get_be(from->at - width, width);
}

static void *carve(decoder *from, size_t size)
{
    void *start = from->free;

    from->free += (size + 7) / 8 * 8;
    return start;
}

static void get_list(decoder *from, fv_remote_blocks *list)
{
    fv_remote_region *regions = carve(from, list->region_count * sizeof(*regions));
    fv_pool *pools = carve(from, list->pool_count * sizeof(*pools));

    for (uint64_t i = 0; i < list->region_count; i++) {
        regions[i].address = get(from, 8);
        regions[i].length = get(from, 8);
        regions[i].rkey = (uint32_t)get(from, 4);
        regions[i].access = get(from, 1) & KNOWN_ACCESS;
        get(from, 3);
    }
    for (uint64_t i = 0; i < list->pool_count; i++) {
        pools[i].region = (uint32_t)get(from, 4);
        pools[i].more_regions = (uint32_t)get(from, 4);
        pools[i].offset = get(from, 8);
        pools[i].block_size = get(from, 8);
        pools[i].stride = get(from, 8);
        pools[i].count = get(from, 8);
    }
    list->regions = regions;
    list->pools = pools;
}

static const char *get_text(decoder *from)
{
    size_t room = FVI_MIN((size_t)(from->end - from->at), FV_TENSOR_TEXT_MAX);
    size_t size = strnlen((const char *)from->at, room) + 1;

    if (size > room)
        return NULL;
    from->at += size;
    return memcpy(carve(from, size), from->at - size, size);
}

static bool get_label(decoder *from, fv_tensor *tensor)
{
    tensor->name = get_text(from);
    tensor->dtype = get_text(from);
    if (!tensor->name || !tensor->dtype || from->at == from->end)
        return false;
    tensor->ndim = get(from, 1);
    if (tensor->ndim > FV_TENSOR_NDIM_MAX ||
        tensor->ndim * DIMENSION > (size_t)(from->end - from->at))
        return false;

    uint64_t *shape = carve(from, tensor->ndim * DIMENSION), *strides = shape + tensor->ndim;

    for (uint64_t i = 0; i < tensor->ndim; i++) {
        shape[i] = get(from, 8);
        strides[i] = get(from, 8);
    }
    tensor->shape = shape;
    tensor->strides = strides;
    return true;
}

static int get_all(decoder *from, fv_remote_blocks *list, fv_tensor *labels, uint64_t label_count)
{
    fvi_region_range range;

    get_list(from, list);
    for (uint64_t i = 0; i < label_count; i++)
        if (!get_label(from, &labels[i]))
            return fvi_fail(EBADMSG, "the label of tensor %" PRIu64 " is cut short or too long", i);
    if (from->at != from->end)
        return fvi_fail(EBADMSG, "it has %td bytes too many", from->end - from->at);

    int code = check_list(list, label_count != 0, &range);

    if (!code && range.count != list->region_count)
        return fvi_fail(EBADMSG, "its first or last region belongs to no pool");
    return code;
}

static int decode(const fvi_frame *kind, const uint8_t *bytes, size_t length,
                  fv_remote_blocks **blocks, const fv_tensor **tensors)
{
    fvi_frame frame = *kind;

    if (length >= FVI_FRAME_FIELDS + 8)
        frame.size = FVI_MAX(frame.size, fvi_get_be(bytes + FVI_FRAME_FIELDS, 8));

    int code = fvi_frame_check(&frame, bytes, length);

    if (code)
        return code;

    decoder from = {bytes + FVI_FRAME_FIELDS + 8, bytes + length - CHECKSUM, NULL};
    const uint64_t region_count = get(&from, 4), pool_count = get(&from, 4);
    const uint64_t label_count = tensors ? pool_count : 0;

    if (region_count * REGION + pool_count * POOL > (size_t)(from.end - from.at))
        return fvi_fail(EBADMSG, "cannot decode the %s: it counts more than it holds", frame.name);

    /* Regions, pools and dimensions take as much room as their bytes. Each text is padded. */
    _Static_assert(sizeof(fv_remote_region) == REGION && sizeof(fv_pool) == POOL, "see above");
    from.free = malloc(sizeof(**blocks) + length +
                       label_count * (sizeof(fv_tensor) + 2 * sizeof(uint64_t)));
    if (!from.free)
        return fvi_fail(ENOMEM, "cannot decode the %s: out of memory", frame.name);

    fv_remote_blocks *list = carve(&from, sizeof(*list));
    fv_tensor *labels = carve(&from, label_count * sizeof(*labels));

    *list = (fv_remote_blocks){.region_count = region_count, .pool_count = pool_count};
    code = get_all(&from, list, labels, label_count);
    if (code) {
        free(list);
        return fvi_fail(code == -ENOMEM ? ENOMEM : EBADMSG, "cannot decode the %s: %s", frame.name,
                        fv_last_error());
    }
    *blocks = list;
    if (tensors)
        *tensors = labels;
    return 0;
}

int fv_remote_blocks_from_bytes(const void *bytes, size_t length, fv_remote_blocks **blocks)
{
    return decode(&blocks_frame, bytes, length, blocks, NULL);
}

int fv_remote_tensors_from_bytes(const void *bytes, size_t length, fv_remote_blocks **blocks,
                                 const fv_tensor **tensors)
{
    return decode(&tensors_frame, bytes, length, blocks, tensors);
}

void fv_remote_blocks_free(fv_remote_blocks *blocks)
{
    free(blocks);
}
