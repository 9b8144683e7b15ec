/* The rig on the recording libibverbs, and assertions about its log. */
#ifndef TESTS_VERBS_RECORDED_H
#define TESTS_VERBS_RECORDED_H

#include <inttypes.h>

#include "rig.h"

/* Call it first in main(). */
void use_recording(const char *library);

/* Tearing down also asserts that nothing leaked. */
int recorded_tear_down(void **state);
#define RECORDED_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, recorded_tear_down)

void configure(const char *text);

/* Some line of this test's log starts with the first word and has all the others. Write a pointer
 * as "%zu" and P(pointer). */
__attribute__((format(printf, 3, 4))) void check_logged(const char *file, int line,
                                                        const char *format, ...);
#define assert_logged(...) check_logged(__FILE__, __LINE__, __VA_ARGS__)
#define P(pointer)         ((size_t)(pointer))

#endif
