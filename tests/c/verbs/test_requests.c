/* Every arm of a work request, and every fv_wr call, reaches libibverbs unchanged. */
#include "recorded.h"

#define FAR_ADDRESS 5000000000 /* above 32 bits */

static void post(rig *r, fv_send_wr wr)
{
    connect_sides(r, FV_QPT_RC);
    assert_int_equal(status_of(&r->a, wr), FV_WC_SUCCESS);
}

static void the_rdma_and_immediate_arms_arrive(void **state)
{
    rig *r = *state;
    fv_sge sge = {FAR_ADDRESS, 12, 13};

    post(r, (fv_send_wr){FAR_ADDRESS,
                         NULL,
                         &sge,
                         1,
                         FV_WR_RDMA_WRITE_WITH_IMM,
                         FV_SEND_SIGNALED | FV_SEND_FENCE,
                         {.imm_data = 14},
                         .wr.rdma = {FAR_ADDRESS + 1, 15}});
    assert_logged("post_send wr_id=5000000000 num_sge=1 opcode=1 send_flags=3 imm_data=14 "
                  "wr.rdma.remote_addr=5000000001 wr.rdma.rkey=15");
    assert_logged("sge addr=5000000000 length=12 lkey=13");
}

static void the_atomic_arm_arrives(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_ATOMIC_CMP_AND_SWP, NULL);

    wr.wr.atomic = (fv_send_wr_atomic){FAR_ADDRESS, FAR_ADDRESS + 1, FAR_ADDRESS + 2, 3};
    post(r, wr);
    assert_logged("post_send opcode=5 wr.atomic.remote_addr=5000000000 "
                  "wr.atomic.compare_add=5000000001 wr.atomic.swap=5000000002 wr.atomic.rkey=3");
}

static void the_ud_and_tso_arms_arrive(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_TSO, NULL);

    wr.wr.ud = (fv_send_wr_ud){(fv_ah *)FAR_ADDRESS, 21, 22};
    wr.bind_mw_tso_union.tso = (fv_send_wr_tso){r->a.bytes, 54, 1460};
    post(r, wr);
    assert_logged(
        "post_send opcode=10 wr.ud.ah=5000000000 wr.ud.remote_qpn=21 wr.ud.remote_qkey=22 "
        "tso.hdr=%zu tso.hdr_sz=54 tso.mss=1460",
        P(r->a.bytes));
}

static void the_xrc_and_invalidate_arms_arrive(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_SEND_WITH_INV, NULL);

    wr.qp_type.xrc.remote_srqn = 31;
    wr.imm_data_invalidated_rkey_union.invalidated_rkey = 32;
    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_XRC_SEND));
    post(r, wr);
    assert_logged("post_send opcode=9 qp_type.xrc.remote_srqn=31 invalidate_rkey=32");
}

static void the_bind_arm_arrives(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_BIND_MW, NULL);

    wr.bind_mw_tso_union.bind_mw =
        (fv_send_wr_bind_mw){(fv_mw *)FAR_ADDRESS, 41, {r->a.mr, 42, 43, 44}};
    post(r, wr);
    assert_logged("post_send opcode=8 bind_mw.mw=5000000000 bind_mw.rkey=41 "
                  "bind_mw.bind_info.mr=%zu bind_mw.bind_info.addr=42 bind_mw.bind_info.length=43 "
                  "bind_mw.bind_info.mw_access_flags=44",
                  P(r->a.mr));
}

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
        RECORDED_TEST(the_rdma_and_immediate_arms_arrive),
        RECORDED_TEST(the_atomic_arm_arrives),
        RECORDED_TEST(the_ud_and_tso_arms_arrive),
        RECORDED_TEST(the_xrc_and_invalidate_arms_arrive),
        RECORDED_TEST(the_bind_arm_arrives),
        RECORDED_TEST(a_tag_operation_arrives),
        RECORDED_TEST(every_way_to_begin_a_request_arrives),
        RECORDED_TEST(every_way_to_add_to_a_request_arrives),
        RECORDED_TEST(an_operation_that_was_not_asked_for_is_refused),
        RECORDED_TEST(a_batch_that_overfills_the_queue_is_refused_whole),
    };

    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
