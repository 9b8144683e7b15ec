/* Dialling and accepting, by TCP or rdma_cm. The service thread runs each handshake without ever
 * blocking, so a slow peer holds up no other. Every function here needs the device's lock alone. */
#ifndef FVI_CONNECTION_SETUP_H
#define FVI_CONNECTION_SETUP_H

#include "base/clock.h"
#include "connection/address.h"
#include "connection/connection.h"

#define FVI_TOKEN_SIZE 16

/* Who calls whom. All is zero but between the ranks of a group. */
typedef struct fvi_credentials {
    uint32_t rank;                 /* the sender's */
    uint8_t token[FVI_TOKEN_SIZE]; /* the listening side's */
} fvi_credentials;

/* The listener or group that clients are accepted for. */
typedef struct fvi_host {
    fv_device *device;
    uint32_t setup;
    fvi_credentials credentials;
    int64_t patience; /* with a client, for each step of its handshake */
    uint32_t ranks;   /* of a group, which may all call at once; else 0 */

    /* Gives the connection for a client, with a queue pair and no link. After -EAGAIN it is asked
     * again shortly; any other failure drops the client, who is told this thread's last error. */
    int (*admit)(struct fvi_host *host, uint32_t rank, const fvi_address *client,
                 fv_connection **connection);
    /* An admitted connection is established or has failed. May destroy it. Or NULL. */
    void (*settled)(struct fvi_host *host, fv_connection *connection, bool established);
    /* A client could not be served, for the reason in this thread's last error. Or NULL. */
    void (*troubled)(struct fvi_host *host, int code);
} fvi_host;

typedef struct fvi_acceptor {
    fvi_address address; /* as bound */
    /* Frees it, and drops the clients that were not admitted. */
    void (*close)(struct fvi_acceptor *acceptor);
} fvi_acceptor;

/* Each binds the first of `addresses` that it can. */
int fvi_tcp_listen(fvi_host *host, const fvi_addresses *addresses, fvi_acceptor **acceptor);
int fvi_cm_listen(fvi_host *host, const fvi_addresses *addresses, fvi_acceptor **acceptor);

/* Each takes a connection from new to connecting; from then on any failure is the connection's. */
int fvi_tcp_dial(fv_connection *connection, const fvi_addresses *addresses,
                 const fvi_credentials *credentials, int64_t deadline);
int fvi_cm_dial(fv_connection *connection, const fvi_addresses *addresses);

/* ---- dial.c: steps that both ways share ---- */

/* Ties a link to the connection, unless that has ended or been connected by another way. */
int fvi_setup_begin(fv_connection *connection, fvi_link *link);

/* Establishes the connection or, if `code` is a failure, fails it with this thread's last error.
 * Then tells `host`, if there is one, which may destroy the connection and its link. */
void fvi_setup_end(fv_connection *connection, fvi_host *host, int code);

void fvi_setup_name_peer(fv_connection *connection, const fvi_address *address);

#endif
