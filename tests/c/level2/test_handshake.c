/* The TCP set-up as it is on the wire, its refusals, and crowds of callers. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "pair.h"
#include "raw.h"

#include "endpoint/frame.h"
#include "setup/greeting.h"
#include "setup/host.h"

#define GROUP_OPTIONS(...) (&(fv_group_options){.size = sizeof(fv_group_options), __VA_ARGS__})

static bool is_silent(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 0;
}

static uint16_t port_of(fv_group *group)
{
    uint8_t address[FV_GROUP_ADDRESS_SIZE];

    assert_ok(fv_group_address(group, address, sizeof(address)));
    return (uint16_t)fvi_get_be(address + 48, 2);
}

TEST(a_later_release_may_fill_the_spare_bytes_and_say_more)
{
    pair ends = pair_open();
    uint8_t ours[96], reply[96], expected[96];
    fv_listener *listener;
    fv_endpoint theirs;

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
    write_greeting(ends.a.connection, 0xff, ours);

    int fd = (int)assert_ok(connect_raw("127.0.0.1", fv_listener_port(listener)));

    assert_int_equal(send(fd, ours, sizeof(ours), 0), sizeof(ours));
    assert_int_equal(recv(fd, reply, sizeof(reply), MSG_WAITALL), sizeof(reply));
    assert_ok(fv_endpoint_from_bytes(reply + 44, 48, FV_FORMAT_NATIVE, &theirs));
    assert_ok(fv_connection_connect(ends.a.connection, &theirs));
    assert_int_equal(send(fd, "R and more", 10, 0), 10);
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.b.connection));
    write_greeting(ends.b.connection, 0, expected);
    expected[27] = 0x7; /* goodbye, accept and window */
    fvi_frame_seal(&greeting_frame, expected);
    assert_memory_equal(reply, expected, sizeof(reply));
    assert_ok(send_text(ends.a.connection, "hello"));
    expect_text(ends.b.connection, "hello");
    close(fd);
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(another_version_is_told_so_at_once_and_a_stranger_nothing)
{
    fv_device *device = open_device();
    fv_listener *listener;
    char reply[FVI_REFUSAL_MAX + 1] = "";

    assert_ok(fv_device_listen(device, "127.0.0.1", 0, NULL, &listener));

    int later = (int)assert_ok(connect_raw("127.0.0.1", fv_listener_port(listener)));
    int stranger = (int)assert_ok(connect_raw("127.0.0.1", fv_listener_port(listener)));

    assert_int_equal(send(later, "FVH\2", 4, 0), 4);
    assert_ok(recv(later, reply, FVI_REFUSAL_MAX, MSG_WAITALL));
    assert_memory_equal(reply, "FVN", 3);
    assert_mentions(reply, "reads version 1");
    assert_int_equal(send(stranger, "GET /", 5, 0), 5);
    assert_int_equal(recv(stranger, reply, 1, 0), 0);
    close(later);
    close(stranger);
    fv_listener_release(listener);
    fv_device_release(device);
}

/* Dials a socket of the test's own, which answers the greeting with `reply`, or else with itself.
 */
static int dial_and_hear(const void *reply, size_t length)
{
    fv_device *device = open_device();
    fv_connection *connection;
    uint8_t greeting[96];
    uint16_t port;
    int server = listen_raw(&port);

    assert_ok(fv_connection_create(device, NULL, &connection));
    assert_ok(fv_connection_dial(connection, "127.0.0.1", port));

    int client = (int)assert_ok(accept(server, NULL, NULL));

    assert_int_equal(recv(client, greeting, sizeof(greeting), MSG_WAITALL), sizeof(greeting));
    assert_int_equal(send(client, reply ? reply : greeting, length, 0), length);

    int code = fv_connection_wait_connected(connection, LONG_WAIT);

    fv_connection_release(connection);
    fv_device_release(device);
    close(client);
    close(server);
    return code;
}

/* TCP sends no keepalive while a signal is unacknowledged, and would retransmit for 15 minutes. */
TEST(both_sockets_give_up_on_a_vanished_machine_in_half_a_minute)
{
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    int bounded = 0;

    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        int timeout_ms = 0;

        getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, &(socklen_t){sizeof(int)});
        bounded += timeout_ms == 30000;
    }
    assert_int_equal(bounded, 2);
    pair_release(&ends);
}

TEST(an_echo_is_no_peer)
{
    assert_fails(dial_and_hear(NULL, 96), ECONNREFUSED, "our own greeting");
}

TEST(an_endless_refusal_is_cut)
{
    char reply[4096] = "FVN";

    memset(reply + 3, 'x', sizeof(reply) - 3);
    assert_fails(dial_and_hear(reply, sizeof(reply)), ECONNREFUSED, "xx\"");
    assert_int_equal(strspn(strstr(fv_last_error(), "xx"), "x"), 509);
}

static void make_two_ranks(fv_device *device, fv_group **groups, fv_connection **members)
{
    uint8_t addresses[2][FV_GROUP_ADDRESS_SIZE];

    for (uint32_t rank = 0; rank < 2; rank++) {
        assert_ok(
            fv_group_create(device, rank, 2, GROUP_OPTIONS(.host = "127.0.0.1"), &groups[rank]));
        assert_ok(fv_group_address(groups[rank], addresses[rank], FV_GROUP_ADDRESS_SIZE));
    }
    for (uint32_t rank = 0; rank < 2; rank++) {
        assert_ok(fv_group_join(groups[rank], addresses, sizeof(addresses)));
        assert_ok(fv_group_connection(groups[rank], !rank, &members[rank]));
    }
}

TEST(a_rank_that_has_closed_its_side_says_so)
{
    fv_device *device = open_device();
    fv_connection *members[2];
    fv_group *groups[2];

    make_two_ranks(device, groups, members);
    fv_connection_abort(members[1]);
    assert_fails(fv_connection_wait_connected(members[0], LONG_WAIT), ECONNREFUSED,
                 "rank 1 has had its connection to rank 0");
    fv_group_release(groups[0]);
    fv_group_release(groups[1]);
    fv_device_release(device);
}

/* A server takes callers in order, so once this one is dropped it has seen all before. */
static void call_last(uint16_t port)
{
    int fd = (int)assert_ok(connect_raw("127.0.0.1", port));

    assert_int_equal(send(fd, "?", 1, 0), 1);
    assert_dropped(fd);
}

TEST(a_large_groups_ranks_may_all_be_slow_to_greet)
{
    enum { RANKS = 300 };
    fv_device *device = open_device();
    fv_group *group;
    int callers[RANKS];

    assert_ok(fv_group_create(device, 0, RANKS, GROUP_OPTIONS(.host = "127.0.0.1"), &group));
    for (int i = 1; i < RANKS; i++)
        callers[i] = (int)assert_ok(connect_raw("127.0.0.1", port_of(group)));
    call_last(port_of(group));
    for (int i = 1; i < RANKS; i++) {
        assert_true(is_silent(callers[i]));
        close(callers[i]);
    }
    fv_group_release(group);
    fv_device_release(device);
}

static bool recv_blames_descriptors(fv_group *group)
{
    fv_message message;

    return fv_group_recv(group, &message, NULL, 0, 0) == -ETIMEDOUT &&
           strstr(fv_last_error(), "ulimit -n");
}

TEST(a_rank_that_is_out_of_descriptors_says_so_and_recovers)
{
    fv_device *device = open_device();
    struct rlimit before;
    fv_connection *members[2];
    fv_group *groups[2];

    make_two_ranks(device, groups, members);

    fv_group *group = groups[0];

    assert_false(recv_blames_descriptors(group));

    int fd = (int)assert_ok(socket(AF_INET, SOCK_STREAM, 0));
    struct sockaddr_in address = {AF_INET, htons(port_of(group)), {htonl(INADDR_LOOPBACK)}, {0}};

    assert_ok(getrlimit(RLIMIT_NOFILE, &before));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)fd + 1, before.rlim_max}));
    assert_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    assert_soon(recv_blames_descriptors(group));
    assert_ok(setrlimit(RLIMIT_NOFILE, &before));
    assert_ok(fv_connection_wait_connected(members[1], LONG_WAIT));
    assert_false(recv_blames_descriptors(group));
    close(fd);
    fv_group_release(groups[0]);
    fv_group_release(groups[1]);
    fv_device_release(device);
}

static void assert_listens_on_loopback(fv_device *device, const char *host)
{
    fv_group *group;

    assert_ok(fv_group_create(device, 0, 1, GROUP_OPTIONS(.host = host), &group));
    call_last(port_of(group));
    fv_group_release(group);
}

TEST(a_groups_host_may_be_a_network_device)
{
    fv_device *device = open_device();
    fv_group *group;

    setenv("FLATVERBS_HOST", " \"lo\"\r", 1);
    assert_listens_on_loopback(device, NULL);
    setenv("FLATVERBS_HOST", "::", 1);
    assert_fails(fv_group_create(device, 0, 1, NULL, &group), EINVAL, "FLATVERBS_HOST=\"::\"");
    assert_listens_on_loopback(device, "lo");
    unsetenv("FLATVERBS_HOST");
    fv_device_release(device);
}

TEST(a_group_listens_where_other_machines_can_reach_it)
{
    enum { UP = IFF_UP | IFF_RUNNING, COUNT = 8 };
    static const struct {
        char *name, *address;
        unsigned flags;
    } machine[COUNT] = {
        {"lo", "127.0.0.1", UP | IFF_LOOPBACK},
        {"eno1", "192.0.2.1", IFF_UP},
        {"idrac", "169.254.1.2", UP},
        {"docker0", "172.17.0.1", UP},
        {"ib0", "fe80::1", UP},
        {"ib0", "2001:db8::1", UP},
        {"eno2", "192.0.2.2", UP},
        {"bond1", "192.0.2.3", UP},
    };
    struct ifaddrs list[COUNT + 1] = {[COUNT] = {.ifa_name = "tun0", .ifa_flags = UP}};
    fvi_addresses addresses[COUNT], elsewhere;

    for (int i = 0; i < COUNT; i++) {
        assert_ok(fvi_resolve(machine[i].address, 0, &addresses[i]));
        list[i] = (struct ifaddrs){.ifa_next = &list[i + 1],
                                   .ifa_name = machine[i].name,
                                   .ifa_flags = machine[i].flags,
                                   .ifa_addr = &addresses[i].each->any};
    }
    assert_ok(fvi_resolve("198.51.100.1", 0, &elsewhere));
    assert_ptr_equal(fvi_best_address(list, NULL, NULL), addresses[6].each);
    assert_ptr_equal(fvi_best_address(list, NULL, addresses[7].each), addresses[7].each);
    assert_ptr_equal(fvi_best_address(list, NULL, elsewhere.each), addresses[6].each);
    assert_ptr_equal(fvi_best_address(list, "ib0", addresses[7].each), addresses[5].each);
    assert_ptr_equal(fvi_best_address(list, "docker0", NULL), addresses[3].each);
    assert_null(fvi_best_address(list, "eno1", NULL));
    assert_null(fvi_best_address(list, "tun0", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_later_release_may_fill_the_spare_bytes_and_say_more),
        cmocka_unit_test(another_version_is_told_so_at_once_and_a_stranger_nothing),
        cmocka_unit_test(both_sockets_give_up_on_a_vanished_machine_in_half_a_minute),
        cmocka_unit_test(an_echo_is_no_peer),
        cmocka_unit_test(an_endless_refusal_is_cut),
        cmocka_unit_test(a_rank_that_has_closed_its_side_says_so),
        cmocka_unit_test(a_large_groups_ranks_may_all_be_slow_to_greet),
        cmocka_unit_test(a_rank_that_is_out_of_descriptors_says_so_and_recovers),
        cmocka_unit_test(a_groups_host_may_be_a_network_device),
        cmocka_unit_test(a_group_listens_where_other_machines_can_reach_it),
    };

    return run_tests_needing(FV_FEATURE_ENDPOINTS, tests);
}
