/* Messengers that are interrupted, closed, or lied to. */
#include "messengers.h"

/* ---- An interruption at every step ---- */

typedef enum mishap { CANCEL_SEND, CANCEL_RECEIVE, ABORT_SENDER, ABORT_RECEIVER } mishap;

typedef struct scene {
    messengers both;
    size_t length;
    uint8_t *data, *buffer;
    fv_transfer *send, *receive;
} scene;

/* Lets one side run until it has posted something, or has ended. */
static void take_turn(fv_transfer *transfer, fv_connection *connection)
{
    uint64_t before = info_of(connection).last_ticket;
    int64_t deadline = fvi_now() + SHORT_WAIT;

    while (goes_on(transfer) && info_of(connection).last_ticket == before && fvi_now() < deadline)
        nap();
}

/* Returns whether the message was still under way after so many turns. */
static bool start_scene(scene *self, size_t length, bool into_buffer, int turns)
{
    *self = (scene){.both = messengers_open(OPTIONS(.recv_depth = 8)), .length = length};
    assert_ok(send_message(self->both.b, "greeted"));
    expect_message(self->both.a, "greeted");
    self->data = make_bytes(length, 1);
    self->buffer = into_buffer ? make_bytes(length, 2) : NULL;
    self->send = start_send(self->both.a, self->data, length);
    self->receive = start_recv(self->both.b, self->buffer, length);
    for (int turn = 0; turn < turns; turn++) {
        if (turn % 2)
            take_turn(self->send, self->both.ends.a.connection);
        else if (take_turn(self->receive, self->both.ends.b.connection), !goes_on(self->receive))
            return false;
    }
    return true;
}

static void expect_whole(scene *self)
{
    fv_multipart *message = fv_transfer_finish(self->receive);

    assert_true(has_bytes(message ? message->parts->data : self->buffer, self->length, 1));
    fv_multipart_free(message);
}

/* Each buffer is overwritten as soon as its transfer has ended, which a late access would show. */
static void cancel_send(scene *self)
{
    fv_transfer_cancel(self->send);

    int code = fv_transfer_wait(self->send, LONG_WAIT);

    memset(self->data, 0, self->length);
    fv_transfer_finish(self->send);
    self->send = start_send(self->both.a, "next", 4);
    assert_ok(wait_beside(self->receive, self->send));
    if (code) {
        assert_int_equal(code, -ECANCELED);
        assert_int_equal(fv_transfer_length(self->receive), 4);
    } else {
        expect_whole(self);
        self->receive = start_recv(self->both.b, NULL, 0);
    }
    fv_multipart_free(deliver(self->send, self->receive));
}

static void cancel_receive(scene *self)
{
    fv_transfer_cancel(self->receive);
    assert_fails(wait_beside(self->receive, self->send), ECANCELED, "cancelled");
    assert_null(fv_transfer_finish(self->receive));
    if (self->buffer)
        memset(self->buffer, 0, self->length);

    fv_multipart *message = deliver(self->send, start_recv(self->both.b, NULL, 0));

    assert_true(has_bytes(message->parts->data, self->length, 1));
    assert_true(!self->buffer || is_zero(self->buffer, self->length));
    assert_fails(receive_any(self->both.b, 0), ETIMEDOUT, "timed out");
    fv_multipart_free(message);
}

static void abort_side(scene *self, fv_messenger *side)
{
    fv_messenger_abort(side);

    int sent = fv_transfer_wait(self->send, LONG_WAIT);
    int received = fv_transfer_wait(self->receive, LONG_WAIT);

    /* iWARP does not say whether a write has met an abort or a refusal. */
    if (sent == -EIO && !device_has(FV_FEATURE_ENDPOINTS))
        sent = -ECONNRESET;
    assert_true(!sent || sent == (side == self->both.a ? -EBADF : -ECONNRESET));
    assert_true(!received || received == (side == self->both.b ? -EBADF : -ECONNRESET));
    fv_transfer_finish(self->send);
    if (received)
        assert_null(fv_transfer_finish(self->receive));
    else
        expect_whole(self);
}

static void at_every_step(mishap what)
{
    /* The test bed is slow, and one piece already takes each kind of step. */
    const size_t lengths[] = {100, 40 * KIB, getenv("SOFTROCE_PAIR") ? EAGER + 1 : LONG};

    for (int i = 0; i < 6; i++) {
        bool is_under_way = true;

        for (int turns = 0; is_under_way; turns++) {
            scene self;

            is_under_way = start_scene(&self, lengths[i / 2], i % 2, turns);
            if (what == CANCEL_SEND)
                cancel_send(&self);
            else if (what == CANCEL_RECEIVE)
                cancel_receive(&self);
            else
                abort_side(&self, what == ABORT_SENDER ? self.both.a : self.both.b);
            free(self.data);
            free(self.buffer);
            messengers_release(&self.both);
        }
    }
}

TEST(a_cancelled_send_is_whole_or_withdrawn)
{
    at_every_step(CANCEL_SEND);
}

TEST(a_cancelled_receive_leaves_its_message)
{
    at_every_step(CANCEL_RECEIVE);
}

TEST(an_abort_ends_both_sides_and_tears_nothing)
{
    at_every_step(ABORT_SENDER);
    at_every_step(ABORT_RECEIVER);
}

TEST(a_timeout_needs_nothing_of_an_idle_peer)
{
    messengers both = messengers_open(NULL);
    uint8_t *data = make_bytes(LONG, 1), *buffer = make_bytes(LONG, 2);
    size_t length;

    assert_fails(fv_messenger_send(both.a, data, LONG, SHORT_WAIT), ETIMEDOUT, "timed out");

    fv_transfer *send = start_send(both.a, data, LONG);

    assert_fails(fv_messenger_recv_into(both.b, buffer, LONG, &length, SHORT_WAIT), ETIMEDOUT,
                 "timed out");
    deliver(send, start_recv(both.b, buffer, LONG));
    assert_true(has_bytes(buffer, LONG, 1));
    assert_fails(receive_any(both.b, 0), ETIMEDOUT, "timed out");
    free(data);
    free(buffer);
    messengers_release(&both);
}

/* ---- Closing ---- */

static void close_in_order(pair ends)
{
    messengers both = messengers_on(ends, NULL);
    fv_transfer *receive = start_recv(both.a, NULL, 0);

    assert_ok(send_message(both.a, "last"));
    assert_ok(fv_messenger_shutdown(both.a, LONG_WAIT));
    assert_fails(fv_transfer_wait(receive, 0), EBADF, "closed");
    assert_null(fv_transfer_finish(receive));
    assert_fails(send_message(both.a, "late"), EBADF, "closed");
    assert_ok(fv_messenger_shutdown(both.a, 0));
    fv_messenger_abort(both.a);
    expect_message(both.b, "last");
    assert_fails(receive_any(both.b, LONG_WAIT), ECONNRESET, "has closed");
    assert_int_equal(fv_messenger_peer_end(both.b), FV_PEER_END_CLEAN);
    assert_fails(send_message(both.b, "late"), ECONNRESET, "has closed");
    assert_ok(fv_messenger_shutdown(both.b, LONG_WAIT));
    messengers_release(&both);
}

TEST(the_peer_reads_all_and_then_a_clean_end)
{
    close_in_order(pair_by_dialling("127.0.0.1", NULL));
    close_in_order(pair_connected(NULL));
}

TEST(shutting_down_waits_for_queued_sends)
{
    messengers both = messengers_open(NULL);
    uint8_t *data = make_bytes(LONG, 1);
    fv_transfer *send = start_send(both.a, data, LONG);

    assert_fails(fv_messenger_shutdown(both.a, SHORT_WAIT), ETIMEDOUT, "has not taken");
    fv_multipart_free(deliver(send, start_recv(both.b, NULL, 0)));
    assert_ok(fv_messenger_shutdown(both.a, LONG_WAIT));
    assert_fails(receive_any(both.b, LONG_WAIT), ECONNRESET, "has closed");
    free(data);
    messengers_release(&both);
}

/* The peer is never connected, so the hello stays unfinished. */
TEST(closing_a_connection_waits_for_messages_but_not_for_frames_of_its_own)
{
    for (int sends = 0; sends < 2; sends++) {
        messengers both = {.ends = pair_open()};
        end *a = &both.ends.a, *b = &both.ends.b;
        fv_endpoint endpoint;

        assert_ok(fv_connection_create(a->device, NULL, &a->connection));
        assert_ok(fv_connection_create(b->device, NULL, &b->connection));
        assert_ok(fv_connection_endpoint(b->connection, &endpoint));
        assert_ok(fv_connection_connect(a->connection, &endpoint));
        assert_ok(fv_messenger_create(a->connection, NULL, &both.a));
        if (sends)
            assert_ok(send_message(both.a, "mine"));
        assert_int_equal(fv_connection_shutdown(a->connection, 0), sends ? -ETIMEDOUT : 0);
        messengers_release(&both);
    }
}

TEST(an_abort_is_no_clean_end)
{
    messengers both = messengers_open(NULL);

    fv_messenger_abort(both.a);
    assert_int_equal(receive_any(both.b, LONG_WAIT), -ECONNRESET);
    assert_int_equal(fv_messenger_peer_end(both.b), FV_PEER_END_ABRUPT);
    messengers_release(&both);
}

/* ---- Peers that are no messengers ---- */

#define FRAME(text) {text, sizeof(text) - 1}
#define HELLO       FRAME("FVM\1\0\0\0\x80\0\0\0\1\0\0\0\0")
#define ONE_PART    "\2\0\0\0\0\0\0\1"

typedef struct lie {
    struct {
        const char *bytes;
        size_t size;
    } frames[3];
    int errnum;
    const char *words;
} lie;

TEST(a_lie_fails_the_connection_by_name)
{
    static const lie lies[] = {
        {{FRAME("GET / HTTP/1.1\r\nHost: a\r\n")}, EPROTO, "is no messenger"},
        {{FRAME("")}, EPROTO, "is no messenger"},
        {{HELLO, FRAME("plain text")}, EPROTO, "no messenger's frame"},
        {{HELLO, FRAME("\x63\0\0\0")}, EPROTO, "kind 99"},
        {{HELLO, FRAME("\1\0\0\x09")}, EPROTO, "never sent"},
        {{HELLO, FRAME(ONE_PART "\x7f\0\0\0\0\0\0\0")}, EMSGSIZE, "max_size is 4 GiB"},
        {{HELLO, FRAME(ONE_PART "\0\0\0\0\0\0\0\1xy")}, EPROTO, "more than it announced"},
        {{HELLO, FRAME(ONE_PART "\0\0\0\0\0\0\0\2x"), FRAME("\1\0\0\0")}, EPROTO, "had ended"},
        {{HELLO, FRAME(ONE_PART "\0\0\0\0\0\0\0\2x"), FRAME("\x08\0\0\0")}, EPROTO, "goodbye"},
        {{HELLO, FRAME("\2\0\0\0\xff\xff\xff\xff\0\0\0\0\0\0\0\0")}, EPROTO, "parts"},
        {{HELLO, FRAME("\2\0\0\0\0\0\0\2\0\0\0\0\0\0\0\x10"
                       "\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\1")},
         EPROTO,
         "lengths"},
        {{HELLO, FRAME("\5\0\0\0\0\0\0\1")}, EPROTO, "written"},
        {{HELLO, FRAME("\7\0\0\0\0\0\0\0\0\0\0\1")}, EPROTO, "credit"},
    };

    for (const lie *each = lies; each < lies + sizeof(lies) / sizeof(*lies); each++) {
        messengers both = {.ends = pair_by_dialling("127.0.0.1", NULL)};

        for (int i = 0; i < 3 && each->frames[i].bytes; i++)
            assert_ok(fv_connection_send_bytes(both.ends.a.connection, each->frames[i].bytes,
                                               each->frames[i].size, 0, 0));
        assert_ok(fv_messenger_create(both.ends.b.connection, NULL, &both.b));
        assert_fails(receive_any(both.b, LONG_WAIT), each->errnum, each->words);
        assert_fails(send_message(both.b, "x"), each->errnum, each->words);
        assert_int_equal(info_of(both.ends.b.connection).state, FV_CONNECTION_FAILED);
        messengers_release(&both);
    }
}

TEST(a_connection_that_cannot_carry_frames_is_refused)
{
    pair ends = pair_connected(OPTIONS(.max_message = 63));
    fv_connection *lone;
    fv_messenger *messenger;

    assert_fails(fv_messenger_create(ends.a.connection, NULL, &messenger), EINVAL, "at least 64");
    assert_ok(fv_connection_create(ends.a.device, NULL, &lone));
    assert_fails(fv_messenger_create(lone, NULL, &messenger), ENOTCONN, "no peer");
    fv_connection_release(lone);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cancelled_send_is_whole_or_withdrawn),
        cmocka_unit_test(a_cancelled_receive_leaves_its_message),
        cmocka_unit_test(an_abort_ends_both_sides_and_tears_nothing),
        cmocka_unit_test(a_timeout_needs_nothing_of_an_idle_peer),
        cmocka_unit_test(the_peer_reads_all_and_then_a_clean_end),
        cmocka_unit_test(shutting_down_waits_for_queued_sends),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS,
                     closing_a_connection_waits_for_messages_but_not_for_frames_of_its_own),
        cmocka_unit_test(an_abort_is_no_clean_end),
        cmocka_unit_test(a_lie_fails_the_connection_by_name),
        cmocka_unit_test(a_connection_that_cannot_carry_frames_is_refused),
    };

    return run_tests_needing(0, tests);
}
