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

/* Takes a receive that holds a message out of the line. Returns the message, if it has no buffer.
 */
fv_multipart *fvi_receiver_consume(fv_transfer *receive);

#endif
