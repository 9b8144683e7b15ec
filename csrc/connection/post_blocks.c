/* Posting blocks. The lists are copied and checked before the lock is taken. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

static int copy_local_regions(const order *given, fvi_segment *segments)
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

static int copy_remote_regions(const order *given, fvi_segment *segments)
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

static int pair_pools(const order *given, fvi_block_batch *batch, bounds *fewest)
{
    fvi_pool_pair *pair = batch->pools;

    *fewest = (bounds){UINT64_MAX, UINT64_MAX};
    for (uint64_t i = 0; i < given->local->pool_count; i++) {
        const fv_pool *near = &given->local->pools[i], *far = &given->remote->pools[i];
        int code = place_pool("local", i, near,
                              batch->segments + (near->region - given->near.first), &pair->local);

        if (!code)
            code = place_pool("remote", i, far,
                              batch->remote_segments + (far->region - given->far.first),
                              &pair->remote);
        if (FVI_UNLIKELY(code))
            return code;
        if (FVI_UNLIKELY(near->block_size != far->block_size))
            return fvi_fail(EINVAL,
                            "the block size of pool %" PRIu64 " is %" PRIu64
                            " bytes here, and %" PRIu64 " at the peer",
                            i, near->block_size, far->block_size);
        fewest->local = FVI_MIN(fewest->local, near->count);
        fewest->remote = FVI_MIN(fewest->remote, far->count);
        pair->block_size = near->block_size;
        pair += near->block_size != 0;
    }
    batch->pool_count = (uint64_t)(pair - batch->pools);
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

/* Checks the ids while it gathers them into runs, for which `words` has room. */
static int merge_neighbours(const order *given, bounds fewest, fvi_block_batch *batch,
                            uint64_t *words)
{
    const uint64_t count = given->count;
    const uint64_t *ids = batch->singles.ids, *remote_ids = batch->singles.remote_ids;
    uint64_t *firsts = words, *remote_firsts = words + count, *lengths = words + 2 * count;
    uint64_t runs = 0, longest = 1;

    for (uint64_t i = 0; i < count; i++) {
        if (FVI_UNLIKELY(ids[i] >= fewest.local))
            return refuse_block("local", given->local->pools, fewest.local, i, ids[i]);
        if (FVI_UNLIKELY(remote_ids[i] >= fewest.remote))
            return refuse_block("remote", given->remote->pools, fewest.remote, i, remote_ids[i]);
        if (i && ids[i] == ids[i - 1] + 1 && remote_ids[i] == remote_ids[i - 1] + 1) {
            lengths[runs - 1]++;
            longest = FVI_MAX(longest, lengths[runs - 1]);
        } else {
            firsts[runs] = ids[i];
            remote_firsts[runs] = remote_ids[i];
            lengths[runs++] = 1;
        }
    }
    batch->merged = (fvi_runs){runs, firsts, remote_firsts, lengths, 1, longest};
    return 0;
}

/* Whether all are in range, and no two are neighbours. So it mostly is in a cache that has aged. */
static bool are_all_single(const uint64_t *ids, const uint64_t *remote_ids, uint64_t count,
                           bounds fewest)
{
    uint64_t next = UINT64_MAX;

#pragma GCC unroll 4
    for (uint64_t i = 0; i < count; i++) {
        if (FVI_UNLIKELY(ids[i] >= fewest.local || remote_ids[i] >= fewest.remote))
            return false;
        if (FVI_UNLIKELY(ids[i] == next) && remote_ids[i] == remote_ids[i - 1] + 1)
            return false;
        next = ids[i] + 1;
    }
    return true;
}

/* It is the copy that is checked, so a thread that changes the ids cannot slip a number past. */
static int copy_ids(const order *given, bounds fewest, fvi_block_batch *batch, uint64_t *words)
{
    static const uint64_t one = 1;
    const uint64_t count = given->count;

    if (count) {
        memcpy(words, given->ids, count * sizeof(*words));
        memcpy(words + count, given->remote_ids, count * sizeof(*words));
    }
    batch->merged = batch->singles = (fvi_runs){count, words, words + count, &one, 0, 1};
    return are_all_single(words, words + count, count, fewest)
               ? 0
               : merge_neighbours(given, fewest, batch, words + 2 * count);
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
    const size_t per_block = 5 * sizeof(uint64_t); /* two ids, and a run */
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
        code = copy_ids(given, fewest, batch, (void *)(batch->pools + given->local->pool_count));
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
