/* Messages of any size, over one connection whose two sides both make a messenger. device.h has the
 * rules for threads, closing, releasing and fork, and docs/messenger.md has the frames.
 *
 * Messages arrive whole, once and in order, or not at all, and after the connection's earlier
 * writes and reads. One of up to 256 KiB is copied, and leaves while the peer holds less than
 * 1 MiB unread. A longer one waits until the peer receives, and is written from buffer to buffer.
 *
 * A messenger has no thread: it moves while any call waits on it, or on its connection's poller.
 * There FV_READY_MESSAGE means that a whole message can be received. It is not held back for
 * a peer that does not read, so give each answer a timeout, or use fv_messenger_start_send(). */
#ifndef FLATVERBS_MESSENGER_H
#define FLATVERBS_MESSENGER_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/connection.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_messenger fv_messenger; /* one end of the message stream */
typedef struct fv_transfer fv_transfer;   /* a send or receive in progress */

/* The most parts of one message. */
#define FV_PARTS_MAX 1048576

/* Zero means the default. */
typedef struct fv_messenger_options {
    size_t size;       /* sizeof(fv_messenger_options) */
    uint64_t max_size; /* the longest message that the peer may send, all parts together: 4 GiB */
} fv_messenger_options;

/* One part of a message, in memory that the CPU can touch. */
typedef struct fv_part {
    void *data;
    size_t length;
    fv_region *region; /* of the connection's device, if one holds the data; else NULL */
} fv_part;

/* A message that has been received. Its parts are writable, and aligned to 16 bytes. */
typedef struct fv_multipart {
    size_t count;
    fv_part *parts;
} fv_multipart;

/* Frees a message and its parts. It may outlive its messenger. Takes NULL too. */
void fv_multipart_free(fv_multipart *message);

/* Takes over the messages and immediates of a connection that has a peer or is dialling one, and
 * whose max_message is at least 64. From then on the connection's own sends, receives and
 * immediates fail with -EINVAL, as does a second messenger. It does not wait for the peer. The
 * connection stays the caller's, and is released after the messenger. `options` may be NULL. */
int fv_messenger_create(fv_connection *connection, const fv_messenger_options *options,
                        fv_messenger **messenger);

/* ---- Blocking calls ----
 *
 * When one returns, no device touches its buffers. After -ETIMEDOUT or -EINTR a message was not
 * sent, or is left for the next receive. To that end a call outlasts its timeout by the 2 MiB that
 * may be under way, so a peer that hangs in the midst of them holds it until the connection ends.
 *
 * A peer that is no messenger, or breaks the protocol, fails the connection with -EPROTO. */

/* Calls queue in their order. Fails with -EMSGSIZE, and sends nothing, over the peer's max_size.
 * Until the peer has said that, up to 256 KiB may leave, and fail the connection if too long. */
int fv_messenger_send(fv_messenger *messenger, const void *data, size_t length, int64_t timeout_ns);
int fv_messenger_send_multipart(fv_messenger *messenger, const fv_part *parts, size_t count,
                                int64_t timeout_ns);

/* Receives a message of one part, and stores its length. If it has another number of parts, or
 * needs more than `capacity`, this fails with -EMSGSIZE, and the message stays first in line. */
int fv_messenger_recv_into(fv_messenger *messenger, void *data, size_t capacity, size_t *length,
                           int64_t timeout_ns);

#define FV_RECV_MULTIPART 0x1 /* take any number of parts; else as fv_messenger_recv_into() */

/* Receives a message into new memory, which is the caller's to free. */
int fv_messenger_recv(fv_messenger *messenger, uint32_t flags, fv_multipart **message,
                      int64_t timeout_ns);

/* ---- For event loops ----
 *
 * These start the same sends and receives without blocking. The array of parts is copied, and
 * buffers are in use until the transfer has ended. Wait with a timeout of 0 whenever the
 * connection's descriptor is readable: see fv_connection_arm(). */

/* The caller owns the new transfer, and frees it with fv_transfer_finish(). */
int fv_messenger_start_send(fv_messenger *messenger, const fv_part *parts, size_t count,
                            fv_transfer **transfer);
int fv_messenger_start_recv_into(fv_messenger *messenger, void *data, size_t capacity,
                                 fv_transfer **transfer);
int fv_messenger_start_recv(fv_messenger *messenger, uint32_t flags, fv_transfer **transfer);

/* Moves all the messenger's transfers until this one has ended. After -ETIMEDOUT or -EINTR it goes
 * on. Otherwise it has ended, with 0, -ECANCELED or a failure, and each later wait says the same.
 * A receive that has ended with 0 holds back later ones until it is finished or cancelled. */
int fv_transfer_wait(fv_transfer *transfer, int64_t timeout_ns);

/* The message's length. A receive has 0 until one is announced, and one of many parts counts its
 * framing too. It is final for a receive into a buffer that has ended with 0 or -EMSGSIZE. */
size_t fv_transfer_length(const fv_transfer *transfer);

/* The message of an fv_messenger_start_recv() that has ended with 0; else NULL. It is lent until
 * the transfer is cancelled or finished. */
const fv_multipart *fv_transfer_message(const fv_transfer *transfer);

/* Withdraws a send, unless all of it has left: then it still ends with 0. A receive leaves its
 * message for the next, even if it had ended. Does not block, so wait for the transfer's end. */
void fv_transfer_cancel(fv_transfer *transfer);

/* Frees the handle. A transfer that has not ended is first cancelled and waited for. Returns the
 * message of an fv_messenger_start_recv() that ended with 0, which the caller frees; else NULL. */
fv_multipart *fv_transfer_finish(fv_transfer *transfer);

/* ---- Ending ---- */

/* FV_PEER_END_*. A messenger's goodbye tells of a clean end where the connection cannot. */
uint32_t fv_messenger_peer_end(fv_messenger *messenger);

/* Refuses new transfers, ends receives with -EBADF, waits for the sends, says goodbye, and shuts
 * the connection down. The peer reads what was sent, and then gets -ECONNRESET. It can be repeated,
 * and has the results of fv_connection_shutdown(). */
int fv_messenger_shutdown(fv_messenger *messenger, int64_t timeout_ns);

/* Aborts the connection. All transfers end, and unread messages are dropped. */
void fv_messenger_abort(fv_messenger *messenger);

/* Frees the handle, once all its transfers are finished. What was sent goes on to the peer. */
void fv_messenger_release(fv_messenger *messenger);

#ifdef __cplusplus
}
#endif

#endif
