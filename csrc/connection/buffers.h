/* Registered buffers of one size: the send pool, and the ring of receive buffers. */
#ifndef FVI_CONNECTION_BUFFERS_H
#define FVI_CONNECTION_BUFFERS_H

#include <flatverbs/connection.h>

#include "base/list.h"

typedef struct fvi_buffers fvi_buffers;

typedef struct fvi_buffer {
    char *data;
    fvi_buffers *home;
    fvi_list node;             /* among the free ones, or its connection's held or unread ones */
    fvi_list arrival;          /* among all the unread ones of an engine */
    fv_connection *connection; /* whose unread message it holds */
    uint64_t request;          /* the send request that holds it */
    fv_message message;
} fvi_buffer;

struct fvi_buffers {
    fv_device *device;
    fv_mr *mr;
    uint32_t lkey, count, size;
    char *memory;
    size_t mapped;
    fvi_buffer each[];
};

/* `purpose` names them in an error. */
int fvi_buffers_create(fv_device *device, uint32_t count, uint32_t size, const char *purpose,
                       fvi_buffers **buffers);

/* Takes NULL too. */
void fvi_buffers_destroy(fvi_buffers *buffers);

#endif
