/* The ways to register memory. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "device/address.h"
#include "device/region.h"
#include "gpu/gpu.h"

#define REGION_FLAGS                                                                               \
    (FV_REGION_READ_ONLY | FV_REGION_GRANTABLE | FV_REGION_RELAXED_ORDERING |                      \
     FV_REGION_ON_DEMAND | FV_REGION_SHARED)

/* What to register. */
typedef struct source {
    char *data;       /* NULL if the CPU must not touch it */
    uint64_t start;   /* its address, or its offset in the dma-buf */
    uint64_t address; /* what the device is to call its first byte */
    size_t length;
    bool is_dmabuf, owns_mapping;
    int fd;
} source;

static uint32_t verbs_access(uint32_t access)
{
    return fvi_remote_verbs_access(access) |
           (access & FV_REGION_READ_ONLY ? 0 : FV_ACCESS_LOCAL_WRITE) |
           (access & FV_REGION_GRANTABLE ? FV_ACCESS_MW_BIND : 0) |
           (access & FV_REGION_RELAXED_ORDERING ? FV_ACCESS_RELAXED_ORDERING : 0) |
           (access & FV_REGION_ON_DEMAND ? FV_ACCESS_ON_DEMAND : 0);
}

static int check_request(fv_device *device, const source *from, uint32_t access)
{
    uint32_t unknown = access & ~(uint32_t)(FVI_REMOTE_ALL | REGION_FLAGS);

    if (unknown)
        return fvi_fail(EINVAL, "cannot register: unknown access bits %#x", unknown);
    if (access & FV_REGION_READ_ONLY && access & (FV_REMOTE_WRITE | FV_REMOTE_ATOMIC))
        return fvi_fail(EINVAL, "cannot register read-only memory for remote writes or atomics");
    if (access & FV_REMOTE_ATOMIC && !(device->card.features & FV_FEATURE_ATOMICS))
        return fvi_fail(EOPNOTSUPP, "cannot register for atomics: %s has no remote atomics",
                        device->port.name);
    if (from->length > UINT64_MAX - FVI_MAX(from->start, from->address))
        return fvi_fail(EINVAL, "cannot register %s: they would end past the last address",
                        fvi_size_text(from->length).text);
    return fvi_device_check_open(device);
}

static int register_mr(fv_device *device, const source *from, uint32_t access, fv_mr **mr)
{
    void *start = (void *)(uintptr_t)from->start;

    if (from->is_dmabuf)
        return fv_reg_dmabuf_mr(device->pd, from->start, from->length, from->address, from->fd,
                                access, mr);
    if (!from->data)
        return fvi_address_register(device, from->address, from->length, access, mr);
    if (from->address != from->start)
        return fv_reg_mr_iova(device->pd, start, from->length, from->address, access, mr);
    return fv_reg_mr(device->pd, start, from->length, access, mr);
}

static int make_region(fv_device *device, const source *from, uint32_t access, fv_region **region)
{
    fv_region *made = NULL;
    fv_mr *mr = NULL;
    int code = check_request(device, from, access);

    /* Verbs has no empty region. */
    if (!code && from->length)
        code = register_mr(device, from, verbs_access(access), &mr);
    if (code)
        goto unmap;
    made = malloc(sizeof(*made));
    if (!made) {
        code = fvi_fail(ENOMEM, "cannot register: out of memory");
        goto deregister;
    }
    *made = (fv_region){
        .device = device,
        .access = access,
        .lkey = mr ? fv_mr_lkey(mr) : 0,
        .rkey = mr ? fv_mr_rkey(mr) : 0,
        .address = from->address,
        .length = from->length,
        .data = from->data,
        .mr = mr,
        .owns_mapping = from->owns_mapping,
        .is_dmabuf = from->is_dmabuf,
    };
    code = fvi_regions_add(made);
    if (code)
        goto deregister;
    *region = made;
    return 0;

deregister:
    free(made);
    if (mr)
        fv_dereg_mr(mr);
unmap:
    if (from->owns_mapping)
        munmap(from->data, FVI_MAX(from->length, 1));
    *region = NULL;
    return code;
}

static source memory_at(void *data, size_t length)
{
    uintptr_t address = (uintptr_t)data;

    return (source){.data = data, .start = address, .address = address, .length = length};
}

int fv_region_register(fv_device *device, void *data, size_t length, uint32_t access,
                       fv_region **region)
{
    source from = memory_at(data, length);

    return make_region(device, &from, access, region);
}

int fv_region_register_address(fv_device *device, uint64_t address, size_t length, uint32_t access,
                               fv_region **region)
{
    source from = {.start = address, .address = address, .length = length};

    return make_region(device, &from, access, region);
}

int fv_region_register_dmabuf(fv_device *device, int fd, uint64_t offset, size_t length,
                              uint64_t iova, uint32_t access, fv_region **region)
{
    source from = {.start = offset, .address = iova, .length = length, .is_dmabuf = true, .fd = fd};

    return make_region(device, &from, access, region);
}

int fv_region_flush(fv_region *region)
{
    fvi_gpu_memory memory;

    if (fvi_device_is_inherited(region->device))
        return fvi_device_refuse_child(region->device);
    if (atomic_load(&region->state) != FVI_REGION_OPEN)
        return fvi_fail(EBADF, "the region is closed");
    if (region->data || !region->length || region->device->port.link == FV_ENDPOINT_SOFT)
        return 0;
    if (!fvi_gpu_find(region->address, &memory))
        return fvi_fail(EOPNOTSUPP,
                        "cannot flush: unsupported for the address %#" PRIx64
                        ", where CUDA has no GPU memory; use the call of the memory's own driver",
                        region->address);
    return fvi_gpu_flush(&memory);
}

static int map(uint64_t hint, size_t length, int protection, int flags, source *from)
{
    void *data =
        mmap((void *)(uintptr_t)hint, FVI_MAX(length, 1), protection, flags | MAP_ANONYMOUS, -1, 0);

    if (data == MAP_FAILED)
        return fvi_fail(ENOMEM, "cannot allocate %s: %s", fvi_size_text(length).text,
                        fvi_errno_text(errno).text);
    *from = memory_at(data, length);
    from->owns_mapping = true;
    return 0;
}

int fv_region_alloc(fv_device *device, size_t length, uint32_t access, fv_region **region)
{
    int sharing = access & FV_REGION_SHARED ? MAP_SHARED : MAP_PRIVATE;
    source from;
    int code = map(0, length, PROT_READ | PROT_WRITE, sharing, &from);

    *region = NULL;
    return code ? code : make_region(device, &from, access, region);
}

static int check_pages(const char *base, const uint64_t *offsets, size_t count, size_t page_size,
                       uint64_t iova)
{
    size_t unit = (size_t)sysconf(_SC_PAGESIZE);

    if (!page_size || page_size % unit || iova % unit)
        return fvi_fail(EINVAL,
                        "cannot register pages of %zu bytes at iova %#" PRIx64
                        ": both must be multiples of the system's page, %zu bytes",
                        page_size, iova, unit);
    if (count > SIZE_MAX / page_size)
        return fvi_fail(EINVAL,
                        "cannot register %zu pages of %zu bytes: no address space holds them",
                        count, page_size);
    for (size_t i = 0; i < count; i++)
        if (((uintptr_t)base + offsets[i]) % unit)
            return fvi_fail(EINVAL,
                            "cannot register page %zu, at offset %" PRIu64
                            ": it does not start on a page of the system's, %zu bytes",
                            i, offsets[i], unit);
    return 0;
}

/* With an old size of 0, mremap() maps shared memory a second time instead of moving it. It would
 * run past the end of a mapping without complaint, so mincore() first shows that the page is there.
 */
static int map_again(char *page, size_t page_size, char *at, size_t index)
{
    size_t unit = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char resident;

    if (!mincore(page + page_size - unit, unit, &resident) &&
        mremap(page, 0, page_size, MREMAP_MAYMOVE | MREMAP_FIXED, at) != MAP_FAILED)
        return 0;
    if (errno == EINVAL)
        return fvi_fail(
            EINVAL,
            "cannot register page %zu: it is private memory, and only shared memory can "
            "be mapped twice; allocate it as shared (MAP_SHARED)",
            index);
    return fvi_fail(errno,
                    "cannot register page %zu: it is not mapped, or the process has reached "
                    "vm.max_map_count",
                    index);
}

int fv_region_register_pages(fv_device *device, void *base, const uint64_t *offsets, size_t count,
                             size_t page_size, uint64_t iova, uint32_t access, fv_region **region)
{
    source from;
    int code = check_pages(base, offsets, count, page_size, iova);

    *region = NULL;
    if (!code)
        code = map(device->card.ignores_iova ? iova : 0, count * page_size, PROT_NONE,
                   MAP_PRIVATE | MAP_NORESERVE, &from);
    if (code)
        return code;
    for (size_t i = 0; i < count; i++) {
        char *page = (char *)((uintptr_t)base + offsets[i]);

        code = map_again(page, page_size, from.data + i * page_size, i);
        if (code) {
            munmap(from.data, from.length);
            return code;
        }
    }
    if (!device->card.ignores_iova)
        from.address = iova;
    return make_region(device, &from, access, region);
}
