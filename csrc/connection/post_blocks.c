/* Posting blocks. The lists are copied and checked before the lock is taken. */
#include <inttypes.h>
#include <stdlib.h>

#include "connection/admit.h"
#include "connection/checks.h"
#include "connection/outcome.h"
#include "endpoint/pools.h"
#include "queue/block_batch.h"
#include "queue/request.h"

#define REGIONS_PER_LOCK 256

typedef struct order {
    fv_connection *connection;
    uint8_t kind;
    const fv_blocks *local;
    const fv_remote_blocks *remote;
    const uint64_t *ids, *remote_ids;
    uint64_t count;
    fvi_region_range near, far;
} order;

/* ---- Regions and pools ---- */

static FVI_NOINLINE int copy_local_regions(const order *given, fvi_segment *restrict segments)
{
    uint64_t position = 0;

    for (uint64_t i = 0; i < given->near.count; i++) {
        fv_region *region = given->local->regions[given->near.first + i];
        int code = fvi_check_local(given->connection, given->kind, region, 0, 0);

        if (FVI_UNLIKELY(code))
            return code;
        segments[i] = (fvi_segment){position, region->address, fvi_lkey_for(given->kind, region),
                                    region, NULL};
        if (__builtin_add_overflow(position, region->length, &position))
            return fvi_fail(EINVAL, "the local regions are longer than any address space");
    }
    segments[given->near.count].position = position;
    return 0;
}

static FVI_NOINLINE int copy_remote_regions(const order *given, fvi_segment *restrict segments)
{
    uint64_t position = 0;

    for (uint64_t i = 0; i < given->far.count; i++) {
        const fv_remote_region *region = &given->remote->regions[given->far.first + i];
        int code = fvi_check_remote(given->connection, given->kind, region, 0, 0);

        if (FVI_UNLIKELY(code))
            return code;
        segments[i] = (fvi_segment){position, region->address, region->rkey, NULL, NULL};
        if (__builtin_add_overflow(position, region->length, &position))
            return fvi_fail(EINVAL, "the remote regions are longer than any address space");
    }
    segments[given->far.count].position = position;
    return 0;
}

static FVI_INLINE int place_pool(const char *name, uint64_t index, const fv_pool *pool,
                                 const fvi_segment *first, fvi_pool_side *side)
{
    const fvi_segment *last = first + pool->more_regions;
    uint64_t room = last[1].position - first->position;

    *side = (fvi_pool_side){first, last, first->position + pool->offset, pool->stride};
    return FVI_LIKELY(fvi_pool_fits(pool, room)) ? 0 : fvi_refuse_pool(name, index, pool, room);
}

/* The fewest blocks that any pool has, on each side. */
typedef struct bounds {
    uint64_t local, remote;
} bounds;

static FVI_NOINLINE int pair_pools(const order *given, fvi_block_batch *batch, bounds *least)
{
    const fv_pool *near = given->local->pools, *far = given->remote->pools;
    const fvi_segment *segments = batch->segments, *remote_segments = batch->remote_segments;
    const uint64_t count = given->local->pool_count;
    const uint64_t first = given->near.first, remote_first = given->far.first;
    fvi_pool_pair *pair = batch->pools;
    bounds fewest = {UINT64_MAX, UINT64_MAX};

    for (uint64_t i = 0; i < count; i++, near++, far++) {
        int code = place_pool("local", i, near, &segments[near->region - first], &pair->local);

        if (!code)
            code = place_pool("remote", i, far, &remote_segments[far->region - remote_first],
                              &pair->remote);
        if (FVI_UNLIKELY(code))
            return code;
        if (FVI_UNLIKELY(near->block_size != far->block_size))
            return fvi_fail(EINVAL,
                            "the block size of pool %" PRIu64 " is %" PRIu64
                            " bytes here, and %" PRIu64 " at the peer",
                            i, near->block_size, far->block_size);
        fewest = (bounds){FVI_MIN(fewest.local, near->count), FVI_MIN(fewest.remote, far->count)};
        pair->block_size = near->block_size;
        pair += near->block_size != 0;
    }
    batch->pool_count = (uint64_t)(pair - batch->pools);
    *least = fewest;
    return 0;
}

/* ---- Block numbers ---- */

/* A negative number of the caller's is shown as such. */
static FVI_COLD int refuse_block(const char *side, const fv_pool *pools, uint64_t fewest,
                                 uint64_t index, uint64_t id)
{
    uint64_t pool = 0;

    while (fewest != UINT64_MAX && pools[pool].count != fewest)
        pool++;
    return fvi_fail(ERANGE,
                    "%s block %" PRId64 ", at index %" PRIu64 " of its ids, is out of range: pool "
                    "%" PRIu64 " has %" PRIu64 " blocks",
                    side, (int64_t)id, index, pool, fewest);
}

/* Returns whether all are in range and none are neighbours, as mostly in a cache that has aged.
 * Each id is read once, so a thread that changes them cannot slip a number past. */
static FVI_NOINLINE bool copy_ids(const volatile uint64_t *ids, const volatile uint64_t *remote_ids,
                                  uint64_t count, bounds fewest, fvi_run *blocks)
{
    uint64_t next = UINT64_MAX;

#pragma GCC unroll 8
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t id = blocks[i].id = ids[i], remote_id = blocks[i].remote_id = remote_ids[i];

        if (FVI_UNLIKELY(id >= fewest.local || remote_id >= fewest.remote))
            return false;
        if (FVI_UNLIKELY(id == next) && remote_id == blocks[i - 1].remote_id + 1)
            return false;
        next = id + 1;
    }
    return true;
}

/* The same, with care. After the blocks there is room for as many runs and lengths. */
static int merge_ids(const order *given, bounds fewest, fvi_run *blocks, fvi_runs *merged)
{
    const volatile uint64_t *ids = given->ids, *remote_ids = given->remote_ids;
    fvi_run *runs = blocks + given->count;
    uint64_t *lengths = (void *)(runs + given->count), made = 0, longest = 1;

    for (uint64_t i = 0; i < given->count; i++) {
        const fvi_run block = blocks[i] = (fvi_run){ids[i], remote_ids[i]};

        if (FVI_UNLIKELY(block.id >= fewest.local))
            return refuse_block("local", given->local->pools, fewest.local, i, block.id);
        if (FVI_UNLIKELY(block.remote_id >= fewest.remote))
            return refuse_block("remote", given->remote->pools, fewest.remote, i, block.remote_id);
        if (i && block.id == blocks[i - 1].id + 1 &&
            block.remote_id == blocks[i - 1].remote_id + 1) {
            lengths[made - 1]++;
            longest = FVI_MAX(longest, lengths[made - 1]);
        } else {
            runs[made] = block;
            lengths[made++] = 1;
        }
    }
    *merged = (fvi_runs){made, runs, lengths, longest};
    return 0;
}

static int take_ids(const order *given, bounds fewest, fvi_block_batch *batch, fvi_run *blocks)
{
    batch->merged = batch->singles = (fvi_runs){given->count, blocks, NULL, 1};
    return copy_ids(given->ids, given->remote_ids, given->count, fewest, blocks)
               ? 0
               : merge_ids(given, fewest, blocks, &batch->merged);
}

/* ---- The batch ---- */

static int find_regions(order *given)
{
    const fv_blocks *local = given->local;
    const fv_remote_blocks *remote = given->remote;

    if (local->pool_count != remote->pool_count)
        return fvi_fail(EINVAL,
                        "the count of pools is %" PRIu64 " here, and %" PRIu64 " at the peer",
                        local->pool_count, remote->pool_count);

    int code = fvi_pools_regions("local", local->pools, local->pool_count, local->region_count,
                                 &given->near);

    return code ? code
                : fvi_pools_regions("remote", remote->pools, remote->pool_count,
                                    remote->region_count, &given->far);
}

static int make_batch(order *given, fvi_block_batch **made)
{
    const size_t per_block = 2 * sizeof(fvi_run) + sizeof(uint64_t); /* single, and merged */
    int code = find_regions(given);

    if (code)
        return code;

    const size_t size = sizeof(fvi_block_batch) +
                        (given->near.count + given->far.count + 2) * sizeof(fvi_segment) +
                        given->local->pool_count * sizeof(fvi_pool_pair) + given->count * per_block;
    fvi_block_batch *batch = given->count < SIZE_MAX / 2 / per_block ? malloc(size) : NULL;
    bounds fewest;

    if (!batch)
        return fvi_fail(ENOMEM, "no memory for %" PRIu64 " blocks", given->count);
    *batch = (fvi_block_batch){.size = size, .segment_count = given->near.count};
    batch->segments = (void *)(batch + 1);
    batch->remote_segments = batch->segments + given->near.count + 1;
    batch->pools = (void *)(batch->remote_segments + given->far.count + 1);
    code = copy_local_regions(given, batch->segments);
    if (!code)
        code = copy_remote_regions(given, batch->remote_segments);
    if (!code)
        code = pair_pools(given, batch, &fewest);
    if (!code)
        code = take_ids(given, fewest, batch, (void *)(batch->pools + given->local->pool_count));
    if (code)
        free(batch);
    else
        *made = batch;
    return code;
}

/* Counts a use of each of so many regions, under the lock. */
static int use_regions(fv_connection *connection, fvi_segment *segments, uint64_t count)
{
    fvi_engine *engine = fvi_engine_of(connection);
    fvi_error error;

    fvi_engine_lock(engine);
    int code = connection->accepts_posts ? 0 : fvi_connection_require_peer(connection);

    for (fvi_segment *at = segments; at < segments + count && !code; at++) {
        while (!code && !(at->use = fvi_region_find_use(&engine->regions, at->region)))
            if (fvi_region_add_use(&engine->regions, at->region, &error))
                code = fvi_error_report(&error);
        if (!code)
            at->use->count++;
    }
    fvi_engine_unlock(engine);
    return code;
}

/* A list may have a million regions, so the lock is given up now and then. */
static int admit_batch(fv_connection *connection, fvi_block_batch *batch, uint32_t flags)
{
    fvi_engine *engine = fvi_engine_of(connection);
    fvi_needs needs = {.copied_bytes = batch->size, .flags = flags};
    int code = 0;

    for (uint64_t i = 0; i < batch->segment_count && !code; i += REGIONS_PER_LOCK)
        code = use_regions(connection, batch->segments + i,
                           FVI_MIN(batch->segment_count - i, REGIONS_PER_LOCK));
    if (!code)
        code = fvi_admit(connection, &needs);
    if (!code)
        return 0;
    fvi_engine_lock(engine);
    fvi_block_batch_free(batch);
    if (!engine->channel) /* it has been stopped meanwhile */
        fvi_region_user_clear(&engine->regions);
    fvi_engine_unlock(engine);
    return code;
}

static int64_t post_blocks(order *given, uint32_t flags, uint32_t imm)
{
    fv_connection *connection = given->connection;
    fvi_send_queue *queue = &connection->member.sends;
    fvi_block_batch *batch;
    int code = fvi_check_flags(connection, given->kind, flags);

    if (code)
        return code;
    if (fvi_device_is_inherited(fvi_device_of(connection)))
        return fvi_device_refuse_child(fvi_device_of(connection));
    code = make_batch(given, &batch);
    if (code)
        return fvi_fail(-code, "no blocks were posted: %s", fv_last_error());
    /* With no bytes to move it still takes its turn, and delivers its immediate. */
    if (!batch->pool_count || !given->count) {
        free(batch);
        return fv_connection_write_bytes(
            connection, "", 0, &(fv_remote_region){.access = FV_REMOTE_WRITE}, 0, flags, imm);
    }
    code = admit_batch(connection, batch, flags);
    if (code)
        return code;

    fvi_op *op = fvi_send_queue_next(queue, given->kind, FVI_FROM_BLOCKS, flags);
    const fvi_segment *first = batch->pools->remote.first;

    op->blocks = batch;
    op->piece = (fvi_piece){.remote = first->address}; /* for an empty notice */
    op->rkey = first->key;
    op->imm = imm;
    queue->copied_bytes += batch->size;
    return fvi_submit(connection);
}

int64_t fv_connection_write_blocks(fv_connection *connection, const fv_blocks *local,
                                   const uint64_t *ids, const fv_remote_blocks *remote,
                                   const uint64_t *remote_ids, uint64_t count, uint32_t flags,
                                   uint32_t imm)
{
    order given = {connection, FVI_OP_WRITE, local, remote, ids, remote_ids, count, {0}, {0}};

    return post_blocks(&given, flags, imm);
}

int64_t fv_connection_read_blocks(fv_connection *connection, const fv_blocks *local,
                                  const uint64_t *ids, const fv_remote_blocks *remote,
                                  const uint64_t *remote_ids, uint64_t count, uint32_t flags)
{
    order given = {connection, FVI_OP_READ, local, remote, ids, remote_ids, count, {0}, {0}};

    return post_blocks(&given, flags, 0);
}
