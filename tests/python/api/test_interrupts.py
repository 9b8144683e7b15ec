"""Ctrl-C is never swallowed, and loses nothing that a call had taken."""

import pytest
from api_support import PATIENCE, eventually, stall
from interrupts import each_interrupt
from pinning import is_pinned

import flatverbs as fv
from flatverbs._lifetime import Claim, claims

pytestmark = pytest.mark.host


@pytest.mark.parametrize("busy", [False, True])
def test_an_interrupt_while_a_region_is_dropped_is_raised_and_unpins_it(dev, pair, busy):
    buffer, regions, resumes = bytearray(8), [], []
    target = dev.alloc(8, "w")

    def register():
        regions.append(dev.register(buffer))
        if busy:
            resumes.append(stall(*pair))
            pair[0].write(regions[0], target.remote)

    for place in each_interrupt(register, regions.clear):
        assert is_pinned(buffer) == busy, place
        while resumes:
            resumes.pop()()
        pair[0].drain(PATIENCE)
        assert not is_pinned(buffer), place


def test_an_interrupt_while_other_objects_are_dropped_is_raised_and_releases_them():
    objects, before = [], set(claims(Claim))

    def make():
        dev = fv.open()
        objects.extend([dev.connection(), dev.listen("127.0.0.1"), dev.group(0, 1)])

    for place in each_interrupt(make, objects.clear):
        assert set(claims(Claim)) <= before, place


def test_an_interrupted_accept_keeps_its_client(dev):
    listener, clients = dev.listen("127.0.0.1"), []

    def dial():
        clients[:] = [dev.dial("127.0.0.1", listener.port)]
        clients[0].send(b"acknowledged").wait(PATIENCE)

    for place in each_interrupt(dial, lambda: clients.append(listener.accept())):
        assert listener.accept(PATIENCE).recv(PATIENCE).data == b"acknowledged", place


def test_an_interrupted_receive_keeps_the_news_that_a_rank_has_died(dev):
    groups = []

    def lose_a_rank():
        groups[:] = [dev.group(rank, 3, recv_depth=4) for rank in range(3)]
        for group in groups:
            group.join(each.address for each in groups)
        groups[0][1].wait_connected(PATIENCE)
        groups[1].abort()
        eventually(lambda: groups[0].info.failed)

    def receive():
        with pytest.raises(fv.PeerClosed):
            groups[0].recv()

    for place in each_interrupt(lose_a_rank, receive):
        with pytest.raises(fv.PeerClosed) as caught:
            groups[0].recv(0)
        assert (caught.value.rank, caught.value.clean) == (1, False), place
