/* The TCP handshake over loopback, with the fuzzer as the peer of a listener, a dialler or a group.
 *
 * The input is a role, a style, and then bytes that are XORed onto what a true peer would say, so
 * that zeros make a connection. */
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "fuzz.h"
#include "group/address.h"
#include "setup/greeting.h"

enum role { LISTENER, DIALLER, GROUP, ROLES };
enum { RESEAL = 0x80, PIECE = 0x7f }; /* the style */

static const uint32_t setups[] = {FV_SETUP_TCP, FV_SETUP_PINGPONG, FV_SETUP_ASYNC_RDMA};

static fv_device *device;
static fv_listener *listeners[FVI_COUNT(setups)];
static fv_endpoint true_endpoint;
static int server; /* which the dialler calls */
static uint16_t server_port;

typedef struct speech {
    uint8_t bytes[2 * FVI_REFUSAL_MAX];
    size_t size, piece;
    bool is_true;    /* it must make a connection */
    bool may_be_met; /* else it must not */
} speech;

int __real_epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms);

/* Parks the service thread, and starts no workers. serve() does the work of both instead, so that
 * an input always runs alike. */
int __wrap_epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms)
{
    while (timeout_ms)
        pause();
    return __real_epoll_wait(fd, events, count, 0);
}

static bool run_job(void)
{
    fvi_workers *workers = &device->workers;

    if (!workers->queued)
        return false;

    fvi_job *job = FVI_CONTAINER_OF(workers->jobs.next, fvi_job, node);

    fvi_list_remove(&job->node);
    workers->queued--;
    job->run(job);
    return true;
}

static bool handle_event(void)
{
    struct epoll_event ready;

    fvi_service_lock(&device->service);
    bool is_ready = epoll_wait(device->service.epoll_fd, &ready, 1, 0) > 0;

    if (is_ready)
        ((fvi_watch *)ready.data.ptr)->on_ready(ready.data.ptr);
    fvi_service_unlock(&device->service);
    return is_ready;
}

static void serve(void)
{
    while (run_job() || handle_event())
        continue;
}

static fv_connection_options options_for(uint32_t setup)
{
    return (fv_connection_options){.size = sizeof(fv_connection_options),
                                   .setup = setup,
                                   .send_depth = 2,
                                   .recv_depth = 2,
                                   .max_message = 64};
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void set_up(void)
{
    static fv_connection *idle;
    struct sockaddr_in address = loopback(0);

    require(fv_device_open("soft0", NULL, &device) == 0);
    require(fv_connection_create(device, NULL, &idle) == 0);
    require(fv_connection_endpoint(idle, &true_endpoint) == 0);
    for (size_t i = 0; i < FVI_COUNT(setups); i++) {
        fv_connection_options options = options_for(setups[i]);

        require(fv_device_listen(device, "127.0.0.1", 0, &options, &listeners[i]) == 0);
    }
    server = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(server, (struct sockaddr *)&address, sizeof(address)) && !listen(server, 1));
    require(!getsockname(server, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    server_port = ntohs(address.sin_port);
}

static speech compose(input *from, uint32_t setup, fvi_credentials credentials, bool is_client)
{
    const fvi_protocol *protocol = fvi_protocol_of(setup);
    size_t style = take(from, 1), ready_size = is_client ? protocol->ready_size : 0;
    size_t size = fvi_greeting_size(protocol);
    speech said = {.size = FVI_MIN(from->left, sizeof(said.bytes)), .piece = (style & PIECE) + 1};
    fvi_greeting heard;

    require(fvi_greeting_write(protocol,
                               &(fvi_greeting){true_endpoint, credentials, FVI_GREETS_GOODBYE, 0},
                               said.bytes) == (int)size);
    if (ready_size)
        memcpy(said.bytes + size, protocol->ready, ready_size);

    const speech truth = said;

    for (size_t i = 0; i < said.size; i++)
        said.bytes[i] ^= from->at[i];
    if (style & RESEAL && setup == FV_SETUP_TCP) {
        reseal(said.bytes + size - 4 - FV_ENDPOINT_SIZE, FV_ENDPOINT_SIZE);
        reseal(said.bytes, size);
    }
    said.may_be_met = said.size >= size + ready_size &&
                      fvi_greeting_read(protocol, said.bytes, size, &heard) == 1 &&
                      fvi_tokens_match(&heard.credentials, &credentials) &&
                      memcmp(said.bytes + size, truth.bytes + size, ready_size) == 0;
    said.is_true = said.may_be_met && memcmp(said.bytes, truth.bytes, size) == 0;
    return said;
}

static void speak(int fd, const speech *said)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    serve();
    for (size_t at = 0; at < said->size; at += said->piece) {
        send(fd, said->bytes + at, FVI_MIN(said->piece, said->size - at), MSG_NOSIGNAL);
        serve();
    }
}

/* With a reset, so that no port lingers. */
static void hang_up(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd);
    serve();
}

static int call(uint16_t port)
{
    struct sockaddr_in address = loopback(port);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    require(__real_connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    return fd;
}

static void judge(const speech *said, bool connected)
{
    require(connected ? said->may_be_met : !said->is_true);
    require(is_printable(fv_last_error()));
}

static void meet_listener(input *from, size_t which)
{
    speech said = compose(from, setups[which], (fvi_credentials){0}, true);
    int fd = call(fv_listener_port(listeners[which]));
    fv_connection *connection;

    speak(fd, &said);
    hang_up(fd);

    int code = fv_listener_accept(listeners[which], 0, &connection);

    require(code == 0 || code == -ETIMEDOUT);
    judge(&said, code == 0);
    fv_connection_release(connection);
}

static void meet_dialler(input *from, uint32_t setup)
{
    speech said = compose(from, setup, (fvi_credentials){0}, false);
    fv_connection_options options = options_for(setup);
    fv_connection *connection;

    require(fv_connection_create(device, &options, &connection) == 0);
    require(fv_connection_dial(connection, "127.0.0.1", server_port) == 0);

    int fd = accept(server, NULL, NULL);

    speak(fd, &said);
    hang_up(fd);

    int code = fv_connection_wait_connected(connection, 0);

    require(code != -ETIMEDOUT);
    judge(&said, code == 0);
    fv_connection_release(connection);
}

/* The group is rank 1 of 3, and a true peer is rank 0. */
static void meet_group(input *from)
{
    fv_connection_options each = options_for(FV_SETUP_TCP);
    fv_group_options options = {.size = sizeof(options), .host = "127.0.0.1", .connection = &each};
    uint8_t bytes[FV_GROUP_ADDRESS_SIZE];
    fvi_rank_address address;
    fv_group_info info;
    fv_group *group;

    require(fv_group_create(device, 1, 3, &options, &group) == 0);
    require(fv_group_address(group, bytes, sizeof(bytes)) > 0);
    require(fvi_rank_address_read(bytes, &address) == 0);
    address.credentials.rank = 0;

    speech said = compose(from, FV_SETUP_TCP, address.credentials, true);
    int fd = call(fvi_address_port(&address.listener));

    speak(fd, &said);
    require(fv_group_query(group, &info, sizeof(info)) == 0);
    /* What follows the handshake may be a goodbye. */
    judge(&said, info.connected || (info.failed && said.may_be_met));
    hang_up(fd);
    require(fv_group_query(group, &info, sizeof(info)) == 0 && !info.connected);
    fv_group_release(group);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input from = {data, size};
    size_t choice = take(&from, 1), which = choice / ROLES % FVI_COUNT(setups);

    if (!device)
        set_up();

    uint64_t descriptors = open_descriptors(), registered = device->registered;

    if (choice % ROLES == LISTENER)
        meet_listener(&from, which);
    else if (choice % ROLES == DIALLER)
        meet_dialler(&from, setups[which]);
    else
        meet_group(&from);
    require(open_descriptors() == descriptors && device->registered == registered);
    return 0;
}
