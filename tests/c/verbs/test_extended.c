/* The fv_wr calls, and extended completion queues. */
#include <arpa/inet.h>
#include <time.h>

#include "rig.h"

static fv_qp_ex *connect_extended(rig *r, uint32_t qp_type, uint64_t send_ops_flags)
{
    fv_qp_init init = qp_init_for(r, &r->a, qp_type);
    fv_qp_ex *qp;

    init.comp_mask |= FV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = send_ops_flags;
    make_qp(r, &r->a, init);
    connect_sides(r, qp_type);
    assert_ok(fv_qp_to_qp_ex(r->a.qp, &qp));
    fv_qp_ex_set_wr_flags(qp, FV_SEND_SIGNALED);
    return qp;
}

static void a_batch_of_built_requests_runs_in_order(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = connect_extended(r, FV_QPT_RC,
                                    FV_QP_EX_WITH_RDMA_WRITE | FV_QP_EX_WITH_RDMA_READ |
                                        FV_QP_EX_WITH_SEND_WITH_IMM);
    const fv_sge message = sge_of(&r->a, 200, 50);

    post_receive(&r->b, 9, 1000, 50);
    fv_wr_start(qp);
    fv_qp_ex_set_wr_id(qp, 1);
    assert_ok(fv_wr_rdma_write(qp, fv_mr_rkey(r->b.mr), address_of(&r->b, 0)));
    assert_ok(fv_wr_set_sge(qp, fv_mr_lkey(r->a.mr), address_of(&r->a, 0), 100));
    fv_qp_ex_set_wr_id(qp, 2);
    assert_ok(fv_wr_rdma_read(qp, fv_mr_rkey(r->b.mr), address_of(&r->b, 0)));
    assert_ok(fv_wr_set_sge(qp, fv_mr_lkey(r->a.mr), address_of(&r->a, 3000), 100));
    fv_qp_ex_set_wr_id(qp, 3);
    assert_ok(fv_wr_send_imm(qp, htonl(5)));
    assert_ok(fv_wr_set_sge_list(qp, 1, &message));
    assert_ok(fv_wr_complete(qp));

    assert_int_equal(next_success(r->a.cq, FV_WC_RDMA_WRITE).wr_id, 1);
    assert_int_equal(next_success(r->a.cq, FV_WC_RDMA_READ).wr_id, 2);
    assert_int_equal(next_success(r->a.cq, FV_WC_SEND).wr_id, 3);
    assert_int_equal(next_success(r->b.cq, FV_WC_RECV).imm_data_invalidated_rkey_union.imm_data,
                     htonl(5));
    assert_memory_equal(r->a.bytes + 3000, r->a.bytes, 100);
    assert_memory_equal(r->b.bytes + 1000, r->a.bytes + 200, 50);
}

static void build_add(const rig *r, fv_qp_ex *qp, uint64_t amount)
{
    fv_wr_start(qp);
    assert_ok(fv_wr_atomic_fetch_add(qp, fv_mr_rkey(r->b.mr), address_of(&r->b, 0), amount));
    assert_ok(fv_wr_set_sge(qp, fv_mr_lkey(r->a.mr), address_of(&r->a, 0), 8));
}

static void an_aborted_batch_has_no_effect(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = connect_extended(r, FV_QPT_RC, FV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);

    build_add(r, qp, 100);
    fv_wr_abort(qp);
    build_add(r, qp, 3);
    assert_ok(fv_wr_complete(qp));
    next_success(r->a.cq, FV_WC_FETCH_ADD);
    assert_memory_equal(r->b.bytes, &(uint64_t){3}, 8);
}

static void a_built_datagram_arrives(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = connect_extended(r, FV_QPT_UD, FV_QP_EX_WITH_SEND);
    fv_ah *ah;

    assert_ok(fv_create_ah(r->pd, &r->address, &ah));
    post_receive(&r->b, 1, 0, 200);
    fv_wr_start(qp);
    assert_ok(fv_wr_send(qp));
    assert_ok(fv_wr_set_ud_addr(qp, ah, fv_qp_num(r->b.qp), QKEY));
    assert_ok(fv_wr_set_sge(qp, fv_mr_lkey(r->a.mr), address_of(&r->a, 0), 100));
    assert_ok(fv_wr_complete(qp));
    next_success(r->a.cq, FV_WC_SEND);
    next_success(r->b.cq, FV_WC_RECV);
    assert_memory_equal(r->b.bytes + GRH_SIZE, r->a.bytes, 100);
    assert_ok(fv_destroy_ah(ah));
}

/* Only an old Soft-RoCE may refuse, and the test bed's system copy of rdma-core is one. */
static void check_list_arrives(rig *r, fv_qp_ex *qp, int result)
{
    if (result == -EOPNOTSUPP && !getenv("FLATVERBS_LIBIBVERBS")) {
        assert_mentions(fv_last_error(), "Soft-RoCE before rdma-core 64");
        fv_wr_abort(qp);
        return;
    }
    assert_ok(result);
    post_receive(&r->b, 1, 0, 100);
    assert_ok(fv_wr_complete(qp));
    assert_int_equal(next_success(r->b.cq, FV_WC_RECV).byte_len, 5);
    assert_int_equal(r->b.bytes[0], r->a.bytes[9]);
    assert_memory_equal(r->b.bytes + 1, r->a.bytes, 4);
}

static void a_gather_list_arrives_whole_or_is_refused(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = connect_extended(r, FV_QPT_RC, FV_QP_EX_WITH_SEND);
    const fv_sge list[] = {sge_of(&r->a, 9, 1), sge_of(&r->a, 0, 4)};

    fv_wr_start(qp);
    assert_ok(fv_wr_send(qp));
    check_list_arrives(r, qp, fv_wr_set_sge_list(qp, 2, list));
}

static void an_inline_list_arrives_whole_or_is_refused(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp = connect_extended(r, FV_QPT_RC, FV_QP_EX_WITH_SEND);
    const fv_data_buf list[] = {{r->a.bytes + 9, 1}, {r->a.bytes, 4}};

    fv_wr_start(qp);
    fv_qp_ex_set_wr_flags(qp, FV_SEND_INLINE);
    assert_ok(fv_wr_send(qp));
    check_list_arrives(r, qp, fv_wr_set_inline_data_list(qp, 2, list));
}

static void a_plain_queue_pair_has_no_extended_view(void **state)
{
    rig *r = *state;
    fv_qp_ex *qp;

    connect_sides(r, FV_QPT_RC);
    assert_fails(fv_qp_to_qp_ex(r->a.qp, &qp), EOPNOTSUPP, "send_ops_flags");
}

static void an_extended_queue_gives_a_completion_field_by_field(void **state)
{
    rig *r = *state;
    fv_cq_init_attr_ex attr = {.cqe = 16, .wc_flags = FV_WC_STANDARD_FLAGS};
    fv_sge sge = sge_of(&r->a, 0, 77);
    fv_send_wr wr = request(r, FV_WR_SEND_WITH_IMM, &sge);
    fv_cq_ex *cq;

    assert_ok(fv_destroy_cq(r->b.cq));
    assert_ok(fv_create_cq_ex(r->context, &attr, &cq));
    r->b.cq = fv_cq_ex_to_cq(cq);
    connect_sides(r, FV_QPT_RC);
    assert_int_equal(fv_start_poll(cq, NULL), -ENOENT);
    post_receive(&r->b, 42, 0, 100);
    wr.imm_data_invalidated_rkey_union.imm_data = htonl(6);
    assert_int_equal(status_of(&r->a, wr), FV_WC_SUCCESS);

    for (int64_t start = time(NULL); fv_start_poll(cq, NULL);)
        assert_in_time(start);
    assert_int_equal(fv_cq_ex_wr_id(cq), 42);
    assert_int_equal(fv_cq_ex_status(cq), FV_WC_SUCCESS);
    assert_int_equal(fv_wc_read_opcode(cq), FV_WC_RECV);
    assert_int_equal(fv_wc_read_byte_len(cq), 77);
    assert_int_equal(fv_wc_read_imm_data(cq), htonl(6));
    assert_int_equal(fv_wc_read_qp_num(cq), fv_qp_num(r->b.qp));
    assert_true(fv_wc_read_wc_flags(cq) & FV_WC_WITH_IMM);
    assert_int_equal(fv_wc_read_flow_tag(cq), 0);
    fv_end_poll(cq);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_batch_of_built_requests_runs_in_order),
        RIG_TEST(an_aborted_batch_has_no_effect),
        RIG_TEST(a_built_datagram_arrives),
        RIG_TEST(a_gather_list_arrives_whole_or_is_refused),
        RIG_TEST(an_inline_list_arrives_whole_or_is_refused),
        RIG_TEST(a_plain_queue_pair_has_no_extended_view),
        RIG_TEST(an_extended_queue_gives_a_completion_field_by_field),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
