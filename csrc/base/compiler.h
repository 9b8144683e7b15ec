/* Small macros that every part of the library uses. */
#ifndef FVI_BASE_COMPILER_H
#define FVI_BASE_COMPILER_H

#include <stddef.h>

#define FVI_LIKELY(condition)   __builtin_expect(!!(condition), 1)
#define FVI_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define FVI_COLD                       __attribute__((cold, noinline))
#define FVI_INLINE                     inline __attribute__((always_inline))
#define FVI_NOINLINE                   __attribute__((noinline))
#define FVI_PRINTF(text_at, values_at) __attribute__((format(printf, text_at, values_at)))

#define FVI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FVI_MIN(a, b)    ((a) < (b) ? (a) : (b))
#define FVI_MAX(a, b)    ((a) > (b) ? (a) : (b))

#define FVI_CONTAINER_OF(pointer, type, member)                                                    \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* One turn of a spin loop. */
static inline void fvi_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
