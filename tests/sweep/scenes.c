#include "scenes.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "check.h"
#include "faults.h"

#define PATIENCE   (20 * FVI_SECOND)
#define LOOPBACK   "127.0.0.1"
#define GUEST_HOST "192.0.2.1"

enum { SIDES = 2 };

/* A call that fails must leave its handle NULL, since all of these are released in any case. */
static struct stage {
    fv_device *devices[SIDES];
    fv_region *regions[3];
    fv_connection *connections[SIDES];
    fv_listener *listener;
    fv_group *groups[SIDES];
    fv_poller *pollers[SIDES];
    int code;
} stage;

static char failure[2 * FV_ERROR_MAX];
static bool was_struck;
static pid_t other_process;
static uint16_t other_port;

bool scene_was_struck(void)
{
    return was_struck;
}

const char *scene_failure(void)
{
    return failure;
}

static int64_t note(int64_t result, const char *call)
{
    if (result < 0) {
        stage.code = (int)result;
        snprintf(failure, sizeof(failure), "%s: %s", call, fv_last_error());
        assert_true(*fv_last_error());
    }
    return result;
}

/* Makes the call, unless an earlier one has failed. */
#define TRY(call) (stage.code ? stage.code : note((fvi_set_error("%s", ""), call), #call))

static int clear_stage(void)
{
    int code = stage.code;

    was_struck = faults_have_struck();
    fv_listener_release(stage.listener);
    for (int side = 0; side < SIDES; side++) {
        fv_connection_release(stage.connections[side]);
        fv_group_release(stage.groups[side]);
        fv_poller_release(stage.pollers[side]);
        fv_device_release(stage.devices[side]);
    }
    for (size_t i = 0; i < FVI_COUNT(stage.regions); i++)
        assert_ok(fv_region_release(stage.regions[i]));
    stage = (struct stage){0};
    return code;
}

static void open_devices(int count)
{
    const fv_device_options options = {.size = sizeof(options), .traffic_class = 32};

    for (int side = 0; side < count; side++)
        TRY(fv_device_open(test_device_name(), &options, &stage.devices[side]));
}

static fv_connection_options small(uint32_t setup)
{
    return (fv_connection_options){
        .size = sizeof(fv_connection_options), .send_depth = 4, .recv_depth = 4, .setup = setup};
}

static void send_word(fv_connection *from)
{
    int64_t ticket = TRY(fv_connection_send_bytes(from, "word", sizeof("word"), 0, 0));

    TRY(fv_connection_wait(from, (uint64_t)ticket, PATIENCE));
}

static int expect_silence(fv_connection *connection)
{
    fv_message message;
    int code = fv_connection_recv(connection, &message, NULL, 0, 0);

    return code == -ETIMEDOUT ? 0 : code;
}

static void receive_word(fv_connection *to)
{
    char word[8];
    fv_message message;

    if (TRY(fv_connection_recv(to, &message, word, sizeof(word), PATIENCE)) == 0)
        assert_string_equal(word, "word");
    /* A failure to post the buffer again is the next call's to report. */
    TRY(expect_silence(to));
}

static void talk(fv_connection *one, fv_connection *other)
{
    send_word(one);
    receive_word(other);
    send_word(other);
    receive_word(one);
    TRY(expect_silence(other));
}

int open_a_device(void)
{
    open_devices(1);
    return clear_stage();
}

int register_regions(void)
{
    static char memory[100];
    const size_t page = (size_t)getpagesize();
    const uint64_t offsets[] = {2 * page, 0};

    open_devices(1);
    TRY(fv_region_register(stage.devices[0], memory, sizeof(memory), 0, &stage.regions[0]));
    TRY(fv_region_alloc(stage.devices[0], 3 * page, FV_REGION_SHARED, &stage.regions[1]));
    TRY(fv_region_register_pages(stage.devices[0], fv_region_data(stage.regions[1]), offsets, 2,
                                 page, page, FV_REMOTE_READ, &stage.regions[2]));
    return clear_stage();
}

/* With all that a connection sets up only on demand: a timer, a descriptor and a window. */
int connect_by_endpoints(void)
{
    fv_connection_options options = small(0);
    fv_connection **ends = stage.connections;
    fv_endpoint endpoints[SIDES];
    fv_remote_region granted;

    options.keepalive_ns = 100 * FVI_SECOND;
    open_devices(SIDES);
    for (int side = 0; side < SIDES; side++) {
        TRY(fv_connection_create(stage.devices[side], &options, &ends[side]));
        TRY(fv_connection_endpoint(ends[side], &endpoints[side]));
    }
    for (int side = 0; side < SIDES; side++)
        TRY(fv_connection_connect(ends[side], &endpoints[!side]));
    TRY(fv_connection_fd(ends[1]));
    TRY(fv_connection_arm(ends[1]));
    TRY(fv_region_alloc(stage.devices[0], 64, FV_REGION_GRANTABLE, &stage.regions[0]));
    TRY(fv_connection_grant(ends[0], stage.regions[0], 0, 64, FV_REMOTE_READ, &granted, 0));
    talk(ends[0], ends[1]);
    return clear_stage();
}

static int dial_by(uint32_t setup, const char *host)
{
    const fv_connection_options options = small(setup);

    open_devices(SIDES);
    TRY(fv_device_listen(stage.devices[1], host, 0, &options, &stage.listener));
    TRY(fv_device_dial(stage.devices[0], host, fv_listener_port(stage.listener), &options, PATIENCE,
                       &stage.connections[0]));
    /* If the server has failed, this says so, where accepting would wait for another client. */
    send_word(stage.connections[0]);
    TRY(fv_listener_accept(stage.listener, PATIENCE, &stage.connections[1]));
    receive_word(stage.connections[1]);
    talk(stage.connections[1], stage.connections[0]);
    return clear_stage();
}

int dial_by_tcp(void)
{
    return dial_by(FV_SETUP_TCP, LOOPBACK);
}

int dial_as_pingpong(void)
{
    return dial_by(FV_SETUP_PINGPONG, LOOPBACK);
}

int dial_by_rdma_cm(void)
{
    return dial_by(FV_SETUP_RDMA_CM, test_address(GUEST_HOST));
}

/* A fault may end the client before the server has heard of it. Then only the client knows. */
static int await_poller(fv_poller *poller, fv_connection *client)
{
    fv_ready ready;
    int result = 0;

    for (int64_t deadline = fvi_now() + PATIENCE; !result && fvi_now() < deadline;) {
        result = fv_poller_wait(poller, &ready, 1, 100 * FVI_MILLISECOND);
        result = result ? result : expect_silence(client);
    }
    return result ? result : fvi_fail(ETIMEDOUT, "nothing became ready");
}

/* The server shares receive buffers, and the client does not. */
int serve_on_a_poller(void)
{
    const fv_connection_options options = small(FV_SETUP_TCP);
    fv_connection **ends = stage.connections;

    open_devices(SIDES);
    TRY(fv_poller_create(stage.devices[0], &options, FV_POLLER_PRIVATE_RECVS, &stage.pollers[0]));
    TRY(fv_poller_create(stage.devices[1], &options, 0, &stage.pollers[1]));
    TRY(fv_poller_listen(stage.pollers[1], LOOPBACK, 0, &stage.listener));
    TRY(fv_poller_connection(stage.pollers[0], &ends[0]));
    TRY(fv_connection_dial(ends[0], LOOPBACK, fv_listener_port(stage.listener)));
    send_word(ends[0]);
    TRY(await_poller(stage.pollers[1], ends[0]));
    TRY(fv_listener_accept(stage.listener, 0, &ends[1]));
    TRY(fv_poller_fd(stage.pollers[1]));
    TRY(await_poller(stage.pollers[1], ends[0]));
    receive_word(ends[1]);
    talk(ends[1], ends[0]);
    return clear_stage();
}

static int form_group(uint32_t flags)
{
    const fv_connection_options each = small(FV_SETUP_TCP);
    const fv_group_options options = {
        .size = sizeof(options), .host = LOOPBACK, .connection = &each, .flags = flags};
    char addresses[SIDES][FV_GROUP_ADDRESS_SIZE];
    fv_connection *to = NULL, *from = NULL, *self = NULL;

    open_devices(SIDES);
    for (uint32_t rank = 0; rank < SIDES; rank++) {
        TRY(fv_group_create(stage.devices[rank], rank, SIDES, &options, &stage.groups[rank]));
        TRY(fv_group_address(stage.groups[rank], addresses[rank], FV_GROUP_ADDRESS_SIZE));
    }
    for (uint32_t rank = 0; rank < SIDES; rank++)
        TRY(fv_group_join(stage.groups[rank], addresses, sizeof(addresses)));
    TRY(fv_group_connect_all(stage.groups[0], PATIENCE));
    TRY(fv_group_connection(stage.groups[0], 1, &to));
    TRY(fv_group_connection(stage.groups[1], 0, &from));
    TRY(fv_group_connection(stage.groups[0], 0, &self));
    talk(to, from);
    send_word(self);
    receive_word(self);
    return clear_stage();
}

int form_a_group(void)
{
    return form_group(0);
}

int form_a_group_with_private_receives(void)
{
    return form_group(FV_GROUP_PRIVATE_RECVS);
}

/* Answers each client's word, whatever became of the one before. */
static _Noreturn void serve(int port_pipe)
{
    const fv_connection_options options = small(FV_SETUP_TCP);
    fv_connection *client;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_devices(1);
    if (TRY(fv_device_listen(stage.devices[0], LOOPBACK, 0, &options, &stage.listener)))
        _exit(1);
    other_port = fv_listener_port(stage.listener);
    if (write(port_pipe, &other_port, sizeof(other_port)) < 0)
        _exit(1);
    while (!fv_listener_accept(stage.listener, FV_FOREVER, &client)) {
        stage.code = 0;
        receive_word(client);
        send_word(client);
        receive_word(client); /* which ends when the client does */
        fv_connection_release(client);
    }
    _exit(1);
}

void start_other_process(void)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    other_process = fork();
    assert_true(other_process >= 0);
    if (!other_process)
        serve(ends[1]);
    close(ends[1]);
    assert_int_equal(read(ends[0], &other_port, sizeof(other_port)), sizeof(other_port));
    close(ends[0]);
}

void stop_other_process(void)
{
    int status;

    kill(other_process, SIGKILL);
    assert_int_equal(waitpid(other_process, &status, 0), other_process);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

int dial_another_process(void)
{
    const fv_connection_options options = small(FV_SETUP_TCP);

    open_devices(1);
    TRY(fv_device_dial(stage.devices[0], LOOPBACK, other_port, &options, PATIENCE,
                       &stage.connections[0]));
    send_word(stage.connections[0]);
    receive_word(stage.connections[0]);
    return clear_stage();
}
