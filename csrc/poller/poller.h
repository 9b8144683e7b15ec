/* The inside of a poller: the one way to share an engine, on which groups are built too. */
#ifndef FVI_POLLER_POLLER_H
#define FVI_POLLER_POLLER_H

#include <flatverbs/poller.h>

#include "connection/options.h"
#include "progress/event_fd.h"
#include "setup/listener.h"

/* All but the connection is under the engine's lock. */
typedef struct fvi_poller_member {
    fv_connection connection;
    bool is_users; /* and no longer a listener's */
    bool wants_finished;
    uint64_t finished_reported;
    void *context;
    fvi_list in_ready, in_unlisted;

    /* Changed under the poller's readers_lock too. */
    bool (*has_message)(void *reader);
    void *reader;
} fvi_poller_member;

struct fv_poller {
    fvi_owner owner;
    fvi_listener_owner for_listeners;
    fvi_child child;
    fvi_engine *engine;
    fv_connection_options options;
    size_t member_size;
    pthread_mutex_t abort_lock;
    pthread_mutex_t readers_lock; /* held while one is called; comes before all other locks */

    /* Under the engine's lock. */
    bool is_closed, listeners_first;
    unsigned readers;
    uint64_t outgoing_polls; /* the engine's count, at the start of the last wait */
    fvi_list ready;          /* the members that may be, in the order of their turns */
    fvi_list listeners;      /* that have a client */
    fvi_list unlisted;       /* members that have changed since an event loop last asked */
    fvi_event_fd fd;
};

/* How a poller or a group differs from the other. */
typedef struct fvi_poller_kind {
    fvi_child_kind child;
    size_t size, member_size;                /* each starts with the struct above */
    bool is_bounded;                         /* it never has more members than it was made for */
    uint32_t send_depth, private_recv_bytes; /* the defaults */
} fvi_poller_kind;

/* The start of a public call: makes one that is not yet its device's child, with completion
 * queues for `members`. `kind` must last. */
int fvi_poller_new(fv_device *device, const fv_connection_options *options, bool private_recvs,
                   const fvi_poller_kind *kind, uint32_t members, fv_poller **poller);

/* Aborts and drops one, whether or not it is a child. Its members keep the memory. */
void fvi_poller_release(fv_poller *poller);

/* For its fvi_child_kind. */
int fvi_poller_finish(fvi_child *child, int64_t timeout_ns);
int fvi_poller_report_loss(fvi_child *child);
void fvi_poller_abort(fvi_child *child);

/* A member that is the user's, and has no queue pair yet. May be called under the service's lock.
 */
int fvi_poller_add_member(fv_poller *poller, fv_connection **connection, fvi_error *error);

/* From now on `has_message` says whether the member is ready with FV_READY_MESSAGE. It is called
 * after each change to the member, and at each wait while it says so, with no lock held that a
 * connection's calls take. Once this has returned with NULL, it is not running and never runs
 * again. Does nothing to a connection that is no poller's. Needs no lock. */
void fvi_poller_set_reader(fv_connection *connection, bool (*has_message)(void *reader),
                           void *reader);

static inline fvi_poller_member *fvi_poller_member_of(const fv_connection *connection)
{
    return FVI_CONTAINER_OF(connection, fvi_poller_member, connection);
}

static inline fv_poller *fvi_poller_of(const fv_connection *connection)
{
    return FVI_CONTAINER_OF(connection->owner, fv_poller, owner);
}

#endif
