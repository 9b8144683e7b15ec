"""Objects and buffers live exactly as long as the device may use them."""

import gc
import itertools
import weakref

import pytest
from api_support import descriptors
from child_python import run_python
from pinning import is_pinned
from verbs_rig import EVERYTHING, PATIENCE, QKEY, make_pair, open_device, path_to

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import MR, Access, Bind, Invalidate, QPState, Recv, Send, WCStatus, Write


def five_objects(buffer):
    """A context, PD, CQ, QP and MR, with a receive into the MR in flight."""
    context = open_device()
    pd, cq = verbs.PD(context), verbs.CQ(context, 4)
    qp, mr = verbs.QP(pd, cq, max_send_wr=1, max_recv_wr=1), MR(pd, buffer)
    qp.to_init()
    qp.post_recv(Recv(mr))
    return [context, pd, cq, qp, mr]


def by_closing(objects, order):
    for index in order:
        objects[index].close()


def by_dropping(objects, order):
    for index in order:
        objects[index] = None


def by_finalizers(objects, order):
    """Does what the collector does to a cycle, where it picks the order."""
    for index in order:
        objects[index].__del__()


@pytest.mark.parametrize(
    "release",
    [
        by_closing,
        *(pytest.param(by, marks=pytest.mark.host) for by in (by_dropping, by_finalizers)),
    ],
)
def test_all_120_orders_of_release_leave_nothing(release):
    buffer = bytearray(64)
    five_objects(buffer)
    gc.collect()
    before = descriptors()
    for order in itertools.permutations(range(5)):
        objects = five_objects(buffer)
        release(objects, order)
        assert not is_pinned(buffer), order
    assert descriptors() == before


def test_a_reference_cycle_is_collected():
    class Pool(bytearray):
        pass

    five_objects(bytearray(64))
    gc.collect()
    before = descriptors()
    pool = Pool(64)
    pool.objects = five_objects(pool)
    pool.objects[3].modify(qp_state=QPState.RESET)
    watch = weakref.ref(pool)
    del pool
    gc.collect()
    assert (watch(), descriptors()) == (None, before)


def test_the_interpreter_exits_quietly_with_transfers_running():
    run_python("""
        import builtins, sys, threading
        from flatverbs import verbs
        from verbs_rig import make_pair, open_device

        def busy():
            a, b = make_pair(verbs.PD(open_device()))
            b.qp.post_recv(verbs.Recv(b.mr))
            a.qp.post_send(*[verbs.Write(a.mr, b.mr.remote)] * 32)
            return [a, b]

        in_main, sys.kept, builtins.kept, verbs.kept, cycle = (busy() for _ in range(5))
        cycle.append(cycle)
        del cycle
        threading.Thread(target=busy()[1].cq.wait, daemon=True).start()
    """)


def test_a_child_keeps_its_parents_alive_and_closes_with_them():
    *_, qp, mr = five_objects(bytearray(64))
    assert qp.state is QPState.INIT
    qp.context.close()
    assert qp.closed
    for use in (lambda: qp.state, lambda: mr[:], lambda: verbs.PD(qp.context), qp.send_cq.poll):
        with pytest.raises(fv.Closed, match="is closed"):
            use()
    qp.close()


def test_a_buffer_cannot_be_resized_while_it_is_registered(pd):
    buffer = bytearray(64)
    with MR(pd, buffer) as region:
        piece = region[:8]
        assert is_pinned(buffer)
    assert not is_pinned(buffer)
    assert len(piece) == 8


@pytest.mark.host
def test_an_array_is_held_still_and_a_strided_one_is_refused(pd, pair):
    import numpy

    a, b = pair
    array = numpy.arange(12, dtype="u1").reshape(3, 4).copy()
    with pytest.raises(fv.BadMemory, match="not contiguous"):
        MR(pd, array[::2])
    with MR(pd, array) as region:
        a.qp.post_send(Write(region.sge(array[1]), b.mr.remote))
        with pytest.raises(ValueError, match="cannot resize"):
            array.resize(1 << 20, refcheck=False)
        a.next().check()
    array.resize(1 << 20, refcheck=False)
    assert b.buffer[:4] == bytes([4, 5, 6, 7])


def test_an_owner_lives_as_long_as_its_region(pd, pair):
    class Owner:
        pass

    owner = Owner()
    watch = weakref.ref(owner)
    region = MR.from_address(pd, pair[0].mr.address, 64, owner=owner)
    del owner
    assert watch() is not None
    region.close()
    assert watch() is None


@pytest.mark.parametrize("kind", [verbs.CQ, verbs.ExtendedCQ])
@pytest.mark.parametrize("post", ["post_send", "post_batch"])
def test_dropped_regions_are_held_until_their_requests_complete(pd, kind, post):
    cqs = kind(pd.context, 16), kind(pd.context, 16)
    a, b = make_pair(pd, cqs=cqs, send_ops=verbs.SendOps.SEND)
    source, target = bytearray(b"still here"), bytearray(10)
    getattr(a.qp, post)(Send(MR(pd, source)))
    with pytest.raises(fv.Timeout):
        a.cq.wait(0)
    b.qp.post_recv(Recv(MR(pd, target)))
    assert (is_pinned(source), is_pinned(target)) == (True, True)
    a.next().check()
    b.next().check()
    assert (target, is_pinned(source), is_pinned(target)) == (b"still here", False, False)


def test_a_closed_region_is_held_until_its_request_is_over(pd, pair):
    _, b = pair
    target = bytearray(8)
    with MR(pd, target) as region:
        b.qp.post_recv(Recv(region))
    assert is_pinned(target)
    b.qp.close()
    assert not is_pinned(target)


def test_unsignalled_requests_are_held_until_a_later_completion(pd, pair):
    a, b = pair
    sources = [bytearray(8) for _ in range(3)]
    a.qp.post_send(*(Write(MR(pd, source), b.mr.remote, signaled=False) for source in sources[:2]))
    assert (a.cq.poll(), [*map(is_pinned, sources)]) == ([], [True, True, False])
    a.qp.post_send(Write(a.mr[:1], b.mr.remote), Write(MR(pd, sources[2]), b.mr.remote))
    a.next().check()
    assert [*map(is_pinned, sources)] == [False, False, True]


def test_requests_with_the_same_id_are_held_apart(pd):
    srq = verbs.SRQ(pd, 4)
    a, b = make_pair(pd, srq=srq)
    targets = [bytearray(8), bytearray(8)]
    srq.post_recv(*(Recv(MR(pd, target), wr_id=5) for target in targets))
    a.run(Send())
    assert (b.next().wr_id, [*map(is_pinned, targets)]) == (5, [False, True])
    b.qp.close()
    assert is_pinned(targets[1])
    srq.close()
    assert not is_pinned(targets[1])


def test_failed_and_flushed_requests_are_released_one_by_one(pd, pair):
    a, b = pair
    sources = [bytearray(8) for _ in range(3)]
    remotes = b.mr.remote, fv.RemoteRegion(b.mr.address, 8, b.mr.rkey ^ 0x5500, "w"), b.mr.remote
    a.qp.post_send(
        *(Write(MR(pd, sources[i]), remotes[i], wr_id=i, signaled=False) for i in range(3))
    )
    failed = a.next()
    assert (failed.wr_id, failed.status) == (1, WCStatus.REM_ACCESS_ERR)
    assert [*map(is_pinned, sources)] == [False, False, True]
    flushed = a.next()
    assert (flushed.wr_id, flushed.status, is_pinned(sources[2])) == (
        2,
        WCStatus.WR_FLUSH_ERR,
        False,
    )


def test_a_reset_releases_what_was_posted(pd, pair):
    _, b = pair
    target = bytearray(8)
    b.qp.post_recv(Recv(MR(pd, target)))
    b.qp.modify(qp_state=QPState.RESET)
    assert not is_pinned(target)


def test_a_send_outlasts_the_closing_of_its_address_handle(pd):
    a, b = make_pair(pd, verbs.QPType.UD)
    b.qp.post_recv(Recv(b.mr))
    with verbs.AH(pd, path_to(pd.context)) as ah:
        a.qp.post_send(Send(a.mr[:8], to=verbs.Destination(ah, b.qp.qp_num, QKEY)))
    watch = weakref.ref(ah)
    del ah
    assert watch() is not None
    assert [a.next().ok, b.next().ok, watch()] == [True, True, None]


@pytest.mark.parametrize("window_type", [1, 2])
def test_a_bound_window_keeps_its_region_and_closes_with_it(pd, pair, window_type):
    a, b = pair
    target, window = bytearray(8), verbs.MW(pd, window_type)
    region = MR(pd, target, EVERYTHING)
    watch = weakref.ref(region)
    (b.qp.bind_mw if window_type == 1 else b.qp.post_send)(
        Bind(window, region, Access.REMOTE_WRITE)
    )
    del region
    b.next().check()
    a.run(Write(b"through!", window.remote))
    watch().close()
    assert (target, window.closed, is_pinned(target)) == (b"through!", True, False)


def test_an_invalidated_window_outlives_its_region(pd, pair):
    _, b = pair
    window = verbs.MW(pd)
    for _ in range(2):
        target = bytearray(8)
        with MR(pd, target, EVERYTHING) as region:
            b.qp.post_send(Bind(window, region, Access.REMOTE_READ, signaled=False))
            b.run(Invalidate(window))
        assert (window.closed, is_pinned(target)) == (False, False)


def test_a_dropped_window_is_held_by_its_request(pd, pair):
    _, b = pair
    b.qp.post_send(Bind(verbs.MW(pd), b.mr, Access.REMOTE_READ))
    assert b.next().ok


def test_closing_returns_at_once_after_events_and_an_exception(context):
    pd, channel = verbs.PD(context), verbs.CompChannel(context)
    srq = verbs.SRQ(pd, 4)
    a, b = make_pair(pd, cqs=(verbs.CQ(context, 4, channel), None), srq=srq)
    srq.post_recv(Recv())
    a.cq.req_notify()
    a.run(Send())
    b.qp.modify(qp_state=QPState.ERR)
    with pytest.raises(LookupError), context:
        raise LookupError(channel.get_event(PATIENCE), context.get_async_event(PATIENCE))
    assert not is_pinned(a.buffer)


def test_a_forked_child_only_forgets():
    output = run_python(
        """
        import os, sys
        import flatverbs as fv
        from flatverbs import verbs
        from verbs_rig import make_pair, open_device

        a, b = make_pair(verbs.PD(open_device()), max_inline_data=8)
        if (child := os.fork()) == 0:
            try:
                a.qp.post_send(verbs.Send())
            except fv.WrongProcess as error:
                print(error)
            a.mr.close()
            a.qp.context.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        a.run(verbs.Write(b"goes on", b.mr.remote))
        print(b.buffer[:7].decode())
    """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert output == "this QP belongs to the parent process; open the device again\ngoes on\n"


@pytest.mark.host
def test_many_requests_and_objects_leave_no_garbage(pd):
    def churn():
        a, b = make_pair(pd)
        for _ in range(50):
            b.qp.post_recv(Recv(b.mr))
            a.qp.post_send(Write(a.mr, b.mr.remote, signaled=False))
            a.run(Send(MR(pd, bytearray(8))))
            b.next().check()

    churn()
    gc.collect()
    before = len(gc.get_objects())
    for _ in range(20):
        churn()
    gc.collect()
    assert len(gc.get_objects()) - before < 20
