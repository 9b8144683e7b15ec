/* In a group, one peer's stall, flood or silence harms no other. */
#include "job.h"
#include "raw.h"

enum { LONG_MESSAGE = 1 << 20 };

static uint8_t data[LONG_MESSAGE], received[LONG_MESSAGE];

static int64_t send_numbered(fv_connection *connection, uint32_t number, size_t length)
{
    memcpy(data, &number, sizeof(number));
    return fv_connection_send_bytes(connection, data, length, 0, 0);
}

static void expect_numbered(fv_connection *connection, uint32_t number, size_t length)
{
    fv_message message;

    memcpy(data, &number, sizeof(number));
    assert_ok(fv_connection_recv(connection, &message, received, sizeof(received), LONG_WAIT));
    assert_int_equal(message.length, length);
    assert_true(memcmp(received, data, length) == 0);
}

static int set_up(void **state)
{
    (void)state;
    fill_pattern(data, sizeof(data));
    return 0;
}

/* There are two buffers, and rank 0 makes no call until all have sent. */
TEST(messages_can_be_gathered_in_any_order)
{
    for (size_t length = 8; length <= LONG_MESSAGE; length <<= 17) {
        job ranks;

        job_open(&ranks, 6);
        job_start(&ranks, 0, OPTIONS(.max_message = LONG_MESSAGE));
        for (uint32_t rank = ranks.size; --rank;)
            assert_done(between(&ranks, rank, 0),
                        send_numbered(between(&ranks, rank, 0), rank, length));
        for (uint32_t rank = 1; rank < ranks.size; rank++)
            expect_numbered(between(&ranks, 0, rank), rank, length);
        job_release(&ranks);
    }
}

/* Rank `flooder` sends to rank 0, which does not read. */
static void flood(uint32_t flooder)
{
    enum { LENGTH = 4000, WINDOW = 1 << 20, FIT = WINDOW / (LENGTH + 128) + 1, SENT = 3 * FIT };
    job ranks;

    job_open(&ranks, 3);
    job_start(&ranks, 0, OPTIONS(.recv_depth = 8));

    fv_connection *sender = between(&ranks, flooder, 0), *reader = between(&ranks, 0, flooder);

    for (uint32_t i = 0; i < SENT; i++)
        assert_ok(send_numbered(sender, i, LENGTH));
    assert_done(sender, FIT);
    assert_fails(fv_connection_wait(sender, FIT + 1, SHORT_WAIT), ETIMEDOUT, "calls recv");
    assert_int_equal(info_of(reader).messages, FIT);
    assert_done(between(&ranks, 2, 0), send_text(between(&ranks, 2, 0), "through"));
    expect_text(between(&ranks, 0, 2), "through");
    for (uint32_t i = 0; i < SENT; i++)
        expect_numbered(reader, i, LENGTH);
    job_release(&ranks);
}

TEST(a_rank_that_floods_is_stalled_alone)
{
    flood(1);
}

TEST(so_is_one_that_floods_itself)
{
    flood(0);
}

TEST(a_rank_that_keeps_to_no_window_is_held_to_the_cap)
{
    enum { LENGTH = 4000, DEPTH = 8, CAP = ((1 << 20) + 4096 + 128) / (LENGTH + 128) };
    fv_connection *sender;
    uint8_t greeting[96];
    job ranks;

    job_open(&ranks, 2);
    for (uint32_t rank = 0; rank < 2; rank++)
        assert_ok(fv_group_create(ranks.devices[rank], rank, 2,
                                  &(fv_group_options){sizeof(fv_group_options), "127.0.0.1",
                                                      OPTIONS(.recv_depth = DEPTH), 0, 0, 0},
                                  &ranks.groups[rank]));
    for (uint32_t rank = 0; rank < 2; rank++)
        assert_ok(
            fv_group_address(ranks.groups[rank], ranks.addresses[rank], FV_GROUP_ADDRESS_SIZE));
    assert_ok(join(&ranks, 0));
    assert_ok(fv_connection_create(ranks.devices[1], NULL, &sender));
    write_greeting(sender, 0, greeting);
    greeting[7] = 1;
    memcpy(greeting + 8, ranks.addresses[0] + 16, 16);
    fvi_frame_seal(&greeting_frame, greeting);

    int fd = shake_hands_raw(sender, (uint16_t)fvi_get_be(ranks.addresses[0] + 48, 2), greeting);

    for (uint32_t i = 0; i < 2 * CAP; i++)
        assert_ok(send_numbered(sender, i, LENGTH));
    assert_done(sender, CAP + DEPTH);
    assert_int_equal(fv_connection_wait(sender, CAP + DEPTH + 1, SHORT_WAIT), -ETIMEDOUT);
    for (uint32_t i = 0; i < 2 * CAP; i++)
        expect_numbered(between(&ranks, 0, 1), i, LENGTH);
    close(fd);
    fv_connection_release(sender);
    job_release(&ranks);
}

/* The pool has two buffers, and each stalled rank holds one or has got its own. */
TEST(stalled_ranks_do_not_keep_the_send_buffers_from_the_others)
{
    fv_remote_region remote;
    fv_region *word;
    uint64_t old = 1;
    job ranks;

    job_open(&ranks, 5);
    job_start(&ranks, FV_GROUP_PRIVATE_RECVS,
              OPTIONS(.max_message = LONG_MESSAGE, .recv_depth = 1));
    for (uint32_t rank = 1; rank < 4; rank++) {
        assert_done(between(&ranks, 0, rank), send_numbered(between(&ranks, 0, rank), 0, 1000));
        assert_ok(send_numbered(between(&ranks, 0, rank), 1, 1000));
    }

    fv_connection *healthy = between(&ranks, 0, 4);

    for (uint32_t length = 1024; length <= LONG_MESSAGE; length *= 32) {
        assert_done(healthy, send_numbered(healthy, length, length));
        expect_numbered(between(&ranks, 4, 0), length, length);
    }
    assert_ok(fv_region_alloc(ranks.devices[4], LONG_MESSAGE, ALL_REMOTE, &word));
    assert_ok(fv_region_remote(word, &remote));
    assert_done(healthy, fv_connection_fetch_add(healthy, &remote, 0, 1, &old, 0));
    assert_int_equal(old, 0);
    assert_done(healthy, fv_connection_write_bytes(healthy, data, sizeof(data), &remote, 0, 0, 0));
    assert_true(memcmp(fv_region_data(word), data, sizeof(data)) == 0);
    for (uint32_t i = 0; i < 6; i++)
        expect_numbered(between(&ranks, 1 + i / 2, 0), i % 2, 1000);
    assert_ok(fv_region_release(word));
    job_release(&ranks);
}

TEST(long_sends_keep_their_order_through_the_backlog)
{
    static const size_t lengths[] = {LONG_MESSAGE, 8, LONG_MESSAGE - 1, 300000, 5000};
    job ranks;

    job_open(&ranks, 2);
    job_start(&ranks, 0, OPTIONS(.max_message = LONG_MESSAGE));
    assert_ok(fv_group_connect_all(ranks.groups[0], LONG_WAIT));
    for (uint32_t i = 0; i < 15; i++)
        assert_ok(send_numbered(between(&ranks, 0, 1), i, lengths[i % 5]));
    for (uint32_t i = 0; i < 15; i++)
        expect_numbered(between(&ranks, 1, 0), i, lengths[i % 5]);
    job_release(&ranks);
}

TEST(only_the_ranks_that_have_changed_are_listed)
{
    uint32_t changed[RANKS];
    job ranks;

    job_open(&ranks, RANKS);
    job_start(&ranks, 0, NULL);
    assert_ok(fv_group_connect_all(ranks.groups[0], LONG_WAIT));
    assert_int_equal(fv_group_changed(ranks.groups[0], changed, RANKS), RANKS - 1);
    assert_int_equal(fv_group_changed(ranks.groups[0], changed, RANKS), 0);
    assert_done(between(&ranks, 2, 0), send_text(between(&ranks, 2, 0), "news"));
    assert_soon(!fv_group_arm(ranks.groups[0]) && fv_group_changed(ranks.groups[0], changed, 1));
    assert_int_equal(changed[0], 2);
    assert_int_equal(fv_group_changed(ranks.groups[0], changed, RANKS), 0);
    job_release(&ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_can_be_gathered_in_any_order),
        cmocka_unit_test(a_rank_that_floods_is_stalled_alone),
        cmocka_unit_test(so_is_one_that_floods_itself),
        cmocka_unit_test(a_rank_that_keeps_to_no_window_is_held_to_the_cap),
        cmocka_unit_test(stalled_ranks_do_not_keep_the_send_buffers_from_the_others),
        cmocka_unit_test(long_sends_keep_their_order_through_the_backlog),
        cmocka_unit_test(only_the_ranks_that_have_changed_are_listed),
    };

    return device_has(FV_FEATURE_ENDPOINTS) ? cmocka_run_group_tests(tests, set_up, NULL) : 0;
}
