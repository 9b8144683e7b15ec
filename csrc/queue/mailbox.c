#include "queue/mailbox.h"

#include <endian.h>
#include <stdlib.h>

#include "base/clock.h"

#define SHORTEST_BACKOFF (FVI_MILLISECOND / 2)
#define LONGEST_BACKOFF  (16 * FVI_MILLISECOND)

typedef struct news {
    /* Big-endian: the count of buffers, and then its complement, which shows a torn read. */
    _Atomic uint64_t buffers;
    _Atomic uint8_t is_accepted;
    uint8_t zero[7];
} news;

/* Peers know the first three fields. */
typedef struct layout {
    news ours;
    _Atomic uint8_t flags[8];
    _Atomic uint64_t their_arrivals; /* big-endian */
    news theirs;                     /* where our reads land */
    uint64_t our_arrivals;           /* what our writes send, with the next */
    uint8_t one;
} layout;

static layout *layout_of(const fvi_mailbox *mailbox)
{
    return (layout *)(void *)mailbox->memory->memory;
}

static void publish(const fvi_mailbox *mailbox)
{
    uint32_t count = mailbox->buffers_posted;

    layout_of(mailbox)->ours.buffers = htobe64((uint64_t)count << 32 | (uint32_t)~count);
}

int fvi_mailbox_create(fv_device *device, uint32_t buffers, fvi_mailbox **mailbox, fvi_error *error)
{
    const fvi_buffers_kind kind = {"mailbox", 0, FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_WRITE};
    fvi_mailbox *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_error_set(error, ENOMEM, "cannot make a connection: out of memory");
    if (fvi_buffers_create(device, &kind, 1, sizeof(layout), &made->memory, error)) {
        free(made);
        return error->code;
    }
    made->buffers_posted = buffers;
    publish(made);
    layout_of(made)->one = 1;
    *mailbox = made;
    return 0;
}

void fvi_mailbox_destroy(fvi_mailbox *mailbox)
{
    if (mailbox)
        fvi_buffers_destroy(mailbox->memory);
    free(mailbox);
}

fvi_mailbox_address fvi_mailbox_address_of(const fvi_mailbox *mailbox)
{
    return (fvi_mailbox_address){(uintptr_t)layout_of(mailbox), fv_mr_rkey(mailbox->memory->mr),
                                 mailbox->buffers_posted};
}

void fvi_mailbox_connect(fvi_mailbox *mailbox, const fvi_mailbox_address *peer, bool is_acceptor)
{
    mailbox->peer = *peer;
    mailbox->messages_allowed = peer->buffers;
    mailbox->is_accepted = mailbox->is_acceptor = is_acceptor;
    mailbox->flags_to_write = is_acceptor ? 0 : 1 << FVI_HELLO;
}

void fvi_mailbox_note_buffer(fvi_mailbox *mailbox)
{
    mailbox->buffers_posted++;
    publish(mailbox);
}

void fvi_mailbox_note_accept(fvi_mailbox *mailbox)
{
    layout_of(mailbox)->ours.is_accepted = 1;
}

bool fvi_mailbox_has(const fvi_mailbox *mailbox, enum fvi_mailbox_flag flag)
{
    return layout_of(mailbox)->flags[flag];
}

void fvi_mailbox_say_farewell(fvi_mailbox *mailbox, uint64_t cost_arrived)
{
    layout_of(mailbox)->our_arrivals = htobe64(cost_arrived);
    mailbox->flags_to_write |= 1 << FVI_ARRIVALS | 1 << FVI_FAREWELL;
}

uint64_t fvi_mailbox_cost_arrived(const fvi_mailbox *mailbox)
{
    return fvi_mailbox_has(mailbox, FVI_FAREWELL) ? be64toh(layout_of(mailbox)->their_arrivals) : 0;
}

static bool may_speak(const fvi_mailbox *mailbox)
{
    return !mailbox->is_acceptor || fvi_mailbox_has(mailbox, FVI_HELLO);
}

bool fvi_mailbox_allows(const fvi_mailbox *mailbox, bool is_message, bool is_one_sided)
{
    return may_speak(mailbox) && (!is_one_sided || mailbox->is_accepted) &&
           (!is_message || mailbox->messages_sent != mailbox->messages_allowed);
}

static void aim(const fvi_mailbox *mailbox, fv_send_wr *wr, uint32_t opcode, const void *local,
                uint32_t length, size_t remote_offset)
{
    *wr->sg_list = (fv_sge){(uintptr_t)local, length, mailbox->memory->lkey};
    wr->num_sge = 1;
    wr->opcode = opcode;
    wr->send_flags = 0;
    wr->wr.rdma.remote_addr = mailbox->peer.address + remote_offset;
    wr->wr.rdma.rkey = mailbox->peer.rkey;
}

bool fvi_mailbox_next_request(fvi_mailbox *mailbox, uint64_t last_request, fv_send_wr *wr)
{
    layout *words = layout_of(mailbox);

    if (!may_speak(mailbox))
        return false;
    wr->wr_id = last_request + 1;
    if (mailbox->wants_news && fvi_mailbox_is_unanswered(mailbox) && !mailbox->writing) {
        mailbox->wants_news = false;
        mailbox->flags_to_write |= 1 << FVI_HELLO;
    }
    if (mailbox->flags_to_write) {
        size_t flag = (size_t)__builtin_ctz(mailbox->flags_to_write);

        if (flag == FVI_ARRIVALS)
            aim(mailbox, wr, FV_WR_RDMA_WRITE, &words->our_arrivals, sizeof(uint64_t),
                offsetof(layout, their_arrivals));
        else
            aim(mailbox, wr, FV_WR_RDMA_WRITE, &words->one, 1, offsetof(layout, flags) + flag);
        mailbox->flags_to_write &= mailbox->flags_to_write - 1;
        mailbox->writing = wr->wr_id;
        return true;
    }
    if (mailbox->reading || (!mailbox->wants_news && mailbox->proven == last_request))
        return false;
    aim(mailbox, wr, FV_WR_RDMA_READ, &words->theirs, sizeof(news), offsetof(layout, ours));
    mailbox->wants_news = false;
    mailbox->reading = wr->wr_id;
    return true;
}

static void take_news(fvi_mailbox *mailbox)
{
    const news *theirs = &layout_of(mailbox)->theirs;
    uint64_t word = be64toh(theirs->buffers);
    uint32_t count = (uint32_t)(word >> 32);

    mailbox->is_accepted |= theirs->is_accepted;
    if (count == (uint32_t)~word && (int32_t)(count - mailbox->messages_allowed) > 0) {
        mailbox->messages_allowed = count;
        mailbox->backoff = 0;
    }
}

uint64_t fvi_mailbox_complete(fvi_mailbox *mailbox, uint64_t request)
{
    if (mailbox->writing <= request)
        mailbox->writing = 0;
    if (mailbox->reading == request) {
        mailbox->proven = mailbox->reading;
        mailbox->reading = 0;
        take_news(mailbox);
    }
    return mailbox->proven;
}

int64_t fvi_mailbox_back_off(fvi_mailbox *mailbox)
{
    mailbox->backoff = FVI_MIN(FVI_MAX(2 * mailbox->backoff, SHORTEST_BACKOFF), LONGEST_BACKOFF);
    return mailbox->backoff;
}
