/* Atomics, plain and masked. */
#include <pthread.h>

#include "pair.h"

TEST(atomics_give_the_earlier_value_in_order)
{
    pair ends = pair_connected(NULL);
    fv_connection *connection = ends.a.connection;
    uint64_t *word = (uint64_t *)(void *)ends.b.memory + 1, old[4];

    *word = 40;
    assert_ok(fv_connection_fetch_add(connection, &ends.b.remote, 8, 2, &old[0], 0));
    assert_ok(fv_connection_compare_swap(connection, &ends.b.remote, 8, 40, 1, &old[1], 0));
    assert_ok(fv_connection_masked_fetch_add(connection, &ends.b.remote, 8, 6, 0x8, &old[2], 0));
    assert_done(connection,
                fv_connection_compare_swap(connection, &ends.b.remote, 8, 32, 7, &old[3], 0));
    assert_memory_equal(old, ((uint64_t[]){40, 42, 42, 32}), sizeof(old));
    assert_int_equal(*word, 7);
    pair_release(&ends);
}

TEST(a_send_that_is_retried_between_two_atomics_finishes)
{
    pair ends = pair_connected(OPTIONS(.recv_depth = 1));
    fv_connection *connection = ends.a.connection;
    uint64_t old;

    /* The stalled second send keeps the first atomic unfinished, so the third is fenced. */
    assert_done(connection, send_text(connection, "fills"));
    assert_ok(send_text(connection, "stalls"));

    int64_t first = fv_connection_fetch_add(connection, &ends.b.remote, 0, 1, NULL, 0);

    assert_ok(send_text(connection, "is retried"));
    assert_ok(fv_connection_fetch_add(connection, &ends.b.remote, 0, 1, &old, 0));
    expect_text(ends.b.connection, "fills");
    assert_done(connection, first);
    assert_fails(fv_connection_drain(connection, 4 * SHORT_WAIT), ETIMEDOUT, "send");
    expect_text(ends.b.connection, "stalls");
    assert_ok(fv_connection_drain(connection, LONG_WAIT));
    assert_int_equal(old, 1);
    pair_release(&ends);
}

enum { CLIENTS = 3, ADDS = 300 };

typedef struct client {
    pthread_t thread;
    fv_connection *connection, *served;
    fv_remote_region word;
    uint64_t add;
    int result;
} client;

/* Three fields of 8 bits, which wrap, and a count in the rest. */
static void *contend(void *argument)
{
    client *self = argument;

    for (int i = 0; i < ADDS; i++)
        fv_connection_masked_fetch_add(self->connection, &self->word, 0, self->add, 0x808080, NULL,
                                       0);
    self->result = fv_connection_drain(self->connection, LONG_WAIT);
    return NULL;
}

TEST(three_clients_lose_no_update)
{
    pair ends = pair_open();
    client clients[CLIENTS];

    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.word = ends.b.remote, .add = 1 << 24 | 1 << 8 * i};
        assert_ok(fv_connection_create(ends.a.device, NULL, &clients[i].connection));
        assert_ok(fv_connection_create(ends.b.device, NULL, &clients[i].served));
        connect_both(clients[i].connection, clients[i].served);
    }
    for (int i = 0; i < CLIENTS; i++)
        assert_int_equal(pthread_create(&clients[i].thread, NULL, contend, &clients[i]), 0);
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
        assert_ok(clients[i].result);
        fv_connection_release(clients[i].connection);
        fv_connection_release(clients[i].served);
    }

    uint64_t expected = (uint64_t)CLIENTS * ADDS << 24 | (uint64_t)ADDS % 256 * 0x010101;

    assert_memory_equal(ends.b.memory, &expected, sizeof(expected));
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(atomics_give_the_earlier_value_in_order),
        cmocka_unit_test(a_send_that_is_retried_between_two_atomics_finishes),
        cmocka_unit_test(three_clients_lose_no_update),
    };

    return run_tests_needing(FV_FEATURE_ATOMICS, tests);
}
