/* Workers stream to each other while this process stops, kills and restarts them at random. Every
 * acknowledged byte must arrive intact, as worker.c checks; every stream must come back; and worker
 * 0, who is never killed, must not grow.
 *
 *   test_soak [SECONDS [SEED]]
 */
#include <dirent.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak.h"

enum { LEAST_DEATHS = 10, SPARE_DESCRIPTORS = 24 };

static ledger *shared;
static pid_t pids[WORKERS];
static uint64_t random_state, deaths;

void give_up(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    _exit(1);
}

static unsigned below(unsigned limit)
{
    return (unsigned)(next_random(&random_state) % limit);
}

/* The socket stays bound, so that no other program gets the port while its listener is dead. */
static uint16_t reserve_port(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}))
        give_up("cannot reserve a port");
    return ntohs(address.sin_port);
}

static void set_up(uint64_t seed)
{
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        give_up("cannot map the ledger");
    shared->seed = random_state = seed;
    for (size_t i = 0; i < TEXT_SIZE; i++)
        shared->text[i] = (uint8_t)below(256);
    for (int i = 0; i < WORKERS * WORKERS; i++)
        shared->streams[i / WORKERS][i % WORKERS].port = reserve_port();
}

static void start(int worker)
{
    uint64_t life = shared->lives[worker];

    pids[worker] = fork();
    if (pids[worker] < 0)
        give_up("cannot fork");
    if (!pids[worker]) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(shared, worker, life);
    }
}

static void slay(int worker)
{
    int status;

    shared->lives[worker] = (shared->lives[worker] | 1) + 1;
    kill(pids[worker], SIGKILL);
    if (waitpid(pids[worker], &status, 0) < 0 || !WIFSIGNALED(status) ||
        WTERMSIG(status) != SIGKILL)
        give_up("worker %d ended by itself, with status %#x", worker, status);
}

static void await_every_stream(void)
{
    int64_t deadline = fvi_now() + 2 * PATIENCE;

    for (int i = 0; i < WORKERS * WORKERS; i++) {
        const stream *each = &shared->streams[i / WORKERS][i % WORKERS];
        uint64_t steps = each->steps;
        int status;

        while (i / WORKERS != i % WORKERS && each->steps < steps + SLOTS) {
            if (waitpid(-1, &status, WNOHANG) > 0)
                give_up("a worker ended by itself, with status %#x", status);
            if (fvi_now() > deadline)
                give_up("the stream from worker %d to %d has stalled", i / WORKERS, i % WORKERS);
            usleep(1000);
        }
    }
}

/* One death in three follows the last so closely that it falls into a set-up. */
static void strike(void)
{
    int worker = 1 + (int)below(WORKERS - 1);

    if (below(3))
        await_every_stream();
    usleep(below(40000) >> below(4));
    if (!below(4)) {
        kill(pids[worker], SIGSTOP);
        usleep(below(10000));
    }
    slay(worker);
    deaths++;
    start(worker);
}

static int count_entries(const char *folder)
{
    char path[64];
    int count = 0;

    snprintf(path, sizeof(path), "/proc/%d/%s", (int)pids[0], folder);

    DIR *listing = opendir(path);

    if (!listing)
        give_up("cannot list %s", path);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

#define TOTAL(field) total(&shared->streams[0][0].field)

static uint64_t total(const _Atomic uint64_t *first)
{
    uint64_t sum = 0;

    for (int i = 0; i < WORKERS * WORKERS; i++)
        sum += *(const _Atomic uint64_t *)((const char *)first + i * sizeof(stream));
    return sum;
}

int main(int argc, char **argv)
{
    int64_t began = fvi_now(), seconds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;

    set_up(argc > 2 ? strtoull(argv[2], NULL, 0) : 1);
    for (int worker = 0; worker < WORKERS; worker++)
        start(worker);
    await_every_stream();

    int descriptors = count_entries("fd");

    while (fvi_now() - began < seconds * FVI_SECOND || deaths < LEAST_DEATHS)
        strike();
    await_every_stream();

    int descriptors_now = count_entries("fd");

    for (int worker = 0; worker < WORKERS; worker++)
        slay(worker);
    printf("%lu deaths in %ld s; %lu operations and %lu MiB acknowledged, all intact; %lu streams "
           "lost their sender and %lu their receiver; worker 0 went from %d descriptors to %d\n",
           deaths, (fvi_now() - began) / FVI_SECOND, TOTAL(steps), TOTAL(bytes) >> 20,
           TOTAL(dead_senders), TOTAL(dead_receivers), descriptors, descriptors_now);
    return !TOTAL(dead_senders) || !TOTAL(dead_receivers) ||
           descriptors_now > descriptors + SPARE_DESCRIPTORS;
}
