/* Built against release 1.0 and run on today's library. Each struct that the library fills is
 * followed by bytes that it must leave alone, and each that it reads by bytes that it must ignore.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <flatverbs.h>

#define PATIENCE 60000000000
#define POISON   UINT64_MAX

#define GUARDED(type)                                                                              \
    struct {                                                                                       \
        type value;                                                                                \
        uint64_t guard;                                                                            \
    }

#define EXPECT(condition) expect(condition, #condition)

static void expect(int holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "not so: %s (%s)\n", condition, fv_last_error());
        exit(1);
    }
}

static void finish(fv_connection *connection, int64_t ticket)
{
    EXPECT(ticket > 0);
    EXPECT(fv_connection_wait(connection, (uint64_t)ticket, PATIENCE) == 0);
}

static void move_data(fv_device *device, fv_connection *client, fv_connection *server)
{
    GUARDED(fv_remote_region) remote = {.guard = POISON};
    GUARDED(fv_message) notice = {.guard = POISON};
    fv_region *target, *copy;
    uint64_t old = 1;

    EXPECT(fv_region_alloc(device, 16, FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC,
                           &target) == 0);
    EXPECT(fv_region_alloc(device, 16, 0, &copy) == 0);
    EXPECT(fv_region_remote(target, &remote.value) == 0 && remote.guard == POISON);

    finish(client, fv_connection_write_bytes(client, "hello", 6, &remote.value, 8, FV_POST_IMM, 7));
    EXPECT(fv_connection_recv(server, &notice.value, NULL, 0, PATIENCE) == 0);
    EXPECT(notice.value.kind == FV_MESSAGE_WRITE && notice.value.imm == 7);
    EXPECT(notice.value.length == 6 && notice.guard == POISON);
    finish(client, fv_connection_fetch_add(client, &remote.value, 0, 5, &old, 0));
    finish(client, fv_connection_read(client, copy, 0, 16, &remote.value, 0, 0));

    const uint64_t *words = fv_region_data(copy);
    EXPECT(old == 0 && words[0] == 5 && strcmp((const char *)&words[1], "hello") == 0);
    EXPECT(fv_region_release(target) == 0 && fv_region_release(copy) == 0);
}

static void use_connections(fv_device *device)
{
    GUARDED(fv_connection_options) options = {.guard = POISON};
    GUARDED(fv_connection_info) info = {.guard = POISON};
    fv_connection *client, *server;
    fv_listener *listener;
    fv_message message;
    char data[4];

    options.value = (fv_connection_options){.size = sizeof(options.value), .max_message = 100};
    EXPECT(fv_device_listen(device, "127.0.0.1", 0, NULL, &listener) == 0);
    EXPECT(fv_connection_create(device, &options.value, &client) == 0);
    EXPECT(fv_connection_dial(client, "127.0.0.1", fv_listener_port(listener)) == 0);
    EXPECT(fv_listener_accept(listener, PATIENCE, &server) == 0);
    move_data(device, client, server);

    EXPECT(fv_connection_query(client, &info.value, sizeof(info.value)) == 0);
    EXPECT(info.value.state == FV_CONNECTION_CONNECTED && info.value.max_message == 100);
    EXPECT(info.value.finished_ticket == info.value.last_ticket && info.guard == POISON);

    EXPECT(fv_connection_send_bytes(client, "bye", 4, 0, 0) > 0);
    EXPECT(fv_connection_close(client, PATIENCE) == 0);
    EXPECT(fv_connection_recv(server, &message, data, sizeof(data), PATIENCE) == 0);
    EXPECT(strcmp(data, "bye") == 0);
    EXPECT(fv_connection_recv(server, &message, NULL, 0, PATIENCE) == -ECONNRESET);
    fv_connection_release(client);
    fv_connection_release(server);
    fv_listener_release(listener);
}

static void use_a_group(fv_device *device)
{
    GUARDED(fv_group_options) options = {.guard = POISON};
    GUARDED(fv_group_info) info = {.guard = POISON};
    char addresses[2][FV_GROUP_ADDRESS_SIZE];
    fv_connection *connection;
    fv_group *ranks[2];
    fv_message message;

    options.value = (fv_group_options){.size = sizeof(options.value), .host = "127.0.0.1"};
    for (uint32_t rank = 0; rank < 2; rank++) {
        EXPECT(fv_group_create(device, rank, 2, &options.value, &ranks[rank]) == 0);
        EXPECT(fv_group_address(ranks[rank], addresses[rank], FV_GROUP_ADDRESS_SIZE) >= 0);
    }
    for (int rank = 0; rank < 2; rank++)
        EXPECT(fv_group_join(ranks[rank], addresses, sizeof(addresses)) == 0);
    EXPECT(fv_group_connection(ranks[1], 0, &connection) == 0);
    finish(connection, fv_connection_send_bytes(connection, "", 0, 0, 0));
    EXPECT(fv_group_recv(ranks[0], &message, NULL, 0, PATIENCE) == 0 && message.rank == 1);
    EXPECT(fv_group_query(ranks[1], &info.value, sizeof(info.value)) == 0);
    EXPECT(info.value.connected == 1 && info.guard == POISON);
    for (int rank = 0; rank < 2; rank++) {
        EXPECT(fv_group_close(ranks[rank], PATIENCE) == 0);
        fv_group_release(ranks[rank]);
    }
}

int main(void)
{
    GUARDED(fv_device_info) info = {.guard = POISON};
    fv_device *device;

    EXPECT(fv_device_open(NULL, NULL, &device) == 0);
    EXPECT(fv_device_query(device, &info.value, sizeof(info.value)) == 0 && info.guard == POISON);
    use_connections(device);
    use_a_group(device);
    fv_device_close(device);
    fv_device_release(device);
    return 0;
}
