#include "queue/block_batch.h"

#include <stdlib.h>

#include "queue/request.h"

static inline uint64_t address_at(const fvi_segment *segment, uint64_t position)
{
    return segment->address + (position - segment->position);
}

/* The loop that blocks spend their time in, for a pool in which each run is one request. Like
 * add_uniform() in chain.c it decides nothing, so `has_lengths` must be a constant. */
static FVI_INLINE fv_send_wr *add_whole_runs(fvi_send_queue *queue, fvi_op *op,
                                             const fvi_pool_pair *pool, const fvi_runs *runs,
                                             fv_send_wr *wr, uint64_t room, bool has_lengths)
{
    const fvi_segment *near = pool->local.first, *far = pool->remote.first;
    const uint64_t size = pool->block_size;
    const bool inlines = size * runs->longest <= queue->limits.max_inline &&
                         fvi_inline_limit(queue, op->kind, near->region);
    const uint64_t here =
        address_at(near, pool->local.position) + (inlines ? fvi_to_pointer(near->region) : 0);
    const uint64_t there = address_at(far, pool->remote.position);
    const uint64_t stride = pool->local.stride, remote_stride = pool->remote.stride;
    const fvi_alike alike = fvi_alike_for(op->kind, inlines, near->key, far->key);
    const uint64_t count = FVI_MIN(runs->count - op->index, room);
    const fvi_run *run = runs->at + op->index, *const end = run + count;
    const uint64_t *length = has_lengths ? runs->lengths + op->index : NULL;
    fv_sge *sge = wr->sg_list;

    fvi_number_alike(queue, wr, count);
    op->index += count;
#pragma GCC unroll 4
    for (; run < end; run++, wr++, sge++)
        fvi_fill_alike(wr, sge, alike,
                       (fvi_piece){here + run->id * stride, there + run->remote_id * remote_stride,
                                   has_lengths ? *length++ * size : size});
    return wr;
}

/* The last of a pool's segments that starts at or before `position`. */
static const fvi_segment *segment_at(const fvi_pool_side *side, uint64_t position)
{
    const fvi_segment *low = side->first, *high = side->last;

    while (low < high) {
        const fvi_segment *middle = high - (high - low) / 2;

        if (middle->position <= position)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* Adds as much of the next run as one request can carry, within one region of each side. */
static FVI_NOINLINE void add_piece(fvi_send_queue *queue, fvi_op *op, const fvi_pool_pair *pool,
                                   const fvi_runs *runs, fv_send_wr *wr)
{
    const fvi_run run = runs->at[op->index];
    const uint64_t blocks = runs->lengths ? runs->lengths[op->index] : 1;
    const uint64_t left = blocks * pool->block_size - op->offset;
    const uint64_t here = pool->local.position + run.id * pool->local.stride + op->offset;
    const uint64_t there = pool->remote.position + run.remote_id * pool->remote.stride + op->offset;
    const fvi_segment *near = segment_at(&pool->local, here),
                      *far = segment_at(&pool->remote, there);
    const uint64_t within = FVI_MIN(near[1].position - here, far[1].position - there);
    const uint64_t length = FVI_MIN(FVI_MIN(left, within), queue->limits.max_transfer);

    fvi_fill_transfer(wr, ++queue->requests_posted, fvi_opcodes[op->kind],
                      (fv_sge){address_at(near, here), (uint32_t)length, near->key},
                      fvi_inline_limit(queue, op->kind, near->region),
                      fvi_to_pointer(near->region));
    wr->wr.rdma.remote_addr = address_at(far, there);
    wr->wr.rdma.rkey = far->key;
    op->index += length == left;
    op->offset = length == left ? 0 : op->offset + length;
}

fv_send_wr *fvi_add_blocks(fvi_send_queue *queue, fvi_op *op, fv_send_wr *wr,
                           const fv_send_wr *limit)
{
    fvi_block_batch *batch = op->blocks;

    while (wr < limit && batch->next_pool < batch->pool_count) {
        const fvi_pool_pair *pool = &batch->pools[batch->next_pool];
        const uint64_t size = pool->block_size;
        const fvi_runs *runs = pool->local.stride == size && pool->remote.stride == size
                                   ? &batch->merged
                                   : &batch->singles;

        if (FVI_UNLIKELY(pool->local.first != pool->local.last ||
                         pool->remote.first != pool->remote.last ||
                         size * runs->longest > queue->limits.max_transfer))
            add_piece(queue, op, pool, runs, wr++);
        else if (runs->lengths)
            wr = add_whole_runs(queue, op, pool, runs, wr, (uint64_t)(limit - wr), true);
        else
            wr = add_whole_runs(queue, op, pool, runs, wr, (uint64_t)(limit - wr), false);
        if (op->index == runs->count) {
            op->index = 0;
            batch->next_pool++;
        }
    }
    return wr;
}

void fvi_block_batch_free(fvi_block_batch *batch)
{
    for (uint64_t i = 0; i < batch->segment_count && batch->segments[i].use; i++)
        fvi_region_end_use(batch->segments[i].use);
    free(batch);
}
