/* Writes five bytes to a peer, and prints what arrived and the version. It is C99 and C++. */
#include <flatverbs.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int64_t result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", fv_last_error());
        exit(1);
    }
}

int main(void)
{
    fv_device *device;
    fv_listener *listener;
    fv_connection *client, *server;
    fv_region *inbox;
    fv_remote_region peer;
    fv_message message;

    check(fv_device_open(NULL, NULL, &device));
    check(fv_device_listen(device, "127.0.0.1", 0, NULL, &listener));
    check(
        fv_device_dial(device, "127.0.0.1", fv_listener_port(listener), NULL, FV_FOREVER, &client));
    check(fv_listener_accept(listener, FV_FOREVER, &server));

    check(fv_region_alloc(device, 4096, FV_REMOTE_WRITE, &inbox));
    check(fv_region_remote(inbox, &peer));
    check(fv_connection_write_bytes(client, "hello", 5, &peer, 0, FV_POST_IMM, 7));
    check(fv_connection_recv(server, &message, NULL, 0, FV_FOREVER));
    printf("%u %s %s\n", message.imm, (char *)fv_region_data(inbox), fv_version());
    fv_device_close(device);
    return 0;
}
