/* cmocka, with assertions for the library's way of failing. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <dirent.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <flatverbs.h>

/* cmocka leaves a failed test by longjmp(); abort() tells analysers that it does not go on. */
#define FAIL_AT(file, line, ...) (print_error(__VA_ARGS__), _fail(file, line), abort())

static inline int64_t check_ok(int64_t result, const char *call, const char *file, int line)
{
    if (result < 0)
        FAIL_AT(file, line, "%s gave %d: %s\n", call, (int)result, fv_last_error());
    return result;
}

static inline void check_mentions(const char *text, const char *words, const char *file, int line)
{
    if (!strstr(text, words))
        FAIL_AT(file, line, "\"%s\" does not mention \"%s\"\n", text, words);
}

static inline void check_fails(int64_t result, int errnum, const char *words, const char *call,
                               const char *file, int line)
{
    if (result != -errnum)
        FAIL_AT(file, line, "%s gave %d, not %d: %s\n", call, (int)result, -errnum,
                fv_last_error());
    check_mentions(fv_last_error(), words, file, line);
}

/* Yields the call's result, which must not be negative. */
#define assert_ok(call) check_ok(call, #call, __FILE__, __LINE__)

/* The call must give -errnum, with a message that contains `words`. */
#define assert_fails(call, errnum, words)                                                          \
    check_fails(call, errnum, words, #call, __FILE__, __LINE__)

#define assert_mentions(text, words) check_mentions(text, words, __FILE__, __LINE__)

static inline int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = 0;

    if (!listing)
        FAIL_AT(__FILE__, __LINE__, "cannot list %s\n", folder);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

/* The device under test. */
static inline const char *test_device_name(void)
{
    const char *name = getenv("FLATVERBS_DEVICE");

    return name && *name ? name : "soft0";
}

/* For rdma_cm: an address of the test bed's, or loopback on soft0. */
static inline const char *test_address(const char *in_test_bed)
{
    return strcmp(test_device_name(), "soft0") != 0 ? in_test_bed : "127.0.0.1";
}

#endif
