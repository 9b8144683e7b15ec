"""Devices, their queries, attributes that come back as they were set, and events."""

import copy
import dataclasses
import os
import select

import pytest
from child_python import run_python
from verbs_rig import PATIENCE, Side, make_pair, path_to

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import Access, EventType, QPState, Recv, Send


def test_the_device_list_ends_with_the_embedded_device(context):
    devices = verbs.get_device_list()
    assert (devices[-1].name, devices[-1].embedded) == ("soft0", True)
    assert context.device in devices
    assert context.device.guid == context.query_device().node_guid


def test_an_unknown_device_is_refused_with_the_known_ones():
    with pytest.raises(fv.NoDevice, match=r"'nonesuch'.*soft0"):
        verbs.Context("nonesuch")


def test_queries_give_plain_values(context):
    device, port = context.query_device(), context.query_port()
    assert min(device.max_qp_wr, device.max_cqe, device.phys_port_cnt) > 0
    assert (port.state, port.state.description) == (verbs.PortState.ACTIVE, "active")
    assert port.active_mtu in (256, 512, 1024, 2048, 4096)
    assert copy.deepcopy((device, port)) == (device, port)
    assert "cdata" not in repr(dataclasses.asdict(device))


def test_the_three_gid_queries_agree(context):
    table = context.query_gid_table()
    assert table
    for entry in table:
        assert context.query_gid_entry(entry.gid_index, port_num=entry.port_num) == entry
        assert context.query_gid(entry.gid_index, port_num=entry.port_num) == entry.gid


def test_the_default_partition_key_is_found_at_its_index(context):
    assert context.query_pkey(context.get_pkey_index(0xFFFF)) == 0xFFFF


def test_attributes_come_back_as_they_were_set(pd):
    qp, path = Side(pd).qp, path_to(pd.context)
    qp.to_init(access=Access.REMOTE_READ)
    qp.to_rtr(qp.qp_num, path, path_mtu=512, rq_psn=11, min_rnr_timer=5)
    qp.to_rts(sq_psn=22, timeout=17, retry_cnt=3, rnr_retry=4)
    expected = {
        "qp_state": QPState.RTS,
        "qp_access_flags": Access.REMOTE_READ,
        "dest_qp_num": qp.qp_num,
        "path_mtu": 512,
        "rq_psn": 11,
        "sq_psn": 22,
        "min_rnr_timer": 5,
        "timeout": 17,
        "retry_cnt": 3,
        "rnr_retry": 4,
    }
    attr = qp.query()
    assert {name: attr[name] for name in expected} == expected
    assert (attr["ah_attr"].dgid, attr["cap"].max_send_wr) == (path.dgid, qp.cap.max_send_wr)


def test_a_completion_queue_can_grow(context):
    cq = verbs.CQ(context, 4)
    cq.resize(500)
    assert cq.cqe >= 500


def test_reprs_say_what_matters(pair):
    a, b = pair
    assert repr(a.qp) == f"<QP qp_num={a.qp.qp_num:#x} qp_type=QPType.RC state=QPState.RTS>"
    done = a.run(verbs.Write(b"x", b.mr.remote))
    assert repr(done).startswith("WC(wr_id=0, status=WCStatus.SUCCESS, qp_num=")
    a.mr.close()
    assert repr(a.mr) == "<MR closed>"


def test_an_armed_queue_wakes_its_channel_once(pd):
    channel = verbs.CompChannel(pd.context)
    a, b = make_pair(pd, cqs=(None, verbs.CQ(pd.context, 16, channel)))
    b.qp.post_recv(Recv(), Recv())
    b.cq.req_notify()
    a.run(Send())
    assert select.select([channel], [], [], PATIENCE)[0] == [channel]
    assert channel.get_event(PATIENCE) is b.cq
    a.run(Send())
    assert [b.next().ok, b.next().ok] == [True, True]
    with pytest.raises(fv.Timeout, match="no completion event"):
        channel.get_event(0)


def test_only_a_solicited_send_wakes_a_queue_that_asks_for_those(pd):
    channel = verbs.CompChannel(pd.context)
    a, b = make_pair(pd, cqs=(None, verbs.CQ(pd.context, 16, channel)))
    b.qp.post_recv(Recv(), Recv())
    b.cq.req_notify(solicited_only=True)
    a.run(Send())
    b.next().check()
    with pytest.raises(fv.Timeout):
        channel.get_event(0)
    a.run(Send(solicited=True))
    assert channel.get_event(PATIENCE) is b.cq


def test_an_asynchronous_event_names_its_object(pd):
    srq = verbs.SRQ(pd, 4)
    a, b = make_pair(pd, srq=srq)
    srq.post_recv(Recv(), Recv())
    srq.modify(srq_limit=2)
    a.run(Send())
    assert pd.context.get_async_event(PATIENCE) == verbs.AsyncEvent(
        EventType.SRQ_LIMIT_REACHED, srq
    )
    b.qp.modify(qp_state=QPState.ERR)
    event = pd.context.get_async_event(PATIENCE)
    assert (event.type, event.source) == (EventType.QP_LAST_WQE_REACHED, b.qp)


@pytest.mark.host
def test_reregistration_changes_the_access_and_the_domain(pd, pair):
    a, _ = pair
    target, other = bytearray(8), verbs.PD(pd.context)
    region = verbs.MR(other, target)
    region.rereg(pd=pd, access=Access.LOCAL_WRITE | Access.REMOTE_WRITE)
    other.close()
    a.run(verbs.Write(b"changed!", region.remote))
    assert (target, region.pd, region.remote.access) == (b"changed!", pd, fv.Access.WRITE)


@pytest.mark.guest
def test_a_flush_runs_on_the_newest_rdma_core_and_is_refused_on_an_older():
    script = """
        from verbs_rig import EVERYTHING, make_pair, open_device
        import flatverbs as fv
        from flatverbs.verbs import MR, PD, Access, Flush, SendOps

        pd = PD(open_device())
        target = MR(pd, bytearray(64), EVERYTHING | Access.FLUSH_GLOBAL)
        try:
            a, b = make_pair(pd, send_ops=SendOps.FLUSH)
            b.qp.modify(qp_access_flags=Access.REMOTE_WRITE | Access.FLUSH_GLOBAL)
            a.qp.post_batch(Flush(target.remote[8:16]), Flush(target.remote, whole_region=True))
            print(a.next().check().opcode, a.next().check().opcode)
        except fv.Unsupported:
            print("unsupported")
    """
    for age, outcome in (("NEW", "FLUSH FLUSH\n"), ("OLD", "unsupported\n")):
        prefix = os.environ.get(f"FLATVERBS_RDMA_CORE_{age}") or pytest.skip(f"no {age} rdma-core")
        assert run_python(script, FLATVERBS_LIBIBVERBS=f"{prefix}/lib/libibverbs.so.1") == outcome


@pytest.mark.guest
def test_an_atomic_write_lands_whole(pd):
    a, b = make_pair(pd, send_ops=verbs.SendOps.ATOMIC_WRITE)
    a.qp.post_batch(verbs.AtomicWrite(b.mr.remote[8:], 0x0101010101010101))
    a.next().check()
    assert b.buffer[7:17] == b"\0" + b"\1" * 8 + b"\0"
