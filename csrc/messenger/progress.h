/* Driving a messenger: its lock, reading frames, and waiting. */
#ifndef FVI_MESSENGER_PROGRESS_H
#define FVI_MESSENGER_PROGRESS_H

#include "device/device.h"
#include "messenger/stream.h"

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

void fvi_messenger_post_credit(fv_messenger *self);

/* Gives the peer credit, if enough is due. The last frame that we may send must free some of the
 * peer's, or both sides could be left with none. */
static inline void fvi_messenger_give_credit(fv_messenger *self)
{
    const fvi_stream *stream = &self->stream;
    const fvi_receiver *receiver = &self->receiver;

    if (FVI_UNLIKELY((uint16_t)(stream->read - stream->read_reported) >= stream->window / 2)) {
        if (fvi_frames_left(stream) > 0)
            fvi_messenger_post_credit(self);
    } else if (FVI_UNLIKELY(receiver->cost_freed - receiver->cost_reported >= FVI_UNREAD_MAX / 2)) {
        if (fvi_can_post(stream))
            fvi_messenger_post_credit(self);
    }
}

/* The fast path of a conversation, for when the caller's receive is all that is under way: waits
 * briefly for one frame, inside the connection's own receive. Returns 0 or -EINTR. */
int fvi_messenger_await_reply(fv_messenger *self, int64_t timeout_ns);

typedef bool fvi_condition(const fv_messenger *self);

/* Makes progress until the condition holds, or with NULL until the caller's transfer has ended, and
 * gives up the lock meanwhile. Returns as fvi_core_wait() fails, or 0. */
int fvi_messenger_wait(fv_messenger *self, fvi_condition *condition, int64_t timeout_ns);

#endif
