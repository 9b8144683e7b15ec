"""What a group costs at scale, and what one busy or dead rank means for the others."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import flatverbs as fv

PATIENCE = 120


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def devices(many_descriptors, stack):
    """A device for each of 32 ranks, all in this process, with descriptors enough for them all."""
    return [stack.enter_context(fv.open()) for _ in range(32)]


@pytest.fixture
def groups(devices):
    groups = [device.group(rank, len(devices)) for rank, device in enumerate(devices)]
    for group in groups:
        group.join([member.address for member in groups])
    return groups


def test_a_ring_of_32_opens_two_connections_for_each_rank(groups):
    for rank, group in enumerate(groups):
        group[(rank + 1) % 32].send(bytes([rank])).wait(PATIENCE)
    for rank, group in enumerate(groups):
        message = group.recv(timeout=PATIENCE)
        assert (message.rank, message.data) == ((rank - 1) % 32, bytes([(rank - 1) % 32]))
        group[message.rank].wait_connected(PATIENCE)  # a message can overtake the handshake's end
    assert [group.info.connected for group in groups] == [2] * 32


def test_a_full_mesh_of_32_registers_under_8_mib_for_each_rank(devices, groups):
    for group in groups:
        group.connect_all(timeout=PATIENCE)
    assert [group.info.connected for group in groups] == [31] * 32
    assert all(0 < device.info.registered < 8 << 20 for device in devices)


@pytest.fixture
def job(stack):
    """Ranks 0 and 1 as groups in this process, and the process of rank 2, which is busy."""
    groups = [stack.enter_context(fv.open()).group(rank, 3) for rank in range(2)]
    addresses = [group.address for group in groups]
    busy = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("busy_rank.py"), *map(bytes.hex, addresses)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    stack.enter_context(busy)
    stack.callback(busy.kill)
    addresses.append(bytes.fromhex(busy.stdout.readline()))
    for group in groups:
        group.join(addresses)
    return *groups, busy


def test_a_first_use_succeeds_while_the_peer_is_busy_in_other_code(job):
    _, group, busy = job
    group[2].send(b"hello").wait(PATIENCE)
    assert busy.communicate("\n", timeout=PATIENCE)[0] == "1 hello\n"


def test_a_dead_rank_fails_only_its_own_connections_by_name(job):
    connected, unconnected, doomed = job
    connected.connect_all(timeout=PATIENCE)
    doomed.kill()
    doomed.wait()

    with pytest.raises(fv.PeerClosed, match=r"rank 2\b"):
        connected[2].recv(timeout=10)
    with pytest.raises(ConnectionError, match=r"rank 2\b"):
        unconnected[2].send(b"too late").wait(10)
    with pytest.raises(fv.PeerClosed) as caught:
        connected.recv(timeout=10)
    assert (caught.value.rank, caught.value.clean) == (2, False)

    for sender, receiver in (connected, unconnected), (unconnected, connected):
        sender[receiver.rank].send(b"still here")
        message = receiver.recv(timeout=PATIENCE)
        assert (message.rank, message.data) == (sender.rank, b"still here")
        receiver[sender.rank].wait_connected(PATIENCE)
        assert (receiver.info.connected, receiver.info.failed) == (1, 1)
