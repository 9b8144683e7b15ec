#include "device/device.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/descriptor.h"

int fvi_device_refuse_child(const fv_device *device)
{
    return fvi_fail(ECHILD,
                    "this object on %s was made before fork(), and belongs to the parent process; "
                    "open a device in the child",
                    device->port.name);
}

int fvi_device_check_open(const fv_device *device)
{
    if (fvi_device_is_inherited(device))
        return fvi_device_refuse_child(device);
    return atomic_load(&device->closed) ? fvi_fail(EBADF, "device %s is closed", device->port.name)
                                        : 0;
}

/* Failures reach users as completions. Events only have to be taken, or they pile up. */
static void on_event(fvi_watch *watch)
{
    fv_device *device = FVI_CONTAINER_OF(watch, fv_device, events);
    fv_async_event event;
    int code = fv_get_async_event(device->port.context, &event);

    if (code == 0)
        fv_ack_async_event(&event);
    else if (code != -EAGAIN)
        fvi_watch_stop(&device->service, watch);
}

int fvi_device_start_service(fv_device *device, fvi_error *error)
{
    fvi_watch *events = &device->events;

    fvi_service_lock(&device->service);
    int code = fvi_service_start(&device->service, error);

    if (!code && !events->active) {
        *events = (fvi_watch){on_event, fv_context_async_fd(device->port.context), false};
        if (fvi_set_nonblocking(events->fd))
            code = fvi_watch_start(&device->service, events, EPOLLIN, error);
    }
    fvi_service_unlock(&device->service);
    return code;
}

void fvi_device_stop_threads(fv_device *device)
{
    fvi_assert_may_block();
    fvi_service_stop(&device->service);
    fvi_workers_stop(&device->workers);
}

int fvi_device_borrow_eventfd(fv_device *device)
{
    pthread_mutex_lock(&device->eventfds_lock);
    int fd =
        device->spare_eventfd_count ? device->spare_eventfds[--device->spare_eventfd_count] : -1;
    pthread_mutex_unlock(&device->eventfds_lock);

    return fd >= 0 ? fd : fvi_eventfd_open();
}

void fvi_device_return_eventfd(fv_device *device, int fd)
{
    pthread_mutex_lock(&device->eventfds_lock);
    if (device->spare_eventfd_count < FVI_SPARE_EVENTFDS)
        device->spare_eventfds[device->spare_eventfd_count++] = fd;
    else
        close(fd);
    pthread_mutex_unlock(&device->eventfds_lock);
}

void fvi_device_hold(fv_device *device)
{
    atomic_fetch_add_explicit(&device->references, 1, memory_order_relaxed);
}

void fvi_device_drop(fv_device *device)
{
    if (atomic_fetch_sub_explicit(&device->references, 1, memory_order_acq_rel) != 1)
        return;
    fvi_device_stop_threads(device);
    while (device->spare_eventfd_count)
        close(device->spare_eventfds[--device->spare_eventfd_count]);
    fv_dealloc_pd(device->pd);
    fvi_unshared_stop(&device->command_fd);
    fvi_port_close(&device->port);
    free(device);
}
