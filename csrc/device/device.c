#include "device/device.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sized.h"
#include "endpoint/formats.h"

unsigned fvi_generation;

static void count_fork(void)
{
    fvi_generation++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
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

    made->generation = fvi_generation;
    atomic_init(&made->references, 1);
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_init(&made->bells_lock, NULL);
    fvi_list_init(&made->tenants);
    fvi_list_init(&made->regions);
    fvi_service_init(&made->service);
    *device = made;
    return 0;

close_port:
    fvi_port_close(&made->port);
free_device:
    free(made);
    return code;
}

int fvi_device_refuse_child(const fv_device *device)
{
    return fvi_fail(ECHILD,
                    "this object on %s was made before fork(), and belongs to the parent process; "
                    "open a device in the child",
                    device->port.name);
}

int fvi_device_enter(fv_device *device)
{
    if (fvi_device_is_inherited(device))
        return fvi_device_refuse_child(device);
    pthread_mutex_lock(&device->lock);
    if (!device->closed)
        return 0;
    pthread_mutex_unlock(&device->lock);
    return fvi_fail(EBADF, "device %s is closed", device->port.name);
}

uint32_t fvi_device_features(const fv_device *device)
{
    const fv_device_attr *limits = &device->port.limits;
    const uint32_t windows = FV_DEVICE_MEM_WINDOW_TYPE_2A | FV_DEVICE_MEM_WINDOW_TYPE_2B;

    return (limits->atomic_cap != FV_ATOMIC_NONE ? FV_FEATURE_ATOMICS : 0) |
           (limits->device_cap_flags & windows ? FV_FEATURE_GRANTS : 0) |
           (limits->max_srq > 0 ? FV_FEATURE_SHARED_RECVS : 0);
}

int fv_device_query(fv_device *device, fv_device_info *info, size_t size)
{
    const fvi_port *port = &device->port;
    fv_device_info ours = {
        .gid = port->gid,
        .gid_index = port->gid_index,
        .port = port->number,
        .lid = port->attr.lid,
        .link = port->link,
        .mtu = fvi_mtu_bytes(port->attr.active_mtu),
        .features = fvi_device_features(device),
        .max_transfer = fvi_device_max_transfer(device),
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

int fvi_device_borrow_bell(fv_device *device)
{
    pthread_mutex_lock(&device->bells_lock);
    int fd = device->spare_bell_count ? device->spare_bells[--device->spare_bell_count] : -1;
    pthread_mutex_unlock(&device->bells_lock);

    return fd >= 0 ? fd : fvi_bell_open();
}

void fvi_device_return_bell(fv_device *device, int fd)
{
    pthread_mutex_lock(&device->bells_lock);
    if (device->spare_bell_count < FVI_SPARE_BELLS)
        device->spare_bells[device->spare_bell_count++] = fd;
    else
        close(fd);
    pthread_mutex_unlock(&device->bells_lock);
}

void fvi_device_evict(fv_device *device, fvi_tenant *tenant)
{
    if (fvi_device_is_inherited(device))
        return;
    pthread_mutex_lock(&device->lock);
    tenant->abort(tenant);
    pthread_mutex_unlock(&device->lock);
}

void fv_device_close(fv_device *device)
{
    if (fvi_device_is_inherited(device))
        return;
    pthread_mutex_lock(&device->lock);
    device->closed = true;
    while (!fvi_list_is_empty(&device->tenants)) {
        fvi_tenant *tenant = FVI_CONTAINER_OF(device->tenants.next, fvi_tenant, node);

        tenant->abort(tenant);
    }
    FVI_LIST_FOR_EACH (node, &device->regions)
        fvi_region_deregister(FVI_CONTAINER_OF(node, fv_region, node));
    pthread_mutex_unlock(&device->lock);
    fvi_service_stop(device);
}

void fvi_device_hold(fv_device *device)
{
    atomic_fetch_add_explicit(&device->references, 1, memory_order_relaxed);
}

void fvi_device_drop(fv_device *device)
{
    if (atomic_fetch_sub_explicit(&device->references, 1, memory_order_acq_rel) != 1)
        return;
    fvi_service_stop(device);
    while (device->spare_bell_count)
        close(device->spare_bells[--device->spare_bell_count]);
    fv_dealloc_pd(device->pd);
    fvi_port_close(&device->port);
    free(device);
}

void fv_device_release(fv_device *device)
{
    if (device && !fvi_device_is_inherited(device))
        fvi_device_drop(device);
}
