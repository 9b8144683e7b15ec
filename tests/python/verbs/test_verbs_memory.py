"""A request uses the memory that it was given, all of it and no other."""

import weakref

import numpy as np
import pytest
from verbs_rig import EVERYTHING, PATIENCE, Side, connect, path_to

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import MR, Access, Read, Recv, Send


@pytest.mark.host
def test_a_region_keeps_its_buffer_while_a_receive_is_posted(pd, pair):
    a, b = pair
    posted, later = bytearray(8), bytearray(8)
    region = MR(pd, posted, Access.LOCAL_WRITE | Access.ZERO_BASED)
    for name in b"first", b"again":
        b.qp.post_recv(Recv(region))
        with pytest.raises(fv.Busy, match="a request or a window uses it"):
            region.rereg(buffer=later)
        a.run(Send(name))
        b.next().check()
        assert (posted[:5], later) == (name, bytes(8))
    region.rereg(buffer=later)
    b.qp.post_recv(Recv(region))
    a.run(Send(b"later"))
    b.next().check()
    assert (posted[:5], later[:5]) == (b"again", b"later")


@pytest.mark.host
def test_a_region_keeps_its_buffer_while_a_window_is_bound(pd, pair):
    region, window = MR(pd, bytearray(8), EVERYTHING), verbs.MW(pd)
    pair[0].run(verbs.Bind(window, region, Access.REMOTE_WRITE))
    with pytest.raises(fv.Busy, match="a request or a window uses it"):
        region.rereg(buffer=bytearray(4))
    pair[0].run(verbs.Invalidate(window))
    region.rereg(buffer=bytearray(4))
    assert region.length == 4


@pytest.mark.host
def test_a_part_of_one_buffer_never_stands_for_a_part_of_the_next(pd, pair):
    old = np.zeros((2, 8), "u1")
    region = MR(pd, old)
    row = region.sge(old[1])
    region.rereg(buffer=np.ones((2, 8), "u1"))
    for stale in row, row[:4]:
        with pytest.raises(fv.InvalidArgument, match="before rereg"):
            pair[0].qp.post_send(Send(stale))


@pytest.mark.parametrize("kind", [verbs.CQ, verbs.ExtendedCQ])
@pytest.mark.parametrize(
    "end",
    [verbs.QP.close, lambda qp: qp.modify(qp_state=verbs.QPState.RESET)],
    ids=["close", "reset"],
)
def test_a_shared_receive_completes_although_its_queue_pair_has_gone(pd, kind, end):
    srq, cq, buffers = verbs.SRQ(pd, max_wr=8), kind(pd.context, 16), []
    sides = [(Side(pd, max_inline_data=16), verbs.QP(pd, cq, srq=srq)) for _ in range(3)]
    for number, (client, served) in enumerate(sides):
        connect(client.qp, served, path_to(pd.context))
        buffer = np.zeros(64, "u1")
        buffers.append(weakref.ref(buffer))
        srq.post_recv(Recv(MR(pd, buffer), wr_id=number))
        client.run(Send(b"goodbye"))
    del buffer
    for _, served in sides[1:]:
        end(served)
    assert [cq.wait(PATIENCE).check().wr_id for _ in sides] == [0, 1, 2]
    assert (cq.poll(), [each() for each in buffers]) == ([], [None] * 3)


def test_a_read_is_refused_if_its_destination_was_shortened_below_its_source(pd, pair):
    a, b = pair
    target = bytearray(6)
    region, b.buffer[:8] = MR(pd, target), b"abcdefgh"
    for short in region[4:8], region[4:8][0:], [region[:1], region[4:8]]:
        with pytest.raises(fv.OutOfBounds, match="cannot read 4 bytes"):
            a.qp.post_send(Read(short, b.mr.remote[4:8]))
    a.run(Read(region[4:8], b.mr.remote[4:6]))
    a.run(Read(region[:2], b.mr.remote))
    assert target == b"ab\0\0ef"


def test_inline_data_is_what_the_buffer_holds(pair):
    class Boastful(bytes):
        def __bytes__(self):
            return bytes(4096)

    a, b = pair
    b.qp.post_recv(Recv(b.mr))
    a.run(Send(Boastful(b"short")))
    assert b.buffer[: b.next().byte_len] == b"short"


def test_narrow_integers_do_not_wrap_round_in_a_bounds_check(pd):
    region = MR(pd, bytearray(64))
    with pytest.raises(fv.OutOfBounds, match="1 to 256"):
        verbs.Sge(region, np.uint8(1), np.uint8(255))
    with pytest.raises(TypeError, match="offset must be an integer"):
        verbs.Sge(region, np.float32(1.5), 8)


def test_a_queue_pair_cannot_be_made_to_pass_for_another_type(pd, pair):
    qp = pair[0].qp
    with pytest.raises(AttributeError):
        qp.qp_type = verbs.QPType.UD
    with pytest.raises(fv.InvalidArgument, match="made already"):
        qp.__init__(pd, pair[0].cq, qp_type=verbs.QPType.UD)
    assert qp.qp_type is verbs.QPType.RC


def test_no_repr_shows_a_remote_key(pd, pair):
    region, window, key = pair[0].mr, verbs.MW(pd), 0xABCDEF
    remote = fv.RemoteRegion(0, 8, key, "r")
    done = verbs.WC(0, verbs.WCStatus.SUCCESS, 0x1A, invalidated_rkey=key)
    assert "qp_num=0x1a" in repr(done)
    shown = repr([Send(invalidate=key), verbs.Invalidate(key), Read(region, remote), window, done])
    assert not any(text in shown.lower() for text in ("key", f"{key:x}", str(key)))
