/* Abstract Unix sockets. They leave no file behind, and anyone may connect to them or bind them, so
 * both ends check the other's user before they send or take anything. */
#ifndef FVI_SOFT_SHM_SOCKET_H
#define FVI_SOFT_SHM_SOCKET_H

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/compiler.h"

#define SOFT_SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

typedef struct soft_socket_name {
    struct sockaddr_un address;
    socklen_t length;
} soft_socket_name;

/* A name among those of this user's soft0. */
FVI_PRINTF(1, 2) soft_socket_name fvi_soft_socket_name(const char *format, ...);

/* Each gives a new socket, or -1 with errno set. */
int fvi_soft_bind_socket(int type, soft_socket_name name);
int fvi_soft_connect_socket(int type, soft_socket_name name);

/* The process at the other end, or -1 if it belongs to another user. */
pid_t fvi_soft_socket_peer(int fd);

#endif
