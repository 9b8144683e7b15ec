/* A tag operation, and every fv_wr call, reaches libibverbs unchanged. */
#include "recorded.h"

#define FAR_ADDRESS 5000000000 /* above 32 bits */

static void a_tag_operation_arrives(void **state)
{
    rig *r = *state;
    fv_sge sge = sge_of(&r->a, 0, 8);
    fv_ops_wr wr = {1, NULL, FV_WR_TAG_DEL, FV_OPS_TM_SYNC, {3, 4, {5, &sge, 6, 7, 8}}}, *bad;
    fv_srq *srq;

    assert_ok(fv_create_srq(r->pd, &(fv_srq_init_attr){NULL, {4, 1, 0}}, &srq));
    assert_ok(fv_post_srq_ops(srq, &wr, &bad));
    assert_logged(
        "post_srq_ops srq=%zu wr_id=1 opcode=1 flags=2 tm.unexpected_cnt=3 tm.handle=4 "
        "tm.add.recv_wr_id=5 tm.add.sg_list=%zu tm.add.num_sge=6 tm.add.tag=7 tm.add.mask=8",
        P(srq), P(&sge));
    configure("fail post_srq_ops 22");
    assert_fails(fv_post_srq_ops(srq, &wr, &bad), EINVAL, "tag operation");
    assert_ptr_equal(bad, &wr);
    assert_ok(fv_destroy_srq(srq));
}

static fv_qp_ex *start_building(rig *r, uint64_t send_ops_flags)
{
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);
    fv_qp_ex *qp;

    init.comp_mask |= FV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = send_ops_flags;
    make_qp(r, &r->a, init);
    assert_ok(fv_qp_to_qp_ex(r->a.qp, &qp));
    fv_wr_start(qp);
    return qp;
}

#define assert_builds(call, ...) (assert_ok(call), assert_logged(__VA_ARGS__))

static void every_way_to_begin_a_request_arrives(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = start_building(r, UINT64_MAX);
    const fv_mw_bind_info info = {r->a.mr, 2, 3, 4};

    fv_qp_ex_set_wr_id(qp, FAR_ADDRESS);
    fv_qp_ex_set_wr_flags(qp, FV_SEND_SOLICITED);
    assert_builds(fv_wr_send(qp), "wr_send wr_id=5000000000 wr_flags=4");
    assert_builds(fv_wr_send_imm(qp, 1), "wr_send_imm imm_data=1");
    assert_builds(fv_wr_send_inv(qp, 1), "wr_send_inv invalidate_rkey=1");
    assert_builds(fv_wr_send_tso(qp, r, 1, 2), "wr_send_tso hdr=%zu hdr_sz=1 mss=2", P(r));
    assert_builds(fv_wr_rdma_read(qp, 1, FAR_ADDRESS),
                  "wr_rdma_read rkey=1 remote_addr=5000000000");
    assert_builds(fv_wr_rdma_write(qp, 1, 2), "wr_rdma_write rkey=1 remote_addr=2");
    assert_builds(fv_wr_rdma_write_imm(qp, 1, 2, 3),
                  "wr_rdma_write_imm rkey=1 remote_addr=2 imm_data=3");
    assert_builds(fv_wr_atomic_cmp_swp(qp, 1, 2, 3, 4),
                  "wr_atomic_cmp_swp rkey=1 remote_addr=2 compare=3 swap=4");
    assert_builds(fv_wr_atomic_fetch_add(qp, 1, 2, 3),
                  "wr_atomic_fetch_add rkey=1 remote_addr=2 add=3");
    assert_builds(fv_wr_atomic_write(qp, 1, 2, r),
                  "wr_atomic_write rkey=1 remote_addr=2 atomic_wr=%zu", P(r));
    assert_builds(fv_wr_bind_mw(qp, (fv_mw *)8, 1, &info),
                  "wr_bind_mw mw=8 rkey=1 mr=%zu addr=2 length=3 mw_access_flags=4", P(r->a.mr));
    assert_builds(fv_wr_local_inv(qp, 1), "wr_local_inv invalidate_rkey=1");
    assert_builds(fv_wr_complete(qp), "wr_complete qp=%zu", P(qp));
}

static void every_way_to_add_to_a_request_arrives(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = start_building(r, FV_QP_EX_WITH_SEND);
    const fv_data_buf buffer = {r, 1};
    const fv_sge sge = {4, 5, 6};

    assert_builds(fv_wr_set_sge(qp, 1, FAR_ADDRESS, 3),
                  "wr_set_sge lkey=1 addr=5000000000 length=3");
    assert_builds(fv_wr_set_sge_list(qp, 1, &sge), "sge addr=4 length=5 lkey=6");
    assert_builds(fv_wr_set_inline_data(qp, r, 2), "wr_set_inline_data addr=%zu length=2", P(r));
    assert_builds(fv_wr_set_inline_data_list(qp, 1, &buffer),
                  "wr_set_inline_data_list num_buf=1 buf_list=%zu", P(&buffer));
    assert_builds(fv_wr_set_ud_addr(qp, (fv_ah *)8, 1, 2),
                  "wr_set_ud_addr ah=8 remote_qpn=1 remote_qkey=2");
    assert_builds(fv_wr_set_xrc_srqn(qp, 9), "wr_set_xrc_srqn remote_srqn=9");
    fv_wr_abort(qp);
    assert_logged("wr_abort qp=%zu", P(qp));
}

static void an_operation_that_was_not_asked_for_is_refused(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = start_building(r, FV_QP_EX_WITH_SEND);

    assert_fails(fv_wr_rdma_read(qp, 1, 2), EOPNOTSUPP, "fv_wr_rdma_read");
    assert_mentions(fv_last_error(), "send_ops_flags");
    assert_fails(fv_wr_atomic_write(qp, 1, 2, r), EOPNOTSUPP, "fv_wr_atomic_write");
    assert_fails(fv_wr_flush(qp, 1, 2, 3, FV_FLUSH_GLOBAL, FV_FLUSH_MR), EOPNOTSUPP, "fv_wr_flush");
    fv_wr_abort(qp);
}

static void a_batch_that_overfills_the_queue_is_refused_whole(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = start_building(r, FV_QP_EX_WITH_SEND);

    for (int i = 0; i <= QUEUE_DEPTH; i++)
        assert_ok(fv_wr_send(qp));
    assert_fails(fv_wr_complete(qp), ENOMEM, "none was posted");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(a_tag_operation_arrives),
        RECORDED_TEST(every_way_to_begin_a_request_arrives),
        RECORDED_TEST(every_way_to_add_to_a_request_arrives),
        RECORDED_TEST(an_operation_that_was_not_asked_for_is_refused),
        RECORDED_TEST(a_batch_that_overfills_the_queue_is_refused_whole),
    };

    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
