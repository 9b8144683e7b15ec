/* What makes level 2's promises hold on iWARP, with no header on any message.
 *
 * There a message that finds no buffer ends the connection, and a send or write completes before
 * the peer has seen it. So each side keeps a few words that the other reads. They tell how many
 * buffers have been posted; and since a read is answered only after all that came before it, its
 * completion proves that work. The send queue's owner does the locking. */
#ifndef FVI_QUEUE_MAILBOX_H
#define FVI_QUEUE_MAILBOX_H

#include "queue/buffers.h"

/* Its own requests, for which a queue pair needs so many slots more: three writes and a read. */
#define FVI_MAILBOX_SLOTS 4

/* What a peer writes, once each and in this order. FVI_ARRIVALS is a count, and the others bytes.
 */
enum fvi_mailbox_flag { FVI_HELLO, FVI_ARRIVALS, FVI_FAREWELL };

/* How to reach one. */
typedef struct fvi_mailbox_address {
    uint64_t address;
    uint32_t rkey;
    uint32_t buffers; /* posted at the start */
} fvi_mailbox_address;

typedef struct fvi_mailbox {
    fvi_buffers *memory;
    uint32_t buffers_posted; /* ours, from the start, modulo 2^32 as the next two are */

    fvi_mailbox_address peer;
    uint32_t messages_sent, messages_allowed;
    bool is_acceptor; /* which must not speak first */
    bool is_accepted;

    uint32_t flags_to_write;   /* by 1 << fvi_mailbox_flag */
    uint64_t writing, reading; /* its requests in flight, or 0 */
    uint64_t proven;           /* the last request that has reached the peer */
    bool wants_news;
    int64_t backoff;
} fvi_mailbox;

/* Both may block. */
int fvi_mailbox_create(fv_device *device, uint32_t buffers, fvi_mailbox **mailbox,
                       fvi_error *error);
void fvi_mailbox_destroy(fvi_mailbox *mailbox);

fvi_mailbox_address fvi_mailbox_address_of(const fvi_mailbox *mailbox);
void fvi_mailbox_connect(fvi_mailbox *mailbox, const fvi_mailbox_address *peer, bool is_acceptor);

/* What the peer reads. */
void fvi_mailbox_note_buffer(fvi_mailbox *mailbox);
void fvi_mailbox_note_accept(fvi_mailbox *mailbox);

/* Has the farewell written, with the cost of the messages that have arrived: our close may cut off
 * the read that would prove them. */
void fvi_mailbox_say_farewell(fvi_mailbox *mailbox, uint64_t cost_arrived);

/* What the peer's farewell has brought, or else 0. */
uint64_t fvi_mailbox_cost_arrived(const fvi_mailbox *mailbox);

/* Whether the peer has written that flag. */
bool fvi_mailbox_has(const fvi_mailbox *mailbox, enum fvi_mailbox_flag flag);

/* Whether the peer is known to be ready for such an operation. */
bool fvi_mailbox_allows(const fvi_mailbox *mailbox, bool is_message, bool is_one_sided);

/* Fills in its next request, numbered `last_request` + 1, if it needs one. */
bool fvi_mailbox_next_request(fvi_mailbox *mailbox, uint64_t last_request, fv_send_wr *wr);

/* `request` has completed, which says nothing of a read before it: Soft-iWARP lets writes overtake.
 * Returns the last one that is proven. */
uint64_t fvi_mailbox_complete(fvi_mailbox *mailbox, uint64_t request);

/* How long a stalled sender waits before it reads again. */
int64_t fvi_mailbox_back_off(fvi_mailbox *mailbox);

/* Soft-iWARP overlooks what arrives while it is still accepting, until more comes. So a client says
 * hello again, with back-off, while its first read is unanswered. */
static inline bool fvi_mailbox_is_unanswered(const fvi_mailbox *mailbox)
{
    return !mailbox->is_acceptor && !mailbox->proven;
}

static inline bool fvi_mailbox_is_busy(const fvi_mailbox *mailbox, uint64_t last_request)
{
    return mailbox->flags_to_write || mailbox->proven < last_request;
}

#endif
