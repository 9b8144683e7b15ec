/* Finding out by trying what a card's queries are known to get wrong. */
#ifndef FVI_DEVICE_TRIAL_H
#define FVI_DEVICE_TRIAL_H

#include "device/card.h"

/* Takes from `card` what the provider refuses. A lack of resources proves nothing, and changes
 * nothing. It makes a few small objects, so on a card it takes some milliseconds. */
void fvi_card_try(fvi_card *card, const fvi_port *port, fv_pd *pd);

#endif
