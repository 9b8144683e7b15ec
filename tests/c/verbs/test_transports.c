/* Moving data over RC, UC and UD, and into shared receive queues. */
#include <arpa/inet.h>

#include "rig.h"

static void check_send_with_immediate(rig *r)
{
    fv_sge pieces[] = {sge_of(&r->a, 0, 100), sge_of(&r->a, 5000, 4900)};
    fv_send_wr wr = request(r, FV_WR_SEND_WITH_IMM, pieces);

    wr.num_sge = 2;
    wr.imm_data_invalidated_rkey_union.imm_data = htonl(0x89abcdef);
    post_receive(&r->b, 42, 0, 8192);
    assert_int_equal(status_of(&r->a, wr), FV_WC_SUCCESS);
    fv_wc wc = next_success(r->b.cq, FV_WC_RECV);

    assert_int_equal(wc.wr_id, 42);
    assert_int_equal(wc.byte_len, 5000);
    assert_int_equal(wc.qp_num, fv_qp_num(r->b.qp));
    assert_true(wc.wc_flags & FV_WC_WITH_IMM);
    assert_memory_equal(&wc.imm_data_invalidated_rkey_union, "\x89\xab\xcd\xef", 4);
    assert_memory_equal(r->b.bytes, r->a.bytes, 100);
    assert_memory_equal(r->b.bytes + 100, r->a.bytes + 5000, 4900);
}

static void check_write_with_immediate(rig *r)
{
    fv_sge sge = sge_of(&r->a, 0, BUFFER_SIZE);

    post_receive(&r->b, 1, 0, 1);
    assert_int_equal(status_of(&r->a, request(r, FV_WR_RDMA_WRITE_WITH_IMM, &sge)), FV_WC_SUCCESS);
    assert_int_equal(next_success(r->b.cq, FV_WC_RECV_RDMA_WITH_IMM).byte_len, BUFFER_SIZE);
    assert_memory_equal(r->b.bytes, r->a.bytes, BUFFER_SIZE);
}

static void rc_sends_gathered_bytes_with_an_immediate(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    check_send_with_immediate(r);
}

static void rc_writes_with_an_immediate(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    check_write_with_immediate(r);
}

static void rc_reads(void **state)
{
    rig *r = *state;
    fv_sge sge = sge_of(&r->a, 8, 6000);

    connect_sides(r, FV_QPT_RC);
    memset(r->b.bytes, 0x77, 6000);
    assert_int_equal(status_of(&r->a, request(r, FV_WR_RDMA_READ, &sge)), FV_WC_SUCCESS);
    assert_memory_equal(r->a.bytes + 8, r->b.bytes, 6000);
}

static void inline_data_needs_no_key_and_is_copied_at_once(void **state)
{
    rig *r = *state;
    char text[] = "inline";
    fv_sge sge = {(uintptr_t)text, sizeof(text), 0};
    fv_send_wr wr = request(r, FV_WR_RDMA_WRITE, &sge);

    connect_sides(r, FV_QPT_RC);
    wr.send_flags |= FV_SEND_INLINE;
    assert_ok(fv_post_send(r->a.qp, &wr, NULL));
    memset(text, 0, sizeof(text));
    next_success(r->a.cq, FV_WC_RDMA_WRITE);
    assert_string_equal((char *)r->b.bytes, "inline");
}

static uint64_t atomic(rig *r, uint32_t opcode, uint64_t compare_add, uint64_t swap)
{
    fv_sge sge = sge_of(&r->a, 0, 8);
    fv_send_wr wr = request(r, opcode, &sge);
    uint64_t old;

    wr.wr.atomic =
        (fv_send_wr_atomic){address_of(&r->b, 8), compare_add, swap, fv_mr_rkey(r->b.mr)};
    assert_int_equal(status_of(&r->a, wr), FV_WC_SUCCESS);
    memcpy(&old, r->a.bytes, sizeof(old));
    return old;
}

static void atomics_return_the_old_value(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    assert_int_equal(atomic(r, FV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0);
    assert_int_equal(atomic(r, FV_WR_ATOMIC_CMP_AND_SWP, 4, 99), 5);
    assert_int_equal(atomic(r, FV_WR_ATOMIC_CMP_AND_SWP, 5, 1ULL << 40), 5);
    assert_int_equal(atomic(r, FV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 1ULL << 40);
}

static void uc_sends(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_UC);
    check_send_with_immediate(r);
}

static void uc_writes(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_UC);
    check_write_with_immediate(r);
}

static fv_wc send_datagram(const rig *r, const side *from, const side *to, fv_ah *ah)
{
    fv_sge sge = sge_of(from, 1000, 200);
    fv_send_wr wr = request(r, FV_WR_SEND, &sge);

    wr.wr.ud = (fv_send_wr_ud){ah, fv_qp_num(to->qp), QKEY};
    post_receive(to, 1, 0, GRH_SIZE + 200);
    assert_int_equal(status_of(from, wr), FV_WC_SUCCESS);
    fv_wc wc = next_success(to->cq, FV_WC_RECV);

    assert_int_equal(wc.byte_len, GRH_SIZE + 200);
    assert_int_equal(wc.src_qp, fv_qp_num(from->qp));
    assert_memory_equal(to->bytes + GRH_SIZE, from->bytes + 1000, 200);
    assert_ok(fv_destroy_ah(ah));
    return wc;
}

static void a_datagram_is_answered_at_its_senders_address(void **state)
{
    rig *r = *state;
    fv_ah_attr back;
    fv_ah *ah;

    connect_sides(r, FV_QPT_UD);
    assert_ok(fv_create_ah(r->pd, &r->address, &ah));
    fv_wc wc = send_datagram(r, &r->a, &r->b, ah);

    assert_ok(fv_init_ah_from_wc(r->context, 1, &wc, (fv_grh *)r->b.bytes, &back));
    assert_memory_equal(&back.grh.dgid, &r->address.grh.dgid, sizeof(fv_gid));
    assert_ok(fv_create_ah_from_wc(r->pd, &wc, (fv_grh *)r->b.bytes, 1, &ah));
    send_datagram(r, &r->b, &r->a, ah);
}

static void a_shared_queue_receives_and_warns_when_it_runs_low(void **state)
{
    rig *r = *state;
    fv_srq_init_attr_ex attr = {r, {8, 1, 0}, .comp_mask = FV_SRQ_INIT_ATTR_PD, .pd = r->pd};
    fv_qp_init init = qp_init_for(r, &r->b, FV_QPT_RC);
    fv_sge into = sge_of(&r->b, 0, 64), from = sge_of(&r->a, 0, 64);
    fv_recv_wr second = {2, NULL, &into, 1}, first = {1, &second, &into, 1};
    fv_async_event event;

    assert_ok(fv_create_srq_ex(r->context, &attr, &init.srq));
    make_qp(r, &r->b, init);
    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_post_srq_recv(init.srq, &first, NULL));
    assert_ok(fv_modify_srq(init.srq, &(fv_srq_attr){.srq_limit = 2}, FV_SRQ_LIMIT));
    assert_ok(fv_query_srq(init.srq, &attr.attr, sizeof(attr.attr)));
    assert_int_equal(attr.attr.srq_limit, 2);

    assert_int_equal(status_of(&r->a, request(r, FV_WR_SEND, &from)), FV_WC_SUCCESS);
    assert_int_equal(next_success(r->b.cq, FV_WC_RECV).wr_id, 1);
    assert_memory_equal(r->b.bytes, r->a.bytes, 64);
    await_readable(fv_context_async_fd(r->context));
    assert_ok(fv_get_async_event(r->context, &event));
    assert_int_equal(event.event_type, FV_EVENT_SRQ_LIMIT_REACHED);
    assert_ptr_equal(fv_srq_user_context(event.element.srq), r);
    assert_ptr_equal(fv_srq_pd(init.srq), r->pd);
    assert_ptr_equal(fv_srq_context(init.srq), r->context);
    fv_ack_async_event(&event);

    assert_fails(fv_destroy_srq(init.srq), EBUSY, "destroy a shared receive queue");
    assert_ok(fv_destroy_qp(r->b.qp));
    r->b.qp = NULL;
    assert_ok(fv_destroy_srq(init.srq));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(rc_sends_gathered_bytes_with_an_immediate),
        RIG_TEST(rc_writes_with_an_immediate),
        RIG_TEST(rc_reads),
        RIG_TEST(inline_data_needs_no_key_and_is_copied_at_once),
        RIG_TEST(atomics_return_the_old_value),
        RIG_TEST(uc_sends),
        RIG_TEST(uc_writes),
        RIG_TEST(a_datagram_is_answered_at_its_senders_address),
        RIG_TEST(a_shared_queue_receives_and_warns_when_it_runs_low),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
