/* A transfer of blocks, as a send queue keeps it: its pools, and the numbers of the blocks. Their
 * product is never stored; each work request is made as there is room for it. */
#ifndef FVI_QUEUE_BLOCK_BATCH_H
#define FVI_QUEUE_BLOCK_BATCH_H

#include "queue/send_queue.h"

/* A region of either side. Those of a side are taken to lie end to end, and a position counts from
 * the start of the first. One more segment follows them, for its `position`. */
typedef struct fvi_segment {
    uint64_t position, address;
    uint32_t key;
    fv_region *region;   /* these two: on the local side */
    fvi_region_use *use; /* NULL until it is counted */
} fvi_segment;

typedef struct fvi_pool_side {
    const fvi_segment *first, *last;
    uint64_t position, stride;
} fvi_pool_side;

/* Blocks that are neighbours on both sides, by the first of them. */
typedef struct fvi_run {
    uint64_t id, remote_id;
} fvi_run;

typedef struct fvi_runs {
    uint64_t count;
    const fvi_run *at;
    const uint64_t *lengths; /* in blocks; NULL if each is 1 */
    uint64_t longest;
} fvi_runs;

typedef struct fvi_pool_pair {
    fvi_pool_side local, remote;
    uint64_t block_size; /* never 0 */
} fvi_pool_pair;

typedef struct fvi_block_batch {
    uint64_t size; /* of this allocation, which holds all that it points to */
    fvi_segment *segments, *remote_segments;
    uint64_t segment_count; /* of the local side */
    fvi_pool_pair *pools;
    uint64_t pool_count, next_pool;
    fvi_runs singles; /* one for each block */
    fvi_runs merged;  /* for pools that have no gaps */
} fvi_block_batch;

/* How many transfers an operation stands for. Each block of each pool is one. */
static inline uint64_t fvi_transfers_of(const fvi_op *op)
{
    if (op->source == FVI_FROM_BLOCKS)
        return op->blocks->pool_count * op->blocks->singles.count;
    return op->source == FVI_FROM_BATCH ? op->pieces->count : !fvi_is_void(op);
}

/* Fills requests from `wr` on, up to `limit`, and returns the first that it has not filled. */
fv_send_wr *fvi_add_blocks(fvi_send_queue *queue, fvi_op *op, fv_send_wr *wr,
                           const fv_send_wr *limit);

/* Ends its uses of regions, and frees it. */
void fvi_block_batch_free(fvi_block_batch *batch);

#endif
