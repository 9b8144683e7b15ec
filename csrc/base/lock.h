/* The lock of the busy paths. Unlike a pthread mutex, releasing it needs no atomic instruction,
 * which would stall until the stores before it had won their cache lines. All zero is free.
 *
 * A release reads the lock after giving it up, so having taken it does not make it safe to free. */
#ifndef FVI_BASE_LOCK_H
#define FVI_BASE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

typedef struct fvi_lock {
    _Atomic uint32_t held;
    _Atomic uint32_t wanted;       /* a hint: some thread is spinning for it */
    _Atomic uint32_t has_sleepers; /* that nobody has set out to wake */
    bool abandoned;                /* held for good: this is a forked child's copy */
} fvi_lock;

FVI_COLD void fvi_lock_await_taker(fvi_lock *lock);
FVI_COLD bool fvi_lock_wait(fvi_lock *lock);
FVI_COLD void fvi_lock_wake(fvi_lock *lock);

/* Lets a thread that is spinning for the lock go first. Whoever polls in a tight loop calls this
 * before taking it. Others do not: taking turns moves all that the lock guards from core to core.
 */
static inline void fvi_lock_give_way(fvi_lock *lock)
{
    if (FVI_UNLIKELY(atomic_load_explicit(&lock->wanted, memory_order_relaxed)))
        fvi_lock_await_taker(lock);
}

static inline bool fvi_lock_try(fvi_lock *lock)
{
    return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

/* False if the lock is abandoned. */
static inline bool fvi_lock_take(fvi_lock *lock)
{
    return FVI_LIKELY(fvi_lock_try(lock)) || fvi_lock_wait(lock);
}

static inline void fvi_lock_release(fvi_lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (FVI_UNLIKELY(atomic_load_explicit(&lock->has_sleepers, memory_order_relaxed)))
        fvi_lock_wake(lock);
}

#endif
