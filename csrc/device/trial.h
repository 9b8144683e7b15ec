/* Finding out by trying what a card's queries are known to get wrong. */
#ifndef FVI_DEVICE_TRIAL_H
#define FVI_DEVICE_TRIAL_H

#include "device/card.h"

/* Takes from `card` what the provider refuses. A lack of resources proves nothing, and changes
 * nothing. It makes a few small objects, so on a card it takes some milliseconds. */
void fvi_card_try(fvi_card *card, const fvi_port *port, fv_pd *pd);

/* The most requests, up to `most`, that a send or else a receive queue can be made for. A stated
 * limit may count blocks of which a request takes several. It makes large objects, so it is slow.
 */
uint32_t fvi_deepest_queue(const fvi_port *port, fv_pd *pd, bool is_send, uint32_t most);

#endif
