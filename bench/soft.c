/* Times soft0 between two pinned processes, through level 2 with its default options.
 *
 *   bench_soft latency|rate|bandwidth|messenger SIZE COUNT CPU CPU
 *
 * It prints nanoseconds for one operation, the mean of COUNT after a tenth as many to warm up. All
 * data is in memory from malloc(), and the receiver checks what came. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <flatverbs.h>

#include "program.h"
#include "timing.h"

#define PATIENCE INT64_C(20000000000)

enum {
    LONGEST_SEND = 4096, /* the default max_message */
    BURST = 32,          /* a stream keeps up to three of these in flight */
};

typedef struct side {
    fv_connection *connection;
    fv_messenger *messenger; /* made at its first use */
    fv_region *source;
    fv_remote_region target; /* the peer's `in` */
    unsigned char *out, *in;
    size_t size;
    uint64_t sent, received;
} side;

static uint64_t post_write(side *self, uint32_t flags)
{
    return check(fv_connection_write(self->connection, self->source, 0, self->size, &self->target,
                                     0, flags, (uint32_t)self->sent));
}

/* A numbered send; or, if that would be too long, a write with the number as its immediate. */
static uint64_t post_message(side *self)
{
    self->sent++;
    if (self->size > LONGEST_SEND)
        return post_write(self, FV_POST_IMM);
    return check(fv_connection_send_bytes(self->connection, self->out, self->size, FV_POST_IMM,
                                          (uint32_t)self->sent));
}

static void take_message(side *self)
{
    fv_message message;

    check(fv_connection_recv(self->connection, &message, self->in, self->size, PATIENCE));
    require(message.imm == (uint32_t)++self->received && message.length == self->size,
            "a message was lost, cut short or out of order");
}

static void pace(const side *self, uint64_t ticket)
{
    if (ticket % BURST == 0 && ticket > UINT64_C(2) * BURST)
        check(fv_connection_wait(self->connection, ticket - UINT64_C(2) * BURST, PATIENCE));
}

static void ping(side *self, uint64_t count)
{
    while (count--) {
        post_message(self);
        take_message(self);
    }
}

static void pong(side *self, uint64_t count)
{
    while (count--) {
        take_message(self);
        post_message(self);
    }
}

/* A stream ends when its receiver has answered the last message. */
static void send_stream(side *self, uint64_t count)
{
    while (--count)
        pace(self, post_message(self));
    ping(self, 1);
}

static void receive_stream(side *self, uint64_t count)
{
    while (--count)
        take_message(self);
    pong(self, 1);
}

static void write_stream(side *self, uint64_t count)
{
    while (count--)
        pace(self, post_write(self, 0));
    check(fv_connection_drain(self->connection, PATIENCE));
}

/* The target of writes has nothing to do, so it sleeps and leaves them to the device. */
static void be_written_to(side *self, uint64_t count)
{
    (void)self, (void)count;
}

static fv_messenger *messenger_of(side *self)
{
    if (!self->messenger)
        check(fv_messenger_create(self->connection, NULL, &self->messenger));
    return self->messenger;
}

static void take_from(fv_messenger *messenger, side *self)
{
    size_t length;

    check(fv_messenger_recv_into(messenger, self->in, self->size, &length, PATIENCE));
    require(length == self->size, "a message was cut short");
}

static void ping_by_messenger(side *self, uint64_t count)
{
    for (fv_messenger *messenger = messenger_of(self); count--;) {
        check(fv_messenger_send(messenger, self->out, self->size, PATIENCE));
        take_from(messenger, self);
    }
}

static void pong_by_messenger(side *self, uint64_t count)
{
    for (fv_messenger *messenger = messenger_of(self); count--;) {
        take_from(messenger, self);
        check(fv_messenger_send(messenger, self->out, self->size, PATIENCE));
    }
}

static const struct kind {
    const char *name;
    void (*lead)(side *self, uint64_t count), (*follow)(side *self, uint64_t count);
    int legs;
} kinds[] = {
    {"latency", ping, pong, 2},
    {"rate", send_stream, receive_stream, 1},
    {"bandwidth", write_stream, be_written_to, 1},
    {"messenger", ping_by_messenger, pong_by_messenger, 2},
};

static void exchange(int socket, void *data, size_t size)
{
    require(send(socket, data, size, MSG_NOSIGNAL) == (ssize_t)size &&
                recv(socket, data, size, MSG_WAITALL) == (ssize_t)size,
            "the other process has ended");
}

static void meet(int socket)
{
    exchange(socket, &(char){0}, 1);
}

static side connect_side(int socket, size_t size)
{
    side self = {.out = malloc(size), .in = calloc(1, size), .size = size};
    fv_endpoint endpoint;
    fv_device *device;
    fv_region *target;

    require(self.out && self.in, "out of memory");
    for (size_t i = 0; i < size; i++)
        self.out[i] = (unsigned char)(1 + i % 251);
    check(fv_device_open("soft0", NULL, &device));
    check(fv_region_register(device, self.out, size, 0, &self.source));
    check(fv_region_register(device, self.in, size, FV_REMOTE_WRITE, &target));
    check(fv_region_remote(target, &self.target));
    exchange(socket, &self.target, sizeof self.target);
    check(fv_connection_create(device, NULL, &self.connection));
    check(fv_connection_endpoint(self.connection, &endpoint));
    exchange(socket, &endpoint, sizeof endpoint);
    check(fv_connection_connect(self.connection, &endpoint));
    meet(socket);
    return self;
}

static void follow(const struct kind *kind, int socket, size_t size, uint64_t count)
{
    side self = connect_side(socket, size);

    kind->follow(&self, count / 10 + 1);
    kind->follow(&self, count);
    meet(socket);
    require(!memcmp(self.in, self.out, size), "the data came wrong");
}

static double lead(const struct kind *kind, int socket, size_t size, uint64_t count)
{
    side self = connect_side(socket, size);
    double start, taken;

    kind->lead(&self, count / 10 + 1);
    start = nanoseconds();
    kind->lead(&self, count);
    taken = nanoseconds() - start;
    meet(socket);
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.TaintedDiv): number() has refused 0
    return taken / (double)count / kind->legs;
}

static const char usage[] = "usage: bench_soft latency|rate|bandwidth|messenger SIZE COUNT CPU CPU";

static const struct kind *find_kind(const char *name)
{
    size_t i = 0;

    while (strcmp(kinds[i].name, name) != 0)
        require(++i < sizeof kinds / sizeof *kinds, usage);
    return &kinds[i];
}

int main(int argc, char **argv)
{
    require(argc == 6, usage);

    const struct kind *kind = find_kind(argv[1]);
    uint64_t size = number(argv[2], 1, 1 << 30, usage),
             count = number(argv[3], 1, INT64_MAX, usage);
    uint64_t cpus[] = {number(argv[4], 0, CPU_SETSIZE - 1, usage),
                       number(argv[5], 0, CPU_SETSIZE - 1, usage)};
    int sockets[2], status;
    pid_t child;

    require(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "cannot make a socket");
    child = fork();
    require(child >= 0, "cannot fork");
    pin(cpus[!child]);
    close(sockets[!!child]);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        follow(kind, sockets[1], size, count);
        return EXIT_SUCCESS;
    }

    double each = lead(kind, sockets[0], size, count);

    require(waitpid(child, &status, 0) == child && !status, "the other process failed");
    printf("%.2f\n", each);
    return EXIT_SUCCESS;
}
