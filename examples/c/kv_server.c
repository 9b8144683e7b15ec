/* A key-value store that serves all its clients from one thread. Values move by one-sided reads.
 * examples/README.md has the protocol and the limits.
 *
 *   kv_server HOST PORT BYTES    keeps up to BYTES of values, until it is killed */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <flatverbs.h>

enum { MAX_KEY = 255, MAX_KEYS = 1024, MAX_REQUEST = 4096 };

/* Never changed once it is stored: a put makes a new one, and the old one lasts while it is read.
 */
typedef struct value {
    unsigned holders; /* the table, and clients */
    fv_region *region;
    size_t key_length;
    char key[MAX_KEY];
} value;

typedef struct client {
    fv_connection *connection;
    value *held;    /* what it is putting, or was last given to read */
    int64_t ticket; /* of the read that fills `held`, or 0 */
} client;

static fv_device *device;
static value *table[MAX_KEYS];
static uint64_t free_bytes;

/* ---- Values ---- */

/* The key's place, else a free one, else NULL. */
static value **find(const char *key, size_t length)
{
    for (value **at = table; at < table + MAX_KEYS; at++)
        if (!*at || ((*at)->key_length == length && !memcmp((*at)->key, key, length)))
            return at;
    return NULL;
}

static value *new_value(const char *key, size_t key_length, uint64_t length)
{
    value *made = length <= free_bytes ? malloc(sizeof(*made)) : NULL;

    if (!made || fv_region_alloc(device, length, FV_REMOTE_READ, &made->region)) {
        free(made);
        return NULL;
    }
    made->holders = 1;
    made->key_length = key_length;
    memcpy(made->key, key, key_length);
    free_bytes -= length;
    return made;
}

static void let_go(value **holder)
{
    value *held = *holder;

    *holder = NULL;
    if (!held || --held->holders)
        return;
    free_bytes += fv_region_length(held->region);
    fv_region_release(held->region);
    free(held);
}

/* ---- Requests. A negative result ends that client, and no other. ---- */

/* Never waits: a client that does not read its answers fills its backlog, and is dropped. */
static int64_t answer(const client *to, const void *data, size_t length)
{
    return fv_connection_send_bytes(to->connection, data, length, FV_POST_NO_WAIT, 0);
}

static int64_t refuse(const client *to, const char *reason)
{
    return answer(to, reason, strlen(reason));
}

static int64_t get(client *from, const char *key, size_t key_length)
{
    char reply[1 + FV_REMOTE_REGION_SIZE] = "+";
    value **place = find(key, key_length);
    fv_remote_region remote;

    if (!place || !*place)
        return refuse(from, "-no such key");
    from->held = *place;
    from->held->holders++;
    if (fv_region_remote(from->held->region, &remote) ||
        fv_remote_region_to_bytes(&remote, reply + 1, FV_REMOTE_REGION_SIZE) < 0)
        return -EINVAL;
    return answer(from, reply, sizeof(reply));
}

static int64_t start_put(client *from, const char *source, const char *key, size_t key_length)
{
    fv_remote_region remote;

    if (fv_remote_region_from_bytes(source, FV_REMOTE_REGION_SIZE, &remote) < 0)
        return refuse(from, "-not a remote region");
    from->held = new_value(key, key_length, remote.length);
    if (!from->held)
        return refuse(from, "-no room for the value");
    from->ticket = fv_connection_read(from->connection, from->held->region, 0, remote.length,
                                      &remote, 0, FV_POST_NO_WAIT);
    return from->ticket;
}

/* Only a whole value enters the table. */
static int64_t finish_put(client *from)
{
    int result = fv_connection_wait(from->connection, (uint64_t)from->ticket, 0);

    if (result)
        return result == -ETIMEDOUT ? 0 : result;
    from->ticket = 0;

    value **place = find(from->held->key, from->held->key_length);

    if (!place) {
        let_go(&from->held);
        return refuse(from, "-no room for the key");
    }
    let_go(place);
    *place = from->held;
    from->held = NULL;
    return answer(from, "+", 1);
}

static int64_t take_request(client *from)
{
    char request[MAX_REQUEST];
    fv_message message;
    int result = fv_connection_recv(from->connection, &message, request, sizeof(request), 0);

    if (result < 0)
        return result;
    if (from->ticket || message.kind != FV_MESSAGE_SEND || !message.length)
        return -EPROTO;
    let_go(&from->held);

    size_t key_at = request[0] == 'P' ? 1 + FV_REMOTE_REGION_SIZE : 1;

    if (request[0] != 'P' && request[0] != 'G')
        return refuse(from, "-unknown request");
    if (message.length <= key_at || message.length - key_at > MAX_KEY)
        return refuse(from, "-a key has 1 to 255 bytes");
    return request[0] == 'P'
               ? start_put(from, request + 1, request + key_at, message.length - key_at)
               : get(from, request + key_at, message.length - key_at);
}

/* ---- Clients ---- */

static void admit(fv_listener *listener)
{
    fv_connection *connection;

    if (fv_listener_accept(listener, 0, &connection))
        return;

    client *made = calloc(1, sizeof(*made));

    if (!made || fv_poller_watch(connection, FV_READY_FINISHED, made)) {
        fv_connection_release(connection);
        free(made);
        return;
    }
    made->connection = connection;
}

static void serve(client *from, uint32_t events)
{
    int64_t result = events & FV_READY_ENDED ? -ECONNRESET : 0;

    if (result >= 0 && from->ticket)
        result = finish_put(from);
    if (result >= 0 && events & FV_READY_MESSAGE)
        result = take_request(from);
    if (result >= 0)
        return;
    /* In this order: once the connection is gone, the device is done with the value. */
    fv_connection_release(from->connection);
    let_go(&from->held);
    free(from);
}

static void require(int condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "kv_server: %s\n", complaint ? complaint : fv_last_error());
    exit(EXIT_FAILURE);
}

static uint64_t number(const char *text, uint64_t most)
{
    char *end;
    uint64_t parsed = strtoull(text, &end, 10);

    require(end != text && !*end && parsed <= most, "usage: kv_server HOST PORT BYTES");
    return parsed;
}

int main(int argc, char **argv)
{
    const fv_connection_options options = {
        .size = sizeof(options), .max_message = MAX_REQUEST, .backlog = 16};
    fv_listener *listener;
    fv_poller *poller;
    fv_ready ready[64];

    require(argc == 4, "usage: kv_server HOST PORT BYTES");
    free_bytes = number(argv[3], INT64_MAX);
    require(!fv_device_open(NULL, NULL, &device), NULL);
    require(!fv_poller_create(device, &options, 0, &poller), NULL);
    require(!fv_poller_listen(poller, argv[1], (uint16_t)number(argv[2], UINT16_MAX), &listener),
            NULL);
    printf("listening on port %u\n", fv_listener_port(listener));
    fflush(stdout);
    for (;;) {
        int count = fv_poller_wait(poller, ready, sizeof(ready) / sizeof(*ready), FV_FOREVER);

        require(count >= 0 || count == -EINTR, NULL);
        for (int i = 0; i < count; i++) {
            if (ready[i].listener)
                admit(ready[i].listener);
            else
                serve(ready[i].context, ready[i].events);
        }
    }
}
