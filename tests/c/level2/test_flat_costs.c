/* What one event costs does not grow from 10 connections to 1,000. Instructions are counted by
 * stepping through a child process, and wake-ups by the returns from ppoll(). */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#include "connection/peer.h"
#include "connection/queue_pair.h"
#include "group/group.h"

enum { FEW = 10, MANY = 1000 };

#define SMALL                                                                                      \
    OPTIONS(.send_depth = 2, .recv_depth = 4, .max_message = 64, .keepalive_ns = 10 * LONG_WAIT)

static fv_device *device;
static fv_group *group;
static fv_connection *members[MANY + 1];

/* A group whose other ranks are all connected, each to itself, so that they need no process. */
static void make_group(uint32_t count)
{
    fv_group_options options = {.size = sizeof(options), .connection = SMALL};
    uint8_t (*addresses)[FV_GROUP_ADDRESS_SIZE] = test_calloc(count + 1, FV_GROUP_ADDRESS_SIZE);
    fvi_error error;

    assert_ok(fv_device_open("soft0", NULL, &device));
    assert_ok(fv_group_create(device, 0, count + 1, &options, &group));
    for (fvi_rank_address each = group->own; each.credentials.rank <= count;
         each.credentials.rank++)
        fvi_rank_address_write(&each, addresses[each.credentials.rank]);
    assert_ok(fv_group_join(group, addresses, (size_t)(count + 1) * FV_GROUP_ADDRESS_SIZE));
    test_free(addresses);
    for (uint32_t rank = 1; rank <= count; rank++) {
        assert_ok(fv_group_connection(group, rank, &members[rank]));
        assert_ok(fvi_queue_pair_create(members[rank], true, &error));
        assert_ok(fvi_queue_pair_connect(members[rank], &members[rank]->local, NULL, &error));
        fvi_engine_lock(group->poller.engine);
        fvi_connection_open(members[rank], &(fvi_terms){0});
        fvi_engine_unlock(group->poller.engine);
    }
}

/* ---- Instructions ---- */

/* The steps between two of these are counted. */
static void mark(void)
{
    raise(SIGUSR1);
}

/* The least of its counts, since another thread that holds a lock only adds to one. */
static long count_steps(void (*scene)(uint32_t count), uint32_t count)
{
    pid_t child = (pid_t)assert_ok(fork());
    long least = -1, steps = -1;
    int status;

    if (!child) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        assert_ok(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
        scene(count);
        _exit(0);
    }
    while (assert_ok(waitpid(child, &status, 0)) && WIFSTOPPED(status)) {
        bool is_mark = WSTOPSIG(status) == SIGUSR1;

        assert_true(is_mark || WSTOPSIG(status) == SIGTRAP);
        if (is_mark && steps >= 0 && (least < 0 || steps < least))
            least = steps;
        steps = is_mark && steps >= 0 ? -1 : steps + 1;
        assert_ok(ptrace(steps < 0 ? PTRACE_CONT : PTRACE_SINGLESTEP, child, NULL, NULL));
    }
    assert_int_equal(status, 0);
    assert_true(least > 0);
    return least;
}

static void assert_flat(void (*scene)(uint32_t count))
{
    long few = count_steps(scene, FEW), many = count_steps(scene, MANY);

    print_message("%ld instructions with %d connections, and %ld with %d\n", few, FEW, many, MANY);
    assert_in_range(many, 0, few + few / 10);
}

static void close_regions(uint32_t count)
{
    fv_connection *lone;

    make_group(count);
    for (uint32_t i = 0; i < count; i++)
        assert_ok(fv_connection_create(device, SMALL, &lone));
    for (uint32_t rank = 1; rank <= 3; rank++) {
        fv_region *region;

        assert_ok(fv_region_alloc(device, 64, 0, &region));
        assert_done(members[rank], fv_connection_send(members[rank], region, 0, 0, 0, 0));
        mark();
        assert_ok(fv_region_close(region));
        mark();
    }
}

TEST(closing_a_region)
{
    assert_flat(close_regions);
}

/* As the service thread would: takes the first timer, probes, and starts the timer again. */
static void tick(uint32_t count)
{
    make_group(count);

    fvi_service *service = &device->service;

    fvi_service_lock(service);
    fvi_timer_stop(service, &group->poller.engine->background.look);
    for (uint32_t i = 0; i < 2 * count + 5; i++) {
        fvi_timer *timer = FVI_CONTAINER_OF(service->timers.first, fvi_timer, node);

        if (i >= 2 * count)
            mark();
        fvi_timer_stop(service, timer);
        timer->on_due(timer);
        if (i >= 2 * count)
            mark();
    }
}

TEST(a_keepalive_tick)
{
    assert_flat(tick);
}

static void end_peers(uint32_t count)
{
    make_group(count);
    for (uint32_t rank = 1; rank <= 3; rank++) {
        /* Cancelled, so that this thread does all of the draining. */
        fvi_job_cancel(&device->workers, &members[rank]->drain);
        mark();
        fvi_engine_lock(group->poller.engine);
        fvi_peer_hangs_up(members[rank], FV_PEER_END_ABRUPT);
        fvi_engine_unlock(group->poller.engine);
        assert_int_equal(receive_nothing(members[rank], 0), -ECONNRESET);
        mark();
    }
}

TEST(one_peers_failure)
{
    assert_flat(end_peers);
}

/* Under a sanitizer these would count its instructions, and take minutes. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define COUNTS_REQUESTS

/* Counts a round trip: both ends' work, and the device's. */
static void echo(fv_connection *server, fv_poller *poller)
{
    fv_connection *client;
    fv_message message;
    fv_ready ready;
    char word[8] = "";

    assert_ok(fv_connection_create(device, NULL, &client));
    connect_both(client, server);
    for (int i = 0; i < 12; i++) {
        if (i >= 4)
            mark();
        assert_ok(fv_connection_send_bytes(client, word, sizeof(word), 0, 0));
        if (poller)
            assert_ok(fv_poller_wait(poller, &ready, 1, FV_FOREVER));
        assert_ok(fv_connection_recv(server, &message, word, sizeof(word), FV_FOREVER));
        assert_ok(fv_connection_send_bytes(server, word, sizeof(word), 0, 0));
        assert_ok(fv_connection_recv(client, &message, word, sizeof(word), FV_FOREVER));
        /* As a server does while it waits for the next request. */
        assert_ok(fv_connection_drain(server, FV_FOREVER));
        if (i >= 4)
            mark();
    }
}

static void echo_on_a_poller(uint32_t idle)
{
    fv_connection *member;
    fv_poller *poller;

    assert_ok(fv_device_open("soft0", NULL, &device));
    assert_ok(fv_poller_create(device, NULL, 0, &poller));
    for (uint32_t i = 0; i <= idle; i++)
        assert_ok(fv_poller_connection(poller, &member));
    echo(member, poller);
}

static void echo_alone(uint32_t unused)
{
    fv_connection *server;

    (void)unused;
    assert_ok(fv_device_open("soft0", NULL, &device));
    assert_ok(fv_connection_create(device, NULL, &server));
    echo(server, NULL);
}

TEST(a_request_to_a_poller)
{
    long alone = count_steps(echo_alone, 0), one = count_steps(echo_on_a_poller, 1),
         many = count_steps(echo_on_a_poller, 2000);

    print_message("%ld instructions alone, %ld with 1 idle member, and %ld with 2000\n", alone, one,
                  many);
    assert_in_range(one, 0, alone + alone / 4);
    assert_in_range(many, 0, one + one / 10);
}
#endif

/* ---- Wake-ups ---- */

static atomic_int asleep, wakeups;

int __real_ppoll(void *fds, nfds_t count, const void *timeout, const void *mask);

int __wrap_ppoll(void *fds, nfds_t count, const void *timeout, const void *mask)
{
    asleep += !timeout;
    int result = __real_ppoll(fds, count, timeout, mask);

    asleep -= !timeout;
    wakeups += !timeout;
    return result;
}

static void *receive_one(void *connection)
{
    receive_nothing(connection, FV_FOREVER);
    return NULL;
}

TEST(a_message_wakes_its_own_thread_and_the_one_that_polls)
{
    enum { THREADS = 200, MESSAGES = 10 };
    pthread_t threads[THREADS + 1];

    make_group(THREADS);
    for (int rank = 1; rank <= THREADS; rank++)
        assert_int_equal(pthread_create(&threads[rank], NULL, receive_one, members[rank]), 0);
    for (int rank = 1; rank <= MESSAGES; rank++) {
        assert_soon(asleep == THREADS + 1 - rank);
        wakeups = 0;
        assert_ok(send_text(members[rank], ""));
        pthread_join(threads[rank], NULL);
        assert_soon(asleep == THREADS - rank);
        /* The send's own completion wakes the one that polls too, and its successor if it leaves.
         */
        assert_in_range(wakeups, 1, 5);
    }
    fv_group_abort(group);
    for (int rank = MESSAGES + 1; rank <= THREADS; rank++)
        pthread_join(threads[rank], NULL);
    fv_group_release(group);
    fv_device_release(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(closing_a_region),
        cmocka_unit_test(a_keepalive_tick),
        cmocka_unit_test(one_peers_failure),
#ifdef COUNTS_REQUESTS
        cmocka_unit_test(a_request_to_a_poller),
#endif
        cmocka_unit_test(a_message_wakes_its_own_thread_and_the_one_that_polls),
    };

    return cmocka_run_group_tests(tests, allow_descriptors, NULL);
}
