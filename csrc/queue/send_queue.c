#include "queue/send_queue.h"

#include <stdlib.h>

#define FIRST_OPS       16
#define MOST_KEPT_WORDS (3 << 20) /* 24 MiB */

bool fvi_send_queue_init(fvi_send_queue *queue, fvi_send_pool *pool, const fvi_send_limits *limits)
{
    *queue = (fvi_send_queue){
        .pool = pool,
        .limits = *limits,
        .ops = malloc(FIRST_OPS * sizeof(fvi_op)),
        .ops_mask = FIRST_OPS - 1,
        .cost_allowed = UINT64_MAX,
    };
    fvi_list_init(&queue->held);
    fvi_list_init(&queue->revoked);
    return queue->ops != NULL;
}

void fvi_send_queue_free(fvi_send_queue *queue)
{
    free(queue->ops);
    free(queue->cancelled);
}

bool fvi_send_queue_can_overflow(const fvi_send_queue *queue, uint64_t copied_bytes)
{
    uint64_t held = (queue->last - queue->succeeded) * sizeof(fvi_op) + queue->copied_bytes;

    return fvi_copy_fits(held, copied_bytes + sizeof(fvi_op), FVI_HARD_LIMIT);
}

static bool resize(fvi_send_queue *queue, uint64_t count)
{
    fvi_op *ops = malloc(count * sizeof(*ops));

    if (!ops)
        return false;
    for (uint64_t ticket = atomic_load(&queue->finished) + 1; ticket <= queue->last; ticket++)
        ops[ticket & (count - 1)] = *fvi_op_at(queue, ticket);
    free(queue->ops);
    queue->ops = ops;
    queue->ops_mask = count - 1;
    return true;
}

bool fvi_send_queue_grow(fvi_send_queue *queue)
{
    return resize(queue, 2 * (queue->ops_mask + 1));
}

void fvi_send_queue_shrink(fvi_send_queue *queue)
{
    if (atomic_load(&queue->finished) == queue->last && queue->ops_mask >= FIRST_OPS)
        resize(queue, FIRST_OPS);
}

fvi_send_buffer *fvi_send_queue_take_buffer(fvi_send_queue *queue)
{
    if (FVI_LIKELY(fvi_send_pool_offers(queue->pool, queue->held_count)))
        return fvi_send_pool_take(queue->pool);
    queue->own_is_free = false;
    return fvi_send_buffer_at(queue->own, 0);
}

void fvi_send_queue_return_buffer(fvi_send_queue *queue, fvi_send_buffer *buffer)
{
    if (FVI_LIKELY(buffer->set == queue->pool->buffers))
        fvi_send_pool_return(queue->pool, buffer);
    else if (buffer->set == queue->own)
        queue->own_is_free = true;
}

fvi_pieces *fvi_pieces_take(fvi_send_pool *pool, uint64_t words)
{
    fvi_pieces *pieces = atomic_exchange(&pool->spare_pieces, NULL);

    if (pieces && pieces->capacity >= words)
        return pieces;
    free(pieces);
    pieces = malloc(sizeof(*pieces) + words * sizeof(pieces->words[0]));
    if (pieces)
        pieces->capacity = words;
    return pieces;
}

void fvi_pieces_return(fvi_send_pool *pool, fvi_pieces *pieces)
{
    free(pieces->capacity <= MOST_KEPT_WORDS ? atomic_exchange(&pool->spare_pieces, pieces)
                                             : pieces);
}
