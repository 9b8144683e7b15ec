/* An open device and two queue pairs on it, for tests of level 1. Every helper asserts success. */
#ifndef TESTS_VERBS_RIG_H
#define TESTS_VERBS_RIG_H

#include "check.h"

#define BUFFER_SIZE   16384
#define QUEUE_DEPTH   16
#define QKEY          0x11223344
#define GRH_SIZE      sizeof(fv_grh)
#define REMOTE_ACCESS (FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS   (FV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* One end: a queue pair, the CQ of both its queues, and a registered buffer. */
typedef struct side {
    fv_cq *cq;
    fv_qp *qp;
    fv_qp_cap cap;
    fv_mr *mr;
    uint8_t *bytes;
} side;

typedef struct rig {
    fv_context *context;
    fv_pd *pd;
    fv_comp_channel *channel; /* of both CQs */
    uint32_t mtu;
    fv_ah_attr address; /* the port's own */
    side a, b;          /* a's buffer holds a pattern, and b's zeros */
} rig;

fv_context *open_named(const char *name);

/* A cmocka fixture with all but the queue pairs. Tearing down destroys those too, if there are any.
 */
int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)

/* Makes all of a side but its queue pair, and frees all of it. */
void make_side(const rig *r, side *end);
void free_side(side *end);

fv_qp_init qp_init_for(const rig *r, const side *end, uint32_t qp_type);
void make_qp(const rig *r, side *end, fv_qp_init init);

/* Moves a queue pair up from its present state to `state`, with `peer` as its peer. */
void move_to(const rig *r, fv_qp *qp, uint32_t state, uint32_t peer);

/* Makes whichever of the two queue pairs is missing, and connects them. */
void connect_sides(rig *r, uint32_t qp_type);

fv_sge sge_of(const side *end, size_t offset, uint32_t length);
uint64_t address_of(const side *end, size_t offset);

/* A signalled request, aimed at the start of b's buffer if it is a write or a read. */
fv_send_wr request(const rig *r, uint32_t opcode, fv_sge *sge);
void post_receive(const side *end, uint64_t wr_id, size_t offset, uint32_t length);

/* Waits for the next completion. */
fv_wc next_completion(fv_cq *cq);
fv_wc next_success(fv_cq *cq, uint32_t opcode);

/* Posts one request and returns the status of its completion. */
uint32_t status_of(const side *end, fv_send_wr wr);

void await_readable(int fd);

/* Fails the test once a generous time has passed since `start`, which is from time(). */
void assert_in_time(int64_t start);

#endif
