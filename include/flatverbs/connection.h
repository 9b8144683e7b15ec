/* Level 2: a reliable connection to one peer. It adds no header of its own, so the peer can be a
 * plain verbs program. device.h has the rules for threads, closing, releasing and fork.
 *
 * Posting an operation returns its ticket, a positive number that grows with each post. Tickets
 * finish in order, and effects come in order too. A region is in use until the ticket has finished.
 *
 * The first failure ends the connection. It finishes every ticket, and each later call reports it,
 * once the messages that had arrived are read.
 *
 * A call with a timeout spins briefly and then sleeps. If it ends with -ETIMEDOUT or -EINTR, only
 * the wait has ended: the work goes on and no message is lost. */
#ifndef FLATVERBS_CONNECTION_H
#define FLATVERBS_CONNECTION_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/device.h>
#include <flatverbs/endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_connection fv_connection; /* one RC queue pair, with its buffers */
typedef struct fv_listener fv_listener;     /* a source of connected clients */

/* How dialling and listening exchange endpoints. The first two notice when the peer goes away. */
#define FV_SETUP_TCP        0 /* our own handshake; on iWARP, rdma_cm */
#define FV_SETUP_RDMA_CM    1 /* rdma_cm; the host is an address of the RDMA port */
#define FV_SETUP_PINGPONG   2 /* the TCP handshake of ibv_rc_pingpong */
#define FV_SETUP_ASYNC_RDMA 3 /* the TCP handshake of the async-rdma crate */

/* Zero means the default; FV_OPTION_ZERO means zero, where that is a valid value. */
typedef struct fv_connection_options {
    size_t size;             /* sizeof(fv_connection_options) */
    uint32_t send_depth;     /* requests in the device at once: 128 */
    uint32_t recv_depth;     /* messages that can wait unread: 128, or what fits in 512 KiB */
    uint32_t max_message;    /* the longest send, either way: 4096; at most 1 GiB */
    uint32_t max_inline;     /* bytes that travel in the request: 128, or what the device grants */
    uint32_t backlog;        /* unfinished operations before posting has to wait: 65536 */
    uint32_t setup;          /* FV_SETUP_* */
    uint32_t mtu;            /* in bytes: the port's */
    uint32_t psn;            /* the first packet number: random if dialled or accepted, else 0 */
    uint32_t max_rd_atomic;  /* reads and atomics in flight: 16, or the device's limit */
    uint32_t ack_timeout;    /* `timeout` of ibv_modify_qp(3), 4.096 us * 2^n: 18 */
    uint32_t retry_cnt;      /* retries before the peer counts as dead: 6 */
    uint32_t rnr_retry;      /* retries after an RNR NAK: 7, which is forever */
    uint32_t min_rnr_timer;  /* the code of the pause between those: 12, which is 0.64 ms */
    uint32_t masked_retries; /* lost races before a masked atomic fails the connection: 65536 */
    int64_t post_timeout_ns; /* how long posting waits for room in a full backlog: 30 s */
    int64_t spin_ns;         /* how long a wait spins before it sleeps: 50 us */
    /* How often an idle flatverbs peer is probed; FV_FOREVER for never. By default every 4 s, once
     * anything has completed with the peer, unless a TCP socket already tells when it goes. */
    int64_t keepalive_ns;
} fv_connection_options;

/* ---- Connecting ---- */

/* Makes a connection that has no peer yet. `options` may be NULL. */
int fv_connection_create(fv_device *device, const fv_connection_options *options,
                         fv_connection **connection);

/* The endpoint to give to the peer, over any channel. */
int fv_connection_endpoint(fv_connection *connection, fv_endpoint *endpoint);

/* Connects to the peer's endpoint, using the smaller of each limit. It does not wait for the peer:
 * let both sides meet at a barrier afterwards, or an early send costs one retry timeout. After an
 * endpoint that is refused, another may be tried.
 *
 * If the peer's address does not resolve within the kernel's second, this returns 0 with the
 * connection still connecting, and it is tried 34 times more in the background. */
int fv_connection_connect(fv_connection *connection, const fv_endpoint *peer);

/* Starts to dial a listener, and blocks only to resolve `host`. Posting may begin at once. Until
 * the peer's max_message is known, a send of over 4096 bytes waits as for room in the backlog, and
 * a shorter one that proves too long fails the connection with -EMSGSIZE. Writes, reads and
 * atomics, and all that is posted behind them, start once the server has accepted. */
int fv_connection_dial(fv_connection *connection, const char *host, uint16_t port);

/* As fv_connection_dial(), but while nothing listens there or the host cannot be reached, it tries
 * again for `retry_for_ns`: the server may start later. */
int fv_connection_dial_retrying(fv_connection *connection, const char *host, uint16_t port,
                                int64_t retry_for_ns);

/* Waits until dialling has succeeded or failed. */
int fv_connection_wait_connected(fv_connection *connection, int64_t timeout_ns);

/* Creates, dials and waits. On any failure nothing is left. */
int fv_device_dial(fv_device *device, const char *host, uint16_t port,
                   const fv_connection_options *options, int64_t timeout_ns,
                   fv_connection **connection);

/* Listens on `host` alone ("0.0.0.0" or "::" for every address). Port 0 takes a free one. Clients
 * are connected in the background, with `options`, and up to 128 wait to be accepted. One that
 * sends garbage, or stalls for 10 s, is dropped. */
int fv_device_listen(fv_device *device, const char *host, uint16_t port,
                     const fv_connection_options *options, fv_listener **listener);

/* The port that it listens on. */
uint16_t fv_listener_port(const fv_listener *listener);

/* The address that it is bound to. */
void fv_listener_address(const fv_listener *listener, fv_address *address);

/* Both ends of the socket or rdma_cm identifier of a connection that was dialled or accepted. They
 * stay after it has ended. Fails with -ENOTCONN before it is connected, and for one that was given
 * an endpoint. */
int fv_connection_addresses(fv_connection *connection, fv_address *local, fv_address *peer);

/* Waits for a connected client, which becomes the caller's to release, and from now on may use
 * remote keys. If this side lacked the resources to serve a client, one call reports that, and the
 * listener goes on. */
int fv_listener_accept(fv_listener *listener, int64_t timeout_ns, fv_connection **connection);

/* Returns a descriptor that is readable whenever fv_listener_accept() would not wait. It stays the
 * listener's, and is valid until that is released. */
int fv_listener_fd(fv_listener *listener);

/* Wakes those who wait to accept, and aborts the clients that were not accepted. */
void fv_listener_close(fv_listener *listener);
void fv_listener_release(fv_listener *listener);

/* ---- Posting ----
 *
 * Each of these checks its arguments, and returns a ticket or a negative errno. A refused operation
 * does nothing and leaves the connection working. They block only while the backlog is full. */

#define FV_POST_IMM      0x1 /* deliver `imm`; a write then notifies the peer once all has landed */
#define FV_POST_NO_FENCE 0x2 /* may overtake earlier reads and atomics */
#define FV_POST_NO_WAIT  0x4 /* fail with -EAGAIN if the backlog is full */
/* For event loops: never wait, but take the operation although the backlog is full. Fails with
 * -ENOBUFS once the connection's unfinished operations and their copies take 2 GiB. */
#define FV_POST_OVERFLOW 0x8

/* Sends one message of at most max_message bytes. */
int64_t fv_connection_send(fv_connection *connection, fv_region *region, uint64_t offset,
                           uint64_t length, uint32_t flags, uint32_t imm);

/* Copies `length` bytes between the region and the peer's. Any length is allowed. */
int64_t fv_connection_write(fv_connection *connection, fv_region *region, uint64_t offset,
                            uint64_t length, const fv_remote_region *remote, uint64_t remote_offset,
                            uint32_t flags, uint32_t imm);
int64_t fv_connection_read(fv_connection *connection, fv_region *region, uint64_t offset,
                           uint64_t length, const fv_remote_region *remote, uint64_t remote_offset,
                           uint32_t flags);

/* As above, from unregistered memory, which is copied and so may be reused at once. The backlog is
 * full when it holds 64 MiB of such copies. */
int64_t fv_connection_send_bytes(fv_connection *connection, const void *data, size_t length,
                                 uint32_t flags, uint32_t imm);
int64_t fv_connection_write_bytes(fv_connection *connection, const void *data, size_t length,
                                  const fv_remote_region *remote, uint64_t remote_offset,
                                  uint32_t flags, uint32_t imm);

/* Many transfers between two regions. The arrays are copied, and may be reused at once. The copies
 * count towards the backlog's 64 MiB. */
typedef struct fv_batch {
    uint64_t count;
    const uint64_t *offsets;        /* in the local range */
    const uint64_t *remote_offsets; /* in the remote region */
    const uint64_t *lengths;        /* NULL if each is `length` */
    uint64_t length;
} fv_batch;

/* Posts a whole batch, of any size, under one ticket. The local range is `length` bytes of the
 * region from `offset` on. If any transfer is out of bounds, none is made. */
int64_t fv_connection_write_many(fv_connection *connection, fv_region *region, uint64_t offset,
                                 uint64_t length, const fv_remote_region *remote,
                                 const fv_batch *batch, uint32_t flags, uint32_t imm);
int64_t fv_connection_read_many(fv_connection *connection, fv_region *region, uint64_t offset,
                                uint64_t length, const fv_remote_region *remote,
                                const fv_batch *batch, uint32_t flags);

/* Atomics on an aligned 64-bit word of the peer's. The word's earlier value is stored in `*old`
 * when the ticket succeeds, so `old` must be NULL or stay valid until the ticket has finished. */
int64_t fv_connection_fetch_add(fv_connection *connection, const fv_remote_region *remote,
                                uint64_t remote_offset, uint64_t add, uint64_t *old,
                                uint32_t flags);
int64_t fv_connection_compare_swap(fv_connection *connection, const fv_remote_region *remote,
                                   uint64_t remote_offset, uint64_t expected, uint64_t desired,
                                   uint64_t *old, uint32_t flags);

/* Adds field by field: each bit set in `boundaries` is the top bit of a field, and no carry leaves
 * it. Masked atomics are loops of compare-and-swap, and later posts wait behind them. */
int64_t fv_connection_masked_fetch_add(fv_connection *connection, const fv_remote_region *remote,
                                       uint64_t remote_offset, uint64_t add, uint64_t boundaries,
                                       uint64_t *old, uint32_t flags);

/* If the word equals `expected` in the bits of `compare_mask`, sets its bits of `swap_mask` to
 * those of `desired`. */
int64_t fv_connection_masked_compare_swap(fv_connection *connection, const fv_remote_region *remote,
                                          uint64_t remote_offset, uint64_t expected,
                                          uint64_t compare_mask, uint64_t desired,
                                          uint64_t swap_mask, uint64_t *old, uint32_t flags);

/* Opens part of an FV_REGION_GRANTABLE region to this connection's peer alone, with `access`
 * (FV_REMOTE_*), and pins nothing new. `*granted` is filled at once and may be sent by the next
 * post. The region is in use until a revoke has finished or the connection has ended. */
int64_t fv_connection_grant(fv_connection *connection, fv_region *region, uint64_t offset,
                            uint64_t length, uint32_t access, fv_remote_region *granted,
                            uint32_t flags);

/* Withdraws a grant. Once the ticket has finished, using its key fails the peer's connection. It
 * is taken however full the backlog is. */
int64_t fv_connection_revoke(fv_connection *connection, const fv_remote_region *granted,
                             uint32_t flags);

/* Withdraws what the card has not been given of a write, a read or a batch of either. Never blocks.
 * Returns 0, and changes nothing, if the card has all of it or it is another kind of operation.
 * Returns 1 if it is cancelled: any part may have landed, and no immediate is delivered. The
 * connection goes on, and whatever waits for later work passes over it. */
int fv_connection_cancel(fv_connection *connection, uint64_t ticket);

/* A connection remembers at least its last so many cancelled tickets. */
#define FV_CANCELS_KEPT 4096

/* ---- Waiting ---- */

/* Waits until `ticket` and all before it have finished. Returns 0 if they succeeded, even when the
 * connection has ended since; else -ETIMEDOUT, -EINTR, or what ended the connection.
 *
 * A cancelled ticket gives -ECANCELED once the card is done with its memory. If none of it had
 * reached the card that is at once, and says nothing of earlier tickets. */
int fv_connection_wait(fv_connection *connection, uint64_t ticket, int64_t timeout_ns);

/* Waits for everything that has been posted so far. Keepalive probes have no ticket. */
int fv_connection_drain(fv_connection *connection, int64_t timeout_ns);

/* The last ticket that is known to have finished, well or badly, or 0. The device is done with the
 * memory of that operation and of all before it. It only reads a number. */
uint64_t fv_connection_finished(const fv_connection *connection);

/* fv_message.kind */
#define FV_MESSAGE_SEND  1
#define FV_MESSAGE_WRITE 2 /* the notification of a write with FV_POST_IMM; it has no data */
#define FV_MESSAGE_ENDED 3 /* no message: fv_group_recv() has failed because a rank has ended */

/* Describes a message that has been received. */
typedef struct fv_message {
    uint32_t kind;        /* FV_MESSAGE_* */
    uint32_t length;      /* of a send's data or a write; 0 for a write that went in pieces */
    uint32_t has_imm;     /* 1 or 0 */
    uint32_t imm;         /* a plain integer */
    uint32_t rank;        /* the sender's, in a group; else 0 */
    uint32_t reserved[3]; /* zero */
} fv_message;

/* Waits for the next message, describes it and copies its data. If that needs more than `capacity`,
 * fails with -EMSGSIZE, and the message, which is described all the same, stays first in line. */
int fv_connection_recv(fv_connection *connection, fv_message *message, void *data, size_t capacity,
                       int64_t timeout_ns);

/* The same for the next message, and for those behind it that have come and that fit, up to `count`
 * in all. Their data is packed end to end; a write's notification has none. Returns how many. */
int fv_connection_recv_many(fv_connection *connection, fv_message *messages, int count, void *data,
                            size_t capacity, int64_t timeout_ns);

/* For event loops. Arm; then try what you wait for, with a timeout of 0 or FV_POST_NO_WAIT; and if
 * it is not ready, poll the descriptor. That becomes readable at the first change after arming, and
 * may stay so until the next arming, so all who wait on one descriptor must try again after each.
 * The descriptor stays the connection's, and is valid until that is released. */
int fv_connection_fd(fv_connection *connection);
int fv_connection_arm(fv_connection *connection);

/* ---- State ---- */

/* fv_connection_info.state */
#define FV_CONNECTION_NEW        0
#define FV_CONNECTION_CONNECTING 1
#define FV_CONNECTION_CONNECTED  2
#define FV_CONNECTION_FAILED     3 /* which includes a peer that has closed */
#define FV_CONNECTION_CLOSED     4

/* fv_connection_info.peer_end */
#define FV_PEER_END_NONE    0 /* the peer is not known to have ended */
#define FV_PEER_END_CLEAN   1 /* it closed in order, with all its work finished */
#define FV_PEER_END_ABRUPT  2 /* it died, aborted or failed */
#define FV_PEER_END_UNKNOWN 3 /* it has ended, and its set-up or release does not tell how */

/* The size of a peer's description, with its NUL. */
#define FV_PEER_MAX 128

/* What fv_connection_query() reports. */
typedef struct fv_connection_info {
    fv_endpoint local;
    fv_endpoint remote;     /* zero until connected */
    char peer[FV_PEER_MAX]; /* as error messages name it */
    uint32_t state;         /* FV_CONNECTION_* */
    int32_t error;          /* the first failure, as a negative errno, or 0 */
    uint32_t status;        /* the FV_WC_* status behind it, if the device reported one */
    uint32_t send_depth;
    uint32_t recv_depth;
    uint32_t max_inline;  /* as granted */
    uint32_t max_message; /* these three: as agreed with the peer */
    uint32_t mtu;
    uint32_t max_rd_atomic;
    uint32_t messages;     /* arrived and not yet read */
    uint64_t pending_send; /* unfinished requests; each transfer of a batch is one */
    uint64_t pending_write;
    uint64_t pending_read;
    uint64_t pending_atomic;
    uint64_t pending_receive; /* buffers that wait for a message */
    uint64_t last_ticket;
    uint64_t finished_ticket;
    uint32_t peer_end; /* FV_PEER_END_* */
    uint32_t reserved; /* zero */
} fv_connection_info;

/* Looks for finished work, and fills the first `size` bytes of `info`, which may be none. Works in
 * every state, and does not count as having reported a failure. */
int fv_connection_query(fv_connection *connection, fv_connection_info *info, size_t size);

/* Refuses new posts, waits for the unfinished ones, and then tells the peer that this side has
 * ended in order. It never waits for the peer's answer, nor past the timeout. After -ETIMEDOUT or
 * -EINTR the work goes on: call it again, or abort. Otherwise nothing is left to wait for, and it
 * returns 0, or the failure that lost work if no call has reported that yet. Messages can still be
 * read until the connection is aborted or released. Returns 0 in a forked child. */
int fv_connection_shutdown(fv_connection *connection, int64_t timeout_ns);

/* Shuts down, whatever signals arrive, and then aborts: it is closed even after -ETIMEDOUT. Waiters
 * are woken, unread messages are dropped, and the device is done with all memory. */
int fv_connection_close(fv_connection *connection, int64_t timeout_ns);

/* Closes at once. Unfinished operations may or may not have taken effect. */
void fv_connection_abort(fv_connection *connection);

/* Aborts, and frees the handle. Does nothing to a group's connection, which is the group's. */
void fv_connection_release(fv_connection *connection);

#ifdef __cplusplus
}
#endif

#endif
