#include "queue/cancelled.h"

void fvi_cancelled_add(fvi_cancelled *record, uint64_t ticket)
{
    struct fvi_ticket_run *latest = &record->runs[(record->count - 1) % FV_CANCELS_KEPT];

    if (record->count && latest->last + 1 == ticket)
        latest->last = ticket;
    else
        record->runs[record->count++ % FV_CANCELS_KEPT] = (struct fvi_ticket_run){ticket, ticket};
}

bool fvi_cancelled_has(const fvi_cancelled *record, uint64_t ticket)
{
    uint64_t low = record->count > FV_CANCELS_KEPT ? record->count - FV_CANCELS_KEPT : 0;

    for (uint64_t high = record->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        const struct fvi_ticket_run *run = &record->runs[middle % FV_CANCELS_KEPT];

        if (ticket < run->first)
            high = middle;
        else if (ticket > run->last)
            low = middle + 1;
        else
            return true;
    }
    return false;
}
