/* Times an echo server on soft0, between two pinned processes, with the default options.
 *
 *   bench_poller lone|IDLE COUNT CPU CPU
 *
 * The server has a lone connection, or a poller with IDLE members besides the client. It prints
 * nanoseconds for one round trip of 8 bytes, the mean of COUNT after a tenth as many to warm up. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "program.h"
#include "timing.h"

#define PATIENCE INT64_C(20000000000)
#define LOOPBACK "127.0.0.1"

static const char usage[] = "usage: bench_poller lone|IDLE COUNT CPU CPU";

static uint64_t idle, cpus[2];
static uint16_t port;
static int port_pipe[2]; /* each child writes the port there once it is ready */

static fv_device *open_on(uint64_t cpu)
{
    fv_device *device;

    pin(cpu);
    check(fv_device_open("soft0", NULL, &device));
    return device;
}

static void say_ready(void)
{
    require(write(port_pipe[1], &port, sizeof port) == sizeof port, "the client has ended");
}

static void echo(fv_connection *connection)
{
    fv_message message;
    uint64_t word;

    check(fv_connection_recv(connection, &message, &word, sizeof word, FV_FOREVER));
    check(fv_connection_send_bytes(connection, &word, message.length, 0, 0));
}

static _Noreturn void serve_alone(void)
{
    fv_connection *client;
    fv_listener *listener;

    check(fv_device_listen(open_on(cpus[1]), LOOPBACK, 0, NULL, &listener));
    port = fv_listener_port(listener);
    say_ready();
    check(fv_listener_accept(listener, PATIENCE, &client));
    for (;;)
        echo(client);
}

static _Noreturn void serve_on_a_poller(void)
{
    fv_connection *client;
    fv_listener *listener;
    fv_poller *poller;
    fv_ready ready[16];

    check(fv_poller_create(open_on(cpus[1]), NULL, 0, &poller));
    check(fv_poller_listen(poller, LOOPBACK, 0, &listener));
    port = fv_listener_port(listener);
    say_ready();
    for (;;) {
        uint64_t count =
            check(fv_poller_wait(poller, ready, sizeof ready / sizeof *ready, FV_FOREVER));

        for (uint64_t i = 0; i < count; i++)
            if (ready[i].listener)
                check(fv_listener_accept(ready[i].listener, 0, &client));
            else
                echo(ready[i].connection);
    }
}

static _Noreturn void be_idle(void)
{
    fv_connection *member;
    fv_poller *poller;

    check(fv_poller_create(open_on(cpus[0]), NULL, 0, &poller));
    for (uint64_t i = 0; i < idle; i++) {
        check(fv_poller_connection(poller, &member));
        check(fv_connection_dial(member, LOOPBACK, port));
        check(fv_connection_wait_connected(member, PATIENCE));
    }
    say_ready();
    for (;;)
        pause();
}

static pid_t start(void (*role)(void))
{
    require(!pipe(port_pipe), "cannot make a pipe");

    pid_t child = fork();

    require(child >= 0, "cannot fork");
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        role();
    }
    close(port_pipe[1]);
    require(read(port_pipe[0], &port, sizeof port) == sizeof port, "another process failed");
    close(port_pipe[0]);
    return child;
}

static void stop(pid_t child)
{
    int status;

    kill(child, SIGKILL);
    require(waitpid(child, &status, 0) == child && WIFSIGNALED(status), "another process failed");
}

static void ask(fv_connection *connection, uint64_t count)
{
    for (uint64_t word = 0, answer; word < count; word++) {
        fv_message message;

        check(fv_connection_send_bytes(connection, &word, sizeof word, 0, 0));
        check(fv_connection_recv(connection, &message, &answer, sizeof answer, PATIENCE));
        require(answer == word, "a message was lost or out of order");
    }
}

int main(int argc, char **argv)
{
    require(argc == 5, usage);

    bool is_lone = strcmp(argv[1], "lone") == 0;

    idle = is_lone ? 0 : number(argv[1], 0, 1 << 20, usage);
    for (int i = 0; i < 2; i++)
        cpus[i] = number(argv[3 + i], 0, CPU_SETSIZE - 1, usage);

    uint64_t count = number(argv[2], 1, INT64_MAX, usage);
    fv_connection *connection;
    struct rlimit descriptors;

    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);

    pid_t server = start(is_lone ? serve_alone : serve_on_a_poller), idlers = start(be_idle);

    check(fv_device_dial(open_on(cpus[0]), LOOPBACK, port, NULL, PATIENCE, &connection));
    ask(connection, count / 10 + 1);

    double start_time = nanoseconds();

    ask(connection, count);
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.TaintedDiv): number() has refused 0
    printf("%.2f\n", (nanoseconds() - start_time) / (double)count);
    stop(server);
    stop(idlers);
    return EXIT_SUCCESS;
}
