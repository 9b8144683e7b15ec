/* Times one cache line on its way between two CPUs, which sets the pace of shared memory.
 *
 *   bench_crossing CPU CPU
 *
 * It prints nanoseconds for one crossing: the median of short runs, which a preemption leaves
 * alone.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "timing.h"

enum { RUNS = 101, CROSSINGS = 100 };

/* One thread makes it odd, and the other even. */
static struct {
    _Alignas(128) atomic_int count;
} line;

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "bench_crossing: %s\n", complaint);
    exit(EXIT_FAILURE);
}

static void pin(const char *text)
{
    char *end;
    unsigned long cpu = strtoul(text, &end, 10);
    cpu_set_t one;

    CPU_ZERO(&one);
    if (end != text && !*end && cpu < CPU_SETSIZE)
        CPU_SET(cpu, &one); // NOLINT(clang-analyzer-security.ArrayBound): it is bounded above
    require(!sched_setaffinity(0, sizeof one, &one), "cannot run on that CPU");
}

static void pass(int count)
{
    while (atomic_load_explicit(&line.count, memory_order_acquire) != count) {
    }
    atomic_store_explicit(&line.count, count + 1, memory_order_release);
}

static void *answer(void *cpu)
{
    pin(cpu);
    for (int count = 1; count < RUNS * CROSSINGS; count += 2)
        pass(count);
    return NULL;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
    double taken[RUNS];
    pthread_t other;

    require(argc == 3, "usage: bench_crossing CPU CPU");
    require(!pthread_create(&other, NULL, answer, argv[2]), "cannot start a thread");
    pin(argv[1]);
    for (int run = 0; run < RUNS; run++) {
        double start = nanoseconds();

        for (int count = 0; count < CROSSINGS; count += 2)
            pass(run * CROSSINGS + count);
        taken[run] = nanoseconds() - start;
    }
    pthread_join(other, NULL);
    qsort(taken, RUNS, sizeof *taken, compare);
    printf("%.2f\n", taken[RUNS / 2] / CROSSINGS);
    return EXIT_SUCCESS;
}
