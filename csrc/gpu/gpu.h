/* NVIDIA's GPUs and their memory. Each call leaves the thread's CUDA context as it found it. */
#ifndef FVI_GPU_GPU_H
#define FVI_GPU_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As fvi_gpu_pci_address()'s ordinal: the GPU of the thread's context, or else the first. */
#define FVI_GPU_CURRENT (-1)

/* Writes the PCI address of the GPU that CUDA numbers so in this process. This alone initialises
 * CUDA; the rest take memory, which shows that somebody has. */
int fvi_gpu_pci_address(int ordinal, char *address, size_t capacity);

typedef struct fvi_gpu_memory {
    uint64_t address;
    int ordinal, device;
    void *context; /* NULL for memory from a pool or from cuMemMap() */
    bool is_managed;
    bool is_host; /* the host's memory, which CUDA has pinned for that GPU */
} fvi_gpu_memory;

/* Whether CUDA knows the address. False, with no message, if there is no CUDA. */
bool fvi_gpu_find(uint64_t address, fvi_gpu_memory *memory);

/* Makes cudaMemcpy() and its kin finish before they return, as GPUDirect RDMA needs. */
void fvi_gpu_make_copies_synchronous(const fvi_gpu_memory *memory);

/* Returns the descriptor of a new dma-buf of the pages that hold `length` bytes, which start at
 * `offset` in it. A failure's message is a reason and a remedy alone. */
int fvi_gpu_export(const fvi_gpu_memory *memory, size_t length, uint64_t *offset);

/* Blocks until writes that a card has finished are visible to the GPU's running kernels. */
int fvi_gpu_flush(const fvi_gpu_memory *memory);

#endif
