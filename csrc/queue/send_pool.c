#include "queue/send_pool.h"

/* No send queue holds more than one of so many parts of the pool. */
#define SHARES 16

int fvi_send_buffers_create(fv_device *device, uint32_t count, uint32_t size, fvi_buffers **buffers,
                            fvi_error *error)
{
    const fvi_buffers_kind kind = {"send", sizeof(fvi_send_buffer), 0};
    int code = fvi_buffers_create(device, &kind, count, size, buffers, error);

    for (uint32_t i = 0; i < count && !code; i++)
        *fvi_send_buffer_at(*buffers, i) = (fvi_send_buffer){
            .data = (*buffers)->memory + i * (*buffers)->stride,
            .set = *buffers,
        };
    return code;
}

void fvi_send_pool_open(fvi_send_pool *pool, fvi_buffers *buffers, uint32_t queues)
{
    pool->buffers = buffers;
    fvi_list_init(&pool->free);
    for (uint32_t i = 0; i < buffers->count; i++)
        fvi_send_pool_return(pool, fvi_send_buffer_at(buffers, i));
    pool->share = FVI_MAX(buffers->count / FVI_MIN(queues, SHARES), 1);
    pool->reserved = queues > SHARES ? FVI_MIN(queues, buffers->count / 2) : 0;
    pool->max_copy = queues > 1 ? FVI_MIN(buffers->size, FVI_SHORT_COPY) : buffers->size;
    for (size_t i = 0; i < FVI_CHAIN_MAX; i++) {
        pool->chain[i].next = &pool->chain[i + 1];
        pool->chain[i].sg_list = &pool->sges[i];
    }
}

fvi_buffers *fvi_send_pool_close(fvi_send_pool *pool)
{
    fvi_buffers *buffers = pool->buffers;

    pool->buffers = NULL;
    pool->free_count = 0;
    return buffers;
}
