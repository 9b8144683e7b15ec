/* Level 2's fast path allocates nothing and makes no system call.
 *
 * Each piece of work runs on the null libibverbs, in a child process. After one turn to warm up,
 * the linker's wrappers count its allocations and a seccomp filter traps its system calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { TURNS = 300, DEPTH = 1024, LENGTH = 1 << 16, LONGEST_BATCH = 5 * DEPTH, NO_CALL = -1 };

/* What the child saw, in shared memory. */
typedef struct tally {
    atomic_long allocations;
    long system_call;
} tally;

static tally *counting;
static fv_connection *connection;
static fv_region *region;
static fv_remote_region remote;
static char bytes[4096];

// NOLINTBEGIN(bugprone-macro-parentheses): they are a type and lists of parameters
#define COUNTED(type, name, parameters, arguments)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        if (counting)                                                                              \
            counting->allocations++;                                                               \
        return __real_##name arguments;                                                            \
    }
// NOLINTEND(bugprone-macro-parentheses)

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size))

/* Unlike _exit(), this gives no sanitizer a turn, in which it would make calls of its own. */
static void leave(int status)
{
    syscall(SYS_exit_group, status);
}

static int64_t must(int64_t result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", fv_last_error());
        leave(1);
    }
    return result;
}

static void on_system_call(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    counting->system_call = info->si_syscall;
    leave(0);
}

static void trap_system_calls(void)
{
    struct sock_filter all_but_leaving[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    struct sock_fprog filter = {sizeof(all_but_leaving) / sizeof(*all_but_leaving),
                                all_but_leaving};
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO};

    if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
        perror("cannot trap system calls");
        leave(1);
    }
}

static void connect_to_itself(void)
{
    const fv_connection_options options = {.size = sizeof(options), .send_depth = DEPTH};
    fv_device *device;
    fv_endpoint endpoint;

    setenv("FLATVERBS_LIBIBVERBS", NULL_LIBRARY, 1);
    must(fv_device_open("null0", NULL, &device));
    must(fv_region_alloc(device, LENGTH, FV_REMOTE_READ | FV_REMOTE_WRITE | FV_REMOTE_ATOMIC,
                         &region));
    must(fv_region_remote(region, &remote));
    must(fv_connection_create(device, &options, &connection));
    must(fv_connection_endpoint(connection, &endpoint));
    must(fv_connection_connect(connection, &endpoint));
}

static void assert_costs(void (*work)(void), bool traps, long allocations, long system_call)
{
    tally *seen =
        mmap(NULL, sizeof(*seen), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status;

    assert_ptr_not_equal(seen, MAP_FAILED);
    seen->system_call = NO_CALL;

    pid_t child = fork();

    if (!child) {
        connect_to_itself();
        work();
        counting = seen;
        if (traps)
            trap_system_calls();
        for (int turn = 0; turn < TURNS; turn++)
            work();
        leave(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(seen->allocations, allocations);
    assert_int_equal(seen->system_call, system_call);
    munmap(seen, sizeof(*seen));
}

static void finish(int64_t ticket)
{
    must(fv_connection_wait(connection, (uint64_t)must(ticket), FV_FOREVER));
}

static void transfers(void)
{
    uint64_t old;

    for (uint64_t length = 8; length <= LENGTH; length *= 2) {
        must(fv_connection_read(connection, region, 0, length, &remote, 0, 0));
        must(fv_connection_write(connection, region, 0, length, &remote, 0, FV_POST_IMM, 7));
        finish(fv_connection_write(connection, region, 0, length, &remote, 0, 0, 0));
    }
    must(fv_connection_fetch_add(connection, &remote, 0, 1, &old, 0));
    must(fv_connection_drain(connection, FV_FOREVER));
}

static void messages(void)
{
    fv_message message;

    for (size_t length = 8; length <= sizeof(bytes); length *= 2) {
        must(fv_connection_send(connection, region, 0, length, 0, 0));
        must(fv_connection_send_bytes(connection, bytes, length, 0, 0));
        finish(fv_connection_write_bytes(connection, bytes, length, &remote, 0, 0, 0));
        for (int i = 0; i < 2; i++)
            must(fv_connection_recv(connection, &message, bytes, sizeof(bytes), FV_FOREVER));
    }
}

static void batches_of(uint64_t count)
{
    static const uint64_t offsets[LONGEST_BATCH];
    const fv_batch batch = {count, offsets, offsets, NULL, 256};

    finish(fv_connection_write_many(connection, region, 0, LENGTH, &remote, &batch, 0, 0));
    finish(fv_connection_read_many(connection, region, 0, LENGTH, &remote, &batch, 0));
}

static void batches(void)
{
    batches_of(DEPTH);
}

static void long_batches(void)
{
    batches_of(LONGEST_BATCH);
}

static void allocates(void)
{
    void *volatile block = malloc(1);

    free(block);
}

static void calls_the_system(void)
{
    getppid();
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(the_meters_see_an_allocation_and_a_system_call)
{
    assert_costs(allocates, false, TURNS, NO_CALL);
    assert_costs(calls_the_system, true, 0, SYS_getppid);
}

TEST(writes_reads_and_atomics_cost_neither)
{
    assert_costs(transfers, true, 0, NO_CALL);
}

TEST(messages_and_unregistered_bytes_cost_neither)
{
    assert_costs(messages, true, 0, NO_CALL);
}

TEST(batches_cost_neither)
{
    assert_costs(batches, true, 0, NO_CALL);
}

/* The service thread looks after a backlog, and waiting for it to let go of the lock is a call. */
TEST(batches_longer_than_the_queue_allocate_nothing)
{
    assert_costs(long_batches, false, 0, NO_CALL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_meters_see_an_allocation_and_a_system_call),
        cmocka_unit_test(writes_reads_and_atomics_cost_neither),
        cmocka_unit_test(messages_and_unregistered_bytes_cost_neither),
        cmocka_unit_test(batches_cost_neither),
        cmocka_unit_test(batches_longer_than_the_queue_allocate_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
