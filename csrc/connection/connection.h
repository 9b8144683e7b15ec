/* The inside of a connection. Unless a function says otherwise, it needs the engine's lock.
 *
 * An operation is what a user posts, and has a ticket. It becomes one or more requests, which are
 * numbered too, from 1; that number is the request's wr_id. */
#ifndef FVI_CONNECTION_CONNECTION_H
#define FVI_CONNECTION_CONNECTION_H

#include <flatverbs/connection.h>

#include "base/error.h"
#include "connection/engine.h"

enum fvi_op_kind {
    FVI_OP_SEND,
    FVI_OP_WRITE,
    FVI_OP_READ,
    FVI_OP_FETCH_ADD,
    FVI_OP_COMPARE_SWAP,
    FVI_OP_MASKED_FETCH_ADD,
    FVI_OP_MASKED_COMPARE_SWAP,
    FVI_OP_GRANT,
    FVI_OP_REVOKE,
    FVI_OP_PROBE,
};

/* Where a send, write or read has its local bytes. */
enum fvi_op_source { FVI_NO_BYTES, FVI_FROM_REGION, FVI_FROM_BATCH, FVI_FROM_BYTES };

/* One transfer, with both addresses as the devices know them. */
typedef struct fvi_piece {
    uint64_t local, remote, length;
} fvi_piece;

/* A copy of an fv_batch, whose arrays are in `words`. */
typedef struct fvi_pieces {
    uint64_t count;
    const uint64_t *offsets, *remote_offsets, *lengths;
    uint64_t stride;            /* of `lengths`: 1, or 0 if all share one */
    uint64_t shortest, longest; /* of the lengths */
    uint64_t capacity, words[];
} fvi_pieces;

typedef struct fvi_window {
    fvi_list node;
    fv_mw *mw;
    fv_region *region;
    fv_remote_region granted;
    bool revoked;
} fvi_window;

typedef struct fvi_atomic {
    uint64_t operand, operand_mask; /* what to add, and the boundaries; or what to expect */
    uint64_t desired, swap_mask;
    uint64_t guess; /* of a masked atomic: what the word held when last seen */
    uint64_t *old;
    const fvi_buffer *result;
} fvi_atomic;

typedef struct fvi_op {
    uint8_t kind, source, flags;
    uint32_t imm;
    uint32_t rkey;
    uint32_t retries;
    fv_region *region;
    fvi_piece piece; /* of a batch: what offsets count from. Of bytes: `local` points to them */
    uint64_t index;  /* the piece of a batch that is next */
    uint64_t offset; /* how much of the next piece is posted */
    uint64_t end;    /* its latest request */
    union {
        fvi_pieces *pieces;
        void *copy; /* of bytes that could not be posted at once */
        fvi_window *window;
        fvi_atomic atomic;
    };
} fvi_op;

/* What ties a connection to its peer out of band: a socket, or an rdma_cm identifier. */
typedef struct fvi_link {
    /* Tells the peer that we have finished. Needs the engine's lock. */
    void (*hang_up)(struct fvi_link *link);
    /* Whether the peer has gone, if that can be learnt at once. Needs the engine's lock. Or NULL.
     */
    bool (*is_cut)(struct fvi_link *link);
    /* Needs the device's lock. */
    void (*destroy)(struct fvi_link *link);
} fvi_link;

/* The failed completion that says most about why a connection ended. */
typedef struct fvi_fault {
    uint32_t status;
    int queue;
} fvi_fault;

struct fv_connection {
    fvi_engine *engine;
    fv_qp *qp; /* NULL before a group's first use of it, and after the end */
    uint32_t state;
    bool accepts_posts; /* it has a peer, or is getting one, and has not begun to end */
    bool pumps;         /* it is connected, and has met no failure */

    fvi_op *ops; /* a ring, by ticket */
    uint64_t ops_mask;
    uint64_t last_ticket;
    uint64_t pumped;    /* every request of this ticket and the earlier ones is posted */
    uint64_t succeeded; /* this ticket and the earlier ones have succeeded */
    _Atomic uint64_t finished;
    uint64_t requests_posted, requests_done;
    uint64_t last_read, last_fence; /* requests; an atomic counts as a read */
    bool awaits_masked; /* the next ticket is a masked atomic with a request in flight */
    bool has_backlog;
    uint64_t copied_bytes; /* in the backlog */
    fvi_pieces *spare_pieces;
    fvi_list held_buffers;
    uint32_t held_count;
    fvi_list windows;

    fvi_buffers *ring; /* NULL if it is shared */
    uint32_t recvs_posted, unread_count;
    fvi_list unread;

    fv_endpoint local, remote;
    uint32_t max_inline, max_message, mtu, max_rd_atomic;

    fvi_link *link; /* changed only under the device's lock and the engine's */
    bool established, closing, peer_gone;
    fvi_timer timer; /* keepalive; or, once the peer has gone, the grace for work in flight */
    int64_t grace_ends;
    uint64_t last_user_ticket, requests_at_last_probe;

    fvi_fault fault;
    int error;
    uint32_t status;
    bool error_reported;

    /* A group's way to connect at first use, or NULL. Needs the device's lock alone. */
    void (*start)(fv_connection *connection);
    void *group;
    uint32_t rank;
    bool dialled; /* by this side; under the device's lock */

    fv_connection *next_in_bucket;
    fvi_list member, waiting, faulted;
    fvi_list queued; /* in a listener; under the device's lock */
    fvi_tenant tenant;
    char peer[FV_PEER_MAX];
    char failure[FV_ERROR_MAX];
};

static inline fvi_op *fvi_op_at(const fv_connection *connection, uint64_t ticket)
{
    return &connection->ops[ticket & connection->ops_mask];
}

static inline bool fvi_has_ended(const fv_connection *connection)
{
    return connection->state >= FV_CONNECTION_FAILED;
}

/* The FV_REMOTE_ permission that a write, read or atomic needs. */
static inline uint32_t fvi_remote_access_for(uint8_t kind)
{
    if (kind == FVI_OP_WRITE)
        return FV_REMOTE_WRITE;
    return kind == FVI_OP_READ ? FV_REMOTE_READ : FV_REMOTE_ATOMIC;
}

static inline bool fvi_is_atomic(const fvi_op *op)
{
    return op->kind >= FVI_OP_FETCH_ADD && op->kind <= FVI_OP_MASKED_COMPARE_SWAP;
}

/* ---- connection.c ---- */

/* A new member of `engine`, with no queue pair yet. */
int fvi_connection_new(fvi_engine *engine, fv_connection **connection);

/* A connection with an engine of its own, from resolved options. Needs the device's lock alone. */
int fvi_connection_create(fv_device *device, const fv_connection_options *options,
                          fv_connection **connection);

/* Frees a closed connection, and its engine if that is its own. Needs no lock. */
void fvi_connection_free(fv_connection *connection);

/* Returns 0 if the connection has a peer or is getting one, after dialling if a group's has not
 * been used yet; that gives up the lock meanwhile. Else reports why not. */
int fvi_connection_require_peer(fv_connection *connection);

/* Whether unfinished work or a grant on any member uses the region. Needs the device's lock alone.
 */
bool fvi_engine_uses(fvi_engine *engine, const fv_region *region);

/* ---- queue_pair.c ---- */

/* Makes the queue pair and posts its receive buffers. */
int fvi_queue_pair_create(fv_connection *connection);

/* Fails unless the connection has yet to be given a peer. */
int fvi_connection_require_new(fv_connection *connection);

/* Takes on the smaller of each limit, and fills in the attributes that are ours to choose. */
void fvi_queue_pair_agree(fv_connection *connection, const fv_endpoint *peer, fv_qp_attr *attr);

/* Makes the queue pair ready to receive from and send to `peer`. */
int fvi_queue_pair_connect(fv_connection *connection, const fv_endpoint *peer);

/* The peer is ready, so work may flow. */
void fvi_connection_establish(fv_connection *connection);

/* ---- backlog.c ---- */

/* Posts a write of zero bytes on a connection that has no unfinished work. */
void fvi_post_probe(fv_connection *connection);

/* ---- pump.c ---- */

/* Posts as much of the backlog as the device has room for. */
void fvi_pump(fv_connection *connection);

/* Whether `length` unregistered bytes would be posted whole, at once. */
bool fvi_pump_takes_bytes(const fv_connection *connection, uint64_t length);

/* Brings the engine's count of backlogs up to date. */
void fvi_note_backlog(fv_connection *connection);

/* ---- retire.c ---- */

/* Finishes what the requests up to `request` have completed. */
void fvi_retire(fv_connection *connection, uint64_t request);

/* Finishes every ticket, once the device can no longer touch their memory. */
void fvi_retire_all(fv_connection *connection);

/* What a masked atomic makes of a word. */
uint64_t fvi_masked_apply(const fvi_op *op, uint64_t word);

void fvi_window_destroy(fvi_window *window);

/* ---- ending.c ---- */

/* Notes a failure, unless one came earlier, for fvi_engine_settle() to act on. The message is this
 * thread's last error. */
void fvi_connection_fail(fv_connection *connection, int code);

/* Likewise, for a failed completion. */
void fvi_connection_fault(fv_connection *connection, int queue, const fv_wc *wc);

/* Makes what ended the connection this thread's last error, and returns its code. */
FVI_COLD int fvi_connection_report(fv_connection *connection);

/* Likewise for a new request, to which "closed" matters more than an earlier failure. */
FVI_COLD int fvi_connection_refuse(fv_connection *connection);

/* The link was cut. Needs the device's lock alone. */
void fvi_connection_lose_peer(fv_connection *connection);

void fvi_connection_on_timer(fvi_timer *timer);

/* The orderly part of closing, for one connection or, given NULL, for every member. */
int fvi_engine_finish(fvi_engine *engine, fv_connection *only, int64_t timeout_ns);

/* Closes at once. Needs the device's lock alone. */
void fvi_connection_abort(fv_connection *connection);

/* ---- diagnose.c: each sets this thread's last error and returns its code ---- */

FVI_COLD int fvi_explain_range(uint8_t kind, const char *where, uint64_t offset, uint64_t length,
                               uint64_t size);
FVI_COLD int fvi_explain_remote(const fv_connection *connection, uint8_t kind,
                                const fv_remote_region *remote, uint64_t offset, uint64_t length);
FVI_COLD int fvi_explain_fault(fv_connection *connection);
FVI_COLD int fvi_explain_lost_peer(const fv_connection *connection);
FVI_COLD int fvi_explain_stall(const fv_connection *connection, const char *awaited);
FVI_COLD int fvi_explain_silence(const fv_connection *connection);
FVI_COLD int fvi_explain_slow_setup(const fv_connection *connection);

/* A word for an FVI_OP_ that serves as both noun and verb. */
const char *fvi_kind_name(uint8_t kind);

#endif
