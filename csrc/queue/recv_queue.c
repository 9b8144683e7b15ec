#include "queue/recv_queue.h"

_Static_assert(sizeof(fvi_arrival) + 32 <= FVI_MESSAGE_OVERHEAD, "it covers malloc()'s part too");

void fvi_inbox_init(fvi_inbox *inbox)
{
    *inbox = (fvi_inbox){0};
    fvi_list_init(&inbox->unread);
    fvi_list_init(&inbox->over_cap);
}

void fvi_recv_queue_init(fvi_recv_queue *queue)
{
    *queue = (fvi_recv_queue){0};
    fvi_list_init(&queue->in_device);
    fvi_list_init(&queue->movable);
    for (int i = 0; i < FVI_RECV_CHAIN; i++)
        queue->chain[i] =
            (fv_recv_wr){.next = &queue->chain[i + 1], .sg_list = &queue->sges[i], .num_sge = 1};
}

static fvi_recv_buffer *buffer_at(fvi_buffers *buffers, uint32_t index)
{
    return (fvi_recv_buffer *)(void *)buffers->headers + index;
}

int fvi_recv_buffers_create(fv_device *device, uint32_t count, uint32_t size, fvi_buffers **buffers,
                            fvi_error *error)
{
    const fvi_buffers_kind kind = {"receive", sizeof(fvi_recv_buffer), 0};
    int code = fvi_buffers_create(device, &kind, count, size, buffers, error);

    for (uint32_t i = 0; i < count && !code; i++) {
        fvi_recv_buffer *buffer = buffer_at(*buffers, i);

        buffer->data = (*buffers)->memory + i * (*buffers)->stride;
        buffer->set = *buffers;
        fvi_list_init(&buffer->node);
    }
    return code;
}

int fvi_recv_queue_post_chain(fvi_recv_queue *queue)
{
    fv_recv_wr *last = &queue->chain[queue->put_off - 1];
    int code = 0;

    queue->put_off = 0;
    last->next = NULL;
    if (queue->qp)
        code = fv_post_recv(queue->qp, queue->chain, NULL);
    else if (queue->srq)
        code = fv_post_srq_recv(queue->srq, queue->chain, NULL);
    last->next = last + 1;
    return code;
}

int fvi_recv_queue_add(fvi_recv_queue *queue, fvi_buffers *buffers)
{
    int code = 0;

    buffers->next = queue->buffers;
    queue->buffers = buffers;
    queue->total += buffers->count;
    for (uint32_t i = 0; i < buffers->count && !code; i++)
        code = fvi_recv_queue_post(queue, buffer_at(buffers, i));
    return code ? code : fvi_recv_queue_flush(queue);
}

void fvi_recv_queue_free(fvi_recv_queue *queue)
{
    for (fvi_buffers *buffers; (buffers = queue->buffers);) {
        queue->buffers = buffers->next;
        fvi_buffers_destroy(buffers);
    }
}

int fvi_recv_queue_recycle(fvi_recv_queue *queue, const fv_wc *wc)
{
    fvi_recv_buffer *buffer = (fvi_recv_buffer *)(uintptr_t)wc->wr_id;

    queue->posted--;
    queue->doubted -= buffer->doubt != FVI_SURE;
    fvi_list_remove(&buffer->node);
    /* A private queue has failed with its queue pair. */
    return queue->srq ? fvi_recv_queue_post(queue, buffer) : 0;
}

/* ---- Copying messages out ---- */

fvi_arrival *fvi_arrival_copy(const fvi_recv_buffer *buffer, uint32_t size)
{
    fvi_arrival *copy = malloc(sizeof(*copy) + size);

    if (copy)
        memcpy(copy + 1, buffer->data, size);
    return copy;
}

int fvi_recv_queue_move(fvi_recv_queue *queue, fvi_recv_buffer *buffer, fvi_arrival *copy)
{
    fvi_arrival *arrival = &buffer->arrival;

    fvi_list_remove(&buffer->node);
    if (!copy || fvi_list_is_empty(&arrival->in_inbox)) {
        free(copy);
        return 0;
    }
    *copy = *arrival;
    copy->is_copy = true;
    fvi_list_replace(&arrival->in_inbox, &copy->in_inbox);
    fvi_list_replace(&arrival->in_order, &copy->in_order);
    copy->inbox->cost_copied += fvi_arrival_cost(copy);
    queue->cost_copied += fvi_arrival_cost(copy);
    return fvi_recv_queue_release(queue, buffer);
}

/* ---- Buffers that never come back ---- */

/* The device may be writing to it now, and either value is a true answer. */
__attribute__((no_sanitize("thread"))) static bool is_touched(const fvi_recv_buffer *buffer)
{
    return *(const volatile uint64_t *)(const void *)buffer->data != FVI_UNTOUCHED;
}

/* The device takes buffers in order, so those in doubt are at the front. */
void fvi_recv_queue_doubt(fvi_recv_queue *queue)
{
    FVI_LIST_FOR_EACH (node, &queue->in_device) {
        fvi_recv_buffer *buffer = FVI_CONTAINER_OF(node, fvi_recv_buffer, node);

        if (buffer->doubt)
            continue;
        if (!is_touched(buffer))
            return;
        buffer->doubt = FVI_IN_DOUBT;
        queue->doubted++;
    }
}

void fvi_recv_queue_reclaim(fvi_recv_queue *queue, uint32_t slots)
{
    FVI_LIST_FOR_EACH (node, &queue->in_device) {
        fvi_recv_buffer *buffer = FVI_CONTAINER_OF(node, fvi_recv_buffer, node);

        if (!buffer->doubt)
            return;
        if (buffer->doubt == FVI_IN_DOUBT || fvi_recv_queue_free_buffers(queue) >= slots) {
            buffer->doubt = FVI_AWAITS_WITNESSES;
            continue;
        }
        fvi_recv_queue_recycle(queue, &(fv_wc){.wr_id = (uintptr_t)buffer});
    }
}
