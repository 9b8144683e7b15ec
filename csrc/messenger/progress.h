/* Driving a messenger: its lock, reading frames, and waiting. */
#ifndef FVI_MESSENGER_PROGRESS_H
#define FVI_MESSENGER_PROGRESS_H

#include "device/device.h"
#include "messenger/messenger.h"

static inline bool fvi_messenger_is_inherited(const fv_messenger *self)
{
    return fvi_device_is_inherited(self->device);
}

/* `caller` is the transfer whose end this thread will see for itself, or NULL. */
static inline void fvi_messenger_lock(fv_messenger *self, const fv_transfer *caller)
{
    fvi_lock_take(&self->lock);
    self->caller = caller;
}

static inline void fvi_messenger_spread_news(fv_messenger *self)
{
    if (FVI_LIKELY(!self->has_news))
        return;
    self->has_news = false;
    fvi_core_announce(self->connection, &self->wakeups);
}

static inline void fvi_messenger_unlock(fv_messenger *self)
{
    fvi_messenger_spread_news(self);
    fvi_lock_release(&self->lock);
}

/* Does all that can be done without reading a frame. */
void fvi_messenger_advance(fv_messenger *self);

/* Gives the peer credit, if enough is due. */
void fvi_messenger_give_credit(fv_messenger *self);

typedef bool fvi_condition(const fv_messenger *self);

/* Makes progress until the condition holds, or with NULL until the caller's transfer has ended, and
 * gives up the lock meanwhile. Returns as fvi_core_wait() fails, or 0. */
int fvi_messenger_wait(fv_messenger *self, fvi_condition *condition, int64_t timeout_ns);

#endif
