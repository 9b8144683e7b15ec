#include "messenger/receiver.h"

#include <inttypes.h>
#include <string.h>

#include "endpoint/frame.h"
#include "messenger/pin.h"

static int fail_for_memory(fv_messenger *self, uint64_t length)
{
    return fvi_stream_fail(self, ENOMEM,
                           "sent a message of %s, and there is no memory to keep it; a lower "
                           "max_size would refuse it",
                           fvi_size_text(length).text);
}

static int fail_for_size(fv_messenger *self, uint64_t length)
{
    return fvi_stream_fail(self, EMSGSIZE,
                           "announced a message of %s, but this messenger's max_size is %s",
                           fvi_size_text(length).text, fvi_size_text(self->receiver.max_size).text);
}

/* ---- The line of receives ---- */

/* The receive that is to have the next message, if it is ready for one. */
static fv_transfer *next_receive(const fvi_receiver *receiver)
{
    fv_transfer *first = fvi_first_in(&receiver->line);

    return first && !first->has_ended ? first : NULL;
}

static fvi_refusal misfit(const fv_transfer *receive, size_t parts, uint64_t length)
{
    if (parts != 1)
        return receive->takes_parts ? FVI_NOT_REFUSED : FVI_NOT_ONE_PART;
    return receive->has_buffer && length > receive->capacity ? FVI_DOES_NOT_FIT : FVI_NOT_REFUSED;
}

/* Ends a receive that cannot take such a message. */
static bool refuses(fv_transfer *receive, size_t parts, uint64_t length)
{
    fvi_refusal refusal = misfit(receive, parts, length);

    receive->count = parts;
    receive->length = length;
    if (refusal)
        fvi_transfer_end(receive, refusal);
    return refusal;
}

/* The receive to whose buffer an arriving message can go straight, or NULL. */
static FVI_INLINE fv_transfer *find_target(const fvi_receiver *receiver, size_t parts,
                                           uint64_t length)
{
    fv_transfer *receive = next_receive(receiver);

    if (!receive || !receive->has_buffer || !fvi_list_is_empty(&receiver->unread) ||
        misfit(receive, parts, length))
        return NULL;
    receive->length = length;
    return receive;
}

static fvi_stored *first_unread(const fvi_receiver *receiver)
{
    const fvi_list *unread = &receiver->unread;

    return fvi_list_is_empty(unread) ? NULL : FVI_CONTAINER_OF(unread->next, fvi_stored, node);
}

void fvi_receiver_drop_unread(fv_messenger *self)
{
    FVI_LIST_FOR_EACH (node, &self->receiver.unread) {
        fvi_stored *stored = FVI_CONTAINER_OF(node, fvi_stored, node);

        fvi_free_credit(&self->receiver, stored->length);
        fvi_stored_free(stored);
    }
    fvi_list_init(&self->receiver.unread);
}

static void hand_over(fv_transfer *receive, fvi_stored *stored)
{
    fvi_list_remove(&stored->node);
    receive->stored = stored;
    if (receive->has_buffer && stored->length)
        memcpy(receive->buffer, stored->body, stored->length);
    fvi_transfer_mark_ended(receive);
}

static void serve_line(fv_messenger *self)
{
    fvi_receiver *receiver = &self->receiver;
    const fvi_incoming *now = &receiver->now;

    for (fv_transfer *receive; (receive = next_receive(receiver));) {
        fvi_stored *stored = first_unread(receiver);

        if (stored) {
            if (!refuses(receive, stored->message.count, stored->length))
                hand_over(receive, stored);
        } else if (self->stream.recv_error.code) {
            fvi_transfer_end(receive, FVI_STREAM_ENDED);
        } else if (!now->has_begun || !refuses(receive, now->parts, now->length)) {
            return;
        }
    }
}

/* ---- The message that is arriving ---- */

static char *destination(const fvi_incoming *now)
{
    return now->target ? now->target->buffer : now->stored->body;
}

static int choose_destination(fv_messenger *self)
{
    fvi_incoming *now = &self->receiver.now;

    if (now->target || now->stored)
        return 0;
    now->target = find_target(&self->receiver, now->parts, now->length);
    if (!now->target)
        now->stored = fvi_stored_new(now->parts, now->length);
    return now->target || now->stored ? 0 : fail_for_memory(self, now->length);
}

/* Whether the peer may be writing to the destination. */
static bool is_open(const fvi_incoming *now)
{
    for (uint32_t i = 0; i < FVI_PIECES_MAX; i++)
        if (i < now->piece_count && now->pieces[i].pin)
            return true;
    return false;
}

/* What a receive has in its buffer, as a message with room up to `end`. */
static fvi_stored *copy_back(const fv_transfer *receive, uint64_t filled, uint64_t end)
{
    fvi_stored *stored = fvi_stored_new(1, receive->length);

    if (!stored || !fvi_stored_grow(stored, end)) {
        fvi_stored_free(stored);
        fail_for_memory(receive->messenger, receive->length);
        return NULL;
    }
    if (filled)
        memcpy(stored->body, receive->buffer, filled);
    return stored;
}

/* Lets a target that was cancelled go, once that is safe. */
static void release_target(fvi_incoming *now)
{
    fv_transfer *target = now->target;

    if (!target || !target->refusal || is_open(now))
        return;
    now->stored = copy_back(target, now->filled, now->asked);
    now->target = NULL;
    fvi_transfer_end(target, target->refusal);
}

void fvi_receiver_drop_incoming(fv_messenger *self)
{
    fvi_incoming *now = &self->receiver.now;

    if (!now->has_begun)
        return;
    for (uint32_t i = 0; i < now->piece_count; i++)
        fvi_unpin(now->pieces[i].pin, FVI_PIN_TARGET);
    if (now->target && now->target->refusal)
        fvi_transfer_end(now->target, now->target->refusal);
    fvi_stored_free(now->stored);
    self->receiver.cost_freed += fvi_message_cost(now->length);
    *now = (fvi_incoming){0};
}

static int file_stored(fv_messenger *self, fvi_stored *stored)
{
    fvi_receiver *receiver = &self->receiver;
    int code = fvi_stored_split(stored, receiver->max_size);

    if (code == -EPROTO)
        return fvi_stream_fail(self, EPROTO, "sent parts whose lengths are not their message's");
    if (code)
        return (code == -ENOMEM ? fail_for_memory : fail_for_size)(self, stored->length);
    fvi_list_append(&receiver->unread, &stored->node);
    self->has_news |= !next_receive(receiver); /* for a poller */
    return 0;
}

static int complete(fv_messenger *self)
{
    fvi_incoming *now = &self->receiver.now;
    int code = now->target ? 0 : file_stored(self, now->stored);

    if (code)
        return code;
    if (now->target)
        fvi_transfer_mark_ended(now->target);
    self->receiver.long_count += now->length > FVI_EAGER_MAX;
    *now = (fvi_incoming){0};
    return 0;
}

static int fill(fv_messenger *self, size_t size)
{
    fvi_incoming *now = &self->receiver.now;

    now->filled += size;
    if (now->piece_count && now->filled == now->pieces->end) {
        fvi_unpin(now->pieces->pin, FVI_PIN_TARGET);
        memmove(now->pieces, now->pieces + 1, --now->piece_count * sizeof(fvi_piece));
    }
    release_target(now);
    if (self->stream.recv_error.code)
        return self->stream.recv_error.code;
    return now->filled == now->length ? complete(self) : 0;
}

void fvi_receiver_cancel(fv_transfer *receive, fvi_refusal refusal)
{
    fvi_receiver *receiver = &receive->messenger->receiver;

    if (receive->refusal)
        return;
    if (receive == receiver->now.target) {
        receive->refusal = refusal;
        release_target(&receiver->now);
        return;
    }
    if (receive->has_ended) {
        fvi_stored *stored = receive->stored;

        if (!stored && (stored = copy_back(receive, receive->length, receive->length)))
            fvi_stored_split(stored, receiver->max_size);
        /* Later messages must not take the place of one that is lost. */
        if (!stored)
            fvi_receiver_drop_unread(receive->messenger);
        else
            fvi_list_append(receiver->unread.next, &stored->node); /* which puts it first */
        receive->stored = NULL;
        receive->messenger->has_news = true;
    }
    fvi_transfer_end(receive, refusal);
}

/* ---- Asking ---- */

static bool post_ask(fv_messenger *self)
{
    fvi_incoming *now = &self->receiver.now;
    uint8_t *payload = fvi_payload(&self->stream);
    size_t size = FVI_MIN(now->length - now->asked, FVI_PIECE_MAX);
    fv_remote_region remote = {0};
    fv_region *pin = NULL;

    /* A user's buffer can be closed again only with the sender's help. So it is not opened until
     * the sender, who may have offered long ago, has shown that it is running. */
    if (now->target && !now->filled) {
        if (now->piece_count)
            return false;
        size = FVI_FRAME_MIN;
    }
    if (now->stored && now->asked + size > now->stored->room) {
        if (is_open(now))
            return false;
        if (!fvi_stored_grow(now->stored, now->asked + size))
            return !fail_for_memory(self, now->length);
    }
    if (size >= FVI_PIECE_MIN) {
        pin = fvi_pin(self->device, destination(now) + now->asked, size, FVI_PIN_TARGET);
        /* Our own piece will free some of the allowance. Another peer's might never. */
        if (!pin && is_open(now))
            return false;
    }
    if (pin)
        fv_region_remote(pin, &remote);
    now->asked += size;
    now->pieces[now->piece_count++] = (fvi_piece){now->asked, pin};
    fvi_put_be(payload, 4, self->receiver.begun);
    fvi_put_be(payload + 4, 4, size);
    fvi_put_be(payload + 8, 4, remote.rkey);
    fvi_put_be(payload + 12, 8, remote.address);
    return fvi_post_control(self, FVI_FRAME_ASK, FVI_ASK_SIZE);
}

static void ask(fv_messenger *self, bool reads_ahead)
{
    fvi_receiver *receiver = &self->receiver;
    fvi_incoming *now = &receiver->now;
    const fv_transfer *receive = next_receive(receiver);

    if (receive ? receive->refusal != FVI_NOT_REFUSED : !reads_ahead || receiver->long_count)
        return;
    while (now->asked < now->length && now->piece_count < FVI_PIECES_MAX &&
           fvi_can_post(&self->stream) && !choose_destination(self) && post_ask(self))
        continue;
}

void fvi_receiver_advance(fv_messenger *self, bool reads_ahead)
{
    if (FVI_UNLIKELY(self->is_closing))
        fvi_receiver_drop_unread(self);
    if (FVI_UNLIKELY(self->stream.recv_error.code))
        fvi_receiver_drop_incoming(self);
    serve_line(self);
    if (FVI_LIKELY(!self->receiver.now.has_begun))
        return;
    ask(self, reads_ahead);
    if (self->stream.recv_error.code) {
        fvi_receiver_drop_incoming(self);
        serve_line(self);
    }
}

/* ---- The peer's frames ---- */

static FVI_INLINE int admit(fv_messenger *self, uint64_t parts, uint64_t length)
{
    fvi_receiver *receiver = &self->receiver;
    uint64_t table = fvi_table_size(parts), padding = parts == 1 ? 0 : parts * FVI_PART_ALIGNMENT;

    if (FVI_UNLIKELY(receiver->now.has_begun))
        return fvi_stream_fail(self, EPROTO, "began a message before the last one had ended");
    if (FVI_UNLIKELY(parts > FV_PARTS_MAX || length < table))
        return fvi_stream_fail(self, EPROTO, "announced %" PRIu64 " parts in a message of %s",
                               parts, fvi_size_text(length).text);
    if (FVI_UNLIKELY(length - FVI_MIN(length, table + padding) > receiver->max_size))
        return fail_for_size(self, length);
    if (FVI_UNLIKELY(receiver->cost_arrived + fvi_message_cost(length) >
                     receiver->cost_reported + FVI_UNREAD_MAX))
        return fvi_stream_fail(self, EPROTO, "sent more than it has credit for");
    receiver->cost_arrived += fvi_message_cost(length);
    return 0;
}

static int copy_in(fv_messenger *self, const uint8_t *data, size_t size)
{
    fvi_incoming *now = &self->receiver.now;
    uint64_t end = now->piece_count ? now->pieces->end : now->asked;

    if (size > end - now->filled)
        return fvi_stream_fail(self, EPROTO, "sent more than it announced, or was asked for");

    int code = choose_destination(self);

    if (code)
        return code;
    if (size)
        memcpy(destination(now) + now->filled, data, size);
    return fill(self, size);
}

static int begin(fv_messenger *self, uint32_t parts, uint64_t length, const uint8_t *data,
                 size_t size)
{
    bool is_eager = length <= FVI_EAGER_MAX;

    self->receiver.now = (fvi_incoming){
        .has_begun = true, .parts = parts, .length = length, .asked = is_eager ? length : 0};
    self->has_news |= !is_eager && !next_receive(&self->receiver); /* for a poller */
    return is_eager || size ? copy_in(self, data, size) : 0;
}

int fvi_receiver_read_whole(fv_messenger *self, const uint8_t *payload, size_t size)
{
    int code = admit(self, 1, size);

    if (FVI_UNLIKELY(code))
        return code;

    fv_transfer *target = find_target(&self->receiver, 1, size);

    if (!target)
        return begin(self, 1, size, payload, size);
    if (size)
        memcpy(target->buffer, payload, size);
    fvi_transfer_mark_ended(target);
    return 0;
}

int fvi_receiver_read_begin(fv_messenger *self, const uint8_t *payload, size_t size)
{
    uint32_t parts = (uint32_t)fvi_get_be(payload, 4);
    uint64_t length = fvi_get_be(payload + 4, 8);
    int code = admit(self, parts, length);

    self->receiver.begun++;
    return code ? code
                : begin(self, parts, length, payload + FVI_BEGIN_SIZE, size - FVI_BEGIN_SIZE);
}

int fvi_receiver_read_data(fv_messenger *self, const uint8_t *payload, size_t size)
{
    const fvi_incoming *now = &self->receiver.now;

    if (now->filled == now->asked)
        return fvi_stream_fail(self, EPROTO, "sent more than it announced, or was asked for");
    return copy_in(self, payload, size);
}

int fvi_receiver_read_written(fv_messenger *self, const uint8_t *payload)
{
    const fvi_incoming *now = &self->receiver.now;
    uint64_t size = fvi_get_be(payload, FVI_WRITTEN_SIZE);

    if (!now->piece_count || !now->pieces->pin || size > now->pieces->end - now->filled)
        return fvi_stream_fail(self, EPROTO, "claims to have written what it was not asked for");
    return fill(self, size);
}
