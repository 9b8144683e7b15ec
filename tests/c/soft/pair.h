/* A fixture: two QPs of soft0 in this process, each with a context and a buffer of its own. */
#ifndef TESTS_SOFT_PAIR_H
#define TESTS_SOFT_PAIR_H

#include "rig.h"

enum { SIZE = 1 << 20 };

static host left, right;
static end a, b;

static inline void make_pair(uint32_t qp_type)
{
    left = open_host("soft0", SIZE);
    right = open_host("soft0", SIZE);
    fill_randomly(left.memory, SIZE, 1);
    a = make_end(&left, qp_type, NULL);
    b = make_end(&right, qp_type, NULL);
}

static inline void make_connected_pair(uint32_t qp_type)
{
    make_pair(qp_type);
    connect_pair(&a, &b);
}

static inline int destroy_pair(void **state)
{
    (void)state;
    assert_ok(fv_soft_set_faults(NULL));
    destroy_end(&a);
    destroy_end(&b);
    close_host(&left);
    close_host(&right);
    return 0;
}

static inline fv_send_wr *datagram(fv_ah *ah, size_t offset, uint32_t length)
{
    fv_send_wr *wr = request(&a, FV_WR_SEND, offset, length);

    wr->wr.ud = (fv_send_wr_ud){ah, a.peer.qp_num, QKEY};
    return wr;
}

#define PAIR_TEST(name) cmocka_unit_test_teardown(name, destroy_pair)

#endif
