/* The objects of the verbs. Each starts with its native struct, so that a handle is the object.
 *
 * Functions that take native handles are the verbs, and take the engine's lock. Those that take
 * soft_ objects expect it to be held. */
#ifndef FVI_SOFT_OBJECTS_H
#define FVI_SOFT_OBJECTS_H

#include <string.h>
#include <sys/types.h>

#include "soft/lane.h"

enum {
    SOFT_MAX_WR = 1 << 16,
    SOFT_MAX_SRQ_WR = 1 << 20,
    SOFT_MAX_SGE = 32,
    SOFT_MAX_INLINE = 1024,
    SOFT_MAX_CQE = 1 << 22,
    SOFT_MAX_KEYS = 1 << 24,
    SOFT_MAX_RD_ATOMIC = 128,
};

/* In the order in which a closing context destroys what is left. */
typedef enum soft_kind {
    SOFT_QP,
    SOFT_MW,
    SOFT_MR,
    SOFT_AH,
    SOFT_SRQ,
    SOFT_CQ,
    SOFT_CHANNEL,
    SOFT_PD,
    SOFT_KINDS,
} soft_kind;

typedef struct soft_member {
    fvi_list in_context;
    void *object;
} soft_member;

typedef struct soft_context {
    soft_engine *engine;
    fvi_list in_engine;
    fvi_list members[SOFT_KINDS];
    fvi_list events;
    uint32_t handles;
    bool closing;
    fvi_verbs_context verbs;
} soft_context;

static inline soft_context *soft_context_of(fv_context *context)
{
    return FVI_CONTAINER_OF(context, soft_context, verbs.context);
}

static inline soft_engine *soft_engine_of(fv_context *context)
{
    return soft_context_of(context)->engine;
}

/* Lists a new object in its context, and returns its handle number. */
static inline uint32_t soft_enrol(fv_context *context, soft_kind kind, soft_member *member,
                                  void *object)
{
    member->object = object;
    fvi_list_append(&soft_context_of(context)->members[kind], &member->in_context);
    return soft_context_of(context)->handles++;
}

/* One less than the smallest power of two that holds `count` entries. */
static inline uint32_t soft_ring_mask(uint32_t count)
{
    return count > 1 ? UINT32_MAX >> __builtin_clz(count - 1) : 0;
}

/* context.c */

/* Zeroed memory for an object, with the engine entered. On failure it is not, and errno is set. */
void *fvi_soft_begin_object(fv_context *context, size_t size, const char *what);

/* Unlists an object that has no `users`, and stays in the engine. Else gives EBUSY or ECHILD. */
int fvi_soft_end_object(fv_context *context, soft_member *member, const unsigned *users,
                        const char *what);
fv_context *fvi_soft_open_device(fv_verbs_device *device);
int fvi_soft_close_device(fv_context *handle);

/* query.c */

int fvi_soft_query_device(fv_context *context, fv_device_attr *attr);
int fvi_soft_query_device_ex(fv_context *context, const fv_query_device_ex_input *input,
                             fv_device_attr_ex *attr, size_t size);
int fvi_soft_query_port(fv_context *context, uint8_t port_num, fv_port_attr *attr);
int fvi_soft_query_port_ex(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size);
int fvi_soft_query_gid(fv_context *context, uint8_t port_num, int index, fv_gid *gid);
int fvi_soft_query_gid_ex(fv_context *context, uint32_t port_num, uint32_t index,
                          fv_gid_entry *entry, uint32_t flags, size_t size);
ssize_t fvi_soft_query_gid_table(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                                 uint32_t flags, size_t size);
int fvi_soft_query_pkey(fv_context *context, uint8_t port_num, int index, uint16_t *pkey);
int fvi_soft_get_pkey_index(fv_context *context, uint8_t port_num, uint16_t pkey);
uint64_t fvi_soft_get_device_guid(fv_verbs_device *device);

/* Returns 0 or EINVAL. */
int fvi_soft_check_port(uint32_t port_num);

/* address.c */

typedef struct soft_ah {
    fv_ah native;
    soft_route route;
    soft_member member;
} soft_ah;

fv_ah *fvi_soft_create_ah(fv_pd *pd, fv_ah_attr *attr);
int fvi_soft_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                             fv_ah_attr *attr);
fv_ah *fvi_soft_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num);
int fvi_soft_destroy_ah(fv_ah *ah);

/* events.c */

typedef struct soft_channel {
    fv_comp_channel native;
    fvi_list ready; /* CQs with events to give */
    unsigned users;
    soft_member member;
} soft_channel;

/* Counts the events of one object that the program has taken and has acknowledged. */
typedef struct soft_tally {
    unsigned taken;
    _Atomic unsigned acknowledged; /* changed without the lock */
} soft_tally;

typedef struct soft_cq soft_cq;

fv_comp_channel *fvi_soft_create_comp_channel(fv_context *context);
int fvi_soft_destroy_comp_channel(fv_comp_channel *handle);
int fvi_soft_get_cq_event(fv_comp_channel *handle, fv_cq **out, void **cq_context);
void fvi_soft_ack_cq_events(fv_cq *cq, unsigned int count);
int fvi_soft_get_async_event(fv_context *context, fv_async_event *event);
void fvi_soft_ack_async_event(fv_async_event *event);

/* A descriptor that is readable once for each event. -1 with the error recorded. */
int fvi_soft_open_event_fd(void);
void fvi_soft_notify(soft_cq *cq);
void fvi_soft_withdraw_notices(soft_cq *cq);

/* `object` is the CQ, QP or SRQ, or NULL for an event of the port. */
void fvi_soft_raise(fv_context *context, uint32_t type, void *object);
void fvi_soft_withdraw_events(fv_context *context, const void *object);

/* Like libibverbs, waits until every event taken is acknowledged. It lets go of the lock meanwhile.
 */
void fvi_soft_await_acks(fv_context *context, const soft_tally *tally, const char *what);

#endif
