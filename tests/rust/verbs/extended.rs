//! The `fv_wr` calls and extended completion queues.

use std::ptr::null_mut;

use flatverbs_sys::*;
use flatverbs_tests::eventually;
use flatverbs_tests::rig::*;

#[test]
fn wr_calls_post_what_is_completed_and_not_what_is_aborted() {
    let rig = Rig::default();
    let mut init = rig.qp_init(FV_QPT_RC);
    init.comp_mask |= FV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = (FV_QP_EX_WITH_RDMA_WRITE | FV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD).into();
    // SAFETY: all pointers are the rig's.
    unsafe {
        let (a, b) = rig.pair_of(init, rig.qp_init(FV_QPT_RC));
        let mut qp = null_mut();
        ok(fv_qp_to_qp_ex(a.qp, &mut qp));
        a.memory.set(&40_u64.to_ne_bytes());
        let add = |wr_id, amount| {
            fv_qp_ex_set_wr_id(qp, wr_id);
            ok(fv_wr_atomic_fetch_add(
                qp,
                b.memory.rkey,
                b.memory.address,
                amount,
            ));
            ok(fv_wr_set_sge(qp, a.memory.lkey, a.memory.address + 8, 8));
        };
        fv_qp_ex_set_wr_flags(qp, FV_SEND_SIGNALED);

        fv_wr_start(qp);
        add(1, 1000);
        fv_wr_abort(qp);

        fv_wr_start(qp);
        fv_qp_ex_set_wr_id(qp, 2);
        ok(fv_wr_rdma_write(qp, b.memory.rkey, b.memory.address));
        ok(fv_wr_set_sge(qp, a.memory.lkey, a.memory.address, 8));
        add(3, 2);
        ok(fv_wr_complete(qp));

        assert_eq!(succeeded(a.completion(), FV_WC_RDMA_WRITE).wr_id, 2);
        assert_eq!(succeeded(a.completion(), FV_WC_FETCH_ADD).wr_id, 3);
        assert_eq!(b.memory.get(8), 42_u64.to_ne_bytes());
    }
}

#[test]
fn an_extended_queue_gives_a_completion_field_by_field() {
    let rig = Rig::default();
    let wc_flags = (FV_WC_EX_WITH_BYTE_LEN | FV_WC_EX_WITH_QP_NUM).into();
    let (cq, recv_cq) = rig.cq_ex(wc_flags);
    // SAFETY: all pointers are the rig's, and fields are read between a start and its end.
    unsafe {
        let (a, b) = rig.pair_of(
            rig.qp_init(FV_QPT_RC),
            fv_qp_init {
                recv_cq,
                ..rig.qp_init(FV_QPT_RC)
            },
        );
        assert_eq!(fv_start_poll(cq, null_mut()), -libc::ENOENT);
        b.post_recv();
        a.send(b"extended");

        eventually("a completion", || {
            (fv_start_poll(cq, null_mut()) == 0).then_some(())
        });
        let fields = (
            fv_cq_ex_status(cq),
            fv_wc_read_opcode(cq),
            fv_wc_read_byte_len(cq),
            fv_wc_read_qp_num(cq),
        );
        fv_end_poll(cq);
        assert_eq!(fields, (FV_WC_SUCCESS, FV_WC_RECV, 8, b.number));
    }
}
