#include "soft/cm/queue.h"

#include <stdlib.h>

#include "soft/transport/events.h"

int fvi_soft_cm_reserve(soft_cm_id *id, unsigned count)
{
    FVI_LIST_FOR_EACH (node, &id->spare_events)
        count -= count > 0;
    for (; count; count--) {
        soft_cm_event *event = calloc(1, sizeof *event);

        if (!event)
            return soft_fail(ENOMEM, "there is no memory for an event");
        fvi_list_append(&id->spare_events, &event->in_queue);
    }
    return 0;
}

static fvi_list *queue_of(fv_cm_event_channel *channel)
{
    return &((soft_cm_channel *)channel)->events;
}

static void enqueue(fv_cm_event_channel *channel, soft_cm_event *event)
{
    fvi_list_append(queue_of(channel), &event->in_queue);
    soft_count_up(channel->fd);
}

static void dequeue(const fv_cm_event_channel *channel, soft_cm_event *event)
{
    fvi_list_remove(&event->in_queue);
    fvi_soft_take_back_count(channel->fd);
}

soft_cm_event *fvi_soft_cm_post(soft_cm_id *id, uint32_t type, int status)
{
    soft_cm_event *event = FVI_CONTAINER_OF(id->spare_events.next, soft_cm_event, in_queue);

    fvi_list_remove(&event->in_queue);
    event->native = (fv_cm_event){.id = &id->native, .event = type, .status = status};
    event->owner = id;
    enqueue(id->native.channel, event);
    return event;
}

void fvi_soft_cm_move_events(soft_cm_id *id, fv_cm_event_channel *to)
{
    fv_cm_event_channel *from = id->native.channel;

    if (from == to)
        return;
    FVI_LIST_FOR_EACH (node, queue_of(from)) {
        soft_cm_event *event = FVI_CONTAINER_OF(node, soft_cm_event, in_queue);
        const soft_cm_id *subject = (soft_cm_id *)event->native.id;

        if (subject == id || subject->listener == id) {
            dequeue(from, event);
            enqueue(to, event);
        }
    }
    id->native.channel = to;
    if (!id->waiting)
        return;
    FVI_LIST_FOR_EACH (node, &fvi_soft_cm.ids) {
        soft_cm_id *request = FVI_CONTAINER_OF(node, soft_cm_id, in_manager);

        if (request->listener == id)
            request->native.channel = to;
    }
}

/* All of them if `group` is NULL. */
static void withdraw(soft_cm_id *id, const fv_gid *group)
{
    FVI_LIST_FOR_EACH (node, queue_of(id->native.channel)) {
        soft_cm_event *event = FVI_CONTAINER_OF(node, soft_cm_event, in_queue);
        const fv_cm_event *native = &event->native;

        if (native->id != &id->native || (group && (native->event != FV_CM_EVENT_MULTICAST_JOIN ||
                                                    memcmp(native->param.ud.ah_attr.grh.dgid.raw,
                                                           group->raw, sizeof group->raw) != 0)))
            continue;
        dequeue(id->native.channel, event);
        free(event);
    }
}

void fvi_soft_cm_withdraw_joins(soft_cm_id *id, const fv_gid *group)
{
    withdraw(id, group);
}

void fvi_soft_cm_abandon(soft_cm_id *id)
{
    id->state = SOFT_ID_CLOSED;
    fvi_soft_cm_close_socket(id);
    fvi_soft_cm_free_port(id);
    withdraw(id, NULL);
}

void fvi_soft_cm_discard(soft_cm_id *id)
{
    fvi_soft_cm_abandon(id);
    FVI_LIST_FOR_EACH (node, &id->spare_events)
        free(FVI_CONTAINER_OF(node, soft_cm_event, in_queue));
    fvi_soft_cm_free_id(id);
}
