/* A rank's address. */
#include "group/address.h"
#include "parsers.h"

enum { SPARE_AND_CHECKSUM = 10 + 4 };

static bool decode(const uint8_t *bytes)
{
    uint8_t again[FV_GROUP_ADDRESS_SIZE];
    fvi_rank_address address;

    prepare(&address, sizeof(address));
    if (!accepted(fvi_rank_address_read(bytes, &address), EBADMSG, &address, sizeof(address)))
        return false;
    require(address.listener.any.sa_family == AF_INET ||
            address.listener.any.sa_family == AF_INET6);
    require(is_printable(fvi_address_text(&address.listener).text));
    fvi_rank_address_write(&address, again);
    require(memcmp(again, bytes, sizeof(again) - SPARE_AND_CHECKSUM) == 0);
    require(fvi_rank_address_read(again, &address) == 0);
    return true;
}

void fuzz_group_address(const uint8_t *data, size_t size)
{
    uint8_t given[FV_GROUP_ADDRESS_SIZE], sealed[FV_GROUP_ADDRESS_SIZE];

    take_bytes(&(input){data, size}, given, sizeof(given));
    memcpy(sealed, given, sizeof(given));
    reseal(sealed, sizeof(sealed));
    require(!decode(given) || same(given, sealed));
    decode(sealed);
}
