/* What follows the endpoint in rdma_cm's private data on iWARP: where the sender's mailbox is.
 * Release 1.0 sends none, and ignores it. A pure codec. */
#ifndef FVI_SETUP_TRAILER_H
#define FVI_SETUP_TRAILER_H

#include "queue/mailbox.h"

#define FVI_TRAILER_SIZE 32

void fvi_trailer_write(const fvi_mailbox_address *mailbox, uint8_t *bytes);

/* Fails with -EBADMSG. */
int fvi_trailer_read(const uint8_t *bytes, fvi_mailbox_address *mailbox);

#endif
