/* Objects that Soft-RoCE lacks: every argument reaches libibverbs unchanged.
 * tests/python/verbs/verbs_recorded.py has flows, counters, paging and domains. */
#include <fcntl.h>
#include <unistd.h>

#include "recorded.h"

static fv_xrcd *open_xrc_domain(const rig *r)
{
    fv_xrcd_init_attr attr = {FV_XRCD_INIT_ATTR_FD | FV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    fv_xrcd *xrcd;

    assert_ok(fv_open_xrcd(r->context, &attr, &xrcd));
    assert_logged("open_xrcd comp_mask=3 fd=-1 oflags=%d", O_CREAT);
    return xrcd;
}

static fv_rwq_ind_table *make_table(const rig *r, fv_wq *queues[2])
{
    fv_rwq_ind_table *table;

    for (int i = 0; i < 2; i++) {
        fv_wq_init_attr attr = {&queues[i],
                                FV_WQT_RQ,
                                11,
                                3,
                                r->pd,
                                r->b.cq,
                                FV_WQ_INIT_ATTR_FLAGS,
                                FV_WQ_FLAGS_SCATTER_FCS};

        assert_ok(fv_create_wq(r->context, &attr, &queues[i]));
        assert_logged("create_wq wq_context=%zu wq_type=0 max_wr=11 max_sge=3 pd=%zu cq=%zu "
                      "comp_mask=1 create_flags=2",
                      P(&queues[i]), P(r->pd), P(r->b.cq));
        assert_ptr_equal(fv_wq_user_context(queues[i]), &queues[i]);
    }
    assert_ok(
        fv_create_rwq_ind_table(r->context, &(fv_rwq_ind_table_init_attr){1, queues, 0}, &table));
    assert_logged("ind_tbl index=1 wq=%zu wq_num=%u", P(queues[1]), fv_wq_num(queues[1]));
    return table;
}

static void destroy_table(fv_rwq_ind_table *table, fv_wq *queues[2])
{
    assert_ok(fv_destroy_rwq_ind_table(table));
    assert_ok(fv_destroy_wq(queues[0]));
    assert_ok(fv_destroy_wq(queues[1]));
}

static void all_sixteen_fields_of_a_queue_pair_arrive(void **state)
{
    rig *r = *state;
    uint8_t key[] = {0x6d, 0x5a, 0x56, 0xda};
    fv_wq *queues[2];
    fv_qp_init init = {
        .qp_context = r,
        .send_cq = r->a.cq,
        .recv_cq = r->b.cq,
        .cap = {1, 2, 3, 4, 5},
        .qp_type = FV_QPT_RAW_PACKET,
        .sq_sig_all = 6,
        .comp_mask = 127,
        .pd = r->pd,
        .xrcd = open_xrc_domain(r),
        .create_flags = FV_QP_CREATE_SOURCE_QPN,
        .max_tso_header = 94,
        .rwq_ind_tbl = make_table(r, queues),
        .rx_hash_conf = {FV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key,
                         FV_RX_HASH_INNER | FV_RX_HASH_SRC_IPV4},
        .source_qpn = 0xabcdef,
        .send_ops_flags = FV_QP_EX_WITH_TSO,
    };

    assert_ok(fv_create_srq(r->pd, &(fv_srq_init_attr){NULL, {4, 1, 0}}, &init.srq));
    make_qp(r, &r->a, init);
    assert_logged("create_qp_ex qp_context=%zu send_cq=%zu recv_cq=%zu srq=%zu cap.max_send_wr=1 "
                  "cap.max_recv_wr=2 cap.max_send_sge=3 cap.max_recv_sge=4 cap.max_inline_data=5 "
                  "qp_type=8 sq_sig_all=6 comp_mask=127 pd=%zu xrcd=%zu create_flags=1024 "
                  "max_tso_header=94 rwq_ind_tbl=%zu rx_hash_conf.rx_hash_function=1 "
                  "rx_hash_conf.rx_hash_fields_mask=2147483649 source_qpn=11259375 "
                  "send_ops_flags=1024",
                  P(r), P(r->a.cq), P(r->b.cq), P(init.srq), P(r->pd), P(init.xrcd),
                  P(init.rwq_ind_tbl));
    assert_logged("rx_hash_key bytes=6d5a56da");
    assert_ok(fv_destroy_srq(init.srq));
    assert_ok(fv_close_xrcd(init.xrcd));
    destroy_table(init.rwq_ind_tbl, queues);
}

static void a_work_queue_is_changed_and_posted_to(void **state)
{
    rig *r = *state;
    fv_wq_attr attr = {FV_WQ_ATTR_STATE | FV_WQ_ATTR_FLAGS, FV_WQS_RDY, FV_WQS_ERR, 4, 12};
    fv_sge sge = sge_of(&r->b, 0, 64);
    fv_recv_wr wr = {55, NULL, &sge, 1};
    fv_wq *queues[2];
    fv_rwq_ind_table *table = make_table(r, queues);

    assert_ok(fv_modify_wq(queues[0], &attr));
    assert_logged("modify_wq wq=%zu attr_mask=5 wq_state=1 curr_wq_state=2 flags=4 flags_mask=12",
                  P(queues[0]));
    assert_int_equal(fv_wq_state(queues[0]), FV_WQS_RDY);
    assert_ok(fv_post_wq_recv(queues[1], &wr, NULL));
    assert_logged("post_wq_recv wq=%zu wr_id=55 sg_list=%zu num_sge=1", P(queues[1]), P(&sge));
    configure("fail post_wq_recv 12");
    assert_fails(fv_post_wq_recv(queues[1], &wr, NULL), ENOMEM, "full");
    destroy_table(table, queues);
}

static void the_receiving_side_of_xrc_arrives(void **state)
{
    rig *r = *state;
    fv_xrcd *xrcd = open_xrc_domain(r);
    fv_srq_init_attr_ex attr = {r, {9, 2, 3}, 31, FV_SRQT_XRC, r->pd, xrcd, r->b.cq, {5, 6}};
    fv_qp_open_attr open = {15, 0x123456, xrcd, r, FV_QPT_XRC_RECV};
    uint32_t number;
    fv_srq *srq;

    assert_ok(fv_create_srq_ex(r->context, &attr, &srq));
    assert_logged("create_srq_ex srq_context=%zu attr.max_wr=9 attr.max_sge=2 attr.srq_limit=3 "
                  "comp_mask=31 srq_type=1 pd=%zu xrcd=%zu cq=%zu tm_cap.max_num_tags=5 "
                  "tm_cap.max_ops=6",
                  P(r), P(r->pd), P(xrcd), P(r->b.cq));
    assert_ok(fv_get_srq_num(srq, &number));
    assert_logged("get_srq_num srq=%zu handle=%u", P(srq), number);
    make_qp(
        r, &r->a,
        (fv_qp_init){.qp_type = FV_QPT_XRC_RECV, .comp_mask = FV_QP_INIT_ATTR_XRCD, .xrcd = xrcd});
    assert_logged("create_qp_ex qp_type=10 comp_mask=2 xrcd=%zu", P(xrcd));
    assert_ok(fv_open_qp(r->context, &open, &r->b.qp));
    assert_logged("open_qp comp_mask=15 qp_num=1193046 xrcd=%zu qp_context=%zu qp_type=10", P(xrcd),
                  P(r));
    assert_ok(fv_destroy_srq(srq));
    assert_ok(fv_close_xrcd(xrcd));
}

static void a_dma_buf_arrives(void **state)
{
    rig *r = *state;
    fv_mr *mr;

    assert_ok(fv_reg_dmabuf_mr(r->pd, 1ULL << 33, 5ULL << 30, 1ULL << 40, 17, FULL_ACCESS, &mr));
    assert_logged("reg_dmabuf_mr pd=%zu offset=8589934592 length=5368709120 iova=1099511627776 "
                  "fd=17 access=15",
                  P(r->pd));
    assert_ok(fv_dereg_mr(mr));
}

static void optional_flags_go_to_the_call_that_takes_them(void **state)
{
    rig *r = *state;
    fv_mr *mr;

    assert_ok(fv_reg_mr(r->pd, (void *)4096, 64, FV_ACCESS_RELAXED_ORDERING, &mr));
    assert_logged("reg_mr_iova2 addr=4096 length=64 iova=4096 access=1048576");
    assert_ok(fv_dereg_mr(mr));
}

static void a_reregistration_arrives(void **state)
{
    rig *r = *state;

    assert_ok(fv_rereg_mr(r->a.mr, 7, r->pd, (void *)8192, 100, FV_ACCESS_REMOTE_READ));
    assert_logged("rereg_mr mr=%zu flags=7 pd=%zu addr=8192 length=100 access=4", P(r->a.mr),
                  P(r->pd));
    assert_int_equal(fv_mr_length(r->a.mr), 100);
    configure("fail rereg_mr 14");
    assert_fails(fv_rereg_mr(r->a.mr, 1, NULL, NULL, 1, 0), EFAULT, "re-register");
}

static void device_memory_is_copied_and_registered(void **state)
{
    rig *r = *state;
    char back[4];
    fv_mr *mr, *null_mr;
    fv_dm *dm;

    assert_ok(fv_alloc_dm(r->context, &(fv_alloc_dm_attr){256, 6, 0}, &dm));
    assert_logged("alloc_dm length=256 log_align_req=6 comp_mask=0");
    assert_ok(fv_memcpy_to_dm(dm, 100, "abcdef", 7));
    assert_ok(fv_memcpy_from_dm(back, dm, 103, sizeof(back)));
    assert_string_equal(back, "def");
    assert_fails(fv_memcpy_to_dm(dm, 255, "ab", 2), EFAULT, "2 bytes at offset 255");
    configure("fail memcpy_to_dm 22"); /* as mlx5 does */
    assert_fails(fv_memcpy_to_dm(dm, 4, "ab", 2), EINVAL, "multiples of 4");
    assert_ok(fv_reg_dm_mr(r->pd, dm, 64, 128, FV_ACCESS_ZERO_BASED, &mr));
    assert_logged("reg_dm_mr pd=%zu dm=%zu dm_offset=64 length=128 access=32", P(r->pd), P(dm));
    assert_ok(fv_alloc_null_mr(r->pd, &null_mr));
    assert_logged("alloc_null_mr pd=%zu", P(r->pd));
    assert_ok(fv_dereg_mr(null_mr));
    assert_ok(fv_dereg_mr(mr));
    assert_ok(fv_free_dm(dm));
}

static void objects_are_imported_by_their_handles(void **state)
{
    rig *r = *state;
    fv_context *context;
    fv_dm *dm;
    fv_pd *pd;
    fv_mr *mr;

    int duplicate = open("/dev/zero", O_RDONLY | O_CLOEXEC);

    assert_ok(fv_import_device(duplicate, &context));
    assert_int_equal(fcntl(duplicate, F_GETFD), -1);
    assert_logged("import_device cmd_fd=%d", fv_context_cmd_fd(context));
    assert_int_equal(read(fv_context_cmd_fd(context), &(char){0}, 1), 1);
    assert_ok(fv_import_pd(context, fv_pd_handle(r->pd), &pd));
    assert_logged("import_pd context=%zu pd_handle=%u", P(context), fv_pd_handle(r->pd));
    assert_ok(fv_import_mr(pd, fv_mr_handle(r->a.mr), &mr));
    assert_logged("import_mr pd=%zu mr_handle=%u", P(pd), fv_mr_handle(r->a.mr));
    assert_ok(fv_import_dm(context, 31, &dm));
    assert_logged("import_dm context=%zu dm_handle=31", P(context));
    assert_int_not_equal(fv_dm_handle(dm), 0);
    assert_ok(fv_unimport_dm(dm));
    assert_ok(fv_unimport_mr(mr));
    assert_ok(fv_unimport_pd(pd));
    assert_ok(fv_close_device(context));
}

static void the_tuning_of_queues_arrives(void **state)
{
    rig *r = *state;
    fv_ece ece = {0x15b3, 77, 0}, back;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_modify_cq(r->a.cq, &(fv_modify_cq_attr){FV_CQ_ATTR_MODERATE, {16, 50}}));
    assert_logged("modify_cq cq=%zu attr_mask=1 moderate.cq_count=16 moderate.cq_period=50",
                  P(r->a.cq));
    assert_ok(fv_modify_qp_rate_limit(r->a.qp, &(fv_qp_rate_limit_attr){1000, 2000, 1500, 0}));
    assert_logged("modify_qp_rate_limit rate_limit=1000 max_burst_sz=2000 typical_pkt_sz=1500");
    assert_ok(fv_set_ece(r->a.qp, &ece));
    assert_ok(fv_query_ece(r->a.qp, &back, sizeof(back)));
    assert_memory_equal(&back, &ece, sizeof(ece));
    assert_int_equal(fv_query_qp_data_in_order(r->a.qp, FV_WR_SEND, 1), 1);
    assert_logged("query_qp_data_in_order qp=%zu op=2 flags=1", P(r->a.qp));
}

static void timestamps_are_asked_for_and_read(void **state)
{
    rig *r = *state;
    fv_cq_init_attr_ex attr = {8,    r, r->channel, 3, 0xfff, 3, FV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
                               r->pd};
    fv_values_ex values = {.comp_mask = FV_VALUES_MASK_RAW_CLOCK};
    fv_send_wr wr = request(r, FV_WR_SEND, NULL);
    fv_wc_tm_info tag;
    fv_cq_ex *cq;

    assert_ok(fv_destroy_cq(r->a.cq));
    assert_ok(fv_create_cq_ex(r->context, &attr, &cq));
    assert_logged("create_cq_ex cqe=8 cq_context=%zu channel=%zu comp_vector=3 wc_flags=4095 "
                  "comp_mask=3 flags=2 parent_domain=%zu",
                  P(r), P(r->channel), P(r->pd));
    r->a.cq = fv_cq_ex_to_cq(cq);
    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_post_send(r->a.qp, &wr, NULL));
    assert_ok(fv_start_poll(cq, NULL));
    assert_int_equal(fv_wc_read_completion_ts(cq), 0x1122334455667788);
    assert_int_equal(fv_wc_read_completion_wallclock_ns(cq), 1700000000123456789);
    assert_int_equal(fv_wc_read_invalidated_rkey(cq), 0x51);
    assert_int_equal(fv_wc_read_src_qp(cq), 0x52);
    assert_int_equal(fv_wc_read_slid(cq), 0x53);
    assert_int_equal(fv_wc_read_sl(cq), 0x54);
    assert_int_equal(fv_wc_read_dlid_path_bits(cq), 0x55);
    assert_int_equal(fv_wc_read_cvlan(cq), 0x123);
    assert_int_equal(fv_wc_read_flow_tag(cq), 0x456);
    fv_wc_read_tm_info(cq, &tag);
    assert_int_equal(tag.tag, 0x789);
    assert_int_equal(fv_next_poll(cq), -ENOENT);
    fv_end_poll(cq);
    assert_ok(fv_query_rt_values_ex(r->context, &values, sizeof(values)));
    assert_logged("query_rt_values comp_mask=1");
    assert_int_equal(values.raw_clock.tv_nsec, 34);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(all_sixteen_fields_of_a_queue_pair_arrive),
        RECORDED_TEST(a_work_queue_is_changed_and_posted_to),
        RECORDED_TEST(the_receiving_side_of_xrc_arrives),
        RECORDED_TEST(a_dma_buf_arrives),
        RECORDED_TEST(optional_flags_go_to_the_call_that_takes_them),
        RECORDED_TEST(a_reregistration_arrives),
        RECORDED_TEST(device_memory_is_copied_and_registered),
        RECORDED_TEST(objects_are_imported_by_their_handles),
        RECORDED_TEST(the_tuning_of_queues_arrives),
        RECORDED_TEST(timestamps_are_asked_for_and_read),
    };

    use_recording(RECORDING_LIBRARY);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
