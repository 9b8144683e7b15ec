/* Peers that are killed at any moment. */
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "rig.h"

enum { SIZE = 1 << 20, DEATHS = 200, DEATHS_IN_GUEST = 20, WINDOW = 4 };

#define RETRY_TIME (7 * (INT64_C(4096) << 18))

static uint64_t seed;

/* Keeps requests of every kind in flight until one fails, and gives its status. */
static uint32_t work_until_failure(end *e, uint64_t random)
{
    static const uint32_t opcodes[] = {FV_WR_SEND, FV_WR_RDMA_WRITE, FV_WR_RDMA_WRITE_WITH_IMM,
                                       FV_WR_RDMA_READ, FV_WR_ATOMIC_FETCH_AND_ADD};
    int64_t deadline = fvi_now() + PATIENCE;
    int flying = 0;
    fv_wc wc;

    for (int i = 0; i < WINDOW; i++)
        post_receive(e, 0, SIZE);
    while (fvi_now() < deadline) {
        for (; flying < WINDOW; flying++) {
            uint32_t opcode = opcodes[next_random(&random) % 5];
            uint32_t length = next_random(&random) % (SIZE >> next_random(&random) % 20);

            post(e, request(e, opcode, 0, opcode == FV_WR_ATOMIC_FETCH_AND_ADD ? 8 : length));
        }
        if (assert_ok(fv_poll_cq(e->receives, 1, &wc)) && !wc.status)
            post_receive(e, 0, SIZE);
        if (assert_ok(fv_poll_cq(e->sends, 1, &wc)) && (flying--, wc.status))
            return wc.status;
    }
    return FV_WC_SUCCESS;
}

/* The kernel sends the SIGKILL, so it can strike any instruction of either thread. */
static void die_after(int64_t ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;

    assert_return_code(timer_create(CLOCK_MONOTONIC, &event, &timer), errno);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = fvi_timespec(ns)}, NULL);
}

static void be_the_victim(int socket)
{
    uint64_t random = seed;
    host h = open_host("soft0", SIZE);
    end e = make_end(&h, FV_QPT_RC, NULL);
    card mine = card_of(&e), theirs;
    /* From 10 us to 10 ms, so that some die while connecting and some deep in transfers. */
    uint32_t scale = 10000U << next_random(&random) % 10;

    get(socket, &theirs, sizeof theirs);
    put(socket, &mine, sizeof mine);
    die_after(scale + next_random(&random) % scale);
    assert_ok(try_connect(&e, theirs));
    work_until_failure(&e, random);
    pause();
}

static int count_lines(const char *path, const char *word)
{
    FILE *file = fopen(path, "r");
    char line[512];
    int count = 0;

    if (!file)
        FAIL_AT(__FILE__, __LINE__, "cannot read %s\n", path);
    while (fgets(line, sizeof line, file))
        count += strstr(line, word) != NULL;
    fclose(file);
    return count;
}

/* Gives this process empty folders that no other program writes to. That takes root. */
static bool isolate_temporary_files(void)
{
    return !unshare(CLONE_NEWNS) && !mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
           !mount("none", "/tmp", "tmpfs", 0, NULL) && !mount("none", "/dev/shm", "tmpfs", 0, NULL);
}

static void assert_no_temporary_files(void)
{
    glob_t found;

    assert_int_equal(glob("{/tmp,/dev/shm}/{*,.[!.]*}", GLOB_BRACE, NULL, &found), GLOB_NOMATCH);
}

TEST(the_survivor_always_gets_an_error_in_time_and_nothing_is_left)
{
    bool in_guest = getenv("SOFTROCE_PAIR"), isolated = isolate_temporary_files();
    host h = open_host("soft0", SIZE);
    int64_t slowest = 0, deadline;

    for (seed = 1; seed <= (in_guest ? DEATHS_IN_GUEST : DEATHS); seed++) {
        process victim = spawn(be_the_victim);
        end e = make_end(&h, FV_QPT_RC, NULL);
        int64_t start, taken;

        connect_over(&e, victim.socket);
        start = fvi_now();
        assert_int_equal(work_until_failure(&e, ~seed), FV_WC_RETRY_EXC_ERR);
        taken = fvi_now() - start;
        slowest = taken > slowest ? taken : slowest;
        kill_and_reap(victim);
        destroy_end(&e);
    }
    print_message("the longest round took %d ms\n", (int)(slowest / FVI_MILLISECOND));
    assert_true(slowest < RETRY_TIME);
    /* All that may remain is our own doorbell. */
    for (deadline = fvi_now() + PATIENCE; count_lines("/proc/self/maps", "memfd:flatverbs") != 1;)
        assert_true(fvi_now() < deadline);
    close_host(&h);
    assert_int_equal(count_lines("/proc/self/maps", "memfd:flatverbs"), 0);
    assert_true(isolated || !in_guest);
    if (isolated)
        assert_no_temporary_files();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_survivor_always_gets_an_error_in_time_and_nothing_is_left),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
