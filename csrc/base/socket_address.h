/* An IP address and port. All zero is none. The port lies at the same place in both families. */
#ifndef FVI_BASE_SOCKET_ADDRESS_H
#define FVI_BASE_SOCKET_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>

typedef union fvi_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
} fvi_address;

#endif
