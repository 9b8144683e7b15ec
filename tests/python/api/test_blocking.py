"""Timeouts, signals and threads around the calls that block."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, eventually, stall
from child_python import run_python

import flatverbs as fv
from flatverbs.testing import connected_pair

CALLS = ["recv", "wait", "drain", "close", "post", "accept", "dial", "group.recv", "connect_all"]


@pytest.fixture(params=CALLS)
def block(request, dev):
    """Each call that blocks, as a function of its timeout, arranged so that it never finishes."""

    def stalled(**options):
        left, right = connected_pair(dev, recv_depth=1, **options)
        kept.append(right)
        stall(left, right)
        return left

    def post(timeout):
        left = stalled(backlog=4, post_timeout=timeout)
        while True:
            left.send(b"")

    def connect_all(timeout):
        group, absent = dev.group(0, 2), dev.group(1, 2, host="127.0.0.1", port=port)
        group.join([group.address, absent.address])
        absent.close()
        with socket.create_server(("127.0.0.1", port)):
            group.connect_all(timeout)

    kept = []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with socket.create_server(("127.0.0.1", 0)) as mute:
        yield {
            "recv": lambda timeout: stalled().recv(timeout),
            "wait": lambda timeout: stalled().send(b"").wait(timeout),
            "drain": lambda timeout: stalled().drain(timeout),
            "close": lambda timeout: stalled().close(timeout),
            "post": post,
            "accept": lambda timeout: dev.listen("127.0.0.1").accept(timeout),
            "dial": lambda timeout: dev.dial(*mute.getsockname(), timeout),
            "group.recv": lambda timeout: dev.group(0, 1).recv(timeout),
            "connect_all": connect_all,
        }[request.param]


def test_a_timeout_ends_the_call_and_not_early(block):
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="waited") as caught:
        block(0.12)
    assert isinstance(caught.value, fv.Timeout)
    assert 0.11 <= time.monotonic() - start < 5


def test_ctrl_c_on_another_thread_ends_the_call(block):
    # The timer's thread takes the signal, so nothing wakes the sleeper. It also needs the GIL.
    timer = threading.Timer(0.15, signal.raise_signal, [signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            block(None)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < 5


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
    ticks = []

    def tick(*_):
        ticks.append(None)
        if len(ticks) == 5:
            left.send(b"after five signals")

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        assert right.recv(PATIENCE).data == b"after five signals"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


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
            left.send(b"%d" % number, imm=number)
    received = sorted((each.result().imm, each.result().data) for each in messages)
    assert received == [(number, b"%d" % number) for number in range(200)]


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
