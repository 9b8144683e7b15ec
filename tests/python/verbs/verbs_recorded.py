"""What Soft-RoCE cannot do, run against the recording libibverbs: every argument arrives unchanged.

A process loads libibverbs once, so test_verbs_recording.py runs each `case_*` in one of its own.
"""

import ctypes
import gc
import itertools
import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from pinning import is_pinned
from verbs_rig import at_line

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import MR, QP, Access, QPFlags, QPType, Recv, Send, SendOps, WCFields, flow

REMOTE = fv.RemoteRegion(0x7000, 64, 0xABCD, "rwa")


def run(name):
    with verbs.Context("rec0") as context:
        globals()[name](verbs.PD(context), verbs.CQ(context, 32))
    assert live_objects() == 0


def live_objects():
    return ctypes.CDLL(os.environ["FLATVERBS_LIBIBVERBS"]).recording_live_objects()


def calls(name):
    lines = (line.split() for line in Path(os.environ["RECORDING_LOG"]).read_text().splitlines())
    return [dict(field.split("=") for field in line[1:]) for line in lines if line[0] == name]


def arrived(name, **expected):
    """Checks the latest call of that name. In a keyword, two underscores stand for a dot."""
    latest = calls(name)[-1]
    for key, value in expected.items():
        if isinstance(value, verbs.Resource):
            value = verbs._resource.address_of(value._pointer)
        text = value.hex() if isinstance(value, bytes) else str(int(value))
        assert latest[key.replace("__", ".")] == text, f"{key} is not {text} in {name} {latest}"


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert words in message, message


def address_of(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def case_xrc(pd, cq):
    xrcd = verbs.XRCD(pd.context, 7, os.O_CREAT | os.O_EXCL)
    arrived("open_xrcd", comp_mask=3, fd=7, oflags=os.O_CREAT | os.O_EXCL)
    srq = verbs.SRQ(pd, 9, 2, xrcd=xrcd, cq=cq)
    arrived("create_srq_ex", comp_mask=15, srq_type=1, pd=pd, xrcd=xrcd, cq=cq, attr__max_wr=9)
    target = QP(xrcd)
    arrived("create_qp_ex", qp_type=QPType.XRC_RECV, comp_mask=2, xrcd=xrcd, pd=0, send_cq=0)
    opened = QP.open(xrcd, target.qp_num)
    arrived("open_qp", comp_mask=11, qp_num=opened.qp_num, xrcd=xrcd, qp_type=QPType.XRC_RECV)
    with raises(fv.InvalidArgument, "no send queue"):
        opened.post_send(Send())
    with raises(fv.InvalidArgument, "no receive queue"):
        opened.post_recv(Recv())

    sender = QP(pd, cq, qp_type=QPType.XRC_SEND, send_ops=SendOps.SEND)
    arrived("create_qp_ex", qp_type=9, send_cq=cq, recv_cq=0, comp_mask=0x41, send_ops_flags=4)
    sender.post_send(Send(remote_srqn=srq.srq_num))
    arrived("post_send", qp=sender, qp_type__xrc__remote_srqn=srq.srq_num)
    sender.post_batch(Send(remote_srqn=77))
    arrived("wr_set_xrc_srqn", remote_srqn=77)


def case_the_sizes_and_options_of_a_queue_pair(pd, cq):
    other, srq = verbs.CQ(pd.context, 4), verbs.SRQ(pd)
    sizes = {"max_send_wr": 5, "max_recv_wr": 6, "max_send_sge": 2, "max_recv_sge": 3}
    qp = QP(pd, cq, other, **sizes, max_inline_data=17, sq_sig_all=True)
    arrived("create_qp", send_cq=cq, recv_cq=other, pd=pd, sq_sig_all=1, qp_type=QPType.RC)
    arrived("create_qp", cap__max_inline_data=17, **{f"cap__{k}": v for k, v in sizes.items()})
    assert qp.cap == verbs.QPCap(5, 6, 2, 3, 17)
    QP(pd, cq, qp_type=QPType.UD, srq=srq, source_qpn=0x123456, flags=QPFlags.SCATTER_FCS)
    arrived("create_qp_ex", srq=srq, comp_mask=5, create_flags=0x500, source_qpn=0x123456)


def case_tso(pd, cq):
    qp = QP(pd, cq, qp_type=QPType.RAW_PACKET, max_tso_header=54, send_ops=SendOps.TSO)
    arrived("create_qp_ex", qp_type=8, comp_mask=0x49, max_tso_header=54)
    payload = MR(pd, bytearray(9000))
    request = verbs.Tso(payload[1000:], bytes(54), 1460, ip_csum=True)
    qp.post_send(request)
    arrived("post_send", opcode=10, send_flags=0x12, tso__hdr_sz=54, tso__mss=1460)
    arrived("sge", addr=payload.address + 1000, length=8000, lkey=payload.lkey)
    qp.post_batch(request)
    arrived("wr_send_tso", wr_flags=0x12, hdr_sz=54, mss=1460)
    assert [wc.opcode for wc in cq.poll()] == [verbs.WCOpcode.TSO] * 2


def case_rss(pd, cq):
    queues = [verbs.WQ(pd, cq, 8, 2, flags=verbs.WQFlags.DELAY_DROP) for _ in range(4)]
    arrived("create_wq", max_wr=8, max_sge=2, pd=pd, cq=cq, comp_mask=1, create_flags=4)
    first, flags = queues[0], verbs.WQFlags
    first.modify(verbs.WQState.RDY, enable=flags.CVLAN_STRIPPING, disable=flags.SCATTER_FCS)
    arrived("modify_wq", wq=first, attr_mask=5, wq_state=1, flags=1, flags_mask=3)
    assert first.state is verbs.WQState.RDY
    packet = bytearray(64)
    first.post_recv(Recv(MR(pd, packet)))
    arrived("post_wq_recv", wq=first, num_sge=1)
    assert is_pinned(packet)

    with raises(fv.InvalidArgument, "not 3"):
        verbs.IndirectionTable(queues[:3])
    table = verbs.IndirectionTable(queues)
    assert [int(entry["wq_num"]) for entry in calls("ind_tbl")] == [wq.wq_num for wq in queues]
    key, fields = bytes(range(40)), verbs.HashFields.SRC_IPV4 | verbs.HashFields.INNER
    qp = QP(pd, rss=verbs.Rss(table, key, fields))
    arrived("create_qp_ex", qp_type=8, comp_mask=0x31, rwq_ind_tbl=table, cap__max_send_wr=0)
    arrived("create_qp_ex", rx_hash_conf__rx_hash_function=1)
    arrived("create_qp_ex", rx_hash_conf__rx_hash_fields_mask=0x80000001)
    arrived("rx_hash_key", bytes=key)
    os.environ["RECORDING_CONFIG"] = "fail query_qp 95"  # as mlx5 does for these
    assert "state=QPState.RESET" in repr(qp)
    first.close()
    assert (table.closed, qp.closed, queues[1].closed, is_pinned(packet)) == (
        True,
        True,
        False,
        False,
    )


def case_flows(pd, cq):
    qp = QP(pd, cq, qp_type=QPType.RAW_PACKET)
    # Behind the type and the size: the value, and then the mask.
    expected = [
        (
            flow.Eth(dst_mac="02:00:00:00:00:01", vlan_tag=flow.Masked(5, 0xFFF)),
            0x20,
            "020000000001 000000000000 0000 0005 ffffffffffff 000000000000 0000 0fff 0000",
        ),
        (flow.Ipv4(dst_ip="192.0.2.9/24"), 0x30, "0000 00000000 c0000200 00000000 ffffff00"),
        (flow.Ipv4(ttl=9), 0x32, f"0000 {'00' * 10} 09 00 {'00' * 10} ff 00"),
        (
            flow.Ipv6(src_ip="2001:db8::/32", flow_label=7),
            0x31,
            f"0000 20010db8 {'00' * 28} 00000007 00000000 ffffffff {'00' * 28} 000fffff 00000000",
        ),
        (flow.Tcp(dst_port=443), 0x40, "01bb 0000 ffff 0000 0000"),
        (flow.Udp(src_port=53, inner=True), 0x141, "0000 0035 0000 ffff 0000"),
        (flow.Esp(spi=0x01020304), 0x34, "0000 01020304 00000000 ffffffff 00000000"),
        (flow.Gre(protocol=0x800), 0x51, "0000 0000 0800 00000000 0000 ffff 00000000"),
        (flow.Mpls(label=0x1000), 0x60, "0000 00001000 ffffffff"),
        (flow.Vxlan(tunnel_id=42), 0x50, "0000 0000002a 00ffffff"),
        (flow.Tag(0x07070707), 0x1000, "0000 07070707"),
        (flow.Drop(), 0x1001, "0000"),
    ]
    specs = [spec for spec, _, _ in expected]
    rule = flow.Flow(qp, *specs, priority=3, port_num=2, flags=verbs.FlowFlags.DONT_TRAP)
    arrived("create_flow", qp=qp, type=0, priority=3, num_of_specs=12, port=2, flags=2)
    got = zip(calls("flow_spec"), calls("flow_spec_bytes"), expected, strict=True)
    for header, raw, (spec, kind, body) in got:
        assert (int(header["type"]), raw["bytes"][12:]) == (kind, body.replace(" ", "")), spec
    for bad in (flow.Eth(dst_mac="02:00"), flow.Tcp(dst_port=65536), flow.Ipv4(src_ip="::1")):
        with raises(fv.InvalidArgument, "which takes"):
            flow.Flow(qp, bad)
    qp.close()
    assert rule.closed


def case_counters(pd, cq):
    counters = flow.Counters(pd.context, verbs.CounterKind.PACKETS, verbs.CounterKind.BYTES)
    arrived("attach_counters_point_flow", counters=counters, counter_desc=1, index=1, flow=0)
    rule = flow.Flow(QP(pd, cq), counters, type=verbs.FlowType.SNIFFER)
    pointer = int.from_bytes(bytes.fromhex(calls("flow_spec_bytes")[0]["bytes"])[8:], sys.byteorder)
    assert counters.read(prefer_cached=True) == [100, 101]
    arrived("read_counters", counters=pointer, ncounters=2, flags=1)
    counters.close()
    assert rule.closed


def case_paging_on_demand(pd, cq):
    buffer = bytearray(8192)
    region = MR(pd, buffer, Access.LOCAL_WRITE | Access.ON_DEMAND)
    arrived("reg_mr", pd=pd, addr=address_of(buffer), length=8192, access=0x41)
    region.advise(verbs.Advice.PREFETCH_WRITE, region[:8], region[4096:], wait=True)
    arrived("advise_mr", pd=pd, advice=1, flags=1, num_sge=2)

    everything, qp, source = MR.implicit(pd), QP(pd, cq), bytearray(8)
    arrived("reg_mr", addr=0, length=-1, access=0x41)
    with raises(fv.InvalidArgument, "sge(buffer)"):
        everything[:8]
    with raises(fv.AccessDenied, "read-only"):
        qp.post_recv(Recv(everything.sge(b"constant")))
    qp.post_send(Send(everything.sge(source)[2:]))
    arrived("sge", addr=address_of(source) + 2, length=6, lkey=everything.lkey)
    assert is_pinned(source)
    assert (len(cq.poll()), is_pinned(source)) == (1, False)


def case_memory_that_the_processor_cannot_reach(pd, cq):
    class Tensor:
        @property
        def __cuda_array_interface__(self):
            return {"data": (0x5000, False), "shape": (16,), "typestr": "<f4", "version": 3}

    qp = QP(pd, cq, max_inline_data=64)
    regions = [MR.from_dmabuf(pd, 9, 4096, Access.REMOTE_READ, offset=8192, iova=0x10000)]
    arrived("reg_dmabuf_mr", pd=pd, offset=8192, length=4096, iova=0x10000, fd=9, access=4)
    regions.append(MR(pd, Tensor()))
    arrived("reg_mr", addr=0x5000, length=64, access=1)
    regions.append(MR.from_address(pd, 0x6000, 1 << 33, iova=0x9000))
    arrived("reg_mr_iova2", addr=0x6000, length=1 << 33, iova=0x9000, access=1)
    regions.append(MR.null(pd))
    for region, address in zip(regions, (0x10000, 0x5000, 0x9000, 0), strict=True):
        qp.post_send(Send(region[8:16]))
        arrived("sge", addr=address + 8, length=8, lkey=region.lkey)
        with raises(fv.BadMemory, "inline"):
            qp.post_send(Send(region[8:16], inline=True))
    with raises(fv.InvalidArgument, "out of range"):
        qp.post_send(Send(regions[2]))


def case_device_memory(pd, cq):
    memory = verbs.DM(pd.context, 64, log_align=3)
    arrived("alloc_dm", length=64, log_align_req=3)
    memory.write(8, b"on the card")
    assert memory.read(11, 8) == b"the card"
    with raises(fv.OutOfBounds, "64 bytes"):
        memory.read(60, 5)
    region = MR.from_dm(pd, memory, offset=16)
    arrived("reg_dm_mr", pd=pd, dm=memory, dm_offset=16, length=48, access=0x21)
    assert region[4:].remote.address == 4
    memory.close()
    assert region.closed


def case_timestamps_and_parent_domains(pd, _):
    context, thread = pd.context, verbs.ThreadDomain(pd.context)
    parent, channel = verbs.ParentDomain(pd, thread), verbs.CompChannel(context)
    arrived("alloc_parent_domain", pd=pd, td=thread)
    fields = WCFields.COMPLETION_TIMESTAMP | WCFields.COMPLETION_TIMESTAMP_WALLCLOCK
    fields |= WCFields.CVLAN | WCFields.FLOW_TAG
    flags = verbs.CQFlags.SINGLE_THREADED
    cq = verbs.ExtendedCQ(context, 7, channel, 2, fields=fields, flags=flags, parent_domain=parent)
    arrived("create_cq_ex", cqe=7, channel=channel, comp_vector=2, wc_flags=0xB80)
    arrived("create_cq_ex", comp_mask=3, flags=1, parent_domain=parent)
    cq.moderate(16, 50)
    arrived("modify_cq", cq=cq, attr_mask=1, moderate__cq_count=16, moderate__cq_period=50)
    qp = QP(parent, cq)
    qp.post_send(Send())
    (wc,) = cq.poll()
    assert (wc.timestamp, wc.wallclock_ns) == (0x1122334455667788, 1700000000123456789)
    assert (wc.cvlan, wc.flow_tag) == (0x123, 0x456)
    assert (context.query_clock(), context.query_device().hca_core_clock) == (
        12_000_000_034,
        156250,
    )


def case_only_soft_roce_is_polled_one_completion_at_a_time(pd, cq):
    for vendor, batches in ((0x2C9, 1), (0xFFFFFF, 5)):
        os.environ["RECORDING_CONFIG"] = f"device rec0 vendor={vendor}"
        cq, before = verbs.ExtendedCQ(pd.context, 8), len(calls("end_poll"))
        qp = QP(pd, cq)
        qp.post_send(*(Send(wr_id=index) for index in range(5)))
        assert [wc.wr_id for wc in cq.poll()] == list(range(5))
        assert len(calls("end_poll")) - before == batches


def case_an_immediate_goes_in_network_order(pd, cq):
    qp = QP(pd, cq, send_ops=SendOps.RDMA_WRITE_WITH_IMM)
    on_the_wire = int.from_bytes(bytes.fromhex("89ABCDEF"), sys.byteorder)
    qp.post_send(Send(imm=0x89ABCDEF))
    arrived("post_send", opcode=3, imm_data=on_the_wire)
    qp.post_batch(verbs.Write((), REMOTE, imm=0x89ABCDEF))
    arrived("wr_rdma_write_imm", rkey=0xABCD, remote_addr=0x7000, imm_data=on_the_wire)


def case_an_operation_that_was_not_asked_for_aborts_its_batch(pd, cq):
    qp, source = QP(pd, cq, send_ops=SendOps.SEND), bytearray(8)
    with MR(pd, source) as region, raises(fv.Unsupported, "FLUSH"):
        qp.post_batch(Send(region), verbs.Flush(REMOTE))
    gc.collect()
    assert (len(calls("wr_abort")), calls("wr_complete"), is_pinned(source)) == (1, [], False)


def case_a_failed_batch_is_pinned_only_if_the_device_may_still_run_it(pd, cq):
    qp, early, late = QP(pd, cq, send_ops=SendOps.SEND), bytearray(8), bytearray(8)
    os.environ["RECORDING_CONFIG"] = "fail wr_complete 22"
    with MR(pd, early) as region, raises(fv.InvalidArgument, "rec0"):
        qp.post_batch(Send(region))
    qp.modify(qp_state=verbs.QPState.RTS)
    with MR(pd, late) as region, raises(fv.InvalidArgument, "rec0"):
        qp.post_batch(Send(region))
    gc.collect()
    assert (is_pinned(early), is_pinned(late)) == (True, False)


def case_the_default_access_has_atomics_only_where_the_device_takes_them(pd, cq):
    QP(pd, cq).to_init()
    arrived("modify_qp", qp_access_flags=0xE)
    os.environ["RECORDING_CONFIG"] = "device rec0 remote_atomics=0"
    with verbs.Context("rec0") as context:
        qp = QP(verbs.PD(context), verbs.CQ(context, 4))
        with raises(fv.InvalidArgument, "to INIT"):
            qp.to_init(access=Access.REMOTE_ATOMIC)
        qp.to_init()
        arrived("modify_qp", qp=qp, qp_access_flags=0x6)


def case_a_card_that_is_not_listed_points_to_its_provider(*_):
    with raises(fv.NoDevice, "ibverbs-providers"):
        verbs.Context("mlx5_0")


def case_reregistration_holds_what_the_device_may_use(pd, cq):
    old, new, refused = bytearray(64), bytearray(8), bytearray(8)
    qp, region = QP(pd, cq), MR(pd, old)
    stale = region[32:]
    qp.post_send(Send(stale))
    with raises(fv.Busy, "a request or a window uses it"):
        region.rereg(buffer=new)
    assert (is_pinned(old), is_pinned(new), len(cq.poll())) == (True, False, 1)
    region.rereg(buffer=new, access=Access.REMOTE_READ)
    arrived("rereg_mr", mr=region, flags=5, addr=address_of(new), length=8, access=4)
    with raises(fv.OutOfBounds, "8 bytes"):
        qp.post_send(Send(stale))
    assert not is_pinned(old)
    os.environ["RECORDING_CONFIG"] = "fail rereg_mr 5"
    with raises(fv.Error, "rec0"):
        region.rereg(buffer=refused)
    assert (is_pinned(new), is_pinned(refused)) == (True, True)


def case_memory_stays_held_if_it_cannot_be_deregistered(pd, _):
    buffer = bytearray(8)
    os.environ["RECORDING_CONFIG"] = "fail dereg_mr 16"
    with raises(fv.Busy, "rec0"):
        MR(pd, buffer).close()
    gc.collect()
    assert is_pinned(buffer)
    os.environ["RECORDING_CONFIG"] = ""
    pd.close()
    assert not is_pinned(buffer)


def case_ctrl_c_at_any_line_never_frees_registered_memory(*_):
    def interrupt():
        raise KeyboardInterrupt

    sys.unraisablehook = lambda _: None
    pd, log = verbs.PD(verbs.Context("rec0")), Path(os.environ["RECORDING_LOG"])
    for count in itertools.count(1):
        buffer = bytearray(8)
        log.write_text("")
        with suppress(KeyboardInterrupt), at_line(count, interrupt) as lines:
            MR(pd, buffer)
        gc.collect(0)
        assert is_pinned(buffer) or len(calls("reg_mr")) == len(calls("dereg_mr")), lines[-1]
        if len(lines) < count:
            break
    assert count > 50
    # Some of those regions have leaked, as they must.
    sys.exit()


def case_imports(pd, _):
    region, memory = MR(pd, bytearray(8)), verbs.DM(pd.context, 8)
    with open(os.devnull) as file, verbs.Context.imported(file.fileno()) as context:
        domain = verbs.PD.imported(context, pd.handle)
        arrived("import_pd", context=context, pd_handle=pd.handle)
        MR.imported(domain, region.handle, region.address, region.access)
        arrived("import_mr", pd=domain, mr_handle=region.handle)
        verbs.DM.imported(context, memory.handle, 8)
        arrived("import_dm", dm_handle=memory.handle)
    assert [len(calls(f"unimport_{kind}")) for kind in ("pd", "mr", "dm")] == [1, 1, 1]
    assert calls("dereg_mr") == []


def case_a_failed_import_keeps_its_cause_and_the_descriptors(*_):
    with open(os.devnull) as file:
        before = os.listdir("/proc/self/fd")
        for early_or_late in "import_device", "open_device":
            os.environ["RECORDING_CONFIG"] = f"fail {early_or_late} 12"
            with raises(fv.OutOfMemory, "cannot import"):
                verbs.Context.imported(file.fileno())
            assert os.listdir("/proc/self/fd") == before


def case_tag_matching(pd, cq):
    srq, target = verbs.TagSRQ(pd, cq, max_num_tags=5, max_ops=6), bytearray(8)
    arrived("create_srq_ex", comp_mask=0x1B, srq_type=2, tm_cap__max_num_tags=5, tm_cap__max_ops=6)
    handle = srq.add_tag(Recv(MR(pd, target)), 0x12, 0xFF)
    arrived("post_srq_ops", opcode=0, flags=1, tm__add__num_sge=1, tm__add__tag=0x12)
    arrived("post_srq_ops", tm__add__mask=0xFF)
    srq.delete_tag(handle, unexpected_cnt=4)
    arrived("post_srq_ops", opcode=1, flags=3, tm__handle=handle, tm__unexpected_cnt=4)
    srq.sync_tags(9)
    arrived("post_srq_ops", opcode=2, flags=3, tm__unexpected_cnt=9)
    assert is_pinned(target)
    srq.close()
    assert not is_pinned(target)


def case_pacing_and_vendor_options(pd, cq):
    qp = QP(pd, cq)
    qp.modify_rate_limit(1000, max_burst_sz=2000, typical_pkt_sz=300)
    arrived("modify_qp_rate_limit", rate_limit=1000, max_burst_sz=2000, typical_pkt_sz=300)
    assert qp.set_ece(verbs.Ece(0x15B3, 7)) == qp.query_ece() == verbs.Ece(0x15B3, 7)
    assert qp.query_data_in_order(verbs.WROpcode.RDMA_WRITE)
    verbs.fork_init()
    assert (len(calls("fork_init")), verbs.fork_status()) == (1, verbs.ForkStatus.UNNEEDED)


def case_children_are_destroyed_first_in_all_120_orders(*_):
    before, log = live_objects(), Path(os.environ["RECORDING_LOG"])
    for order in itertools.permutations(range(5)):
        context = verbs.Context("rec0")
        pd, cq = verbs.PD(context), verbs.CQ(context, 4)
        objects = [context, pd, cq, QP(pd, cq), MR(pd, bytearray(8))]
        log.write_text("")
        for index in order:
            objects[index].close()
        at = [line.split()[0] for line in log.read_text().splitlines()].index
        assert max(at("destroy_qp"), at("dereg_mr")) < at("dealloc_pd") < at("close_device")
        assert at("destroy_qp") < at("destroy_cq") < at("close_device")
        assert live_objects() == before
