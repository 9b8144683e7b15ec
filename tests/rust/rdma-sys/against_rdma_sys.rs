//! `flatverbs-sys` against the `rdma-sys` crate: the same layouts, under the same names.

use std::mem::offset_of;

use flatverbs_sys::*;
use flatverbs_tests::rig::*;
use rdma_sys::*;

fn size_behind<T, F>(_: fn(&T) -> *const F) -> usize {
    size_of::<F>()
}

/// Compares the size and alignment of two types, and the offset and size of each field.
macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($($field:ident).+),+) => {
        assert_eq!(align_of::<$ours>(), align_of::<$theirs>(), stringify!($ours));
        assert_eq!(size_of::<$ours>(), size_of::<$theirs>(), stringify!($ours));
        $(
            // SAFETY: the closures are never called.
            #[allow(unused_unsafe)]
            let sizes = unsafe {
                (size_behind(|it: &$ours| &raw const it.$($field).+), size_behind(|it: &$theirs| &raw const it.$($field).+))
            };
            assert_eq!(
                (offset_of!($ours, $($field).+), sizes.0),
                (offset_of!($theirs, $($field).+), sizes.1),
                stringify!($ours: $($field).+)
            );
        )+
    };
}

#[test]
fn a_send_request_matches_in_every_arm() {
    same_layout!(fv_send_wr, ibv_send_wr:
        wr_id, next, sg_list, num_sge, opcode, send_flags,
        imm_data_invalidated_rkey_union.imm_data, imm_data_invalidated_rkey_union.invalidated_rkey,
        wr, wr.rdma.remote_addr, wr.rdma.rkey,
        wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
        wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey, qp_type.xrc.remote_srqn,
        bind_mw_tso_union, bind_mw_tso_union.bind_mw.mw, bind_mw_tso_union.bind_mw.rkey,
        bind_mw_tso_union.bind_mw.bind_info.mr, bind_mw_tso_union.bind_mw.bind_info.addr,
        bind_mw_tso_union.bind_mw.bind_info.length,
        bind_mw_tso_union.bind_mw.bind_info.mw_access_flags,
        bind_mw_tso_union.tso.hdr, bind_mw_tso_union.tso.hdr_sz, bind_mw_tso_union.tso.mss);
}

#[test]
fn queue_pair_attributes_match() {
    same_layout!(fv_qp_init, ibv_qp_init_attr_ex:
        qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, comp_mask, pd, xrcd,
        create_flags, max_tso_header, rwq_ind_tbl, rx_hash_conf, source_qpn, send_ops_flags);
    same_layout!(fv_qp_cap, ibv_qp_cap:
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data);
    same_layout!(fv_rx_hash_conf, ibv_rx_hash_conf:
        rx_hash_function, rx_hash_key_len, rx_hash_key, rx_hash_fields_mask);
    same_layout!(fv_qp_attr, ibv_qp_attr:
        qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
        qp_access_flags, cap, ah_attr, alt_ah_attr, pkey_index, alt_pkey_index,
        en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer,
        port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout, rate_limit);
}

#[test]
fn receives_completions_and_events_match() {
    same_layout!(fv_sge, ibv_sge: addr, length, lkey);
    same_layout!(fv_recv_wr, ibv_recv_wr: wr_id, next, sg_list, num_sge);
    same_layout!(fv_wc, ibv_wc:
        wr_id, status, opcode, vendor_err, byte_len, imm_data_invalidated_rkey_union, qp_num,
        src_qp, wc_flags, pkey_index, slid, sl, dlid_path_bits);
    same_layout!(fv_srq_init_attr, ibv_srq_init_attr:
        srq_context, attr.max_wr, attr.max_sge, attr.srq_limit);
    same_layout!(fv_mw_bind, ibv_mw_bind: wr_id, send_flags, bind_info);
    same_layout!(fv_async_event, ibv_async_event:
        element.cq, element.qp, element.srq, element.wq, element.port_num, event_type);
}

#[test]
fn addresses_and_cm_events_match() {
    same_layout!(fv_gid, ibv_gid: raw, global.subnet_prefix, global.interface_id);
    same_layout!(fv_ah_attr, ibv_ah_attr:
        grh.dgid, grh.flow_label, grh.sgid_index, grh.hop_limit, grh.traffic_class,
        dlid, sl, src_path_bits, static_rate, is_global, port_num);
    same_layout!(fv_cm_conn_param, rdma_conn_param:
        private_data, private_data_len, responder_resources, initiator_depth, flow_control,
        retry_count, rnr_retry_count, srq, qp_num);
    same_layout!(fv_cm_event, rdma_cm_event:
        id, listen_id, event, status, param.conn, param.ud.private_data,
        param.ud.private_data_len, param.ud.ah_attr, param.ud.qp_num, param.ud.qkey);
}

#[test]
fn their_request_is_posted_by_a_cast() {
    let rig = Rig::default();
    let (a, b) = rig.pair(FV_QPT_RC);
    a.memory.set(b"by a cast");
    let mut sge = ibv_sge {
        addr: a.memory.address,
        length: 9,
        lkey: a.memory.lkey,
    };
    // SAFETY: zeros are a valid request, the layouts are the same, and the handles are the rig's.
    unsafe {
        let mut wr = ibv_send_wr {
            wr_id: 77,
            sg_list: &mut sge,
            num_sge: 1,
            opcode: ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
            wr: wr_t {
                rdma: rdma_t {
                    remote_addr: b.memory.address,
                    rkey: b.memory.rkey,
                },
            },
            ..std::mem::zeroed()
        };
        ok(fv_post_send(
            a.qp,
            (&raw mut wr).cast(),
            std::ptr::null_mut(),
        ));
        assert_eq!((*a.qp.cast::<ibv_qp>()).qp_num, a.number);
    }
    assert_eq!(succeeded(a.completion(), FV_WC_RDMA_WRITE).wr_id, 77);
    assert_eq!(b.memory.get(9), b"by a cast");
}
