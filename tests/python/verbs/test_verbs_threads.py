"""Waits, threads and signals."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pinning import is_pinned
from verbs_rig import PATIENCE, at_line, make_pair, open_device

import flatverbs as fv
from flatverbs import verbs
from flatverbs.verbs import Write

WAITS = {
    "completion": lambda context: verbs.CQ(context, 4).wait,
    "completion event": lambda context: verbs.CompChannel(context).get_event,
    "device event": lambda context: context.get_async_event,
}


@pytest.fixture(params=WAITS)
def wait(request, context):
    return WAITS[request.param](context)


def once_waiting(thread, action):
    """Runs `action` once `thread` is inside a wait, which shows that a wait frees the GIL."""

    def is_waiting():
        frame = sys._current_frames()[thread.ident]
        return frame.f_code.co_name in ("persist", "attempt")

    def watch():
        deadline = time.monotonic() + PATIENCE
        while not is_waiting() and time.monotonic() < deadline:
            time.sleep(0.001)
        action()

    watcher = threading.Thread(target=watch)
    watcher.start()
    return watcher


def test_a_wait_ends_on_time(wait):
    start = time.monotonic()
    with pytest.raises(fv.Timeout, match=r"waited 0\.02 s"):
        wait(0.02)
    assert time.monotonic() - start >= 0.02
    with pytest.raises(fv.InvalidArgument, match="timeout"):
        wait(float("nan"))


def test_ctrl_c_ends_a_wait_even_if_another_thread_gets_the_signal(wait):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    watcher = once_waiting(threading.current_thread(), lambda: signal.raise_signal(signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            wait(PATIENCE)
    finally:
        watcher.join()
        signal.signal(signal.SIGINT, previous)


def test_closing_from_another_thread_ends_a_wait(context, wait):
    watcher = once_waiting(threading.current_thread(), context.close)
    with pytest.raises(fv.Closed):
        wait(PATIENCE)
    watcher.join()


@pytest.mark.parametrize("kind", [verbs.CQ, verbs.ExtendedCQ])
@pytest.mark.parametrize("victim", ["qp", "cq", "mr", "context"])
def test_threads_post_and_poll_while_another_closes(context, kind, victim):
    a, b = make_pair(verbs.PD(context), cqs=(kind(context, 256), None))
    seen, remote, enough = [], b.mr.remote, threading.Event()

    def work(thread):
        with pytest.raises(fv.Closed):  # noqa: PT012
            for count in range(10**9):
                a.qp.post_send(Write(a.mr[:8], remote, signaled=False, wr_id=(thread, -count - 1)))
                a.qp.post_send(Write(a.mr[:8], remote, wr_id=(thread, count)))
                while not (done := a.cq.poll(1)):
                    a.qp.post_send()
                    len(a.mr[:])
                seen.append(done[0].wr_id)
                if len(seen) > 20:
                    enough.set()

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, thread) for thread in range(4)]
        assert enough.wait(PATIENCE)
        {**vars(a), "context": context}[victim].close()
    assert [worker.result() for worker in workers] == [None] * 4
    assert len(set(seen)) == len(seen)
    context.close()
    assert not is_pinned(a.buffer)


@pytest.mark.host
@pytest.mark.parametrize("post", ["post_send", "post_batch"])
def test_closing_between_any_two_lines_of_a_transfer_is_safe(post):
    for count in range(1, 10_000):
        context = open_device()
        pd, channel = verbs.PD(context), verbs.CompChannel(context)
        cq = verbs.ExtendedCQ(context, 8, channel)
        ops = verbs.SendOps.RDMA_WRITE | verbs.SendOps.BIND_MW
        a, b = make_pair(pd, cqs=(cq, None), send_ops=ops, max_send_wr=2, max_recv_wr=1)
        requests = (
            verbs.Bind(verbs.MW(pd), a.mr, verbs.Access.REMOTE_READ),
            Write(a.mr, b.mr.remote),
        )
        cq.req_notify()
        try:
            with at_line(count, context.close) as lines:
                getattr(a.qp, post)(*requests)
                channel.get_event(PATIENCE).wait(PATIENCE)
        except fv.Closed:
            assert len(lines) >= count
        context.close()
        assert not is_pinned(a.buffer), f"after line {lines[count - 1]}"
        if len(lines) < count:
            break
    assert count > 200
