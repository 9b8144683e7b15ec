/* The stream of frames: the hello, headers, and the credits that keep frames within the peer's
 * receive buffers. */
#ifndef FVI_MESSENGER_STREAM_H
#define FVI_MESSENGER_STREAM_H

#include <endian.h>
#include <string.h>

#include "messenger/messenger.h"

/* Kept for the frames that must not wait: a credit, and a withdrawal or goodbye. */
#define FVI_SPARE_FRAMES 2

/* Allocates, and sends the hello. Reports through fv_last_error(). */
int fvi_stream_open(fv_messenger *self);

/* Returns 0, or fails the stream. */
int fvi_stream_read_hello(fv_messenger *self, size_t size);

FVI_COLD FVI_PRINTF(3, 4) void fvi_stream_end(fv_messenger *self, int errnum, const char *format,
                                              ...);

/* Ends the connection and both directions, for a reason that follows the peer's name, and yields
 * -errnum. A macro, so that analysers see the result is negative. */
#define fvi_stream_fail(self, errnum, ...)                                                         \
    (fvi_stream_end(self, errnum, __VA_ARGS__), fvi_code(errnum))

/* As fvi_post_frame(), for a frame that carries nothing of the user's. */
bool fvi_post_control(fv_messenger *self, enum fvi_frame_kind kind, size_t size);

/* The peer's name. Needs no lock. */
FVI_COLD fvi_text fvi_peer_name(const fv_messenger *self);

static inline int fvi_frames_left(const fvi_stream *stream)
{
    return stream->peers_window - (uint16_t)(stream->sent - stream->acknowledged);
}

static inline bool fvi_can_post(const fvi_stream *stream)
{
    return fvi_frames_left(stream) > FVI_SPARE_FRAMES && !stream->send_error.code;
}

static inline uint8_t *fvi_payload(const fvi_stream *stream)
{
    return stream->out + FVI_HEADER_SIZE;
}

/* Takes in the result of a post. False if it failed, which ends sending. */
static inline bool fvi_stream_note(fvi_stream *stream, int64_t ticket)
{
    if (FVI_UNLIKELY(ticket < 0)) {
        fvi_error_keep(&stream->send_error, (int)ticket);
        return false;
    }
    /* The tickets between ours are the user's writes and reads. */
    if (FVI_UNLIKELY((uint64_t)ticket != stream->last_ticket + 1))
        stream->needed_ticket = (uint64_t)ticket - 1;
    stream->last_ticket = (uint64_t)ticket;
    return true;
}

/* Posts the `size` bytes at fvi_payload(). False if sending has ended. */
static inline bool fvi_post_frame(fv_messenger *self, enum fvi_frame_kind kind, size_t size)
{
    fvi_stream *stream = &self->stream;
    uint32_t header = htobe32((uint32_t)kind << 24 | stream->read);

    memcpy(stream->out, &header, sizeof(header));
    stream->read_reported = stream->read;
    stream->sent++;
    return !stream->send_error.code &&
           fvi_stream_note(stream,
                           fvi_connection_send_bytes(self->connection, stream->out,
                                                     FVI_HEADER_SIZE + size, FV_POST_OVERFLOW, 0));
}

#endif
