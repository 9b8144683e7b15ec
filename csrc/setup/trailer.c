#include "setup/trailer.h"

#include <string.h>

#include "endpoint/frame.h"

enum {
    ADDRESS_AT = FVI_FRAME_FIELDS,
    RKEY_AT = ADDRESS_AT + 8,
    BUFFERS_AT = RKEY_AT + 4,
    /* The eight bytes from BUFFERS_AT + 4 are written as zero, and ignored. */
};

static const fvi_frame frame = {"mailbox address", "FVM", 1, FVI_TRAILER_SIZE};

void fvi_trailer_write(const fvi_mailbox_address *mailbox, uint8_t *bytes)
{
    memset(bytes, 0, frame.size);
    fvi_put_be(bytes + ADDRESS_AT, 8, mailbox->address);
    fvi_put_be(bytes + RKEY_AT, 4, mailbox->rkey);
    fvi_put_be(bytes + BUFFERS_AT, 4, mailbox->buffers);
    fvi_frame_seal(&frame, bytes);
}

int fvi_trailer_read(const uint8_t *bytes, fvi_mailbox_address *mailbox)
{
    int code = fvi_frame_check(&frame, bytes, frame.size);

    if (!code)
        *mailbox = (fvi_mailbox_address){fvi_get_be(bytes + ADDRESS_AT, 8),
                                         (uint32_t)fvi_get_be(bytes + RKEY_AT, 4),
                                         (uint32_t)fvi_get_be(bytes + BUFFERS_AT, 4)};
    return code;
}
