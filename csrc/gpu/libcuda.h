/* NVIDIA's driver library, loaded on first use. The types and numbers are those of <cuda.h>. */
#ifndef FVI_GPU_LIBCUDA_H
#define FVI_GPU_LIBCUDA_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,

    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,

    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124,

    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST = 1,
    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX = 0,
    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER = 100,
};

/* Each returns a CUresult, which is 0 for success. */
typedef struct fvi_cuda {
    int (*cuInit)(unsigned flags);
    int (*cuGetErrorName)(int result, const char **name);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetAttribute)(int *value, int attribute, int device);
    int (*cuDeviceGetPCIBusId)(char *address, int capacity, int device);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuDevicePrimaryCtxRelease_v2)(int device);
    int (*cuCtxGetDevice)(int *device);
    int (*cuCtxPushCurrent_v2)(void *context);
    int (*cuCtxPopCurrent_v2)(void **context);
    int (*cuPointerGetAttribute)(void *value, int attribute, uint64_t address);
    int (*cuPointerSetAttribute)(const void *value, int attribute, uint64_t address);

    /* These may be NULL. The second came in CUDA 11.3, and the third in 11.7. */
    int (*cuStreamSynchronize)(void *stream);
    int (*cuFlushGPUDirectRDMAWrites)(int target, int scope);
    int (*cuMemGetHandleForAddressRange)(void *handle, uint64_t address, size_t length, int type,
                                         unsigned long long flags);
} fvi_cuda;

/* NULL if it cannot be loaded, and then fvi_libcuda_failure() says why. */
const fvi_cuda *fvi_libcuda(void);
const char *fvi_libcuda_failure(void);

/* "CUDA_ERROR_NOT_SUPPORTED" */
fvi_text fvi_cuda_result_text(int result);

#endif
