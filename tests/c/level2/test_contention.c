/* A masked atomic that keeps losing the race for its word. The rival changes the word just before
 * each attempt is posted, so it wins whatever the scheduler does. */
#include <stdatomic.h>

#include "pair.h"

#define LOW_HALF 0x80000000

static struct {
    _Atomic uint64_t *word;
    _Atomic int turns; /* that it has left */
} rival;

/* The linker sends the library's calls here. */
int __real_fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad);

int __wrap_fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad)
{
    if (wr->opcode == FV_WR_ATOMIC_CMP_AND_SWP && rival.turns) {
        rival.turns--;
        *rival.word += UINT64_C(1) << 32;
    }
    return __real_fv_post_send(qp, wr, bad);
}

static pair pair_with_a_rival(uint32_t masked_retries, int turns)
{
    pair ends = pair_by_endpoints(OPTIONS(.masked_retries = masked_retries));

    rival.word = (void *)ends.b.memory;
    rival.turns = turns;
    return ends;
}

static int add_one(pair *ends)
{
    return outcome(ends->a.connection,
                   fv_connection_masked_fetch_add(ends->a.connection, &ends->b.remote, 0, 1,
                                                  LOW_HALF, NULL, 0));
}

TEST(running_out_of_retries_fails_the_connection_and_adds_nothing)
{
    pair ends = pair_with_a_rival(1, 3);

    assert_fails(add_one(&ends), EBUSY, "lost 2 races for its word");
    assert_mentions(fv_last_error(), "raise masked_retries");
    assert_int_equal(*rival.word, UINT64_C(3) << 32);
    assert_fails(send_text(ends.a.connection, "too late"), EBUSY, "lost 2 races");
    pair_release(&ends);
}

TEST(the_last_retry_adds_once)
{
    pair ends = pair_with_a_rival(1, 2);

    assert_ok(add_one(&ends));
    assert_int_equal(*rival.word, UINT64_C(2) << 32 | 1);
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
        cmocka_unit_test(the_last_retry_adds_once),
        cmocka_unit_test(the_first_blind_guess_is_no_lost_race),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
