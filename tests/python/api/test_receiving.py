"""Receiving: the shortcut, into a buffer, several at once, and the spin of an awaited receive."""

import asyncio
import copy
import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from api_support import PATIENCE, eventually, pattern
from interrupts import each_interrupt

import flatverbs as fv
from flatverbs._message import _MISSES_PER_SPIN, Inbox
from flatverbs.testing import connected_pair

LONG = 70_000
"""More than any shortcut takes."""


@pytest.fixture
def wide(dev):
    return connected_pair(dev, recv_depth=8, max_message=LONG)


@pytest.fixture(params=["blocking", "awaiting"])
def call(request):
    """Calls a method, or else its twin on a loop."""

    def call(connection, name, *arguments):
        if request.param == "blocking":
            return getattr(connection, name)(*arguments)
        return asyncio.run(getattr(connection, f"{name}_async")(*arguments))

    return call


def fields(message):
    return message.kind, message.data, message.length, message.imm, message.rank


def send_all(connection, *messages):
    for data in messages:
        connection.send(data)
    connection.drain(PATIENCE)


def arrived(connection, count):
    eventually(lambda: connection.info.messages == count)


@pytest.mark.needs("IMMEDIATES")
@pytest.mark.parametrize("size", [0, 1, 4096, 4097, LONG])
@pytest.mark.parametrize("imm", [None, 0, 2**32 - 1])
def test_the_shortcuts_describe_a_message_as_python_does(dev, wide, size, imm):
    (left, right), data, target = wide, pattern(size), dev.alloc(LONG, remote="w")
    for receive in right.recv, right._inbox.take, lambda timeout: right.recv_many(1, timeout)[0]:
        left.send(data, imm=imm)
        left.write(data, target.remote, imm=7).wait(PATIENCE)
        sent, written = receive(PATIENCE), receive(None)
        assert fields(sent) == fields(copy.copy(sent)) == (fv.MessageKind.SEND, data, size, imm, 0)
        assert fields(written) == (fv.MessageKind.WRITE, b"", size, 7, 0)
        assert (type(sent), type(written.kind)) == (fv.Message, fv.MessageKind)


@pytest.mark.parametrize("timeout", [-1, -0.5, float("nan"), -(2**70), "1"])
def test_a_bad_timeout_is_refused_even_when_a_message_has_come(pair, call, timeout):
    left, right = pair
    send_all(left, b"kept")
    for name, *first in ["recv"], ["recv_into", bytearray(8)], ["recv_many", 8]:
        with pytest.raises((fv.InvalidArgument, TypeError), match="timeout"):
            call(right, name, *first, timeout)
    assert right.recv(PATIENCE).data == b"kept"


def test_each_receive_times_out_and_reports_the_end(dialled, call):
    client, server = dialled
    receives = [["recv"], ["recv_into", bytearray(8)], ["recv_many", 8]]
    for receive in receives:
        with pytest.raises(fv.Timeout, match=r"waited 0\.01 s"):
            call(server, *receive, 0.01)
    send_all(client, b"1", b"2")
    client.close()
    assert [call(server, "recv_many", 1, PATIENCE)[0].data for _ in range(2)] == [b"1", b"2"]
    for receive in receives:
        with pytest.raises(fv.PeerClosed):
            call(server, *receive, PATIENCE)


def test_closing_wakes_each_receive(pair):
    right = pair[1]
    with ThreadPoolExecutor(3) as pool:
        waits = [
            pool.submit(right.recv),
            pool.submit(right.recv_into, bytearray(8)),
            pool.submit(right.recv_many, 8),
        ]
        eventually(lambda: all(wait.running() for wait in waits))
        right.abort()
    assert [type(wait.exception()) for wait in waits] == [fv.Closed] * 3


def test_no_receive_keeps_a_reference(pair):
    (left, right), buffer = pair, bytearray(8)
    watched = [right, right._inbox, buffer, fv.Message, fv.MessageKind.SEND]

    def counts():
        send_all(left, b"1", b"2", b"3")
        right.recv(PATIENCE), right.recv_into(buffer, PATIENCE), right.recv_many(8, PATIENCE)
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    assert counts() == counts()


@pytest.mark.parametrize("kind", ["bytearray", "array", "region"])
def test_recv_into_fills_the_start_of_a_buffer(dev, wide, call, kind):
    (left, right), data = wide, pattern(5000)
    buffer = {
        "bytearray": bytearray(6000),
        "array": np.zeros((3, 500), np.float32),
        "region": dev.alloc(7000)[1000:],
    }[kind]
    left.send(data)
    message = call(right, "recv_into", buffer, PATIENCE)
    assert fields(message) == (fv.MessageKind.SEND, b"", 5000, None, 0)
    assert bytes(buffer) == data + bytes(1000)


@pytest.mark.needs("IMMEDIATES")
def test_a_notification_needs_no_room(dev, pair):
    target = dev.alloc(8, remote="w")
    pair[0].write(b"12345678", target.remote, imm=3)
    assert fields(pair[1].recv_into(bytearray(), PATIENCE)) == (fv.MessageKind.WRITE, b"", 8, 3, 0)


@pytest.mark.parametrize("rescued", [False, True])
def test_a_message_that_does_not_fit_stays_first(pair, call, rescued):
    (left, right), buffer = pair, bytearray(5)
    send_all(left, b"first", b"next")
    if rescued:  # as an interrupt would have left it
        right._inbox.rescued.append(right.recv(PATIENCE))
    with pytest.raises(fv.MessageTooLong, match=r"5 bytes .*not fit in 4"):
        call(right, "recv_into", bytearray(4), PATIENCE)
    assert (call(right, "recv_into", buffer, PATIENCE).length, buffer) == (5, b"first")
    assert right.recv(PATIENCE).data == b"next"


def test_a_buffer_can_grow_while_its_error_is_handled(pair, call):
    (left, right), buffer = pair, bytearray(2)
    with pytest.raises(fv.Timeout) as _timeout:
        call(right, "recv_into", buffer, 0)
    buffer += bytes(2)
    send_all(left, b"first")
    with pytest.raises(fv.MessageTooLong) as _too_long:
        call(right, "recv_into", buffer, PATIENCE)
    buffer += bytes(1)
    assert (call(right, "recv_into", buffer, PATIENCE).length, buffer) == (5, b"first")


def test_recv_into_refuses_what_it_cannot_write(pair, call):
    send_all(pair[0], b"kept")
    for buffer, error in (
        (bytes(8), fv.BadMemory),
        (np.zeros(16)[::2], fv.BadMemory),
        (8, TypeError),
    ):
        with pytest.raises(error):
            call(pair[1], "recv_into", buffer, PATIENCE)
    assert pair[1].recv(PATIENCE).data == b"kept"


def test_a_buffer_cannot_be_resized_under_a_receive(pair):
    buffer = bytearray(8)

    async def main():
        task = asyncio.ensure_future(pair[1].recv_into_async(buffer, PATIENCE))
        while not pair[1]._descriptor.watchers:
            await asyncio.sleep(0)
        with pytest.raises(BufferError):
            buffer.clear()
        pair[0].send(b"12345678")
        await task

    asyncio.run(main())
    assert buffer == b"12345678"
    buffer.clear()


@pytest.mark.parametrize("limit", [4, np.int64(4)])
def test_recv_many_takes_what_has_come_up_to_its_limit(wide, call, limit):
    (left, right), messages = wide, [pattern(size, size) for size in (3, 0, 5000, 1, 2, 9)]
    send_all(left, *messages)
    arrived(right, 6)
    assert [each.data for each in call(right, "recv_many", limit, 0)] == messages[:4]
    assert [each.data for each in call(right, "recv_many", 2**70, 0)] == messages[4:]


def test_recv_many_keeps_long_messages_in_their_order(wide, call):
    (left, right), taken = wide, []
    messages = [pattern(size, seed) for seed, size in enumerate([LONG, 1, LONG, 40_000, 40_000])]
    send_all(left, *messages)
    while len(taken) < len(messages):
        taken += [each.data for each in call(right, "recv_many", 8, PATIENCE)]
    assert taken == messages


def test_recv_many_refuses_a_bad_limit(pair, call):
    send_all(pair[0], b"kept")
    for limit in 0, -1, -(2**70), 1.0, True, None:
        with pytest.raises((fv.InvalidArgument, TypeError), match="limit"):
            call(pair[1], "recv_many", limit, PATIENCE)
    assert pair[1].recv(PATIENCE).data == b"kept"


@pytest.mark.host
def test_threads_share_the_messages(dev):
    (left, right), count = connected_pair(dev, recv_depth=512, max_message=8), 3000

    def by_recv_into():
        right.recv_into(buffer := bytearray(2), PATIENCE)
        return [buffer]

    def serve(receive):
        numbers = []
        while 0 not in numbers:
            numbers += [int.from_bytes(data, "little") for data in receive()]
        ended.release()
        return numbers[:-1]

    ended = threading.Semaphore(0)
    receives = [
        lambda: [right.recv(PATIENCE).data],
        lambda: [each.data for each in right.recv_many(1000, PATIENCE)],
        by_recv_into,
    ]
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(serve, receive) for receive in receives]
        send_all(left, *(number.to_bytes(2, "little") for number in range(1, count)))
        for _ in runs:
            left.send(bytes(2))
            assert ended.acquire(timeout=PATIENCE)
    shares = [run.result() for run in runs]
    assert shares == [sorted(share) for share in shares]
    assert sorted(number for share in shares for number in share) == list(range(1, count))


@pytest.mark.host
@pytest.mark.parametrize("size", [8, LONG])
@pytest.mark.parametrize("rescued", [False, True])
@pytest.mark.parametrize("name", ["recv", "recv_into", "recv_many"])
def test_an_interrupt_loses_no_message_and_a_poller_reports_it(dev, name, rescued, size):
    poller = dev.poller(max_message=LONG, recv_depth=4)
    client = dev.dial(*(listener := poller.listen("127.0.0.1")).address, max_message=LONG)
    member, messages = listener.accept(PATIENCE), [pattern(size), b"second", b"third"]
    first = {"recv": [], "recv_into": [bytearray(LONG)], "recv_many": [8]}[name]

    def send():
        send_all(client, *messages)
        arrived(member, 3)
        if rescued:
            member._inbox._put_back([member.recv(0)])

    for place in each_interrupt(send, lambda: getattr(member, name)(*first, PATIENCE)):
        for data in messages:
            assert poller.wait(PATIENCE) == [(member, fv.Ready.MESSAGE)], place
            assert member.recv(0).data == data, place
    poller.abort()


@pytest.mark.host
def test_no_handler_runs_between_a_receive_and_the_use_of_its_result(pair):
    left, right = pair
    armed, interrupts = False, 0

    def interrupt(_, frame):
        nonlocal armed, interrupts
        # Python 3.10 runs handlers after every call, whatever is called.
        if armed and (sys.version_info >= (3, 11) or frame.f_globals is not globals()):
            armed, interrupts = False, interrupts + 1
            raise KeyboardInterrupt

    gc.collect()  # so that no finalizer of another test's objects takes a signal
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    try:
        while interrupts < 20:
            left.send(b"").wait(PATIENCE)
            try:
                armed = True
                right.recv(0)
                armed = False
            except KeyboardInterrupt:
                right.recv(0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("name", ["recv_into_async", "recv_many_async"])
def test_cancelling_loses_no_message(pair, name, turns):
    left, right = pair

    async def main():
        task = asyncio.ensure_future(getattr(right, name)(4 if "many" in name else bytearray(8)))
        await asyncio.sleep(0)
        send_all(left, b"only one")
        for _ in range(turns):
            await asyncio.sleep(0)
        left.send(b"next")
        return task.cancel(), (await right.recv_async(PATIENCE)).data

    assert asyncio.run(main()) in [(True, b"only one"), (False, b"next")]


@pytest.fixture
def spins(monkeypatch):
    """Lists the receives that may wait in the shortcut."""
    spins, shortcut = [], Inbox.__getitem__

    def noting(inbox, timeout):
        if timeout != 0:
            spins.append(inbox)
        return shortcut(inbox, timeout)

    monkeypatch.setattr(Inbox, "__getitem__", noting, raising=False)
    return spins


@pytest.mark.host
def test_awaits_stop_spinning_for_an_answer_from_their_own_loop(pair, spins):
    (left, right), rounds = pair, 10 * _MISSES_PER_SPIN

    async def main():
        loop = asyncio.get_running_loop()
        for _ in range(rounds):
            loop.call_soon(loop.call_soon, left.send, b"")
            await right.recv_async(PATIENCE)

    asyncio.run(main())
    assert 10 <= len(spins) <= 20


@pytest.mark.host
def test_an_await_does_not_spin_while_another_task_waits(pair, spins):
    async def main():
        waits = [pair[1].recv_async(0.05) for _ in range(5)]
        return await asyncio.gather(*waits, return_exceptions=True)

    assert [type(end) for end in asyncio.run(main())] == [fv.Timeout] * 5
    assert len(spins) == 1
