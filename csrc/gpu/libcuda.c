#include "gpu/libcuda.h"

#include <pthread.h>
#include <stdio.h>

#include "native/library.h"

#define SYMBOL(name, is_required) {#name, NULL, offsetof(fvi_cuda, name), is_required}

static const fvi_symbol symbols[] = {
    SYMBOL(cuInit, true),
    SYMBOL(cuGetErrorName, true),
    SYMBOL(cuDeviceGetCount, true),
    SYMBOL(cuDeviceGet, true),
    SYMBOL(cuDeviceGetAttribute, true),
    SYMBOL(cuDeviceGetPCIBusId, true),
    SYMBOL(cuDevicePrimaryCtxRetain, true),
    SYMBOL(cuDevicePrimaryCtxRelease_v2, true),
    SYMBOL(cuCtxGetDevice, true),
    SYMBOL(cuCtxPushCurrent_v2, true),
    SYMBOL(cuCtxPopCurrent_v2, true),
    SYMBOL(cuPointerGetAttribute, true),
    SYMBOL(cuPointerSetAttribute, true),
    SYMBOL(cuStreamSynchronize, false),
    SYMBOL(cuFlushGPUDirectRDMAWrites, false),
    SYMBOL(cuMemGetHandleForAddressRange, false),
};

_Static_assert(FVI_COUNT(symbols) == sizeof(fvi_cuda) / sizeof(void *), "an entry has no symbol");

static const fvi_library_spec spec = {
    .soname = "libcuda.so.1",
    .variable = "FLATVERBS_LIBCUDA",
    .packages = "NVIDIA's driver, 450 or later (Docker: --gpus all)",
    .symbols = symbols,
    .symbol_count = FVI_COUNT(symbols),
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static fvi_library library;
static fvi_cuda cuda;

static void load(void)
{
    fvi_library_load(&library, &spec, &cuda);
}

const fvi_cuda *fvi_libcuda(void)
{
    pthread_once(&once, load);
    return library.handle ? &cuda : NULL;
}

const char *fvi_libcuda_failure(void)
{
    return library.failure;
}

fvi_text fvi_cuda_result_text(int result)
{
    const char *name = NULL;
    fvi_text out;

    if (cuda.cuGetErrorName(result, &name) || !name)
        snprintf(out.text, sizeof(out.text), "CUDA's error %d", result);
    else
        snprintf(out.text, sizeof(out.text), "%s", name);
    return out;
}
