/* What a device's refusal says, on any device. Providers differ in the errno for these. */
#include "rig.h"

#define assert_refused(call, words)                                                                \
    (assert_true((call) < 0), assert_mentions(fv_last_error(), words))

static void too_many_sges_are_named(void **state)
{
    rig *r = *state;
    fv_sge pieces[64];
    fv_send_wr wr = request(r, FV_WR_RDMA_WRITE, pieces), *bad = NULL;
    fv_recv_wr receive = {.sg_list = pieces, .num_sge = 64}, *bad_receive = NULL;

    connect_sides(r, FV_QPT_RC);
    for (size_t i = 0; i < 64; i++)
        pieces[i] = sge_of(&r->a, i, 1);
    wr.num_sge = 64;
    assert_refused(fv_post_send(r->a.qp, &wr, &bad), "64 SGEs");
    assert_ptr_equal(bad, &wr);
    assert_refused(fv_post_recv(r->a.qp, &receive, &bad_receive), "64 SGEs");
    assert_ptr_equal(bad_receive, &receive);
}

static void too_much_inline_data_is_named_with_how_many_requests_went(void **state)
{
    rig *r = *state;
    fv_sge sge = sge_of(&r->a, 0, 4000);
    fv_send_wr list[3], *bad = NULL;

    connect_sides(r, FV_QPT_RC);
    for (int i = 0; i < 3; i++) {
        list[i] = request(r, FV_WR_RDMA_WRITE, &sge);
        list[i].next = i < 2 ? &list[i + 1] : NULL;
    }
    list[2].send_flags |= FV_SEND_INLINE;
    assert_refused(fv_post_send(r->a.qp, list, &bad), "inline");
    assert_mentions(fv_last_error(), "4000");
    assert_mentions(fv_last_error(), "2 of the 3 requests were posted");
    assert_ptr_equal(bad, &list[2]);
    next_success(r->a.cq, FV_WC_RDMA_WRITE);
    next_success(r->a.cq, FV_WC_RDMA_WRITE);
}

/* The peer has no receive posted, so no send ever leaves the queue. */
static void a_full_send_queue_is_named(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_SEND, NULL);
    int result = 0;

    connect_sides(r, FV_QPT_RC);
    for (uint32_t i = 0; !result && i <= 4 * r->a.cap.max_send_wr; i++)
        result = fv_post_send(r->a.qp, &wr, NULL);
    assert_fails(result, ENOMEM, "full");
}

static void a_full_receive_queue_is_named(void **state)
{
    rig *r = *state;
    fv_recv_wr wr = {0};
    int result = 0;

    connect_sides(r, FV_QPT_RC);
    for (uint32_t i = 0; !result && i <= 4 * r->a.cap.max_recv_wr; i++)
        result = fv_post_recv(r->a.qp, &wr, NULL);
    assert_fails(result, ENOMEM, "full");
}

static void a_skipped_state_is_named(void **state)
{
    rig *r = *state;

    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_RC));
    assert_fails(fv_modify_qp(r->a.qp, &(fv_qp_attr){.qp_state = FV_QPS_RTS}, FV_QP_STATE), EINVAL,
                 "from RESET to RTS");
}

static void a_missing_attribute_is_named(void **state)
{
    rig *r = *state;
    fv_qp_attr attr = {.qp_state = FV_QPS_INIT, .port_num = 1};

    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_RC));
    assert_fails(fv_modify_qp(r->a.qp, &attr, FV_QP_STATE | FV_QP_PORT | FV_QP_PKEY_INDEX), EINVAL,
                 "ACCESS_FLAGS");
}

static void a_queue_beyond_the_devices_limit_is_named(void **state)
{
    rig *r = *state;
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);
    fv_cq *cq;

    init.cap.max_send_wr = 1 << 30;
    assert_refused(fv_create_qp(r->context, &init, &r->a.qp), "max_send_wr");
    assert_refused(fv_create_cq(r->context, 1 << 30, NULL, NULL, 0, &cq), "1073741824 entries");
}

static void a_queue_pair_without_its_objects_is_refused(void **state)
{
    rig *r = *state;
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);

    init.recv_cq = NULL;
    assert_fails(fv_create_qp(r->context, &init, &r->a.qp), EINVAL, "needs recv_cq");
    init.send_cq = NULL;
    assert_fails(fv_create_qp(r->context, &init, &r->a.qp), EINVAL, "needs send_cq");
    init.pd = NULL;
    assert_fails(fv_create_qp(r->context, &init, &r->a.qp), EINVAL, "needs pd");
}

static void a_missing_port_is_named(void **state)
{
    rig *r = *state;
    fv_port_attr port;

    assert_fails(fv_query_port(r->context, 99, &port, sizeof(port)), EINVAL, "port 99");
}

static void remote_write_without_local_write_is_named(void **state)
{
    rig *r = *state;
    fv_mr *mr;

    assert_fails(fv_reg_mr(r->pd, r->a.bytes, 64, FV_ACCESS_REMOTE_WRITE, &mr), EINVAL,
                 "LOCAL_WRITE");
}

static void an_object_in_use_stays(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    assert_fails(fv_dealloc_pd(r->pd), EBUSY, "free a protection domain");
    assert_fails(fv_destroy_cq(r->a.cq), EBUSY, "destroy a completion queue");
    assert_fails(fv_destroy_comp_channel(r->channel), EBUSY, "destroy a completion channel");
    assert_int_equal(status_of(&r->a, request(r, FV_WR_RDMA_WRITE, NULL)), FV_WC_SUCCESS);
}

#define assert_too_wide(bit, field, value)                                                         \
    assert_fails(fv_modify_qp(r->a.qp, &(fv_qp_attr){.field = (value)}, FV_QP_##bit), EINVAL,      \
                 #field " is")

static void a_value_that_the_wire_cannot_carry_is_refused(void **state)
{
    rig *r = *state;
    fv_qp_attr widest = {.min_rnr_timer = 31, .dest_qp_num = UINT32_MAX /* not in the mask */};

    connect_sides(r, FV_QPT_RC);
    assert_too_wide(DEST_QPN, dest_qp_num, 1 << 24 | fv_qp_num(r->b.qp));
    assert_too_wide(RQ_PSN, rq_psn, 1 << 24);
    assert_too_wide(SQ_PSN, sq_psn, 1 << 24);
    assert_too_wide(TIMEOUT, timeout, 32);
    assert_too_wide(ALT_PATH, alt_timeout, 32);
    assert_too_wide(MIN_RNR_TIMER, min_rnr_timer, 32);
    assert_too_wide(RETRY_CNT, retry_cnt, 8);
    assert_too_wide(RNR_RETRY, rnr_retry, 8);
    assert_too_wide(STATE, qp_state, 256 + FV_QPS_ERR);
    assert_too_wide(CUR_STATE, cur_qp_state, 256 + FV_QPS_RTS);
    assert_too_wide(PATH_MTU, path_mtu, 256 + FV_MTU_1024);
    assert_too_wide(PATH_MIG_STATE, path_mig_state, 256);
    assert_ok(fv_modify_qp(r->a.qp, &widest, FV_QP_MIN_RNR_TIMER));
    assert_int_equal(status_of(&r->a, request(r, FV_WR_RDMA_WRITE, NULL)), FV_WC_SUCCESS);
}

static void an_address_that_the_wire_cannot_carry_is_refused(void **state)
{
    static const char *const names[] = {"sl is 16", "src_path_bits is 128", "static_rate is 64",
                                        "flow_label is 0x100000"};
    rig *r = *state;
    fv_ah_attr wrong[] = {r->address, r->address, r->address, r->address};
    fv_ah *ah;

    connect_sides(r, FV_QPT_RC);
    wrong[0].sl = 16;
    wrong[1].src_path_bits = 128;
    wrong[2].static_rate = 64;
    wrong[3].is_global = 1;
    wrong[3].grh.flow_label = 1 << 20;
    for (size_t i = 0; i < 4; i++) {
        fv_qp_attr attr = {.ah_attr = wrong[i], .alt_ah_attr = wrong[i]};

        assert_fails(fv_create_ah(r->pd, &wrong[i], &ah), EINVAL, names[i]);
        assert_fails(fv_modify_qp(r->a.qp, &attr, FV_QP_AV), EINVAL, names[i]);
        assert_fails(fv_modify_qp(r->a.qp, &attr, FV_QP_ALT_PATH), EINVAL, names[i]);
        assert_mentions(fv_last_error(), "queue pair 0x");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(too_many_sges_are_named),
        RIG_TEST(too_much_inline_data_is_named_with_how_many_requests_went),
        RIG_TEST(a_full_send_queue_is_named),
        RIG_TEST(a_full_receive_queue_is_named),
        RIG_TEST(a_skipped_state_is_named),
        RIG_TEST(a_missing_attribute_is_named),
        RIG_TEST(a_queue_beyond_the_devices_limit_is_named),
        RIG_TEST(a_queue_pair_without_its_objects_is_refused),
        RIG_TEST(a_missing_port_is_named),
        RIG_TEST(remote_write_without_local_write_is_named),
        RIG_TEST(a_value_that_the_wire_cannot_carry_is_refused),
        RIG_TEST(an_address_that_the_wire_cannot_carry_is_refused),
        RIG_TEST(an_object_in_use_stays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
