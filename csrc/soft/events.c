/* Completion channels and asynchronous events. Each has an eventfd that counts its queue, so that
 * waiting for an event is a read(), which blocks, restarts and polls as it does on a card. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/queues.h"

typedef struct queued_event {
    fv_async_event event;
    const void *object;
    fvi_list in_context;
} queued_event;

int fvi_soft_open_event_fd(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);

    if (fd < 0)
        fvi_soft_complain(errno, "cannot make a descriptor for events: %s",
                          fvi_errno_text(errno).text);
    return fd;
}

/* Never blocks. Where that cannot be had (before Linux 5.12), a reader skips the stale count. */
static void take_back_count(int fd)
{
    const long no_offset = -1, no_wait = 8; /* RWF_NOWAIT */
    eventfd_t count;

    /* musl has no preadv2() before 1.2.5, and glibc's could cancel the thread. */
    syscall(SYS_preadv2, fd, &(struct iovec){&count, sizeof count}, 1L, no_offset, 0L, no_wait);
}

/* Takes one count and enters the engine, in which the queue is then not empty. */
static bool await_event(fv_context *context, int fd, const fvi_list *queue)
{
    soft_engine *engine = soft_engine_of(context);

    /* A child must not take its parent's counts. */
    if (engine->lock.abandoned)
        return soft_enter(engine);
    for (;;) {
        eventfd_t count;

        if (eventfd_read(fd, &count))
            return false;
        soft_enter(engine);
        if (!fvi_list_is_empty(queue))
            return true;
        soft_leave(engine);
    }
}

/* Takes no lock: the thread that waits for this may free the object and the engine at once. */
static void acknowledge(soft_tally *tally, unsigned count)
{
    atomic_fetch_add(&tally->acknowledged, count);
}

void fvi_soft_await_acks(fv_context *context, const soft_tally *tally, const char *what)
{
    soft_engine *engine = soft_engine_of(context);

    if (soft_context_of(context)->closing || (int)(tally->taken - tally->acknowledged) <= 0)
        return;
    fvi_soft_trace("destroying %s waits until its %u events are acknowledged", what,
                   tally->taken - tally->acknowledged);
    while ((int)(tally->taken - tally->acknowledged) > 0) {
        soft_leave(engine);
        poll(NULL, 0, 1);
        soft_enter(engine);
    }
}

fv_comp_channel *fvi_soft_create_comp_channel(fv_context *context)
{
    soft_channel *channel = fvi_soft_begin_object(context, sizeof *channel, "a channel");

    if (!channel)
        return NULL;
    channel->native = (fv_comp_channel){.context = context, .fd = fvi_soft_open_event_fd()};
    if (channel->native.fd < 0) {
        free(channel);
        channel = NULL;
    } else {
        fvi_list_init(&channel->ready);
        soft_enrol(context, SOFT_CHANNEL, &channel->member, channel);
    }
    soft_leave(soft_engine_of(context));
    return (fv_comp_channel *)channel;
}

int fvi_soft_destroy_comp_channel(fv_comp_channel *handle)
{
    FVI_UNCANCELLABLE;
    soft_channel *channel = (soft_channel *)handle;
    int error = fvi_soft_end_object(handle->context, &channel->member, &channel->users, "channel");

    if (error)
        return error;
    soft_leave(soft_engine_of(handle->context));
    close(handle->fd);
    free(channel);
    return 0;
}

void fvi_soft_notify(soft_cq *cq)
{
    soft_channel *channel = (soft_channel *)cq->native.cq_base.channel;

    cq->arming = SOFT_UNARMED;
    cq->engine->armed_cqs--;
    cq->engine->notified++;
    if (!cq->notices++)
        fvi_list_append(&channel->ready, &cq->in_channel);
    soft_count_up(channel->native.fd);
}

void fvi_soft_withdraw_notices(soft_cq *cq)
{
    for (; cq->notices; cq->notices--)
        take_back_count(cq->native.cq_base.channel->fd);
    fvi_list_remove(&cq->in_channel);
}

int fvi_soft_get_cq_event(fv_comp_channel *handle, fv_cq **out, void **cq_context)
{
    soft_channel *channel = (soft_channel *)handle;
    soft_cq *cq;

    if (!await_event(handle->context, handle->fd, &channel->ready))
        return -1;
    cq = FVI_CONTAINER_OF(channel->ready.next, soft_cq, in_channel);
    fvi_list_remove(&cq->in_channel);
    if (--cq->notices)
        fvi_list_append(&channel->ready, &cq->in_channel);
    cq->tally.taken++;
    *out = &cq->native.cq_base;
    *cq_context = cq->native.cq_base.cq_context;
    soft_leave(cq->engine);
    return 0;
}

void fvi_soft_ack_cq_events(fv_cq *cq, unsigned int count)
{
    acknowledge(&((soft_cq *)cq)->tally, count);
}

void fvi_soft_raise(fv_context *context, uint32_t type, void *object)
{
    queued_event *queued = calloc(1, sizeof *queued);

    if (!queued) {
        fvi_soft_trace("lost an asynchronous event of type %u for lack of memory", type);
        return;
    }
    queued->object = object;
    queued->event.event_type = type;
    if (object)
        queued->event.element.cq = object; /* the members share their place */
    else
        queued->event.element.port_num = SOFT_PORT;
    fvi_list_append(&soft_context_of(context)->events, &queued->in_context);
    soft_count_up(context->async_fd);
}

void fvi_soft_withdraw_events(fv_context *context, const void *object)
{
    FVI_LIST_FOR_EACH (node, &soft_context_of(context)->events) {
        queued_event *queued = FVI_CONTAINER_OF(node, queued_event, in_context);

        if (queued->object == object) {
            take_back_count(context->async_fd);
            fvi_list_remove(node);
            free(queued);
        }
    }
}

/* NULL for an event of the port. */
static soft_tally *tally_of(const fv_async_event *event)
{
    switch (event->event_type) {
    case FV_EVENT_PORT_ACTIVE:
    case FV_EVENT_PORT_ERR:
        return NULL;
    case FV_EVENT_CQ_ERR:
        return &((soft_cq *)event->element.cq)->tally;
    case FV_EVENT_SRQ_LIMIT_REACHED:
        return &((soft_srq *)event->element.srq)->tally;
    default:
        return &((soft_qp *)event->element.qp)->tally;
    }
}

int fvi_soft_get_async_event(fv_context *context, fv_async_event *event)
{
    fvi_list *events = &soft_context_of(context)->events;
    queued_event *queued;
    soft_tally *tally;

    if (!await_event(context, context->async_fd, events))
        return -1;
    queued = FVI_CONTAINER_OF(events->next, queued_event, in_context);
    fvi_list_remove(&queued->in_context);
    *event = queued->event;
    if ((tally = tally_of(event)))
        tally->taken++;
    soft_leave(soft_engine_of(context));
    free(queued);
    return 0;
}

void fvi_soft_ack_async_event(fv_async_event *event)
{
    soft_tally *tally = tally_of(event);

    if (tally)
        acknowledge(tally, 1);
}
