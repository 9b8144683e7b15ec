/* What the send queues of one engine share: the registered buffers that carry unregistered bytes
 * and the results of atomics, and room to build work requests in. */
#ifndef FVI_QUEUE_SEND_POOL_H
#define FVI_QUEUE_SEND_POOL_H

#include "queue/buffers.h"

/* The most requests that are posted, or completions that are polled, in one call. */
#define FVI_CHAIN_MAX 32

typedef struct fvi_send_buffer {
    char *data;
    fvi_buffers *set;
    fvi_list node;    /* among the free ones, or those that its send queue holds */
    uint64_t request; /* that holds it */
} fvi_send_buffer;

typedef struct fvi_send_pool {
    fvi_buffers *buffers; /* NULL unless it is open */
    fvi_list free;
    uint32_t free_count;
    uint32_t share;    /* the most that one send queue may hold */
    uint32_t reserved; /* so many are kept for the queues that hold none */
    uint32_t max_copy; /* the longest that is made under the engine's lock */
    uint64_t returns;  /* counts the buffers that have come back */

    /* One batch's arrays are kept, so that a steady stream of batches allocates nothing. */
    _Atomic(struct fvi_pieces *) spare_pieces;

    fv_send_wr chain[FVI_CHAIN_MAX]; /* each stays linked to the next, and to its entry below */
    fv_sge sges[FVI_CHAIN_MAX];
} fvi_send_pool;

/* Registers `count` buffers, whose headers are ready for use. May block. */
int fvi_send_buffers_create(fv_device *device, uint32_t count, uint32_t size, fvi_buffers **buffers,
                            fvi_error *error);

static inline fvi_send_buffer *fvi_send_buffer_at(fvi_buffers *buffers, uint32_t index)
{
    return (fvi_send_buffer *)(void *)buffers->headers + index;
}

/* Takes over `buffers`, for up to `queues` send queues. */
void fvi_send_pool_open(fvi_send_pool *pool, fvi_buffers *buffers, uint32_t queues);

/* Returns the buffers, or NULL, for the caller to destroy. */
fvi_buffers *fvi_send_pool_close(fvi_send_pool *pool);

/* Whether a send queue that holds `held` buffers may take another. */
static inline bool fvi_send_pool_offers(const fvi_send_pool *pool, uint32_t held)
{
    return held < pool->share && pool->free_count > (held ? pool->reserved : 0);
}

/* The one that was freed last, and so is warmest. */
static inline fvi_send_buffer *fvi_send_pool_take(fvi_send_pool *pool)
{
    fvi_list *node = pool->free.previous;

    fvi_list_remove(node);
    pool->free_count--;
    return FVI_CONTAINER_OF(node, fvi_send_buffer, node);
}

static inline void fvi_send_pool_return(fvi_send_pool *pool, fvi_send_buffer *buffer)
{
    fvi_list_append(&pool->free, &buffer->node);
    pool->free_count++;
    pool->returns++;
}

#endif
