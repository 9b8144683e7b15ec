/* The monotonic clock and deadlines, in nanoseconds. */
#ifndef FVI_BASE_CLOCK_H
#define FVI_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define FVI_MICROSECOND INT64_C(1000)
#define FVI_MILLISECOND INT64_C(1000000)
#define FVI_SECOND      INT64_C(1000000000)
#define FVI_NEVER       INT64_MAX

static inline int64_t fvi_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * FVI_SECOND + now.tv_nsec;
}

/* When a wait that starts at `now` ends. A negative timeout never does. */
static inline int64_t fvi_deadline(int64_t now, int64_t timeout_ns)
{
    return timeout_ns < 0 || timeout_ns > FVI_NEVER - now ? FVI_NEVER : now + timeout_ns;
}

/* The timeout that ends at `deadline`. */
static inline int64_t fvi_time_left(int64_t deadline)
{
    int64_t now = fvi_now();

    return deadline > now ? deadline - now : 0;
}

static inline struct timespec fvi_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / FVI_SECOND, .tv_nsec = ns % FVI_SECOND};
}

#endif
