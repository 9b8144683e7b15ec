"""Ctrl-C is never swallowed, and loses nothing that a call had taken."""

import pytest
from api_support import descriptors
from interrupts import each_interrupt
from pinning import is_pinned
from verbs_rig import PATIENCE, make_pair, open_device

from flatverbs import verbs
from flatverbs.verbs import MR, QPState, Recv, Write

pytestmark = pytest.mark.host


@pytest.mark.parametrize("kind", [verbs.CQ, verbs.ExtendedCQ])
@pytest.mark.parametrize("take", [verbs.CQ.poll, verbs.CQ.wait])
def test_an_interrupted_poll_keeps_its_completions(pd, kind, take):
    a, b = make_pair(pd, cqs=(kind(pd.context, 256), None))
    source = bytearray(8)

    def post():
        region = MR(pd, source)
        a.qp.post_send(
            *(Write(region, b.mr.remote, wr_id=n, signaled=n != 0) for n in range(3)),
        )

    for place in each_interrupt(post, lambda: take(a.cq)):
        assert [a.next().wr_id, a.next().wr_id, a.cq.poll()] == [1, 2, []], place
        assert not is_pinned(source), place


def test_an_interrupted_wait_keeps_its_completion_event(pd):
    channel = verbs.CompChannel(pd.context)
    a, b = make_pair(pd, cqs=(verbs.CQ(pd.context, 4, channel), None))

    def notify():
        a.cq.req_notify()
        a.run(Write(a.mr[:1], b.mr.remote))

    for place in each_interrupt(notify, channel.get_event):
        assert channel.get_event(PATIENCE) is a.cq, place
    a.cq.close()  # which waits until every event is acknowledged


def test_an_interrupted_wait_keeps_its_asynchronous_event(pd):
    srq, cq, qps = verbs.SRQ(pd, 4), verbs.CQ(pd.context, 4), []

    def fail():
        qps[:] = [verbs.QP(pd, cq, srq=srq)]
        qps[0].to_init()
        qps[0].modify(qp_state=QPState.ERR)

    for place in each_interrupt(fail, pd.context.get_async_event):
        assert pd.context.get_async_event(PATIENCE).source is qps[0], place


def test_an_interrupt_while_objects_are_dropped_is_raised_and_leaks_nothing():
    buffer, objects = bytearray(8), []

    def make():
        context = open_device()
        pd = verbs.PD(context)
        cq = verbs.CQ(context, 4, verbs.CompChannel(context))
        qp = verbs.QP(pd, cq)
        qp.to_init()
        qp.post_recv(Recv(MR(pd, buffer)))
        objects.extend([qp, verbs.QP(pd, cq, srq=verbs.SRQ(pd, 1))])

    make()
    objects.clear()
    before = descriptors()
    for place in each_interrupt(make, objects.clear):
        assert not is_pinned(buffer), place
        assert descriptors() == before, place
