#include "check.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"

static void sizes_are_exact(void **state)
{
    (void)state;
    assert_string_equal(fvi_size_text(0).text, "0 bytes");
    assert_string_equal(fvi_size_text(1).text, "1 byte");
    assert_string_equal(fvi_size_text(65536).text, "64 KiB");
    assert_string_equal(fvi_size_text((8 << 20) + 1).text, "8388609 bytes");
}

static void a_message_can_wrap_the_last_one(void **state)
{
    (void)state;
    assert_fails(fvi_fail(EIO, "inner"), EIO, "inner");
    assert_fails(fvi_fail(EBUSY, "outer: %s", fv_last_error()), EBUSY, "outer: inner");
}

static void quoted_text_stays_text(void **state)
{
    char endless[4096];

    (void)state;
    assert_string_equal(fvi_quoted("%s\033[2J\n", 7).text, "\"%s\\x1b[2J\\x0a\"");
    memset(endless, 0xff, sizeof(endless));
    assert_mentions(fvi_quoted(endless, sizeof(endless)).text, "\\xff...\"");
}

static void options_of_another_size_are_read_safely(void **state)
{
    struct {
        size_t size, known;
    } ours;
    size_t theirs[3] = {sizeof(size_t), 7, 0};

    (void)state;
    assert_ok(fvi_sized_read(&ours, sizeof(ours), theirs, "options"));
    assert_int_equal(ours.known, 0);
    theirs[0] = sizeof(theirs);
    assert_ok(fvi_sized_read(&ours, sizeof(ours), theirs, "options"));
    assert_int_equal(ours.known, 7);
    theirs[2] = 1;
    assert_fails(fvi_sized_read(&ours, sizeof(ours), theirs, "options"), EOPNOTSUPP, "upgrade");
    theirs[0] = 0;
    assert_fails(fvi_sized_read(&ours, sizeof(ours), theirs, "options"), EINVAL, "sizeof(options)");
}

static void deadlines_do_not_overflow(void **state)
{
    (void)state;
    assert_true(fvi_deadline(5, 10) == 15);
    assert_true(fvi_deadline(5, -1) == FVI_NEVER);
    assert_true(fvi_deadline(5, INT64_MAX) == FVI_NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_exact),
        cmocka_unit_test(a_message_can_wrap_the_last_one),
        cmocka_unit_test(quoted_text_stays_text),
        cmocka_unit_test(options_of_another_size_are_read_safely),
        cmocka_unit_test(deadlines_do_not_overflow),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
