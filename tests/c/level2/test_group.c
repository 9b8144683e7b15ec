/* Groups, with every rank in this process and on a device of its own. */
#include "job.h"

#include "connection/connection.h"

/* More than the receive buffers hold, and each too long to go inline. */
static void all_to_all(uint32_t flags)
{
    enum { ROUNDS = 20, WORDS = 100 };
    job ranks;

    job_open(&ranks, RANKS);
    job_start(&ranks, flags, OPTIONS(.recv_depth = 8));
    assert_int_equal(group_info(&ranks, 0).shared_recvs, !flags);
    for (uint32_t round = 0; round < ROUNDS; round++)
        for (uint32_t way = 0; way < RANKS * RANKS; way++) {
            uint32_t words[WORDS] = {round, [WORDS - 1] = way};

            assert_ok(fv_connection_send_bytes(between(&ranks, way / RANKS, way % RANKS), words,
                                               sizeof(words), 0, 0));
        }
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        uint32_t words[WORDS], next_round[RANKS] = {0};
        fv_message message;

        for (int i = 0; i < ROUNDS * RANKS; i++) {
            assert_ok(fv_group_recv(ranks.groups[rank], &message, words, sizeof(words), LONG_WAIT));
            assert_int_equal(words[WORDS - 1], message.rank * RANKS + rank);
            assert_int_equal(words[0], next_round[message.rank]++);
        }
    }
    for (uint32_t rank = 0; rank < RANKS; rank++)
        assert_ok(fv_group_close(ranks.groups[rank], LONG_WAIT));
    job_release(&ranks);
}

TEST(all_to_all_with_shared_receives)
{
    all_to_all(0);
}

TEST(all_to_all_with_private_receives)
{
    all_to_all(FV_GROUP_PRIVATE_RECVS);
}

TEST(ranks_connect_on_first_use_or_all_at_once)
{
    job ranks;

    job_open(&ranks, RANKS);
    job_create(&ranks, 0, NULL);
    assert_ok(join(&ranks, 3));
    /* Rank 1 has not even joined. */
    assert_done(between(&ranks, 3, 1), send_text(between(&ranks, 3, 1), "early"));
    assert_int_equal(group_info(&ranks, 3).connected, 1);
    assert_int_equal(group_info(&ranks, 0).connected, 0);
    assert_ok(join(&ranks, 1));
    assert_int_equal(expect_text(between(&ranks, 1, 3), "early").rank, 3);
    assert_ok(fv_group_connect_all(ranks.groups[1], LONG_WAIT));
    assert_int_equal(group_info(&ranks, 1).connected, RANKS - 1);
    job_release(&ranks);
}

/* Neither side can make its queue pair until both have begun to dial, so the calls truly cross. */
TEST(simultaneous_first_use_gives_one_connection)
{
    job ranks;

    job_open(&ranks, 2);
    for (int round = 0; round < 1000; round++) {
        job_start(&ranks, 0, OPTIONS(.send_depth = 2, .recv_depth = 2, .max_message = 8));

        fv_connection *ends[] = {between(&ranks, 0, 1), between(&ranks, 1, 0)};

        if (round % 2) {
            for (int i = 0; i < 2; i++)
                pthread_mutex_lock(&ends[i]->qp_lock);
            for (int i = 0; i < 2; i++)
                assert_fails(fv_connection_wait_connected(ends[i], 0), ETIMEDOUT, "connecting");
            for (int i = 0; i < 2; i++)
                pthread_mutex_unlock(&ends[i]->qp_lock);
        }
        assert_ok(send_text(ends[round / 2 % 2], "one"));
        assert_ok(send_text(ends[!(round / 2 % 2)], "one"));
        for (int i = 0; i < 2; i++) {
            expect_text(ends[i], "one");
            assert_ok(fv_connection_drain(ends[i], LONG_WAIT));
        }
        assert_int_equal(info_of(ends[0]).remote.qp_num, info_of(ends[1]).local.qp_num);
        assert_int_equal(info_of(ends[1]).remote.qp_num, info_of(ends[0]).local.qp_num);
    }
    job_release(&ranks);
}

TEST(a_dead_rank_fails_only_its_own_connections)
{
    job ranks;
    fv_message message;

    job_open(&ranks, RANKS);
    job_start(&ranks, 0, NULL);
    assert_done(between(&ranks, 2, 0), send_text(between(&ranks, 2, 0), "last words"));
    fv_group_abort(ranks.groups[2]);
    expect_text(between(&ranks, 0, 2), "last words");
    assert_fails(receive_nothing(between(&ranks, 0, 2), LONG_WAIT), ECONNRESET, "rank 2");
    assert_fails(fv_group_recv(ranks.groups[0], &message, NULL, 0, 0), ECONNRESET, "rank 2");
    assert_int_equal(message.kind, FV_MESSAGE_ENDED);
    assert_int_equal(message.rank, 2);
    assert_fails(fv_group_recv(ranks.groups[0], &message, NULL, 0, 0), ETIMEDOUT, "rank 2");
    assert_fails(fv_group_connect_all(ranks.groups[1], LONG_WAIT), ECONNREFUSED, "rank 2");
    assert_int_equal(group_info(&ranks, 1).connected, 2);
    assert_int_equal(group_info(&ranks, 1).failed, 1);
    assert_ok(send_text(between(&ranks, 1, 0), "alive"));
    expect_text(between(&ranks, 0, 1), "alive");
    job_release(&ranks);
}

TEST(a_wrong_token_opens_nothing)
{
    job ranks;
    fv_group_options options = {.size = sizeof(options)};
    uint8_t *address = ranks.addresses[1];

    job_open(&ranks, 2);
    job_create(&ranks, 0, NULL);
    /* Another run's rank 1 takes over the port. */
    options.port = (uint32_t)(address[48] << 8 | address[49]);
    fv_group_release(ranks.groups[1]);
    assert_ok(fv_group_create(ranks.devices[1], 1, 2, &options, &ranks.groups[1]));
    assert_fails(join(&ranks, 1), EINVAL, "earlier run");
    assert_ok(join(&ranks, 0));
    assert_fails(fv_group_connect_all(ranks.groups[0], LONG_WAIT), ECONNREFUSED,
                 "the token is wrong");
    assert_int_equal(group_info(&ranks, 1).connected + group_info(&ranks, 1).failed, 0);
    job_release(&ranks);
}

TEST(a_bad_list_of_addresses_is_refused_and_can_be_corrected)
{
    job ranks, swapped;
    fv_connection *connection;
    fv_group *group;

    job_open(&ranks, 2);
    job_create(&ranks, 0, NULL);
    assert_fails(fv_group_create(ranks.devices[0], 2, 2, NULL, &group), EINVAL, "no rank 2");
    assert_fails(
        fv_group_create(ranks.devices[0], 0, 2,
                        &(fv_group_options){.size = sizeof(fv_group_options), .host = "0.0.0.0"},
                        &group),
        EINVAL, "wildcard");
    assert_fails(fv_group_connection(ranks.groups[0], 1, &connection), ENOTCONN, "not joined");
    assert_fails(fv_group_join(ranks.groups[0], ranks.addresses, 127), EINVAL, "127 bytes");
    swapped = ranks;
    memcpy(swapped.addresses[0], ranks.addresses[1], FV_GROUP_ADDRESS_SIZE);
    assert_fails(join(&swapped, 0), EINVAL, "order of rank");
    for (int bit = 0; bit < 8 * FV_GROUP_ADDRESS_SIZE; bit++) {
        swapped = ranks;
        swapped.addresses[1][bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_fails(join(&swapped, 0), EBADMSG, "address 1");
    }
    assert_ok(join(&ranks, 0));
    assert_fails(fv_group_connection(ranks.groups[0], 2, &connection), ERANGE, "no rank 2");
    job_release(&ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_to_all_with_shared_receives),
        cmocka_unit_test(all_to_all_with_private_receives),
        cmocka_unit_test(ranks_connect_on_first_use_or_all_at_once),
        cmocka_unit_test(simultaneous_first_use_gives_one_connection),
        cmocka_unit_test(a_dead_rank_fails_only_its_own_connections),
        cmocka_unit_test(a_wrong_token_opens_nothing),
        cmocka_unit_test(a_bad_list_of_addresses_is_refused_and_can_be_corrected),
    };

    return run_tests_needing(FV_FEATURE_ENDPOINTS, tests);
}
