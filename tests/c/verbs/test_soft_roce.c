/* What needs a kernel device: its limits, what Soft-RoCE lacks, and sharing with libibverbs. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "rig.h"

#define assert_unsupported(call) assert_fails(call, EOPNOTSUPP, "on rxe0: unsupported")

static void xrc_is_unsupported(void **state)
{
    rig *r = *state;
    fv_xrcd_init_attr attr = {FV_XRCD_INIT_ATTR_FD | FV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_XRC_SEND);
    fv_xrcd *xrcd;

    assert_unsupported(fv_open_xrcd(r->context, &attr, &xrcd));
    assert_unsupported(fv_create_qp(r->context, &init, &r->a.qp));
}

static void raw_packets_and_tso_are_unsupported(void **state)
{
    rig *r = *state;
    fv_qp_init raw = qp_init_for(r, &r->a, FV_QPT_RAW_PACKET);
    fv_qp_init tso = qp_init_for(r, &r->a, FV_QPT_UD);

    tso.comp_mask |= FV_QP_INIT_ATTR_MAX_TSO_HEADER;
    tso.max_tso_header = 64;
    assert_unsupported(fv_create_qp(r->context, &raw, &r->a.qp));
    assert_unsupported(fv_create_qp(r->context, &tso, &r->a.qp));
}

static void rss_is_unsupported(void **state)
{
    rig *r = *state;
    fv_wq_init_attr attr = {.max_wr = 8, .max_sge = 1, .pd = r->pd, .cq = r->a.cq};
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_UD);
    fv_rwq_ind_table *table;
    fv_wq *wq;

    init.comp_mask |= FV_QP_INIT_ATTR_RX_HASH;
    assert_unsupported(fv_create_wq(r->context, &attr, &wq));
    assert_unsupported(
        fv_create_rwq_ind_table(r->context, &(fv_rwq_ind_table_init_attr){0, &wq, 0}, &table));
    assert_unsupported(fv_create_qp(r->context, &init, &r->a.qp));
}

static void a_source_qpn_is_unsupported(void **state)
{
    rig *r = *state;
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_UD);

    init.comp_mask |= FV_QP_INIT_ATTR_CREATE_FLAGS;
    init.create_flags = FV_QP_CREATE_SOURCE_QPN;
    init.source_qpn = 5;
    assert_unsupported(fv_create_qp(r->context, &init, &r->a.qp));
}

static void flows_are_unsupported(void **state)
{
    rig *r = *state;
    fv_flow_attr attr = {.type = FV_FLOW_ATTR_ALL_DEFAULT, .size = sizeof(attr), .port = 1};
    fv_counters *counters;
    fv_flow *flow;

    connect_sides(r, FV_QPT_UD);
    assert_unsupported(fv_create_flow(r->a.qp, &attr, &flow));
    assert_unsupported(fv_create_counters(r->context, &(fv_counters_init_attr){0}, &counters));
}

static void special_memory_is_unsupported(void **state)
{
    rig *r = *state;
    fv_sge sge = sge_of(&r->a, 0, 64);
    fv_mr *mr;
    fv_dm *dm;

    assert_unsupported(fv_reg_mr(r->pd, r->a.bytes, 64, FULL_ACCESS | FV_ACCESS_ON_DEMAND, &mr));
    assert_unsupported(fv_advise_mr(r->pd, FV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1));
    assert_unsupported(fv_reg_dmabuf_mr(r->pd, 0, 4096, 0, STDERR_FILENO, FULL_ACCESS, &mr));
    assert_unsupported(fv_rereg_mr(r->a.mr, FV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
    assert_unsupported(fv_alloc_null_mr(r->pd, &mr));
    assert_unsupported(fv_alloc_dm(r->context, &(fv_alloc_dm_attr){.length = 64}, &dm));
}

static void thread_and_parent_domains_are_unsupported(void **state)
{
    rig *r = *state;
    fv_td *td;
    fv_pd *pd;

    assert_unsupported(fv_alloc_td(r->context, &(fv_td_init_attr){0}, &td));
    assert_unsupported(
        fv_alloc_parent_domain(r->context, &(fv_parent_domain_init_attr){.pd = r->pd}, &pd));
}

static void timestamps_are_unsupported(void **state)
{
    rig *r = *state;
    fv_cq_init_attr_ex attr = {.cqe = 8, .wc_flags = FV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    fv_values_ex values = {.comp_mask = FV_VALUES_MASK_RAW_CLOCK};
    fv_cq_ex *cq;

    assert_unsupported(fv_create_cq_ex(r->context, &attr, &cq));
    assert_unsupported(fv_query_rt_values_ex(r->context, &values, sizeof(values)));
}

static void a_plain_user_is_told_the_locked_memory_limit(void **state)
{
    rig *r = *state;
    const size_t size = 1 << 20;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct rlimit before;
    fv_mr *mr;

    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, before.rlim_max}), 0);
    assert_int_equal(seteuid(65534), 0);
    int result = fv_reg_mr(r->pd, bytes, size, FULL_ACCESS, &mr);

    assert_int_equal(seteuid(0), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &before), 0);
    assert_fails(result, ENOMEM,
                 "cannot register 1 MiB on rxe0: the locked-memory limit is 64 KiB, with 32 KiB "
                 "pinned already; raise it with `ulimit -l`");
    munmap(bytes, size);
}

static void a_roce_address_needs_a_gid(void **state)
{
    rig *r = *state;
    fv_ah_attr attr = r->address;
    fv_ah *ah;

    attr.grh.sgid_index = 200;
    assert_true(fv_create_ah(r->pd, &attr, &ah) < 0);
    assert_mentions(fv_last_error(), "no GID at sgid_index 200");
    attr.is_global = 0;
    assert_fails(fv_create_ah(r->pd, &attr, &ah), EINVAL, "set is_global");
}

static void handles_and_requests_are_those_of_libibverbs(void **state)
{
    rig *r = *state;
    fv_sge sge = sge_of(&r->a, 0, 64);
    fv_send_wr wr = request(r, FV_WR_RDMA_WRITE, &sge);
    struct ibv_mr *mr = ibv_reg_mr((struct ibv_pd *)r->pd, r->b.bytes, 64, FULL_ACCESS);
    struct ibv_send_wr native, *bad;

    connect_sides(r, FV_QPT_RC);
    assert_non_null(mr);
    wr.wr.rdma.rkey = fv_mr_rkey((fv_mr *)mr);
    memcpy(&native, &wr, sizeof(native));
    assert_int_equal(ibv_post_send((struct ibv_qp *)r->a.qp, &native, &bad), 0);
    next_success(r->a.cq, FV_WC_RDMA_WRITE);
    assert_memory_equal(r->b.bytes, r->a.bytes, 64);
    assert_ok(fv_dereg_mr((fv_mr *)mr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(xrc_is_unsupported),
        RIG_TEST(raw_packets_and_tso_are_unsupported),
        RIG_TEST(rss_is_unsupported),
        RIG_TEST(a_source_qpn_is_unsupported),
        RIG_TEST(flows_are_unsupported),
        RIG_TEST(special_memory_is_unsupported),
        RIG_TEST(thread_and_parent_domains_are_unsupported),
        RIG_TEST(timestamps_are_unsupported),
        RIG_TEST(a_plain_user_is_told_the_locked_memory_limit),
        RIG_TEST(a_roce_address_needs_a_gid),
        RIG_TEST(handles_and_requests_are_those_of_libibverbs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
