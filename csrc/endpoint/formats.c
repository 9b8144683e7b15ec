/* An endpoint's bytes, in our format and in other programs'. docs/endpoints.md has the layouts. */
#include "endpoint/formats.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "endpoint/ascii.h"

#define LINK_FLAGS  (FV_ENDPOINT_INFINIBAND | FV_ENDPOINT_ETHERNET | FV_ENDPOINT_SOFT)
#define KNOWN_FLAGS (LINK_FLAGS | FV_ENDPOINT_LITTLE_ENDIAN_IMM | FV_ENDPOINT_ACCEPTS_PROBES)

const fvi_frame fvi_endpoint_frame = {"endpoint", "FVE", 1, FV_ENDPOINT_SIZE};

int fvi_endpoint_check(const fv_endpoint *endpoint, int errnum, const char *verb)
{
    const uint32_t *reserved = endpoint->reserved;
    const uint32_t link = endpoint->flags & LINK_FLAGS;
    const struct {
        bool broken;
        const char *field;
        uint32_t value;
        const char *rule;
    } rules[] = {
        {endpoint->qp_num >> 24, "qp_num", endpoint->qp_num, "must fit in 24 bits"},
        {endpoint->psn >> 24, "psn", endpoint->psn, "must fit in 24 bits"},
        {endpoint->max_rd_atomic >> 8, "max_rd_atomic", endpoint->max_rd_atomic,
         "must fit in 8 bits"},
        {endpoint->port >> 8, "port", endpoint->port, "must fit in 8 bits"},
        {endpoint->mtu && !fvi_mtu_code(endpoint->mtu), "mtu", endpoint->mtu,
         "must be 256, 512, 1024, 2048 or 4096"},
        {endpoint->flags & ~(uint32_t)KNOWN_FLAGS, "flags", endpoint->flags,
         "must have no unknown bit"},
        {link & (link - 1), "flags", endpoint->flags, "must name at most one kind of link"},
    };

    for (size_t i = 0; i < FVI_COUNT(rules); i++)
        if (rules[i].broken)
            return fvi_fail(errnum,
                            "cannot %s the endpoint: %s is %" PRIu32 " (%#" PRIx32 "), and %s",
                            verb, rules[i].field, rules[i].value, rules[i].value, rules[i].rule);
    if (endpoint->padding | reserved[0] | reserved[1] | reserved[2] | reserved[3])
        return fvi_fail(errnum,
                        "cannot %s the endpoint: its reserved fields are not zero; clear the whole "
                        "struct before filling it",
                        verb);
    return 0;
}

bool fvi_same_queue_pair(const fv_endpoint *a, const fv_endpoint *b)
{
    return a->qp_num == b->qp_num && a->lid == b->lid && a->psn == b->psn &&
           !memcmp(&a->gid, &b->gid, sizeof(fv_gid));
}

/* ---- native ---- */

static int write_native(const fv_endpoint *endpoint, uint8_t *bytes)
{
    fvi_put_be(bytes + 4, 3, endpoint->qp_num);
    fvi_put_be(bytes + 7, 1, endpoint->port);
    fvi_put_be(bytes + 8, 3, endpoint->psn);
    fvi_put_be(bytes + 11, 1, endpoint->max_rd_atomic);
    fvi_put_be(bytes + 12, 2, endpoint->lid);
    fvi_put_be(bytes + 14, 2, endpoint->mtu);
    memcpy(bytes + 16, &endpoint->gid, sizeof(fv_gid));
    fvi_put_be(bytes + 32, 4, endpoint->max_message);
    fvi_put_be(bytes + 36, 2, endpoint->flags);
    fvi_frame_seal(&fvi_endpoint_frame, bytes);
    return 0;
}

/* Unknown flags and the spare bytes are a later release's hints, which are safe to ignore. */
static int read_native(const uint8_t *bytes, fv_endpoint *endpoint)
{
    endpoint->qp_num = (uint32_t)fvi_get_be(bytes + 4, 3);
    endpoint->port = bytes[7];
    endpoint->psn = (uint32_t)fvi_get_be(bytes + 8, 3);
    endpoint->max_rd_atomic = bytes[11];
    endpoint->lid = (uint16_t)fvi_get_be(bytes + 12, 2);
    endpoint->mtu = (uint32_t)fvi_get_be(bytes + 14, 2);
    memcpy(&endpoint->gid, bytes + 16, sizeof(fv_gid));
    endpoint->max_message = (uint32_t)fvi_get_be(bytes + 32, 4);
    endpoint->flags = (uint32_t)fvi_get_be(bytes + 36, 2) & KNOWN_FLAGS;
    return 0;
}

/* ---- async-rdma: bincode 1, which is little-endian ---- */

static int write_async_rdma(const fv_endpoint *endpoint, uint8_t *bytes)
{
    if (endpoint->psn)
        return fvi_fail(EINVAL,
                        "cannot encode the endpoint as async-rdma: its PSN is %" PRIu32
                        ", and that format has none, so the peer would expect 0; start at PSN 0",
                        endpoint->psn);
    fvi_put_be(bytes, 4, __builtin_bswap32(endpoint->qp_num));
    fvi_put_be(bytes + 4, 2, __builtin_bswap16(endpoint->lid));
    memcpy(bytes + 6, &endpoint->gid, sizeof(fv_gid));
    return 0;
}

static int read_async_rdma(const uint8_t *bytes, fv_endpoint *endpoint)
{
    endpoint->qp_num = __builtin_bswap32((uint32_t)fvi_get_be(bytes, 4));
    endpoint->lid = __builtin_bswap16((uint16_t)fvi_get_be(bytes + 4, 2));
    memcpy(&endpoint->gid, bytes + 6, sizeof(fv_gid));
    endpoint->mtu = 512;
    endpoint->max_rd_atomic = 1;
    endpoint->flags = FV_ENDPOINT_LITTLE_ENDIAN_IMM;
    return 0;
}

/* ---- pingpong: the examples of rdma-core ---- */

static int write_pingpong(const fv_endpoint *endpoint, uint8_t *bytes)
{
    char *text = (char *)bytes;
    int used = snprintf(text, sizeof(FVI_PINGPONG_SHAPE), "%04x:%06" PRIx32 ":%06" PRIx32 ":",
                        endpoint->lid, endpoint->qp_num, endpoint->psn);

    fvi_write_hex(text + used, (const uint8_t *)&endpoint->gid, sizeof(fv_gid));
    return 0;
}

static int read_pingpong(const uint8_t *bytes, fv_endpoint *endpoint)
{
    const char *text = (const char *)bytes;
    uint64_t lid, qp_num, psn;

    if (!fvi_read_digits(text, 4, 16, &lid) || text[4] != ':' ||
        !fvi_read_digits(text + 5, 6, 16, &qp_num) || text[11] != ':' ||
        !fvi_read_digits(text + 12, 6, 16, &psn) || text[18] != ':' ||
        !fvi_read_hex(text + 19, (uint8_t *)&endpoint->gid, sizeof(fv_gid)) || text[51])
        return fvi_fail(EBADMSG,
                        "cannot decode the endpoint as pingpong: %s is not LID:QPN:PSN:GID, in 4, "
                        "6, 6 and 32 hexadecimal digits, and a NUL",
                        fvi_quoted(text, sizeof(FVI_PINGPONG_SHAPE)).text);
    endpoint->lid = (uint16_t)lid;
    endpoint->qp_num = (uint32_t)qp_num;
    endpoint->psn = (uint32_t)psn;
    endpoint->mtu = 1024;
    endpoint->max_rd_atomic = 1;
    return 0;
}

/* ---- py-ibverbs: QPInfo of the ibverbs package ---- */

static int write_py_ibverbs(const fv_endpoint *endpoint, uint8_t *bytes)
{
    if (!endpoint->mtu)
        return fvi_fail(EINVAL, "cannot encode the endpoint as py-ibverbs: its MTU is unknown, and "
                                "that peer needs one; set mtu");
    fvi_put_be(bytes, 4, endpoint->qp_num);
    fvi_put_be(bytes + 4, 4, endpoint->psn);
    fvi_put_be(bytes + 8, 2, endpoint->lid);
    memcpy(bytes + 10, &endpoint->gid, sizeof(fv_gid));
    bytes[26] = (uint8_t)FVI_MAX(endpoint->port, 1); /* no path depends on it, but 0 is refused */
    bytes[27] = fvi_mtu_code(endpoint->mtu);
    return 0;
}

static int read_py_ibverbs(const uint8_t *bytes, fv_endpoint *endpoint)
{
    endpoint->qp_num = (uint32_t)fvi_get_be(bytes, 4);
    endpoint->psn = (uint32_t)fvi_get_be(bytes + 4, 4);
    endpoint->lid = (uint16_t)fvi_get_be(bytes + 8, 2);
    memcpy(&endpoint->gid, bytes + 10, sizeof(fv_gid));
    endpoint->port = bytes[26];
    endpoint->mtu = fvi_mtu_bytes(bytes[27]);
    endpoint->max_rd_atomic = 1;
    if (!endpoint->mtu || !endpoint->port)
        return fvi_fail(EBADMSG,
                        "cannot decode the endpoint as py-ibverbs: it has port %u and MTU code %u, "
                        "and must have a port above 0 and a code from 1 to 5",
                        bytes[26], bytes[27]);
    return 0;
}

/* ---- Any format ---- */

static const struct format {
    const char *name;
    size_t size;
    int (*write)(const fv_endpoint *endpoint, uint8_t *zeroed_bytes);
    int (*read)(const uint8_t *bytes, fv_endpoint *zeroed_endpoint);
} formats[] = {
    [FV_FORMAT_NATIVE] = {"native", FV_ENDPOINT_SIZE, write_native, read_native},
    [FV_FORMAT_ASYNC_RDMA] = {"async-rdma", 22, write_async_rdma, read_async_rdma},
    [FV_FORMAT_PINGPONG] = {"pingpong", sizeof(FVI_PINGPONG_SHAPE), write_pingpong, read_pingpong},
    [FV_FORMAT_PY_IBVERBS] = {"py-ibverbs", 28, write_py_ibverbs, read_py_ibverbs},
};

int fv_endpoint_format(const char *name)
{
    name = name ? name : "";
    for (size_t i = 0; i < FVI_COUNT(formats); i++)
        if (!strcmp(name, formats[i].name))
            return (int)i;
    return fvi_fail(
        EINVAL, "there is no endpoint format %s; use native, async-rdma, pingpong or py-ibverbs",
        fvi_quoted(name, strlen(name)).text);
}

int fv_endpoint_size(uint32_t format)
{
    if (format >= FVI_COUNT(formats))
        return fvi_fail(EINVAL, "there is no endpoint format %" PRIu32 "; use an FV_FORMAT_* value",
                        format);
    return (int)formats[format].size;
}

int fv_endpoint_to_bytes(const fv_endpoint *endpoint, uint32_t format, void *bytes, size_t capacity)
{
    uint8_t encoded[FV_ENDPOINT_SIZE_MAX] = {0};
    int size = fv_endpoint_size(format);

    if (size < 0)
        return size;
    int result = fvi_endpoint_check(endpoint, EINVAL, "encode");

    if (result == 0)
        result = formats[format].write(endpoint, encoded);
    if (result < 0)
        return result;
    if (capacity < (size_t)size)
        return fvi_fail(EMSGSIZE,
                        "cannot encode the endpoint as %s: it needs %d bytes, and has room for %zu",
                        formats[format].name, size, capacity);
    memcpy(bytes, encoded, (size_t)size);
    return size;
}

/* A length that fits another format earns a hint, and is never taken as that format. */
static int check_shape(const void *bytes, size_t length, const struct format *format)
{
    int result = 0;

    if (format == &formats[FV_FORMAT_NATIVE])
        result = fvi_frame_check(&fvi_endpoint_frame, bytes, length);
    else if (length != format->size)
        result = fvi_fail(
            EBADMSG, "cannot decode the endpoint as %s: it is %s, with %zu bytes instead of %zu",
            format->name, length < format->size ? "truncated" : "too long", length, format->size);
    for (size_t i = 0; result < 0 && i < FVI_COUNT(formats); i++)
        if (&formats[i] != format && formats[i].size == length)
            fvi_set_error("%s; if it is in the %s format, which has %zu bytes, name that format",
                          fv_last_error(), formats[i].name, length);
    return result;
}

int fv_endpoint_from_bytes(const void *bytes, size_t length, uint32_t format, fv_endpoint *endpoint)
{
    fv_endpoint decoded = {0};
    int result = fv_endpoint_size(format);

    if (result >= 0)
        result = check_shape(bytes, length, &formats[format]);
    if (result == 0)
        result = formats[format].read(bytes, &decoded);
    if (result == 0)
        result = fvi_endpoint_check(&decoded, EBADMSG, "decode");
    if (result == 0)
        *endpoint = decoded;
    return result;
}

int fv_endpoint_to_text(const fv_endpoint *endpoint, char *text, size_t capacity)
{
    uint8_t bytes[FV_ENDPOINT_SIZE];
    int result = fv_endpoint_to_bytes(endpoint, FV_FORMAT_NATIVE, bytes, sizeof(bytes));

    return result < 0 ? result : fvi_frame_to_text(&fvi_endpoint_frame, bytes, text, capacity);
}
