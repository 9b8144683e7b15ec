/* A connection's options, checked and with every default filled in. */
#ifndef FVI_CONNECTION_OPTIONS_H
#define FVI_CONNECTION_OPTIONS_H

#include <flatverbs/connection.h>

/* The defaults that differ between a lone connection and a group. */
typedef struct fvi_defaults {
    uint32_t send_depth;
    uint32_t recv_depth; /* at most; fewer if they would take more than recv_bytes */
    uint32_t recv_bytes;
    uint32_t max_recv_depth; /* the device's limit for the kind of receive queue in use */
} fvi_defaults;

fvi_defaults fvi_lone_defaults(const fv_device *device);

/* In `options`, unlike `given`, 0 means zero; but `mtu` stays 0 unless it was given. */
int fvi_options_resolve(const fv_device *device, const fv_connection_options *given,
                        const fvi_defaults *defaults, fv_connection_options *options);

/* How many buffers of `size` fit in `bytes`: at most `most`, and otherwise at least two. */
uint32_t fvi_buffers_that_fit(uint32_t bytes, uint32_t size, uint32_t most);

#endif
