/* Which tickets were cancelled, once the send queue has passed over them. Its ring forgets a ticket
 * that has finished, so this keeps the latest runs of them, in order. */
#ifndef FVI_QUEUE_CANCELLED_H
#define FVI_QUEUE_CANCELLED_H

#include <stdbool.h>

#include <flatverbs/connection.h>

typedef struct fvi_cancelled {
    uint64_t count; /* of all runs, forgotten ones too */
    struct fvi_ticket_run {
        uint64_t first, last;
    } runs[FV_CANCELS_KEPT];
} fvi_cancelled;

/* Adds a ticket that is later than all that it has. */
void fvi_cancelled_add(fvi_cancelled *record, uint64_t ticket);
bool fvi_cancelled_has(const fvi_cancelled *record, uint64_t ticket);

#endif
