/* The lock of the busy paths, with more threads than cores. */
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/lock.h"
#include "check.h"

enum { THREADS = 8, TURNS = 20000, TURNS_PER_NAP = 2000 };

static fvi_lock lock;
static long count; /* under the lock */

/* A holder that naps sends the others to sleep too. */
static void *count_in_turns(void *gives_way)
{
    for (int turn = 0; turn < TURNS; turn++) {
        if (gives_way)
            fvi_lock_give_way(&lock);
        fvi_lock_take(&lock);

        long before = count;

        if (turn % TURNS_PER_NAP == 0)
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        count = before + 1;
        fvi_lock_release(&lock);
    }
    return NULL;
}

static void one_thread_holds_it_at_a_time(void **state)
{
    pthread_t threads[THREADS];

    (void)state;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_in_turns, i % 2 ? &lock : NULL),
                         0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(count, THREADS * TURNS);
}

static void neither_a_held_lock_nor_an_abandoned_one_is_given(void **state)
{
    fvi_lock own = {0};

    (void)state;
    assert_true(fvi_lock_try(&own));
    assert_false(fvi_lock_try(&own));
    fvi_lock_release(&own);
    assert_true(fvi_lock_take(&own));
    own.abandoned = true;
    assert_false(fvi_lock_take(&own));
}

/* The lock's own sleep has a timeout, which would hide a lost wake-up. This one outlasts the test.
 */
static void *sleep_on_the_lock(void *argument)
{
    fvi_lock *own = argument;
    struct timespec deadline = {.tv_sec = 20};

    return (void *)syscall(SYS_futex, &own->has_sleepers, FUTEX_WAIT_PRIVATE, 1, &deadline);
}

/* Moving sleepers to where they already are counts them, and wakes none. */
static long count_sleepers(fvi_lock *own)
{
    return syscall(SYS_futex, &own->has_sleepers, FUTEX_REQUEUE_PRIVATE, 0, 1L, &own->has_sleepers);
}

static void a_release_wakes_a_sleeper(void **state)
{
    static fvi_lock own = {.held = 1, .has_sleepers = 1};
    time_t start = time(NULL);
    pthread_t thread;
    void *result;

    (void)state;
    assert_int_equal(pthread_create(&thread, NULL, sleep_on_the_lock, &own), 0);
    for (; count_sleepers(&own) != 1; sched_yield())
        assert_true(time(NULL) - start < 20);
    fvi_lock_release(&own);
    assert_int_equal(count_sleepers(&own), 0);
    pthread_join(thread, &result);
    assert_null(result);
    assert_int_equal(own.has_sleepers, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_holds_it_at_a_time),
        cmocka_unit_test(a_release_wakes_a_sleeper),
        cmocka_unit_test(neither_a_held_lock_nor_an_abandoned_one_is_given),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
