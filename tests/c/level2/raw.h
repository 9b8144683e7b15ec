/* Plain sockets on loopback, with which a test plays the other side of a handshake. */
#ifndef TESTS_LEVEL2_RAW_H
#define TESTS_LEVEL2_RAW_H

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include "check.h"

#include "endpoint/frame.h"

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

static const fvi_frame greeting_frame = {"greeting", "FVH", 1, 96};

/* From the manual's table, and not by the library's writer. */
static inline void write_greeting(fv_connection *connection, uint8_t spare, uint8_t *bytes)
{
    fv_endpoint endpoint;

    memset(bytes, 0, 24);
    memset(bytes + 24, spare, 20);
    assert_ok(fv_connection_endpoint(connection, &endpoint));
    assert_ok(fv_endpoint_to_bytes(&endpoint, FV_FORMAT_NATIVE, bytes + 44, 48));
    fvi_frame_seal(&greeting_frame, bytes);
}

/* Sends `greeting` to a port on loopback, connects `connection` to the endpoint in the reply, and
 * says that it is ready. Returns the socket. */
static inline int shake_hands_raw(fv_connection *connection, uint16_t port, const uint8_t *greeting)
{
    int fd = (int)assert_ok(connect_raw("127.0.0.1", port));
    uint8_t reply[96];
    fv_endpoint theirs;

    assert_int_equal(send(fd, greeting, sizeof(reply), 0), sizeof(reply));
    assert_int_equal(recv(fd, reply, sizeof(reply), MSG_WAITALL), sizeof(reply));
    assert_ok(fv_endpoint_from_bytes(reply + 44, 48, FV_FORMAT_NATIVE, &theirs));
    if (connection)
        assert_ok(fv_connection_connect(connection, &theirs));
    assert_int_equal(send(fd, "R", 1, 0), 1);
    return fd;
}

#endif
