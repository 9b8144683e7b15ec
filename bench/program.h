/* What the benchmarks in C share: failing, arguments and pinning. */
#ifndef BENCH_PROGRAM_H
#define BENCH_PROGRAM_H

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <flatverbs.h>

static inline void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, complaint);
    exit(EXIT_FAILURE);
}

static inline uint64_t check(int64_t result)
{
    if (result < 0)
        require(false, fv_last_error());
    return (uint64_t)result;
}

/* Before the device opens, so that its thread is pinned too. */
static inline void pin(uint64_t cpu)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(cpu, &one); // NOLINT(clang-analyzer-security.ArrayBound): number() has bounded it
    require(!sched_setaffinity(0, sizeof one, &one), "cannot run on that CPU");
}

static inline uint64_t number(const char *text, uint64_t least, uint64_t most, const char *usage)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);

    require(end != text && !*end && value >= least && value <= most, usage);
    return value;
}

#endif
