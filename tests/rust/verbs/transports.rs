//! RC, UC and UD, shared receive queues, and events.

use std::ptr::null_mut;

use flatverbs_sys::*;
use flatverbs_tests::rig::*;

fn with_imm(wr: fv_send_wr, imm: u32) -> fv_send_wr {
    let imm_data_invalidated_rkey_union = fv_imm_data_invalidated_rkey_union {
        imm_data: imm.to_be(),
    };
    fv_send_wr {
        imm_data_invalidated_rkey_union,
        ..wr
    }
}

fn sends_and_writes(qp_type: u32) {
    let rig = Rig::default();
    let (a, b) = rig.pair(qp_type);
    b.post_recv();
    a.send(b"sent");
    assert_eq!(b.received(), b"sent");

    b.post_recv();
    a.memory.set(b"written");
    // SAFETY: the request has no pointer, and the completion's flags say which arm it holds.
    unsafe {
        let write = with_imm(b.memory.rdma(FV_WR_RDMA_WRITE_WITH_IMM), 0x89ab_cdef);
        succeeded(a.run(write, 7), FV_WC_RDMA_WRITE);
        let wc = succeeded(b.completion(), FV_WC_RECV_RDMA_WITH_IMM);
        assert_ne!(wc.wc_flags & FV_WC_WITH_IMM, 0);
        assert_eq!(
            wc.imm_data_invalidated_rkey_union.imm_data.to_ne_bytes(),
            [0x89, 0xab, 0xcd, 0xef]
        );
    }
    assert_eq!(b.memory.get(7), b"written");
}

#[test]
fn rc_sends_and_writes() {
    sends_and_writes(FV_QPT_RC);
}

#[test]
fn uc_sends_and_writes() {
    sends_and_writes(FV_QPT_UC);
}

#[test]
fn rc_reads() {
    let rig = Rig::default();
    let (a, b) = rig.pair(FV_QPT_RC);
    b.memory.set(b"fetched");
    // SAFETY: the request has no pointer.
    succeeded(
        unsafe { a.run(b.memory.rdma(FV_WR_RDMA_READ), 7) },
        FV_WC_RDMA_READ,
    );
    assert_eq!(a.memory.get(7), b"fetched");
}

#[test]
fn atomics_change_the_word_and_return_its_earlier_value() {
    let rig = Rig::default();
    let (a, b) = rig.pair(FV_QPT_RC);
    let (remote_addr, rkey) = (b.memory.address, b.memory.rkey);
    for (opcode, completion, compare_add, swap, before, after) in [
        (
            FV_WR_ATOMIC_FETCH_AND_ADD,
            FV_WC_FETCH_ADD,
            5,
            0,
            0_u64,
            5_u64,
        ),
        (FV_WR_ATOMIC_CMP_AND_SWP, FV_WC_COMP_SWAP, 4, 8, 5, 5),
        (FV_WR_ATOMIC_CMP_AND_SWP, FV_WC_COMP_SWAP, 5, 9, 5, 9),
    ] {
        let atomic = fv_send_wr_atomic {
            remote_addr,
            compare_add,
            swap,
            rkey,
        };
        let wr = fv_send_wr {
            wr: fv_send_wr_union { atomic },
            ..request(opcode)
        };
        // SAFETY: the request has no pointer.
        succeeded(unsafe { a.run(wr, 8) }, completion);
        assert_eq!(a.memory.get(8), before.to_ne_bytes());
        assert_eq!(b.memory.get(8), after.to_ne_bytes());
    }
}

#[test]
fn a_datagram_is_answered_by_the_address_in_its_completion() {
    let rig = Rig::default();
    // SAFETY: all pointers are the rig's.
    unsafe {
        let (a, b) = rig.pair(FV_QPT_UD);
        let there = rig.own(
            |out| fv_create_ah(rig.pd, &mut rig.own_address(), out),
            fv_destroy_ah,
        );
        b.post_recv();
        a.memory.set(b"ping");
        succeeded(a.run(datagram(there, b.number, QKEY), 4), FV_WC_SEND);
        let mut wc = succeeded(b.completion(), FV_WC_RECV);
        assert_eq!(&b.memory.get(wc.byte_len as usize)[GRH..], b"ping");

        let (grh, port) = (b.memory.address as *mut fv_grh, rig.info.port as u8);
        let back = rig.own(
            |out| fv_create_ah_from_wc(rig.pd, &mut wc, grh, port, out),
            fv_destroy_ah,
        );
        a.post_recv();
        b.memory.set(b"pong");
        succeeded(b.run(datagram(back, wc.src_qp, QKEY), 4), FV_WC_SEND);
        assert_eq!(&a.received()[GRH..], b"pong");
    }
}

#[test]
fn a_shared_receive_queue_serves_two_queue_pairs_and_raises_its_limit_event() {
    let rig = Rig::default();
    // SAFETY: all pointers are the rig's, and the event's type says which arm it holds.
    unsafe {
        let attr = fv_srq_attr {
            max_wr: 8,
            max_sge: 1,
            srq_limit: 0,
        };
        let mut init = fv_srq_init_attr {
            attr,
            ..Default::default()
        };
        let memory = rig.memory_in(rig.pd);
        let srq = rig.own(|out| fv_create_srq(rig.pd, &mut init, out), fv_destroy_srq);
        for wr_id in 0..3 {
            let mut wr = fv_recv_wr {
                wr_id,
                sg_list: &mut memory.sge(64),
                num_sge: 1,
                next: null_mut(),
            };
            ok(fv_post_srq_recv(srq, &mut wr, null_mut()));
        }
        ok(fv_modify_srq(
            srq,
            &mut fv_srq_attr {
                srq_limit: 2,
                ..attr
            },
            FV_SRQ_LIMIT,
        ));

        for (wr_id, text) in [(0, b"one"), (1, b"two")] {
            let (a, b) = rig.pair_of(
                rig.qp_init(FV_QPT_RC),
                fv_qp_init {
                    srq,
                    ..rig.qp_init(FV_QPT_RC)
                },
            );
            a.send(text);
            let wc = succeeded(b.completion(), FV_WC_RECV);
            assert_eq!((wc.wr_id, wc.qp_num), (wr_id, b.number));
            assert_eq!(memory.get(3), text);
        }

        let mut event = fv_async_event::default();
        await_readable(fv_context_async_fd(rig.context));
        ok(fv_get_async_event(rig.context, &mut event));
        assert_eq!(event.event_type, FV_EVENT_SRQ_LIMIT_REACHED);
        assert_eq!(event.element.srq, srq);
        fv_ack_async_event(&mut event);
    }
}

#[test]
fn a_completion_wakes_the_channel() {
    let rig = Rig::default();
    // SAFETY: all pointers are the rig's but the mark, which is only compared.
    unsafe {
        let mark = std::ptr::without_provenance_mut(0x1234);
        let channel = rig.own(
            |out| fv_create_comp_channel(rig.context, out),
            fv_destroy_comp_channel,
        );
        let recv_cq = rig.own(
            |out| fv_create_cq(rig.context, 16, mark, channel, 0, out),
            fv_destroy_cq,
        );
        let (a, b) = rig.pair_of(
            rig.qp_init(FV_QPT_RC),
            fv_qp_init {
                recv_cq,
                ..rig.qp_init(FV_QPT_RC)
            },
        );
        b.post_recv();
        ok(fv_req_notify_cq(recv_cq, 0));
        a.send(b"wake up");

        let (mut woken, mut context) = (null_mut(), null_mut());
        await_readable(fv_comp_channel_fd(channel));
        ok(fv_get_cq_event(channel, &mut woken, &mut context));
        assert_eq!((woken, context), (recv_cq, mark));
        fv_ack_cq_events(woken, 1);
        assert_eq!(b.received(), b"wake up");
    }
}
