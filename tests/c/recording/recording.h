/* What the parts of the recording libibverbs share. README.md says what it does. */
#ifndef TESTS_RECORDING_H
#define TESTS_RECORDING_H

#include <stdbool.h>
#include <stdlib.h>

#include <infiniband/verbs.h>

#define MAX_DEVICES 8
#define MAX_PORTS   4
#define MAX_GIDS    256
#define MAX_PKEYS   16

/* A failure to make an object that leaves errno as it was. */
#define NO_ERRNO 9999

typedef struct gid_config {
    struct ibv_gid_entry entry; /* all zeros if empty */
    bool is_unreadable;
} gid_config;

typedef struct port_config {
    uint32_t state, link, mtu, lid, max_msg_sz, width, speed, gids;
    gid_config table[MAX_GIDS];
    uint16_t pkey_count, pkeys[MAX_PKEYS];
} port_config;

typedef struct device_config {
    char name[IBV_SYSFS_NAME_MAX];
    uint32_t transport, max_inline, max_qp_wr, max_sge, max_cqe, rd_atomic, open, vendor;
    uint32_t atomics, remote_atomics, rc, srq, windows, extended;
    uint32_t port_count;
    port_config ports[MAX_PORTS];
} device_config;

/* One recursive lock covers the configuration, the log and every queue. */
void lock(void);
void unlock(void);

/* config.c: each reads the variable again if it has changed. */
int device_count(void);
const device_config *device_at(int index);
int injected_errno(const char *call);
enum ibv_wc_status injected_status(void);

/* log.c. RECORD logs each value under the name that follows its last "->", and yields the errno
 * with which the call is to fail, or 0. P() marks a pointer. */
#define P(pointer)        ((uintptr_t)(pointer))
#define RECORD(call, ...) record(call, #__VA_ARGS__, (const uint64_t[]){__VA_ARGS__})
int record(const char *call, const char *names, const uint64_t *values);
void record_bytes(const char *name, const void *bytes, size_t length);

/* Zeroed memory that counts as a live object; NULL and errno if `errnum` is not 0. */
void *make(int errnum, size_t size);

/* Frees it unless `errnum` is not 0, and returns `errnum`. */
int destroy(int errnum, void *object);

/* A number that no other object has. */
uint32_t next_number(void);

const device_config *config_of(const struct ibv_context *context);

/* Each part adds its operations to a new context. */
void add_memory_ops(struct verbs_context *ops);
void add_cq_ops(struct verbs_context *ops);
void add_qp_ops(struct verbs_context *ops);
void add_work_ops(struct verbs_context *ops);
void add_offload_ops(struct verbs_context *ops);

#define MAX_BUILT 64

typedef struct built_request {
    uint64_t wr_id;
    enum ibv_wr_opcode opcode;
    unsigned flags;
} built_request;

typedef struct recorded_qp {
    struct ibv_qp_ex ex;
    struct ibv_qp_cap cap;
    struct ibv_ece ece;
    bool signals_all;
    uint32_t sends_held; /* slots that no polled completion has freed */
    uint32_t sends_unsignalled;
    built_request built[MAX_BUILT]; /* since wr_start */
    uint32_t built_count;
    uint32_t receive_count;
    uint64_t receives[]; /* their wr_ids, to flush */
} recorded_qp;

void add_builders(struct ibv_qp_ex *qp, uint64_t send_ops_flags);
uint64_t record_sges(const struct ibv_sge *sg_list, size_t num_sge); /* returns their length */

/* Takes a slot of the send queue, and completes the request. */
void run(recorded_qp *qp, uint64_t wr_id, enum ibv_wr_opcode opcode, unsigned flags,
         uint64_t length);
void enter_error(recorded_qp *qp);

/* Queues a completion that frees `slots` of the QP's send queue when it is polled. */
void complete(struct ibv_cq *cq, const struct ibv_wc *wc, recorded_qp *qp, uint32_t slots);
void forget_completions(struct ibv_cq *cq, const recorded_qp *qp);

#endif
