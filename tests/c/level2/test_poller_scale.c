/* Many clients on soft0, and more than there is room for. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server.h"

#include "base/error.h"

TEST(two_thousand_clients_fit_in_8_mib)
{
    enum { CLIENTS = 2000 };
    static session ends[CLIENTS];
    server self = server_open(NULL, 0);
    fv_poller *clients;
    char text[16];

    /* All dial at once, which is many more than can wait to be accepted. */
    assert_ok(fv_poller_create(self.clients_device, NULL, 0, &clients));
    for (int i = 0; i < CLIENTS; i++) {
        snprintf(text, sizeof(text), "%d", i);
        assert_ok(fv_poller_connection(clients, &ends[i].client));
        assert_ok(fv_connection_dial(ends[i].client, LOOPBACK, self.port));
        assert_ok(send_text(ends[i].client, text));
    }
    for (int accepted = 0, answered = 0; answered < CLIENTS;) {
        fv_ready ready = next_ready(&self);
        fv_message message;

        if (ready.listener) {
            assert_ok(fv_listener_accept(ready.listener, 0, &ends[accepted++].member));
            continue;
        }
        assert_ok(fv_connection_recv(ready.connection, &message, text, sizeof(text), 0));
        assert_ok(fv_connection_send_bytes(ready.connection, text, message.length, 0, 0));
        answered++;
    }
    for (int i = 0; i < CLIENTS; i++) {
        snprintf(text, sizeof(text), "%d", i);
        expect_text(ends[i].client, text);
    }
    print_message("%d KiB are registered\n", (int)(device_info(self.device).registered >> 10));
    assert_in_range(device_info(self.device).registered, 1, 8 << 20);
    assert_ok(fv_poller_close(self.poller, LONG_WAIT));
    fv_poller_release(clients);
    for (int i = 0; i < CLIENTS; i++)
        session_release(ends[i]);
    server_release(&self);
}

/* ---- Clients in processes of their own ---- */

typedef struct client {
    pid_t pid;
    int orders, reports;
} client;

/* Dials each port that it is sent, has a word echoed, stays, and reports how that went. */
static _Noreturn void run_client(int orders, int reports)
{
    fv_device *device = open_device();
    fv_connection *connection;
    fv_message message;
    uint16_t port;
    char word[8];

    while (read(orders, &port, sizeof(port)) > 0) {
        fvi_error error = {0};
        int code = fv_device_dial(device, LOOPBACK, port, NULL, LONG_WAIT, &connection);

        if (!code)
            code = (int)FVI_MIN(send_text(connection, "word"), 0);
        if (!code)
            code = fv_connection_recv(connection, &message, word, sizeof(word), LONG_WAIT);
        fvi_error_keep(&error, code);
        assert_int_equal(write(reports, &error, sizeof(error)), sizeof(error));
    }
    _exit(0);
}

static client start_client(void)
{
    int orders[2], reports[2];

    assert_ok(pipe(orders));
    assert_ok(pipe(reports));

    pid_t pid = (pid_t)assert_ok(fork());

    if (!pid) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_client(orders[0], reports[1]);
    }
    close(orders[0]);
    close(reports[1]);
    assert_ok(fcntl(reports[0], F_SETFL, O_NONBLOCK));
    return (client){pid, orders[1], reports[0]};
}

static void stop_client(client self)
{
    kill(self.pid, SIGKILL);
    waitpid(self.pid, NULL, 0);
    close(self.orders);
    close(self.reports);
}

/* Serves until the client reports, and gives its result. `*member` is NULL unless it was served. */
static int call(const server *self, client caller, fv_connection **member)
{
    const int64_t deadline = fvi_now() + LONG_WAIT;
    fvi_error error;
    fv_ready ready;

    *member = NULL;
    assert_ok(write(caller.orders, &self->port, sizeof(self->port)));
    while (read(caller.reports, &error, sizeof(error)) < 0) {
        assert_true(fvi_now() < deadline);
        if (!assert_ok(fv_poller_wait(self->poller, &ready, 1, FVI_MILLISECOND)))
            continue;
        if (ready.listener) {
            assert_ok(fv_listener_accept(ready.listener, 0, member));
        } else {
            expect_text(ready.connection, "word");
            assert_ok(send_text(ready.connection, "word"));
        }
    }
    return error.code ? fvi_error_report(&error) : 0;
}

TEST(a_member_holds_at_most_two_descriptors)
{
    enum { CLIENTS = 8 };
    fv_connection *members[CLIENTS];
    client callers[CLIENTS];

    for (int i = 0; i < CLIENTS; i++)
        callers[i] = start_client();

    server self = server_open(NULL, 0);
    const int before = count_entries("/proc/self/fd");

    for (int i = 0; i < CLIENTS; i++)
        assert_ok(call(&self, callers[i], &members[i]));
    assert_soon(count_entries("/proc/self/fd") - before <= 2 * CLIENTS);
    for (int i = 0; i < CLIENTS; i++) {
        kill(callers[i].pid, SIGKILL);
        assert_ready(&self, members[i], FV_READY_ENDED);
        fv_connection_release(members[i]);
    }
    assert_soon(count_entries("/proc/self/fd") == before);
    for (int i = 0; i < CLIENTS; i++)
        stop_client(callers[i]);
    server_release(&self);
}

static void leave_descriptors(int count)
{
    struct rlimit limit;
    int fd = -1;

    while (count >= 0)
        count -= fcntl(++fd, F_GETFD) < 0;
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)fd, limit.rlim_max}));
}

/* Wherever in the set-up they run out, a client is either served or told why not. */
TEST(out_of_descriptors_a_client_is_told_and_the_server_goes_on)
{
    for (int left = 0; left < 5; left++) {
        client caller = start_client();
        server self = server_open(NULL, 0);
        fv_connection *member;

        leave_descriptors(left);

        int code = call(&self, caller, &member);

        if (code || !left) {
            assert_fails(code, ECONNREFUSED, "ulimit -n");
            assert_null(member);
            assert_fails(call(&self, caller, &member), ECONNREFUSED, "ulimit -n");
        }
        assert_int_equal(allow_descriptors(NULL), 0);
        if (code)
            assert_ok(call(&self, caller, &member));
        fv_connection_release(member);
        stop_client(caller);
        server_release(&self);
    }
}

TEST(out_of_queue_pairs_a_client_is_told_and_the_server_goes_on)
{
    enum { MOST = 1 << 14 };
    static fv_connection *others[MOST];
    client caller = start_client();
    server self = server_open(OPTIONS(.send_depth = 1), 0);
    session honest = session_open(&self, NULL);
    fv_connection *member;
    int count = 0;

    while (!fv_poller_connection(self.poller, &others[count]))
        assert_true(++count < MOST);
    assert_fails(call(&self, caller, &member), ECONNREFUSED, "QPs, which is the limit");
    assert_served(&self, honest);
    fv_connection_release(others[--count]);
    assert_ok(call(&self, caller, &member));
    fv_connection_release(member);
    while (count)
        fv_connection_release(others[--count]);
    session_release(honest);
    stop_client(caller);
    server_release(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_thousand_clients_fit_in_8_mib),
        cmocka_unit_test(a_member_holds_at_most_two_descriptors),
        cmocka_unit_test(out_of_descriptors_a_client_is_told_and_the_server_goes_on),
        cmocka_unit_test(out_of_queue_pairs_a_client_is_told_and_the_server_goes_on),
    };

    return cmocka_run_group_tests(tests, allow_descriptors, NULL);
}
