#include "device/address.h"

#include <unistd.h>

#include "gpu/gpu.h"

/* The kernel holds the dma-buf for as long as the region. */
static int register_dmabuf(fv_device *device, const fvi_gpu_memory *memory, size_t length,
                           uint32_t access, fv_mr **mr)
{
    uint64_t offset = 0;
    int fd = fvi_gpu_export(memory, length, &offset);

    if (fd < 0)
        return fd;
    int code = fv_reg_dmabuf_mr(device->pd, offset, length, memory->address, fd, access, mr);

    close(fd);
    return code;
}

/* EFAULT by address says only that no peer memory module took it. */
static int refuse(const fv_device *device, const fvi_gpu_memory *memory, size_t length,
                  const fvi_error *by_dmabuf, int by_address)
{
    const char *obstacle = NULL;

    if (device->port.link == FV_ENDPOINT_SOFT)
        obstacle = "a dma-buf and peer memory both need a card; copy it to host memory";
    else if (memory->is_managed)
        obstacle = "managed memory can be neither a dma-buf nor peer memory; allocate it with "
                   "cudaMalloc, or use on-demand paging";
    if (obstacle && by_address == -EFAULT)
        return fvi_fail(EFAULT, "cannot register %s of the GPU cuda:%d on %s: %s",
                        fvi_size_text(length).text, memory->ordinal, device->port.name, obstacle);
    return fvi_fail(by_address == -EFAULT && by_dmabuf->code == -ENOMEM ? ENOMEM : -by_address,
                    "cannot register %s of the GPU cuda:%d on %s in either way. As a dma-buf: "
                    "%.400s. As peer memory: %.400s",
                    fvi_size_text(length).text, memory->ordinal, device->port.name, by_dmabuf->text,
                    by_address == -EFAULT
                        ? "the card's driver cannot pin it; run `modprobe nvidia-peermem`"
                        : fv_last_error());
}

int fvi_address_register(fv_device *device, uint64_t address, size_t length, uint32_t access,
                         fv_mr **mr)
{
    void *start = (void *)(uintptr_t)address;
    fvi_gpu_memory memory;
    fvi_error by_dmabuf;

    if (access & FV_ACCESS_ON_DEMAND || !fvi_gpu_find(address, &memory) || memory.is_host)
        return fv_reg_mr(device->pd, start, length, access, mr);
    fvi_gpu_make_copies_synchronous(&memory);
    if (!fvi_error_keep(&by_dmabuf, register_dmabuf(device, &memory, length, access, mr)))
        return 0;
    int code = fv_reg_mr(device->pd, start, length, access, mr);

    return code ? refuse(device, &memory, length, &by_dmabuf, code) : 0;
}
