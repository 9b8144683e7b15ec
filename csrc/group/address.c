#include "group/address.h"

#include <string.h>

#include "endpoint/frame.h"

enum {
    RANK_AT = FVI_FRAME_FIELDS,
    SIZE_AT = RANK_AT + 4,
    MAX_MESSAGE_AT = SIZE_AT + 4,
    TOKEN_AT = MAX_MESSAGE_AT + 4,
    HOST_AT = TOKEN_AT + FVI_TOKEN_SIZE,
    PORT_AT = HOST_AT + 16,
    /* The ten bytes from PORT_AT + 2 are written as zero, and ignored. */
};

static const fvi_frame frame = {"group address", "FVG", 1, FV_GROUP_ADDRESS_SIZE};

void fvi_rank_address_write(const fvi_rank_address *address, uint8_t *bytes)
{
    memset(bytes, 0, frame.size);
    fvi_put_be(bytes + RANK_AT, 4, address->credentials.rank);
    fvi_put_be(bytes + SIZE_AT, 4, address->size);
    fvi_put_be(bytes + MAX_MESSAGE_AT, 4, address->max_message);
    memcpy(bytes + TOKEN_AT, address->credentials.token, FVI_TOKEN_SIZE);
    fvi_address_to_bytes(&address->listener, bytes + HOST_AT);
    fvi_put_be(bytes + PORT_AT, 2, fvi_address_port(&address->listener));
    fvi_frame_seal(&frame, bytes);
}

int fvi_rank_address_read(const uint8_t *bytes, fvi_rank_address *address)
{
    int code = fvi_frame_check(&frame, bytes, frame.size);

    if (code)
        return code;
    address->credentials.rank = (uint32_t)fvi_get_be(bytes + RANK_AT, 4);
    address->size = (uint32_t)fvi_get_be(bytes + SIZE_AT, 4);
    address->max_message = (uint32_t)fvi_get_be(bytes + MAX_MESSAGE_AT, 4);
    memcpy(address->credentials.token, bytes + TOKEN_AT, FVI_TOKEN_SIZE);
    address->listener =
        fvi_address_from_bytes(bytes + HOST_AT, (uint16_t)fvi_get_be(bytes + PORT_AT, 2));
    return 0;
}
