/* A connection's options, checked and with every default filled in. */
#ifndef FVI_CONNECTION_OPTIONS_H
#define FVI_CONNECTION_OPTIONS_H

#include <flatverbs/connection.h>

#include "queue/mailbox.h"

/* The defaults that differ between a lone connection and a group. */
typedef struct fvi_defaults {
    uint32_t send_depth;
    uint32_t recv_depth; /* at most; fewer if they would take more than recv_bytes */
    uint32_t recv_bytes;
    bool shares_receives;
} fvi_defaults;

#define FVI_LONE_DEFAULTS (&(const fvi_defaults){128, 128, 512 << 10, false})

#define FVI_PSN_MAX 0xffffffU
#define FVI_ANY_PSN UINT32_MAX

/* After a queue pair was refused with `error`: if a shallower queue can be made, the error becomes
 * that of the option, with the most that it can be. Returns its code. */
int fvi_options_blame_depth(const fv_device *device, const fv_connection_options *options,
                            fvi_error *error);

/* What a queue pair needs beyond send_depth. */
static inline uint32_t fvi_extra_slots(const fvi_card *card)
{
    return card->is_iwarp ? FVI_MAILBOX_SLOTS : 0;
}

/* For the start of a public call, so it reports through fv_last_error().
 *
 * In `options`, unlike `given`, 0 means zero. But `mtu` and `keepalive_ns` stay 0 unless they were
 * given, and `psn` is then FVI_ANY_PSN. */
int fvi_options_resolve(const fv_device *device, const fv_connection_options *given,
                        const fvi_defaults *defaults, fv_connection_options *options);

#endif
