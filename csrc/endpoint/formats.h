/* What the codecs of endpoints share. */
#ifndef FVI_ENDPOINT_FORMATS_H
#define FVI_ENDPOINT_FORMATS_H

#include <stdbool.h>

#include <flatverbs/endpoint.h>

#include "endpoint/frame.h"

/* ibv_rc_pingpong's message, with an x for each hexadecimal digit. */
#define FVI_PINGPONG_SHAPE "xxxx:xxxxxx:xxxxxx:xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"

extern const fvi_frame fvi_endpoint_frame;

/* Fails with -errnum unless every field is in range. `verb` completes "cannot ... the endpoint". */
int fvi_endpoint_check(const fv_endpoint *endpoint, int errnum, const char *verb);

/* Compares the fields that say which queue pair it is, and not the limits. */
bool fvi_same_queue_pair(const fv_endpoint *a, const fv_endpoint *b);

/* The bytes of an `enum ibv_mtu`, or 0 if it is none. */
static inline uint32_t fvi_mtu_bytes(uint64_t code)
{
    return code >= 1 && code <= 5 ? UINT32_C(128) << code : 0;
}

/* The `enum ibv_mtu` of so many bytes, or 0 if there is none. */
static inline uint8_t fvi_mtu_code(uint32_t bytes)
{
    for (uint8_t code = 1; fvi_mtu_bytes(code); code++)
        if (fvi_mtu_bytes(code) == bytes)
            return code;
    return 0;
}

#endif
