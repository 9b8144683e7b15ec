#include "device/events.h"

#include <sys/epoll.h>

#include "base/descriptor.h"

static void tell_observers(fv_device *device, const void *object, const fvi_error *error)
{
    FVI_LIST_FOR_EACH (node, &device->observers) {
        fvi_observer *observer = FVI_CONTAINER_OF(node, fvi_observer, node);

        observer->on_failure(observer, object, error);
    }
}

void fvi_device_fail(fv_device *device, const char *what)
{
    fvi_assert_holds(FVI_SERVICE_LOCK, &device->service);
    if (fvi_device_has_failed(device))
        return;
    fvi_error_set(
        &device->failure, EIO,
        "%s %s; the kernel's log may say why. Close it, and open it again once it is back",
        device->port.name, what);
    atomic_store(&device->has_failed, true);
    tell_observers(device, NULL, &device->failure);
}

/* The other events of a queue pair come with a failed completion, or with its peer's. */
static void act_on(fv_device *device, uint32_t type, const void *object)
{
    fvi_error error;

    if (type == FV_EVENT_DEVICE_FATAL) {
        fvi_device_fail(device, "has reported a fatal error, or is being removed");
    } else if (type == FV_EVENT_CQ_ERR || type == FV_EVENT_SRQ_ERR || type == FV_EVENT_QP_FATAL) {
        fvi_error_set(&error, EIO, "%s has reported a %s; the kernel's log may say why",
                      device->port.name, fv_event_type_str(type));
        tell_observers(device, object, &error);
    }
}

static void on_event(fvi_watch *watch)
{
    fv_device *device = FVI_CONTAINER_OF(watch, fv_device, events);
    fv_async_event event;
    int code = fv_get_async_event(device->port.context, &event);

    if (!code) {
        /* Until it is acknowledged the object cannot go, so its address is no other's. */
        act_on(device, event.event_type, event.element.cq);
        fv_ack_async_event(&event);
    } else if (code != -EAGAIN) {
        fvi_watch_stop(&device->service, watch);
        if (fvi_device_is_gone(device, code))
            fvi_device_fail(device, "was removed");
    }
}

int fvi_observer_add(fv_device *device, fvi_observer *observer, fvi_error *error)
{
    fvi_watch *events = &device->events;

    fvi_service_lock(&device->service);
    int code = fvi_error_keep(error, fvi_device_check_open(device));

    if (!code)
        code = fvi_service_start(&device->service, error);
    if (!code && !events->active) {
        *events = (fvi_watch){on_event, fv_context_async_fd(device->port.context), false};
        if (fvi_set_nonblocking(events->fd))
            code = fvi_watch_start(&device->service, events, EPOLLIN, error);
    }
    if (!code)
        fvi_list_append(&device->observers, &observer->node);
    fvi_service_unlock(&device->service);
    return code;
}

void fvi_observer_remove(fvi_observer *observer)
{
    if (observer->node.next)
        fvi_list_remove(&observer->node);
}
