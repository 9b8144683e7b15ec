"""What makes no sense, or would touch the wrong memory, is refused by name."""

import copy
import mmap

import pytest
from pinning import is_pinned
from verbs_rig import QKEY, Side, make_pair, open_device, path_to

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import MR, Access, QPType, Read, Recv, Send, Write


def test_scattered_memory_cannot_be_registered(pd):
    with pytest.raises(fv.BadMemory, match="not contiguous"):
        MR(pd, memoryview(bytearray(64))[::2])


@pytest.mark.parametrize("access", [Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.MW_BIND])
def test_a_read_only_buffer_gets_no_access_that_writes(pd, access):
    with pytest.raises(fv.AccessDenied, match="read-only"):
        MR(pd, b"constant", access)
    with pytest.raises(fv.AccessDenied, match="read-only"):
        MR(pd, b"constant").rereg(access=access)


def test_a_read_only_buffer_is_a_source_but_no_destination(pd, pair):
    a, b = pair
    constant = MR(pd, b"constant")
    a.run(Write(constant, b.mr.remote))
    assert b.buffer[:8] == b"constant"
    for request in (Read(constant, b.mr.remote), verbs.FetchAdd(constant, b.mr.remote, 1)):
        with pytest.raises(fv.AccessDenied, match="read-only"):
            a.qp.post_send(request)
    with pytest.raises(fv.AccessDenied, match="read-only"):
        a.qp.post_recv(Recv(constant))


def test_no_range_reaches_outside_its_region(pd):
    region = MR(pd, bytearray(64))
    assert [len(region[60:1000]), len(region[-4:]), len(region[8:16][4:100])] == [4, 4, 4]
    for offset, length in ((60, 5), (-1, 2), (4, -1)):
        with pytest.raises(fv.OutOfBounds, match="region of 64 bytes"):
            verbs.Sge(region, offset, length)
    with pytest.raises(fv.OutOfBounds):
        region.sge(bytearray(4))


def test_a_region_made_from_an_address_is_never_read_for_an_inline_send(pd, pair):
    a, b = pair
    raw = MR.from_address(pd, b.mr.address, 64, owner=b.buffer)
    with pytest.raises(fv.BadMemory, match="inline"):
        a.qp.post_send(Write(raw[:8], b.mr.remote, inline=True))


def test_an_unmapped_address_is_explained_and_never_read(pd):
    with pytest.raises(fv.BadMemory, match=r"(?s)(?=.*GPU)(?=.*peer)(?=.*dma-buf)"):
        MR.from_address(pd, mmap.PAGESIZE, mmap.PAGESIZE)


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda a, b: Send(imm=1 << 32), fv.InvalidArgument, "imm must be from 0"),
        (lambda a, b: Send(imm=1, invalidate=1), fv.InvalidArgument, "not both"),
        (lambda a, b: Send(invalidate=-1), fv.InvalidArgument, "Send is out of range"),
        (lambda a, b: Send(bytes(5000)), fv.MessageTooLong, "5000 bytes inline"),
        (lambda a, b: Send(a.mr, inline=True), fv.MessageTooLong, "max_inline_data"),
        (lambda a, b: Send([a.mr[:1]] * 100), fv.Error, "(?=.*100)(?=.*SGEs)"),
        (lambda a, b: Send("text"), TypeError, "not str"),
        (lambda a, b: Read(bytearray(8), b.mr.remote), TypeError, "register the buffer"),
        (lambda a, b: Write(a.mr[:9], b.mr.remote[:8]), fv.OutOfBounds, "9 bytes do not fit"),
        (lambda a, b: Write(a.mr, b.mr), TypeError, "must be of type RemoteRegion"),
        (lambda a, b: verbs.FetchAdd(a.mr[:4], b.mr.remote, 1), fv.InvalidArgument, "8 bytes"),
        (lambda a, b: verbs.Tso(a.mr, b"h", 1400), fv.Unsupported, "max_tso_header"),
        (lambda a, b: verbs.Flush(b.mr.remote), fv.Unsupported, "post_batch"),
        (lambda a, b: Recv(a.mr), TypeError, "must be of type SendRequest"),
    ],
)
def test_a_bad_request_is_refused_and_harms_nothing(pair, make, kind, words):
    a, b = pair
    with pytest.raises(kind, match=words):
        a.qp.post_send(make(a, b))
    assert a.run(Write(a.mr[:1], b.mr.remote, wr_id="good")).wr_id == "good"


def test_a_full_queue_says_how_many_went_and_holds_only_those(pd, pair):
    a, _ = pair
    room, extra = a.qp.cap.max_send_wr, bytearray(8)
    with MR(pd, extra) as last, pytest.raises(fv.OutOfMemory, match=r"queue .*is full") as caught:
        a.qp.post_send(*[Send(a.mr[:1])] * room, Send(last))
    assert caught.value.posted == room
    del caught
    assert not is_pinned(extra)


def test_a_datagram_queue_pair_takes_only_addressed_sends(pd, pair):
    a, b = make_pair(pd, QPType.UD)
    with pytest.raises(fv.InvalidArgument, match="can only send"):
        a.qp.post_send(Write(a.mr[:8], b.mr.remote))
    with pytest.raises(fv.InvalidArgument, match="Destination"):
        a.qp.post_send(Send())
    there = verbs.Destination(verbs.AH(pd, path_to(pd.context)), b.qp.qp_num, QKEY)
    with pytest.raises(fv.InvalidArgument, match="this QP is RC"):
        pair[0].qp.post_send(Send(to=there))
    there.ah.close()
    with pytest.raises(fv.Closed, match="AH"):
        a.qp.post_send(Send(to=there))


@pytest.mark.parametrize(
    ("attributes", "kind", "words"),
    [
        ({"path_mtu": 1500}, fv.InvalidArgument, "not 1500"),
        ({"timeout": 256}, fv.InvalidArgument, "timeout is out of range"),
        ({"mtu": 1024}, TypeError, "no field 'mtu'"),
        ({"ah_attr": verbs.AHAttr(static_rate=7)}, fv.InvalidArgument, "7 Mbit/s"),
        ({"qp_state": verbs.QPState.RTS}, fv.InvalidArgument, "RESET"),
    ],
)
def test_a_bad_attribute_is_named(pd, attributes, kind, words):
    with pytest.raises(kind, match=words):
        Side(pd).qp.modify(**attributes)


def test_objects_of_two_contexts_do_not_mix(pd):
    with open_device() as other, pytest.raises(fv.InvalidArgument, match="another Context"):
        verbs.QP(pd, verbs.CQ(other, 4))


@pytest.mark.host
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda pd, cq: verbs.QP(pd, {"cap": 4}), "send_cq must be of type CQ, not dict"),
        (lambda pd, cq: verbs.QP(pd, cq, srq=cq), "srq must be of type SRQ, not CQ"),
        (lambda pd, cq: verbs.QP(pd, rss=b"key"), "rss must be of type Rss, not bytes"),
        (lambda pd, cq: verbs.CQ(pd.context, 4, 0), "channel must be of type CompChannel, not int"),
        (lambda pd, cq: verbs.SRQ(pd, xrcd=7, cq=cq), "xrcd must be of type XRCD, not int"),
        (lambda pd, cq: verbs.ParentDomain(pd, pd), "td must be of type ThreadDomain, not PD"),
    ],
)
def test_an_object_of_the_wrong_kind_is_named(pd, make, words):
    with pytest.raises(TypeError, match=words):
        make(pd, verbs.CQ(pd.context, 4))


def test_a_refused_binding_leaves_its_window_unbound_and_holds_nothing(pd, pair):
    window, buffer = verbs.MW(pd, 1), bytearray(8)
    stranger = verbs.MR(verbs.PD(pd.context), buffer, Access.LOCAL_WRITE | Access.MW_BIND)
    with pytest.raises(fv.Error, match="another protection domain"):
        pair[0].qp.bind_mw(verbs.Bind(window, stranger, Access.REMOTE_READ))
    with pytest.raises(fv.InvalidArgument, match="not bound"):
        _ = window.remote
    stranger.close()
    assert (window.closed, is_pinned(buffer)) == (False, False)


def test_a_live_object_cannot_be_copied(pd):
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(pd)
