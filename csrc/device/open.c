/* Opening a device, asking about it, and closing it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sized.h"
#include "device/region.h"
#include "device/trial.h"
#include "endpoint/formats.h"

static void destroy(fvi_parent *parent)
{
    fv_device *device = FVI_CONTAINER_OF(parent, fv_device, parent);

    fvi_device_stop_threads(device);
    while (device->spare_eventfd_count)
        close(device->spare_eventfds[--device->spare_eventfd_count]);
    fv_dealloc_pd(device->pd);
    fvi_unshared_stop(&device->command_fd);
    fvi_port_close(&device->port);
    free(device);
}

static void initialise(fv_device *device)
{
    int command_fd = fv_context_cmd_fd(device->port.context);

    device->card = fvi_card_as_stated(&device->port);
    /* soft0 is ours, and tells the truth. */
    if (device->port.link != FV_ENDPOINT_SOFT)
        fvi_card_try(&device->card, &device->port, device->pd);
    if (device->port.link != FV_ENDPOINT_SOFT && command_fd >= 0)
        fvi_unshared_start(&device->command_fd, command_fd, true);
    fvi_parent_init(&device->parent, destroy);
    fvi_service_init(&device->service);
    fvi_list_init(&device->observers);
    fvi_workers_init(&device->workers, &device->service);
    fvi_regions_init(&device->regions);
    pthread_mutex_init(&device->eventfds_lock, NULL);
}

int fv_device_open(const char *name, const fv_device_options *options, fv_device **device)
{
    fv_device_options whole;
    int code = fvi_sized_read(&whole, sizeof(whole), options, "fv_device_options");

    *device = NULL;
    if (code)
        return code;

    fv_device *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot open a device: out of memory");
    code = fvi_port_open(name, &whole, &made->port);
    if (code)
        goto free_device;
    code = fv_alloc_pd(made->port.context, &made->pd);
    if (code)
        goto close_port;
    initialise(made);
    *device = made;
    return 0;

close_port:
    fvi_port_close(&made->port);
free_device:
    free(made);
    return code;
}

int fv_device_query(fv_device *device, fv_device_info *info, size_t size)
{
    const fvi_port *port = &device->port;
    fv_port_attr now;

    fvi_device_port_now(device, &now);

    fv_device_info ours = {
        .gid = port->gid,
        .gid_index = port->gid_index,
        .port = port->number,
        .lid = now.lid,
        .link = port->link,
        .mtu = fvi_mtu_bytes(now.active_mtu),
        .features = device->card.features,
        .max_transfer = device->card.max_transfer,
        .registered = atomic_load(&device->registered),
    };

    memcpy(ours.name, port->name, sizeof(ours.name));
    fvi_sized_write(info, size, &ours, sizeof(ours));
    return 0;
}

fv_context *fv_device_context(fv_device *device)
{
    return device->port.context;
}

fv_pd *fv_device_pd(fv_device *device)
{
    return device->pd;
}

int fv_device_shutdown(fv_device *device, int64_t timeout_ns)
{
    if (fvi_device_is_inherited(device))
        return 0;

    int code = fvi_parent_finish(&device->parent, timeout_ns);

    return code ? code : fvi_parent_report_loss(&device->parent);
}

void fv_device_close(fv_device *device)
{
    if (fvi_device_is_inherited(device))
        return;
    atomic_store(&device->closed, true);
    fvi_parent_abort(&device->parent);
    fvi_regions_close(device);
    fvi_device_stop_threads(device);
}

void fv_device_release(fv_device *device)
{
    if (device && !fvi_device_is_inherited(device))
        fvi_device_drop(device);
}
