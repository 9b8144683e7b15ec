/* Remote regions: their bytes, their text and their parts. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <flatverbs/endpoint.h>

#include "base/error.h"
#include "endpoint/frame.h"
#include "endpoint/paste.h"

#define KNOWN_ACCESS (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

static const fvi_frame frame = {"remote region", "FVR", 1, FV_REMOTE_REGION_SIZE};

static int check_region(const fv_remote_region *region, int errnum, const char *verb)
{
    if (region->length > UINT64_MAX - region->address)
        return fvi_fail(errnum,
                        "cannot %s the remote region: %" PRIu64 " bytes from %#" PRIx64
                        " run past the end of the address space",
                        verb, region->length, region->address);
    if (region->access & ~(uint32_t)KNOWN_ACCESS)
        return fvi_fail(errnum,
                        "cannot %s the remote region: its access is %#" PRIx32
                        ", and must have only FV_REMOTE_* bits",
                        verb, region->access);
    return 0;
}

int fv_remote_region_to_bytes(const fv_remote_region *region, void *bytes, size_t capacity)
{
    uint8_t *out = bytes;
    int result = check_region(region, EINVAL, "encode");

    if (result < 0)
        return result;
    if (capacity < frame.size)
        return fvi_fail(EMSGSIZE,
                        "cannot encode the remote region: it needs %zu bytes, and has room for %zu",
                        frame.size, capacity);
    memset(out, 0, frame.size);
    fvi_put_be(out + 4, 8, region->address);
    fvi_put_be(out + 12, 8, region->length);
    fvi_put_be(out + 20, 4, region->rkey);
    fvi_put_be(out + 24, 1, region->access);
    fvi_frame_seal(&frame, out);
    return (int)frame.size;
}

int fv_remote_region_from_bytes(const void *bytes, size_t length, fv_remote_region *region)
{
    const uint8_t *in = bytes;
    int result = fvi_frame_check(&frame, bytes, length);

    if (result < 0)
        return result;
    const fv_remote_region decoded = {
        .address = fvi_get_be(in + 4, 8),
        .length = fvi_get_be(in + 12, 8),
        .rkey = (uint32_t)fvi_get_be(in + 20, 4),
        .access = in[24] & KNOWN_ACCESS, /* a later release may permit what this one cannot do */
    };

    result = check_region(&decoded, EBADMSG, "decode");
    if (result == 0)
        *region = decoded;
    return result;
}

int fv_remote_region_to_text(const fv_remote_region *region, char *text, size_t capacity)
{
    uint8_t bytes[FV_REMOTE_REGION_SIZE];
    int result = fv_remote_region_to_bytes(region, bytes, sizeof(bytes));

    return result < 0 ? result : fvi_frame_to_text(&frame, bytes, text, capacity);
}

int fv_remote_region_parse(const char *text, size_t length, fv_remote_region *region)
{
    uint8_t bytes[FV_REMOTE_REGION_SIZE];
    char *clean;
    int result = fvi_paste_clean(frame.name, text, length, &clean);

    if (result < 0)
        return result;
    result = fvi_frame_find(&frame, clean, bytes);
    /* The text is not quoted back: it may hold a key, and messages end up in logs. */
    if (result == 0)
        result = fvi_fail(EBADMSG, "cannot parse the remote region: the text has %s",
                          strstr(clean, "fve-") ? "an endpoint instead"
                                                : "no word that starts with \"fvr-\"");
    free(clean);
    return result < 0 ? result : fv_remote_region_from_bytes(bytes, sizeof(bytes), region);
}

int fv_remote_region_slice(const fv_remote_region *region, uint64_t offset, uint64_t length,
                           fv_remote_region *slice)
{
    int result = check_region(region, EINVAL, "slice");

    if (result < 0)
        return result;
    if (offset > region->length || length > region->length - offset)
        return fvi_fail(ERANGE,
                        "cannot take %" PRIu64 " bytes at offset %" PRIu64
                        " of a remote region of %" PRIu64 " bytes",
                        length, offset, region->length);
    *slice = (fv_remote_region){region->address + offset, length, region->rkey, region->access};
    return 0;
}
