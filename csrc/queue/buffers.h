/* Registered buffers of one size: what send pools and receive queues are made of. */
#ifndef FVI_QUEUE_BUFFERS_H
#define FVI_QUEUE_BUFFERS_H

#include "device/device.h"

/* The longest copy that is made under a lock that other peers need: some 20 microseconds. */
#define FVI_SHORT_COPY (256U << 10)

typedef struct fvi_buffers {
    fv_device *device;
    fv_mr *mr;
    uint32_t lkey, count, size;
    char *memory;
    size_t stride;
    atomic_uint references;
    struct fvi_buffers *next; /* for their owner's use */
    max_align_t headers[];    /* one for each buffer, of the owner's type */
} fvi_buffers;

typedef struct fvi_buffers_kind {
    const char *purpose; /* names them in an error */
    size_t header_size;
    uint32_t remote_access; /* FV_ACCESS_* */
} fvi_buffers_kind;

/* May block. */
int fvi_buffers_create(fv_device *device, const fvi_buffers_kind *kind, uint32_t count,
                       uint32_t size, fvi_buffers **buffers, fvi_error *error);

/* Deregisters and drops them. Takes NULL too. May block. */
void fvi_buffers_destroy(fvi_buffers *buffers);

/* Keeps the memory mapped during a copy that is made with no lock. */
void fvi_buffers_hold(fvi_buffers *buffers);
void fvi_buffers_drop(fvi_buffers *buffers);

/* How many buffers of `size` fit in `bytes`: at most `most`, and otherwise at least two. */
static inline uint32_t fvi_buffers_that_fit(uint32_t bytes, uint32_t size, uint32_t most)
{
    return FVI_MIN(FVI_MAX(bytes / size, 2), most);
}

/* What a message counts for when a sender is held to a window: its data, and this much for the
 * record that a receiver keeps of it. Both sides must agree, so it is part of the protocol. */
#define FVI_MESSAGE_OVERHEAD 128

#endif
