//! What no test device can do, against the recording libibverbs: every argument arrives unchanged.

use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::{env, fs};

use flatverbs::{Access, Device, DeviceOptions};
use flatverbs_sys::*;
use flatverbs_tests::rig::*;

static LOG: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let build = root.join(env::var_os("FLATVERBS_BUILD").unwrap_or("build/dev".into()));
    let library = build.join("tests/c/recording/librecording_ibverbs.so");
    assert!(
        library.exists(),
        "{library:?} is missing; run `make build-c`"
    );
    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join("recording.log");
    fs::write(&log, "").unwrap();
    // SAFETY: each test waits here before it does anything that reads the environment.
    unsafe {
        env::set_var("FLATVERBS_LIBIBVERBS", library);
        env::set_var("RECORDING_LOG", &log);
    }
    log
});

fn device() -> Device {
    LazyLock::force(&LOG);
    Device::open_named("rec0").unwrap()
}

/// Some call of this name had all these arguments, as in "post_send wr_id=1 num_sge=2".
#[track_caller]
fn recorded(expected: &str) {
    let log = fs::read_to_string(&*LOG).unwrap();
    let has = |line: &str| {
        expected
            .split_whitespace()
            .all(|word| line.split(' ').any(|it| it == word))
    };
    assert!(log.lines().any(has), "no `{expected}` in {:?}", *LOG);
}

#[test]
fn xrc_reaches_its_domain_and_shared_queue() {
    let rig = Rig::on(device());
    let comp_mask = FV_XRCD_INIT_ATTR_FD | FV_XRCD_INIT_ATTR_OFLAGS;
    let mut attr = fv_xrcd_init_attr {
        comp_mask,
        fd: -1,
        oflags: libc::O_CREAT,
    };
    // SAFETY: all pointers are the rig's.
    unsafe {
        let xrcd = rig.own(
            |out| fv_open_xrcd(rig.context, &mut attr, out),
            fv_close_xrcd,
        );
        rig.side(fv_qp_init {
            xrcd,
            comp_mask: FV_QP_INIT_ATTR_XRCD,
            ..rig.qp_init(FV_QPT_XRC_RECV)
        });
        recorded(&format!("create_qp_ex qp_type=10 xrcd={}", xrcd.addr()));

        let mut send = request(FV_WR_SEND);
        send.qp_type.xrc.remote_srqn = 4242;
        rig.side(rig.qp_init(FV_QPT_XRC_SEND)).run(send, 8);
        recorded("post_send qp_type.xrc.remote_srqn=4242");
    }
}

#[test]
fn tso_and_a_source_qpn_reach_the_device() {
    let rig = Rig::on(device());
    let mut init = fv_qp_init {
        max_tso_header: 54,
        source_qpn: 777,
        create_flags: FV_QP_CREATE_SOURCE_QPN,
        ..rig.qp_init(FV_QPT_UD)
    };
    init.comp_mask |= FV_QP_INIT_ATTR_MAX_TSO_HEADER | FV_QP_INIT_ATTR_CREATE_FLAGS;
    let (mut header, mut send) = ([0_u8; 54], request(FV_WR_TSO));
    send.bind_mw_tso_union.tso = fv_send_wr_tso {
        hdr: header.as_mut_ptr().cast(),
        hdr_sz: 54,
        mss: 1460,
    };
    // SAFETY: the header outlives the request, and all other pointers are the rig's.
    succeeded(unsafe { rig.side(init).run(send, 4000) }, FV_WC_TSO);
    recorded("create_qp_ex max_tso_header=54 source_qpn=777 create_flags=1024");
    recorded(&format!(
        "post_send tso.hdr={} tso.hdr_sz=54 tso.mss=1460",
        header.as_ptr().addr()
    ));
}

#[test]
fn rss_reaches_its_table_and_hash() {
    let (rig, mut key) = (Rig::on(device()), [0xa1, 0xb2, 0xc3]);
    let mut queue = fv_wq_init_attr {
        max_wr: 8,
        max_sge: 1,
        pd: rig.pd,
        cq: rig.cq(),
        ..Default::default()
    };
    // SAFETY: the key and the list outlive their calls, and all other pointers are the rig's.
    unsafe {
        let mut wq = rig.own(
            |out| fv_create_wq(rig.context, &mut queue, out),
            fv_destroy_wq,
        );
        let mut table = fv_rwq_ind_table_init_attr {
            ind_tbl: &mut wq,
            ..Default::default()
        };
        let mut init = rig.qp_init(FV_QPT_RAW_PACKET);
        init.comp_mask |= FV_QP_INIT_ATTR_IND_TABLE | FV_QP_INIT_ATTR_RX_HASH;
        init.rwq_ind_tbl = rig.own(
            |out| fv_create_rwq_ind_table(rig.context, &mut table, out),
            fv_destroy_rwq_ind_table,
        );
        init.rx_hash_conf = fv_rx_hash_conf {
            rx_hash_function: FV_RX_HASH_FUNC_TOEPLITZ as u8,
            rx_hash_key_len: 3,
            rx_hash_key: key.as_mut_ptr(),
            rx_hash_fields_mask: FV_RX_HASH_DST_PORT_UDP.into(),
        };
        rig.side(init);
        recorded(&format!("ind_tbl index=0 wq={}", wq.addr()));
        recorded(&format!(
            "create_qp_ex rwq_ind_tbl={} rx_hash_conf.rx_hash_fields_mask=128",
            init.rwq_ind_tbl.addr()
        ));
        recorded("rx_hash_key bytes=a1b2c3");
    }
}

#[test]
fn a_flow_rule_arrives_with_its_specification() {
    #[repr(C)]
    struct Rule(fv_flow_attr, fv_flow_spec_action_tag);

    let rig = Rig::on(device());
    let size = size_of::<Rule>() as u16;
    let mut rule = Rule(
        fv_flow_attr {
            size,
            priority: 5,
            num_of_specs: 1,
            port: 1,
            ..Default::default()
        },
        fv_flow_spec_action_tag {
            type_: FV_FLOW_SPEC_ACTION_TAG,
            size: 12,
            tag_id: 9,
        },
    );
    // SAFETY: the pointer covers the whole rule, and all others are the rig's.
    unsafe {
        let side = rig.side(rig.qp_init(FV_QPT_RAW_PACKET));
        rig.own(
            |out| fv_create_flow(side.qp, (&raw mut rule).cast(), out),
            fv_destroy_flow,
        );
    }
    recorded("create_flow priority=5 num_of_specs=1 port=1");
    recorded("flow_spec type=4096 size=12");
}

#[test]
fn a_completion_carries_its_timestamp() {
    let rig = Rig::on(device());
    let wc_flags = FV_WC_EX_WITH_COMPLETION_TIMESTAMP.into();
    let (cq, send_cq) = rig.cq_ex(wc_flags);
    // SAFETY: all pointers are the rig's, and the field is read between a start and its end.
    unsafe {
        let side = rig.side(fv_qp_init {
            send_cq,
            ..rig.qp_init(FV_QPT_RC)
        });
        ok(fv_post_send(side.qp, &mut request(FV_WR_SEND), null_mut()));
        ok(fv_start_poll(cq, null_mut()));
        let timestamp = fv_wc_read_completion_ts(cq);
        fv_end_poll(cq);
        assert_eq!(timestamp, 0x1122_3344_5566_7788);
    }
}

#[test]
fn the_safe_crate_registers_a_dma_buf_and_on_demand() {
    let (device, buffer) = (device(), fs::File::open("/dev/null").unwrap());
    let region = device
        .register_dmabuf(buffer.as_fd(), 4096, 12345, 1 << 20, Access::REMOTE_READ)
        .unwrap();
    recorded(&format!(
        "reg_dmabuf_mr offset=4096 length=12345 iova=1048576 fd={} access=5",
        buffer.as_raw_fd()
    ));
    assert_eq!(region.remote().unwrap().address(), 1 << 20);

    let region = device.alloc_with(54321, Access::ON_DEMAND).unwrap();
    recorded(&format!(
        "addr={} length=54321 access=65",
        region.as_ptr().addr()
    ));
}

#[test]
fn the_safe_crate_passes_on_its_device_options() {
    LazyLock::force(&LOG);
    let options = DeviceOptions::new()
        .gid("0")
        .traffic_class(106)
        .service_level(3);
    let connection = Device::open_with("rec0", &options)
        .unwrap()
        .connection(&Default::default())
        .unwrap();
    connection.connect(&connection.endpoint().unwrap()).unwrap();
    recorded("modify_qp ah_attr.grh.sgid_index=0 ah_attr.grh.traffic_class=106 ah_attr.sl=3");

    let error = Device::open_with("rec0", &options.pkey(0x8042)).unwrap_err();
    assert!(error.to_string().contains("not in the partition 0x8042"));
}

#[test]
fn the_safe_crate_passes_on_near_and_flush() {
    LazyLock::force(&LOG);
    let error = Device::open_with("rec0", &DeviceOptions::new().near("gpu0")).unwrap_err();
    assert!(error.to_string().contains("near=\"gpu0\" is not a GPU"));

    let survey = flatverbs::Survey::with("rec0", &DeviceOptions::new().near("numa:0")).unwrap();
    let port = &survey.ports[survey.choice.unwrap()];
    assert_eq!((&port.pci, port.numa_node), (&None, None));
    assert!(port.reason.contains("its distance is unknown"));

    let device = Device::open_with("rec0", &DeviceOptions::new()).unwrap();
    // SAFETY: the recording library never touches registered memory.
    let region = unsafe { device.register_address(4096, 8, Access::REMOTE_WRITE) }.unwrap();
    let error = region.flush().unwrap_err();
    assert!(error.to_string().contains("CUDA has no GPU memory"));
}
