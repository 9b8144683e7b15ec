/* Many threads on one connection. */
#include <pthread.h>
#include <stdatomic.h>

#include "pair.h"

enum { WORKERS = 4, MOST = 1 << 16 };

typedef struct crew {
    pair ends;
    atomic_uint done;
    atomic_uchar seen[MOST];
    atomic_int surprise; /* the first result that no thread should have had */
} crew;

static void *note(crew *self, int64_t result)
{
    if (result != -EBADF)
        atomic_store(&self->surprise, (int)result);
    return NULL;
}

/* Each success gets its own old value from the counter, so none can be delivered twice. */
static void *count(void *argument)
{
    crew *self = argument;
    fv_connection *connection = self->ends.a.connection;

    for (;;) {
        uint64_t old = 0;
        int64_t result = fv_connection_fetch_add(connection, &self->ends.b.remote, 0, 1, &old, 0);

        if (result > 0)
            result = fv_connection_wait(connection, (uint64_t)result, LONG_WAIT);
        if (result)
            return note(self, result);
        if (old < MOST && atomic_fetch_add(&self->seen[old], 1))
            return note(self, 1);
        atomic_fetch_add(&self->done, 1);
    }
}

static void *receive(void *argument)
{
    crew *self = argument;
    fv_message message;

    for (;;) {
        uint32_t number;
        int result = fv_connection_recv(self->ends.a.connection, &message, &number, sizeof(number),
                                        FV_FOREVER);

        if (result)
            return note(self, result);
        atomic_fetch_add(&self->seen[number], 1);
        atomic_fetch_add(&self->done, 1);
    }
}

static void *write_until_closed(void *argument)
{
    crew *self = argument;
    const end *a = &self->ends.a;

    for (;;) {
        int64_t result =
            fv_connection_write(a->connection, a->region, 0, 512, &self->ends.b.remote, 0, 0, 0);

        if (result > 0)
            result = fv_connection_wait(a->connection, (uint64_t)result, LONG_WAIT);
        if (result)
            return note(self, result);
        atomic_fetch_add(&self->done, 1);
        nap();
    }
}

static void run(void *(*work)(void *), void (*meanwhile)(crew *),
                const fv_connection_options *options)
{
    crew *self = calloc(1, sizeof(*self));
    pthread_t threads[WORKERS];

    self->ends = pair_by_dialling("127.0.0.1", options);
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, self), 0);
    meanwhile(self);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(self->surprise, 0);
    pair_release(&self->ends);
    free(self);
}

static void close_connection(crew *self)
{
    assert_soon(self->done > 100);
    assert_ok(fv_connection_close(self->ends.a.connection, LONG_WAIT));
}

static void abort_connection(crew *self)
{
    assert_soon(self->done > 100);
    fv_connection_abort(self->ends.a.connection);
}

static void close_device(crew *self)
{
    assert_soon(self->done > 100);
    fv_device_close(self->ends.a.device);
}

static void close_region(crew *self)
{
    assert_soon(self->done > 100);
    assert_soon(fv_region_close(self->ends.a.region) == 0);
}

static void send_each_once(crew *self)
{
    enum { MESSAGES = 500 };

    for (uint32_t i = 0; i < MESSAGES; i++) {
        assert_ok(fv_connection_send_bytes(self->ends.b.connection, &i, sizeof(i), 0, 0));
        /* Now and then all fall asleep, and must be woken. */
        if (i % 10 == 0)
            assert_soon(self->done > i);
    }
    assert_soon(self->done == MESSAGES);
    for (uint32_t i = 0; i < MESSAGES; i++)
        assert_int_equal(self->seen[i], 1);
    assert_ok(fv_connection_close(self->ends.a.connection, LONG_WAIT));
}

TEST(four_threads_work_while_a_fifth_ends_it)
{
    void (*endings[])(crew *) = {close_connection, abort_connection, close_device};

    for (int round = 0; round < 12; round++)
        run(device_has(FV_FEATURE_ATOMICS) ? count : write_until_closed, endings[round % 3],
            OPTIONS(.spin_ns = round % 2));
}

TEST(each_message_reaches_one_receiver)
{
    run(receive, send_each_once, OPTIONS(.spin_ns = 1));
}

TEST(a_region_closes_between_other_threads_posts)
{
    run(write_until_closed, close_region, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(four_threads_work_while_a_fifth_ends_it),
        cmocka_unit_test(each_message_reaches_one_receiver),
        cmocka_unit_test(a_region_closes_between_other_threads_posts),
    };

    return run_tests_needing(0, tests);
}
