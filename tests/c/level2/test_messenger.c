/* Messages of any size: what arrives, and what holds a sender back. */
#include <pthread.h>

#include "messengers.h"

static void pass(messengers *both, size_t length, bool into_buffer)
{
    uint8_t *data = make_bytes(length, length), *buffer = make_bytes(length + 1, 0);
    uint8_t guard = buffer[length];
    fv_transfer *receive = start_recv(both->b, into_buffer ? buffer : NULL, length + 1);
    fv_multipart *message = deliver(start_send(both->a, data, length), receive);

    if (!into_buffer) {
        assert_int_equal(message->count, 1);
        assert_int_equal(message->parts->length, length);
    }
    assert_true(has_bytes(into_buffer ? buffer : message->parts->data, length, length));
    assert_int_equal(buffer[length], guard);
    fv_multipart_free(message);
    free(buffer);
    free(data);
}

TEST(every_size_arrives_whole)
{
    const size_t sizes[] = {0, 1, 4092, 4093, 8172, EAGER, EAGER + 1, MIB + 64, 4 * MIB + 1};
    messengers both = messengers_open(NULL);
    uint64_t before = registered_on(both.ends.a.device) + registered_on(both.ends.b.device);

    for (size_t i = 0; i < 2 * sizeof(sizes) / sizeof(*sizes); i++)
        pass(&both, sizes[i / 2], i % 2);
    assert_int_equal(registered_on(both.ends.a.device) + registered_on(both.ends.b.device), before);
    messengers_release(&both);
}

TEST(a_long_message_is_written_and_not_cut_into_frames)
{
    messengers both = messengers_open(NULL);

    pass(&both, LONG, true);
    pass(&both, LONG, false);
    assert_in_range(info_of(both.ends.a.connection).last_ticket, 8, 24);
    messengers_release(&both);
}

TEST(small_queues_need_no_receiver_not_ready)
{
    messengers both =
        messengers_open(OPTIONS(.max_message = 64, .recv_depth = 4, .rnr_retry = FV_OPTION_ZERO));

    for (size_t length = 0; length < 2000; length += 59)
        pass(&both, length, length % 2);
    pass(&both, EAGER + 1, true);
    messengers_release(&both);
}

TEST(parts_keep_their_boundaries)
{
    const size_t lengths[] = {3, 0, MIB + 5, 100, 70 * KIB, 0, 5000, 0};
    messengers both = messengers_open(NULL);
    fv_part parts[8];

    for (size_t i = 0; i < 8; i++)
        parts[i] = (fv_part){make_bytes(lengths[i], i), lengths[i], NULL};
    for (size_t count = 0; count <= 8; count++) {
        fv_transfer *send;

        assert_ok(fv_messenger_start_send(both.a, parts, count, &send));

        fv_multipart *message = deliver(send, start_recv(both.b, NULL, 0));

        assert_int_equal(message->count, count);
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(message->parts[i].length, lengths[i]);
            assert_int_equal((uintptr_t)message->parts[i].data % 16, 0);
            assert_true(has_bytes(message->parts[i].data, lengths[i], i));
        }
        fv_multipart_free(message);
    }
    for (size_t i = 0; i < 8; i++)
        free(parts[i].data);
    messengers_release(&both);
}

TEST(a_message_that_does_not_fit_stays_first_in_line)
{
    messengers both = messengers_open(NULL);
    fv_part parts[] = {{"ab", 2, NULL}, {"c", 1, NULL}};
    fv_multipart *message;
    char data[4];
    size_t length;

    assert_ok(send_message(both.a, "hello"));
    assert_ok(fv_messenger_send_multipart(both.a, parts, 2, LONG_WAIT));
    assert_fails(fv_messenger_recv_into(both.b, data, 4, &length, LONG_WAIT), EMSGSIZE,
                 "does not fit in 4");
    assert_int_equal(length, 5);
    expect_message(both.b, "hello");
    assert_fails(fv_messenger_recv(both.b, 0, &message, LONG_WAIT), EMSGSIZE, "has 2 parts");
    assert_ok(receive_any(both.b, 0));
    messengers_release(&both);
}

TEST(a_region_is_sent_from_where_it_is)
{
    messengers both = messengers_open(NULL);
    end *a = &both.ends.a;
    fv_part parts[] = {{a->memory, MEMORY, a->region}, {a->memory + 1, MEMORY - 1, a->region}};
    uint64_t before = registered_on(a->device);
    fv_transfer *send, *receive = start_recv(both.b, NULL, 0);

    assert_ok(fv_messenger_start_send(both.a, parts, 2, &send));
    while (goes_on(send), goes_on(receive))
        assert_int_equal(registered_on(a->device), before);

    fv_multipart *message = deliver(send, receive);

    assert_memory_equal(message->parts[1].data, a->memory + 1, MEMORY - 1);
    fv_multipart_free(message);
    parts[1].length++;
    assert_fails(fv_messenger_send_multipart(both.a, parts, 2, 0), ERANGE, "part 1");
    assert_fails(fv_messenger_send_multipart(both.b, parts, 1, 0), EINVAL, "another device");
    messengers_release(&both);
}

TEST(a_message_follows_the_writes_before_it)
{
    messengers both = messengers_open(NULL);
    pair *ends = &both.ends;

    assert_ok(fv_connection_write(ends->a.connection, ends->a.region, 0, MEMORY, &ends->b.remote, 0,
                                  0, 0));
    assert_ok(send_message(both.a, "landed"));
    expect_message(both.b, "landed");
    assert_memory_equal(ends->a.memory, ends->b.memory, MEMORY);
    messengers_release(&both);
}

/* The receiver's waiting send keeps it reading frames, so only the credit for bytes is left. */
TEST(credits_hold_a_sender_back)
{
    messengers both = messengers_open(NULL);
    uint8_t *data = make_bytes(EAGER, 1);
    fv_transfer *sends[5], *idle = start_recv(both.b, NULL, 0);

    for (int i = 0; i < 5; i++)
        sends[i] = start_send(both.a, data, EAGER);
    assert_ok(wait_beside(idle, sends[2]));

    fv_transfer *second = start_recv(both.b, NULL, 0);

    assert_ok(wait_beside(sends[2], second));
    assert_fails(fv_transfer_wait(second, SHORT_WAIT), ETIMEDOUT, "timed out");
    assert_fails(fv_transfer_wait(sends[3], SHORT_WAIT), ETIMEDOUT, "has not taken");
    fv_multipart_free(deliver(sends[0], idle));
    fv_multipart_free(deliver(sends[1], second));
    for (int i = 2; i < 5; i++)
        fv_multipart_free(deliver(sends[i], start_recv(both.b, NULL, 0)));
    free(data);
    messengers_release(&both);
}

TEST(the_peers_max_size_refuses_one_send_alone)
{
    messengers both = messengers_on(pair_by_dialling("127.0.0.1", NULL), MAX_SIZE(5));

    assert_ok(send_message(both.b, "greeted"));
    expect_message(both.a, "greeted");
    assert_fails(send_message(both.a, "longer"), EMSGSIZE, "max_size");
    assert_ok(send_message(both.a, "short"));
    expect_message(both.b, "short");
    messengers_release(&both);
}

TEST(sending_can_start_before_the_peer_has_a_messenger)
{
    messengers both = {.ends = pair_connected(NULL)};

    assert_ok(fv_messenger_create(both.ends.a.connection, NULL, &both.a));
    assert_ok(send_message(both.a, "early"));
    assert_fails(receive_any(both.a, 0), ETIMEDOUT, "both sides must");
    assert_ok(fv_messenger_create(both.ends.b.connection, NULL, &both.b));
    expect_message(both.b, "early");
    messengers_release(&both);
}

/* ---- Threads ---- */

#define ROUNDS 6

static const size_t round_sizes[ROUNDS] = {LONG, 8, 100 * KIB, 0, EAGER + 1, 5000};

typedef struct worker {
    fv_messenger *messenger;
    bool sends, receives;
    int good;
    pthread_t thread;
} worker;

static void *work(void *subject)
{
    worker *self = subject;

    for (int i = 0; i < ROUNDS; i++) {
        size_t size = round_sizes[i], length;
        uint8_t *data = make_bytes(size, self->sends ? size : 1);

        if (self->sends)
            self->good += !fv_messenger_send(self->messenger, data, size, LONG_WAIT);
        memset(data, 0, size);
        if (self->receives)
            self->good +=
                !fv_messenger_recv_into(self->messenger, data, size, &length, LONG_WAIT) &&
                length == size && has_bytes(data, size, size);
        free(data);
    }
    return NULL;
}

static void run_workers(worker *workers, int count)
{
    for (int i = 0; i < count; i++)
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < count; i++)
        assert_int_equal(workers[i].good, ROUNDS * (workers[i].sends + workers[i].receives));
}

TEST(both_sides_can_send_before_they_receive)
{
    messengers both = messengers_open(NULL);

    run_workers((worker[]){{.messenger = both.a, .sends = true, .receives = true},
                           {.messenger = both.b, .sends = true, .receives = true}},
                2);
    messengers_release(&both);
}

TEST(each_direction_can_have_its_own_thread)
{
    messengers both = messengers_open(NULL);

    run_workers((worker[]){{.messenger = both.a, .sends = true},
                           {.messenger = both.a, .receives = true},
                           {.messenger = both.b, .sends = true},
                           {.messenger = both.b, .receives = true}},
                4);
    messengers_release(&both);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_arrives_whole),
        cmocka_unit_test(a_long_message_is_written_and_not_cut_into_frames),
        cmocka_unit_test(small_queues_need_no_receiver_not_ready),
        cmocka_unit_test(parts_keep_their_boundaries),
        cmocka_unit_test(a_message_that_does_not_fit_stays_first_in_line),
        cmocka_unit_test(a_region_is_sent_from_where_it_is),
        cmocka_unit_test(a_message_follows_the_writes_before_it),
        cmocka_unit_test(credits_hold_a_sender_back),
        cmocka_unit_test(the_peers_max_size_refuses_one_send_alone),
        cmocka_unit_test(sending_can_start_before_the_peer_has_a_messenger),
        cmocka_unit_test(both_sides_can_send_before_they_receive),
        cmocka_unit_test(each_direction_can_have_its_own_thread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
