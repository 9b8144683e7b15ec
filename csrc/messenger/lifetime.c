/* Making and ending a messenger. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/sized.h"
#include "messenger/progress.h"
#include "messenger/receiver.h"

#define USUAL_MAX_SIZE (UINT64_C(4) << 30)

static bool has_unread(const fv_messenger *messenger)
{
    return !fvi_list_is_empty(&messenger->receiver.unread);
}

static bool has_message(void *reader)
{
    fv_messenger *messenger = reader;

    fvi_messenger_lock(messenger, NULL);
    messenger->is_polled = true;
    bool has_one = !fvi_messenger_wait(messenger, has_unread, 0);
    fvi_messenger_unlock(messenger);

    return has_one;
}

int fv_messenger_create(fv_connection *connection, const fv_messenger_options *options,
                        fv_messenger **messenger)
{
    fv_messenger_options ours;
    int code = fvi_sized_read(&ours, sizeof(ours), options, "fv_messenger_options");

    *messenger = NULL;
    if (code)
        return code;

    fv_messenger *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot make a messenger: out of memory");
    made->connection = connection;
    made->device = fvi_core_device(connection);
    made->sender.peers_max_size = UINT64_MAX;
    made->receiver.max_size = ours.max_size ? ours.max_size : USUAL_MAX_SIZE;
    fvi_list_init(&made->sender.line);
    fvi_list_init(&made->receiver.line);
    fvi_list_init(&made->receiver.unread);
    if (fvi_core_reserve(connection, true)) {
        free(made);
        return fvi_fail(EINVAL, "cannot make a messenger: the connection has had one already");
    }
    code = fvi_stream_open(made);
    if (code) {
        fvi_core_reserve(connection, false);
        free(made->stream.in);
        free(made);
        return code;
    }
    fvi_core_set_reader(connection, has_message, made);
    *messenger = made;
    return 0;
}

uint32_t fv_messenger_peer_end(fv_messenger *messenger)
{
    fv_connection_info info;

    if (fv_connection_query(messenger->connection, &info, sizeof(info)))
        return FV_PEER_END_NONE;
    fvi_messenger_lock(messenger, NULL);
    bool has_left = messenger->stream.peer_left;
    fvi_messenger_unlock(messenger);

    return has_left ? FV_PEER_END_CLEAN : info.peer_end;
}

/* A receive that holds its message keeps it. */
static void start_closing(fv_messenger *messenger)
{
    messenger->is_closing = true;
    FVI_LIST_FOR_EACH (node, &messenger->receiver.line) {
        fv_transfer *receive = FVI_CONTAINER_OF(node, fv_transfer, node);

        if (!receive->has_ended)
            fvi_receiver_cancel(receive, FVI_WAS_CLOSED);
    }
}

static bool has_no_sends(const fv_messenger *messenger)
{
    return fvi_list_is_empty(&messenger->sender.line);
}

/* A peer that has left may never acknowledge our goodbye, nor need it. */
static bool is_goodbye_over(const fv_messenger *messenger)
{
    return messenger->stream.recv_error.code ||
           fv_connection_finished(messenger->connection) >= messenger->stream.last_ticket;
}

static int say_goodbye(fv_messenger *messenger, int64_t deadline)
{
    fvi_stream *stream = &messenger->stream;
    int code = fvi_messenger_wait(messenger, has_no_sends, fvi_time_left(deadline));

    if (code)
        return code;
    if (!messenger->said_goodbye) {
        fv_connection_info info;

        messenger->said_goodbye = true;
        fv_connection_query(messenger->connection, &info, sizeof(info));
        if (info.last_ticket > stream->last_ticket)
            stream->needed_ticket = info.last_ticket;
        fvi_post_control(messenger, FVI_FRAME_GOODBYE, 0);
        if (!stream->send_error.code)
            fvi_error_set(&stream->send_error, EBADF, "the messenger is closed");
    }
    messenger->wakeups.ticket = stream->last_ticket;
    code = fvi_messenger_wait(messenger, is_goodbye_over, fvi_time_left(deadline));
    if (!code)
        messenger->wakeups.ticket = 0;
    return code;
}

int fv_messenger_shutdown(fv_messenger *messenger, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);

    if (fvi_messenger_is_inherited(messenger))
        return 0;
    fvi_messenger_lock(messenger, NULL);
    start_closing(messenger);

    int code = say_goodbye(messenger, deadline);
    uint64_t needed = messenger->stream.needed_ticket;

    fvi_messenger_unlock(messenger);
    if (code == -ETIMEDOUT)
        return fvi_fail(ETIMEDOUT, "timed out closing: %s has not taken all that was sent",
                        fvi_peer_name(messenger).text);
    if (code)
        return code;

    /* The loss of a credit or of the goodbye is none of the user's. */
    do
        code = fv_connection_wait(messenger->connection, needed--, fvi_time_left(deadline));
    while (code == -ECANCELED);
    if (code == -ETIMEDOUT || code == -EINTR)
        return code;
    if (code)
        return code == -EBADF || atomic_exchange(&messenger->reported_end, true) ? 0 : code;
    fv_connection_shutdown(messenger->connection, 0);
    return 0;
}

void fv_messenger_abort(fv_messenger *messenger)
{
    fvi_stream *stream = &messenger->stream;

    if (fvi_messenger_is_inherited(messenger))
        return;
    fv_connection_abort(messenger->connection);
    fvi_messenger_lock(messenger, NULL);
    fvi_error_set(&stream->recv_error, EBADF, "the messenger to %s is closed",
                  fvi_peer_name(messenger).text);
    stream->send_error = stream->recv_error;
    fvi_receiver_drop_incoming(messenger);
    start_closing(messenger);
    fvi_messenger_advance(messenger);
    fvi_messenger_unlock(messenger);
}

void fv_messenger_release(fv_messenger *messenger)
{
    if (!messenger || fvi_messenger_is_inherited(messenger))
        return;
    fvi_core_set_reader(messenger->connection, NULL, NULL);
    fvi_receiver_drop_incoming(messenger);
    fvi_receiver_drop_unread(messenger);
    free(messenger->stream.in);
    free(messenger);
}
