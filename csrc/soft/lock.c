#include "soft/lock.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    SPINS = 200,
    /* <linux/futex.h> is a kernel header, which a bare C toolchain may lack. */
    WAIT_PRIVATE = 128,
    WAKE_PRIVATE = 129,
};

/* The release has no fence, so it can miss a thread that is just falling asleep. */
#define LONGEST_SLEEP FVI_MILLISECOND

static bool try_take(soft_lock *lock)
{
    return !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
           !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

static void sleep_while_held(soft_lock *lock)
{
    struct timespec timeout = fvi_timespec(LONGEST_SLEEP);
    int saved = errno;

    atomic_store(&lock->has_sleepers, 1);
    syscall(SYS_futex, &lock->held, WAIT_PRIVATE, 1, &timeout, NULL, 0);
    /* Its waking cleared this, and others may still sleep. */
    atomic_store(&lock->has_sleepers, 1);
    errno = saved;
}

/* Only a thread that spins is given way to. One that sleeps may not get a core for a long time. */
static bool spin_for(soft_lock *lock)
{
    bool taken;

    atomic_fetch_add(&lock->spinners, 1);
    for (int spin = 0; !(taken = try_take(lock)) && spin < SPINS; spin++)
        fvi_relax();
    atomic_fetch_sub(&lock->spinners, 1);
    return taken;
}

bool fvi_soft_lock_wait(soft_lock *lock)
{
    if (lock->abandoned)
        return false;
    for (int spin = 0; spin < SPINS && atomic_load(&lock->spinners); spin++)
        fvi_relax();
    while (!spin_for(lock))
        sleep_while_held(lock);
    return true;
}

void fvi_soft_lock_wake(soft_lock *lock)
{
    if (atomic_exchange(&lock->has_sleepers, 0))
        syscall(SYS_futex, &lock->held, WAKE_PRIVATE, 1, NULL, NULL, 0);
}
