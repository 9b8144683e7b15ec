/* A messenger: a sender and a receiver, which share a stream of frames. It never blocks with its
 * lock held, and throughout messenger/ a function needs that lock unless it says otherwise.
 *
 * A long body is asked for piece by piece, and the sender writes each where the ASK says. Writing,
 * not reading, means that only the receiver opens memory, and that is mostly the library's own. So
 * a sender can withdraw, and most receivers can leave, without a word from the peer. */
#ifndef FVI_MESSENGER_MESSENGER_H
#define FVI_MESSENGER_MESSENGER_H

#include <flatverbs/messenger.h>

#include "base/lock.h"
#include "messenger/core.h"
#include "messenger/frames.h"
#include "messenger/stored.h"

/* Why a transfer has ended badly. The text is made when a wait reports it. */
typedef enum fvi_refusal {
    FVI_NOT_REFUSED,
    FVI_WAS_CANCELLED,
    FVI_WAS_CLOSED,
    FVI_OVER_PEERS_LIMIT,
    FVI_DOES_NOT_FIT,
    FVI_NOT_ONE_PART,
    FVI_STREAM_ENDED, /* with the error of its direction */
} fvi_refusal;

struct fv_transfer {
    fv_messenger *messenger;
    fvi_list node; /* in line, until it has ended; a receive, for as long as it holds a message */
    bool is_send, has_ended;
    bool has_buffer, takes_parts; /* of a receive */
    fvi_refusal refusal;          /* set before its end, it is how the transfer is to end */
    const fv_part *parts;         /* of a send */
    size_t count;                 /* of the message's parts */
    uint64_t length;              /* of them all */
    uint64_t body;                /* of a send, with its table and padding */
    char *buffer;
    size_t capacity;
    fvi_stored
        *stored; /* the message that a receive holds, unless it came straight to its buffer */
};

typedef struct fvi_stream {
    bool is_greeted, peer_left; /* its hello, and its goodbye */
    bool is_being_read;         /* by a thread without the lock, which has `in` */
    uint32_t frame_max;
    uint16_t window, peers_window; /* frames that may be unread */
    uint16_t sent, acknowledged;   /* these four count frames, and wrap */
    uint16_t read, read_reported;
    uint64_t last_ticket;
    uint64_t needed_ticket; /* the last whose loss loses something of the user's */
    uint8_t *in, *out;      /* one frame each */
    uint32_t in_size;
    fvi_error send_error, recv_error; /* their codes are 0 while that direction works */
} fvi_stream;

typedef struct fvi_ask {
    uint64_t address; /* of its next byte, or 0 */
    uint32_t left, rkey;
} fvi_ask;

typedef struct fvi_write {
    uint64_t ticket;
    fv_region *pin; /* NULL for the user's own region */
} fvi_write;

#define FVI_WRITES_MAX 32

/* How far the first send in line has come. */
typedef struct fvi_outgoing {
    bool has_begun, has_left; /* has left: its last frame is posted, or it is withdrawn */
    uint64_t offset;          /* in the body */
    size_t part;              /* the first that does not end before that offset */
    uint64_t part_start;
    uint32_t ask_count, write_count;
    uint64_t asked;
    fvi_ask asks[FVI_ASKS_MAX];
    fvi_write writes[FVI_WRITES_MAX];
} fvi_outgoing;

typedef struct fvi_sender {
    fvi_list line;
    uint64_t peers_max_size;
    uint64_t cost_sent, cost_returned;
    uint32_t begun; /* counts BEGIN frames */
    fvi_outgoing now;
} fvi_sender;

/* A piece that has been asked for. */
typedef struct fvi_piece {
    uint64_t end;
    fv_region *pin; /* NULL if it is to come in frames */
} fvi_piece;

#define FVI_PIECES_MAX 2

/* The message that is arriving. It goes to `target`'s buffer, or to `stored`, or nowhere yet. */
typedef struct fvi_incoming {
    bool has_begun;
    uint32_t parts, piece_count;
    uint64_t length, filled, asked;
    fv_transfer *target;
    fvi_stored *stored;
    fvi_piece pieces[FVI_PIECES_MAX];
} fvi_incoming;

typedef struct fvi_receiver {
    fvi_list line;
    fvi_list unread;     /* whole messages */
    uint32_t long_count; /* of those, and of the one that a receive holds */
    uint32_t begun;
    uint64_t max_size;
    uint64_t cost_arrived, cost_freed, cost_reported;
    fvi_incoming now;
} fvi_receiver;

struct fv_messenger {
    fvi_lock lock;
    fv_connection *connection;
    fv_device *device;
    fvi_wakeups wakeups;
    const fv_transfer *caller; /* of the call that holds the lock, which needs no waking */
    bool has_news;             /* for other waiters, who are woken when the lock is given up */
    bool is_polled;            /* a poller waits for whole messages */
    bool is_closing, said_goodbye;
    atomic_bool reported_end; /* some call has failed with the reason why the connection ended */
    fvi_sender sender;
    fvi_receiver receiver;
    fvi_stream stream;
};

static inline fv_transfer *fvi_first_in(const fvi_list *line)
{
    return fvi_list_is_empty(line) ? NULL : FVI_CONTAINER_OF(line->next, fv_transfer, node);
}

static inline void fvi_transfer_mark_ended(fv_transfer *transfer)
{
    transfer->has_ended = true;
    transfer->messenger->has_news |= transfer != transfer->messenger->caller;
}

static inline void fvi_transfer_end(fv_transfer *transfer, fvi_refusal refusal)
{
    transfer->refusal = refusal;
    fvi_list_remove(&transfer->node);
    fvi_transfer_mark_ended(transfer);
}

#endif
