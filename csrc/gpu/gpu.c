#include "gpu/gpu.h"

#include <inttypes.h>
#include <unistd.h>

#include <flatverbs/device.h>

#include "gpu/libcuda.h"

int fvi_gpu_pci_address(int ordinal, char *address, size_t capacity)
{
    const fvi_cuda *cuda = fvi_libcuda();
    int count = 0, device = 0;

    if (!cuda)
        return fvi_fail(ENODEV, "%s", fvi_libcuda_failure());
    int result = cuda->cuInit(0);

    if (!result)
        result = cuda->cuDeviceGetCount(&count);
    if (!result && ordinal >= count)
        return fvi_fail(ENODEV, "this process sees %d GPU%s; check CUDA_VISIBLE_DEVICES", count,
                        count == 1 ? "" : "s");
    if (!result && (ordinal != FVI_GPU_CURRENT || cuda->cuCtxGetDevice(&device)))
        result = cuda->cuDeviceGet(&device, FVI_MAX(ordinal, 0));
    if (!result)
        result = cuda->cuDeviceGetPCIBusId(address, (int)capacity, device);
    return result ? fvi_fail(ENODEV, "CUDA gives %s", fvi_cuda_result_text(result).text) : 0;
}

bool fvi_gpu_find(uint64_t address, fvi_gpu_memory *memory)
{
    const fvi_cuda *cuda = fvi_libcuda();
    unsigned type = 0, is_managed = 0;

    *memory = (fvi_gpu_memory){.address = address};
    if (!cuda || cuda->cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ||
        cuda->cuPointerGetAttribute(&memory->ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    address) ||
        cuda->cuDeviceGet(&memory->device, memory->ordinal))
        return false;
    (void)cuda->cuPointerGetAttribute(&memory->context, CU_POINTER_ATTRIBUTE_CONTEXT, address);
    (void)cuda->cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    memory->is_managed = is_managed;
    memory->is_host = type != CU_MEMORYTYPE_DEVICE;
    return true;
}

/* 0 if the driver is too old to know it. */
static int attribute_of(const fvi_gpu_memory *memory, int attribute)
{
    int value = 0;

    return fvi_libcuda()->cuDeviceGetAttribute(&value, attribute, memory->device) ? 0 : value;
}

/* The calling thread may have another GPU's context, or none. Returns a CUresult. */
static int enter_context(const fvi_cuda *cuda, const fvi_gpu_memory *memory)
{
    void *context = memory->context;
    int result = context ? 0 : cuda->cuDevicePrimaryCtxRetain(&context, memory->device);

    if (result)
        return result;
    result = cuda->cuCtxPushCurrent_v2(context);
    if (result && !memory->context)
        (void)cuda->cuDevicePrimaryCtxRelease_v2(memory->device);
    return result;
}

static void leave_context(const fvi_cuda *cuda, const fvi_gpu_memory *memory)
{
    void *context;

    (void)cuda->cuCtxPopCurrent_v2(&context);
    if (!memory->context)
        (void)cuda->cuDevicePrimaryCtxRelease_v2(memory->device);
}

/* Memory from cuMemMap() has no such attribute, and is registered all the same, as NCCL does. */
void fvi_gpu_make_copies_synchronous(const fvi_gpu_memory *memory)
{
    const fvi_cuda *cuda = fvi_libcuda();
    const unsigned on = 1;

    if (enter_context(cuda, memory))
        return;
    (void)cuda->cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory->address);
    leave_context(cuda, memory);
}

int fvi_gpu_export(const fvi_gpu_memory *memory, size_t length, uint64_t *offset)
{
    const fvi_cuda *cuda = fvi_libcuda();
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    int fd = -1;

    if (!cuda->cuMemGetHandleForAddressRange ||
        !attribute_of(memory, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return fvi_fail(EOPNOTSUPP, "this GPU or its driver exports none; that takes NVIDIA's open "
                                    "kernel modules, CUDA 11.7 and Linux 5.12");
    *offset = memory->address % page;
    int result = enter_context(cuda, memory);

    if (!result) {
        result = cuda->cuMemGetHandleForAddressRange(&fd, memory->address - *offset,
                                                     (*offset + length + page - 1) & -page,
                                                     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
        leave_context(cuda, memory);
    }
    if (result)
        return fvi_fail(EFAULT,
                        "CUDA gives %s; the range must be all mapped, by cudaMalloc or cuMemMap",
                        fvi_cuda_result_text(result).text);
    return fd;
}

int fvi_gpu_flush(const fvi_gpu_memory *memory)
{
    const fvi_cuda *cuda = fvi_libcuda();
    const int scope = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;

    if (memory->is_host ||
        attribute_of(memory, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >= scope)
        return 0;
    if (!cuda->cuFlushGPUDirectRDMAWrites ||
        !(attribute_of(memory, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return fvi_fail(EOPNOTSUPP,
                        "cannot flush: unsupported by cuda:%d or its driver; launch the kernel "
                        "after the write has finished, which needs no flush",
                        memory->ordinal);
    int result = enter_context(cuda, memory);

    if (!result) {
        result = cuda->cuFlushGPUDirectRDMAWrites(
            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, scope);
        leave_context(cuda, memory);
    }
    if (result)
        return fvi_fail(EIO, "cannot flush writes to cuda:%d: CUDA gives %s", memory->ordinal,
                        fvi_cuda_result_text(result).text);
    return 0;
}

int fv_gpu_synchronize(uint64_t address, uint64_t stream)
{
    const fvi_cuda *cuda = fvi_libcuda();
    fvi_gpu_memory memory;

    if (!fvi_gpu_find(address, &memory) || !cuda->cuStreamSynchronize)
        return 0;
    int result = enter_context(cuda, &memory);

    if (!result) {
        result = cuda->cuStreamSynchronize((void *)(uintptr_t)stream);
        leave_context(cuda, &memory);
    }
    if (result)
        return fvi_fail(EIO, "cannot wait for the stream %#" PRIx64 " of cuda:%d: CUDA gives %s",
                        stream, memory.ordinal, fvi_cuda_result_text(result).text);
    return 0;
}
