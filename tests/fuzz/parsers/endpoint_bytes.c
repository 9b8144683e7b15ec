/* An endpoint's bytes, read as each format in turn. */
#include <strings.h>

#include "parsers.h"

/* Another format keeps the queue pair's identity, or refuses it. */
static void convert(const fv_endpoint *endpoint, uint32_t format)
{
    uint8_t bytes[FV_ENDPOINT_SIZE_MAX];
    fv_endpoint again;

    prepare(bytes, sizeof(bytes));
    int size = fv_endpoint_to_bytes(endpoint, format, bytes, sizeof(bytes));

    if (!accepted(size, EINVAL, bytes, sizeof(bytes)))
        return;
    require(fv_endpoint_from_bytes(bytes, (size_t)size, format, &again) == 0);
    require(again.qp_num == endpoint->qp_num && again.psn == endpoint->psn);
    require(again.lid == endpoint->lid && same(again.gid, endpoint->gid));
}

static void decode(const uint8_t *data, size_t size, uint32_t format)
{
    char bytes[FV_ENDPOINT_SIZE_MAX];
    fv_endpoint endpoint;

    prepare(&endpoint, sizeof(endpoint));
    if (!accepted(fv_endpoint_from_bytes(data, size, format, &endpoint), EBADMSG, &endpoint,
                  sizeof(endpoint)))
        return;
    require_sound_endpoint(&endpoint);
    require(fv_endpoint_to_bytes(&endpoint, format, bytes, sizeof(bytes)) == (int)size);
    if (format == FV_FORMAT_PINGPONG)
        require(strcasecmp(bytes, (const char *)data) == 0);
    else /* A native frame ends with flags and spare bytes that a reader may ignore. */
        require(memcmp(bytes, data, format == FV_FORMAT_NATIVE ? 36 : size) == 0);
    for (uint32_t other = 0; fv_endpoint_size(other) > 0; other++)
        convert(&endpoint, other);
}

void fuzz_endpoint_bytes(const uint8_t *data, size_t size)
{
    uint8_t *sealed = copy_bytes(data, size);
    fv_endpoint endpoint;

    for (uint32_t format = 0; fv_endpoint_size(format) > 0; format++)
        decode(data, size, format);
    reseal(sealed, size);
    if (memcmp(sealed, data, size) != 0) {
        require(fv_endpoint_from_bytes(data, size, FV_FORMAT_NATIVE, &endpoint) == -EBADMSG);
        decode(sealed, size, FV_FORMAT_NATIVE);
    }
    free(sealed);
}
