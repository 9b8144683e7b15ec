/* Event channels and their events. */
#include "cm/call.h"
#include "verbs/events.h"
#include "verbs/names.h"

int fv_cm_create_event_channel(fv_cm_event_channel **channel)
{
    *channel = FVI_CM_MAKE(create_event_channel, );
    return fvi_cm_started(*channel ? 0 : -1, "create an event channel");
}

void fv_cm_destroy_event_channel(fv_cm_event_channel *channel)
{
    fvi_cm()->destroy_event_channel(channel);
}

static void acknowledge(const fvi_event *event, uint32_t count)
{
    (void)count; /* each event is a subject of its own */
    fvi_cm()->ack_cm_event(event->subject);
}

/* librdmacm counts a connection request against its listener. */
static const fv_cm_id *owner_of(const fv_cm_event *event)
{
    return event->event == FV_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id;
}

int fv_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event)
{
    fv_cm_event *taken = NULL;
    int result = fvi_cm_done(NULL, fvi_explain_wait(FVI_CM_CALL(get_cm_event, channel, &taken)),
                             "get an event", NULL);

    *event = NULL;
    if (result || !taken)
        return result;
    fvi_event entry = {acknowledge, taken, taken->event};

    if (fvi_event_taken(owner_of(taken), entry)) {
        *event = taken;
        return 0;
    }
    if (taken->event == FV_CM_EVENT_CONNECT_REQUEST)
        fvi_cm()->destroy_id(taken->id);
    acknowledge(&entry, 1);
    return fvi_cm_done(NULL, ENOMEM, "get an event", NULL);
}

int fv_cm_ack_cm_event(fv_cm_event *event)
{
    if (fvi_event_acknowledge((fvi_event){acknowledge, event, FVI_ANY_EVENT_TYPE}, 1))
        return 0;
    return fvi_fail(EINVAL,
                    "cannot acknowledge an rdma_cm event: it is not from "
                    "fv_cm_get_cm_event(), or was acknowledged already, perhaps with its id's end");
}

#define NAMED(event) [FV_CM_EVENT_##event] = "RDMA_CM_EVENT_" #event

const char *fv_cm_event_str(uint32_t event)
{
    static const char *const names[] = {
        NAMED(ADDR_RESOLVED),  NAMED(ADDR_ERROR),        NAMED(ROUTE_RESOLVED),
        NAMED(ROUTE_ERROR),    NAMED(CONNECT_REQUEST),   NAMED(CONNECT_RESPONSE),
        NAMED(CONNECT_ERROR),  NAMED(UNREACHABLE),       NAMED(REJECTED),
        NAMED(ESTABLISHED),    NAMED(DISCONNECTED),      NAMED(DEVICE_REMOVAL),
        NAMED(MULTICAST_JOIN), NAMED(MULTICAST_ERROR),   NAMED(ADDR_CHANGE),
        NAMED(TIMEWAIT_EXIT),  NAMED(ADDRINFO_RESOLVED), NAMED(ADDRINFO_ERROR),
        NAMED(USER),           NAMED(INTERNAL),
    };

    return FVI_NAME_IN(names, event);
}
