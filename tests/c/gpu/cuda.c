/* A stand-in for libcuda that holds its caller to the rules in <cuda.h>. It shares no declaration
 * with the library, so that a wrong number there shows.
 *
 * GPU N has the addresses from 0x7e0000000000 + N * 2^32: a GiB each of cudaMalloc's, of memory
 * with no context (cuMemMap's), of managed memory, and of pinned host memory. None is mapped.
 *
 *   CUDA_GPUS   their PCI addresses, separated by commas; by default there are two
 *   CUDA_LACKS  any of "dmabuf", "export", "flush", "ordering" and "health"
 *
 * Calls that have an effect are added to the file that RECORDING_LOG names. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BASE UINT64_C(0x7e0000000000)

enum {
    INVALID_VALUE = 1,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801
};
enum { PLAIN, MAPPED, MANAGED, PINNED };

static char contexts[16];
static _Thread_local char *stack[8];
static _Thread_local int depth;
static _Atomic int retained;

/* For tests: contexts that are pushed or retained. */
int stand_in_contexts_held(void)
{
    return depth + retained;
}

static bool lacks(const char *word)
{
    const char *words = getenv("CUDA_LACKS");

    return words && strstr(words, word);
}

/* Its PCI address, up to a comma; or NULL. */
static const char *gpu(int ordinal)
{
    const char *list = getenv("CUDA_GPUS"), *at = list ? list : "0000:1B:00.0,0000:9B:00.0";

    for (; at && ordinal > 0; ordinal--)
        at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL;
    return ordinal ? NULL : at;
}

static int owner_of(uint64_t address)
{
    uint64_t ordinal = (address - BASE) >> 32;

    return ordinal < sizeof(contexts) && gpu((int)ordinal) ? (int)ordinal : -1;
}

static int kind_of(uint64_t address)
{
    return (int)(address >> 30 & 3);
}

static int current(void)
{
    return depth ? (int)(stack[depth - 1] - contexts) : -1;
}

static int record(const char *call, const char *name, uint64_t value)
{
    const char *path = getenv("RECORDING_LOG");
    FILE *log = path && current() >= 0 ? fopen(path, "a") : NULL;

    if (log) {
        fprintf(log, "%s gpu=%d %s=%llu\n", call, current(), name, (unsigned long long)value);
        fclose(log);
    }
    return current() < 0 ? INVALID_CONTEXT : lacks("health") ? ILLEGAL_ADDRESS : 0;
}

int cuInit(unsigned flags)
{
    return flags ? INVALID_VALUE : 0;
}

int cuGetErrorName(int result, const char **name)
{
    *name = result == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
    return *name ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    for (*count = 0; gpu(*count);)
        ++*count;
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return gpu(ordinal) ? 0 : INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    switch (attribute) {
    case 117: /* GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS */
        *value = lacks("flush") ? 2 : 3;
        break;
    case 118: /* GPU_DIRECT_RDMA_WRITES_ORDERING */
        *value = lacks("ordering") ? 0 : 100;
        break;
    case 124: /* DMA_BUF_SUPPORTED */
        *value = !lacks("dmabuf");
        break;
    default:
        return INVALID_VALUE;
    }
    return gpu(device) ? 0 : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char *address, int capacity, int device)
{
    const char *text = gpu(device);

    if (!text)
        return INVALID_DEVICE;
    snprintf(address, (size_t)capacity, "%.*s", (int)strcspn(text, ","), text);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = &contexts[device];
    retained++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    retained--;
    return gpu(device) ? 0 : INVALID_DEVICE;
}

int cuCtxGetDevice(int *device)
{
    *device = current();
    return depth ? 0 : INVALID_CONTEXT;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (!context)
        return INVALID_CONTEXT;
    stack[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (!depth)
        return INVALID_CONTEXT;
    *context = stack[--depth];
    return 0;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address)
{
    int owner = owner_of(address), kind = kind_of(address);

    if (owner < 0)
        return INVALID_VALUE;
    switch (attribute) {
    case 1: /* CONTEXT */
        *(void **)value = kind == MAPPED ? NULL : &contexts[owner];
        return 0;
    case 2: /* MEMORY_TYPE */
        *(unsigned *)value = kind == PINNED ? 1 : 2;
        return 0;
    case 8: /* IS_MANAGED */
        *(bool *)value = kind == MANAGED;
        return 0;
    case 9: /* DEVICE_ORDINAL */
        *(int *)value = owner;
        return 0;
    default:
        return INVALID_VALUE;
    }
}

int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
    if (attribute != 6 /* SYNC_MEMOPS */)
        return INVALID_VALUE;
    return kind_of(address) == MAPPED
               ? NOT_SUPPORTED
               : record("cuPointerSetAttribute", "on", *(const unsigned *)value);
}

int cuStreamSynchronize(void *stream)
{
    return record("cuStreamSynchronize", "stream", (uintptr_t)stream);
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
    if (target || lacks("flush"))
        return NOT_SUPPORTED;
    return record("cuFlushGPUDirectRDMAWrites", "scope", (uint64_t)scope);
}

int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t length, int type,
                                  unsigned long long flags)
{
    if ((address | length) % (uint64_t)sysconf(_SC_PAGESIZE) || type != 1 || flags ||
        kind_of(address) > MAPPED || owner_of(address) != current() || lacks("export"))
        return INVALID_VALUE;
    int result = record("cuMemGetHandleForAddressRange", "length", length);

    if (!result)
        *(int *)handle = memfd_create("gpu", MFD_CLOEXEC);
    return result;
}
