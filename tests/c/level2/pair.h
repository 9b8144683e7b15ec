/* Two connected ends, each on a device of its own, and what the level 2 tests do with them. */
#ifndef TESTS_LEVEL2_PAIR_H
#define TESTS_LEVEL2_PAIR_H

#include <stdbool.h>

#include "check.h"

#include "base/clock.h"

#define LONG_WAIT  (60 * FVI_SECOND)      /* for what must happen */
#define SHORT_WAIT (50 * FVI_MILLISECOND) /* for what must not */
#define MEMORY     (256 << 10)
#define ALL_REMOTE (FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC)

#define OPTIONS(...) (&(fv_connection_options){.size = sizeof(fv_connection_options), __VA_ARGS__})

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Lists a test that runs only where the device has those FV_FEATURE_* bits. */
#define TEST_NEEDING(features, function)                                                           \
    cmocka_unit_test_prestate(function, (void *)(uintptr_t)(features))

/* Lists a test whose peer is another process, which a pretended card cannot reach. */
#define PROCESSES_TEST(function) PROCESSES_TEST_NEEDING(0, function)
#define PROCESSES_TEST_NEEDING(features, function)                                                 \
    {.name = "processes/" #function,                                                               \
     .test_func = (function),                                                                      \
     .initial_state = (void *)(uintptr_t)(features)}

/* Runs those of `tests` that the device can; all of them need `features`. That a device refuses
 * what it does not list is tested in test_features.c. */
#define run_tests_needing(features, tests)                                                         \
    run_possible_tests(features, tests, sizeof(tests) / sizeof(*(tests)))
int run_possible_tests(uint32_t features, const struct CMUnitTest *tests, size_t count);
bool device_has(uint32_t features);

/* Waits, up to a deadline, until the condition holds. */
#define assert_soon(condition)                                                                     \
    for (int64_t deadline = fvi_now() + LONG_WAIT; !(condition); nap())                            \
    assert_true(fvi_now() < deadline)

typedef struct end {
    fv_device *device;
    fv_connection *connection;
    fv_region *region; /* MEMORY bytes that allow everything */
    uint8_t *memory;   /* a's holds a pattern without zeros, and b's zeros */
    fv_remote_region remote;
} end;

typedef struct pair {
    end a, b;
} pair;

void nap(void);
fv_device *open_device(void);
fv_device_info device_info(fv_device *device);
void fill_pattern(uint8_t *memory, size_t length);
bool is_zero(const uint8_t *memory, size_t length);

/* Both ends, with no connections yet. */
pair pair_open(void);
/* By endpoints where the device has them, and else by dialling. */
pair pair_connected(const fv_connection_options *options);
pair pair_by_endpoints(const fv_connection_options *options);
pair pair_by_dialling(const char *host, const fv_connection_options *options);
void pair_release(pair *ends);

/* One more connection, from a's device to b's. */
void dial_and_accept(pair *ends, const char *host, const fv_connection_options *options,
                     fv_connection **client, fv_connection **server);

/* Gives a's and b's devices a connection to each other, in the way of pair_connected(). */
void pair_connect(pair *ends, const fv_connection_options *a, const fv_connection_options *b);

/* Connects two new connections by their endpoints. */
void connect_both(fv_connection *one, fv_connection *other);

/* Waits for a ticket that a post has just returned. */
#define assert_done(connection, ticket)                                                            \
    assert_ok(fv_connection_wait(connection, (uint64_t)assert_ok(ticket), LONG_WAIT))

/* The same, as a result to check. */
#define outcome(connection, ticket)                                                                \
    fv_connection_wait(connection, (uint64_t)assert_ok(ticket), LONG_WAIT)

int64_t send_text(fv_connection *connection, const char *text);
fv_message expect_text(fv_connection *connection, const char *text);

/* Receives a message that has no data, or reports why none came. */
int receive_nothing(fv_connection *connection, int64_t timeout_ns);

fv_connection_info info_of(fv_connection *connection);

/* A cmocka set-up that raises the limit on descriptors as far as it goes. */
int allow_descriptors(void **state);

#endif
