/* Event channels. Waiting for an event is a read(), which blocks, restarts and polls as on a card.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/cancel.h"
#include "soft/cm/calls.h"
#include "soft/transport/events.h"

fv_cm_event_channel *fvi_soft_cm_create_event_channel(void)
{
    soft_cm_channel *channel = calloc(1, sizeof *channel);

    if (!channel)
        return soft_fail_null(ENOMEM, "there is no memory for a channel");
    if ((channel->native.fd = fvi_soft_open_event_fd()) < 0) {
        free(channel);
        return NULL;
    }
    channel->generation = fvi_soft_cm.generation;
    fvi_list_init(&channel->events);
    return &channel->native;
}

/* Needs the lock. */
static void free_if_unused(soft_cm_channel *channel)
{
    if (!channel->is_destroyed || channel->users)
        return;
    close(channel->native.fd);
    free(channel);
}

/* Programs such as rping destroy a channel that another thread still waits on. Some leave
 * identifiers on it too, which end as the kernel's do, and keep it in memory for good. */
void fvi_soft_cm_destroy_event_channel(fv_cm_event_channel *handle)
{
    soft_cm_channel *channel = (soft_cm_channel *)handle;

    fvi_soft_cm_lock();
    FVI_LIST_FOR_EACH (node, &fvi_soft_cm.ids) {
        soft_cm_id *id = FVI_CONTAINER_OF(node, soft_cm_id, in_manager);

        if (id->native.channel == handle) {
            fvi_soft_cm_abandon(id);
            channel->users++;
        }
    }
    channel->is_destroyed = true;
    free_if_unused(channel);
    fvi_soft_cm_unlock();
}

static void stop_waiting(void *argument)
{
    soft_cm_channel *channel = argument;

    fvi_soft_cm_lock();
    channel->users--;
    free_if_unused(channel);
    fvi_soft_cm_unlock();
}

static soft_cm_event *pop(soft_cm_channel *channel)
{
    soft_cm_event *event = NULL;

    fvi_soft_cm_lock();
    if (!fvi_list_is_empty(&channel->events)) {
        event = FVI_CONTAINER_OF(channel->events.next, soft_cm_event, in_queue);
        fvi_list_remove(&event->in_queue);
        event->owner->unacknowledged++;
        if (event->native.listen_id) {
            ((soft_cm_id *)event->native.id)->listener = NULL;
            event->owner->waiting--;
            fvi_soft_cm_serve(event->owner);
        }
    }
    fvi_soft_cm_unlock();
    return event;
}

/* A count may be stale, if its event was withdrawn meanwhile. */
static int await_event(soft_cm_channel *channel, soft_cm_event **event)
{
    eventfd_t count;

    do
        if (eventfd_read(channel->native.fd, &count))
            return errno;
    while (!(*event = pop(channel)));
    return 0;
}

int fvi_soft_cm_take_event(soft_cm_channel *channel, soft_cm_event **event)
{
    volatile int error = fvi_soft_cm_enter(channel->generation);

    if (error)
        return error;
    channel->users++;
    fvi_soft_cm_unlock();
    pthread_cleanup_push(stop_waiting, channel);
    error = await_event(channel, event);
    pthread_cleanup_pop(1);
    return error;
}

int fvi_soft_cm_ack_cm_event(fv_cm_event *handle)
{
    soft_cm_event *event = (soft_cm_event *)handle;

    if (!event)
        return soft_cm_result(soft_fail(EINVAL, "the event is NULL"));
    fvi_soft_cm_lock();
    event->owner->unacknowledged--;
    fvi_soft_cm_unlock();
    free(event);
    return 0;
}

void fvi_soft_cm_release_event(fv_cm_id *id)
{
    if (id->event)
        fvi_soft_cm_ack_cm_event(id->event);
    id->event = NULL;
}

void fvi_soft_cm_await_acks(const soft_cm_id *id)
{
    if (id->unacknowledged)
        fvi_soft_trace("a call waits until an id's %u events are acknowledged", id->unacknowledged);
    while (id->unacknowledged) {
        fvi_soft_cm_unlock();
        poll(NULL, 0, 1);
        fvi_soft_cm_lock();
    }
}

int fvi_soft_cm_migrate_id(fv_cm_id *handle, fv_cm_event_channel *channel)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fv_cm_event_channel *own = id->is_synchronous ? handle->channel : NULL, *to = channel;

    if (!channel && own)
        return soft_cm_result(soft_fail(EINVAL, "the id has no channel already"));
    if (fvi_soft_cm_check_generation(id->generation) ||
        (to && fvi_soft_cm_check_generation(((soft_cm_channel *)to)->generation)) ||
        (!to && !(to = fvi_soft_cm_create_event_channel())))
        return -1;
    fvi_soft_cm_release_event(handle);
    fvi_soft_cm_lock();
    fvi_soft_cm_move_events(id, to);
    id->is_synchronous = !channel;
    fvi_soft_cm_await_acks(id);
    fvi_soft_cm_unlock();
    if (own)
        fvi_soft_cm_destroy_event_channel(own);
    return 0;
}
