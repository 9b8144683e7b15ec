/* fv_wr_flush() on Soft-RoCE, whose provider has it since rdma-core 45. */
#include "rig.h"

/* The status of a flush of 64 bytes at `offset` in a region of 128. */
static uint32_t flush(rig *r, size_t offset, uint8_t type, uint8_t level)
{
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);
    fv_qp_attr attr = {.qp_access_flags = FV_ACCESS_FLUSH_GLOBAL | FV_ACCESS_FLUSH_PERSISTENT};
    fv_qp_ex *qp;
    fv_mr *mr;

    init.comp_mask |= FV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = FV_QP_EX_WITH_FLUSH;
    make_qp(r, &r->a, init);
    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_modify_qp(r->b.qp, &attr, FV_QP_ACCESS_FLAGS));
    assert_ok(fv_reg_mr(r->pd, r->b.bytes, 128, FULL_ACCESS | FV_ACCESS_FLUSH_GLOBAL, &mr));
    assert_ok(fv_qp_to_qp_ex(r->a.qp, &qp));

    fv_wr_start(qp);
    fv_qp_ex_set_wr_flags(qp, FV_SEND_SIGNALED);
    assert_ok(fv_wr_flush(qp, fv_mr_rkey(mr), address_of(&r->b, offset), 64, type, level));
    assert_ok(fv_wr_complete(qp));
    fv_wc wc = next_completion(r->a.cq);

    assert_ok(fv_dereg_mr(mr));
    if (wc.status == FV_WC_SUCCESS)
        assert_int_equal(wc.opcode, FV_WC_FLUSH);
    return wc.status;
}

static void a_range_is_flushed(void **state)
{
    assert_int_equal(flush(*state, 64, FV_FLUSH_GLOBAL, FV_FLUSH_RANGE), FV_WC_SUCCESS);
}

static void a_range_that_ends_past_its_region_is_refused(void **state)
{
    assert_int_equal(flush(*state, 65, FV_FLUSH_GLOBAL, FV_FLUSH_RANGE), FV_WC_REM_ACCESS_ERR);
}

static void a_whole_region_is_flushed_whatever_the_range(void **state)
{
    assert_int_equal(flush(*state, 65, FV_FLUSH_GLOBAL, FV_FLUSH_MR), FV_WC_SUCCESS);
}

static void a_placement_that_the_region_lacks_is_refused(void **state)
{
    assert_int_equal(flush(*state, 0, FV_FLUSH_PERSISTENT, FV_FLUSH_MR), FV_WC_REM_ACCESS_ERR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_range_is_flushed),
        RIG_TEST(a_range_that_ends_past_its_region_is_refused),
        RIG_TEST(a_whole_region_is_flushed_whatever_the_range),
        RIG_TEST(a_placement_that_the_region_lacks_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
