#include "device/device.h"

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
    if (atomic_load(&device->closed))
        return fvi_fail(EBADF, "device %s is closed", device->port.name);
    return fvi_device_has_failed(device) ? fvi_error_report(&device->failure) : 0;
}

int fvi_require_endpoints(const fv_device *device, const char *action)
{
    if (!device->card.is_iwarp)
        return 0;
    return fvi_fail(EOPNOTSUPP,
                    "cannot %s: %s is an iWARP device, which connects only by rdma_cm and never by "
                    "exchanged endpoints; use dial and listen",
                    action, device->port.name);
}

bool fvi_device_is_gone(const fv_device *device, int code)
{
    fv_port_attr attr;

    return code == -EIO &&
           (fvi_device_has_failed(device) ||
            fv_query_port(device->port.context, device->port.number, &attr, sizeof(attr)) == -EIO);
}

int fvi_device_port_now(const fv_device *device, fv_port_attr *attr)
{
    int code = fvi_device_is_inherited(device)
                   ? fvi_device_refuse_child(device)
                   : fv_query_port(device->port.context, device->port.number, attr, sizeof(*attr));

    if (code || !fvi_port_state_is_up(attr->state))
        *attr = device->port.attr;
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
