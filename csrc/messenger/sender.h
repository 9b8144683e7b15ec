/* Sending: one message at a time, from the front of the line. */
#ifndef FVI_MESSENGER_SENDER_H
#define FVI_MESSENGER_SENDER_H

#include <string.h>

#include "messenger/stream.h"

/* Checks the parts, and describes their send. Needs no lock, and reports through fv_last_error().
 */
int fvi_send_init(fv_transfer *send, fv_messenger *self, const fv_part *parts, size_t count);

/* Posts what credits allow, and ends the sends whose buffers are free. */
void fvi_sender_advance(fv_messenger *self);

void fvi_sender_cancel(fv_transfer *send);

/* These two take a frame's payload, and return 0 or fail the stream. */
int fvi_sender_read_ask(fv_messenger *self, const uint8_t *payload);
int fvi_sender_read_credit(fv_messenger *self, const uint8_t *payload);

/* Whether a send waits for the peer to receive. */
static inline bool fvi_sender_is_held(const fvi_sender *sender)
{
    return !fvi_list_is_empty(&sender->line) && !sender->now.has_left;
}

static inline bool fvi_sender_has_credit(const fv_messenger *self, uint64_t body)
{
    const fvi_sender *sender = &self->sender;

    return fvi_can_post(&self->stream) &&
           sender->cost_sent - sender->cost_returned + fvi_message_cost(body) <= FVI_UNREAD_MAX;
}

static inline bool fvi_fits_one_frame(const fv_messenger *self, uint64_t length)
{
    return length <= self->stream.frame_max - FVI_HEADER_SIZE;
}

/* Posts a message that fits one frame, and has credit. */
static inline bool fvi_post_whole(fv_messenger *self, const void *data, size_t length)
{
    if (length)
        memcpy(fvi_payload(&self->stream), data, length);
    if (!fvi_post_frame(self, FVI_FRAME_WHOLE, length))
        return false;
    self->sender.cost_sent += fvi_message_cost(length);
    self->stream.needed_ticket = self->stream.last_ticket;
    return true;
}

#endif
