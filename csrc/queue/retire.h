/* Finishing a send queue's tickets as their requests complete, and giving back what they held. */
#ifndef FVI_QUEUE_RETIRE_H
#define FVI_QUEUE_RETIRE_H

#include "queue/send_queue.h"

/* The requests up to `request` have succeeded. Returns false if a masked atomic has now lost more
 * races than it may. */
bool fvi_retire(fvi_send_queue *queue, uint64_t request);

/* The last ticket that is sure to have taken effect, given that messages of so much cost have
 * arrived at the peer. Its acknowledgements may have been lost. */
uint64_t fvi_confirmed_by(const fvi_send_queue *queue, uint64_t cost_arrived);

/* Finishes every ticket, once the device can no longer touch their memory. Those up to `confirmed`
 * have succeeded. */
void fvi_retire_all(fvi_send_queue *queue, uint64_t confirmed);

#endif
