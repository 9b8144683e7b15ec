"""Timeouts, signals and threads around the calls that block."""

import gc
import itertools
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from api_support import PATIENCE, eventually, stall
from child_python import run_python

import flatverbs as fv
from flatverbs._waiting import persist
from flatverbs.testing import connected_pair

CALLS = [
    *["recv", "wait", "drain", "close", "post", "accept"],
    *[
        pytest.param(call, marks=pytest.mark.needs("ENDPOINTS"))
        for call in ("dial", "group.recv", "connect_all")
    ],
]


@pytest.fixture(params=CALLS)
def prepare(request, dev):
    """Gives, for a timeout, each call that blocks, arranged so that it never finishes."""

    def stalled(**options):
        left, right = connected_pair(dev, recv_depth=1, **options)
        kept.extend([left, right])
        stall(left, right)
        return left

    def post(timeout):
        left = stalled(backlog=4, post_timeout=timeout)

        def keep_posting():
            while True:
                left.send(b"")

        return keep_posting

    def connect_all(timeout):
        port = mute.getsockname()[1]
        group, absent = dev.group(0, 2), dev.group(1, 2, host="127.0.0.1", port=port)
        group.join([group.address, absent.address])
        absent.close()
        mute.listen()
        return partial(group.connect_all, timeout)

    def dial(timeout):
        mute.listen()
        return partial(dev.dial, *mute.getsockname(), timeout)

    kept = []
    with socket.socket() as mute:
        # Until it listens it only keeps the port, which a listener that names it may use.
        mute.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        mute.bind(("127.0.0.1", 0))
        yield {
            "recv": lambda timeout: partial(stalled().recv, timeout),
            "wait": lambda timeout: partial(stalled().send(b"").wait, timeout),
            "drain": lambda timeout: partial(stalled().drain, timeout),
            "close": lambda timeout: partial(stalled().close, timeout),
            "post": post,
            "accept": lambda timeout: partial(dev.listen("127.0.0.1").accept, timeout),
            "dial": dial,
            "group.recv": lambda timeout: partial(dev.group(0, 1).recv, timeout),
            "connect_all": connect_all,
        }[request.param]
        dev.abort()


def test_a_timeout_ends_the_call_and_not_early(prepare):
    block = prepare(0.12)
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="waited") as caught:
        block()
    assert isinstance(caught.value, fv.Timeout)
    assert 0.11 <= time.monotonic() - start < 5


def test_ctrl_c_on_another_thread_ends_the_call(prepare):
    def is_waiting():
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        return any(frame.f_code is persist.__code__ for frame, _ in stack)

    def interrupt():
        # This thread takes the signal, so nothing wakes the sleeper. It also needs the GIL.
        try:
            eventually(lambda: ended.is_set() or is_waiting())
        finally:  # a call that waits somewhere else must end too
            ended.wait(0.02)  # it may be anywhere in its wait, but is best caught asleep
            sent = time.monotonic()
            if not ended.is_set():
                signal.raise_signal(signal.SIGINT)
        return sent

    ended = threading.Event()
    block = prepare(None)
    gc.collect()  # so that no finalizer of another test's objects takes the signal
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(interrupt)
            try:
                with pytest.raises(KeyboardInterrupt):
                    block()
            finally:
                ended.set()
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - sent.result() < 5


@pytest.mark.host
def test_a_timeout_or_ctrl_c_ends_a_dial_whose_name_server_is_silent(tmp_path):
    resolver = tmp_path / "silent.so"
    never = "int pause(void); int getaddrinfo(void) { for (;;) pause(); }"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", resolver], input=never, text=True, check=True
    )
    source = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        dev = fv.open()
        try:
            dev.dial("localhost", 1, timeout=0.05)
        except fv.Timeout as error:
            print(error)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            dev.dial("localhost", 1, timeout=None)
        except KeyboardInterrupt:
            dev.close()
            print("interrupted")
    """
    expected = "cannot resolve 'localhost': no answer in 0.05 s\ninterrupted\n"
    assert run_python(source, LD_PRELOAD=resolver) == expected


def test_a_signal_whose_handler_returns_does_not_end_a_wait(pair):
    left, right = pair
    ticks = itertools.count(1)

    def tick(*_):
        if next(ticks) == 5:  # in one step, since the next signal may interrupt this handler
            left.send(b"after five signals")

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        assert right.recv(PATIENCE).data == b"after five signals"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.needs("ATOMICS")
@pytest.mark.parametrize("end", ["close", "abort", "device"])
def test_four_threads_post_and_wait_while_a_fifth_closes(dev, pair, end):
    left, word = pair[0], dev.alloc(8, remote="a")
    counter, results = word.remote, []

    def count():
        while True:
            results.append(left.fetch_add(counter, 1).wait(PATIENCE))

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(count) for _ in range(4)]
        eventually(lambda: len(results) > 200 or any(worker.done() for worker in workers))
        {"close": left.close, "abort": left.abort, "device": dev.close}[end]()
    assert [type(worker.exception()) for worker in workers] == [fv.Closed] * 4
    assert len(set(results)) == len(results) <= word.memory.cast("Q")[0]


def test_threads_that_share_a_connection_get_each_message_once(pair):
    left, right = pair
    with ThreadPoolExecutor(4) as pool:
        messages = [pool.submit(right.recv, PATIENCE) for _ in range(200)]
        for number in range(200):
            left.send(bytes([number]))
    assert sorted(each.result().data[0] for each in messages) == list(range(200))


@pytest.mark.needs("ENDPOINTS")
def test_closing_wakes_those_who_wait(dev, pair):
    listener, group = dev.listen("127.0.0.1"), dev.group(0, 1)
    with ThreadPoolExecutor(3) as pool:
        waits = [
            pool.submit(call, PATIENCE) for call in (listener.accept, group.recv, pair[0].recv)
        ]
        eventually(lambda: all(wait.running() for wait in waits))
        for each in listener, group, pair[0]:
            each.close()
    assert [type(wait.exception()) for wait in waits] == [fv.Closed] * 3
