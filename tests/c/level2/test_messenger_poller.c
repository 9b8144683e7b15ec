/* Messengers on the members of a poller. */
#include "messengers.h"

typedef struct served {
    messengers both; /* b's connection is the member */
    fv_poller *poller;
} served;

/* Neither side has a messenger yet. */
static served accept_one(void)
{
    served made = {.both.ends = pair_open()};
    pair *ends = &made.both.ends;
    fv_listener *listener;

    assert_ok(fv_poller_create(ends->b.device, NULL, 0, &made.poller));
    assert_ok(fv_poller_listen(made.poller, "127.0.0.1", 0, &listener));
    assert_ok(fv_device_dial(ends->a.device, "127.0.0.1", fv_listener_port(listener), NULL,
                             LONG_WAIT, &ends->a.connection));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, &ends->b.connection));
    fv_listener_release(listener);
    return made;
}

static served serve_one(void)
{
    served made = accept_one();

    made.both = messengers_on(made.both.ends, NULL);
    return made;
}

static void served_release(served *self)
{
    fv_poller_release(self->poller);
    messengers_release(&self->both);
}

static uint32_t events_of(served *self, int64_t timeout_ns)
{
    fv_ready ready = {0};

    assert_ok(fv_poller_wait(self->poller, &ready, 1, timeout_ns));
    return ready.events;
}

TEST(a_member_is_ready_when_a_whole_message_is_and_until_it_is_read)
{
    const size_t lengths[] = {0, 100 * KIB, LONG};
    served self = serve_one();

    assert_int_equal(events_of(&self, SHORT_WAIT), 0);
    for (size_t i = 0; i < 3; i++) {
        uint8_t *data = make_bytes(lengths[i], i), *buffer = make_bytes(lengths[i], 9);
        fv_transfer *send = start_send(self.both.a, data, lengths[i]);
        size_t length;

        assert_soon((goes_on(send), events_of(&self, 0)));
        assert_int_equal(events_of(&self, 0), FV_READY_MESSAGE);
        assert_ok(fv_messenger_recv_into(self.both.b, buffer, lengths[i], &length, 0));
        assert_true(length == lengths[i] && has_bytes(buffer, length, i));
        assert_ok(fv_transfer_wait(send, LONG_WAIT));
        assert_int_equal(events_of(&self, 0), 0);
        fv_transfer_finish(send);
        free(data);
        free(buffer);
    }
    assert_ok(send_message(self.both.a, "last"));
    assert_ok(fv_messenger_shutdown(self.both.a, LONG_WAIT));
    fv_messenger_abort(self.both.a);
    assert_soon(events_of(&self, 0) == (FV_READY_MESSAGE | FV_READY_ENDED));
    expect_message(self.both.b, "last");
    assert_int_equal(events_of(&self, 0), FV_READY_ENDED);
    assert_fails(receive_any(self.both.b, 0), ECONNRESET, "has closed");
    served_release(&self);
}

TEST(credits_and_half_a_message_make_no_member_ready)
{
    served self = serve_one();
    uint8_t *data = make_bytes(LONG, 1);

    for (int i = 0; i < 300; i++) {
        assert_ok(send_message(self.both.b, "earns a credit"));
        expect_message(self.both.a, "earns a credit");
        assert_int_equal(events_of(&self, 0), 0);
    }

    fv_transfer *send = start_send(self.both.a, data, LONG);

    assert_int_equal(events_of(&self, SHORT_WAIT), 0);
    assert_null(fv_transfer_finish(send));
    assert_int_equal(events_of(&self, SHORT_WAIT), 0);
    assert_ok(send_message(self.both.a, "whole"));
    assert_int_equal(events_of(&self, LONG_WAIT), FV_READY_MESSAGE);
    expect_message(self.both.b, "whole");
    free(data);
    served_release(&self);
}

TEST(a_message_that_a_send_has_taken_in_makes_its_member_ready)
{
    served self = serve_one();
    uint8_t *data = make_bytes(LONG, 1);

    assert_int_equal(events_of(&self, 0), 0);
    assert_ok(send_message(self.both.a, "meanwhile"));
    assert_fails(fv_messenger_send(self.both.b, data, LONG, SHORT_WAIT), ETIMEDOUT, "timed out");
    assert_int_equal(events_of(&self, LONG_WAIT), FV_READY_MESSAGE);
    expect_message(self.both.b, "meanwhile");
    free(data);
    served_release(&self);
}

TEST(a_client_that_does_not_read_fails_an_answer_in_time_and_loses_none)
{
    served self = serve_one();
    int answers = 0, code;

    while (!(code = fv_messenger_send(self.both.b, "!", 1, SHORT_WAIT)))
        assert_true(++answers < 1024);
    assert_fails(code, ETIMEDOUT, "timed out");
    assert_ok(send_message(self.both.a, "still heard"));
    assert_int_equal(events_of(&self, LONG_WAIT), FV_READY_MESSAGE);
    while (answers--)
        expect_message(self.both.a, "!");
    assert_fails(receive_any(self.both.a, SHORT_WAIT), ETIMEDOUT, "timed out");
    served_release(&self);
}

TEST(a_client_that_breaks_the_protocol_has_ended)
{
    served self = accept_one();

    assert_ok(fv_messenger_create(self.both.ends.b.connection, NULL, &self.both.b));
    assert_ok(send_text(self.both.ends.a.connection, "no frame"));
    assert_int_equal(events_of(&self, LONG_WAIT), FV_READY_ENDED);
    assert_fails(receive_any(self.both.b, 0), EPROTO, "is no messenger");
    served_release(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_is_ready_when_a_whole_message_is_and_until_it_is_read),
        cmocka_unit_test(credits_and_half_a_message_make_no_member_ready),
        cmocka_unit_test(a_message_that_a_send_has_taken_in_makes_its_member_ready),
        cmocka_unit_test(a_client_that_does_not_read_fails_an_answer_in_time_and_loses_none),
        cmocka_unit_test(a_client_that_breaks_the_protocol_has_ended),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
