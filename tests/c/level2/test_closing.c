/* Shutting down, closing, and what the peer learns of it. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "job.h"
#include "raw.h"

enum { STALLED = 20 }; /* sends, to a peer with room for two */
#define CRAMPED OPTIONS(.recv_depth = 2)

static _Thread_local unsigned sleeps;

int __real_ppoll(void *fds, nfds_t count, const void *timeout, const void *mask);

int __wrap_ppoll(void *fds, nfds_t count, const void *timeout, const void *mask)
{
    sleeps++;
    return __real_ppoll(fds, count, timeout, mask);
}

static void stall(fv_connection *connection)
{
    for (int i = 0; i < STALLED; i++)
        assert_ok(send_text(connection, "one of many"));
}

static void *read_stalled(void *connection)
{
    for (int i = 0; i < STALLED; i++)
        expect_text(connection, "one of many");
    return NULL;
}

static void ignore(int number)
{
    (void)number;
}

static void interrupt_every(suseconds_t microseconds)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

TEST(shutdown_can_be_repeated_until_the_work_is_done)
{
    pair ends = pair_by_dialling("127.0.0.1", CRAMPED);

    stall(ends.a.connection);
    assert_fails(fv_connection_shutdown(ends.a.connection, 0), ETIMEDOUT, "the last work");
    assert_fails(send_text(ends.a.connection, "late"), EBADF, "closed");
    assert_fails(fv_connection_shutdown(ends.a.connection, SHORT_WAIT), ETIMEDOUT, "send of");
    read_stalled(ends.b.connection);
    assert_ok(fv_connection_shutdown(ends.a.connection, LONG_WAIT));
    assert_ok(fv_connection_shutdown(ends.a.connection, 0));
    assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), ECONNRESET, "closed");
    assert_int_equal(info_of(ends.b.connection).peer_end, FV_PEER_END_CLEAN);
    pair_release(&ends);
}

TEST(a_peer_that_has_shut_down_still_takes_what_is_under_way)
{
    pair ends = pair_by_dialling("127.0.0.1", CRAMPED);

    stall(ends.a.connection);
    assert_ok(fv_connection_shutdown(ends.b.connection, 0));
    assert_soon(info_of(ends.a.connection).peer_end == FV_PEER_END_CLEAN);
    assert_fails(send_text(ends.a.connection, "late"), ECONNRESET, "closed the connection");
    read_stalled(ends.b.connection);
    assert_ok(fv_connection_close(ends.a.connection, LONG_WAIT));
    pair_release(&ends);
}

static void *read_late(void *connection)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    usleep(SHORT_WAIT / FVI_MICROSECOND);
    return read_stalled(connection);
}

TEST(signals_end_a_shutdown_but_not_a_close)
{
    pair ends = pair_by_dialling("127.0.0.1", CRAMPED);
    pthread_t reader;

    stall(ends.a.connection);
    interrupt_every(5000);
    assert_fails(fv_connection_shutdown(ends.a.connection, LONG_WAIT), EINTR, "signal");
    pthread_create(&reader, NULL, read_late, ends.b.connection);

    int code = fv_connection_close(ends.a.connection, LONG_WAIT);

    interrupt_every(0);
    assert_ok(code);
    pthread_join(reader, NULL);
    pair_release(&ends);
}

TEST(a_signal_ends_a_wait_that_only_spins)
{
    pair ends = pair_by_dialling("127.0.0.1", OPTIONS(.spin_ns = 2 * LONG_WAIT));

    interrupt_every(20000);

    int code = receive_nothing(ends.a.connection, LONG_WAIT);

    interrupt_every(0);
    assert_fails(code, EINTR, "signal");
    pair_release(&ends);
}

/* A client that is played by hand. Its queue pair is never connected, so it acknowledges nothing.
 */
static int accept_mute_client(pair *ends, uint8_t features)
{
    fv_listener *listener;
    uint8_t greeting[96];

    *ends = pair_open();
    assert_ok(fv_device_listen(ends->b.device, "127.0.0.1", 0, NULL, &listener));
    assert_ok(fv_connection_create(ends->a.device, NULL, &ends->a.connection));
    write_greeting(ends->a.connection, 0, greeting);
    greeting[27] = features;
    fvi_frame_seal(&greeting_frame, greeting);

    int fd = shake_hands_raw(NULL, fv_listener_port(listener), greeting);

    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends->b.connection));
    fv_listener_release(listener);
    return fd;
}

TEST(closing_does_not_wait_for_the_peers_answer)
{
    static const char signals[] = {'A', 'G', 0, 0, 0, 0, 0, 0, 0, 0};
    char heard[sizeof(signals) + 1];
    pair ends;
    int fd = accept_mute_client(&ends, 0x1);

    sleeps = 0;
    assert_ok(fv_connection_close(ends.b.connection, FV_FOREVER));
    assert_int_equal(sleeps, 0);
    assert_int_equal(recv(fd, heard, sizeof(heard), MSG_WAITALL), sizeof(signals));
    assert_memory_equal(heard, signals, sizeof(signals));
    close(fd);
    pair_release(&ends);
}

TEST(a_goodbye_stands_for_the_acknowledgements_that_were_lost)
{
    /* One message of three bytes has arrived. */
    static const uint8_t goodbye[] = {'G', 0, 0, 0, 0, 0, 0, 0, 128 + 3};
    pair ends;
    int fd = accept_mute_client(&ends, 0x1);
    int64_t first = assert_ok(send_text(ends.b.connection, "one"));
    int64_t second = assert_ok(send_text(ends.b.connection, "two"));

    assert_int_equal(send(fd, goodbye, sizeof(goodbye), 0), sizeof(goodbye));
    shutdown(fd, SHUT_WR);
    assert_done(ends.b.connection, first);
    assert_fails(outcome(ends.b.connection, second), ECONNRESET, "before a send");
    close(fd);
    pair_release(&ends);
}

TEST(the_end_of_a_peer_that_announced_no_goodbye_is_unknown)
{
    pair ends;

    close(accept_mute_client(&ends, 0));
    assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), ECONNRESET,
                 "closed the connection or died");
    assert_int_equal(info_of(ends.b.connection).peer_end, FV_PEER_END_UNKNOWN);
    pair_release(&ends);
}

TEST(a_device_finishes_all_together_and_then_reports_the_loss)
{
    pair ends = pair_by_dialling("127.0.0.1", CRAMPED);
    fv_connection *doomed, *its_peer, *idle, *idle_peer;

    dial_and_accept(&ends, "127.0.0.1", CRAMPED, &doomed, &its_peer);
    dial_and_accept(&ends, "127.0.0.1", CRAMPED, &idle, &idle_peer);
    stall(ends.a.connection);
    stall(doomed);
    fv_connection_abort(its_peer);
    assert_soon(info_of(doomed).state == FV_CONNECTION_FAILED);
    assert_fails(fv_device_shutdown(ends.a.device, SHORT_WAIT), ETIMEDOUT, "the last work");
    assert_fails(receive_nothing(idle_peer, LONG_WAIT), ECONNRESET, "closed the connection");
    read_stalled(ends.b.connection);
    assert_int_equal(fv_device_shutdown(ends.a.device, LONG_WAIT), info_of(doomed).error);
    assert_ok(fv_device_shutdown(ends.a.device, 0));

    fv_connection *others[] = {doomed, its_peer, idle, idle_peer};

    for (int i = 0; i < 4; i++)
        fv_connection_release(others[i]);
    pair_release(&ends);
}

TEST(a_group_reports_each_death_once_and_then_that_it_is_alone)
{
    fv_message message;
    char text[8];
    job ranks;

    job_open(&ranks, RANKS);
    job_start(&ranks, 0, NULL);
    for (uint32_t rank = 1; rank < RANKS; rank++)
        assert_done(between(&ranks, rank, 0), send_text(between(&ranks, rank, 0), "hello"));
    assert_ok(fv_group_close(ranks.groups[1], LONG_WAIT));
    fv_group_abort(ranks.groups[2]);
    for (uint32_t rank = 1; rank < RANKS; rank++)
        assert_ok(fv_group_recv(ranks.groups[0], &message, text, sizeof(text), LONG_WAIT));
    assert_fails(fv_group_recv(ranks.groups[0], &message, NULL, 0, LONG_WAIT), ECONNRESET,
                 "rank 2");
    assert_soon(group_info(&ranks, 0).failed == 2);
    assert_fails(fv_group_recv(ranks.groups[0], &message, NULL, 0, 0), ETIMEDOUT, "no message");
    assert_ok(fv_group_close(ranks.groups[3], LONG_WAIT));
    for (int i = 0; i < 2; i++) {
        assert_fails(fv_group_recv(ranks.groups[0], &message, NULL, 0, LONG_WAIT), ECONNRESET,
                     "every other rank");
        assert_int_equal(message.kind, FV_MESSAGE_ENDED);
        assert_int_equal(message.rank, 3);
    }
    job_release(&ranks);
}

TEST(a_region_that_is_closed_later_goes_when_its_work_has)
{
    pair ends = pair_by_dialling("127.0.0.1", CRAMPED);
    fv_connection *connection = ends.a.connection;
    fv_device_info before, now;

    stall(connection);
    assert_ok(fv_connection_write(connection, ends.a.region, 0, MEMORY, &ends.b.remote, 0, 0, 0));
    assert_ok(fv_device_query(ends.a.device, &before, sizeof(before)));
    assert_int_equal(fv_region_close_later(ends.a.region), 1);
    assert_fails(fv_region_release(ends.a.region), EBUSY, "unfinished work");
    assert_fails(fv_connection_send(connection, ends.a.region, 0, 1, 0, 0), EBADF, "closed");
    assert_null(fv_device_next_closed(ends.a.device));
    read_stalled(ends.b.connection);
    /* With no call on the connection. */
    assert_soon(!fv_device_query(ends.a.device, &now, sizeof(now)) &&
                now.registered == before.registered - MEMORY);
    assert_ptr_equal(fv_device_next_closed(ends.a.device), ends.a.region);
    assert_null(fv_device_next_closed(ends.a.device));
    assert_memory_equal(ends.b.memory, ends.a.memory, MEMORY);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shutdown_can_be_repeated_until_the_work_is_done),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_peer_that_has_shut_down_still_takes_what_is_under_way),
        cmocka_unit_test(signals_end_a_shutdown_but_not_a_close),
        cmocka_unit_test(a_signal_ends_a_wait_that_only_spins),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, closing_does_not_wait_for_the_peers_answer),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                     a_goodbye_stands_for_the_acknowledgements_that_were_lost),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, the_end_of_a_peer_that_announced_no_goodbye_is_unknown),
        cmocka_unit_test(a_device_finishes_all_together_and_then_reports_the_loss),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                     a_group_reports_each_death_once_and_then_that_it_is_alone),
        cmocka_unit_test(a_region_that_is_closed_later_goes_when_its_work_has),
    };

    return run_tests_needing(0, tests);
}
