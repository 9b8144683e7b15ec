/* Messages of any size. Any server of this name works with any client, in all three languages.
 *
 *   echo HOST PORT         sends one client's messages back, until it closes
 *   echo HOST PORT SIZE    sends a message with a part of SIZE bytes, and checks what comes back */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <flatverbs.h>

#define PATIENCE INT64_C(10000000000)

static void require(int condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "echo: %s\n", complaint);
    exit(EXIT_FAILURE);
}

static void check(int result)
{
    if (result < 0)
        require(0, fv_last_error());
}

static fv_connection *accept_one(fv_device *device, const char *host, uint16_t port)
{
    fv_connection *connection;
    fv_listener *listener;

    check(fv_device_listen(device, host, port, NULL, &listener));
    printf("listening on port %u\n", fv_listener_port(listener));
    fflush(stdout);
    check(fv_listener_accept(listener, FV_FOREVER, &connection));
    fv_listener_release(listener);
    return connection;
}

static void serve(fv_messenger *link)
{
    fv_multipart *message;
    int result;

    while (!(result = fv_messenger_recv(link, FV_RECV_MULTIPART, &message, FV_FOREVER))) {
        check(fv_messenger_send_multipart(link, message->parts, message->count, FV_FOREVER));
        fv_multipart_free(message);
    }
    if (result != -ECONNRESET || fv_messenger_peer_end(link) != FV_PEER_END_CLEAN)
        check(result);
}

static void ask(fv_messenger *link, size_t size)
{
    unsigned char *data = malloc(size + 1);
    fv_multipart *reply;

    require(data != NULL, "out of memory");
    for (size_t i = 0; i < size; i++)
        data[i] = (unsigned char)(i % 251);

    const fv_part parts[] = {{"header", 6, NULL}, {data, size, NULL}};

    check(fv_messenger_send_multipart(link, parts, 2, FV_FOREVER));
    check(fv_messenger_recv(link, FV_RECV_MULTIPART, &reply, FV_FOREVER));
    require(reply->count == 2 && reply->parts[1].length == size &&
                !memcmp(reply->parts[1].data, data, size),
            "another message came back");
    printf("%zu bytes came back\n", size);
    fv_multipart_free(reply);
    free(data);
}

static uint64_t number(const char *text, uint64_t most)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);

    require(end != text && !*end && value <= most, "usage: echo HOST PORT [SIZE]");
    return value;
}

int main(int argc, char **argv)
{
    require(argc == 3 || argc == 4, "usage: echo HOST PORT [SIZE]");

    uint16_t port = (uint16_t)number(argv[2], UINT16_MAX);
    fv_connection *connection;
    fv_messenger *link;
    fv_device *device;

    check(fv_device_open(NULL, NULL, &device));
    if (argc == 3)
        connection = accept_one(device, argv[1], port);
    else
        check(fv_device_dial(device, argv[1], port, NULL, PATIENCE, &connection));
    check(fv_messenger_create(connection, NULL, &link));
    if (argc == 3)
        serve(link);
    else
        ask(link, number(argv[3], UINT32_MAX - 6));
    check(fv_messenger_shutdown(link, PATIENCE));
    fv_messenger_release(link);
    fv_connection_release(connection);
    fv_device_release(device);
    return EXIT_SUCCESS;
}
