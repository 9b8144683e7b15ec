#include "device/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/compiler.h"

unsigned fvi_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fvi_list all = {&all, &all};

void fvi_unshared_start(fvi_unshared *unshared, int fd, bool is_card)
{
    pthread_mutex_lock(&lock);
    unshared->fd = fd;
    unshared->is_card = is_card;
    fvi_list_append(&all, &unshared->node);
    pthread_mutex_unlock(&lock);
}

void fvi_unshared_stop(fvi_unshared *unshared)
{
    pthread_mutex_lock(&lock);
    if (unshared->node.next)
        fvi_list_remove(&unshared->node);
    pthread_mutex_unlock(&lock);
}

/* Providers map their queues and doorbells from the card's descriptor, and tell nobody where. */
static void unmap_cards(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[256], *rest;

    if (!maps)
        return;
    for (bool starts = true; fgets(line, sizeof(line), maps); starts = strchr(line, '\n')) {
        if (!starts || !strstr(line, " /dev/infiniband/uverbs"))
            continue;

        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

        if (mmap((void *)start, end - start, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
                 0) == MAP_FAILED)
            munmap((void *)start, end - start);
    }
    fclose(maps);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

/* The numbers and addresses stay taken, so that a stray use of one reaches nothing of the child's.
 */
static void in_child(void)
{
    int null = fvi_list_is_empty(&all) ? -1 : open("/dev/null", O_RDWR | O_CLOEXEC);
    bool had_card = false;

    fvi_generation++;
    FVI_LIST_FOR_EACH (node, &all) {
        const fvi_unshared *unshared = FVI_CONTAINER_OF(node, fvi_unshared, node);

        had_card |= unshared->is_card;
        if (dup3(null, unshared->fd, O_CLOEXEC) < 0)
            close(unshared->fd);
    }
    fvi_list_init(&all);
    if (null >= 0)
        close(null);
    if (had_card)
        unmap_cards();
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}
