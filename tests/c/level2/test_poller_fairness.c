/* No client of a poller can keep it from the others, and an honest one loses nothing. */
#include "server.h"

#include "base/compiler.h"
#include "connection/connection.h"

enum {
    SIZE = 4096,
    BUFFERS = 16,
    WINDOW = (1 << 20) / SIZE, /* about so many messages may be unread */
    FLOOD = 2 * WINDOW,
    HONEST_TURNS = 10,
};

#define FEW_BUFFERS OPTIONS(.recv_depth = BUFFERS)

static void send_numbered(fv_connection *connection, uint32_t first, uint32_t count)
{
    uint32_t words[SIZE / sizeof(uint32_t)] = {0};

    for (uint32_t number = first; number < first + count; number++) {
        words[0] = words[FVI_COUNT(words) - 1] = number;
        assert_ok(fv_connection_send_bytes(connection, words, SIZE, FV_POST_NO_WAIT, 0));
    }
}

static void expect_numbered(fv_connection *connection, uint32_t number)
{
    uint32_t words[SIZE / sizeof(uint32_t)];
    fv_message message;

    assert_ok(fv_connection_recv(connection, &message, words, SIZE, LONG_WAIT));
    assert_int_equal(message.length, SIZE);
    assert_int_equal(words[0], number);
    assert_int_equal(words[FVI_COUNT(words) - 1], number);
}

/* Whatever else is ready meanwhile is ignored. */
static void serve_only(const server *self, session honest)
{
    for (uint32_t turn = 0; turn < HONEST_TURNS; turn++) {
        send_numbered(honest.client, turn, 1);
        assert_soon(next_ready(self).connection == honest.member);
        expect_numbered(honest.member, turn);
        send_numbered(honest.member, turn, 1);
        expect_numbered(honest.client, turn);
    }
}

static bool shares_buffers(const server *self)
{
    return device_info(self->device).features & FV_FEATURE_SHARED_RECVS;
}

/* One that knows nothing of windows, as a peer of release 1.0 or another program. */
static session open_unstallable(const server *self)
{
    session made;

    if (!(device_info(self->device).features & FV_FEATURE_ENDPOINTS))
        return session_open(self, NULL);
    assert_ok(fv_connection_create(self->clients_device, NULL, &made.client));
    assert_ok(fv_poller_connection(self->poller, &made.member));
    connect_both(made.client, made.member);
    return made;
}

static void flood_unread(uint32_t flags)
{
    server self = server_open(FEW_BUFFERS, flags);
    session flooder = session_open(&self, NULL), honest = session_open(&self, NULL);
    const uint32_t fits = shares_buffers(&self) && !flags ? WINDOW * 9 / 10 : BUFFERS;

    send_numbered(flooder.client, 0, FLOOD);
    assert_soon(info_of(flooder.member).messages >= fits);
    serve_only(&self, honest);
    assert_in_range(info_of(flooder.member).messages, fits, WINDOW + 1);
    for (uint32_t number = 0; number < FLOOD; number++)
        expect_numbered(flooder.member, number);
    session_release(flooder);
    session_release(honest);
    server_release(&self);
}

TEST(a_flood_that_is_not_read_stalls_only_its_sender)
{
    flood_unread(0);
}

TEST(and_so_with_private_receive_buffers)
{
    flood_unread(FV_POLLER_PRIVATE_RECVS);
}

TEST(a_client_that_cannot_be_stalled_may_pipeline_past_its_window)
{
    server self = server_open(FEW_BUFFERS, 0);
    session sender = open_unstallable(&self), honest = session_open(&self, NULL);
    uint32_t number = 0;

    send_numbered(sender.client, 0, FLOOD);
    assert_soon(info_of(sender.member).messages >= (shares_buffers(&self) ? WINDOW : BUFFERS));
    send_numbered(honest.client, 7, 1);
    while (number < FLOOD) {
        fv_ready ready = next_ready(&self);

        assert_int_equal(ready.events, FV_READY_MESSAGE);
        if (ready.connection == sender.member)
            expect_numbered(sender.member, number++);
    }
    expect_numbered(honest.member, 7);
    assert_ok(fv_connection_drain(sender.client, LONG_WAIT));
    session_release(sender);
    session_release(honest);
    server_release(&self);
}

TEST(one_that_holds_every_buffer_and_is_not_read_is_disconnected)
{
    server self = server_open(FEW_BUFFERS, 0);
    session flooder = open_unstallable(&self), honest = session_open(&self, NULL);
    const bool shares = shares_buffers(&self);

    send_numbered(flooder.client, 0, FLOOD);
    assert_soon(info_of(flooder.member).messages >= (shares ? WINDOW : BUFFERS));
    if (shares)
        assert_soon(next_ready(&self).events & FV_READY_ENDED);
    serve_only(&self, honest);

    const uint32_t arrived = info_of(flooder.member).messages;

    assert_in_range(arrived, BUFFERS, WINDOW + 2 * BUFFERS);
    for (uint32_t number = 0; number < (shares ? arrived : FLOOD); number++)
        expect_numbered(flooder.member, number);
    if (shares)
        assert_fails(receive_nothing(flooder.member, 0), ENOBUFS, "passed the cap of 1 MiB");
    session_release(flooder);
    session_release(honest);
    server_release(&self);
}

TEST(a_client_that_stops_reading_is_not_heard_until_it_reads_again)
{
    enum { BACKLOG = 32, REQUESTS = 100 };
    server self = server_open(OPTIONS(.backlog = BACKLOG), 0);
    session stalled = session_open(&self, OPTIONS(.recv_depth = 2)),
            honest = session_open(&self, NULL);
    uint32_t answered = 0, heard = 0;
    fv_ready ready;

    send_numbered(stalled.client, 0, REQUESTS);
    /* Each answer is posted with FV_POST_NO_WAIT, so none can have blocked. */
    while (
        fv_poller_wait(self.poller, &ready, 1, answered < BACKLOG + 2 ? LONG_WAIT : SHORT_WAIT)) {
        expect_numbered(stalled.member, answered);
        send_numbered(stalled.member, answered++, 1);
    }
    assert_int_equal(answered, BACKLOG + 2);
    serve_only(&self, honest);
    while (heard < REQUESTS) {
        expect_numbered(stalled.client, heard++);
        if (answered == REQUESTS)
            continue;
        assert_ready(&self, stalled.member, FV_READY_MESSAGE);
        expect_numbered(stalled.member, answered);
        send_numbered(stalled.member, answered++, 1);
    }
    session_release(stalled);
    session_release(honest);
    server_release(&self);
}

TEST(clients_that_stop_reading_cannot_take_all_the_send_buffers)
{
    /* Of buffers this large the pool has 16. */
    enum { STALLED = 20 };
    server self = server_open(OPTIONS(.max_message = 64 << 10, .recv_depth = 2), 0);
    session stalled[STALLED], honest = session_open(&self, NULL);

    for (int i = 0; i < STALLED; i++) {
        stalled[i] = session_open(&self, OPTIONS(.send_depth = 1, .recv_depth = 1));
        send_numbered(stalled[i].member, 0, 3);
    }
    serve_only(&self, honest);
    for (int i = 0; i < STALLED; i++) {
        for (uint32_t number = 0; number < 3; number++)
            expect_numbered(stalled[i].client, number);
        session_release(stalled[i]);
    }
    session_release(honest);
    server_release(&self);
}

/* Until it does, no message can come to wake a thread that waits for another client. */
TEST(a_shared_queue_that_has_run_out_gets_the_first_buffer_that_is_read)
{
    server self = server_open(OPTIONS(.recv_depth = 8 * FVI_RECV_CHAIN), 0);
    session flooder = open_unstallable(&self);
    const fvi_recv_queue *queue = flooder.member->member.receives;
    fvi_engine *engine = fvi_engine_of(flooder.member);

    send_numbered(flooder.client, 0, FLOOD);
    assert_soon(info_of(flooder.member).messages >= (shares_buffers(&self) ? WINDOW : BUFFERS) &&
                !info_of(flooder.member).pending_receive);
    expect_numbered(flooder.member, 0);
    fvi_engine_lock(engine);
    const bool holds_all_back = queue->put_off && queue->put_off == queue->posted;
    fvi_engine_unlock(engine);

    assert_false(holds_all_back);
    for (uint32_t number = 1; number < FLOOD; number++)
        expect_numbered(flooder.member, number);
    session_release(flooder);
    server_release(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_that_is_not_read_stalls_only_its_sender),
        cmocka_unit_test(and_so_with_private_receive_buffers),
        cmocka_unit_test(a_client_that_cannot_be_stalled_may_pipeline_past_its_window),
        cmocka_unit_test(one_that_holds_every_buffer_and_is_not_read_is_disconnected),
        cmocka_unit_test(a_client_that_stops_reading_is_not_heard_until_it_reads_again),
        cmocka_unit_test(clients_that_stop_reading_cannot_take_all_the_send_buffers),
        cmocka_unit_test(a_shared_queue_that_has_run_out_gets_the_first_buffer_that_is_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
