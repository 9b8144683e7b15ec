/* The device's lock. Unlike a pthread mutex, releasing it needs no atomic instruction, which would
 * stall until the stores to shared memory before it had won their cache lines. */
#ifndef FVI_SOFT_LOCK_H
#define FVI_SOFT_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

/* For the busy path, and for keeping the rest off it. */
#define SOFT_INLINE inline __attribute__((always_inline))
#define SOFT_ASIDE  __attribute__((noinline))

typedef struct soft_lock {
    _Atomic uint32_t held;
    _Atomic uint32_t spinners;
    _Atomic uint32_t has_sleepers; /* that nobody has set out to wake */
    bool abandoned;                /* held for good: this is a forked child's copy */
} soft_lock;

bool fvi_soft_lock_wait(soft_lock *lock);
void fvi_soft_lock_wake(soft_lock *lock);

/* False if the lock is abandoned. A thread that polls in a tight loop gives way to spinners. */
static inline bool soft_lock_take(soft_lock *lock)
{
    if (FVI_LIKELY(!atomic_load_explicit(&lock->spinners, memory_order_relaxed) &&
                   !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)))
        return true;
    return fvi_soft_lock_wait(lock);
}

static inline void soft_lock_release(soft_lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (FVI_UNLIKELY(atomic_load_explicit(&lock->has_sleepers, memory_order_relaxed)))
        fvi_soft_lock_wake(lock);
}

/* Orders earlier stores before later loads. */
static inline void soft_fence(void)
{
#if defined(__SANITIZE_THREAD__)
    __sync_synchronize(); /* gcc refuses the C11 fence under ThreadSanitizer */
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Orders earlier stores before later ones. */
static inline void soft_order_stores(void)
{
#if defined(__SANITIZE_THREAD__)
    __sync_synchronize();
#else
    atomic_thread_fence(memory_order_release);
#endif
}

/* A soft_fence() just after an atomic read-modify-write, which is a fence already on x86. */
static inline void soft_fence_after_atomic(void)
{
#if !defined(__x86_64__)
    soft_fence();
#endif
}

#endif
