#include "soft/transport/events.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "soft/transport/cq.h"

int fvi_soft_open_event_fd(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);

    if (fd < 0)
        fvi_soft_complain(errno, "cannot make a descriptor for events: %s",
                          fvi_errno_text(errno).text);
    return fd;
}

void fvi_soft_take_back_count(int fd)
{
    const long no_offset = -1, no_wait = 8; /* RWF_NOWAIT */
    eventfd_t count;

    /* musl has no preadv2() before 1.2.5, and glibc's could cancel the thread. */
    syscall(SYS_preadv2, fd, &(struct iovec){&count, sizeof count}, 1L, no_offset, 0L, no_wait);
}

void fvi_soft_notify(soft_cq *cq)
{
    soft_channel *channel = (soft_channel *)cq->native.cq_base.channel;

    cq->arming = SOFT_UNARMED;
    cq->nic->armed_cqs--;
    cq->nic->notified++;
    if (!cq->notices++)
        fvi_list_append(&channel->ready, &cq->in_channel);
    soft_count_up(channel->native.fd);
}

void fvi_soft_withdraw_notices(soft_cq *cq)
{
    for (; cq->notices; cq->notices--)
        fvi_soft_take_back_count(cq->native.cq_base.channel->fd);
    fvi_list_remove(&cq->in_channel);
}

void fvi_soft_raise(fv_context *context, uint32_t type, void *object)
{
    soft_queued_event *queued = calloc(1, sizeof *queued);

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
        soft_queued_event *queued = FVI_CONTAINER_OF(node, soft_queued_event, in_context);

        if (queued->object == object) {
            fvi_soft_take_back_count(context->async_fd);
            fvi_list_remove(node);
            free(queued);
        }
    }
}
