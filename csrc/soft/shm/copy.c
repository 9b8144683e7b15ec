#include "soft/shm/copy.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/compiler.h"

#define WITH_AVX __attribute__((target("avx")))

enum {
    LINE = 64,
    ALWAYS_TIMED = 16 << 10,
    FILLS_PER_TIMING = 16, /* of shorter ones */
    FILLS_PER_TRIAL = 128, /* of the way that is not in use */
};

/* Not __builtin_cpu_supports(), which needs a part of libgcc that other languages do not link. */
static __attribute__((target("xsave"))) bool detect_avx(void)
{
    unsigned eax, ebx, ecx, edx, needed = bit_AVX | bit_OSXSAVE, saved_by_kernel = 0x6;

    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & needed) == needed &&
           (_xgetbv(0) & saved_by_kernel) == saved_by_kernel;
}

static bool has_avx(void)
{
    static _Atomic int known = -1;

    if (known < 0)
        known = detect_avx();
    return known;
}

static WITH_AVX void move_lines(unsigned char *to, const unsigned char *from, size_t size)
{
    for (size_t at = 0; at < size; at += LINE) {
        _mm256_store_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
        _mm256_store_si256((void *)(to + at + 32),
                           _mm256_loadu_si256((const void *)(from + at + 32)));
    }
}

static WITH_AVX void stream_lines(unsigned char *to, const unsigned char *from, size_t size)
{
    for (size_t at = 0; at < size; at += LINE) {
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
        _mm256_stream_si256((void *)(to + at + 32),
                            _mm256_loadu_si256((const void *)(from + at + 32)));
    }
    _mm_sfence();
}

static void fill_lines(unsigned char *to, const unsigned char *from, size_t size,
                       soft_filler *filler)
{
    /* Streaming must win clearly, because it leaves the reader to fetch from memory. */
    bool streaming_wins = filler->cost[1] && filler->cost[0] / 2 > filler->cost[1];
    bool streams = streaming_wins != (++filler->fills % FILLS_PER_TRIAL == 0);
    bool timed = size >= ALWAYS_TIMED || filler->fills % FILLS_PER_TIMING == 0;
    uint32_t *cost = &filler->cost[streams];
    int64_t start = timed ? fvi_now() : 0, sample;

    (streams ? stream_lines : move_lines)(to, from, size);
    if (!timed)
        return;
    _mm_mfence(); /* or the clock would not wait for the stores */
    sample = (FVI_MIN(fvi_now() - start, FVI_MILLISECOND) << 20) / (int64_t)size;
    /* It rises slowly, since a page fault or a preemption says nothing of the caches. */
    *cost = (uint32_t)(*cost ? FVI_MIN(sample, *cost + *cost / 8 + 1) : sample);
}

void fvi_soft_move_long(unsigned char *to, const unsigned char *from, size_t size,
                        soft_filler *filler)
{
    size_t head = -(uintptr_t)to % LINE, lines = (size - head) / LINE * LINE;

    if (!has_avx()) {
        memcpy(to, from, size);
        return;
    }
    memcpy(to, from, head);
    if (filler)
        fill_lines(to + head, from + head, lines, filler);
    else
        move_lines(to + head, from + head, lines);
    memcpy(to + head + lines, from + head + lines, size - head - lines);
}

#else

void fvi_soft_move_long(unsigned char *to, const unsigned char *from, size_t size,
                        soft_filler *filler)
{
    (void)filler;
    memcpy(to, from, size);
}

#endif
