/* Plain sockets on loopback, with which a test plays the other side of a handshake. */
#ifndef TESTS_LEVEL2_RAW_H
#define TESTS_LEVEL2_RAW_H

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include "check.h"

static inline int connect_raw(const char *host, uint16_t port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = (int)assert_ok(socket(AF_INET, SOCK_STREAM, 0));

    inet_pton(AF_INET, host, &address.sin_addr);
    if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
        return fd;
    close(fd);
    return -1;
}

static inline int listen_raw(uint16_t *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = (int)assert_ok(socket(AF_INET, SOCK_STREAM, 0));

    assert_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
    assert_ok(listen(fd, 1));
    assert_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    *port = ntohs(address.sin_port);
    return fd;
}

static inline void assert_dropped(int fd)
{
    char byte;

    do
        assert_int_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 60000), 1);
    while (recv(fd, &byte, 1, 0) > 0);
    close(fd);
}

#endif
