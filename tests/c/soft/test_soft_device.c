/* What soft0 does in one process, beyond the cases that are compared with Soft-RoCE. */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "pair.h"
#include "soft/transport/qp.h"

TEST(a_foreign_gid_is_refused_by_name)
{
    card peer;

    make_pair(FV_QPT_RC);
    peer = card_of(&b);
    peer.gid.raw[15] ^= 1;
    assert_fails(try_connect(&a, peer), ENETUNREACH, "another user");
    peer.gid.raw[5] ^= 1;
    assert_fails(try_connect(&a, peer), ENETUNREACH, "another machine or container");
    peer.gid = (fv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1}};
    assert_fails(try_connect(&a, peer), ENETUNREACH, "::ffff:192.0.2.1 is of another device");
    assert_int_equal(state_of(&a), FV_QPS_INIT);
}

TEST(a_refused_move_names_the_attributes)
{
    make_pair(FV_QPT_RC);
    a.attr.qp_state = FV_QPS_RTR;
    assert_fails(fv_modify_qp(a.qp, &a.attr, FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU), EINVAL,
                 "RQ_PSN, MIN_RNR_TIMER, MAX_DEST_RD_ATOMIC, DEST_QPN");
    a.attr.qp_state = FV_QPS_INIT;
    assert_fails(fv_modify_qp(a.qp, &a.attr, FV_QP_STATE | FV_QP_QKEY), EINVAL, "cannot set QKEY");
    a.attr.retry_cnt = 8;
    assert_fails(try_connect(&a, card_of(&b)), EINVAL, "retry_cnt is 8");
}

TEST(a_region_over_4_gib_registers_without_a_page_being_touched)
{
    size_t size = (size_t)5 << 30, far = size - 4096;
    unsigned char resident[2];
    host big = open_host("soft0", size);
    end x = make_end(&big, FV_QPT_RC, NULL), y = make_end(&big, FV_QPT_RC, NULL);
    fv_send_wr *wr;

    assert_return_code(mincore(big.memory, 1, &resident[0]), errno);
    assert_return_code(mincore(big.memory + size - sysconf(_SC_PAGESIZE), 1, &resident[1]), errno);
    assert_int_equal((resident[0] | resident[1]) & 1, 0);
    connect_pair(&x, &y);
    fill_randomly(big.memory, 4096, 2);
    wr = request(&x, FV_WR_RDMA_WRITE, 0, 4096);
    wr->wr.rdma.remote_addr += far;
    assert_int_equal(run(&x, wr), FV_WC_SUCCESS);
    assert_memory_equal(big.memory + far, big.memory, 4096);
    assert_int_equal(run(&x, request(&x, FV_WR_RDMA_WRITE, 0, (1U << 31) + 1)), FV_WC_LOC_LEN_ERR);
    destroy_end(&x);
    destroy_end(&y);
    close_host(&big);
}

TEST(a_region_with_a_hole_is_refused)
{
    fv_mr *mr;

    make_pair(FV_QPT_RC);
    assert_return_code(mprotect(left.memory + SIZE / 2, 1, PROT_NONE), errno);
    assert_fails(fv_reg_mr(left.pd, left.memory, SIZE, 0, &mr), EFAULT, "first 512 KiB are mapped");
}

TEST(both_ends_explain_a_write_out_of_bounds)
{
    fv_send_wr *wr;

    make_connected_pair(FV_QPT_RC);
    assert_string_equal(explanation(&a), "");
    wr = request(&a, FV_WR_RDMA_WRITE, 0, 100);
    wr->wr.rdma.remote_addr += SIZE - 99;
    assert_int_equal(run(&a, wr), FV_WC_REM_ACCESS_ERR);
    assert_mentions(explanation(&a), "are out of bounds: the rkey covers");
    assert_mentions(explanation(&b), "covers 1048576 bytes");
}

TEST(a_source_is_not_read_after_it_is_deregistered)
{
    make_connected_pair(FV_QPT_RC);
    post(&a, request(&a, FV_WR_SEND, 0, SIZE));
    assert_ok(fv_dereg_mr(left.mr));
    left.mr = NULL;
    assert_return_code(mprotect(left.memory, SIZE, PROT_NONE), errno);
    post_receive(&b, 0, SIZE);
    assert_int_equal(await(a.sends).status, FV_WC_LOC_PROT_ERR);
}

TEST(a_read_does_not_land_after_its_buffer_is_deregistered)
{
    make_connected_pair(FV_QPT_RC);
    post(&a, request(&a, FV_WR_SEND, 0, 0));
    post(&a, request(&a, FV_WR_RDMA_READ, 0, 64));
    assert_ok(fv_dereg_mr(left.mr));
    left.mr = NULL;
    assert_return_code(mprotect(left.memory, SIZE, PROT_NONE), errno);
    post_receive(&b, 0, 0);
    assert_int_equal(await(a.sends).status, FV_WC_SUCCESS);
    assert_int_equal(await(a.sends).status, FV_WC_LOC_PROT_ERR);
}

TEST(a_flushed_send_is_not_delivered_later)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    assert_ok(fv_modify_qp(a.qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE));
    assert_int_equal(await(a.sends).status, FV_WC_WR_FLUSH_ERR);
    post_receive(&b, 0, 8);
    assert_int_equal(assert_ok(fv_poll_cq(b.receives, 1, &wc)), 0);
}

TEST(unequal_mtus_fail_the_first_long_message)
{
    make_pair(FV_QPT_RC);
    a.attr.path_mtu = FV_MTU_4096;
    connect_pair(&a, &b);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 1024)), FV_WC_SUCCESS);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 1025)), FV_WC_REM_INV_REQ_ERR);
    assert_mentions(explanation(&a), "path MTU is 1024");
}

TEST(an_old_packet_of_the_peers_acknowledges_nothing_new)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    post(&b, request(&b, FV_WR_SEND, 0, 8));
    for (int i = 1; i < 1 << 16; i++)
        assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    post_receive(&a, 0, 8);
    assert_int_equal(await(a.receives).status, FV_WC_SUCCESS);
    assert_int_equal(fv_poll_cq(a.sends, 1, &wc), 0);
}

TEST(psns_wrap_around)
{
    make_pair(FV_QPT_RC);
    a.attr.sq_psn = b.attr.rq_psn = 0xfffffe;
    connect_pair(&a, &b);
    for (int i = 0; i < 3; i++)
        assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 3000)), FV_WC_SUCCESS);
}

TEST(only_a_fence_makes_a_write_wait_for_a_read)
{
    for (uint32_t fence = 0; fence <= FV_SEND_FENCE; fence++) {
        fv_send_wr *wr;

        if (fence)
            destroy_pair(NULL);
        make_connected_pair(FV_QPT_RC);
        memset(left.memory, 'l', 8);
        memset(right.memory, 'r', 8);
        post(&a, request(&a, FV_WR_SEND, 0, 0)); /* holds the rest back until it has a receive */
        post(&a, request(&a, FV_WR_RDMA_READ, 0, 8));
        wr = request(&a, FV_WR_RDMA_WRITE, 0, 8);
        wr->wr.rdma.remote_addr += 8;
        wr->send_flags |= fence;
        post(&a, wr);
        post_receive(&b, 0, 0);
        for (int i = 0; i < 3; i++)
            assert_int_equal(await(a.sends).status, FV_WC_SUCCESS);
        assert_int_equal(right.memory[8], fence ? 'r' : 'l');
    }
}

TEST(long_sends_of_two_qps_share_a_receive_queue)
{
    fv_srq *srq;
    end senders[2], receivers[2];

    make_pair(FV_QPT_RC);
    assert_ok(fv_create_srq(right.pd, &(fv_srq_init_attr){.attr = {2, 1, 0}}, &srq));
    for (size_t i = 0; i < 2; i++) {
        senders[i] = make_end(&left, FV_QPT_RC, NULL);
        receivers[i] = make_end(&right, FV_QPT_RC, srq);
        connect_pair(&senders[i], &receivers[i]);
        post(&senders[i], request(&senders[i], FV_WR_SEND, i * SIZE / 2, SIZE / 2));
    }
    post_receive(&receivers[0], 0, SIZE / 2);
    post_receive(&receivers[0], SIZE / 2, SIZE / 2);
    for (size_t i = 0; i < 2; i++) {
        fv_wc wc = await(receivers[i].receives);

        assert_int_equal(wc.byte_len, SIZE / 2);
        assert_memory_equal(right.memory + wc.wr_id, left.memory + i * SIZE / 2, SIZE / 2);
        destroy_end(&senders[i]);
        destroy_end(&receivers[i]);
    }
    assert_ok(fv_destroy_srq(srq));
}

TEST(qps_that_wait_for_a_shared_receive_take_turns)
{
    fv_srq *srq;
    end senders[3], receivers[3];

    make_pair(FV_QPT_RC);
    assert_ok(fv_create_srq(right.pd, &(fv_srq_init_attr){.attr = {2, 1, 0}}, &srq));
    for (size_t i = 0; i < 3; i++) {
        senders[i] = make_end(&left, FV_QPT_RC, NULL);
        receivers[i] = make_end(&right, FV_QPT_RC, srq);
        connect_pair(&senders[i], &receivers[i]);
        for (int sends = 0; sends < 8; sends++)
            post(&senders[i], request(&senders[i], FV_WR_SEND, 0, 8));
        assert_int_equal(fv_poll_cq(senders[i].sends, 1, &(fv_wc){0}), 0);
    }
    for (size_t turn = 0; turn < 6; turn++) {
        post_receive(&receivers[0], 0, 8);
        assert_int_equal(await(receivers[turn % 3].receives).status, FV_WC_SUCCESS);
    }
    for (size_t i = 0; i < 3; i++) {
        destroy_end(&senders[i]);
        destroy_end(&receivers[i]);
    }
    assert_ok(fv_destroy_srq(srq));
}

TEST(a_resized_shared_queue_keeps_its_receives_in_order)
{
    fv_srq_init_attr_ex init = {.attr = {4, 1, 0}, .comp_mask = FV_SRQ_INIT_ATTR_PD};
    size_t posted = 0, taken = 0;
    fv_srq *srq;
    end c;

    make_pair(FV_QPT_RC);
    init.pd = right.pd;
    assert_ok(fv_create_srq_ex(right.context, &init, &srq));
    c = make_end(&right, FV_QPT_RC, srq);
    connect_pair(&a, &c);
    for (uint32_t depth = 9; depth >= 3; depth -= 3) {
        while (posted < taken + 3)
            post_receive(&c, 8 * posted++, 8);
        assert_fails(fv_modify_srq(srq, &(fv_srq_attr){.max_wr = 2}, FV_SRQ_MAX_WR), EINVAL,
                     "holds 3 receives");
        assert_ok(fv_modify_srq(srq, &(fv_srq_attr){.max_wr = depth}, FV_SRQ_MAX_WR));
        while (posted < taken + depth)
            post_receive(&c, 8 * posted++, 8);
        while (taken < posted - 2) {
            assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, 8)), FV_WC_SUCCESS);
            assert_int_equal(await(c.receives).wr_id, 8 * taken++);
        }
    }
    destroy_end(&c);
    assert_ok(fv_destroy_srq(srq));
}

TEST(one_ud_qp_reaches_many_that_come_and_go)
{
    fv_ah *ah;

    make_connected_pair(FV_QPT_UD);
    assert_ok(fv_create_ah(left.pd, &a.attr.ah_attr, &ah));
    for (uint32_t length = 0; length < 20; length++) {
        end passing = make_end(&right, FV_QPT_UD, NULL);
        const end *targets[] = {&passing, &b};

        assert_ok(try_connect(&passing, card_of(&a)));
        for (int i = 0; i < 2; i++) {
            a.peer = card_of(targets[i]);
            post_receive(targets[i], 0, SIZE);
            assert_int_equal(run(&a, datagram(ah, 0, length)), FV_WC_SUCCESS);
            assert_int_equal(await(targets[i]->receives).byte_len, GRH + length);
        }
        destroy_end(&passing);
    }
    assert_ok(fv_destroy_ah(ah));
}

TEST(copies_of_any_alignment_and_length_are_exact)
{
    static const uint32_t lengths[] = {7, 8, 17, 32, 33, 2047, 2056, 2111, 16449, 131073};

    make_connected_pair(FV_QPT_RC);
    for (size_t offset = 1; offset < 70; offset += 3) {
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
            memset(right.memory, 0, offset + lengths[i] + 1);
            assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, offset, lengths[i])), 0);
            assert_int_equal(memcmp(right.memory + offset, left.memory + offset, lengths[i]), 0);
            assert_int_equal(right.memory[offset - 1] | right.memory[offset + lengths[i]], 0);
        }
    }
}

TEST(a_few_lanes_at_a_time_are_wide_and_all_carry_the_same_bytes)
{
    enum { LANES = SOFT_WIDE_LANES + 1, PIECE = SIZE / 3 + 1 };
    end senders[LANES], receivers[LANES];

    make_pair(FV_QPT_RC);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < LANES; i++) {
            senders[i] = make_end(&left, FV_QPT_RC, NULL);
            receivers[i] = make_end(&right, FV_QPT_RC, NULL);
            connect_pair(&senders[i], &receivers[i]);
            memset(right.memory, 0, SIZE);
            for (size_t piece = 0; piece < 10; piece++)
                post(&senders[i], request(&senders[i], FV_WR_RDMA_WRITE, piece * 70001, PIECE));
            for (size_t piece = 0; piece < 10; piece++)
                assert_int_equal(await(senders[i].sends).status, FV_WC_SUCCESS);
            assert_int_equal(memcmp(right.memory, left.memory, 9 * 70001 + PIECE), 0);
            assert_int_equal(((soft_qp *)senders[i].qp)->tx->wide, i < SOFT_WIDE_LANES);
        }
        for (int i = 0; i < LANES; i++) {
            destroy_end(&senders[i]);
            destroy_end(&receivers[i]);
        }
    }
}

/* Most take the short cuts at both ends, and some between them cannot. */
TEST(a_stream_of_short_requests_arrives_whole_and_in_order)
{
    enum { ROOM = 64, BURST = DEPTH - 1 };

    make_connected_pair(FV_QPT_RC);
    for (uint32_t sent = 0, done = 0; done < 40 * BURST;) {
        for (; sent < done + BURST; sent++) {
            uint32_t send = sent % 2 ? FV_WR_SEND_WITH_IMM : FV_WR_SEND;
            fv_send_wr *wr = request(&a, sent % 50 ? send : FV_WR_RDMA_WRITE_WITH_IMM,
                                     (size_t)sent * ROOM, sent % 35);

            wr->imm_data_invalidated_rkey_union.imm_data = sent;
            wr->send_flags |= sent % 3 ? 0 : FV_SEND_INLINE;
            post_receive(&b, (size_t)sent * ROOM, ROOM);
            post(&a, wr);
        }
        for (; done < sent; done++) {
            size_t at = (size_t)done * ROOM;
            fv_wc wc = await(b.receives);

            assert_int_equal(wc.wr_id, at);
            assert_int_equal(wc.byte_len, done % 35);
            assert_int_equal(wc.wc_flags, done % 2 || done % 50 == 0 ? FV_WC_WITH_IMM : 0);
            assert_true(!wc.wc_flags || wc.imm_data_invalidated_rkey_union.imm_data == done);
            assert_memory_equal(right.memory + at, left.memory + at, wc.byte_len);
            assert_int_equal(right.memory[at + wc.byte_len], 0);
            assert_int_equal(await(a.sends).wr_id, at);
        }
    }
}

static void start_conversation(void)
{
    make_connected_pair(FV_QPT_RC);
    post_receive(&b, 0, 8);
    assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, 8)), FV_WC_SUCCESS);
    assert_int_equal(await(b.receives).status, FV_WC_SUCCESS);
}

TEST(a_later_short_send_does_not_overflow_its_receive)
{
    start_conversation();
    post_receive(&b, 64, 7);
    assert_int_equal(run(&a, request(&a, FV_WR_SEND, 64, 8)), FV_WC_REM_INV_REQ_ERR);
    assert_int_equal(await(b.receives).status, FV_WC_LOC_LEN_ERR);
    assert_int_equal(right.memory[64 + 7], 0);
}

TEST(a_later_short_send_does_not_land_in_a_deregistered_receive)
{
    start_conversation();
    post_receive(&b, 64, 8);
    assert_ok(fv_dereg_mr(right.mr));
    right.mr = NULL;
    assert_return_code(mprotect(right.memory, SIZE, PROT_NONE), errno);
    assert_int_equal(run(&a, request(&a, FV_WR_SEND, 64, 8)), FV_WC_REM_OP_ERR);
    assert_int_equal(await(b.receives).status, FV_WC_LOC_PROT_ERR);
}

TEST(a_type_2_window_serves_only_the_qp_that_bound_it)
{
    fv_send_wr bind = {.opcode = FV_WR_BIND_MW, .send_flags = FV_SEND_SIGNALED};
    end c, d;
    fv_mw *mw;

    make_connected_pair(FV_QPT_RC);
    c = make_end(&left, FV_QPT_RC, NULL);
    d = make_end(&right, FV_QPT_RC, NULL);
    connect_pair(&c, &d);
    assert_ok(fv_alloc_mw(right.pd, FV_MW_TYPE_2, &mw));
    a.peer.rkey = c.peer.rkey = fv_inc_rkey(fv_mw_rkey(mw));
    bind.bind_mw_tso_union.bind_mw = (fv_send_wr_bind_mw){
        mw, a.peer.rkey, {right.mr, a.peer.address, 64, FV_ACCESS_REMOTE_READ}};
    assert_int_equal(run(&b, &bind), FV_WC_SUCCESS);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_READ, 0, 64)), FV_WC_SUCCESS);
    assert_int_equal(run(&c, request(&c, FV_WR_RDMA_READ, 0, 64)), FV_WC_REM_ACCESS_ERR);
    assert_mentions(explanation(&c), "another QP bound");
    assert_int_equal(run(&b, &bind), FV_WC_MW_BIND_ERR);
    assert_ok(fv_dealloc_mw(mw));
    destroy_end(&c);
    destroy_end(&d);
}

TEST(a_datagram_that_came_before_its_receive_is_dropped)
{
    fv_ah *ah;

    make_connected_pair(FV_QPT_UD);
    assert_ok(fv_create_ah(left.pd, &a.attr.ah_attr, &ah));
    assert_int_equal(run(&a, datagram(ah, 0, 1)), FV_WC_SUCCESS);
    post_receive(&b, 0, SIZE);
    assert_int_equal(run(&a, datagram(ah, 0, 2)), FV_WC_SUCCESS);
    assert_int_equal(await(b.receives).byte_len, GRH + 2);
    assert_ok(fv_destroy_ah(ah));
}

TEST(a_datagram_that_came_before_its_shared_receive_is_dropped)
{
    fv_srq *srq;
    fv_ah *ah;
    end c;

    make_connected_pair(FV_QPT_UD);
    assert_ok(fv_create_srq(right.pd, &(fv_srq_init_attr){.attr = {2, 1, 0}}, &srq));
    assert_ok(fv_create_ah(left.pd, &a.attr.ah_attr, &ah));
    c = make_end(&right, FV_QPT_UD, srq);
    assert_ok(try_connect(&c, card_of(&a)));
    a.peer = card_of(&c);
    for (int round = 0; round < 20; round++) {
        post(&a, datagram(ah, 0, 1));
        post_receive(&c, 0, SIZE);
        post(&a, datagram(ah, 0, 2));
        assert_int_equal(await(c.receives).byte_len, GRH + 2);
    }
    destroy_end(&c);
    assert_ok(fv_destroy_ah(ah));
    assert_ok(fv_destroy_srq(srq));
}

TEST(unreliable_sends_to_no_one_succeed)
{
    card nobody;

    make_pair(FV_QPT_UC);
    nobody = card_of(&b);
    nobody.qp_num = 5;
    assert_ok(try_connect(&a, nobody));
    for (int i = 0; i < 3; i++)
        assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, SIZE)), FV_WC_SUCCESS);
}

TEST(a_message_that_overruns_its_cq_is_not_acknowledged)
{
    make_connected_pair(FV_QPT_RC);
    assert_ok(fv_resize_cq(b.receives, 1));
    for (int i = 0; i < 2; i++) {
        post_receive(&b, 0, 8);
        assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, 8)), i ? FV_WC_REM_OP_ERR : 0);
    }
    assert_int_equal(await_event(&right), FV_EVENT_CQ_ERR);
}

TEST(a_reset_takes_the_qps_completions_out_of_its_cqs)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    post_receive(&a, 0, 8);
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    assert_ok(fv_modify_qp(a.qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE));
    assert_ok(fv_modify_qp(a.qp, &(fv_qp_attr){.qp_state = FV_QPS_RESET}, FV_QP_STATE));
    assert_int_equal(fv_poll_cq(a.sends, 1, &wc), 0);
    assert_int_equal(fv_poll_cq(a.receives, 1, &wc), 0);
}

TEST(descriptors_that_do_not_block_give_eagain)
{
    fv_async_event event;
    void *context;
    fv_cq *cq;

    make_pair(FV_QPT_RC);
    fcntl(fv_comp_channel_fd(a.channel), F_SETFL, O_NONBLOCK);
    fcntl(fv_context_async_fd(left.context), F_SETFL, O_NONBLOCK);
    assert_int_equal(fv_get_cq_event(a.channel, &cq, &context), -EAGAIN);
    assert_int_equal(fv_get_async_event(left.context, &event), -EAGAIN);
}

TEST(closing_a_context_destroys_what_is_left_in_it)
{
    host gone;
    end c;

    make_pair(FV_QPT_RC);
    gone = open_host("soft0", SIZE);
    c = make_end(&gone, FV_QPT_RC, NULL);
    connect_pair(&a, &c);
    assert_ok(fv_close_device(gone.context));
    munmap(gone.memory, SIZE);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
}

TEST(a_lack_of_descriptors_fails_the_move_and_nothing_else)
{
    struct rlimit before, none;
    int result;

    make_pair(FV_QPT_RC);
    getrlimit(RLIMIT_NOFILE, &before);
    none = (struct rlimit){1, before.rlim_max};
    assert_return_code(setrlimit(RLIMIT_NOFILE, &none), errno);
    result = try_connect(&a, card_of(&b));
    setrlimit(RLIMIT_NOFILE, &before);
    assert_fails(result, EMFILE, "ulimit -n");
    assert_int_equal(state_of(&a), FV_QPS_RTR);
}

TEST(what_it_lacks_is_unsupported)
{
    fv_mr *mr;
    fv_qp *qp;

    make_connected_pair(FV_QPT_RC);
    assert_fails(fv_reg_mr(left.pd, left.memory, 8, FV_ACCESS_ON_DEMAND, &mr), EOPNOTSUPP,
                 "unsupported");
    assert_fails(fv_create_qp(left.context,
                              &(fv_qp_init){.send_cq = a.sends,
                                            .recv_cq = a.sends,
                                            .qp_type = FV_QPT_RAW_PACKET,
                                            .comp_mask = FV_QP_INIT_ATTR_PD,
                                            .pd = left.pd},
                              &qp),
                 EOPNOTSUPP, "unsupported");
    assert_fails(fv_post_send(a.qp, request(&a, FV_WR_FLUSH, 0, 0), &(fv_send_wr *){NULL}),
                 EOPNOTSUPP, "unsupported");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_foreign_gid_is_refused_by_name),
        PAIR_TEST(a_refused_move_names_the_attributes),
        cmocka_unit_test(a_region_over_4_gib_registers_without_a_page_being_touched),
        PAIR_TEST(a_region_with_a_hole_is_refused),
        PAIR_TEST(both_ends_explain_a_write_out_of_bounds),
        PAIR_TEST(a_source_is_not_read_after_it_is_deregistered),
        PAIR_TEST(a_read_does_not_land_after_its_buffer_is_deregistered),
        PAIR_TEST(a_flushed_send_is_not_delivered_later),
        PAIR_TEST(unequal_mtus_fail_the_first_long_message),
        PAIR_TEST(an_old_packet_of_the_peers_acknowledges_nothing_new),
        PAIR_TEST(psns_wrap_around),
        PAIR_TEST(only_a_fence_makes_a_write_wait_for_a_read),
        PAIR_TEST(long_sends_of_two_qps_share_a_receive_queue),
        PAIR_TEST(qps_that_wait_for_a_shared_receive_take_turns),
        PAIR_TEST(a_resized_shared_queue_keeps_its_receives_in_order),
        PAIR_TEST(one_ud_qp_reaches_many_that_come_and_go),
        PAIR_TEST(copies_of_any_alignment_and_length_are_exact),
        PAIR_TEST(a_few_lanes_at_a_time_are_wide_and_all_carry_the_same_bytes),
        PAIR_TEST(a_stream_of_short_requests_arrives_whole_and_in_order),
        PAIR_TEST(a_later_short_send_does_not_overflow_its_receive),
        PAIR_TEST(a_later_short_send_does_not_land_in_a_deregistered_receive),
        PAIR_TEST(a_type_2_window_serves_only_the_qp_that_bound_it),
        PAIR_TEST(a_datagram_that_came_before_its_receive_is_dropped),
        PAIR_TEST(a_datagram_that_came_before_its_shared_receive_is_dropped),
        PAIR_TEST(unreliable_sends_to_no_one_succeed),
        PAIR_TEST(a_message_that_overruns_its_cq_is_not_acknowledged),
        PAIR_TEST(a_reset_takes_the_qps_completions_out_of_its_cqs),
        PAIR_TEST(descriptors_that_do_not_block_give_eagain),
        PAIR_TEST(closing_a_context_destroys_what_is_left_in_it),
        PAIR_TEST(a_lack_of_descriptors_fails_the_move_and_nothing_else),
        PAIR_TEST(what_it_lacks_is_unsupported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
