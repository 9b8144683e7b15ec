/* QPs and peer processes for testing a device through level 1. Any failure fails the test. */
#ifndef TESTS_SOFT_RIG_H
#define TESTS_SOFT_RIG_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"
#include "check.h"

#define PATIENCE (20 * FVI_SECOND)
#define ALL_ACCESS                                                                                 \
    (FV_ACCESS_LOCAL_WRITE | FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_READ |                      \
     FV_ACCESS_REMOTE_ATOMIC | FV_ACCESS_MW_BIND)

#define TEST(name) static void name(__attribute__((unused)) void **state)

enum { DEPTH = 64, INLINE = 64, SGES = 3, QKEY = 0x1234, GRH = 40 };

/* An open device with one registered buffer, which starts as zeros. */
typedef struct host {
    fv_context *context;
    fv_pd *pd;
    fv_mr *mr;
    fv_gid gid;
    unsigned char *memory;
    size_t size;
} host;

/* What a peer needs to know. */
typedef struct card {
    fv_gid gid;
    uint64_t address;
    uint32_t qp_num, rkey;
} card;

typedef struct end {
    host *host;
    fv_comp_channel *channel; /* of `receives` */
    fv_cq *sends, *receives;
    fv_qp *qp;
    fv_qp_attr attr; /* what connecting sets; a test may change it first */
    card peer;
} end;

host open_host(const char *device, size_t size);
void close_host(host *h);

/* A QP in INIT. With `srq`, it takes its receives from there. */
end make_end(host *h, uint32_t qp_type, fv_srq *srq);
void destroy_end(end *e);
card card_of(const end *e);
int try_connect(end *e, card peer);
void connect_pair(end *a, end *b);
uint32_t state_of(const end *e);

/* A signaled request between the same offset of both buffers, good until the thread's next. */
fv_send_wr *request(const end *e, uint32_t opcode, size_t offset, uint32_t length);
void post(const end *e, fv_send_wr *wr);
void post_receive(const end *e, size_t offset, uint32_t length);
fv_wc await(fv_cq *cq);

/* Posts it and gives its status. */
uint32_t run(const end *e, fv_send_wr *wr);
uint32_t await_event(const host *h);
void await_readable(int fd);

/* Why soft0 failed the QP. */
const char *explanation(const end *e);

typedef struct process {
    pid_t pid;
    int socket;
} process;

/* Forks a child that runs `body` and exits. A failed assertion aborts it. */
process spawn(void (*body)(int socket));
void join(process child);
void kill_and_reap(process child);
void put(int socket, const void *data, size_t size);
void get(int socket, void *data, size_t size);

/* Returns when the other side has called it too. */
void meet(int socket);

/* Connects to the QP of whoever does the same on the other side. */
void connect_over(end *e, int socket);

uint32_t next_random(uint64_t *state);
void fill_randomly(void *memory, size_t size, uint64_t seed);

#endif
