#include "messenger/sender.h"

#include "device/region.h"
#include "endpoint/frame.h"
#include "messenger/pin.h"

static int check_part(const fv_messenger *self, const fv_part *part, size_t index)
{
    const fv_region *region = part->region;

    if (!part->data && part->length)
        return fvi_fail(EINVAL, "nothing was sent: part %zu has a length, but no data", index);
    if (!region || !part->length)
        return 0;

    uintptr_t offset = (uintptr_t)part->data - (uintptr_t)region->data;

    if (region->device != self->device)
        return fvi_fail(EINVAL, "nothing was sent: part %zu has another device's region", index);
    if (!region->data || offset > region->length || part->length > region->length - offset)
        return fvi_fail(ERANGE, "nothing was sent: part %zu lies outside its region", index);
    return 0;
}

int fvi_send_init(fv_transfer *send, fv_messenger *self, const fv_part *parts, size_t count)
{
    if (count > FV_PARTS_MAX)
        return fvi_fail(EMSGSIZE, "nothing was sent: a message has at most %d parts, not %zu",
                        FV_PARTS_MAX, count);
    *send = (fv_transfer){.messenger = self,
                          .is_send = true,
                          .parts = parts,
                          .count = count,
                          .body = fvi_table_size(count)};
    for (size_t i = 0; i < count; i++) {
        int code = check_part(self, &parts[i], i);

        if (code)
            return code;
        if (parts[i].length > INT64_MAX || send->body + parts[i].length > INT64_MAX)
            return fvi_fail(EMSGSIZE, "nothing was sent: no memory holds the parts up to %zu", i);
        send->body = fvi_part_start(send->body) + parts[i].length;
        send->length += parts[i].length;
    }
    return 0;
}

/* ---- The body, as a run of bytes ---- */

static uint64_t part_end(const fvi_outgoing *now, const fv_transfer *send)
{
    return now->part_start + send->parts[now->part].length;
}

static void move_on(fvi_outgoing *now, const fv_transfer *send, uint64_t bytes)
{
    now->offset += bytes;
    while (now->offset < send->body && now->offset >= part_end(now, send)) {
        now->part_start = fvi_part_start(part_end(now, send));
        now->part++;
    }
}

/* A byte of the table, or of the padding. */
static uint8_t framing_byte(const fv_transfer *send, uint64_t offset)
{
    if (offset >= fvi_table_size(send->count))
        return 0;
    return (uint8_t)((uint64_t)send->parts[offset / 8].length >> (56 - offset % 8 * 8));
}

static char *next_bytes(const fvi_outgoing *now, const fv_transfer *send)
{
    return (char *)send->parts[now->part].data + (now->offset - now->part_start);
}

static void copy_body(fvi_outgoing *now, const fv_transfer *send, uint8_t *to, size_t length)
{
    for (size_t count; length; to += count, length -= count) {
        if (now->offset < now->part_start) {
            count = 1;
            *to = framing_byte(send, now->offset);
        } else {
            count = FVI_MIN(length, part_end(now, send) - now->offset);
            memcpy(to, next_bytes(now, send), count);
        }
        move_on(now, send, count);
    }
}

/* ---- Posting. Each step returns whether it has posted ---- */

/* A failed post leaves the message unfinished, so that its send fails. */
static bool post_body(fv_messenger *self, const fv_transfer *send, enum fvi_frame_kind kind,
                      size_t size)
{
    fvi_outgoing *now = &self->sender.now;

    if (!fvi_post_frame(self, kind, size))
        return false;
    now->has_left = now->offset == send->body;
    if (now->has_left)
        self->stream.needed_ticket = self->stream.last_ticket;
    return true;
}

static bool post_beginning(fv_messenger *self, const fv_transfer *send)
{
    fvi_sender *sender = &self->sender;
    fvi_outgoing *now = &sender->now;
    uint8_t *payload = fvi_payload(&self->stream);
    bool is_eager = send->body <= FVI_EAGER_MAX;
    size_t room = self->stream.frame_max - FVI_HEADER_SIZE - FVI_BEGIN_SIZE;
    size_t size = is_eager ? FVI_MIN(send->body, room) : 0;

    /* The hello may yet say that a long one is too long. */
    if (!fvi_sender_has_credit(self, send->body) || !(is_eager || self->stream.is_greeted))
        return false;
    if (send->count == 1 && fvi_fits_one_frame(self, send->body))
        return now->has_left = fvi_post_whole(self, send->parts->data, send->body);
    sender->begun++;
    sender->cost_sent += fvi_message_cost(send->body);
    now->has_begun = true;
    now->offset = now->part = now->asked = now->ask_count = 0;
    now->part_start = fvi_part_start(fvi_table_size(send->count));
    fvi_put_be(payload, 4, send->count);
    fvi_put_be(payload + 4, 8, send->body);
    copy_body(now, send, payload + FVI_BEGIN_SIZE, size);
    return post_body(self, send, FVI_FRAME_BEGIN, FVI_BEGIN_SIZE + size);
}

static bool post_data(fv_messenger *self, const fv_transfer *send, size_t size)
{
    copy_body(&self->sender.now, send, fvi_payload(&self->stream), size);
    return post_body(self, send, FVI_FRAME_DATA, size);
}

static void answer(fvi_outgoing *now, size_t size)
{
    fvi_ask *ask = now->asks;

    ask->address += ask->address ? size : 0;
    ask->left -= (uint32_t)size;
    if (!ask->left)
        memmove(ask, ask + 1, --now->ask_count * sizeof(*ask));
}

/* False if the bytes have to be copied, or sending has ended. */
static bool post_write(fv_messenger *self, const fv_transfer *send, size_t size)
{
    fvi_outgoing *now = &self->sender.now;
    const fv_remote_region target = {now->asks->address, size, now->asks->rkey, FV_REMOTE_WRITE};
    char *data = next_bytes(now, send);
    fv_region *own = send->parts[now->part].region;
    fv_region *pin = own ? NULL : fvi_pin(self->device, data, size, FVI_PIN_SOURCE);
    fv_region *region = own ? own : pin;

    if (!region)
        return false;

    int64_t ticket = fv_connection_write(self->connection, region, (uint64_t)(data - region->data),
                                         size, &target, 0, FV_POST_OVERFLOW, 0);

    /* If the connection has ended, the frame that is tried instead finds that out. */
    if (ticket < 0) {
        fvi_unpin(pin, FVI_PIN_SOURCE);
        return false;
    }
    fvi_stream_note(&self->stream, ticket);
    now->writes[now->write_count++] = (fvi_write){(uint64_t)ticket, pin};
    answer(now, size);
    move_on(now, send, size);
    fvi_put_be(fvi_payload(&self->stream), FVI_WRITTEN_SIZE, size);
    return post_body(self, send, FVI_FRAME_WRITTEN, FVI_WRITTEN_SIZE);
}

static bool post_answer(fv_messenger *self, const fv_transfer *send)
{
    fvi_outgoing *now = &self->sender.now;
    size_t size = FVI_MIN(now->asks->left, FVI_PIECE_MAX);
    size_t run = now->offset < now->part_start ? 0 : part_end(now, send) - now->offset;

    if (now->asks->address && FVI_MIN(size, run) >= FVI_PIECE_MIN) {
        if (now->write_count < FVI_WRITES_MAX && post_write(self, send, FVI_MIN(size, run)))
            return true;
        /* Our own writes will free some of the allowance. Another peer's might never. */
        if (now->write_count || self->stream.send_error.code)
            return false;
    }
    size = FVI_MIN(size, self->stream.frame_max - FVI_HEADER_SIZE);
    answer(now, size);
    return post_data(self, send, size);
}

static bool post_next(fv_messenger *self, const fv_transfer *send)
{
    const fvi_outgoing *now = &self->sender.now;

    if (!now->has_begun)
        return post_beginning(self, send);
    if (!fvi_can_post(&self->stream))
        return false;
    if (send->body > FVI_EAGER_MAX)
        return now->ask_count && post_answer(self, send);
    return post_data(self, send,
                     FVI_MIN(send->body - now->offset, self->stream.frame_max - FVI_HEADER_SIZE));
}

/* ---- Ending ---- */

static void withdraw(fv_messenger *self, fv_transfer *send, fvi_refusal refusal)
{
    fvi_outgoing *now = &self->sender.now;

    if (now->has_left)
        return;
    if (now->has_begun)
        fvi_post_control(self, FVI_FRAME_WITHDRAW, 0);
    now->has_left = true;
    send->refusal = refusal;
}

static void retire_writes(fv_messenger *self, fv_transfer *send)
{
    fvi_outgoing *now = &self->sender.now;
    fvi_write *oldest = now->writes;

    while (now->write_count && oldest->ticket <= fv_connection_finished(self->connection)) {
        int code = fv_connection_wait(self->connection, oldest->ticket, 0);

        if (code && !self->stream.send_error.code)
            fvi_error_keep(&self->stream.send_error, code);
        if (code && !send->refusal)
            send->refusal = FVI_STREAM_ENDED;
        fvi_unpin(oldest->pin, FVI_PIN_SOURCE);
        memmove(oldest, oldest + 1, --now->write_count * sizeof(*oldest));
    }
}

void fvi_sender_advance(fv_messenger *self)
{
    fvi_sender *sender = &self->sender;
    fvi_outgoing *now = &sender->now;

    for (fv_transfer *send; (send = fvi_first_in(&sender->line));) {
        retire_writes(self, send);
        if (send->length > sender->peers_max_size)
            withdraw(self, send, FVI_OVER_PEERS_LIMIT);
        while (!now->has_left && post_next(self, send))
            continue;
        if (self->stream.send_error.code)
            withdraw(self, send, FVI_STREAM_ENDED);
        self->wakeups.ticket = now->write_count ? now->writes->ticket : 0;
        if (!now->has_left || now->write_count)
            return;
        now->has_begun = now->has_left = false;
        fvi_transfer_end(send, send->refusal);
    }
}

void fvi_sender_cancel(fv_transfer *send)
{
    fv_messenger *self = send->messenger;

    if (send == fvi_first_in(&self->sender.line))
        withdraw(self, send, FVI_WAS_CANCELLED);
    else if (!send->has_ended)
        fvi_transfer_end(send, FVI_WAS_CANCELLED);
}

/* ---- The peer's frames ---- */

int fvi_sender_read_ask(fv_messenger *self, const uint8_t *payload)
{
    fvi_outgoing *now = &self->sender.now;
    const fv_transfer *send = fvi_first_in(&self->sender.line);
    const fvi_ask ask = {.left = (uint32_t)fvi_get_be(payload + 4, 4),
                         .rkey = (uint32_t)fvi_get_be(payload + 8, 4),
                         .address = fvi_get_be(payload + 12, 8)};

    /* It has crossed a withdrawal. */
    if (!send || !now->has_begun || now->has_left || fvi_get_be(payload, 4) != self->sender.begun)
        return 0;
    if (send->body <= FVI_EAGER_MAX || !ask.left || ask.left > send->body - now->asked ||
        now->ask_count == FVI_ASKS_MAX)
        return fvi_stream_fail(self, EPROTO, "asked for %s that it was not offered",
                               fvi_size_text(ask.left).text);
    now->asked += ask.left;
    now->asks[now->ask_count++] = ask;
    return 0;
}

int fvi_sender_read_credit(fv_messenger *self, const uint8_t *payload)
{
    fvi_sender *sender = &self->sender;
    uint64_t cost = fvi_get_be(payload, FVI_CREDIT_SIZE);

    if (cost < sender->cost_returned || cost > sender->cost_sent)
        return fvi_stream_fail(self, EPROTO, "gave credit for messages that were never sent");
    sender->cost_returned = cost;
    return 0;
}
