/* A poller of a plain user, under a kernel's limit on locked memory. */
#include <sys/resource.h>
#include <unistd.h>

#include "server.h"

#define NOBODY 65534

static struct rlimit roots_limit;

/* Root is exempt from the limit. */
static int become_plain_user(void **state)
{
    (void)state;
    return getrlimit(RLIMIT_MEMLOCK, &roots_limit) ||
           setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, roots_limit.rlim_max}) ||
           seteuid(NOBODY);
}

static int become_root(void **state)
{
    (void)state;
    return seteuid(0) || setrlimit(RLIMIT_MEMLOCK, &roots_limit);
}

/* The clients are in this process, and count against the same limit. */
TEST(a_hundred_clients_fit_in_8_mib)
{
    enum { CLIENTS = 100 };
    server self = server_open(NULL, 0);
    session ends[CLIENTS];

    for (int i = 0; i < CLIENTS; i++)
        ends[i] = session_open(&self, OPTIONS(.send_depth = 1, .recv_depth = 1));
    for (int i = 0; i < CLIENTS; i++)
        assert_served(&self, ends[i]);
    for (int i = 0; i < CLIENTS; i++)
        session_release(ends[i]);
    server_release(&self);
}

static void run_out(uint32_t setup)
{
    const fv_connection_options *small = OPTIONS(.send_depth = 1, .recv_depth = 1, .setup = setup);
    /* Each member takes 4 MiB. */
    server self = server_open(OPTIONS(.recv_depth = 1024, .setup = setup), FV_POLLER_PRIVATE_RECVS);
    session first = session_open(&self, small);
    fv_connection *second;

    assert_fails(
        fv_device_dial(self.clients_device, LOOPBACK, self.port, small, LONG_WAIT, &second),
        ECONNREFUSED, "the locked-memory limit is 8 MiB");
    assert_quiet(&self);
    assert_served(&self, first);
    session_release(first);
    first = session_open(&self, small);
    assert_served(&self, first);
    session_release(first);
    server_release(&self);
}

TEST(out_of_locked_memory_a_client_is_told_and_the_server_goes_on)
{
    run_out(FV_SETUP_TCP);
}

TEST(and_so_by_rdma_cm)
{
    run_out(FV_SETUP_RDMA_CM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_clients_fit_in_8_mib),
        cmocka_unit_test(out_of_locked_memory_a_client_is_told_and_the_server_goes_on),
        cmocka_unit_test(and_so_by_rdma_cm),
    };

    return cmocka_run_group_tests(tests, become_plain_user, become_root);
}
