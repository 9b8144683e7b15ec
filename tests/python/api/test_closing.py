"""Posted work is finished at every ordinary end, and its loss is never silent."""

import asyncio
import pickle
import subprocess
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, eventually, stall
from child_python import command
from pinning import is_pinned

import flatverbs as fv
from flatverbs.testing import connected_pair

COUNT = 20
PROGRAM = f"""
import asyncio, atexit, multiprocessing, os, threading, warnings
warnings.simplefilter("ignore")

def post(dev=None):
    conn = (dev or fv.open()).dial("127.0.0.1", int(sys.argv[1]))
    for number in range({COUNT}):
        conn.send(bytes([number]))
    print("posted", flush=True)
    return conn

def in_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
"""
ORDINARY_ENDS = {
    "device block": "with fv.open() as dev: conn = post(dev)\nos._exit(0)",
    "exit in a device block": "with fv.open() as dev: conn = post(dev); sys.exit()",
    "exit in a connection block": "with post(): sys.exit()",
    "exit in an async block": """
        async def main():
            async with fv.open() as dev:
                conn = post(dev)
                sys.exit()
        asyncio.run(main())
    """,
    "global": "conn = post()",
    "local": "post()",
    "child's local": "in_child(post)",
    "child's global": "kept = []; in_child(lambda: kept.append(post()))",
    "child's thread": """
        def late(dev):
            threading.main_thread().join()
            kept.append(post(dev))
        kept = []
        in_child(lambda: threading.Thread(target=late, args=[fv.open()]).start())
    """,
}
CRASHES = {
    "program": "conn = post(); raise KeyError",
    "child": "def main(): conn = post(); raise KeyError\nin_child(main)",
    "child's status": "def main(): conn = post(); sys.exit('KeyError')\nin_child(main)",
}


def run_sender(dev, ending, receive):
    """Runs a program whose peer reads nothing until all is posted. Returns its standard error."""
    with dev.listen("127.0.0.1", recv_depth=1) as listener:
        arguments = command(PROGRAM + textwrap.dedent(ending), listener.port)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(arguments, **pipes) as sender:
            try:
                assert sender.stdout.readline() == "posted\n", sender.stderr.read()
                receive(listener.accept(PATIENCE))
                return sender.communicate(timeout=PATIENCE)[1]
            finally:
                sender.kill()


def receiver_of_all(*, clean):
    def receive(conn):
        assert [conn.recv(PATIENCE).data[0] for _ in range(COUNT)] == list(range(COUNT))
        with pytest.raises(fv.PeerClosed) as caught:
            conn.recv(PATIENCE)
        assert (caught.value.clean, caught.value.rank) == (clean, None)

    return receive


@pytest.mark.processes
@pytest.mark.parametrize(
    "end",
    [pytest.param(e, marks=() if e == "global" else pytest.mark.host) for e in ORDINARY_ENDS],
)
def test_an_ordinary_end_finishes_the_work_and_is_clean(dev, end):
    assert run_sender(dev, ORDINARY_ENDS[end], receiver_of_all(clean=True)) == ""


@pytest.mark.host
@pytest.mark.parametrize("end", CRASHES)
def test_a_process_that_fails_finishes_the_work_but_is_not_clean(dev, end):
    assert run_sender(dev, CRASHES[end], receiver_of_all(clean=False)).endswith("KeyError\n")


@pytest.mark.host
@pytest.mark.parametrize("end", ["global", "local", "child's global"])
@pytest.mark.parametrize("peer", ["stalls", "aborts"])
def test_work_that_is_lost_with_nobody_to_raise_to_is_reported_once(dev, end, peer):
    kept, ending = [], ORDINARY_ENDS[end]
    if peer == "stalls":
        ending = "fv._exit.CLOSE_TIMEOUT = 0.05\n" + ending
    said = run_sender(dev, ending, kept.append if peer == "stalls" else fv.Connection.abort)
    [line] = said.splitlines()
    assert line.startswith("flatverbs: posted work was lost")
    assert "127.0.0.1" in line


@pytest.mark.host
def test_work_that_failed_unnoticed_long_before_the_exit_is_reported():
    source = """
        dev = fv.open()
        left, right = connected_pair(dev)
        operation = left.write(b"x", fv.RemoteRegion(0, 1, 1, "w"))
        while not operation.done():
            pass
    """
    done = subprocess.run(command(source), capture_output=True, text=True, timeout=PATIENCE)
    [line] = done.stderr.splitlines()
    assert line.startswith("flatverbs: posted work was lost at exit: ")
    assert "write" in line


@pytest.mark.host
def test_an_atexit_function_that_runs_after_ours_can_still_send(dev):
    ending = """
        def both():
            fv._exit._on_exit()
            for number in range(20):
                conn.send(bytes([number]))
            print("posted", flush=True)
        conn = fv.open().dial("127.0.0.1", int(sys.argv[1]))
        atexit.unregister(fv._exit._on_exit)
        atexit.register(both)
    """
    assert run_sender(dev, ending, receiver_of_all(clean=True)) == ""


def test_dropping_unfinished_work_warns_and_the_work_goes_on(dev):
    left, right = connected_pair(dev, recv_depth=1)
    resume, buffer = stall(left, right), bytearray(b"last")
    left.send(dev.register(buffer))
    with pytest.warns(ResourceWarning, match="connection was dropped") as warned:
        del left
    assert [warning.filename for warning in warned] == [__file__]
    resume()
    assert right.recv(PATIENCE).data == b"last"
    eventually(lambda: not is_pinned(buffer))


@pytest.mark.needs("ENDPOINTS")
def test_dropping_a_group_with_unfinished_work_warns_and_the_work_goes_on(dev):
    groups = [dev.group(rank, 2, recv_depth=1, private_recvs=True) for rank in range(2)]
    for rank in range(2):
        groups[rank].join(each.address for each in groups)
    for number in range(5):
        groups[1][0].send(b"", imm=number)
    with pytest.warns(ResourceWarning, match="group was dropped"):
        del groups[1]
    assert [groups[0].recv(PATIENCE).imm for _ in range(5)] == list(range(5))
    with pytest.raises(fv.PeerClosed) as caught:
        groups[0].recv(PATIENCE)
    assert (caught.value.clean, caught.value.rank) == (True, 1)


def close_on_a_loop(closing, timeout):
    asyncio.run(closing.close_async(timeout))


@pytest.mark.parametrize("close", [fv.Device.close, close_on_a_loop])
def test_a_device_finishes_the_other_connections_and_then_raises_for_a_stalled_one(dev, close):
    closing = fv.open()
    with dev.listen("127.0.0.1", recv_depth=1) as listener:
        pairs = [(closing.dial("127.0.0.1", listener.port), listener.accept()) for _ in range(2)]
    _, resume = (stall(*pair) for pair in pairs)
    resume()
    with pytest.raises(fv.Timeout, match=r"waited 0\.2 s"):
        close(closing, 0.2)
    assert [closing.closed, pairs[0][0].closed, pairs[1][0].closed] == [True] * 3
    with pytest.raises(fv.PeerClosed) as caught:
        pairs[1][1].recv(PATIENCE)
    assert caught.value.clean is True
    close(closing, 0.2)


def test_a_block_that_raises_aborts_the_device_without_waiting(dev, pair):
    stall(*pair)
    with pytest.raises(KeyError), dev:
        raise KeyError
    assert pair[0].closed


def test_a_look_at_a_failed_operation_does_not_hide_its_loss_from_close(dev, pair):
    region = dev.alloc(8, remote="w")
    forged = fv.RemoteRegion(**region.remote.to_dict() | {"rkey": region.remote.rkey ^ 0x55})
    eventually(pair[0].write(region, forged).done)
    with pytest.raises(fv.RequestFailed):
        pair[0].close()


def test_a_wrong_timeout_closes_nothing(pair):
    with pytest.raises(fv.InvalidArgument):
        pair[0].close(-1)
    assert not pair[0].closed


@pytest.mark.parametrize(("end", "clean"), [("close", True), ("abort", False)])
def test_the_peer_learns_how_this_side_ended_and_can_pickle_that(dialled, end, clean):
    getattr(dialled[0], end)()
    with pytest.raises(fv.PeerClosed) as caught:
        dialled[1].recv(PATIENCE)
    assert pickle.loads(pickle.dumps(caught.value)).clean is clean


@pytest.mark.needs("ENDPOINTS")
def test_a_group_reports_an_aborted_rank_once_and_then_the_end_of_all(dev):
    groups = [dev.group(rank, 3) for rank in range(3)]
    for group in groups:
        group.join(each.address for each in groups)
    for group in groups:
        group.connect_all(PATIENCE)

    def end(receiver):
        with pytest.raises(fv.PeerClosed) as caught:
            receiver.recv(PATIENCE)
        copy = pickle.loads(pickle.dumps(caught.value))
        return copy.rank, copy.clean

    groups[1].abort()
    assert end(groups[0]) == (1, False)
    assert end(groups[0][1]) == (1, False)
    groups[2][0].send(b"still here")
    assert groups[0].recv(PATIENCE).rank == 2
    groups[2].close()
    assert [end(groups[0]), end(groups[0])] == [(2, True)] * 2


@pytest.mark.host
@pytest.mark.parametrize("call", ["close", "drain"])
def test_a_failed_probe_is_no_lost_work(dev, call):
    left, right = connected_pair(dev, keepalive=0.005)
    left.send(b"all my work").wait(PATIENCE)
    right.abort()
    eventually(lambda: left.info.state is fv.ConnectionState.FAILED)
    assert getattr(left, call)(0) is None


@pytest.mark.host
def test_keepalive_is_on_unless_it_is_none(dev):
    pairs = [connected_pair(dev, **options) for options in ({"keepalive": None}, {})]
    for left, right in pairs:
        left.send(b"hello").wait(PATIENCE)
        right.abort()
    with pytest.raises(ConnectionError):
        pairs[1][0].recv(30)
    assert pairs[0][0].info.state is fv.ConnectionState.CONNECTED


def test_close_waits_for_work_that_another_thread_lets_through(dev, pair):
    resume, started = stall(*pair), threading.Event()

    def close():
        started.set()
        pair[0].close(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(close)
        assert started.wait(PATIENCE)
        resume()
    assert (closing.result(), pair[0].closed) == (None, True)
