"""The path to a peer: ARP that times out, a port that changes, and a peer that is silent."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cards_support import LINK, PATIENCE, eventually, finish, joined

import flatverbs as fv
from flatverbs.testing import connected_pair

HOST = "127.0.0.1"
FOR_EVER = 1 << 30
MTU_512 = 2  # as an enum ibv_mtu


def by_endpoints(dev):
    near, far = connected_pair(dev)
    near.wait_connected(PATIENCE)
    far.wait_connected(PATIENCE)
    return near, far


def by_dialling(dev):
    with dev.listen(HOST) as listener:
        return dev.dial(HOST, listener.port, PATIENCE), listener.accept(PATIENCE)


def in_a_group(dev):
    ranks = joined(dev, 2)
    for group in ranks:
        group.connect_all(PATIENCE)
    return ranks[0][1], ranks[1][0]


@pytest.fixture(params=[by_endpoints, by_dialling, in_a_group])
def connect(request):
    return request.param


@pytest.mark.on("roce")
class TestArp:
    @pytest.mark.parametrize("timeouts", [1, 20])
    def test_timeouts_are_outlasted(self, dev, rig, connect, timeouts):
        rig.arp_ms.value, rig.arp_timeouts.value = 0, timeouts
        near, _far = connect(dev)
        finish(near, near.send(b"hello"))
        assert rig.arp_timeouts.value == 0

    def test_other_work_goes_on_meanwhile(self, dev, rig, connect):
        rig.arp_ms.value, rig.arp_timeouts.value = 1000 * PATIENCE, 1
        with ThreadPoolExecutor(1) as pool:
            held = pool.submit(connect, dev)
            try:
                eventually(lambda: rig.arp_waiters.value)
                dev.alloc(4096).close()
                for other in by_endpoints, by_dialling, in_a_group:
                    near, _far = pair = other(dev)
                    finish(near, near.send(b"hello"))
                    for each in pair:
                        each.abort()
                assert rig.arp_waiters.value == 1
            finally:
                rig.arp_ms.value = 0
        near, _far = held.result()
        finish(near, near.send(b"hello"))

    def test_an_address_that_never_resolves_is_unreachable(self, dev, rig, connect):
        rig.arp_ms.value, rig.arp_timeouts.value = 0, FOR_EVER
        with pytest.raises(ConnectionError, match="ARP") as caught:
            connect(dev)
        assert not isinstance(caught.value, fv.Timeout)

    def test_a_wait_that_ends_between_the_tries_names_arp(self, dev, rig):
        near, far = dev.connection(), dev.connection()
        rig.arp_ms.value, rig.arp_timeouts.value = 300, FOR_EVER
        try:
            near.connect(far.endpoint)
            with pytest.raises(fv.Timeout, match="ARP"):
                near.wait_connected(0)
        finally:
            rig.arp_ms.value = 0

    def test_the_callers_timeout_holds(self, dev, rig):
        rig.arp_ms.value, rig.arp_timeouts.value = 1000 * PATIENCE, FOR_EVER
        listener = dev.listen(HOST)
        try:
            with pytest.raises(fv.Timeout):
                dev.dial(HOST, listener.port, 0.1)
        finally:
            rig.arp_ms.value = 0


def test_a_new_connection_offers_the_ports_present_values(dev, rig, connect):
    rig.lid.value, rig.mtu.value = 21, MTU_512
    near, far = connect(dev)
    assert dev.info.mtu == near.info.mtu == far.info.remote.mtu == 512
    assert LINK != "ib" or dev.info.lid == far.info.remote.lid == 21


def test_a_listener_follows_a_port_that_changes_under_it(dev, rig):
    with dev.listen(HOST) as listener:
        rig.lid.value, rig.mtu.value = 21, MTU_512
        server = dev.dial(HOST, listener.port, PATIENCE).info.remote
    assert server.mtu == 512
    assert LINK != "ib" or server.lid == 21


@pytest.mark.on("mlx5")
def test_a_silent_peer_is_described_in_the_terms_of_the_link(dev):
    near, far = connected_pair(dev, ack_timeout=8)
    far.abort()
    with pytest.raises(fv.RequestFailed, match="does not answer") as caught:
        near.send(b"anyone?").wait(PATIENCE)
    ib, roce = ("LID 1", "partition 0xffff"), ("GID ::ffff:127.0.0.1", "MTU of 1024")
    found = [words in str(caught.value) for words in ib + roce]
    assert found == [LINK == "ib"] * 2 + [LINK == "roce"] * 2, caught.value
