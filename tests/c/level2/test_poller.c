/* What a poller reports, and how it ends. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

#include "server.h"

#include "base/compiler.h"
#include "poller/poller.h"

#define SMALL OPTIONS(.send_depth = 4, .recv_depth = 8, .max_message = 256)

static bool is_readable(int fd, int64_t timeout_ns)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(timeout_ns / FVI_MILLISECOND)) == 1;
}

static void stay_set(uint32_t flags)
{
    server self = server_open(NULL, flags);
    session ends;

    assert_quiet(&self);
    assert_ok(
        fv_device_dial(self.clients_device, LOOPBACK, self.port, SMALL, LONG_WAIT, &ends.client));
    assert_done(ends.client, send_text(ends.client, "early"));
    for (int i = 0; i < 3; i++) {
        fv_ready ready = next_ready(&self);

        assert_ptr_equal(ready.listener, self.listener);
        assert_null(ready.connection);
        assert_int_equal(ready.events, FV_READY_CLIENT);
    }
    assert_ok(fv_listener_accept(self.listener, 0, &ends.member));
    for (int i = 0; i < 3; i++)
        assert_ready(&self, ends.member, FV_READY_MESSAGE);
    expect_text(ends.member, "early");
    assert_quiet(&self);

    assert_ok(send_text(ends.client, "last"));
    assert_ok(fv_connection_close(ends.client, LONG_WAIT));
    assert_soon(next_ready(&self).events == (FV_READY_MESSAGE | FV_READY_ENDED));
    expect_text(ends.member, "last");
    for (int i = 0; i < 3; i++)
        assert_ready(&self, ends.member, FV_READY_ENDED);
    assert_int_equal(receive_nothing(ends.member, 0), -ECONNRESET);
    assert_ok(fv_connection_close(ends.member, 0));
    assert_quiet(&self);
    session_release(ends);
    server_release(&self);
}

TEST(events_stay_set_until_they_are_dealt_with)
{
    stay_set(0);
}

TEST(and_so_with_private_receive_buffers)
{
    stay_set(FV_POLLER_PRIVATE_RECVS);
}

TEST(sources_that_stay_ready_take_turns)
{
    enum { MEMBERS = 3, ROUNDS = 4 };
    server self = server_open(SMALL, 0);
    session ends[MEMBERS];
    int turns[MEMBERS] = {0}, listeners_turns = 0;
    fv_ready all[MEMBERS + 2];
    fv_connection *waiting;

    for (int i = 0; i < MEMBERS; i++) {
        ends[i] = session_open(&self, SMALL);
        assert_ok(fv_poller_watch(ends[i].member, 0, &turns[i]));
        assert_ok(send_text(ends[i].client, "one"));
        assert_done(ends[i].client, send_text(ends[i].client, "two"));
    }
    assert_ok(fv_device_dial(self.clients_device, LOOPBACK, self.port, SMALL, LONG_WAIT, &waiting));
    assert_soon(fv_poller_wait(self.poller, all, FVI_COUNT(all), 0) == MEMBERS + 1);
    for (int i = 0; i < 2 * MEMBERS * ROUNDS; i++) {
        fv_ready ready = next_ready(&self);

        ++*(ready.listener ? &listeners_turns : (int *)ready.context);
    }
    assert_int_equal(listeners_turns, MEMBERS * ROUNDS);
    for (int i = 0; i < MEMBERS; i++) {
        assert_int_equal(turns[i], ROUNDS);
        session_release(ends[i]);
    }
    fv_connection_release(waiting);
    server_release(&self);
}

TEST(finished_is_reported_once_and_only_to_who_asks)
{
    server self = server_open(SMALL, 0);
    session ends = session_open(&self, SMALL);

    assert_done(ends.member, send_text(ends.member, "unwatched"));
    assert_quiet(&self);
    assert_ok(fv_poller_watch(ends.member, FV_READY_FINISHED, NULL));
    assert_ready(&self, ends.member, FV_READY_FINISHED);
    assert_quiet(&self);

    int64_t ticket = assert_ok(send_text(ends.member, "watched"));

    assert_ready(&self, ends.member, FV_READY_FINISHED);
    assert_int_equal(fv_connection_finished(ends.member), ticket);
    assert_quiet(&self);
    session_release(ends);
    server_release(&self);
}

TEST(a_member_dials_and_its_failure_is_an_event)
{
    server self = server_open(SMALL, 0);
    fv_listener *upstream;
    session ends;

    assert_ok(fv_device_listen(self.clients_device, LOOPBACK, 0, SMALL, &upstream));

    uint16_t port = fv_listener_port(upstream);

    assert_ok(fv_poller_connection(self.poller, &ends.member));
    assert_quiet(&self);
    assert_ok(fv_connection_dial(ends.member, LOOPBACK, port));
    assert_ok(fv_listener_accept(upstream, LONG_WAIT, &ends.client));
    assert_served(&self, ends);
    session_release(ends);
    fv_listener_release(upstream);

    assert_ok(fv_poller_connection(self.poller, &ends.member));
    assert_ok(fv_connection_dial(ends.member, LOOPBACK, port));
    assert_ready(&self, ends.member, FV_READY_ENDED);
    assert_int_equal(receive_nothing(ends.member, 0), -ECONNREFUSED);
    fv_connection_release(ends.member);
    assert_quiet(&self);
    server_release(&self);
}

TEST(bad_arguments_are_refused)
{
    server self = server_open(SMALL, 0);
    session ends = session_open(&self, SMALL);
    fv_poller *none;

    assert_fails(fv_poller_create(self.device, NULL, 2, &none), EINVAL, "flags");
    assert_fails(fv_poller_create(self.device, OPTIONS(.mtu = 300), 0, &none), EINVAL, "mtu");
    assert_null(none);
    assert_fails(fv_poller_wait(self.poller, &(fv_ready){0}, 0, 0), EINVAL, "no entry");
    assert_fails(fv_poller_watch(ends.client, 0, NULL), EINVAL, "no poller's");
    assert_fails(fv_poller_watch(ends.member, FV_READY_CLIENT, NULL), EINVAL, "FV_READY_FINISHED");
    session_release(ends);
    server_release(&self);
}

/* As an event loop would: never calls the poller unless its descriptor says so. */
static fv_ready await_by_descriptor(const server *self, int fd)
{
    fv_ready ready;

    do
        assert_true(is_readable(fd, LONG_WAIT));
    while (!assert_ok(fv_poller_wait(self->poller, &ready, 1, 0)));
    assert_true(is_readable(fd, 0));
    return ready;
}

static void await_unreadable(const server *self, int fd)
{
    assert_soon(!fv_poller_wait(self->poller, &(fv_ready){0}, 1, 0) && !is_readable(fd, 0));
}

TEST(its_descriptor_is_readable_while_anything_is_ready)
{
    server self = server_open(SMALL, 0);
    int fd = (int)assert_ok(fv_poller_fd(self.poller));
    session ends;

    assert_int_equal(fv_poller_fd(self.poller), fd);
    assert_false(is_readable(fd, 0));
    assert_ok(
        fv_device_dial(self.clients_device, LOOPBACK, self.port, SMALL, LONG_WAIT, &ends.client));
    assert_int_equal(await_by_descriptor(&self, fd).events, FV_READY_CLIENT);
    assert_ok(fv_listener_accept(self.listener, 0, &ends.member));
    for (int i = 0; i < 20; i++) {
        await_unreadable(&self, fd);
        assert_ok(send_text(ends.client, "word"));
        /* Another call may take the completion first. */
        if (i % 2)
            assert_soon(info_of(ends.member).messages);
        assert_int_equal(await_by_descriptor(&self, fd).events, FV_READY_MESSAGE);
        expect_text(ends.member, "word");
    }
    await_unreadable(&self, fd);
    fv_connection_abort(ends.client);
    assert_int_equal(await_by_descriptor(&self, fd).events, FV_READY_ENDED);
    session_release(ends);
    await_unreadable(&self, fd);
    fv_poller_abort(self.poller);
    assert_true(is_readable(fd, 0));
    server_release(&self);
}

TEST(changed_lists_only_the_members_that_have)
{
    server self = server_open(SMALL, 0);
    session ends[2];
    void *contexts[2];

    for (int i = 0; i < 2; i++) {
        ends[i] = session_open(&self, SMALL);
        assert_ok(fv_poller_watch(ends[i].member, 0, &ends[i]));
    }
    assert_int_equal(fv_connection_fd(ends[0].member), fv_connection_fd(ends[1].member));
    assert_quiet(&self);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(fv_poller_changed(self.poller, contexts, 1), 1);
        assert_ptr_equal(contexts[0], &ends[i]);
    }
    assert_int_equal(fv_poller_changed(self.poller, contexts, 2), 0);
    assert_ok(send_text(ends[1].client, "word"));
    assert_ready(&self, ends[1].member, FV_READY_MESSAGE);
    assert_int_equal(fv_poller_changed(self.poller, contexts, 2), 1);
    assert_ptr_equal(contexts[0], &ends[1]);

    assert_ok(fv_poller_watch(ends[0].member, 0, &ends[0]));
    session_release(ends[0]);
    assert_int_equal(fv_poller_changed(self.poller, contexts, 2), 0);
    session_release(ends[1]);
    server_release(&self);
}

TEST(closing_delivers_what_was_sent_and_ends_everything)
{
    server self = server_open(SMALL, 0);
    session ends = session_open(&self, SMALL);
    fv_connection *none;
    fv_listener *no_listener;

    assert_served(&self, ends);
    assert_ok(send_text(ends.member, "farewell"));
    assert_ok(fv_poller_close(self.poller, LONG_WAIT));
    expect_text(ends.client, "farewell");
    assert_int_equal(receive_nothing(ends.client, LONG_WAIT), -ECONNRESET);
    assert_int_equal(info_of(ends.client).peer_end, FV_PEER_END_CLEAN);
    assert_int_equal(device_info(self.device).registered, 0);
    assert_int_equal(info_of(ends.member).state, FV_CONNECTION_CLOSED);
    assert_fails(fv_poller_wait(self.poller, &(fv_ready){0}, 1, LONG_WAIT), EBADF, "closed");
    assert_fails(fv_listener_accept(self.listener, LONG_WAIT, &none), EBADF, "closed");
    assert_fails(fv_poller_connection(self.poller, &none), EBADF, "closed");
    assert_fails(fv_poller_listen(self.poller, LOOPBACK, 0, &no_listener), EBADF, "closed");
    assert_ok(fv_poller_close(self.poller, 0));
    session_release(ends);
    server_release(&self);
}

TEST(handles_are_released_in_any_order)
{
    static const char *const orders[] = {"mlpd", "pmld", "lpdm", "dmpl", "dplm", "mdlp"};
    int descriptors = 0;

    for (size_t i = 0; i < FVI_COUNT(orders); i++) {
        server self = server_open(SMALL, 0);
        session ends = session_open(&self, SMALL);

        assert_ok(fv_poller_fd(self.poller));
        assert_ok(send_text(ends.client, "unread"));
        assert_ready(&self, ends.member, FV_READY_MESSAGE);
        for (const char *next = orders[i]; *next; next++)
            if (*next == 'm')
                fv_connection_release(ends.member);
            else if (*next == 'l')
                fv_listener_release(self.listener);
            else if (*next == 'p')
                fv_poller_release(self.poller);
            else
                fv_device_release(self.device);
        assert_int_equal(receive_nothing(ends.client, LONG_WAIT), -ECONNRESET);
        fv_connection_release(ends.client);
        fv_device_release(self.clients_device);
        descriptors = i ? descriptors : count_entries("/proc/self/fd");
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
}

/* ---- Threads ---- */

enum { EXCHANGES = 50 };

/* Leaves the members to other threads, and gives how waiting ended. */
static void *wait_until_closed(void *poller)
{
    fv_ready ready[4];
    int code;

    while ((code = fv_poller_wait(poller, ready, FVI_COUNT(ready), FV_FOREVER)) > 0)
        nap();
    return (void *)(intptr_t)code;
}

static void *converse(void *subject)
{
    const session *ends = subject;
    char text[16];

    for (int i = 0; i < EXCHANGES; i++) {
        snprintf(text, sizeof(text), "%d", i);
        assert_ok(send_text(ends->client, text));
        expect_text(ends->member, text);
        assert_done(ends->member, send_text(ends->member, text));
        expect_text(ends->client, text);
    }
    session_release(*ends);
    return NULL;
}

static bool has_sleeper(const fv_poller *poller)
{
    fvi_engine_lock(poller->engine);
    bool result = !fvi_list_is_empty(&poller->engine->threads);
    fvi_engine_unlock(poller->engine);

    return result;
}

TEST(threads_use_members_while_others_wait)
{
    enum { WAITERS = 2, USERS = 4 };
    server self = server_open(SMALL, 0);
    pthread_t waiters[WAITERS], users[USERS];
    session ends[USERS];
    void *result;

    for (int i = 0; i < WAITERS; i++)
        assert_int_equal(pthread_create(&waiters[i], NULL, wait_until_closed, self.poller), 0);
    for (int i = 0; i < USERS; i++) {
        ends[i] = session_open(&self, SMALL);
        assert_int_equal(pthread_create(&users[i], NULL, converse, &ends[i]), 0);
    }
    for (int i = 0; i < USERS; i++)
        pthread_join(users[i], NULL);
    assert_soon(has_sleeper(self.poller));
    fv_poller_abort(self.poller);
    for (int i = 0; i < WAITERS; i++) {
        pthread_join(waiters[i], &result);
        assert_int_equal((intptr_t)result, -EBADF);
    }
    server_release(&self);
}

/* ---- What a member costs ---- */

/* Both ends are members here, and soft0 needs no descriptor within one process. */
TEST(a_member_holds_one_descriptor_and_no_buffers)
{
    enum { CLIENTS = 10 };
    server self = server_open(NULL, 0);
    session first = session_open(&self, SMALL), ends[CLIENTS];
    const fv_device_info before = device_info(self.device);
    /* If it cannot share, a member has 32 KiB of its own, and on iWARP a mailbox. */
    const uint64_t own = before.features & FV_FEATURE_SHARED_RECVS ? 0 : 33 << 10;
    const int descriptors = count_entries("/proc/self/fd");

    for (int i = 0; i < CLIENTS; i++) {
        assert_ok(fv_poller_connection(self.poller, &ends[i].client));
        assert_ok(fv_connection_dial(ends[i].client, LOOPBACK, self.port));
        assert_ok(fv_listener_accept(self.listener, LONG_WAIT, &ends[i].member));
    }
    assert_int_equal(count_entries("/proc/self/fd") - descriptors, 2 * CLIENTS);
    assert_in_range(device_info(self.device).registered - before.registered, 0, own * 2 * CLIENTS);
    for (int i = 0; i < CLIENTS; i++)
        session_release(ends[i]);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    assert_int_equal(device_info(self.device).registered, before.registered);
    session_release(first);
    server_release(&self);
}

static void a_members_queue_pair_pins_8_kib(void **state)
{
    void *symbol = dlsym(RTLD_DEFAULT, "fakecard_queue_pair_bytes");
    uint64_t (*pinned)(void);
    server self = server_open(NULL, 0);
    fv_connection *member;

    (void)state;
    assert_non_null(symbol);
    memcpy(&pinned, &symbol, sizeof(pinned));
    assert_ok(fv_poller_connection(self.poller, &member));
    print_message("a member's queue pair pins %d bytes\n", (int)pinned());
    assert_in_range(pinned(), 1, 8 << 10);
    fv_connection_release(member);
    server_release(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_stay_set_until_they_are_dealt_with),
        cmocka_unit_test(and_so_with_private_receive_buffers),
        cmocka_unit_test(sources_that_stay_ready_take_turns),
        cmocka_unit_test(finished_is_reported_once_and_only_to_who_asks),
        cmocka_unit_test(a_member_dials_and_its_failure_is_an_event),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(its_descriptor_is_readable_while_anything_is_ready),
        cmocka_unit_test(changed_lists_only_the_members_that_have),
        cmocka_unit_test(closing_delivers_what_was_sent_and_ends_everything),
        cmocka_unit_test(handles_are_released_in_any_order),
        cmocka_unit_test(threads_use_members_while_others_wait),
        cmocka_unit_test(a_member_holds_one_descriptor_and_no_buffers),
    };
    const struct CMUnitTest on_mlx5[] = {cmocka_unit_test(a_members_queue_pair_pins_8_kib)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    return failures + (getenv("FAKECARD_VENDOR") ? cmocka_run_group_tests(on_mlx5, NULL, NULL) : 0);
}
