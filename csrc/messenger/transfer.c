/* The public sends and receives. A blocking call is a transfer on its stack. */
#include <stdlib.h>

#include "messenger/progress.h"
#include "messenger/receiver.h"
#include "messenger/sender.h"

static FVI_COLD int report(const fv_transfer *transfer)
{
    fv_messenger *messenger = transfer->messenger;
    const fvi_stream *stream = &messenger->stream;

    switch (transfer->refusal) {
    case FVI_WAS_CANCELLED:
        return fvi_fail(ECANCELED, "the %s was cancelled", transfer->is_send ? "send" : "receive");
    case FVI_WAS_CLOSED:
        return fvi_fail(EBADF, "the messenger to %s is closed", fvi_peer_name(messenger).text);
    case FVI_OVER_PEERS_LIMIT:
        return fvi_fail(EMSGSIZE,
                        "nothing was sent: the message has %s, but the max_size of %s is %s; raise "
                        "it where that side makes its messenger",
                        fvi_size_text(transfer->length).text, fvi_peer_name(messenger).text,
                        fvi_size_text(messenger->sender.peers_max_size).text);
    case FVI_DOES_NOT_FIT:
        return fvi_fail(EMSGSIZE,
                        "a message of %zu bytes from %s does not fit in %zu; it is still first in "
                        "line, so receive again with more room",
                        (size_t)transfer->length, fvi_peer_name(messenger).text,
                        transfer->capacity);
    case FVI_NOT_ONE_PART:
        return fvi_fail(EMSGSIZE,
                        "a message from %s has %zu parts; it is still first in line, so receive it "
                        "as a multipart message",
                        fvi_peer_name(messenger).text, transfer->count);
    default:
        /* A peer's goodbye does not tell that messages of ours came too late. */
        if (!stream->peer_left)
            messenger->reported_end = true;
        return fvi_error_report(transfer->is_send ? &stream->send_error : &stream->recv_error);
    }
}

/* An event loop meets this at each turn, so the text is fixed. */
static int report_timeout(const fv_transfer *transfer)
{
    if (!transfer->messenger->stream.is_greeted)
        return fvi_fail(ETIMEDOUT, "timed out: nothing has come from the peer's messenger; both "
                                   "sides must make one of the connection");
    return fvi_fail(ETIMEDOUT, transfer->is_send
                                   ? "timed out in send: the peer has not taken the message"
                                   : "timed out in recv: no whole message has come");
}

static bool is_greeted(const fv_messenger *messenger)
{
    return messenger->stream.is_greeted || messenger->stream.recv_error.code;
}

/* Takes the lock, and puts the transfer in line. After a failure the lock is not held. */
static FVI_INLINE int enter(fv_transfer *transfer)
{
    fv_messenger *messenger = transfer->messenger;

    if (fvi_messenger_is_inherited(messenger)) {
        fvi_device_refuse_child(messenger->device);
        return -ECHILD;
    }
    fvi_messenger_lock(messenger, transfer);
    /* The hello tells what the peer takes. */
    if (FVI_UNLIKELY(!messenger->stream.is_greeted))
        fvi_messenger_wait(messenger, is_greeted, 0);
    fvi_list_append(transfer->is_send ? &messenger->sender.line : &messenger->receiver.line,
                    &transfer->node);
    if (FVI_UNLIKELY(messenger->is_closing))
        fvi_transfer_end(transfer, FVI_WAS_CLOSED);
    return 0;
}

static void cancel(fv_transfer *transfer)
{
    if (transfer->is_send)
        fvi_sender_cancel(transfer);
    else
        fvi_receiver_cancel(transfer, FVI_WAS_CANCELLED);
}

static FVI_COLD void cancel_and_wait(fv_transfer *transfer)
{
    cancel(transfer);
    while (fvi_messenger_wait(transfer->messenger, NULL, FV_FOREVER))
        continue;
}

/* Takes a transfer that has ended out of the line, and gives up the lock. */
static FVI_INLINE fv_multipart *leave(fv_transfer *transfer)
{
    fv_messenger *messenger = transfer->messenger;
    fv_multipart *message = NULL;

    if (!transfer->is_send && !transfer->refusal)
        message = fvi_receiver_consume(transfer);
    if (FVI_LIKELY(fvi_list_is_empty(&messenger->receiver.line) &&
                   fvi_list_is_empty(&messenger->sender.line)))
        fvi_messenger_give_credit(messenger);
    else
        fvi_messenger_advance(messenger);
    fvi_messenger_unlock(messenger);
    return message;
}

/* ---- Blocking calls ---- */

static FVI_COLD int give_up(fv_transfer *transfer, int code)
{
    fvi_error why;

    fvi_error_keep(&why, code == -ETIMEDOUT ? report_timeout(transfer) : code);
    cancel_and_wait(transfer);
    return transfer->refusal == FVI_WAS_CANCELLED ? fvi_error_report(&why) : 0;
}

static FVI_INLINE bool is_alone(const fv_transfer *transfer)
{
    const fv_messenger *messenger = transfer->messenger;
    const fvi_receiver *receiver = &messenger->receiver;

    return fvi_first_in(&receiver->line) == transfer && fvi_list_is_empty(&receiver->unread) &&
           !receiver->now.has_begun && fvi_list_is_empty(&messenger->sender.line) &&
           !messenger->stream.recv_error.code && !messenger->stream.is_being_read;
}

static FVI_INLINE int run(fv_transfer *transfer, fv_multipart **message, int64_t timeout_ns)
{
    int code = enter(transfer);

    if (code)
        return code;
    if (is_alone(transfer))
        code = fvi_messenger_await_reply(transfer->messenger, timeout_ns);
    if (!code && !transfer->has_ended)
        code = fvi_messenger_wait(transfer->messenger, NULL, timeout_ns);
    if (code)
        code = give_up(transfer, code);
    if (!code && transfer->refusal)
        code = report(transfer);
    *message = leave(transfer);
    return code;
}

int fv_messenger_send_multipart(fv_messenger *messenger, const fv_part *parts, size_t count,
                                int64_t timeout_ns)
{
    fv_transfer send;
    fv_multipart *none;
    int code = fvi_send_init(&send, messenger, parts, count);

    return code ? code : run(&send, &none, timeout_ns);
}

int fv_messenger_send(fv_messenger *messenger, const void *data, size_t length, int64_t timeout_ns)
{
    if (FVI_LIKELY(data && !fvi_messenger_is_inherited(messenger))) {
        fvi_messenger_lock(messenger, NULL);
        bool has_left = fvi_list_is_empty(&messenger->sender.line) && !messenger->is_closing &&
                        messenger->stream.is_greeted && fvi_fits_one_frame(messenger, length) &&
                        length <= messenger->sender.peers_max_size &&
                        fvi_sender_has_credit(messenger, length) &&
                        fvi_post_whole(messenger, data, length);
        fvi_messenger_unlock(messenger);

        if (FVI_LIKELY(has_left))
            return 0;
    }
    return fv_messenger_send_multipart(messenger, &(fv_part){(void *)data, length, NULL}, 1,
                                       timeout_ns);
}

static int init_recv_into(fv_transfer *receive, fv_messenger *messenger, void *data,
                          size_t capacity)
{
    *receive = (fv_transfer){
        .messenger = messenger, .has_buffer = true, .buffer = data, .capacity = capacity};
    return data || !capacity ? 0 : fvi_fail(EINVAL, "cannot receive %zu bytes at NULL", capacity);
}

static int init_recv(fv_transfer *receive, fv_messenger *messenger, uint32_t flags)
{
    *receive = (fv_transfer){.messenger = messenger, .takes_parts = flags & FV_RECV_MULTIPART};
    return flags & ~FV_RECV_MULTIPART ? fvi_fail(EINVAL, "unknown flags %#x", flags) : 0;
}

int fv_messenger_recv_into(fv_messenger *messenger, void *data, size_t capacity, size_t *length,
                           int64_t timeout_ns)
{
    fv_transfer receive;
    fv_multipart *none;
    int code = init_recv_into(&receive, messenger, data, capacity);

    if (!code)
        code = run(&receive, &none, timeout_ns);
    *length = !code || code == -EMSGSIZE ? receive.length : 0;
    return code;
}

int fv_messenger_recv(fv_messenger *messenger, uint32_t flags, fv_multipart **message,
                      int64_t timeout_ns)
{
    fv_transfer receive;
    int code = init_recv(&receive, messenger, flags);

    *message = NULL;
    return code ? code : run(&receive, message, timeout_ns);
}

/* ---- For event loops ---- */

/* Starts a copy of `model`, with its parts behind it. */
static int start(const fv_transfer *model, fv_transfer **transfer)
{
    size_t parts_size = model->count * sizeof(fv_part);
    fv_transfer *made = malloc(sizeof(*made) + parts_size);

    if (!made)
        return fvi_fail(ENOMEM, "cannot start a transfer: out of memory");
    *made = *model;
    if (parts_size)
        made->parts = memcpy(made + 1, model->parts, parts_size);

    int code = enter(made);

    if (code) {
        free(made);
        return code;
    }
    fvi_messenger_advance(made->messenger);
    *transfer = made;
    fvi_messenger_unlock(made->messenger);
    return 0;
}

int fv_messenger_start_send(fv_messenger *messenger, const fv_part *parts, size_t count,
                            fv_transfer **transfer)
{
    fv_transfer send;
    int code = fvi_send_init(&send, messenger, parts, count);

    *transfer = NULL;
    return code ? code : start(&send, transfer);
}

int fv_messenger_start_recv_into(fv_messenger *messenger, void *data, size_t capacity,
                                 fv_transfer **transfer)
{
    fv_transfer receive;
    int code = init_recv_into(&receive, messenger, data, capacity);

    *transfer = NULL;
    return code ? code : start(&receive, transfer);
}

int fv_messenger_start_recv(fv_messenger *messenger, uint32_t flags, fv_transfer **transfer)
{
    fv_transfer receive;
    int code = init_recv(&receive, messenger, flags);

    *transfer = NULL;
    return code ? code : start(&receive, transfer);
}

int fv_transfer_wait(fv_transfer *transfer, int64_t timeout_ns)
{
    fv_messenger *messenger = transfer->messenger;

    if (fvi_messenger_is_inherited(messenger))
        return fvi_device_refuse_child(messenger->device);
    fvi_messenger_lock(messenger, transfer);

    int code = fvi_messenger_wait(messenger, NULL, timeout_ns);

    if (code == -ETIMEDOUT)
        code = report_timeout(transfer);
    else if (!code && transfer->refusal)
        code = report(transfer);
    fvi_messenger_unlock(messenger);
    return code;
}

size_t fv_transfer_length(const fv_transfer *transfer)
{
    fv_messenger *messenger = transfer->messenger;

    if (fvi_messenger_is_inherited(messenger))
        return 0;
    fvi_messenger_lock(messenger, NULL);
    size_t length = transfer->length;
    fvi_messenger_unlock(messenger);

    return length;
}

const fv_multipart *fv_transfer_message(const fv_transfer *transfer)
{
    return transfer->stored && !transfer->has_buffer ? &transfer->stored->message : NULL;
}

void fv_transfer_cancel(fv_transfer *transfer)
{
    fv_messenger *messenger = transfer->messenger;

    if (fvi_messenger_is_inherited(messenger))
        return;
    fvi_messenger_lock(messenger, NULL);
    cancel(transfer);
    fvi_messenger_advance(messenger);
    fvi_messenger_unlock(messenger);
}

fv_multipart *fv_transfer_finish(fv_transfer *transfer)
{
    if (!transfer || fvi_messenger_is_inherited(transfer->messenger))
        return NULL;
    fvi_messenger_lock(transfer->messenger, transfer);
    if (!transfer->has_ended)
        cancel_and_wait(transfer);

    fv_multipart *message = leave(transfer);

    free(transfer);
    return message;
}
