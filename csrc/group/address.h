/* A rank's address: where it listens, and the token that opens it. */
#ifndef FVI_GROUP_ADDRESS_H
#define FVI_GROUP_ADDRESS_H

#include <flatverbs/group.h>

#include "setup/setup.h"

typedef struct fvi_rank_address {
    fvi_credentials credentials;
    uint32_t size;
    uint32_t max_message;
    fvi_address listener;
} fvi_rank_address;

/* `bytes` has FV_GROUP_ADDRESS_SIZE of them. */
void fvi_rank_address_write(const fvi_rank_address *address, uint8_t *bytes);
int fvi_rank_address_read(const uint8_t *bytes, fvi_rank_address *address);

#endif
