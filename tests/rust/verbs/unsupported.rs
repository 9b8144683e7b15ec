//! What Soft-RoCE cannot do, it refuses clearly. `recording.rs` has the same calls succeed.

use std::ffi::c_int;
use std::ptr::null_mut;

use flatverbs_sys::*;
use flatverbs_tests::rig::*;

#[track_caller]
fn unsupported(result: c_int) {
    let message = last_error();
    assert_eq!(result, -libc::EOPNOTSUPP, "{message}");
    assert!(message.contains("on rxe0: unsupported"), "{message}");
}

/// Tries to make a queue pair of this type, with one more feature.
fn create_qp(rig: &Rig, qp_type: u32, feature: u32, fill: impl FnOnce(&mut fv_qp_init)) -> c_int {
    let mut init = rig.qp_init(qp_type);
    init.comp_mask |= feature;
    fill(&mut init);
    // SAFETY: all pointers are the rig's.
    unsafe { fv_create_qp(rig.context, &mut init, &mut null_mut()) }
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn xrc_raw_packets_tso_and_a_source_qpn() {
    let rig = Rig::default();
    let mut attr = fv_xrcd_init_attr {
        comp_mask: FV_XRCD_INIT_ATTR_FD | FV_XRCD_INIT_ATTR_OFLAGS,
        fd: -1,
        oflags: libc::O_CREAT,
    };
    // SAFETY: the context is the rig's.
    unsupported(unsafe { fv_open_xrcd(rig.context, &mut attr, &mut null_mut()) });
    unsupported(create_qp(&rig, FV_QPT_XRC_SEND, 0, |_| ()));
    unsupported(create_qp(&rig, FV_QPT_RAW_PACKET, 0, |_| ()));

    let tso = |init: &mut fv_qp_init| init.max_tso_header = 64;
    unsupported(create_qp(
        &rig,
        FV_QPT_UD,
        FV_QP_INIT_ATTR_MAX_TSO_HEADER,
        tso,
    ));
    let source = |init: &mut fv_qp_init| {
        (init.create_flags, init.source_qpn) = (FV_QP_CREATE_SOURCE_QPN, 5);
    };
    unsupported(create_qp(
        &rig,
        FV_QPT_UD,
        FV_QP_INIT_ATTR_CREATE_FLAGS,
        source,
    ));
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn rss_and_flows() {
    let (rig, mut wq) = (Rig::default(), null_mut());
    let mut queue = fv_wq_init_attr {
        max_wr: 8,
        max_sge: 1,
        pd: rig.pd,
        cq: rig.cq(),
        ..Default::default()
    };
    let mut rule = fv_flow_attr {
        type_: FV_FLOW_ATTR_ALL_DEFAULT,
        size: size_of::<fv_flow_attr>() as u16,
        port: 1,
        ..Default::default()
    };
    unsupported(create_qp(&rig, FV_QPT_UD, FV_QP_INIT_ATTR_RX_HASH, |_| ()));
    // SAFETY: the table's list outlives its call, and all other pointers are the rig's.
    unsafe {
        unsupported(fv_create_wq(rig.context, &mut queue, &mut wq));
        let mut table = fv_rwq_ind_table_init_attr {
            ind_tbl: &mut wq,
            ..Default::default()
        };
        unsupported(fv_create_rwq_ind_table(
            rig.context,
            &mut table,
            &mut null_mut(),
        ));
        let qp = rig.side(rig.qp_init(FV_QPT_UD)).qp;
        unsupported(fv_create_flow(qp, &mut rule, &mut null_mut()));
    }
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn on_demand_paging_dma_bufs_and_timestamps() {
    let (rig, mut bytes, mr) = (Rig::default(), [0_u8; 64], &mut null_mut());
    let mut attr = fv_cq_init_attr_ex {
        cqe: 8,
        wc_flags: FV_WC_EX_WITH_COMPLETION_TIMESTAMP.into(),
        ..Default::default()
    };
    // SAFETY: the bytes outlive the call, and all other pointers are the rig's.
    unsafe {
        let start = bytes.as_mut_ptr().cast();
        unsupported(fv_reg_mr(rig.pd, start, 64, FV_ACCESS_ON_DEMAND, mr));
        unsupported(fv_reg_dmabuf_mr(
            rig.pd,
            0,
            4096,
            0,
            libc::STDERR_FILENO,
            0,
            mr,
        ));
        unsupported(fv_create_cq_ex(rig.context, &mut attr, &mut null_mut()));
    }
}
