#include "connection/buffers.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "device/device.h"

#define CACHE_LINE 64

int fvi_buffers_create(fv_device *device, uint32_t count, uint32_t size, const char *purpose,
                       fvi_buffers **buffers)
{
    size_t stride = ((size_t)size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    fvi_buffers *made = calloc(1, sizeof(*made) + count * sizeof(made->each[0]));
    int code;

    if (!made)
        return fvi_fail(ENOMEM, "cannot make %u %s buffers: out of memory", count, purpose);
    made->mapped = stride * count;
    /* Pages of their own, so that pinning and fork() affect nothing of the user's. */
    made->memory =
        mmap(NULL, made->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made->memory == MAP_FAILED) {
        code = fvi_fail(ENOMEM, "out of memory");
        goto explain;
    }
    code = fv_reg_mr(device->pd, made->memory, made->mapped, FV_ACCESS_LOCAL_WRITE, &made->mr);
    if (code)
        goto unmap;

    made->device = device;
    made->lkey = fv_mr_lkey(made->mr);
    made->count = count;
    made->size = size;
    for (uint32_t i = 0; i < count; i++) {
        made->each[i].data = made->memory + i * stride;
        made->each[i].home = made;
    }
    atomic_fetch_add(&device->registered, made->mapped);
    *buffers = made;
    return 0;

unmap:
    munmap(made->memory, made->mapped);
explain:
    free(made);
    fvi_set_error("cannot make %u %s buffers of max_message = %s: %s", count, purpose,
                  fvi_size_text(size).text, fv_last_error());
    return code;
}

void fvi_buffers_destroy(fvi_buffers *buffers)
{
    if (!buffers)
        return;
    fv_dereg_mr(buffers->mr);
    munmap(buffers->memory, buffers->mapped);
    atomic_fetch_sub(&buffers->device->registered, buffers->mapped);
    free(buffers);
}
