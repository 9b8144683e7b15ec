"""Requests of each kind move the right bytes, and complete as verbs says."""

import sys

import pytest
from api_support import eventually
from verbs_rig import EVERYTHING, PATIENCE, QKEY, Side, connect, make_pair, path_to

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import (
    Access,
    Bind,
    CompareSwap,
    FetchAdd,
    Invalidate,
    QPType,
    Read,
    Recv,
    Send,
    SendOps,
    WCOpcode,
    WCStatus,
    Write,
)

PATTERN = bytes(range(251)) * 12
BATCHED = (
    SendOps.SEND
    | SendOps.SEND_WITH_IMM
    | SendOps.RDMA_WRITE
    | SendOps.RDMA_WRITE_WITH_IMM
    | SendOps.RDMA_READ
    | SendOps.ATOMIC_CMP_AND_SWP
    | SendOps.ATOMIC_FETCH_AND_ADD
    | SendOps.BIND_MW
    | SendOps.LOCAL_INV
    | SendOps.SEND_WITH_INV
)


def word(buffer, offset=0):
    return int.from_bytes(buffer[offset : offset + 8], sys.byteorder)


@pytest.fixture(params=["post_send", "post_batch"])
def either(request, pd):
    """Two RC sides whose `run` posts by a list of structs, or by the wr_* calls."""
    batched = request.param == "post_batch"
    sides = make_pair(pd, max_inline_data=64, send_ops=BATCHED if batched else None)
    for side in sides:
        side.qp.post_send = getattr(side.qp, request.param)
    return sides


@pytest.mark.parametrize("qp_type", [QPType.RC, QPType.UC])
def test_a_send_lands_in_the_next_receive(pd, qp_type):
    a, b = make_pair(pd, qp_type)
    a.buffer[: len(PATTERN)] = PATTERN
    b.qp.post_recv(Recv(b.mr[8:], wr_id="in"))
    sent = a.run(Send(a.mr[: len(PATTERN)], wr_id="out"))
    got = b.next()
    assert (sent.wr_id, sent.opcode, sent.qp_num) == ("out", WCOpcode.SEND, a.qp.qp_num)
    assert (got.wr_id, got.opcode, got.byte_len) == ("in", WCOpcode.RECV, len(PATTERN))
    assert b.buffer[8 : 8 + len(PATTERN)] == PATTERN


@pytest.mark.parametrize("qp_type", [QPType.RC, QPType.UC])
def test_a_write_with_an_immediate_notifies_the_peer(pd, qp_type):
    a, b = make_pair(pd, qp_type)
    a.buffer[:4] = b"data"
    b.qp.post_recv(Recv())
    a.run(Write(a.mr[:4], b.mr.remote[100:], imm=7))
    got = b.next()
    assert (got.opcode, got.imm, b.buffer[100:104]) == (WCOpcode.RECV_RDMA_WITH_IMM, 7, b"data")


def test_an_immediate_is_a_plain_integer_and_zero_is_not_none(either):
    a, b = either
    for imm in (0x89ABCDEF, 0, None):
        b.qp.post_recv(Recv(), Recv())
        a.run(Send(imm=imm))
        a.run(Write((), b.mr.remote, imm=imm or 0))
        assert [b.next().imm, b.next().imm] == [imm, imm or 0]


def test_what_is_written_can_be_read_back(either):
    a, b = either
    size = len(PATTERN)
    a.buffer[:size] = PATTERN
    assert a.run(Write(a.mr[:size], b.mr.remote)).opcode is WCOpcode.RDMA_WRITE
    assert a.run(Read(a.mr[-size:], b.mr.remote, fence=True)).byte_len == size
    assert b.buffer[:size] == a.buffer[-size:] == PATTERN


def test_atomics_return_the_old_value(either):
    a, b = either
    steps = [
        (FetchAdd(a.mr[:8], b.mr.remote, 42), 0, 42),
        (FetchAdd(a.mr[:8], b.mr.remote, -2), 42, 40),
        (CompareSwap(a.mr[:8], b.mr.remote, 39, 7), 40, 40),
        (CompareSwap(a.mr[:8], b.mr.remote, 40, 7), 40, 7),
    ]
    for request, old, new in steps:
        a.run(request)
        assert (word(a.buffer), word(b.buffer)) == (old, new)


def test_inline_data_is_copied_while_posting(either):
    a, b = either
    a.buffer[:6] = b"region"
    plain = bytearray(b"plain")
    a.qp.post_send(Send(plain), Send([a.mr[3:6], a.mr[:3]], inline=True))
    plain.clear()
    a.buffer[:6] = bytes(6)
    b.qp.post_recv(Recv(b.mr[:5]), Recv(b.mr[5:]))
    assert [b.next().check().byte_len, b.next().check().byte_len] == [5, 6]
    assert b.buffer[:11] == b"plainionreg"


def test_lists_gather_and_scatter(pair):
    a, b = pair
    a.buffer[:10] = b"0123456789"
    b.qp.post_recv(Recv([b.mr[20:22], b.mr[10:20]]))
    a.run(Send([a.mr[7:10], a.mr[5:5], a.mr[0:2], a.mr[4:5]]))
    assert (b.next().byte_len, b.buffer[20:22], b.buffer[10:14]) == (6, b"78", b"9014")


def test_a_part_of_an_array_names_its_own_range(pd, pair):
    a, b = pair
    rows = memoryview(bytearray(b"row0row1row2"))
    region = verbs.MR(pd, rows)
    a.run(Write(region.sge(rows[4:8]), b.mr.remote))
    assert b.buffer[:5] == b"row1\0"


def test_a_region_with_an_iova_is_named_by_it(pd, pair):
    a, _ = pair
    target = bytearray(64)
    with verbs.MR(pd, target) as plain:
        iova = (1 << 40) + plain.address % 4096
    region = verbs.MR(pd, target, EVERYTHING, iova=iova)
    a.run(Write(b"far", region.remote[8:]))
    a.run(Write(region[8:11], region.remote[16:], inline=True))
    a.run(Write(region[8:11], region.remote[24:]))
    assert region.remote.address == iova
    assert target[8:11] == target[16:19] == target[24:27] == b"far"


def test_a_wrong_key_is_a_failed_completion_that_check_raises(pair):
    a, b = pair
    a.qp.post_send(Write(b"x", fv.RemoteRegion(b.mr.address, 8, b.mr.rkey ^ 0x5500, "w"), wr_id=3))
    wc = a.next()
    assert (wc.ok, wc.opcode, a.qp.state) == (False, None, verbs.QPState.ERR)
    with pytest.raises(fv.RequestFailed, match=r"request 3 .*remote access error") as caught:
        wc.check()
    assert caught.value.status is WCStatus.REM_ACCESS_ERR


@pytest.mark.parametrize("send_ops", [None, SendOps.SEND | SendOps.SEND_WITH_IMM])
def test_a_datagram_comes_behind_its_header_and_can_be_answered(pd, send_ops):
    a, b = make_pair(pd, QPType.UD, send_ops=send_ops)
    post_a, post_b = (s.qp.post_batch if send_ops else s.qp.post_send for s in (a, b))
    a.buffer[:4] = b"ping"
    a.qp.post_recv(Recv(a.mr[100:200]))
    b.qp.post_recv(Recv(b.mr[:100]))
    there = verbs.Destination(verbs.AH(pd, path_to(pd.context)), b.qp.qp_num, QKEY)
    post_a(Send(a.mr[:4], imm=1, to=there))
    got = b.next()
    assert (got.byte_len, got.src_qp, got.imm) == (verbs.GRH_SIZE + 4, a.qp.qp_num, 1)
    assert verbs.WCFlags.GRH in got.flags

    back = verbs.AH(pd, verbs.AHAttr.from_wc(pd.context, got, b.buffer))
    post_b(Send(b.mr[40:44], to=verbs.Destination(back, got.src_qp, QKEY)))
    assert {a.next().opcode, a.next().opcode} == {WCOpcode.SEND, WCOpcode.RECV}
    assert a.buffer[140:144] == b"ping"


def test_queue_pairs_share_a_receive_queue(pd):
    srq = verbs.SRQ(pd, 8)
    pairs = [make_pair(pd, srq=srq, max_inline_data=8) for _ in range(2)]
    inbox = bytearray(16)
    region = verbs.MR(pd, inbox)
    srq.post_recv(Recv(region[:8], wr_id=0), Recv(region[8:], wr_id=1))
    for index, (a, b) in enumerate(pairs):
        a.run(Send(b"from %d.." % index))
        got = b.next()
        assert (got.wr_id, got.qp_num) == (index, b.qp.qp_num)
    assert inbox == b"from 0..from 1.."
    assert srq.query().max_wr >= 8


def test_a_type_1_window_opens_until_it_is_unbound(pd, pair):
    a, b = pair
    window = verbs.MW(pd, 1)
    b.qp.bind_mw(Bind(window, b.mr[64:128], Access.REMOTE_WRITE, wr_id="bind"))
    assert (b.next().check().wr_id, window.remote.length) == ("bind", 64)
    opened = window.remote
    a.run(Write(b"in", opened))
    b.qp.bind_mw(Bind(window, b.mr[0:0], Access.REMOTE_WRITE))
    b.next().check()
    a.qp.post_send(Write(b"no", opened))
    assert (a.next().status, b.buffer[64:66]) == (WCStatus.REM_ACCESS_ERR, b"in")


@pytest.mark.parametrize("by", ["owner", "peer"])
def test_a_type_2_window_opens_until_it_is_invalidated(pd, either, by):
    a, b = either
    window = verbs.MW(pd)
    assert b.run(Bind(window, b.mr[64:128], Access.REMOTE_WRITE)).opcode is WCOpcode.BIND_MW
    opened = window.remote
    a.run(Write(b"in", opened))
    if by == "owner":
        assert b.run(Invalidate(window)).opcode is WCOpcode.LOCAL_INV
    else:
        b.qp.post_recv(Recv())
        a.run(Send(invalidate=opened.rkey))
        b.next().check()
    a.qp.post_send(Write(b"no", opened))
    assert (a.next().status, b.buffer[64:66]) == (WCStatus.REM_ACCESS_ERR, b"in")


def test_a_type_2_window_is_bound_again_and_again(pd, either):
    a, b = either
    window = verbs.MW(pd)
    first, second = (Bind(window, b.mr[at : at + 8], Access.REMOTE_WRITE) for at in (0, 8))
    with pytest.raises(TypeError):
        b.qp.post_send(first, Send("refused"))
    keys = set()
    for _ in range(2):
        b.qp.post_send(first, Invalidate(window), second)
        assert [b.next().status for _ in range(3)] == [WCStatus.SUCCESS] * 3
        keys.add(window.rkey)
        a.run(Write(b"second", window.remote))
        b.run(Invalidate(window))
    assert (len(keys), b.buffer[:14]) == (2, bytes(8) + b"second")


def test_a_gather_list_in_a_batch_keeps_its_lengths_or_is_refused_by_an_old_soft_roce(pd):
    a, b = make_pair(pd, max_send_sge=2, send_ops=SendOps.SEND)
    a.buffer[:6] = b"abcdef"
    b.qp.post_recv(Recv(b.mr), Recv(b.mr))
    a.qp.post_batch(Send([a.mr[4:6], a.mr[:2]]))
    assert b.buffer[: b.next().check().byte_len] == b"efab"

    unequal = Send([a.mr[5:6], a.mr[:4]])
    try:
        a.qp.post_batch(unequal)
    except fv.Unsupported as error:
        if "Soft-RoCE before rdma-core 64" not in str(error) or pd.context.device.embedded:
            raise
        a.qp.post_send(unequal)
    assert b.buffer[: b.next().check().byte_len] == b"fabcd"


def test_a_batch_with_a_bad_request_posts_nothing(pd):
    a, b = make_pair(pd, send_ops=SendOps.RDMA_WRITE)
    a.buffer[:2] = b"12"
    with pytest.raises(fv.OutOfBounds):
        a.qp.post_batch(Write(a.mr[:1], b.mr.remote), Write(a.mr, b.mr.remote[:1]))
    a.qp.post_batch(Write(a.mr[1:2], b.mr.remote[1:], wr_id="later"))
    assert (a.next().wr_id, b.buffer[:2]) == ("later", b"\x002")


def test_an_extended_queue_gives_the_same_completions(pd):
    a, b = make_pair(pd, cqs=(verbs.ExtendedCQ(pd.context, 16), verbs.ExtendedCQ(pd.context, 16)))
    assert b.cq.poll() == []
    b.qp.post_recv(Recv(b.mr[:64], wr_id="x"), Recv(b.mr[64:], wr_id="y"))
    a.run(Send(a.mr[:10], imm=0x89ABCDEF))
    a.run(Send(a.mr[:20]))
    got = [(wc.wr_id, wc.byte_len, wc.imm, wc.qp_num) for wc in (b.next(), b.next())]
    assert got == [("x", 10, 0x89ABCDEF, b.qp.qp_num), ("y", 20, None, b.qp.qp_num)]
    assert b.cq.poll() == []


@pytest.mark.parametrize("kind", [verbs.CQ, verbs.ExtendedCQ])
def test_poll_returns_no_more_than_its_limit_and_loses_nothing(pd, kind):
    a, b = make_pair(pd, cqs=(None, kind(pd.context, 256)), max_send_wr=100, max_recv_wr=100)
    b.qp.post_recv(*(Recv(wr_id=index) for index in range(100)))
    a.qp.post_send(*(Send(signaled=index == 99) for index in range(100)))
    a.next().check()
    got = [b.next(), *b.cq.poll(3)]
    assert len(got) == 4
    got += b.cq.poll(1000)
    while len(got) < 100:
        got.append(b.next())
    assert [wc.wr_id for wc in got] == list(range(100))


def test_an_extended_queue_that_was_polled_dry_takes_the_next_completion(pd):
    a, b = make_pair(pd, cqs=(None, verbs.ExtendedCQ(pd.context, 16)))
    for index in range(3):
        b.qp.post_recv(Recv(wr_id=index))
        a.run(Send())
        assert [wc.wr_id for wc in eventually(b.cq.poll)] == [index]


def test_a_reset_queue_pair_can_be_connected_again(pd):
    a, b = Side(pd), Side(pd)
    for attempt in range(2):
        connect(a.qp, b.qp, path_to(pd.context))
        b.qp.post_recv(Recv(wr_id=attempt), Recv(wr_id="dropped"))
        a.run(Send())
        assert b.cq.wait(PATIENCE).wr_id == attempt
        for side in (a, b):
            side.qp.modify(qp_state=verbs.QPState.RESET)
