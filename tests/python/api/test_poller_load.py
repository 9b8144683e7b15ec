"""One thread serves thousands of clients, and clients that misbehave harm no other."""

import mmap
import os
import signal
import subprocess
import sys
import zlib
from contextlib import contextmanager, suppress

import pytest
import soak_clients
from api_support import IN_GUEST, PATIENCE, descriptors, eventually
from child_python import PYTHONPATH, command

import flatverbs as fv

SEED = 1
ROUNDS = 1 if IN_GUEST else 4
MOST_TURNS = 512 // 32 + 2
"""From arrival to answer. A turn takes 32 completions, and all 512 buffers may be ahead."""


@contextmanager
def running(arguments):
    """Runs a program, and ends whatever is left of it and its children."""
    env = os.environ | {"PYTHONPATH": PYTHONPATH}
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, env=env, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Echo:
    """A server that fails if it would wait for a client, or meets any error but `PeerClosed`."""

    def __init__(self, poller, turn):
        self.poller, self.turn = poller, turn
        self.expected, self.accepted_in, self.served_in = {}, {}, {}
        self.delays, self.ends = [], []

    def take_turn(self):
        self.turn[0] += 1
        for source, ready in self.poller.wait(0.05):
            if ready & fv.Ready.CLIENT:
                member = source.accept(0)
                self.expected[member], self.accepted_in[member] = 0, self.turn[0]
            else:
                try:
                    source.send(self.checked(source, source.recv(0).data))
                except fv.PeerClosed as end:
                    source.close(0)
                    self.ends.append(end.clean)
                    del self.expected[source], self.accepted_in[source]
                    self.served_in.pop(source, None)

    def checked(self, member, data):
        checksum, number, arrived_in = soak_clients.HEADER.unpack_from(data)
        assert zlib.crc32(data[soak_clients.HEADER.size :]) == checksum
        assert number == self.expected[member]
        if arrived_in:
            self.delays.append(self.served_in[member] - max(arrived_in, self.accepted_in[member]))
        self.expected[member], self.served_in[member] = number + 1, self.turn[0]
        return data


@pytest.mark.processes
@pytest.mark.parametrize(
    "private_recvs", [False, pytest.param(True, marks=pytest.mark.host)], ids=["shared", "private"]
)
def test_a_soak_with_clients_that_misbehave(dev, tmp_path, private_recvs):
    turn_file = tmp_path / "turn"
    turn_file.write_bytes(bytes(8))
    with turn_file.open("r+b") as file:
        turn = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
    poller = dev.poller(private_recvs=private_recvs, backlog=32, post_timeout=0)
    listener, server = poller.listen("127.0.0.1"), Echo(poller, turn)
    client, witness = dev.dial(*listener.address), listener.accept(PATIENCE)
    witness.send(bytes(4096)).wait(PATIENCE)
    client.recv(PATIENCE)
    poller.wait(0.2)  # the device keeps the descriptor of its first sleep

    def buffers():
        return dev.info.registered, witness.info.pending_receive

    buffers_before, descriptors_before = buffers(), descriptors()
    arguments = soak_clients.__file__, listener.port, turn_file, SEED, ROUNDS
    with running([sys.executable, *map(str, arguments)]) as clients:
        while clients.poll() is None:
            server.take_turn()
    assert clients.returncode == 0
    eventually(lambda: server.take_turn() or not server.expected)

    polite = ROUNDS * 2 * soak_clients.POLITE_CLIENTS
    assert len(server.delays) == polite * (soak_clients.REQUESTS - 1)
    assert max(server.delays) <= MOST_TURNS
    assert len(server.ends) == polite + ROUNDS * 4
    assert server.ends.count(True) >= polite
    assert server.ends.count(False) >= ROUNDS * 3
    eventually(lambda: buffers() == buffers_before)
    eventually(lambda: descriptors() <= descriptors_before)


@pytest.mark.host
@pytest.mark.usefixtures("many_descriptors")
def test_2000_clients_fit_in_8_mib_and_two_descriptors_each(dev):
    count = 2000
    source = """
        poller = fv.open().poller()
        clients = [poller.dial("127.0.0.1", int(sys.argv[1])) for _ in range(int(sys.argv[2]))]
        for number, client in enumerate(clients):
            client.send(b"%4096d" % number)
        for number, client in enumerate(clients):
            assert client.recv(60).data == b"%4096d" % number
        sys.stdin.read()
    """
    poller, answered, most_registered = dev.poller(), set(), 0
    listener, before = poller.listen("127.0.0.1"), descriptors()
    with running(command(source, listener.port, count)) as clients:
        while len(answered) < count:
            assert clients.poll() is None
            for member, ready in poller.wait(1):
                if ready & fv.Ready.CLIENT:
                    listener.accept(0)
                else:
                    member.send(member.recv(0).data)
                    answered.add(member)
            most_registered = max(most_registered, dev.info.registered)
        assert most_registered <= 8 << 20
        assert descriptors() - before <= 2 * count + 16
        for member in answered:
            member.drain(PATIENCE)
        clients.communicate(timeout=PATIENCE)
    assert clients.returncode == 0
