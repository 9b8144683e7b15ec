/* A device or a poller, and what is made from it and ends with it: connections, listeners, pollers
 * and groups. No call here needs a lock. */
#ifndef FVI_DEVICE_PARENT_H
#define FVI_DEVICE_PARENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "device/fork.h"

typedef struct fvi_parent {
    unsigned generation; /* of the process that made it */
    atomic_uint references;
    void (*destroy)(struct fvi_parent *parent);

    pthread_mutex_t lock;
    pthread_cond_t visit_ended;
    fvi_list children;
    bool is_ending;
} fvi_parent;

typedef struct fvi_child fvi_child;

/* What a parent needs of a child. None of the calls holds a lock. */
typedef struct fvi_child_kind {
    /* Refuses new posts and waits for the unfinished ones. Returns 0, -ETIMEDOUT or -EINTR. These
     * two are NULL for what posts nothing. */
    int (*finish)(fvi_child *child, int64_t timeout_ns);
    /* Reports a failure that lost work, unless some call has. */
    int (*report_loss)(fvi_child *child);
    void (*abort)(fvi_child *child);
} fvi_child_kind;

struct fvi_child {
    const fvi_child_kind *kind;
    fvi_parent *parent;
    fvi_list node;
    unsigned visitors; /* threads that are ending the parent, and are calling it */
};

/* It starts with one reference. */
void fvi_parent_init(fvi_parent *parent, void (*destroy)(fvi_parent *parent));

static inline bool fvi_parent_is_inherited(const fvi_parent *parent)
{
    return FVI_UNLIKELY(parent->generation != fvi_generation);
}

void fvi_parent_hold(fvi_parent *parent);

/* The last drop destroys it, so none of the device's own threads may call this. */
void fvi_parent_drop(fvi_parent *parent);

/* What fvi_child_kind says, for all its children together. From the first it takes no more. */
int fvi_parent_finish(fvi_parent *parent, int64_t timeout_ns);
int fvi_parent_report_loss(fvi_parent *parent);
void fvi_parent_abort(fvi_parent *parent);

/* Holds the parent, unless that is ending. May be called under the service's lock. */
int fvi_child_add(fvi_parent *parent, fvi_child *child, fvi_error *error);

/* Aborts the child, and waits until its parent has no more calls in it. Returns the parent, which
 * the caller drops once the child is freed. */
fvi_parent *fvi_child_remove(fvi_child *child);

/* The public shutdown, close and abort of any child. */
int fvi_child_shutdown(fvi_child *child, int64_t timeout_ns);
int fvi_child_close(fvi_child *child, int64_t timeout_ns);
void fvi_child_abort(fvi_child *child);

#endif
