/* Failures that only cards produce, from a libibverbs that is told to fail. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "recorded.h"

static void the_three_causes_of_enomem_from_posting_read_differently(void **state)
{
    rig *r = *state;
    fv_sge pieces[] = {sge_of(&r->a, 0, 33), sge_of(&r->a, 0, 1), sge_of(&r->a, 0, 1)};
    fv_send_wr wr = request(r, FV_WR_SEND, pieces), list[QUEUE_DEPTH + 4], *bad;

    connect_sides(r, FV_QPT_RC);
    wr.num_sge = 3;
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), ENOMEM, "3 SGEs, and max_send_sge is 2");
    wr.num_sge = 1;
    wr.send_flags = FV_SEND_INLINE;
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), ENOMEM,
                 "33 bytes inline, and max_inline_data is 32");
    for (int i = 0; i < QUEUE_DEPTH + 4; i++)
        list[i] = (fv_send_wr){.next = i < QUEUE_DEPTH + 3 ? &list[i + 1] : NULL};
    assert_fails(fv_post_send(r->a.qp, list, &bad), ENOMEM, "send queue is full");
    assert_mentions(fv_last_error(), "16 of the 20 requests were posted");
    assert_ptr_equal(bad, &list[QUEUE_DEPTH]);
}

static void posting_too_early_names_the_state(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_SEND, NULL);

    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_RC));
    configure("fail post_send 22; fail post_recv 22");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), EINVAL, "state RESET; move it to RTS");
    assert_fails(fv_post_recv(r->a.qp, &(fv_recv_wr){0}, NULL), EINVAL, "move it to INIT");
}

static void a_full_shared_queue_is_named(void **state)
{
    rig *r = *state;
    fv_srq *srq;

    assert_ok(fv_create_srq(r->pd, &(fv_srq_init_attr){NULL, {4, 1, 0}}, &srq));
    configure("fail post_srq_recv 12");
    assert_fails(fv_post_srq_recv(srq, &(fv_recv_wr){0}, NULL), ENOMEM, "full (it holds 4)");
    assert_ok(fv_destroy_srq(srq));
}

static void every_way_a_provider_fails_becomes_a_negative_errno(void **state)
{
    rig *r = *state;
    fv_send_wr wr = request(r, FV_WR_SEND, NULL);
    fv_pd *pd;
    fv_wc wc;

    connect_sides(r, FV_QPT_RC);
    configure("fail post_send 22");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), EINVAL, "refuses this send request");
    configure("fail post_send -22");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), EINVAL, "refuses this send request");
    configure("fail post_send -12");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), ENOMEM, "send queue is full");
    configure("fail post_send 11");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), ENOMEM, "send queue is full");
    assert_ok(fv_modify_qp(r->a.qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE));
    configure("fail post_send -5; fail post_recv -5");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), EIO, "in the state ERR");
    assert_fails(fv_post_recv(r->a.qp, &(fv_recv_wr){0}, NULL), EIO, "in the state ERR");
    configure("fail post_send -1; fail poll_cq 2; fail alloc_pd 38");
    assert_fails(fv_post_send(r->a.qp, &wr, NULL), EIO, "post a request to RC queue pair");
    assert_fails(fv_poll_cq(r->a.cq, 1, &wc), EIO, "poll a completion queue on rec0");
    assert_fails(fv_alloc_pd(r->context, &pd), EOPNOTSUPP, "unsupported");
}

static void a_limit_of_the_device_is_given_with_the_value_asked(void **state)
{
    rig *r = *state;
    fv_qp_attr attr = {.max_rd_atomic = 9};
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);
    fv_cq *cq;

    connect_sides(r, FV_QPT_RC);
    configure("device rec0 inline=8 max_cqe=100 rd_atomic=4");
    assert_fails(fv_create_cq(r->context, 101, NULL, NULL, 0, &cq), EINVAL, "allows 1 to 100");
    assert_fails(fv_create_qp(r->context, &init, &(fv_qp *){0}), EINVAL, "max_inline_data is 32");
    assert_fails(fv_modify_qp(r->a.qp, &attr, FV_QP_MAX_QP_RD_ATOMIC), EINVAL,
                 "max_rd_atomic is 9, and the device allows 4");
    configure("device rec0 max_sge=1");
    assert_fails(fv_create_qp(r->context, &init, &(fv_qp *){0}), EINVAL,
                 "max_send_sge is 2, and the device allows 1");
}

static void a_peer_that_cannot_be_reached_is_named(void **state)
{
    rig *r = *state;
    fv_qp_attr attr = {.qp_state = FV_QPS_RTR, .ah_attr = r->address};

    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_RC));
    move_to(r, r->a.qp, FV_QPS_INIT, 0);
    configure("fail modify_qp 110");
    assert_fails(fv_modify_qp(r->a.qp, &attr, FV_QP_STATE | FV_QP_AV), ETIMEDOUT,
                 "::ffff:192.0.2.10 cannot be reached from sgid_index 1");
}

static void a_refusal_with_no_known_cause_shows_the_values(void **state)
{
    rig *r = *state;
    fv_qp_attr attr = {
        .qp_state = FV_QPS_INIT, .port_num = 1, .pkey_index = 3, .ah_attr = r->address};
    const uint32_t mask = FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS;

    make_qp(r, &r->a, qp_init_for(r, &r->a, FV_QPT_RC));
    configure("fail modify_qp 22; fail create_ah 22");
    assert_fails(fv_modify_qp(r->a.qp, &attr, mask), EINVAL, "port 1, pkey_index 3");
    attr.path_mtu = FV_MTU_2048;
    attr.ah_attr.grh.dgid.raw[15] = 99;
    assert_fails(fv_modify_qp(r->a.qp, &attr, mask | FV_QP_AV | FV_QP_PATH_MTU), EINVAL,
                 "MTU 2048");
    assert_mentions(fv_last_error(), "the peer's GID ::ffff:192.0.2.99");
    assert_mentions(fv_last_error(), "our GID ::ffff:192.0.2.10 (index 1)");
    assert_fails(fv_create_ah(r->pd, &attr.ah_attr, &(fv_ah *){0}), EINVAL, "::ffff:192.0.2.99");
}

static void unknown_comp_mask_bits_never_reach_the_device(void **state)
{
    rig *r = *state;
    const uint32_t bit = 1U << 30;
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);
    fv_context *context = r->context;
    const char *words = "unknown bits 0x40000000";

    init.comp_mask |= bit;
    assert_fails(fv_create_qp(context, &init, &r->a.qp), EINVAL, words);
#define assert_refuses_the_bit(call, attr, object)                                                 \
    assert_fails(call(context, &(attr){.comp_mask = bit}, &(object *){0}), EINVAL, words)
    assert_refuses_the_bit(fv_create_cq_ex, fv_cq_init_attr_ex, fv_cq_ex);
    assert_refuses_the_bit(fv_create_srq_ex, fv_srq_init_attr_ex, fv_srq);
    assert_refuses_the_bit(fv_create_wq, fv_wq_init_attr, fv_wq);
    assert_refuses_the_bit(fv_create_rwq_ind_table, fv_rwq_ind_table_init_attr, fv_rwq_ind_table);
    assert_refuses_the_bit(fv_create_counters, fv_counters_init_attr, fv_counters);
    assert_refuses_the_bit(fv_open_xrcd, fv_xrcd_init_attr, fv_xrcd);
    assert_refuses_the_bit(fv_open_qp, fv_qp_open_attr, fv_qp);
    assert_refuses_the_bit(fv_alloc_td, fv_td_init_attr, fv_td);
    assert_refuses_the_bit(fv_alloc_dm, fv_alloc_dm_attr, fv_dm);
    assert_refuses_the_bit(fv_alloc_parent_domain, fv_parent_domain_init_attr, fv_pd);
}

static void a_provider_with_no_extensions_still_makes_plain_objects(void **state)
{
    rig *r = *state;
    fv_device_attr_ex attr;
    rig plain;

    configure("device rec0 extended=0 windows=0");
    plain.context = open_named("rec0");
    assert_ok(fv_alloc_pd(plain.context, &plain.pd));
    fv_qp_init init = qp_init_for(&plain, &r->a, FV_QPT_RC);

    make_qp(&plain, &plain.a, init);
    assert_ok(fv_query_device_ex(plain.context, NULL, &attr, sizeof(attr)));
    assert_string_equal(attr.orig_attr.fw_ver, "1.2.3");
    assert_int_equal(attr.hca_core_clock, 0);
    init.comp_mask |= FV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    assert_fails(fv_create_qp(plain.context, &init, &plain.b.qp), EOPNOTSUPP, "unsupported");
    assert_fails(fv_alloc_mw(plain.pd, FV_MW_TYPE_2, &(fv_mw *){0}), EOPNOTSUPP, "unsupported");
    assert_ok(fv_destroy_qp(plain.a.qp));
    assert_ok(fv_dealloc_pd(plain.pd));
    assert_ok(fv_close_device(plain.context));
}

static void soft0_is_listed_when_libibverbs_cannot_list(void **state)
{
    (void)state;

    fv_verbs_device **list;

    assert_int_equal(fv_probe_libibverbs(), 1);
    configure("fail get_device_list 38");
    assert_int_equal(fv_get_device_list(&list), 1);
    assert_true(fv_verbs_device_is_embedded(list[0]));
    fv_free_device_list(list);
    assert_fails(fv_probe_libibverbs(), ENOSYS, "modprobe ib_uverbs");
}

static void a_device_that_may_not_be_opened_names_its_file(void **state)
{
    rig *r = *state;

    configure("device rec0 open=13");
    assert_fails(fv_open_device(fv_context_device(r->context), &(fv_context *){0}), EACCES,
                 "/dev/infiniband/uverbs0");
}

static int stray_closes;

/* Stands in for the C library's, to see a descriptor being closed twice. */
int close(int fd)
{
    int result = (int)syscall(SYS_close, fd);

    stray_closes += result < 0;
    return result;
}

static void a_failed_import_leaves_the_descriptors_as_they_were(void **state)
{
    static const char *const early_and_late[] = {"fail import_device 5", "fail open_device 5"};
    int mine = open("/dev/null", O_RDONLY | O_CLOEXEC), next = dup(mine);

    (void)state;
    close(next);
    stray_closes = 0;
    for (size_t i = 0; i < 2; i++) {
        configure(early_and_late[i]);
        assert_fails(fv_import_device(mine, &(fv_context *){0}), EIO, "cannot import");
        assert_int_equal(fcntl(next, F_GETFD), -1);
    }
    assert_int_equal(close(mine), 0);
    assert_int_equal(stray_closes, 0);
}

static void a_late_fork_init_says_to_call_it_first(void **state)
{
    (void)state;

    assert_int_equal(fv_is_fork_initialized(), FV_FORK_UNNEEDED);
    assert_ok(fv_fork_init());
    configure("fail fork_init 22");
    assert_fails(fv_fork_init(), EINVAL, "call it first");
}

static void rdma_cm_is_refused_beside_another_libibverbs(void **state)
{
    (void)state;

    assert_fails(fv_cm_create_event_channel(&(fv_cm_event_channel *){0}), EOPNOTSUPP,
                 "linked to another libibverbs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(the_three_causes_of_enomem_from_posting_read_differently),
        RECORDED_TEST(posting_too_early_names_the_state),
        RECORDED_TEST(a_full_shared_queue_is_named),
        RECORDED_TEST(every_way_a_provider_fails_becomes_a_negative_errno),
        RECORDED_TEST(a_limit_of_the_device_is_given_with_the_value_asked),
        RECORDED_TEST(a_peer_that_cannot_be_reached_is_named),
        RECORDED_TEST(a_refusal_with_no_known_cause_shows_the_values),
        RECORDED_TEST(unknown_comp_mask_bits_never_reach_the_device),
        RECORDED_TEST(a_provider_with_no_extensions_still_makes_plain_objects),
        RECORDED_TEST(soft0_is_listed_when_libibverbs_cannot_list),
        RECORDED_TEST(a_device_that_may_not_be_opened_names_its_file),
        RECORDED_TEST(a_failed_import_leaves_the_descriptors_as_they_were),
        RECORDED_TEST(a_late_fork_init_says_to_call_it_first),
        RECORDED_TEST(rdma_cm_is_refused_beside_another_libibverbs),
    };

    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
