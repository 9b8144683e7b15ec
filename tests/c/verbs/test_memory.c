/* Ways of registering memory, and memory windows. */
#include <sys/mman.h>

#include "rig.h"

/* Writes 64 bytes from a's buffer. */
static uint32_t write_to(rig *r, uint64_t address, uint32_t rkey)
{
    fv_sge sge = sge_of(&r->a, 0, 64);
    fv_send_wr wr = request(r, FV_WR_RDMA_WRITE, &sge);

    wr.wr.rdma = (fv_send_wr_rdma){address, rkey};
    return status_of(&r->a, wr);
}

static void check_lands_at(rig *r, size_t offset, uint64_t address, uint32_t rkey)
{
    assert_int_equal(write_to(r, address, rkey), FV_WC_SUCCESS);
    assert_memory_equal(r->b.bytes + offset, r->a.bytes, 64);
}

static void a_region_answers_at_its_iova(void **state)
{
    rig *r = *state;
    const uint64_t iova = 0x7000000000;
    fv_mr *mr;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_reg_mr_iova(r->pd, r->b.bytes, BUFFER_SIZE, iova, FULL_ACCESS, &mr));
    check_lands_at(r, 5000, iova + 5000, fv_mr_rkey(mr));
    assert_ok(fv_dereg_mr(mr));
}

static void relaxed_ordering_is_accepted(void **state)
{
    rig *r = *state;
    fv_mr *mr;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_reg_mr(r->pd, r->b.bytes, 64, FULL_ACCESS | FV_ACCESS_RELAXED_ORDERING, &mr));
    check_lands_at(r, 0, address_of(&r->b, 0), fv_mr_rkey(mr));
    assert_ok(fv_dereg_mr(mr));
}

static void an_address_that_is_not_host_memory_points_to_the_gpu_remedies(void **state)
{
    rig *r = *state;
    void *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fv_mr *mr = r->a.mr;

    assert_fails(fv_reg_mr(r->pd, unreadable, 4096, FULL_ACCESS, &mr), EFAULT, "register 4 KiB at");
    assert_mentions(fv_last_error(), "GPU memory");
    assert_mentions(fv_last_error(), "peer memory");
    assert_mentions(fv_last_error(), "dma-buf");
    assert_null(mr);
    munmap(unreadable, 4096);
}

static fv_mw_bind_info second_page(const rig *r)
{
    return (fv_mw_bind_info){r->b.mr, address_of(&r->b, 4096), 4096, FV_ACCESS_REMOTE_WRITE};
}

static uint32_t bind_type_1(rig *r, fv_mw *mw)
{
    fv_mw_bind bind = {.send_flags = FV_SEND_SIGNALED, .bind_info = second_page(r)};

    assert_ok(fv_bind_mw(r->b.qp, mw, &bind));
    next_success(r->b.cq, FV_WC_BIND_MW);
    return fv_mw_rkey(mw);
}

static void a_type_1_window_admits_its_latest_key_alone(void **state)
{
    rig *r = *state;
    fv_mw *mw;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_alloc_mw(r->pd, FV_MW_TYPE_1, &mw));
    assert_ptr_equal(fv_mw_pd(mw), r->pd);
    uint32_t old_key = bind_type_1(r, mw);

    check_lands_at(r, 4096, address_of(&r->b, 4096), bind_type_1(r, mw));
    assert_int_equal(write_to(r, address_of(&r->b, 4096), old_key), FV_WC_REM_ACCESS_ERR);
    assert_ok(fv_dealloc_mw(mw));
}

static uint32_t bind_type_2(rig *r, fv_mw *mw)
{
    fv_send_wr wr = request(r, FV_WR_BIND_MW, NULL);
    uint32_t key = fv_inc_rkey(fv_mw_rkey(mw));

    wr.bind_mw_tso_union.bind_mw = (fv_send_wr_bind_mw){mw, key, second_page(r)};
    assert_int_equal(status_of(&r->b, wr), FV_WC_SUCCESS);
    fv_mw_set_rkey(mw, key);
    return key;
}

/* Twice, since a closed window must take another binding. */
static void check_closed_by(rig *r, const side *end, uint32_t opcode)
{
    fv_send_wr wr = request(r, opcode, NULL);
    fv_mw *mw;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_alloc_mw(r->pd, FV_MW_TYPE_2, &mw));
    post_receive(&r->b, 1, 0, 8);
    post_receive(&r->b, 2, 0, 8);
    for (int turn = 0; turn < 2; turn++) {
        check_lands_at(r, 4096, address_of(&r->b, 4096), bind_type_2(r, mw));
        wr.imm_data_invalidated_rkey_union.invalidated_rkey = fv_mw_rkey(mw);
        assert_int_equal(status_of(end, wr), FV_WC_SUCCESS);
        if (opcode == FV_WR_SEND_WITH_INV)
            next_success(r->b.cq, FV_WC_RECV);
    }
    assert_int_equal(write_to(r, address_of(&r->b, 4096), fv_mw_rkey(mw)), FV_WC_REM_ACCESS_ERR);
    assert_ok(fv_dealloc_mw(mw));
}

static void a_type_2_window_is_closed_by_its_owner(void **state)
{
    rig *r = *state;

    check_closed_by(r, &r->b, FV_WR_LOCAL_INV);
}

static void a_type_2_window_is_closed_by_the_peers_send(void **state)
{
    rig *r = *state;

    check_closed_by(r, &r->a, FV_WR_SEND_WITH_INV);
}

static void binding_a_type_2_window_by_the_call_is_refused(void **state)
{
    rig *r = *state;
    fv_mw_bind bind = {.bind_info = second_page(r)};
    fv_mw *mw;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_alloc_mw(r->pd, FV_MW_TYPE_2, &mw));
    assert_int_equal(fv_mw_type(mw), FV_MW_TYPE_2);
    assert_fails(fv_bind_mw(r->b.qp, mw, &bind), EINVAL, "FV_WR_BIND_MW");
    assert_ok(fv_dealloc_mw(mw));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_region_answers_at_its_iova),
        RIG_TEST(relaxed_ordering_is_accepted),
        RIG_TEST(an_address_that_is_not_host_memory_points_to_the_gpu_remedies),
        RIG_TEST(a_type_1_window_admits_its_latest_key_alone),
        RIG_TEST(a_type_2_window_is_closed_by_its_owner),
        RIG_TEST(a_type_2_window_is_closed_by_the_peers_send),
        RIG_TEST(binding_a_type_2_window_by_the_call_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
