/* The address of an iWARP peer's mailbox. */
#include "setup/trailer.h"

#include "parsers.h"

enum { SPARE_AND_CHECKSUM = 8 + 4 };

static bool decode(const uint8_t *bytes)
{
    uint8_t again[FVI_TRAILER_SIZE];
    fvi_mailbox_address mailbox;

    prepare(&mailbox, sizeof(mailbox));
    if (!accepted(fvi_trailer_read(bytes, &mailbox), EBADMSG, &mailbox, sizeof(mailbox)))
        return false;
    fvi_trailer_write(&mailbox, again);
    require(memcmp(again, bytes, sizeof(again) - SPARE_AND_CHECKSUM) == 0);
    return true;
}

void fuzz_trailer(const uint8_t *data, size_t size)
{
    uint8_t bytes[FVI_TRAILER_SIZE];

    take_bytes(&(input){data, size}, bytes, sizeof(bytes));
    decode(bytes);
    memcpy(bytes, "FVM\1", 4);
    reseal(bytes, sizeof(bytes));
    require(decode(bytes));
}
