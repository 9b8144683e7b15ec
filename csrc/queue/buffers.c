#include "queue/buffers.h"

#include <stdlib.h>
#include <sys/mman.h>

#define CACHE_LINE 64

int fvi_buffers_create(fv_device *device, const fvi_buffers_kind *kind, uint32_t count,
                       uint32_t size, fvi_buffers **buffers, fvi_error *error)
{
    size_t stride = ((size_t)size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    fvi_buffers *made = calloc(1, sizeof(*made) + count * kind->header_size);

    fvi_assert_may_block();
    if (!made)
        return fvi_error_set(error, ENOMEM, "cannot make %u %s buffers: out of memory", count,
                             kind->purpose);
    /* Pages of their own, so that pinning and fork() affect nothing of the user's. */
    made->memory =
        mmap(NULL, stride * count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made->memory == MAP_FAILED) {
        fvi_error_set(error, ENOMEM, "out of memory");
        goto explain;
    }
    if (fvi_error_keep(error, fv_reg_mr(device->pd, made->memory, stride * count,
                                        FV_ACCESS_LOCAL_WRITE | kind->remote_access, &made->mr)))
        goto unmap;

    made->device = device;
    made->lkey = fv_mr_lkey(made->mr);
    made->count = count;
    made->size = size;
    made->stride = stride;
    atomic_init(&made->references, 1);
    atomic_fetch_add(&device->registered, stride * count);
    *buffers = made;
    return 0;

unmap:
    munmap(made->memory, stride * count);
explain:
    free(made);
    return fvi_error_set(error, -error->code, "cannot make %u %s buffers of max_message = %s: %s",
                         count, kind->purpose, fvi_size_text(size).text, error->text);
}

void fvi_buffers_destroy(fvi_buffers *buffers)
{
    if (!buffers)
        return;
    fvi_assert_may_block();
    fv_dereg_mr(buffers->mr);
    atomic_fetch_sub(&buffers->device->registered, buffers->stride * buffers->count);
    fvi_buffers_drop(buffers);
}

void fvi_buffers_hold(fvi_buffers *buffers)
{
    atomic_fetch_add(&buffers->references, 1);
}

void fvi_buffers_drop(fvi_buffers *buffers)
{
    if (atomic_fetch_sub(&buffers->references, 1) != 1)
        return;
    munmap(buffers->memory, buffers->stride * buffers->count);
    free(buffers);
}
