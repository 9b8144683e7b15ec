/* Level 2 on devices with awkward limits, as the recording libibverbs plays them. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

static char log_path[] = "/tmp/flatverbs-level2-XXXXXX";

static const fv_remote_region far = {0x100000, UINT64_C(1) << 40, 7, ALL_REMOTE};

static end open_looped(const char *config, const fv_connection_options *options)
{
    end made = {0};
    fv_endpoint endpoint;

    setenv("RECORDING_CONFIG", config, 1);
    assert_ok(truncate(log_path, 0));
    assert_ok(fv_device_open("rec0", NULL, &made.device));
    assert_ok(fv_connection_create(made.device, options, &made.connection));
    assert_ok(fv_connection_endpoint(made.connection, &endpoint));
    assert_ok(fv_connection_connect(made.connection, &endpoint));
    return made;
}

static void release(end *self)
{
    fv_connection_release(self->connection);
    assert_ok(fv_region_release(self->region));
    fv_device_release(self->device);
}

/* How many logged calls of `name` have `words` in them. */
static int logged(const char *name, const char *words)
{
    FILE *log = fopen(log_path, "r");
    char line[4096];
    int count = 0;

    if (!log)
        FAIL_AT(__FILE__, __LINE__, "cannot read %s\n", log_path);
    while (fgets(line, sizeof(line), log)) {
        line[strcspn(line, "\n")] = ' ';
        count += !strncmp(line, name, strlen(name)) && strstr(line, words);
    }
    fclose(log);
    return count;
}

TEST(atomics_that_are_stated_but_refused_are_not_listed)
{
    end self = open_looped("device rec0 remote_atomics=0", NULL);

    assert_fails(fv_connection_fetch_add(self.connection, &far, 0, 1, NULL, 0), EOPNOTSUPP,
                 "no atomics");
    assert_done(self.connection, send_text(self.connection, "works"));
    release(&self);
}

TEST(a_transfer_is_split_at_the_ports_limit_and_notifies_once)
{
    end self =
        open_looped("device rec0; port max_msg_sz=65536; gid 0 ::ffff:192.0.2.10 v2 lo", NULL);

    assert_ok(fv_region_register_address(self.device, 0x5000000, 1 << 20, 0, &self.region));
    assert_done(self.connection, fv_connection_write(self.connection, self.region, 0, 65537, &far,
                                                     0, FV_POST_IMM, 1));
    assert_int_equal(logged("sge", "length=65536 "), 1);
    assert_int_equal(logged("sge", "length=1 "), 1);
    assert_int_equal(logged("post_send", "remote_addr=1114112 "), 1);
    assert_int_equal(logged("post_send", " opcode=1 "), 1);
    release(&self);
}

/* Reading either address would crash. */
TEST(device_memory_is_never_inlined)
{
    end self = open_looped("device rec0", NULL);
    fv_region *dmabuf;

    assert_ok(fv_region_register_address(self.device, 0x1000, 4096, 0, &self.region));
    assert_ok(
        fv_region_register_dmabuf(self.device, 0, 8192, 4096, 0x3000, FV_REMOTE_READ, &dmabuf));
    assert_ok(fv_region_remote(dmabuf, &self.remote));
    assert_int_equal(self.remote.address, 0x3000);
    assert_done(self.connection, fv_connection_send(self.connection, self.region, 0, 8, 0, 0));
    assert_done(self.connection, fv_connection_send(self.connection, dmabuf, 16, 8, 0, 0));
    assert_int_equal(logged("reg_dmabuf_mr", "offset=8192 "), 1);
    assert_int_equal(logged("sge", "addr=12304 "), 1);
    assert_int_equal(logged("post_send", "send_flags=2 "), 2);
    assert_ok(fv_region_release(dmabuf));
    release(&self);
}

TEST(only_the_first_request_behind_a_read_is_fenced)
{
    end self = open_looped("device rec0", OPTIONS(.max_inline = FV_OPTION_ZERO));
    fv_connection *connection = self.connection;

    assert_ok(fv_region_alloc(self.device, 64, 0, &self.region));
    assert_ok(fv_connection_read(connection, self.region, 0, 8, &far, 0, 0));
    assert_ok(fv_connection_write(connection, self.region, 0, 8, &far, 0, FV_POST_NO_FENCE, 0));
    assert_int_equal(logged("post_send", "send_flags=3 "), 0);
    assert_ok(fv_connection_write(connection, self.region, 0, 8, &far, 0, 0, 0));
    assert_ok(fv_connection_write(connection, self.region, 0, 8, &far, 0, 0, 0));
    assert_int_equal(logged("post_send", "send_flags=3 "), 1);
    release(&self);
}

/* A completion makes all earlier writes visible only if its own write is not relaxed. */
TEST(only_the_region_that_asks_for_it_is_relaxed)
{
    end self = open_looped("device rec0", NULL);
    char relaxed[32];

    assert_ok(fv_region_alloc(self.device, 64, FV_REGION_RELAXED_ORDERING, &self.region));
    assert_done(self.connection,
                fv_connection_read(self.connection, self.region, 0, 8, &far, 0, 0));
    snprintf(relaxed, sizeof(relaxed), "access=%d ",
             FV_ACCESS_LOCAL_WRITE | FV_ACCESS_RELAXED_ORDERING);
    assert_int_equal(logged("reg_mr", relaxed), 1);
    assert_true(logged("reg_mr", "") > 1);
    assert_int_equal(logged("reg_mr", "access=1 ") + logged("reg_mr", "access=0 "),
                     logged("reg_mr", "") - 1);
    release(&self);
}

TEST(a_refused_post_fails_the_connection)
{
    end self = open_looped("device rec0; fail post_send 12", NULL);

    assert_fails(outcome(self.connection, send_text(self.connection, "no")), EIO, "rec0");
    release(&self);
}

TEST(a_passing_errno_from_the_move_to_rts_is_final)
{
    static const int errnos[] = {ETIMEDOUT, EAGAIN, EINTR};

    for (size_t i = 0; i < sizeof(errnos) / sizeof(errnos[0]); i++) {
        end self = open_looped("device rec0", NULL);
        fv_connection *late;
        fv_endpoint endpoint;
        char config[64];

        assert_ok(fv_connection_create(self.device, NULL, &late));
        assert_ok(fv_connection_endpoint(late, &endpoint));
        snprintf(config, sizeof(config), "device rec0; fail modify_qp %d after=1", errnos[i]);
        setenv("RECORDING_CONFIG", config, 1);

        int code = fv_connection_connect(late, &endpoint);

        assert_true(code == -EHOSTUNREACH || code == -ENOMEM);
        assert_fails(receive_nothing(late, LONG_WAIT), -code, "RTS");
        fv_connection_release(late);
        release(&self);
    }
}

/* What a leak checker would count is the point of it, so it runs in a child that never gets there.
 */
static bool keeps_its_memory(const char *faults)
{
    end self = open_looped("device rec0", OPTIONS(.send_depth = 1));
    fv_connection *connection = self.connection;
    fv_remote_region granted;

    assert_ok(fv_region_alloc(self.device, 4096, FV_REGION_GRANTABLE, &self.region));
    assert_ok(fv_connection_grant(connection, self.region, 0, 64, FV_REMOTE_READ, &granted, 0));
    setenv("RECORDING_CONFIG", faults, 1);
    fv_connection_abort(connection);
    return fv_region_close(self.region) == -EBUSY;
}

TEST(memory_is_let_go_only_once_the_queue_pair_is_stopped)
{
    static const char *const faults[] = {"device rec0; fail destroy_qp 16",
                                         "device rec0; fail destroy_qp 16; fail modify_qp 16"};

    for (int is_alive = 0; is_alive < 2; is_alive++) {
        pid_t child = (pid_t)assert_ok(fork());
        int status;

        if (!child)
            _exit(10 + keeps_its_memory(faults[is_alive]));
        assert_ok(waitpid(child, &status, 0));
        assert_int_equal(status, (10 + is_alive) << 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(atomics_that_are_stated_but_refused_are_not_listed),
        cmocka_unit_test(a_transfer_is_split_at_the_ports_limit_and_notifies_once),
        cmocka_unit_test(device_memory_is_never_inlined),
        cmocka_unit_test(only_the_first_request_behind_a_read_is_fenced),
        cmocka_unit_test(only_the_region_that_asks_for_it_is_relaxed),
        cmocka_unit_test(a_refused_post_fails_the_connection),
        cmocka_unit_test(a_passing_errno_from_the_move_to_rts_is_final),
        cmocka_unit_test(memory_is_let_go_only_once_the_queue_pair_is_stopped),
    };

    close(mkstemp(log_path));
    setenv("RECORDING_LOG", log_path, 1);
    setenv("FLATVERBS_LIBIBVERBS", RECORDING_LIBRARY, 1);

    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    unlink(log_path);
    return failures;
}
