/* A connection: a send queue and a receive queue, which are a member of an engine; a queue pair;
 * and a link to its peer.
 *
 * Throughout connection/, a function needs the engine's lock unless it says otherwise. One that
 * takes an fvi_error leaves the thread's message to the public call. */
#ifndef FVI_CONNECTION_CONNECTION_H
#define FVI_CONNECTION_CONNECTION_H

#include <flatverbs/connection.h>

#include "base/socket_address.h"
#include "progress/engine.h"

/* The FV_POST_ flags that any operation may have. */
#define FVI_COMMON_FLAGS ((uint32_t)(FV_POST_NO_FENCE | FV_POST_NO_WAIT | FV_POST_OVERFLOW))

/* Phases only advance, and only phase.c changes them. */
typedef enum fvi_phase {
    FVI_NEW,
    FVI_CONNECTING, /* posts go to the backlog */
    FVI_OPEN,
    FVI_DRAINING, /* it has ended, but until its queue pair is destroyed no ticket can finish */
    FVI_FAILED,   /* messages that had arrived can still be read */
    FVI_CLOSED,
} fvi_phase;

/* What one side tells the other out of band. */
typedef enum fvi_signal {
    FVI_ACCEPTED, /* one-sided work may start */
    FVI_CREDIT,   /* the cost of messages that may have been sent, from the start */
    FVI_GOODBYE,  /* all our work has finished; with the cost of the messages that have arrived */
} fvi_signal;

/* What ties a connection to its peer out of band: a socket, or an rdma_cm identifier. */
typedef struct fvi_link {
    /* Neither of these two blocks, and either may be NULL. A goodbye that the peer would not
     * understand hangs up. */
    void (*say)(struct fvi_link *link, fvi_signal signal, uint64_t value);
    void (*hang_up)(struct fvi_link *link);
    /* Needs no lock, and may block. */
    void (*destroy)(struct fvi_link *link);
} fvi_link;

/* What a handshake has found out. All zero is an exchanged endpoint. */
typedef struct fvi_terms {
    bool tells_end;     /* the link reports a peer that closes or dies */
    bool keeps_alive;   /* and one whose machine vanishes, so probes are not needed */
    bool awaits_accept; /* the peer allows no one-sided work until it signals FVI_ACCEPTED */
    bool hides_accept;  /* likewise, but it signals nothing */
    bool obeys_window;  /* it stops at ours, and so needs FVI_CREDIT */
    uint64_t window;    /* its own, or 0 */
    bool has_mailbox;   /* ours is connected to it, and stands in for all signals */
} fvi_terms;

typedef struct fvi_peer {
    fv_endpoint endpoint; /* zero until the queue pair is connected */
    fvi_link *link;       /* or NULL */
    fvi_terms terms;
    uint64_t credit_due; /* the inbox's cost_read at which it is next given credit */

    fvi_timer timer;        /* for probes, and for the time that its last acknowledgements get */
    uint64_t last_activity; /* a sum that changes with any traffic, as of the last tick */

    uint32_t end;          /* FV_PEER_END_* */
    bool has_hung_up;      /* after a goodbye it may still be there */
    uint64_t cost_arrived; /* from its goodbye */
    int64_t grace_ends;
    char name[FV_PEER_MAX];
    fvi_address address, local_address; /* of the link, once it is open */
} fvi_peer;

/* Why a connection has ended. Draining turns the cause into the error. */
typedef struct fvi_ending {
    enum fvi_cause { FVI_BY_CLOSING, FVI_BY_ERROR, FVI_BY_FAULT, FVI_BY_PEER } cause;
    fvi_fault fault; /* the one that says most */
    bool reported;
    fvi_error error; /* its code is 0 if the connection was only closed */
} fvi_ending;

/* The memory windows of its grants. */
typedef struct fvi_grants {
    fvi_hash by_key;
    fvi_list windows; /* changed only while it accepts posts, and by draining */
} fvi_grants;

/* Whoever shares an engine among connections: a poller, or a group. */
typedef struct fvi_owner {
    fvi_parent parent;
    void (*on_free)(fv_connection *connection); /* needs no lock */

    /* A group's; else NULL. Its connections are its own to connect and to release. */
    void (*connect)(fv_connection *connection); /* at the first use. Needs no lock */
    void (*on_end)(fv_connection *connection);  /* it has drained */
} fvi_owner;

struct fv_connection {
    fvi_member member;
    fvi_phase phase;
    bool accepts_posts;    /* follows from the phase and the facts below */
    uint32_t longest_send; /* that is taken without waiting to hear the peer's max_message */

    uint32_t message_flags;    /* the FV_POST_ flags that a send or write may have */
    atomic_bool has_messenger; /* which alone may send and receive */

    bool was_open;
    bool shuts_down;
    bool said_goodbye;
    int64_t goodbye_deadline; /* for one that goes through the mailbox; else 0 */
    struct {
        uint64_t after, through;
    } expendable; /* tickets of a messenger's own frames, which closing may lose */
    fvi_peer peer;

    /* Held over each verb that makes, changes or destroys the queue pair. Those take milliseconds,
     * and no other connection needs it. It comes before all shared locks. */
    pthread_mutex_t qp_lock;
    fv_qp *qp;                   /* under that lock */
    _Atomic unsigned unresolved; /* moves to RTR that have timed out, until one succeeds */
    fvi_mailbox *mailbox;        /* on iWARP */
    fv_endpoint local;
    uint32_t max_message, mtu, max_rd_atomic; /* as agreed */
    fv_connection_options options;
    fvi_grants grants;

    fvi_owner *owner; /* NULL if the engine is its own */
    uint32_t rank;
    fvi_child child;            /* of its owner or device; until accepted, its listener's node */
    pthread_mutex_t abort_lock; /* comes before qp_lock */
    fvi_job drain;
    fvi_ending ending;
};

static inline fvi_engine *fvi_engine_of(const fv_connection *connection)
{
    return connection->member.engine;
}

static inline fv_device *fvi_device_of(const fv_connection *connection)
{
    return connection->member.engine->device;
}

static inline fv_connection *fvi_connection_of(const fvi_member *member)
{
    return FVI_CONTAINER_OF(member, fv_connection, member);
}

static inline bool fvi_is_rank(const fv_connection *connection)
{
    return connection->owner && connection->owner->connect;
}

static inline void fvi_peer_say(const fvi_peer *peer, fvi_signal signal, uint64_t value)
{
    if (peer->link && peer->link->say)
        peer->link->say(peer->link, signal, value);
}

static inline bool fvi_has_ended(const fv_connection *connection)
{
    return connection->phase >= FVI_DRAINING;
}

#endif
