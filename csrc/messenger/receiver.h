/* Receiving: where a message goes, asking for its pieces, and handing it to the first in line. */
#ifndef FVI_MESSENGER_RECEIVER_H
#define FVI_MESSENGER_RECEIVER_H

#include "messenger/stream.h"

/* Serves the line, and asks for what is wanted. With `reads_ahead`, that includes one long message
 * that no receive waits for. */
void fvi_receiver_advance(fv_messenger *self, bool reads_ahead);

/* These take a frame's payload, and return 0 or fail the stream. */
int fvi_receiver_read_whole(fv_messenger *self, const uint8_t *payload, size_t size);
int fvi_receiver_read_begin(fv_messenger *self, const uint8_t *payload, size_t size);
int fvi_receiver_read_data(fv_messenger *self, const uint8_t *payload, size_t size);
int fvi_receiver_read_written(fv_messenger *self, const uint8_t *payload);

/* Forgets the message that is arriving, if any. The peer must have stopped writing. */
void fvi_receiver_drop_incoming(fv_messenger *self);
void fvi_receiver_drop_unread(fv_messenger *self);

/* Ends a receive as soon as the peer cannot write to its buffer, and keeps its message. */
void fvi_receiver_cancel(fv_transfer *receive, fvi_refusal refusal);

static inline void fvi_free_credit(fvi_receiver *receiver, uint64_t length)
{
    receiver->cost_freed += fvi_message_cost(length);
    receiver->long_count -= length > FVI_EAGER_MAX;
}

/* Takes a receive that holds a message out of the line. Returns the message, if it has no buffer.
 */
static inline fv_multipart *fvi_receiver_consume(fv_transfer *receive)
{
    fvi_list_remove(&receive->node);
    fvi_free_credit(&receive->messenger->receiver, receive->length);
    if (!receive->has_buffer)
        return &receive->stored->message;
    if (receive->stored)
        fvi_stored_free(receive->stored);
    return NULL;
}

#endif
