/* Ordering a process's accesses to the memory that it shares with its peers. */
#ifndef FVI_SOFT_SHM_FENCE_H
#define FVI_SOFT_SHM_FENCE_H

#include <stdatomic.h>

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
