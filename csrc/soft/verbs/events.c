/* Completion channels, and taking events. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/verbs/verbs.h"

/* Takes one count and enters the NIC, in which the queue is then not empty. */
static bool await_event(fv_context *context, int fd, const fvi_list *queue)
{
    soft_nic *nic = soft_nic_of(context);

    /* A child must not take its parent's counts. */
    if (nic->lock.abandoned)
        return soft_enter(nic);
    for (;;) {
        eventfd_t count;

        if (eventfd_read(fd, &count))
            return false;
        soft_enter(nic);
        if (!fvi_list_is_empty(queue))
            return true;
        soft_leave(nic);
    }
}

/* Takes no lock: the thread that waits for this may free the object and the NIC at once. */
static void acknowledge(soft_tally *tally, unsigned count)
{
    atomic_fetch_add(&tally->acknowledged, count);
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
    soft_leave(soft_nic_of(context));
    return (fv_comp_channel *)channel;
}

int fvi_soft_destroy_comp_channel(fv_comp_channel *handle)
{
    FVI_UNCANCELLABLE;
    soft_channel *channel = (soft_channel *)handle;
    int error = fvi_soft_end_object(handle->context, &channel->member, &channel->users, "channel");

    if (error)
        return error;
    soft_leave(soft_nic_of(handle->context));
    close(handle->fd);
    free(channel);
    return 0;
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
    soft_leave(cq->nic);
    return 0;
}

void fvi_soft_ack_cq_events(fv_cq *cq, unsigned int count)
{
    acknowledge(&((soft_cq *)cq)->tally, count);
}

/* NULL for an event of the port or the device. */
static soft_tally *tally_of(const fv_async_event *event)
{
    switch (event->event_type) {
    case FV_EVENT_DEVICE_FATAL:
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
    soft_queued_event *queued;
    soft_tally *tally;

    if (!await_event(context, context->async_fd, events))
        return -1;
    queued = FVI_CONTAINER_OF(events->next, soft_queued_event, in_context);
    fvi_list_remove(&queued->in_context);
    *event = queued->event;
    if ((tally = tally_of(event)))
        tally->taken++;
    soft_leave(soft_nic_of(context));
    free(queued);
    return 0;
}

void fvi_soft_ack_async_event(fv_async_event *event)
{
    soft_tally *tally = tally_of(event);

    if (tally)
        acknowledge(tally, 1);
}
