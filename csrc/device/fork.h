/* What a forked child gives up at once. Its copy of a socket would hide the parent's death from the
 * peer, and its copy of a card's descriptor would keep the parent's queue pairs answering. */
#ifndef FVI_DEVICE_FORK_H
#define FVI_DEVICE_FORK_H

#include <stdbool.h>

#include "base/list.h"

/* Counts the forks that led to this process: a test of ownership that needs no system call. */
extern __attribute__((visibility("hidden"))) unsigned fvi_generation;

/* A descriptor that stays with this process. All zero is none. */
typedef struct fvi_unshared {
    fvi_list node;
    int fd;
    bool is_card; /* its mappings keep it open too */
} fvi_unshared;

void fvi_unshared_start(fvi_unshared *unshared, int fd, bool is_card);

/* Call it before closing the descriptor. Does nothing to one that is not started. */
void fvi_unshared_stop(fvi_unshared *unshared);

#endif
