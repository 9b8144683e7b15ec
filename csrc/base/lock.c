#include "base/lock.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    SHORTEST_PAUSE = 4, /* in turns of fvi_relax() */
    LONGEST_PAUSE = 128,
    /* <linux/futex.h> is a kernel header, which a bare C toolchain may lack. */
    WAIT_PRIVATE = 128,
    WAKE_PRIVATE = 129,
};

/* The release has no fence, so it can miss a thread that asks to be woken just then. That thread
 * spins once more before it sleeps, by when the release shows in practice; this is for the rest. */
#define LONGEST_SLEEP FVI_MILLISECOND

/* Returns at once if a release has answered the request meanwhile. */
static void sleep_until_woken(fvi_lock *lock)
{
    struct timespec timeout = fvi_timespec(LONGEST_SLEEP);
    int saved = errno;

    syscall(SYS_futex, &lock->has_sleepers, WAIT_PRIVATE, 1, &timeout, NULL, 0);
    errno = saved;
}

/* It looks less and less often, since each look takes the lock's cache line from a busy holder.
 *
 * Only a thread that spins is given way to: one that sleeps may not get a core for a long time. Nor
 * may one that was preempted here, so anyone clears `wanted`, and those still spinning set it
 * again. */
static bool spin_for(fvi_lock *lock)
{
    bool taken = false;

    for (int pause = SHORTEST_PAUSE; !taken && pause <= LONGEST_PAUSE; pause *= 2) {
        atomic_store_explicit(&lock->wanted, 1, memory_order_relaxed);
        for (int spin = 0; spin < pause; spin++)
            fvi_relax();
        taken = !atomic_load_explicit(&lock->held, memory_order_relaxed) && fvi_lock_try(lock);
    }
    atomic_store_explicit(&lock->wanted, 0, memory_order_relaxed);
    return taken;
}

void fvi_lock_await_taker(fvi_lock *lock)
{
    for (int spin = 0; spin < 2 * LONGEST_PAUSE && atomic_load(&lock->wanted); spin++)
        fvi_relax();
    atomic_store_explicit(&lock->wanted, 0, memory_order_relaxed);
}

bool fvi_lock_wait(fvi_lock *lock)
{
    if (lock->abandoned)
        return false;
    if (spin_for(lock))
        return true;
    for (;;) {
        /* Also after waking: that cleared it, and others may still sleep. */
        atomic_store(&lock->has_sleepers, 1);
        if (spin_for(lock))
            return true;
        sleep_until_woken(lock);
    }
}

void fvi_lock_wake(fvi_lock *lock)
{
    if (atomic_exchange(&lock->has_sleepers, 0))
        syscall(SYS_futex, &lock->has_sleepers, WAKE_PRIVATE, 1, NULL, NULL, 0);
}
