/* The TCP handshake, from either side. */
#ifndef FVI_SETUP_HANDSHAKE_H
#define FVI_SETUP_HANDSHAKE_H

#include "setup/setup.h"

/* The sockets that a server has accepted and not yet admitted, oldest first. */
typedef struct fvi_pending_clients {
    fvi_list handshakes;
    unsigned count;
} fvi_pending_clients;

/* Takes a connection from new to connecting; from then on any failure is the connection's. It has
 * a `deadline` or tries again, but not both. */
int fvi_tcp_dial(fv_connection *connection, const fvi_addresses *addresses,
                 const fvi_credentials *credentials, int64_t deadline, int64_t retry_until,
                 fvi_error *error);

/* Where a connection's own call stands, when its peer calls too. */
typedef enum fvi_call { FVI_NO_CALL, FVI_CALL_UNDER_WAY, FVI_CALL_GIVEN_UP } fvi_call;

/* If `gives_up`, and no worker is busy with the call, the connection is left with no link. */
fvi_call fvi_tcp_check_call(fv_connection *connection, bool gives_up);

/* Starts the server's side of a handshake, and takes the socket even if it fails. */
int fvi_tcp_serve(fvi_server *server, fvi_pending_clients *pending, int fd,
                  const fvi_address *client, fvi_error *error);

/* Drops the oldest of the clients that came before `time` and have not greeted yet, if there are
 * more than `tolerated` of them. */
bool fvi_pending_drop_silent(fvi_pending_clients *pending, int64_t time, unsigned tolerated);

void fvi_pending_drop_all(fvi_pending_clients *pending);

#endif
