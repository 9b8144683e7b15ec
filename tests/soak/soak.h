/* What the soak's processes share. It outlives each of them, so a death loses no evidence. */
#ifndef TESTS_SOAK_H
#define TESTS_SOAK_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/clock.h"

#define PATIENCE (30 * FVI_SECOND)

enum {
    WORKERS = 3,
    SLOTS = 16,
    SLOT_SIZE = 320 << 10, /* more than soft0's ring holds */
    TEXT_SIZE = 4 * SLOT_SIZE,
};

/* The memory that a receiver opens to its sender. */
typedef struct arena {
    uint64_t counter;
    uint8_t slots[SLOTS][SLOT_SIZE];
} arena;

/* From one worker to another, over one connection after another. */
typedef struct stream {
    uint16_t port;
    _Atomic uint64_t sessions;
    _Atomic uint64_t acknowledged; /* steps of this session that the sender has seen finish */
    _Atomic uint64_t steps, bytes; /* of all sessions, acknowledged and checked */
    _Atomic uint64_t dead_senders; /* sessions whose receiver found nothing missing */
    _Atomic uint64_t dead_receivers;
    arena arena;
} stream;

typedef struct ledger {
    uint64_t seed;
    /* Odd while that worker listens. It changes before the worker is killed. */
    _Atomic uint64_t lives[WORKERS];
    stream streams[WORKERS][WORKERS]; /* by sender, then receiver */
    uint8_t text[TEXT_SIZE];          /* random; each transfer carries some part of it */
} ledger;

/* Sends to and receives from every other worker until it is killed, or exits to report a fault. */
_Noreturn void work(ledger *common, int worker, uint64_t life);

_Noreturn __attribute__((format(printf, 1, 2))) void give_up(const char *format, ...);

/* SplitMix64. */
static inline uint64_t next_random(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

#endif
