"""A process of release 1.0 and one of today's talk to each other.

They meet on Soft-RoCE, because soft0 promises nothing between releases.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import either_release
import pytest
from api_support import eventually
from either_release import HOST, PATIENCE, Store

import flatverbs as fv

pytestmark = pytest.mark.guest

HOSTS = {"tcp": HOST, "rdma_cm": "192.0.2.1"}


class OldProcess:
    def __init__(self, release):
        self.process = subprocess.Popen(
            [sys.executable, either_release.__file__],
            env=os.environ | {"PYTHONPATH": str(release.parent), "LD_LIBRARY_PATH": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.unanswered = 0
        assert self.read() == str(release)

    def start(self, *command):
        print(*command, sep="\t", file=self.process.stdin, flush=True)
        self.unanswered += 1

    def read(self):
        return self.process.stdout.readline().rstrip("\n")

    def finish(self):
        while self.unanswered:
            assert self.read() == "done"
            self.unanswered -= 1

    def run(self, *command):
        self.start(*command)
        self.finish()

    def stop(self):
        with self.process:
            self.process.kill()


@pytest.fixture(scope="module")
def running():
    """Python starts slowly in the guest, so a process serves until a test leaves it in disorder."""
    processes = []
    yield processes
    for process in processes:
        process.stop()


@pytest.fixture
def old(running, release):
    if not running or running[-1].unanswered:
        running.append(OldProcess(release))
    return running[-1]


@pytest.fixture(params=["old", "new"], ids="{} closes".format)
def closer(request):
    return request.param


def move_data(old, device, conn):
    old.start("move_data")
    either_release.move_data(device, conn, "new", "old")
    old.finish()


def close_in_order(old, closer, conn, whole, notices=True):
    """The other side gets every message, and then, if it `notices`, the end."""
    if closer == "old":
        old.start("send_and_close")
        either_release.receive_last_messages(whole)
        old.finish()
        if notices:
            with pytest.raises(fv.PeerClosed) as end:
                conn.recv(PATIENCE)
            assert end.value.clean is None
        whole.close()
    else:
        old.start("receive")
        either_release.send_last_messages(conn)
        whole.close()
        if notices:
            old.start("expect_the_end")
        old.run("close")


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("setup", HOSTS)
def test_dialling_an_old_listener(old, device, setup, closer):
    old.start("listen", HOSTS[setup], setup)
    conn = device.dial(HOSTS[setup], int(old.read()), setup=setup, timeout=PATIENCE)
    move_data(old, device, conn)
    close_in_order(old, closer, conn, conn)


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("setup", HOSTS)
def test_accepting_an_old_client(old, device, setup, closer):
    listener = device.listen(HOSTS[setup], 0, setup=setup)
    old.start("dial", HOSTS[setup], setup, listener.port)
    conn = listener.accept(PATIENCE)
    move_data(old, device, conn)
    close_in_order(old, closer, conn, conn)


@pytest.mark.parametrize("client", ["old", "new"])
def test_an_old_peer_by_rdma_cm_needs_no_feature(old, device, client):
    """On iWARP it sends no trailer, and ignores ours."""
    host = HOSTS["rdma_cm"]
    if client == "old":
        listener = device.listen(host, 0, setup="rdma_cm")
        old.start("dial", host, "rdma_cm", listener.port)
        old.start("ask_plainly")
        either_release.answer_plainly(device, conn := listener.accept(PATIENCE))
    else:
        old.start("listen", host, "rdma_cm")
        conn = device.dial(host, int(old.read()), setup="rdma_cm", timeout=PATIENCE)
        old.start("answer_plainly")
        either_release.ask_plainly(device, conn)
    old.run("close")
    with pytest.raises(fv.PeerClosed) as end:
        conn.recv(PATIENCE)
    assert end.value.clean is None


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("setup", HOSTS)
def test_an_old_client_of_a_poller(old, device, setup, closer):
    poller = device.poller(setup=setup)
    listener = poller.listen(HOSTS[setup])
    old.start("dial", HOSTS[setup], setup, listener.port)
    assert poller.wait(PATIENCE) == [(listener, fv.Ready.CLIENT)]
    conn = listener.accept(0)
    move_data(old, device, conn)
    close_in_order(old, closer, conn, conn)


def connect(old, conn):
    old.start("connect", conn.endpoint.to_bytes().hex())
    conn.connect(fv.Endpoint.from_bytes(bytes.fromhex(old.read())))
    return conn


@pytest.mark.needs("ENDPOINTS")
def test_exchanging_endpoints(old, device, closer):
    conn = connect(old, device.connection())
    move_data(old, device, conn)
    close_in_order(old, closer, conn, conn, notices=False)


@pytest.mark.needs("ENDPOINTS")
def test_an_old_peer_answers_probes_unawares_until_it_has_gone(old, device):
    conn = connect(old, device.connection(keepalive=0.01, ack_timeout=14))
    move_data(old, device, conn)
    with pytest.raises(fv.Timeout):
        conn.recv(0.2)
    close_in_order(old, "old", conn, conn)


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_group_joined_through_a_store(old, device, tmp_path, rank, closer):
    old.start("join", 1 - rank, 2, rank, tmp_path)
    group = device.group(rank, 2, host=HOST)
    group.join_store(Store(tmp_path), timeout=PATIENCE)
    move_data(old, device, group[1 - rank])
    close_in_order(old, closer, group[1 - rank], group)


@pytest.mark.needs("ENDPOINTS")
def test_an_old_rank_s_orderly_end_is_not_taken_for_a_death(old, device, tmp_path):
    old.start("join", 2, 3, 0, tmp_path)
    first, second = groups = [device.group(rank, 3, host=HOST) for rank in range(2)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda group: group.join_store(Store(tmp_path), timeout=PATIENCE), groups))
    old.run("send_and_close")
    either_release.receive_last_messages(first)
    eventually(lambda: not first.info.connected)
    with pytest.raises(fv.Timeout):
        first.recv(0)
    second[0].send(b"still here")
    assert first.recv(PATIENCE).data == b"still here"
