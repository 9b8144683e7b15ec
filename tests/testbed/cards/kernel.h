/* The pretended kernel's objects, and what a vendor adds to them. One lock guards everything. */
#ifndef FAKECARD_KERNEL_H
#define FAKECARD_KERNEL_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/types.h>

#define EXPORT       __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum { MAX_HANDLES = 1 << 16, MAX_DESCRIPTORS = 1 << 16 };

/* What a file descriptor of this process stands for. */
enum role { ORDINARY, DEVICE, INHERITED_DEVICE, COMPLETION_CHANNEL, ASYNC_EVENTS };

enum kind { PD, KEY, CQ, SRQ, QP, KINDS };

struct object {
    LIST_ENTRY(object) link;
    enum kind kind;
    uint32_t handle;        /* also the number of a queue, and a key's upper 24 bits */
    int device;             /* the descriptor that it was made through */
    uint64_t user_handle;   /* how events name it */
    struct object *uses[4]; /* the protection domain comes first */
    unsigned users;
    uint32_t completion_events_read, async_events_read;
    void *card; /* the vendor's own state, freed with the object */
};

/* A memory region or a memory window. */
struct key {
    struct object object;
    uint32_t value;
    enum ibv_mw_type window; /* 0 for a region */
    bool valid;
    unsigned access;
    uint64_t start, length; /* as requests address it */
    uint64_t target;        /* where `start` lies: in the process, or for a window in its region */
    uint32_t region, qp;    /* a window's: its region's key, and for type 2 its queue pair */
};

struct cq {
    struct object object;
    uint32_t entries;
    int channel; /* or -1 */
};

struct srq {
    struct object object;
    uint32_t max_wr, max_sge, limit;
};

struct qp {
    struct object object;
    struct cq *send_cq, *recv_cq;
    struct srq *srq;
    enum ibv_qp_type type;
    struct ib_uverbs_query_qp_resp attr;
};

/* `in` and `out` are the driver's own parts of a command and of its reply, which starts zeroed.
 * Any function may be missing. Those that can fail return 0 or an errno. */
struct vendor {
    struct ib_uverbs_query_device_resp limits;
    uint32_t max_message;
    uint16_t ethernet_lid; /* what a port that has no LID reports */
    void (*open)(const void *in, void *out);
    void (*query)(void *out);
    int (*create_cq)(struct cq *cq, const void *in, void *out);
    int (*create_srq)(struct srq *srq, const void *in, void *out);
    int (*create_qp)(struct qp *qp, const void *in, void *out);
    void (*state_changed)(struct qp *qp);
};

extern const struct vendor vendor;

/* objects.c */
LIST_HEAD(object_list, object);
extern struct object_list objects[KINDS];
extern pthread_mutex_t kernel_lock;
extern _Atomic unsigned char roles[MAX_DESCRIPTORS];
int assign_role(int fd, enum role role);
void *create_object(enum kind kind, size_t size, int device);
void *find_object(enum kind kind, uint32_t handle);
void use_object(struct object *user, struct object *used);
void destroy_object(struct object *object);
void destroy_objects_of(int device);

/* events.c */
enum health { WORKING, FAILED, REMOVED };
extern enum health health_of[MAX_DESCRIPTORS];
int open_channel(void);
int open_async_events(int device);
void raise_completion_event(struct cq *cq);
void raise_async_event(struct object *object, enum ibv_event_type type);
void drop_events_of(const struct object *object);
void drop_events_on(int fd);
void forget_events(void);
ssize_t read_event(int fd, void *buffer, size_t size); /* takes the lock itself */

/* commands.c */
int run_command(int device, const void *text, size_t size);
long setting(const char *name, long otherwise);

static inline uint32_t power_of_two_from(uint32_t n)
{
    return n < 2 ? 1 : 1u << (32 - __builtin_clz(n - 1));
}

#endif
