/* Pages that libibverbs' fork-safe mode withholds from children. The test withholds them itself. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "recorded.h"

#define PAGE  ((size_t)sysconf(_SC_PAGESIZE))
#define PAGES 4

/* Registers a range of some withheld pages. Returns a bit for each page that a child then has. */
static int pages_in_child(rig *r, size_t start, size_t end)
{
    char *area = mmap(NULL, PAGES * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int pages = 0, status;
    fv_mr *mr;

    assert_int_equal(madvise(area, PAGES * PAGE, MADV_DONTFORK), 0);
    assert_ok(fv_reg_mr(r->pd, area + start, end - start, 0, &mr));
    pid_t child = fork();

    if (!child) {
        for (size_t i = 0; i < PAGES; i++)
            pages |= !msync(area + i * PAGE, PAGE, MS_ASYNC) << i;
        _exit(pages);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_ok(fv_dereg_mr(mr));
    munmap(area, PAGES * PAGE);
    return WEXITSTATUS(status);
}

static void a_child_keeps_pages_that_hold_other_things(void **state)
{
    assert_int_equal(pages_in_child(*state, 8, 16), 0x1);
    assert_int_equal(pages_in_child(*state, 8, 2 * PAGE + 8), 0x5);
    assert_int_equal(pages_in_child(*state, PAGE, 3 * PAGE), 0);
}

static void a_needless_request_for_fork_safety_withholds_nothing(void **state)
{
    setenv("RDMAV_FORK_SAFE", "1", 1);
    assert_int_equal(pages_in_child(*state, 8, 2 * PAGE + 8), 0x7);
    unsetenv("RDMAV_FORK_SAFE");
    assert_ok(fv_fork_init());
    assert_int_equal(pages_in_child(*state, PAGE, 3 * PAGE), 0x6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(a_child_keeps_pages_that_hold_other_things),
        RECORDED_TEST(a_needless_request_for_fork_safety_withholds_nothing),
    };

    unsetenv("RDMAV_FORK_SAFE");
    unsetenv("IBV_FORK_SAFE");
    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
