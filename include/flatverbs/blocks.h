/* Level 2: one batch across many regions, for a KV cache or a model's weights.
 *
 * A pool is a run of equal blocks. A transfer moves the same blocks of every pool of a list. Lists
 * are plain arrays that stay the caller's: some of the pools are a list too. The functions that
 * take no connection are pure, and follow the rules of endpoint.h. */
#ifndef FLATVERBS_BLOCKS_H
#define FLATVERBS_BLOCKS_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/connection.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most pools, and the most regions, in one list. */
#define FV_POOLS_MAX 1048576

/* Block i is `block_size` bytes from `offset + i * stride` on. */
typedef struct fv_pool {
    uint32_t region; /* its index in the list of regions */
    /* For a pool that is larger than the card's largest region: it runs on through so many of the
     * following regions, as if they lay end to end. Usually 0. */
    uint32_t more_regions;
    uint64_t offset;
    uint64_t block_size;
    uint64_t stride; /* at least `block_size`, if there are several blocks */
    uint64_t count;  /* of blocks */
} fv_pool;

/* Of the regions, only those from the first to the last that a pool names are looked at. */
typedef struct fv_blocks {
    fv_region *const *regions;
    uint64_t region_count;
    const fv_pool *pools;
    uint64_t pool_count;
} fv_blocks;

/* The same, as peers see it. */
typedef struct fv_remote_blocks {
    const fv_remote_region *regions;
    uint64_t region_count;
    const fv_pool *pools;
    uint64_t pool_count;
} fv_remote_blocks;

/* Copies block `ids[i]` of each local pool to block `remote_ids[i]` of the same remote pool, or
 * from it, for each i below `count`, under one ticket. Neighbouring blocks go as one request. It
 * posts as connection.h says. All arrays are copied, in memory that grows with pools plus blocks.
 *
 * Both sides need as many pools, with the same block sizes (else -EINVAL), but may differ in
 * strides and counts. If any block is out of range (-ERANGE), none moves. */
int64_t fv_connection_write_blocks(fv_connection *connection, const fv_blocks *local,
                                   const uint64_t *ids, const fv_remote_blocks *remote,
                                   const uint64_t *remote_ids, uint64_t count, uint32_t flags,
                                   uint32_t imm);
int64_t fv_connection_read_blocks(fv_connection *connection, const fv_blocks *local,
                                  const uint64_t *ids, const fv_remote_blocks *remote,
                                  const uint64_t *remote_ids, uint64_t count, uint32_t flags);

/* Fills `parts`, which may be `pools`, with pools whose blocks are `length` bytes of these pools'
 * blocks from `offset` on; or fails with -ERANGE. */
int fv_pools_part(const fv_pool *pools, uint64_t count, uint64_t offset, uint64_t length,
                  fv_pool *parts);

/* Writes the bytes and returns their count; with `bytes` NULL it only counts. Fails with -EINVAL or
 * -ERANGE if a pool makes no sense, and with -EMSGSIZE if the bytes do not fit. */
int64_t fv_remote_blocks_to_bytes(const fv_remote_blocks *blocks, void *bytes, size_t capacity);

/* Reads exactly one list, which with all that it points to is the caller's to free. */
int fv_remote_blocks_from_bytes(const void *bytes, size_t length, fv_remote_blocks **blocks);
void fv_remote_blocks_free(fv_remote_blocks *blocks);

#define FV_TENSOR_TEXT_MAX 1024 /* the size of the longest name or dtype, with its NUL */
#define FV_TENSOR_NDIM_MAX 64

/* What a pool of one block holds. */
typedef struct fv_tensor {
    const char *name;  /* in UTF-8 */
    const char *dtype; /* as NumPy and torch call it: "float32", "bfloat16" */
    uint64_t ndim;
    const uint64_t *shape;
    const uint64_t *strides; /* in elements */
} fv_tensor;

/* As for blocks, with a tensor for each pool. Decoded tensors are freed with their `blocks`. */
int64_t fv_remote_tensors_to_bytes(const fv_remote_blocks *blocks, const fv_tensor *tensors,
                                   void *bytes, size_t capacity);
int fv_remote_tensors_from_bytes(const void *bytes, size_t length, fv_remote_blocks **blocks,
                                 const fv_tensor **tensors);

#ifdef __cplusplus
}
#endif

#endif
