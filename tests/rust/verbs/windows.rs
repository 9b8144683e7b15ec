//! Memory windows of both types.

use flatverbs_sys::*;
use flatverbs_tests::rig::*;

fn writable(side: Side) -> fv_mw_bind_info {
    let Memory {
        mr, address: addr, ..
    } = side.memory;
    fv_mw_bind_info {
        mr,
        addr,
        length: 64,
        mw_access_flags: FV_ACCESS_REMOTE_WRITE,
    }
}

/// Writes `bytes` to the start of the owner's page under `rkey`, and returns the status.
fn write_through(writer: Side, owner: Side, rkey: u32, bytes: &[u8]) -> u32 {
    writer.memory.set(bytes);
    // SAFETY: the request has no pointer.
    unsafe {
        writer.run(
            Memory {
                rkey,
                ..owner.memory
            }
            .rdma(FV_WR_RDMA_WRITE),
            bytes.len(),
        )
    }
    .status
}

#[test]
fn a_type_1_window_opens_memory_once_bound() {
    let rig = Rig::default();
    let (owner, writer) = rig.pair(FV_QPT_RC);
    // SAFETY: all pointers are the rig's.
    let rkey = unsafe {
        let mw = rig.own(|out| fv_alloc_mw(rig.pd, FV_MW_TYPE_1, out), fv_dealloc_mw);
        let mut bind = fv_mw_bind {
            wr_id: 1,
            send_flags: FV_SEND_SIGNALED,
            bind_info: writable(owner),
        };
        ok(fv_bind_mw(owner.qp, mw, &mut bind));
        succeeded(owner.completion(), FV_WC_BIND_MW);
        fv_mw_rkey(mw)
    };
    assert_ne!(rkey, owner.memory.rkey);
    assert_eq!(write_through(writer, owner, rkey, b"window"), FV_WC_SUCCESS);
    assert_eq!(owner.memory.get(6), b"window");
}

#[test]
fn a_type_2_window_works_from_its_binding_to_its_invalidation() {
    let rig = Rig::default();
    let (owner, writer) = rig.pair(FV_QPT_RC);
    // SAFETY: all pointers are the rig's.
    unsafe {
        let mw = rig.own(|out| fv_alloc_mw(rig.pd, FV_MW_TYPE_2, out), fv_dealloc_mw);
        let rkey = fv_inc_rkey(fv_mw_rkey(mw));
        let mut bind = request(FV_WR_BIND_MW);
        bind.bind_mw_tso_union.bind_mw = fv_send_wr_bind_mw {
            mw,
            rkey,
            bind_info: writable(owner),
        };
        succeeded(owner.run(bind, 0), FV_WC_BIND_MW);
        assert_eq!(write_through(writer, owner, rkey, b"early"), FV_WC_SUCCESS);

        let mut invalidate = request(FV_WR_LOCAL_INV);
        invalidate.imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
        succeeded(owner.run(invalidate, 0), FV_WC_LOCAL_INV);
        assert_eq!(
            write_through(writer, owner, rkey, b"later"),
            FV_WC_REM_ACCESS_ERR
        );
    }
    assert_eq!(owner.memory.get(5), b"early");
}
