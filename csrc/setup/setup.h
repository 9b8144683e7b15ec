/* What every handshake shares. The service thread runs each without ever blocking, and leaves the
 * verbs to a worker, so a slow peer holds up no other.
 *
 * Throughout setup/, a function needs the service's lock and no other, unless it says otherwise. */
#ifndef FVI_SETUP_SETUP_H
#define FVI_SETUP_SETUP_H

#include "base/clock.h"
#include "connection/connection.h"
#include "setup/address.h"
#include "setup/greeting.h"

/* The listener or group that clients are accepted for. */
typedef struct fvi_server {
    fv_device *device;
    uint32_t setup;
    fvi_credentials credentials;
    int64_t patience;       /* with a client, for each step of its handshake */
    uint32_t ranks;         /* of a group, which may all call at once; else 0 */
    bool has_accept;        /* its clients get remote access only when the user accepts them */
    bool refuses_when_full; /* of descriptors; else its clients wait */

    /* Gives the connection for a client, which has no link. After -EAGAIN it is asked again
     * shortly; any other failure drops the client, who is told why. */
    int (*admit)(struct fvi_server *server, uint32_t rank, const fvi_address *client,
                 fv_connection **connection, fvi_error *error);
    /* An admitted connection's handshake is over. Or NULL. */
    void (*on_done)(struct fvi_server *server, fv_connection *connection, bool is_open);
    /* A client could not be served, through no fault of its own. */
    void (*on_trouble)(struct fvi_server *server, const fvi_error *error);
} fvi_server;

typedef struct fvi_acceptor {
    fvi_address address; /* as bound */
    /* Frees it, and drops the clients that were not admitted. Needs no lock. */
    void (*close)(struct fvi_acceptor *acceptor);
} fvi_acceptor;

/* How long a client goes on calling a server that is not there. */
typedef struct fvi_redial {
    int64_t until, pause;
} fvi_redial;

/* If a call that has failed with `code` is to be made again, starts `timer` for that. */
bool fvi_redial_later(fvi_redial *redial, int code, fvi_service *service, fvi_timer *timer);

/* Ties a link to the connection, which is then connecting, unless it has ended. */
int fvi_setup_begin(fv_connection *connection, fvi_link *link, fvi_error *error);

/* Each ends a handshake, and tells `server` if there is one. */
void fvi_setup_succeed(fv_connection *connection, fvi_server *server, const fvi_terms *terms);
void fvi_setup_fail(fv_connection *connection, fvi_server *server, fvi_error *error);

void fvi_setup_note_addresses(fv_connection *connection, const fvi_address *local,
                              const fvi_address *peer);
void fvi_setup_name_peer(fv_connection *connection, const fvi_address *address);

#endif
