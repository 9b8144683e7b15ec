#include "messenger/progress.h"

#include "base/clock.h"
#include "endpoint/frame.h"
#include "messenger/receiver.h"
#include "messenger/sender.h"

/* A wait whose time is up still takes what is there, but a busy peer must not keep it. */
#define LATE_ROUNDS 8

/* How long one thread may keep the others from reading frames. */
#define REPLY_NS (20 * FVI_MICROSECOND)

static int read_goodbye(fv_messenger *self)
{
    fvi_stream *stream = &self->stream;

    if (self->receiver.now.has_begun)
        return fvi_stream_fail(self, EPROTO, "said goodbye in the middle of a message");
    stream->peer_left = true;
    fvi_error_set(&stream->recv_error, ECONNRESET, "%s has closed its messenger",
                  fvi_peer_name(self).text);
    stream->send_error = stream->recv_error;
    self->has_news = true;
    return 0;
}

static FVI_INLINE int read_header(fv_messenger *self, size_t size)
{
    fvi_stream *stream = &self->stream;

    if (FVI_UNLIKELY(size < FVI_HEADER_SIZE || stream->in[1]))
        return fvi_stream_fail(self, EPROTO,
                               "sent %s, which is no messenger's frame; once a connection has a "
                               "messenger, send through that alone",
                               fvi_quoted((char *)stream->in, FVI_MIN(size, 32)).text);

    uint16_t read = (uint16_t)(stream->in[2] << 8 | stream->in[3]);

    if (FVI_UNLIKELY((uint16_t)(stream->sent - read) >
                     (uint16_t)(stream->sent - stream->acknowledged)))
        return fvi_stream_fail(self, EPROTO, "claims to have read frames that were never sent");
    stream->acknowledged = read;
    return 0;
}

static FVI_NOINLINE int dispatch(fv_messenger *self, uint8_t kind, const uint8_t *payload,
                                 size_t size)
{
    if (kind == FVI_FRAME_DATA)
        return fvi_receiver_read_data(self, payload, size);
    if (kind == FVI_FRAME_BEGIN && size >= FVI_BEGIN_SIZE)
        return fvi_receiver_read_begin(self, payload, size);
    if (kind == FVI_FRAME_WRITTEN && size == FVI_WRITTEN_SIZE)
        return fvi_receiver_read_written(self, payload);
    if (kind == FVI_FRAME_ASK && size == FVI_ASK_SIZE)
        return fvi_sender_read_ask(self, payload);
    if (kind == FVI_FRAME_CREDIT && size == FVI_CREDIT_SIZE)
        return fvi_sender_read_credit(self, payload);
    if (kind == FVI_FRAME_GOODBYE && !size)
        return read_goodbye(self);
    if (kind != FVI_FRAME_WITHDRAW || size || !self->receiver.now.has_begun)
        return fvi_stream_fail(self, EPROTO,
                               "sent a frame of kind %u with %s, which makes no sense here", kind,
                               fvi_size_text(size).text);
    fvi_receiver_drop_incoming(self);
    return 0;
}

static FVI_COLD void note_no_frame(fv_messenger *self, int code)
{
    fvi_stream *stream = &self->stream;

    if (code == -ETIMEDOUT) /* another thread may have taken it */
        return;
    if (code == -EMSGSIZE || !code) {
        fvi_stream_end(self, EPROTO,
                       "sent %s, as no messenger does; both sides must make a messenger of the "
                       "connection, and send through that alone",
                       code ? "a message of over 64 KiB" : "an immediate");
        return;
    }
    fvi_error_keep(&stream->recv_error, code);
    if (!stream->send_error.code)
        stream->send_error = stream->recv_error;
}

/* Takes in the result of a receive. False if there will be no more frames for now. */
static FVI_INLINE bool take_frame(fv_messenger *self, int code, const fv_message *frame)
{
    fvi_stream *stream = &self->stream;

    if (FVI_UNLIKELY(code || frame->has_imm)) {
        note_no_frame(self, code);
        return false;
    }
    stream->read++;
    if (FVI_UNLIKELY(!stream->is_greeted))
        return !fvi_stream_read_hello(self, frame->length);
    if (FVI_UNLIKELY(read_header(self, frame->length)))
        return false;

    const uint8_t *payload = stream->in + FVI_HEADER_SIZE;
    size_t size = frame->length - FVI_HEADER_SIZE;

    if (FVI_LIKELY(stream->in[0] == FVI_FRAME_WHOLE))
        return !fvi_receiver_read_whole(self, payload, size);
    return !dispatch(self, stream->in[0], payload, size);
}

static bool read_frame(fv_messenger *self)
{
    fvi_stream *stream = &self->stream;
    fv_message frame;

    return !stream->is_being_read && !stream->recv_error.code &&
           take_frame(self,
                      fvi_connection_recv(self->connection, &frame, stream->in, stream->in_size, 0),
                      &frame);
}

int fvi_messenger_await_reply(fv_messenger *self, int64_t timeout_ns)
{
    const fv_transfer *caller = self->caller;
    fvi_stream *stream = &self->stream;
    fv_message frame;

    stream->is_being_read = true;
    fvi_messenger_unlock(self);
    int code = fvi_connection_recv(self->connection, &frame, stream->in, stream->in_size,
                                   (int64_t)FVI_MIN((uint64_t)timeout_ns, (uint64_t)REPLY_NS));
    fvi_messenger_lock(self, caller);

    stream->is_being_read = false;
    if (FVI_UNLIKELY(code == -EINTR))
        return code;
    if (FVI_LIKELY(!stream->recv_error.code))
        take_frame(self, code, &frame);
    return 0;
}

void fvi_messenger_post_credit(fv_messenger *self)
{
    self->receiver.cost_reported = self->receiver.cost_freed;
    fvi_put_be(fvi_payload(&self->stream), FVI_CREDIT_SIZE, self->receiver.cost_reported);
    fvi_post_control(self, FVI_FRAME_CREDIT, FVI_CREDIT_SIZE);
}

void fvi_messenger_advance(fv_messenger *self)
{
    bool could_send = !self->stream.send_error.code;

    if (!fvi_list_is_empty(&self->sender.line))
        fvi_sender_advance(self);
    /* A peer that sends before it receives, as this side does, would otherwise never go on. */
    fvi_receiver_advance(self, self->is_polled || fvi_sender_is_held(&self->sender));
    fvi_messenger_give_credit(self);
    if (FVI_UNLIKELY(could_send && self->stream.send_error.code))
        fvi_sender_advance(self);
}

static inline bool holds(const fv_messenger *self, fvi_condition *condition)
{
    return condition ? condition(self) : self->caller->has_ended;
}

/* Frames that the caller does not need stay where they are, and cost no allocation. */
static int await_frames(fv_messenger *self, fvi_condition *condition, int64_t timeout_ns)
{
    const fv_transfer *caller = self->caller;
    bool reads = !self->stream.recv_error.code;

    fvi_messenger_spread_news(self);

    unsigned seen = self->wakeups.changes;

    fvi_lock_release(&self->lock);
    int count = fvi_core_wait(self->connection, &self->wakeups, seen, reads, timeout_ns);
    fvi_messenger_lock(self, caller);

    for (int left = count; left > 0; left--)
        if (!read_frame(self) || holds(self, condition))
            break;
    return FVI_MIN(count, 0);
}

int fvi_messenger_wait(fv_messenger *self, fvi_condition *condition, int64_t timeout_ns)
{
    int64_t deadline = timeout_ns < 0 || timeout_ns == FV_FOREVER ? FVI_NEVER : 0;
    int code = 0;

    for (int round = 0, late = 0;; round++) {
        fvi_messenger_advance(self);
        if (holds(self, condition))
            return 0;
        if (code)
            return code;
        if (timeout_ns && deadline != FVI_NEVER) {
            deadline = round ? deadline : fvi_deadline(fvi_now(), timeout_ns);
            timeout_ns = round ? fvi_time_left(deadline) : timeout_ns;
        }
        if (!timeout_ns && ++late > LATE_ROUNDS) {
            self->has_news = true; /* so that an event loop comes back for the rest */
            return -ETIMEDOUT;
        }
        code = await_frames(self, condition, timeout_ns);
    }
}
