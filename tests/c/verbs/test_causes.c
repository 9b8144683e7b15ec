/* A failure to create is explained by the evidence, whichever errno the driver gives, or none. */
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "recorded.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE         ((size_t)sysconf(_SC_PAGESIZE))
#define WRITABLE     (PROT_READ | PROT_WRITE)

#define assert_omits(words) assert_null(strstr(fv_last_error(), words))

static void fail_all(const char *device, const char *errnum)
{
    static const char *const calls[] = {"reg_mr",     "create_cq", "create_qp",
                                        "create_srq", "alloc_pd",  "alloc_mw"};
    char text[256];
    int used = snprintf(text, sizeof(text), "device rec0 %s", device);

    for (size_t i = 0; i < COUNT(calls); i++)
        used +=
            snprintf(text + used, sizeof(text) - (size_t)used, "; fail %s %s", calls[i], errnum);
    configure(text);
}

static int try_region(rig *r, void *addr, size_t length, uint32_t access)
{
    return fv_reg_mr(r->pd, addr, length, access, &(fv_mr *){0});
}

static int try_cq(rig *r, int entries)
{
    return fv_create_cq(r->context, entries, NULL, NULL, 0, &(fv_cq *){0});
}

static int try_qp(rig *r)
{
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);

    return fv_create_qp(r->context, &init, &(fv_qp *){0});
}

static int try_srq(rig *r, uint32_t entries)
{
    return fv_create_srq(r->pd, &(fv_srq_init_attr){NULL, {entries, 1, 0}}, &(fv_srq *){0});
}

static void limit_locked_memory(rlim_t bytes)
{
    struct rlimit limit;

    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes;
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

static void every_shortage_is_enomem_and_never_a_wait(void **state)
{
    static const char *const errnums[] = {"11", "12", "16", "28"};
    rig *r = *state;

    for (size_t i = 0; i < COUNT(errnums); i++) {
        fail_all("", errnums[i]);
        assert_fails(try_region(r, r, 8, 0), ENOMEM, "the card's or the IOMMU's tables");
        assert_omits("locked-memory");
        assert_omits("max_map_count");
        assert_int_equal(!!strstr(fv_last_error(), "cgroup"), i == 0);
        assert_fails(try_cq(r, 1), ENOMEM, "used up");
        assert_fails(try_qp(r), ENOMEM, "used up");
        assert_fails(try_srq(r, 1), ENOMEM, "used up");
        assert_fails(fv_alloc_pd(r->context, &(fv_pd *){0}), ENOMEM, "used up");
        assert_fails(fv_alloc_mw(r->pd, FV_MW_TYPE_2, &(fv_mw *){0}), ENOMEM, "used up");
    }
    fail_all("", "110");
    assert_fails(try_cq(r, 1), EIO, "the driver timed out");
}

static void check_blames_the_limit(int result, const char *size)
{
    assert_fails(result, ENOMEM, size);
    assert_mentions(fv_last_error(),
                    "the locked-memory limit is 64 KiB; raise it with `ulimit -l`");
}

static void regions_and_queues_name_the_locked_memory_limit(void **state)
{
    rig *r = *state;
    struct rlimit before;

    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    limit_locked_memory(65536);
    for (int i = 0; i < 2; i++) {
        fail_all("", i ? "11" : "12");
        check_blames_the_limit(try_region(r, r, 1 << 20, 0), "register 1 MiB");
        check_blames_the_limit(try_cq(r, 4000), "4000 entries");
        check_blames_the_limit(try_qp(r), "16 sends and 16 receives");
        check_blames_the_limit(try_srq(r, 500), "500 entries");
    }
    fail_all("", "1");
    assert_fails(try_region(r, r, 1 << 20, 0), EPERM, "not permitted");
    limit_locked_memory(0);
    assert_fails(try_region(r, r, 1, 0), ENOMEM, "the locked-memory limit is 0");
    limit_locked_memory(before.rlim_cur);
}

#ifndef __SANITIZE_THREAD__ /* which dies itself without a mapping to spare */
static void a_process_with_all_its_mappings_is_told(void **state)
{
    rig *r = *state;
    FILE *file = fopen("/proc/sys/vm/max_map_count", "r");
    char line[32];

    assert_true(file && fgets(line, sizeof(line), file) && !fclose(file));
    size_t pages = strtoul(line, NULL, 10), split = 1;
    char *area = mmap(NULL, pages * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    fail_all("", "11");
    (void)try_region(r, r, 8, 0); /* so that allocators have what they need */
    while (split < pages && !mprotect(area + split * PAGE, PAGE, PROT_READ))
        split += 2;
    int result = try_region(r, r, 8, 0);

    assert_int_equal(munmap(area, pages * PAGE), 0);
    assert_fails(result, ENOMEM, "vm.max_map_count is");
}
#endif

static void a_limit_is_named_whatever_the_errno(void **state)
{
    static const char *const errnums[] = {"unset", "5", "12", "22", "-22"};
    rig *r = *state;

    for (size_t i = 0; i < COUNT(errnums); i++) {
        fail_all("max_cqe=100 max_qp_wr=8", errnums[i]);
        assert_fails(try_cq(r, 101), EINVAL, "allows 1 to 100");
        assert_fails(try_qp(r), EINVAL, "max_send_wr is 16, and the device allows 8");
        assert_fails(try_srq(r, 9), EINVAL, "max_wr is 9, and the device allows 8");
    }
}

static void a_failure_without_errno_is_not_given_an_old_one(void **state)
{
    rig *r = *state;

    fail_all("", "unset");
    errno = EAGAIN;
    assert_fails(try_qp(r), EINVAL, "max_inline_data is 32");
    errno = ENOMEM;
    assert_fails(try_cq(r, 1), EINVAL, "gave no reason");
    errno = EFAULT;
    assert_fails(try_region(r, r, 8, 0), EINVAL, "gave no reason");
}

static void only_memory_that_is_not_the_hosts_points_to_the_gpu(void **state)
{
    static const char *const errnums[] = {"14", "22", "95", "unset"};
    char *area = mmap(NULL, 3 * PAGE, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    rig *r = *state;

    assert_int_equal(mprotect(area + PAGE, PAGE, PROT_READ), 0);
    assert_int_equal(mprotect(area + 2 * PAGE, PAGE, PROT_NONE), 0);
    for (size_t i = 0; i < COUNT(errnums); i++) {
        fail_all("", errnums[i]);
        assert_fails(try_region(r, area + 2 * PAGE, 8, 0), EFAULT, "nvidia-peermem");
        assert_fails(try_region(r, (void *)4096, 8, 0), EFAULT, "dma-buf");
        assert_fails(try_region(r, area + 2 * PAGE - 5, 8, 0), EFAULT, "only the first 5 bytes");
        assert_omits("GPU");
        assert_fails(try_region(r, area, PAGE + 1, FV_ACCESS_LOCAL_WRITE), EFAULT, "as read-only");
        assert_omits("GPU");
        assert_fails(try_region(r, area + PAGE, 8, FV_ACCESS_MW_BIND), EFAULT, "grantable memory");
        assert_omits("GPU");
        assert_true(try_region(r, area, PAGE, FV_ACCESS_LOCAL_WRITE) < 0);
        assert_omits("GPU");
    }
    munmap(area, 3 * PAGE);
}

static void a_mapped_file_is_named_unless_it_is_in_memory(void **state)
{
    char path[] = "/var/tmp/flatverbs-XXXXXX";
    int on_disk = mkstemp(path), in_memory = memfd_create("memory", 0);
    rig *r = *state;

    assert_int_equal(ftruncate(on_disk, 1) | ftruncate(in_memory, 1), 0);
    char *shared = mmap(NULL, 2 * PAGE, WRITABLE, MAP_SHARED, on_disk, 0);
    char *others[] = {mmap(NULL, PAGE, WRITABLE, MAP_PRIVATE, on_disk, 0),
                      mmap(NULL, PAGE, WRITABLE, MAP_SHARED, in_memory, 0),
                      mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};

    fail_all("", "14");
    int result = try_region(r, shared, PAGE + 1, 0);

    unlink(path);
    assert_fails(result, EFAULT, "past the end of the file /var/tmp/flatverbs-");
    assert_fails(try_region(r, shared, 1, FV_ACCESS_LOCAL_WRITE), EFAULT, "mapping of the file");
    assert_mentions(fv_last_error(), "tmpfs");
    assert_fails(try_region(r, shared, 1, 0), EFAULT, "cannot pin its pages");
    for (size_t i = 0; i < COUNT(others); i++) {
        assert_fails(try_region(r, others[i], 1, FV_ACCESS_LOCAL_WRITE), EFAULT, "cannot pin its");
        munmap(others[i], PAGE);
    }
    munmap(shared, 2 * PAGE);
    close(on_disk);
    close(in_memory);
}

static void access_that_the_card_claims_and_refuses_is_named(void **state)
{
    const uint32_t access = FV_ACCESS_LOCAL_WRITE | FV_ACCESS_REMOTE_ATOMIC | FV_ACCESS_MW_BIND;
    rig *r = *state;

    configure("device rec0 remote_atomics=0");
    assert_fails(try_region(r, r, 8, access), EOPNOTSUPP, "not for remote atomics");
    configure("fail reg_mr 95 times=2");
    assert_fails(try_region(r, r, 8, access), EOPNOTSUPP, "not for grants");
    configure("fail reg_mr 22");
    assert_fails(try_region(r, r, 8, access), EINVAL, "Invalid argument");
}

/* Root is above the locked-memory limit, and so is never told to raise it. */
static int drop_capabilities(void **state)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};

    (void)state;
    return (int)syscall(SYS_capset, &header, none);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(every_shortage_is_enomem_and_never_a_wait),
        RECORDED_TEST(regions_and_queues_name_the_locked_memory_limit),
#ifndef __SANITIZE_THREAD__
        RECORDED_TEST(a_process_with_all_its_mappings_is_told),
#endif
        RECORDED_TEST(a_limit_is_named_whatever_the_errno),
        RECORDED_TEST(a_failure_without_errno_is_not_given_an_old_one),
        RECORDED_TEST(only_memory_that_is_not_the_hosts_points_to_the_gpu),
        RECORDED_TEST(a_mapped_file_is_named_unless_it_is_in_memory),
        RECORDED_TEST(access_that_the_card_claims_and_refuses_is_named),
    };

    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, drop_capabilities, NULL);
}
