/* soft0 between processes that sleep, spin, fork, and have many connections. */
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"
#include "soft/transport/qp.h"

enum { SIZE = 4 << 20, CONNECTIONS = 256, MESH = 32, BUSY = 8, ROUNDS = 500 };

static host h;
static end e;

static void connect_one(int socket)
{
    h = open_host("soft0", SIZE);
    e = make_end(&h, FV_QPT_RC, NULL);
    connect_over(&e, socket);
}

static int close_one(void **state)
{
    (void)state;
    destroy_end(&e);
    close_host(&h);
    return 0;
}

static void sleep_as_target(int socket)
{
    connect_one(socket);
    meet(socket);
}

static process start_target(void)
{
    process child = spawn(sleep_as_target);

    connect_one(child.socket);
    return child;
}

static void dismiss(process child)
{
    meet(child.socket);
    join(child);
}

static void write_and_read_back(uint64_t seed)
{
    unsigned char *expected = test_malloc(SIZE);

    fill_randomly(expected, SIZE, seed);
    memcpy(h.memory, expected, SIZE);
    assert_int_equal(run(&e, request(&e, FV_WR_RDMA_WRITE, 0, SIZE)), FV_WC_SUCCESS);
    memset(h.memory, 0, SIZE);
    assert_int_equal(run(&e, request(&e, FV_WR_RDMA_READ, 0, SIZE)), FV_WC_SUCCESS);
    assert_int_equal(memcmp(h.memory, expected, SIZE), 0);
    test_free(expected);
}

TEST(a_sleeping_target_serves_writes_reads_and_atomics)
{
    process child = start_target();

    for (uint64_t i = 0; i < 3; i++) {
        assert_int_equal(run(&e, request(&e, FV_WR_ATOMIC_FETCH_AND_ADD, 0, 8)), FV_WC_SUCCESS);
        assert_memory_equal(h.memory, &i, sizeof i);
    }
    write_and_read_back(1);
    dismiss(child);
}

TEST(a_long_write_goes_on_while_both_processes_sleep)
{
    process child = start_target();

    assert_ok(fv_req_notify_cq(e.receives, 0));
    post_receive(&e, 0, 0);
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, SIZE));
    e.peer.rkey ^= 1; /* the failure of this one flushes the receive, which wakes us */
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, 8));
    await_readable(fv_comp_channel_fd(e.channel));
    assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
    dismiss(child);
}

static int64_t cpu_time(pid_t pid)
{
    struct timespec used;
    clockid_t clock;

    assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
    assert_return_code(clock_gettime(clock, &used), errno);
    return used.tv_sec * FVI_SECOND + used.tv_nsec;
}

TEST(an_idle_device_uses_under_one_percent_of_a_core)
{
    process child = start_target();
    int64_t ours, theirs;

    write_and_read_back(1);
    /* A send that waits for a receive keeps timers going, which is the worst kind of idling. */
    post(&e, request(&e, FV_WR_SEND, 0, 8));
    ours = cpu_time(getpid());
    theirs = cpu_time(child.pid);
    poll(NULL, 0, 2000);
    ours = cpu_time(getpid()) - ours;
    theirs = cpu_time(child.pid) - theirs;
    print_message("CPU in 2 s: %d and %d us\n", (int)(ours / 1000), (int)(theirs / 1000));
    assert_in_range(FVI_SECOND * 2 / 100, ours > theirs ? ours : theirs, INT64_MAX);
    dismiss(child);
}

TEST(a_stopped_peer_is_waited_for_beyond_the_retry_time)
{
    process child = spawn(sleep_as_target);
    int64_t until;
    fv_wc wc;

    h = open_host("soft0", SIZE);
    e = make_end(&h, FV_QPT_RC, NULL);
    e.attr.timeout = 12; /* 0.12 s in all */
    connect_over(&e, child.socket);
    get(child.socket, &(char){0}, 1);
    kill(child.pid, SIGSTOP);
    assert_int_equal(waitpid(child.pid, NULL, WUNTRACED), child.pid);
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, SIZE));
    for (until = fvi_now() + FVI_SECOND / 2; fvi_now() < until; poll(NULL, 0, 1))
        assert_int_equal(fv_poll_cq(e.sends, 1, &wc), 0);
    kill(child.pid, SIGCONT);
    assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
    kill_and_reap(child);
}

/* Has the device look at the QP's silence as it would so much later. */
static void pass_time(int64_t ns)
{
    soft_qp *qp = (soft_qp *)e.qp;

    assert_true(soft_enter(qp->nic));
    for (int64_t step = 0; step <= 4; step++)
        fvi_soft_watch_tx(qp->tx, fvi_now() + step * ns / 4);
    assert_non_null(qp->tx->peer);
    soft_leave(qp->nic);
}

TEST(an_empty_write_waits_while_the_peer_is_stopped_and_fails_once_it_is_killed)
{
    process child = start_target();
    fv_wc wc;

    assert_int_equal(run(&e, request(&e, FV_WR_RDMA_WRITE, 0, 0)), FV_WC_SUCCESS);
    kill(child.pid, SIGSTOP);
    assert_int_equal(waitpid(child.pid, NULL, WUNTRACED), child.pid);
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, 0));
    pass_time(3600 * FVI_SECOND);
    assert_int_equal(fv_poll_cq(e.sends, 1, &wc), 0);
    kill_and_reap(child);
    assert_int_equal(await(e.sends).status, FV_WC_RETRY_EXC_ERR);
}

enum { CROWD = 400 }; /* more offers of lanes than a socket holds */

static end crowd[CROWD];

static void connect_crowd_when_told(int socket)
{
    h = open_host("soft0", SIZE);
    for (int i = 0; i < CROWD; i++) {
        crowd[i] = make_end(&h, FV_QPT_RC, NULL);
        put(socket, (card[]){card_of(&crowd[i])}, sizeof(card));
    }
    for (int i = 0; i < CROWD; i++) {
        get(socket, &crowd[i].peer, sizeof(card));
        assert_ok(try_connect(&crowd[i], crowd[i].peer));
    }
    meet(socket);
}

TEST(hundreds_of_qps_connect_to_a_process_that_is_stopped_meanwhile)
{
    process child = spawn(connect_crowd_when_told);

    h = open_host("soft0", SIZE);
    for (int i = 0; i < CROWD; i++) {
        crowd[i] = make_end(&h, FV_QPT_RC, NULL);
        get(child.socket, &crowd[i].peer, sizeof(card));
    }
    kill(child.pid, SIGSTOP);
    assert_int_equal(waitpid(child.pid, NULL, WUNTRACED), child.pid);
    for (int i = 0; i < CROWD; i++) {
        assert_ok(try_connect(&crowd[i], crowd[i].peer));
        post(&crowd[i], request(&crowd[i], FV_WR_RDMA_WRITE, 0, 8));
    }
    kill(child.pid, SIGCONT);
    for (int i = 0; i < CROWD; i++)
        put(child.socket, (card[]){card_of(&crowd[i])}, sizeof(card));
    for (int i = 0; i < CROWD; i++)
        assert_int_equal(await(crowd[i].sends).status, FV_WC_SUCCESS);
    dismiss(child);
    assert_ok(fv_close_device(h.context));
}

static void run_out_of_descriptors(int socket)
{
    struct rlimit plenty;

    h = open_host("soft0", SIZE);
    e = make_end(&h, FV_QPT_RC, NULL);
    getrlimit(RLIMIT_NOFILE, &plenty);
    assert_return_code(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, plenty.rlim_max}), errno);
    put(socket, (card[]){card_of(&e)}, sizeof(card));
    get(socket, &e.peer, sizeof(card));
    setrlimit(RLIMIT_NOFILE, &plenty);
    assert_ok(try_connect(&e, e.peer));
    meet(socket);
}

TEST(a_peer_that_is_out_of_descriptors_for_a_while_is_reached_afterwards)
{
    process child = spawn(run_out_of_descriptors);

    h = open_host("soft0", SIZE);
    e = make_end(&h, FV_QPT_RC, NULL);
    get(child.socket, &e.peer, sizeof(card));
    assert_ok(try_connect(&e, e.peer));
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, 8));
    for (int i = 0; i < 20; i++, poll(NULL, 0, 1))
        assert_int_equal(fv_poll_cq(e.sends, 1, &(fv_wc){0}), 0);
    put(child.socket, (card[]){card_of(&e)}, sizeof(card));
    assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
    dismiss(child);
}

static void receive_one_and_exit(int socket)
{
    connect_one(socket);
    post_receive(&e, 0, 8);
    assert_int_equal(await(e.receives).status, FV_WC_SUCCESS);
}

TEST(a_receiver_that_exits_at_once_does_not_fail_the_sender)
{
    for (int round = 0; round < 50; round++) {
        process child = spawn(receive_one_and_exit);

        connect_one(child.socket);
        post(&e, request(&e, FV_WR_SEND, 0, 8));
        join(child);
        assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
        close_one(NULL);
    }
}

static void use_the_parents_objects(int socket)
{
    fv_wc wc;

    assert_fails(fv_poll_cq(e.sends, 1, &wc), ECHILD, "parent");
    assert_fails(fv_destroy_qp(e.qp), ECHILD, "parent");
    assert_fails(fv_dereg_mr(h.mr), ECHILD, "parent");
    assert_fails(fv_close_device(h.context), ECHILD, "parent");
    (void)socket;
}

TEST(a_child_cannot_harm_the_parents_objects)
{
    process target = start_target();

    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, SIZE));
    join(spawn(use_the_parents_objects));
    assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
    write_and_read_back(2);
    dismiss(target);
}

static void leave_an_orphan(int socket)
{
    connect_one(socket);
    meet(socket);
    if (!fork()) {
        put(socket, "", 1);
        _exit(read(socket, &(char){0}, 1) != 0);
    }
    pause();
}

TEST(a_child_does_not_keep_its_dead_parent_looking_alive)
{
    process child = spawn(leave_an_orphan);

    connect_one(child.socket);
    assert_int_equal(run(&e, request(&e, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    meet(child.socket);
    get(child.socket, &(char){0}, 1);
    kill(child.pid, SIGKILL);
    assert_int_equal(waitpid(child.pid, NULL, 0), child.pid);
    assert_int_equal(run(&e, request(&e, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
    close(child.socket);
}

/* Every rank connects to every other, then for each round sends to all and hears from all. */
static struct {
    int size, rounds, rank;
    card (*cards)[MESH];
} mesh;

static void be_a_rank(int socket)
{
    end ends[MESH];

    h = open_host("soft0", SIZE);
    for (int peer = 0; peer < mesh.size; peer++) {
        ends[peer] = make_end(&h, FV_QPT_RC, NULL);
        mesh.cards[mesh.rank][peer] = card_of(&ends[peer]);
    }
    meet(socket);
    for (int peer = 0; peer < mesh.size; peer++)
        assert_ok(try_connect(&ends[peer], mesh.cards[peer][mesh.rank]));
    meet(socket);
    for (int round = 0; round < mesh.rounds; round++) {
        memcpy(h.memory, (int[]){mesh.rank, round}, 8);
        for (int peer = 0; peer < mesh.size; peer++) {
            post_receive(&ends[peer], 8 + 8 * (size_t)peer, 8);
            post(&ends[peer], request(&ends[peer], FV_WR_SEND, 0, 8));
        }
        for (int peer = 0; peer < mesh.size; peer++) {
            const int expected[] = {peer, round};

            assert_int_equal(await(ends[peer].sends).status, FV_WC_SUCCESS);
            assert_int_equal(await(ends[peer].receives).status, FV_WC_SUCCESS);
            assert_memory_equal(h.memory + 8 + 8 * (size_t)peer, expected, 8);
        }
    }
}

static void run_mesh(int size, int rounds)
{
    size_t bytes = MESH * sizeof *mesh.cards;
    process ranks[MESH];

    mesh.size = size;
    mesh.rounds = rounds;
    mesh.cards = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (mesh.rank = 0; mesh.rank < size; mesh.rank++)
        ranks[mesh.rank] = spawn(be_a_rank);
    for (int barrier = 0; barrier < 2; barrier++) {
        for (int rank = 0; rank < size; rank++)
            get(ranks[rank].socket, &(char){0}, 1);
        for (int rank = 0; rank < size; rank++)
            put(ranks[rank].socket, "", 1);
    }
    for (int rank = 0; rank < size; rank++)
        join(ranks[rank]);
    munmap(mesh.cards, bytes);
}

TEST(eight_spinning_processes_all_make_progress)
{
    run_mesh(BUSY, ROUNDS);
}

TEST(a_full_mesh_of_32_processes_works)
{
    run_mesh(MESH, 10);
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;

    if (!folder)
        FAIL_AT(__FILE__, __LINE__, "cannot list descriptors\n");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* Both processes run this. It fills every ring, in both directions, so the figure is the worst. */
static void hold_many_connections(int socket)
{
    static end ends[CONNECTIONS];
    struct rusage before, after;

    assert_return_code(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}), errno);
    getrusage(RUSAGE_SELF, &before);
    h = open_host("soft0", SIZE);
    for (int i = 0; i < CONNECTIONS; i++) {
        ends[i] = make_end(&h, FV_QPT_RC, NULL);
        connect_over(&ends[i], socket);
    }
    for (int i = 0; i < CONNECTIONS; i++)
        post(&ends[i], request(&ends[i], FV_WR_RDMA_WRITE, 0, 3 << 20));
    for (int i = 0; i < CONNECTIONS; i++)
        assert_int_equal(await(ends[i].sends).status, FV_WC_SUCCESS);
    meet(socket);
    getrusage(RUSAGE_SELF, &after);
    print_message("%ld MiB more, %zu descriptors\n", (after.ru_maxrss - before.ru_maxrss) >> 10,
                  count_descriptors());
    fflush(NULL);
#ifndef __SANITIZE_THREAD__ /* whose shadow memory would count */
    assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, 256 << 10);
#endif
    assert_in_range(count_descriptors(), CONNECTIONS, CONNECTIONS + 32);
}

static void be_both_sides(int socket)
{
    process other = spawn(hold_many_connections);

    (void)socket;
    hold_many_connections(other.socket);
    join(other);
}

TEST(connections_by_the_hundred_fit_the_default_limits)
{
    join(spawn(be_both_sides));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_sleeping_target_serves_writes_reads_and_atomics, close_one),
        cmocka_unit_test_teardown(a_long_write_goes_on_while_both_processes_sleep, close_one),
        cmocka_unit_test_teardown(an_idle_device_uses_under_one_percent_of_a_core, close_one),
        cmocka_unit_test_teardown(a_stopped_peer_is_waited_for_beyond_the_retry_time, close_one),
        cmocka_unit_test_teardown(
            an_empty_write_waits_while_the_peer_is_stopped_and_fails_once_it_is_killed, close_one),
        cmocka_unit_test(hundreds_of_qps_connect_to_a_process_that_is_stopped_meanwhile),
        cmocka_unit_test_teardown(
            a_peer_that_is_out_of_descriptors_for_a_while_is_reached_afterwards, close_one),
        cmocka_unit_test(a_receiver_that_exits_at_once_does_not_fail_the_sender),
        cmocka_unit_test_teardown(a_child_cannot_harm_the_parents_objects, close_one),
        cmocka_unit_test_teardown(a_child_does_not_keep_its_dead_parent_looking_alive, close_one),
        cmocka_unit_test(eight_spinning_processes_all_make_progress),
        cmocka_unit_test(a_full_mesh_of_32_processes_works),
        cmocka_unit_test(connections_by_the_hundred_fit_the_default_limits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
