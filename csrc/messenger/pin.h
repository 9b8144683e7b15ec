/* Registering a piece of a message for as long as it is under way. The locked-memory limit is the
 * process's, so all its messengers share one allowance. None of these needs a lock. */
#ifndef FVI_MESSENGER_PIN_H
#define FVI_MESSENGER_PIN_H

#include <flatverbs/device.h>

#define FVI_PIECE_MAX (1U << 20)
#define FVI_PIECE_MIN (64U << 10) /* less is copied, since registering costs more */

/* Each direction has its own allowance, so that neither can stall the other. */
#define FVI_PINNED_MAX ((size_t)2 * FVI_PIECE_MAX)

typedef enum fvi_pin_use { FVI_PIN_SOURCE, FVI_PIN_TARGET } fvi_pin_use;

/* NULL if the allowance is spent, or the device refuses: the piece is then copied. A target's key
 * opens these bytes and no others. */
fv_region *fvi_pin(fv_device *device, void *data, size_t length, fvi_pin_use use);

/* Takes NULL too. No unfinished work may use the region. */
void fvi_unpin(fv_region *region, fvi_pin_use use);

#endif
