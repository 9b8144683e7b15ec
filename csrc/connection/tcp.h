/* One TCP handshake, which afterwards is its connection's link. */
#ifndef FVI_CONNECTION_TCP_H
#define FVI_CONNECTION_TCP_H

#include "connection/setup.h"

/* The accepted sockets that have no connection yet, oldest first. */
typedef struct fvi_lobby {
    fvi_list clients;
    unsigned count;
} fvi_lobby;

/* Starts the server's side of a handshake, and takes the socket even if it fails. */
int fvi_tcp_serve(fvi_host *host, fvi_lobby *lobby, int fd, const fvi_address *client);

/* Drops the oldest of the clients that came before `time` and have not greeted yet, if there are
 * more than `tolerated` of them. */
bool fvi_lobby_evict_silent(fvi_lobby *lobby, int64_t time, unsigned tolerated);

void fvi_lobby_clear(fvi_lobby *lobby);

#endif
