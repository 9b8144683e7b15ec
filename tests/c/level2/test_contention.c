/* A masked atomic that keeps losing the race for its word. The rival is the word's own processor,
 * whose atomics soft0's are atomic with. */
#include <pthread.h>
#include <stdatomic.h>

#include "pair.h"

#define LOW_HALF 0x80000000

typedef struct rival {
    _Atomic uint64_t *word;
    atomic_bool must_stop;
} rival;

static void *count_in_the_high_half(void *argument)
{
    rival *self = argument;

    while (!self->must_stop)
        *self->word += UINT64_C(1) << 32;
    return NULL;
}

static int add_one(pair *ends)
{
    return outcome(ends->a.connection,
                   fv_connection_masked_fetch_add(ends->a.connection, &ends->b.remote, 0, 1,
                                                  LOW_HALF, NULL, 0));
}

TEST(running_out_of_retries_fails_the_connection_and_adds_nothing)
{
    pair ends = pair_by_endpoints(OPTIONS(.masked_retries = 1));
    rival other = {.word = (void *)ends.b.memory};
    int64_t deadline = fvi_now() + LONG_WAIT;
    uint32_t added = 0;
    pthread_t thread;
    int result;

    assert_int_equal(pthread_create(&thread, NULL, count_in_the_high_half, &other), 0);
    while (!(result = add_one(&ends)) && fvi_now() < deadline)
        added++;
    other.must_stop = true;
    pthread_join(thread, NULL);

    assert_fails(result, EBUSY, "lost 2 races for its word");
    assert_mentions(fv_last_error(), "raise masked_retries");
    assert_int_equal((uint32_t)*other.word, added);
    assert_fails(send_text(ends.a.connection, "too late"), EBUSY, "lost 2 races");
    pair_release(&ends);
}

TEST(the_first_blind_guess_is_no_lost_race)
{
    pair ends = pair_by_endpoints(OPTIONS(.masked_retries = FV_OPTION_ZERO));

    ends.b.memory[0] = 41;
    assert_ok(add_one(&ends));
    assert_int_equal(ends.b.memory[0], 42);
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_out_of_retries_fails_the_connection_and_adds_nothing),
        cmocka_unit_test(the_first_blind_guess_is_no_lost_race),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
