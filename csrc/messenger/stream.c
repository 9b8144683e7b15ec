#include "messenger/stream.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "endpoint/frame.h"

/* Until its hello, the peer is taken to have our own number of receive buffers, up to this. */
#define FIRST_WINDOW 16

static uint16_t window_of(uint64_t frames)
{
    return (uint16_t)FVI_MIN(FVI_MAX(frames, FVI_FRAMES_MIN), FVI_FRAMES_MAX);
}

fvi_text fvi_peer_name(const fv_messenger *self)
{
    fv_connection_info info = {0};
    fvi_text name;

    fv_connection_query(self->connection, &info, sizeof(info));
    snprintf(name.text, sizeof(name.text), "%s", info.peer);
    return name;
}

void fvi_stream_end(fv_messenger *self, int errnum, const char *format, ...)
{
    fvi_stream *stream = &self->stream;
    char reason[FV_ERROR_MAX];
    va_list values;

    va_start(values, format);
    vsnprintf(reason, sizeof(reason), format, values);
    va_end(values);
    fvi_error_set(&stream->recv_error, errnum, "%s %s", fvi_peer_name(self).text, reason);
    stream->send_error = stream->recv_error;
    fvi_core_fail(self->connection, &stream->recv_error);
}

static void mark_expendable(fv_messenger *self)
{
    fvi_core_mark_expendable(self->connection, self->stream.needed_ticket,
                             self->stream.last_ticket);
}

bool fvi_post_control(fv_messenger *self, enum fvi_frame_kind kind, size_t size)
{
    if (!fvi_post_frame(self, kind, size))
        return false;
    mark_expendable(self);
    return true;
}

int fvi_stream_open(fv_messenger *self)
{
    fvi_stream *stream = &self->stream;
    fv_connection_info info;
    int code = fv_connection_query(self->connection, &info, sizeof(info));

    if (code)
        return code;
    if (info.max_message < FVI_FRAME_MIN)
        return fvi_fail(EINVAL, "a messenger needs a max_message of at least %d, not %u",
                        FVI_FRAME_MIN, info.max_message);
    stream->in_size = FVI_MIN(info.max_message, FVI_FRAME_MAX);
    stream->frame_max = info.state < FV_CONNECTION_CONNECTED ? FVI_FRAME_MIN : stream->in_size;
    stream->window = window_of(info.recv_depth);
    stream->peers_window = FVI_MIN(stream->window, FIRST_WINDOW);
    stream->in = malloc(2 * (size_t)stream->in_size);
    if (!stream->in)
        return fvi_fail(ENOMEM, "cannot make a messenger: out of memory");
    stream->out = stream->in + stream->in_size;

    memcpy(stream->out, FVI_HELLO_MAGIC, sizeof(FVI_HELLO_MAGIC));
    stream->out[3] = FVI_HELLO_VERSION;
    fvi_put_be(stream->out + 4, 4, stream->window);
    fvi_put_be(stream->out + 8, 8, self->receiver.max_size);
    stream->sent = 1;
    fvi_stream_note(stream, fvi_connection_send_bytes(self->connection, stream->out, FVI_HELLO_SIZE,
                                                      FV_POST_OVERFLOW, 0));
    mark_expendable(self);
    /* A peer that has ended already may have left messages. */
    code = stream->send_error.code;
    return code == -ENOTCONN || code == -EBADF ? code : 0;
}

/* A later version keeps these fields, and speaks this one until it has heard that its peer need
 * not. */
int fvi_stream_read_hello(fv_messenger *self, size_t size)
{
    fvi_stream *stream = &self->stream;
    fv_connection_info info;

    if (size < FVI_HELLO_SIZE || memcmp(stream->in, FVI_HELLO_MAGIC, 3) != 0 || !stream->in[3])
        return fvi_stream_fail(self, EPROTO,
                               "is no messenger: its first message is %s; both sides must make a "
                               "messenger of the connection",
                               fvi_quoted((char *)stream->in, FVI_MIN(size, 32)).text);
    fv_connection_query(self->connection, &info, sizeof(info));
    if (info.max_message < FVI_FRAME_MIN)
        return fvi_stream_fail(self, EPROTO, "has a max_message of %u, and a messenger needs %d",
                               info.max_message, FVI_FRAME_MIN);
    stream->is_greeted = true;
    stream->frame_max = FVI_MIN(info.max_message, stream->in_size);
    stream->peers_window = window_of(fvi_get_be(stream->in + 4, 4));
    self->sender.peers_max_size = fvi_get_be(stream->in + 8, 8);
    return 0;
}
