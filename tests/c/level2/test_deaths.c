/* Peers that are killed, in processes of their own. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

typedef struct victim {
    pid_t pid;
    int socket;
} victim;

static void tell(int fd, const void *bytes, size_t length)
{
    assert_int_equal(send(fd, bytes, length, 0), length);
}

static void hear(int fd, void *bytes, size_t length)
{
    assert_int_equal(recv(fd, bytes, length, MSG_WAITALL), length);
}

static victim start(void (*live)(int fd))
{
    int fds[2];

    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));

    pid_t pid = (pid_t)assert_ok(fork());

    close(fds[pid != 0]);
    if (pid)
        return (victim){pid, fds[0]};
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    live(fds[1]);
    for (;;)
        pause();
}

static void kill_and_reap(const victim *self)
{
    kill(self->pid, SIGKILL);
    assert_ok(waitpid(self->pid, NULL, 0));
}

/* It outlives its parent, until the test closes its end of the socket. */
static void fork_helper(int fd)
{
    char byte = 0;

    if (assert_ok(fork()))
        return;
    tell(fd, &byte, 1);
    _exit((int)recv(fd, &byte, 1, 0));
}

static void dial_and_fork(int fd)
{
    fv_connection *connection;
    uint16_t port;

    hear(fd, &port, sizeof(port));
    assert_ok(fv_device_dial(open_device(), "127.0.0.1", port, NULL, LONG_WAIT, &connection));
    fork_helper(fd);
}

TEST(a_forked_child_does_not_hide_the_death_of_a_dialled_peer)
{
    victim peer = start(dial_and_fork);
    fv_device *device = open_device();
    fv_connection *connection;
    fv_listener *listener;
    char byte;

    assert_ok(fv_device_listen(device, "127.0.0.1", 0, NULL, &listener));
    tell(peer.socket, &(uint16_t){fv_listener_port(listener)}, sizeof(uint16_t));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &connection));
    hear(peer.socket, &byte, 1);
    kill_and_reap(&peer);
    assert_fails(receive_nothing(connection, LONG_WAIT), ECONNRESET, "died");
    close(peer.socket);
    fv_connection_release(connection);
    fv_listener_release(listener);
    fv_device_release(device);
}

/* Keepalive has its default; only the retries are shorter. */
static fv_connection *exchange(int fd, fv_device *device)
{
    fv_connection *connection;
    fv_endpoint endpoint;

    assert_ok(fv_connection_create(device, OPTIONS(.ack_timeout = 16), &connection));
    assert_ok(fv_connection_endpoint(connection, &endpoint));
    tell(fd, &endpoint, sizeof(endpoint));
    hear(fd, &endpoint, sizeof(endpoint));
    assert_ok(fv_connection_connect(connection, &endpoint));
    tell(fd, &endpoint, 1);
    hear(fd, &endpoint, 1);
    return connection;
}

static void exchange_and_fork(int fd)
{
    fv_connection *connection = exchange(fd, open_device());

    assert_done(connection, send_text(connection, "hello"));
    fork_helper(fd);
}

TEST(nor_that_of_one_whose_endpoint_was_exchanged)
{
    victim peer = start(exchange_and_fork);
    fv_device *device = open_device();
    fv_connection *connection = exchange(peer.socket, device);
    char byte;

    expect_text(connection, "hello");
    hear(peer.socket, &byte, 1);
    kill_and_reap(&peer);
    assert_fails(receive_nothing(connection, LONG_WAIT), ECONNRESET, "keepalive");
    close(peer.socket);
    fv_connection_release(connection);
    fv_device_release(device);
}

enum { VICTIMS = 3, SIZE = VICTIMS + 2, HUGE_MESSAGE = 4 << 20 };

static fv_group *make_rank(fv_device *device, uint32_t rank, uint8_t *address)
{
    fv_group_options options = {.size = sizeof(options),
                                .connection = OPTIONS(.max_message = HUGE_MESSAGE)};
    fv_group *group;

    assert_ok(fv_group_create(device, rank, SIZE, &options, &group));
    assert_ok(fv_group_address(group, address, FV_GROUP_ADDRESS_SIZE));
    return group;
}

static void die_in_mid_message(int fd)
{
    uint8_t addresses[SIZE][FV_GROUP_ADDRESS_SIZE];
    fv_device *device = open_device();
    fv_connection *connection;
    fv_region *region;
    uint32_t rank;

    hear(fd, &rank, sizeof(rank));

    fv_group *group = make_rank(device, rank, addresses[0]);

    assert_ok(fv_region_alloc(device, HUGE_MESSAGE, 0, &region));
    tell(fd, addresses[0], FV_GROUP_ADDRESS_SIZE);
    hear(fd, addresses, sizeof(addresses));
    assert_ok(fv_group_join(group, addresses, sizeof(addresses)));
    assert_ok(fv_group_connection(group, 0, &connection));
    assert_done(connection, send_text(connection, "hello"));
    hear(fd, &rank, 1);
    assert_ok(fv_connection_send(connection, region, 0, HUGE_MESSAGE, 0, 0));
    nap();
    raise(SIGKILL);
}

/* There are two buffers, and more deaths than that. */
TEST(ranks_that_die_in_mid_message_take_no_buffer_for_good)
{
    uint8_t addresses[SIZE][FV_GROUP_ADDRESS_SIZE];
    victim victims[VICTIMS];

    for (uint32_t i = 0; i < VICTIMS; i++) {
        victims[i] = start(die_in_mid_message);
        tell(victims[i].socket, &(uint32_t){2 + i}, sizeof(uint32_t));
        hear(victims[i].socket, addresses[2 + i], FV_GROUP_ADDRESS_SIZE);
    }

    job ranks = {.size = 2, .devices = {open_device(), open_device()}};
    char *room = test_malloc(HUGE_MESSAGE);
    fv_message message;

    for (uint32_t rank = 0; rank < 2; rank++)
        ranks.groups[rank] = make_rank(ranks.devices[rank], rank, addresses[rank]);
    for (uint32_t rank = 0; rank < 2; rank++)
        assert_ok(fv_group_join(ranks.groups[rank], addresses, sizeof(addresses)));
    for (uint32_t i = 0; i < VICTIMS; i++) {
        fv_connection *doomed = between(&ranks, 0, 2 + i);
        int code;

        tell(victims[i].socket, addresses, sizeof(addresses));
        expect_text(doomed, "hello");
        tell(victims[i].socket, "", 1);
        while (!(code = fv_connection_recv(doomed, &message, room, HUGE_MESSAGE, LONG_WAIT)))
            continue;
        assert_int_not_equal(code, -ETIMEDOUT);
        kill_and_reap(&victims[i]);
        close(victims[i].socket);
        assert_done(between(&ranks, 1, 0), send_text(between(&ranks, 1, 0), "alive"));
        expect_text(between(&ranks, 0, 1), "alive");
    }
    test_free(room);
    job_release(&ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PROCESSES_TEST(a_forked_child_does_not_hide_the_death_of_a_dialled_peer),
        PROCESSES_TEST_NEEDING(FV_FEATURE_ENDPOINTS, nor_that_of_one_whose_endpoint_was_exchanged),
        PROCESSES_TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                               ranks_that_die_in_mid_message_take_no_buffer_for_good),
    };

    return run_tests_needing(0, tests);
}
