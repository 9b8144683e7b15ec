/* How connections end, and what they say about it. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

/* Retries that run out in half a second instead of eight. */
#define IMPATIENT .ack_timeout = 14

TEST(the_first_failure_is_kept_and_names_its_cause)
{
    pair ends = pair_by_endpoints(NULL);
    fv_connection *connection = ends.a.connection;
    fv_remote_region wrong = ends.b.remote;
    char first[FV_ERROR_MAX];

    wrong.rkey ^= 0x55;

    uint64_t good = (uint64_t)assert_ok(send_text(connection, "before"));
    uint64_t bad = (uint64_t)assert_ok(
        fv_connection_write(connection, ends.a.region, 0, 512, &wrong, 0, 0, 0));

    assert_fails(fv_connection_wait(connection, bad, LONG_WAIT), EIO, "write of 512 bytes");
    snprintf(first, sizeof(first), "%s", fv_last_error());
    assert_mentions(first, info_of(connection).peer);
    assert_mentions(first, "refused the key");
    assert_int_equal(info_of(connection).status, FV_WC_REM_ACCESS_ERR);
    assert_int_equal(fv_connection_finished(connection), bad);
    assert_ok(fv_connection_wait(connection, good, 0));
    assert_fails(send_text(connection, "after"), EIO, first);
    assert_fails(receive_nothing(connection, LONG_WAIT), EIO, first);
    assert_ok(fv_region_close(ends.a.region));

    expect_text(ends.b.connection, "before");
    assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), EIO, "wrong key");
    pair_release(&ends);
}

TEST(a_message_too_long_for_an_unknown_peer_is_explained_to_both)
{
    pair ends = pair_open();
    fv_endpoint endpoint;

    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
    assert_ok(fv_connection_create(ends.b.device, OPTIONS(.max_message = 64), &ends.b.connection));
    assert_ok(fv_connection_endpoint(ends.a.connection, &endpoint));
    assert_ok(fv_connection_connect(ends.b.connection, &endpoint));
    assert_ok(fv_connection_endpoint(ends.b.connection, &endpoint));
    endpoint.max_message = 0;
    assert_ok(fv_connection_connect(ends.a.connection, &endpoint));
    assert_fails(outcome(ends.a.connection,
                         fv_connection_send(ends.a.connection, ends.a.region, 0, 65, 0, 0)),
                 EIO, "too long");
    assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), EIO, "too long");
    pair_release(&ends);
}

TEST(a_peer_that_has_gone_fails_the_next_request)
{
    pair ends = pair_by_endpoints(OPTIONS(IMPATIENT));

    fv_connection_abort(ends.b.connection);
    assert_fails(outcome(ends.a.connection, send_text(ends.a.connection, "anyone?")), EIO,
                 "does not answer");
    pair_release(&ends);
}

TEST(keepalive_finds_a_peer_that_has_gone)
{
    pair ends = pair_by_endpoints(OPTIONS(IMPATIENT, .keepalive_ns = 10 * FVI_MILLISECOND));

    assert_done(ends.a.connection, send_text(ends.a.connection, "hello"));
    expect_text(ends.b.connection, "hello");
    /* Probes are neither messages nor operations. */
    assert_fails(receive_nothing(ends.b.connection, SHORT_WAIT), ETIMEDOUT, "no message");
    assert_int_equal(info_of(ends.a.connection).last_ticket, 1);
    fv_connection_abort(ends.b.connection);
    assert_fails(receive_nothing(ends.a.connection, LONG_WAIT), ECONNRESET, "keepalive");
    assert_int_equal(info_of(ends.a.connection).peer_end, FV_PEER_END_UNKNOWN);
    assert_ok(fv_connection_close(ends.a.connection, 0));
    pair_release(&ends);
}

TEST(a_peers_close_is_seen_after_its_messages)
{
    for (int round = 0; round < 10; round++) {
        pair ends = pair_by_dialling("127.0.0.1", NULL);

        assert_ok(send_text(ends.a.connection, "one"));
        assert_ok(send_text(ends.a.connection, "two"));
        assert_ok(fv_connection_close(ends.a.connection, LONG_WAIT));
        expect_text(ends.b.connection, "one");
        expect_text(ends.b.connection, "two");
        assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), ECONNRESET,
                     info_of(ends.b.connection).peer);
        assert_fails(send_text(ends.b.connection, "late"), ECONNRESET, "closed the connection");
        assert_ok(fv_connection_close(ends.b.connection, LONG_WAIT));
        pair_release(&ends);
    }
}

TEST(closing_on_the_last_message_does_not_fail_its_sender)
{
    for (int round = 0; round < 10; round++) {
        pair ends = round % 2 ? pair_by_endpoints(NULL) : pair_by_dialling("127.0.0.1", NULL);

        assert_ok(send_text(ends.a.connection, "last"));
        expect_text(ends.b.connection, "last");
        fv_connection_abort(ends.b.connection);
        assert_ok(fv_connection_close(ends.a.connection, LONG_WAIT));
        pair_release(&ends);
    }
}

TEST(close_tells_of_work_that_was_lost)
{
    pair ends = pair_connected(OPTIONS(.recv_depth = 1));
    fv_remote_region wrong = ends.a.remote;

    assert_done(ends.a.connection, send_text(ends.a.connection, "fills the ring"));

    uint64_t stalled = (uint64_t)assert_ok(send_text(ends.a.connection, "stalls"));

    assert_fails(fv_connection_close(ends.a.connection, SHORT_WAIT), ETIMEDOUT, "closed with work");
    assert_int_equal(fv_connection_finished(ends.a.connection), stalled);
    assert_fails(fv_connection_wait(ends.a.connection, stalled, LONG_WAIT), EBADF, "closed");
    assert_ok(fv_connection_close(ends.a.connection, 0));
    pair_release(&ends);

    ends = pair_connected(NULL);
    wrong.rkey = ends.b.remote.rkey ^ 0x55;
    assert_ok(fv_connection_write(ends.a.connection, ends.a.region, 0, 8, &wrong, 0, 0, 0));
    assert_soon(info_of(ends.a.connection).state == FV_CONNECTION_FAILED);
    assert_fails(fv_connection_close(ends.a.connection, LONG_WAIT), EIO, "refused the key");
    pair_release(&ends);
}

/* Dials, offers its memory, and then sleeps until it is killed. */
static pid_t start_victim(uint16_t port)
{
    pid_t child = fork();

    if (child)
        return child;

    fv_device *device;
    fv_connection *connection;
    fv_region *region;
    fv_remote_region remote;

    alarm(120);
    if (fv_device_open(test_device_name(), NULL, &device) ||
        fv_device_dial(device, "127.0.0.1", port, NULL, LONG_WAIT, &connection) ||
        fv_region_alloc(device, MEMORY, FV_REMOTE_WRITE, &region) ||
        fv_region_remote(region, &remote) ||
        fv_connection_send_bytes(connection, &remote, sizeof(remote), 0, 0) < 0)
        _exit(1);
    for (;;)
        pause();
}

static void kill_peer(bool mid_transfer)
{
    pair ends = pair_open();
    fv_listener *listener;
    fv_remote_region remote;
    fv_message message;

    assert_ok(fv_device_listen(ends.a.device, "127.0.0.1", 0, NULL, &listener));

    pid_t victim = start_victim(fv_listener_port(listener));

    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends.a.connection));
    assert_ok(fv_connection_recv(ends.a.connection, &message, &remote, sizeof(remote), LONG_WAIT));
    for (int i = 0; mid_transfer && i < 50000; i++)
        assert_ok(
            fv_connection_write(ends.a.connection, ends.a.region, 0, MEMORY, &remote, 0, 0, 0));
    kill(victim, SIGKILL);
    waitpid(victim, NULL, 0);

    int result = mid_transfer ? fv_connection_drain(ends.a.connection, 10 * FVI_SECOND)
                              : receive_nothing(ends.a.connection, 10 * FVI_SECOND);
    /* The kernel ends a dead process's objects one by one, and a write may meet the gap. */
    bool lost_region_first = mid_transfer && strcmp(test_device_name(), "soft0") != 0 &&
                             info_of(ends.a.connection).status == FV_WC_REM_ACCESS_ERR;

    /* iWARP ends a connection in one way for a death and for a refused write. */
    bool cannot_tell = mid_transfer && !device_has(FV_FEATURE_ENDPOINTS) && result == -EIO;

    assert_fails(result, lost_region_first || cannot_tell ? EIO : ECONNRESET,
                 info_of(ends.a.connection).peer);
    assert_mentions(fv_last_error(), "died");
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(a_peer_killed_mid_transfer_is_named)
{
    kill_peer(true);
}

TEST(a_peer_killed_while_we_only_receive_is_named)
{
    kill_peer(false);
}

TEST(a_forked_child_leaves_the_parents_objects_alone)
{
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    int status;
    pid_t child = fork();

    if (!child) {
        bool refused = send_text(ends.a.connection, "from the child") == -ECHILD &&
                       receive_nothing(ends.b.connection, LONG_WAIT) == -ECHILD &&
                       !fv_connection_close(ends.a.connection, LONG_WAIT);

        fv_device_close(ends.b.device);
        pair_release(&ends);
        _exit(!refused);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(
        fv_connection_write(ends.a.connection, ends.a.region, 0, MEMORY, &ends.b.remote, 0, 0, 0));
    assert_ok(send_text(ends.a.connection, "from the parent"));
    expect_text(ends.b.connection, "from the parent");
    assert_memory_equal(ends.b.memory, ends.a.memory, MEMORY);
    pair_release(&ends);
}

static void ignore(int number)
{
    (void)number;
}

TEST(a_signal_ends_the_wait_alone)
{
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_RESTART};
    fv_connection *none;
    fv_listener *listener;

    assert_ok(fv_device_listen(ends.a.device, "127.0.0.1", 0, NULL, &listener));
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    assert_fails(receive_nothing(ends.b.connection, FV_FOREVER), EINTR, "signal");
    assert_fails(fv_listener_accept(listener, FV_FOREVER, &none), EINTR, "signal");
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    assert_ok(send_text(ends.a.connection, "unharmed"));
    expect_text(ends.b.connection, "unharmed");
    fv_listener_release(listener);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, the_first_failure_is_kept_and_names_its_cause),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                     a_message_too_long_for_an_unknown_peer_is_explained_to_both),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_peer_that_has_gone_fails_the_next_request),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, keepalive_finds_a_peer_that_has_gone),
        cmocka_unit_test(a_peers_close_is_seen_after_its_messages),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, closing_on_the_last_message_does_not_fail_its_sender),
        cmocka_unit_test(close_tells_of_work_that_was_lost),
        PROCESSES_TEST(a_peer_killed_mid_transfer_is_named),
        PROCESSES_TEST(a_peer_killed_while_we_only_receive_is_named),
        cmocka_unit_test(a_forked_child_leaves_the_parents_objects_alone),
        cmocka_unit_test(a_signal_ends_the_wait_alone),
    };

    return run_tests_needing(0, tests);
}
