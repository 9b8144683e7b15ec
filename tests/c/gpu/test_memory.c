/* Registering and flushing a GPU's memory, with a stand-in libcuda and the recording libibverbs. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "port/machine.h"

#define PLAIN   UINT64_C(0x7e0100000000) /* of the second GPU */
#define MAPPED  (PLAIN + (UINT64_C(1) << 30))
#define MANAGED (PLAIN + (UINT64_C(2) << 30))
#define PINNED  (PLAIN + (UINT64_C(3) << 30))
#define PAGE    ((uint64_t)sysconf(_SC_PAGESIZE))

static fv_device *device;
static fv_region *region;
static int first_free_descriptor;

static int lowest_free_descriptor(void)
{
    int fd = dup(STDERR_FILENO);

    if (fd >= 0)
        close(fd);
    return fd;
}

static int set_up(void **state)
{
    machine_setup(state);
    machine_has("device r");
    unsetenv("CUDA_LACKS");
    first_free_descriptor = lowest_free_descriptor();
    assert_ok(fv_device_open(NULL, NULL, &device));
    setenv("RECORDING_LOG", machine_log(), 1);
    return 0;
}

static int tear_down(void **state)
{
    int (*contexts_held)(void) =
        (int (*)(void))dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), "stand_in_contexts_held");

    unsetenv("RECORDING_LOG");
    assert_ok(fv_region_release(region));
    region = NULL;
    fv_device_release(device);
    assert_int_equal(contexts_held(), 0);
    assert_int_equal(lowest_free_descriptor(), first_free_descriptor);
    return machine_teardown(state);
}

static int register_at(uint64_t address, size_t length)
{
    assert_ok(fv_region_release(region));
    return fv_region_register_address(device, address, length, FV_REMOTE_WRITE, &region);
}

/* What has been logged since the last call. */
static const char *calls(void)
{
    static char text[8192];
    FILE *log = fopen(machine_log(), "r");

    text[0] = '\0';
    if (log) {
        text[fread(text, 1, sizeof(text) - 1, log)] = '\0';
        fclose(log);
        assert_int_equal(truncate(machine_log(), 0), 0);
    }
    return text;
}

static void a_dma_buf_comes_first_and_its_key_opens_only_the_range(void **state)
{
    static const uint64_t bases[] = {PLAIN, MAPPED};
    fv_remote_region remote;
    char words[128];

    (void)state;
    for (size_t i = 0; i < COUNT(bases); i++) {
        const uint64_t address = bases[i] + 3 * PAGE - 8;

        assert_ok(register_at(address, 9));
        assert_ok(fv_region_remote(region, &remote));
        assert_int_equal(remote.address, address);
        const char *log = calls();

        snprintf(words, sizeof(words), "cuMemGetHandleForAddressRange gpu=1 length=%" PRIu64 "\n",
                 2 * PAGE);
        assert_mentions(log, words);
        snprintf(words, sizeof(words), "offset=%" PRIu64 " length=9 iova=%" PRIu64, PAGE - 8,
                 address);
        assert_mentions(log, words);
        assert_null(strstr(log, "\nreg_mr "));
        assert_int_equal(!!strstr(log, "cuPointerSetAttribute gpu=1 on=1"), bases[i] == PLAIN);
    }
}

static void peer_memory_is_tried_whoever_refuses_the_dma_buf(void **state)
{
    static const char *const cases[][2] = {
        {"dmabuf", "device r"}, {"export", "device r"}, {"", "device r; fail reg_dmabuf_mr 95"}};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("CUDA_LACKS", cases[i][0], 1);
        machine_has(cases[i][1]);
        assert_ok(register_at(PLAIN + 8, 8));
        assert_mentions(calls(), "\nreg_mr ");
    }
}

static void a_failure_names_both_remedies(void **state)
{
    (void)state;
    machine_has("device r; fail reg_mr 22; fail reg_dmabuf_mr 95");
    assert_fails(register_at(PLAIN, 8), EFAULT, "of the GPU cuda:1 on r");
    assert_mentions(fv_last_error(), "unsupported by this device");
    assert_mentions(fv_last_error(), "modprobe nvidia-peermem");
    assert_fails(register_at(MANAGED, 8), EFAULT, "managed memory");
    machine_has("device r; fail reg_mr 14; fail reg_dmabuf_mr 12");
    assert_fails(register_at(PLAIN, 8), ENOMEM, "used up");
    setenv("CUDA_LACKS", "dmabuf", 1);
    assert_fails(register_at(PLAIN, 8), EFAULT, "open kernel modules");

    fv_device_release(device);
    assert_ok(fv_device_open("soft0", NULL, &device));
    assert_fails(register_at(PLAIN, 8), EFAULT, "copy it to host memory");
}

static void other_memory_is_registered_as_it_is(void **state)
{
    assert_ok(register_at(PINNED, 8));
    assert_ok(register_at((uintptr_t)state, 8));
    assert_ok(fv_gpu_synchronize((uintptr_t)state, 1));
    const char *log = calls();

    assert_mentions(log, "reg_mr ");
    assert_null(strstr(log, "gpu="));
}

static void a_stream_is_awaited_on_the_memorys_own_gpu(void **state)
{
    (void)state;
    assert_ok(fv_gpu_synchronize(MAPPED, 1));
    assert_ok(fv_gpu_synchronize(PINNED, 4096));
    assert_string_equal(
        calls(), "cuStreamSynchronize gpu=1 stream=1\ncuStreamSynchronize gpu=1 stream=4096\n");
    setenv("CUDA_LACKS", "health", 1);
    assert_fails(fv_gpu_synchronize(PLAIN, 1), EIO, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

static void a_flush_is_made_where_it_is_needed_and_never_pretended(void **state)
{
    assert_ok(register_at(MAPPED, 8));
    calls();
    assert_ok(fv_region_flush(region));
    assert_string_equal(calls(), "");
    setenv("CUDA_LACKS", "ordering", 1);
    assert_ok(fv_region_flush(region));
    assert_string_equal(calls(), "cuFlushGPUDirectRDMAWrites gpu=1 scope=100\n");
    setenv("CUDA_LACKS", "ordering health", 1);
    assert_fails(fv_region_flush(region), EIO, "CUDA_ERROR_ILLEGAL_ADDRESS");
    setenv("CUDA_LACKS", "ordering flush", 1);
    assert_fails(fv_region_flush(region), EOPNOTSUPP, "launch the kernel after");
    assert_ok(fv_region_close(region));
    assert_fails(fv_region_flush(region), EBADF, "closed");

    assert_ok(register_at(PINNED, 8));
    assert_ok(fv_region_flush(region));
    assert_ok(register_at(PAGE, 8));
    assert_fails(fv_region_flush(region), EOPNOTSUPP, "CUDA has no GPU memory");
    assert_ok(fv_region_release(region));
    assert_ok(fv_region_register(device, state, 8, 0, &region));
    assert_ok(fv_region_flush(region));
}

#define gpu_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        gpu_test(a_dma_buf_comes_first_and_its_key_opens_only_the_range),
        gpu_test(peer_memory_is_tried_whoever_refuses_the_dma_buf),
        gpu_test(a_failure_names_both_remedies),
        gpu_test(other_memory_is_registered_as_it_is),
        gpu_test(a_stream_is_awaited_on_the_memorys_own_gpu),
        gpu_test(a_flush_is_made_where_it_is_needed_and_never_pretended),
    };

    setenv("FLATVERBS_LIBCUDA", CUDA_LIBRARY, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
