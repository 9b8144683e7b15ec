"""Messages of any size, as Python passes them. tests/c/level2 has the protocol's own cases."""

import array
import asyncio
import gc
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from api_support import PATIENCE, pattern
from child_python import command, run_python

import flatverbs as fv
from flatverbs.testing import connected_pair

LONG = (2 << 20) + 77


@pytest.fixture
def links(dev):
    with dev.listen("127.0.0.1") as listener:
        return fv.Messenger(dev.dial("127.0.0.1", listener.port)), fv.Messenger(listener.accept())


@pytest.fixture
def aside():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


@pytest.mark.parametrize("length", [0, 1, 4097, LONG])
def test_any_size_arrives_as_a_writable_buffer(links, aside, length):
    a, b = links
    sent = aside(a.send, pattern(length), PATIENCE)
    data = b.recv(PATIENCE)
    sent.result()
    assert bytes(data) == pattern(length)
    assert not data.readonly


def test_a_part_outlives_its_message_and_messenger(dev):
    a, b = map(fv.Messenger, connected_pair(dev))
    a.send_multipart([b"header", b"", np.arange(3.0)])
    header, empty, values = b.recv_multipart(PATIENCE)
    assert (header, empty) == (b"header", b"")
    for link in a, b:
        link.abort()
    del a, b, link, header, empty
    gc.collect()
    assert np.frombuffer(values).tolist() == [0, 1, 2]


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


def test_buffers_regions_and_tensors_go_either_way(dev, links):
    a, b = links
    values = np.arange(6, dtype=np.int32)
    for wrap in (np.asarray, memoryview, OnlyDLPack, dev.register, lambda x: dev.register(x)[:]):
        target = np.zeros((2, 4), np.int32)
        a.send(wrap(values))
        assert b.recv_into(wrap(target), PATIENCE) == 24
        assert target.ravel().tolist() == [0, 1, 2, 3, 4, 5, 0, 0]
    a.send(array.array("H", [1, 2]))
    assert b.recv(PATIENCE).cast("H").tolist() == [1, 2]


def test_mistakes_are_named_and_move_nothing(links):
    a, b = links
    square = np.zeros((2, 2))
    for call, kind, words in [
        (lambda: a.send("text"), TypeError, "encode text"),
        (lambda: a.send(square.T), fv.BadMemory, "transposed"),
        (lambda: a.send(OnlyDLPack(square.T)), fv.BadMemory, "transposed"),
        (lambda: a.send(np.array([None])), fv.BadMemory, "pointers"),
        (lambda: a.send(b"x", timeout=-1), fv.InvalidArgument, "timeout"),
        (lambda: a.send_multipart(b"abc"), TypeError, "list of parts"),
        (lambda: a.send_multipart([b"x", None]), TypeError, "NoneType"),
        (lambda: b.recv_into(b"abc"), fv.BadMemory, "read-only"),
        (lambda: fv.Messenger(None), TypeError, "needs a Connection"),
        (lambda: fv.Messenger(a.connection, max_size=0), fv.InvalidArgument, "max_size"),
        (lambda: fv.Messenger(a.connection), fv.InvalidArgument, "has had one already"),
        (lambda: a.connection.send(b"x"), fv.InvalidArgument, "has a messenger"),
        (lambda: b.connection.recv(0), fv.InvalidArgument, "has a messenger"),
        (lambda: b.connection.recv_many(2, 0), fv.InvalidArgument, "has a messenger"),
    ]:
        with pytest.raises(kind, match=words):
            call()
    a.send_multipart([b"first", b"message"])
    with pytest.raises(fv.MessageTooLong, match="2 parts"):
        b.recv(PATIENCE)
    assert b.recv_multipart(0) == [b"first", b"message"]


def test_a_send_that_is_too_long_points_to_the_messenger(pair):
    with pytest.raises(fv.MessageTooLong, match="Messenger"):
        pair[0].send(bytes(4097))


@pytest.mark.needs("IMMEDIATES")
def test_an_immediate_beside_a_messenger_is_refused(dev, links):
    a, b = links
    region = dev.alloc(64, remote="w")
    for post in (
        lambda: a.connection.write(b"x", region.remote, imm=1),
        lambda: a.connection.write(region, region.remote, imm=1),
        lambda: a.connection.write_many(region, [0], region.remote, [8], 8, imm=1),
    ):
        with pytest.raises(fv.InvalidArgument, match="has a messenger"):
            post()
    a.send(b"it goes on")
    assert b.recv(PATIENCE) == b"it goes on"


def test_an_object_keeps_its_arrays_out_of_the_pickle(links, aside):
    a, b = links
    thing = {
        "rows": np.arange(50_000),
        "columns": np.asfortranarray(np.eye(100)),
        "few": np.ones(2),
    }
    sent = aside(lambda: [a.send_object(thing, PATIENCE) for _ in range(2)])
    assert [len(part) for part in b.recv_multipart(PATIENCE)][1:] == [400_000, 80_000]
    got = b.recv_object(PATIENCE)
    sent.result()
    assert all(np.array_equal(got[key], thing[key]) and got[key].flags.writeable for key in thing)


def test_a_timeout_withdraws_a_send_and_frees_its_buffer(links):
    a, b = links
    data = bytearray(LONG)
    with pytest.raises(fv.Timeout) as raised:
        a.send(data, 0.05)
    data.clear()
    assert "waited 0.05 s" in str(raised.value)
    a.send(b"next", 0)
    assert b.recv(PATIENCE) == b"next"


@pytest.mark.parametrize("by_endpoints", [False, True])
def test_the_peer_reads_all_and_then_a_clean_end(dev, links, by_endpoints):
    a, b = map(fv.Messenger, connected_pair(dev)) if by_endpoints else links
    with a:
        a.send(b"last")
    assert a.closed
    a.close()
    with pytest.raises(fv.Closed):
        a.send(b"late")
    with b:
        assert b.recv(PATIENCE) == b"last"
        with pytest.raises(fv.PeerClosed) as raised:
            b.recv(PATIENCE)
    assert raised.value.clean is True


def test_closing_wakes_a_receiver(links, aside):
    a, _ = links
    waiting = aside(a.recv, PATIENCE)
    a.close()
    with pytest.raises(fv.Closed):
        waiting.result()


def test_a_peer_that_is_no_messenger_is_named(dialled):
    client, server = dialled
    client.send(b"hello")
    with pytest.raises(fv.ProtocolError, match="is no messenger"):
        fv.Messenger(server).recv(PATIENCE)


def test_a_poller_reports_whole_messages_alone(dev, aside):
    def ask(port):
        with fv.Messenger(dev.dial("127.0.0.1", port)) as link:
            for length in LONG, 5, 100_000:
                link.send(pattern(length), PATIENCE)
                assert bytes(link.recv(PATIENCE)) == pattern(length)

    with dev.poller() as poller:
        listener, links, ends = poller.listen("127.0.0.1"), {}, []
        clients = [aside(ask, listener.port) for _ in range(2)]
        while len(ends) < len(clients):
            found = poller.wait(PATIENCE)
            assert found
            for source, ready in found:
                if ready & fv.Ready.CLIENT:
                    conn = source.accept()
                    links[conn] = fv.Messenger(conn)
                elif ready & fv.Ready.MESSAGE:
                    links[source].send(links[source].recv(0), PATIENCE)
                else:
                    with pytest.raises(fv.PeerClosed) as raised:
                        links[source].recv(0)
                    ends.append(raised.value.clean)
                    links.pop(source).close()
    assert [client.result() for client in clients] == [None, None]
    assert ends == [True, True]


def test_tasks_are_served_in_the_order_of_their_calls(links):
    messages = [pattern(length, length) for length in (LONG, 5, 300_000, 0, 70_000, *range(30))]

    async def both_ways(link):
        sends = [link.send_async(message, PATIENCE) for message in messages]
        receives = [link.recv_async(PATIENCE) for _ in messages]
        results = await asyncio.gather(*sends, *receives)
        assert list(map(bytes, results[len(messages) :])) == messages
        await link.send_object_async({"done": True})
        assert await link.recv_object_async(PATIENCE) == {"done": True}
        await link.close_async()

    async def main():
        await asyncio.gather(*map(both_ways, links))

    asyncio.run(main())


@pytest.mark.parametrize("victim", ["send", "recv_into"])
def test_a_task_can_be_cancelled_at_every_turn(links, victim):
    a, b = links
    message = pattern(LONG)

    async def cancel_after(turns):
        data, buffer = bytearray(message), bytearray(LONG)
        send = asyncio.create_task(a.send_async(data, PATIENCE))
        receive = asyncio.create_task(b.recv_into_async(buffer, PATIENCE))
        task, memory = (send, data) if victim == "send" else (receive, buffer)
        for _ in range(turns):
            await asyncio.sleep(0)
        if task.done():
            await asyncio.gather(send, receive)
            return False
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        assert task.cancelled()
        memory[:] = bytes(LONG)
        marker = asyncio.create_task(a.send_async(b"marker"))
        if victim == "recv_into":
            assert bytes(await b.recv_async(PATIENCE)) == message
            assert memory == bytes(LONG)
        if victim == "send" and await receive == len(b"marker"):
            assert buffer.startswith(b"marker")
        else:
            assert victim == "recv_into" or buffer == message
            assert await b.recv_async(PATIENCE) == b"marker"
        await marker
        return True

    async def main():
        turns = 1
        while await cancel_after(turns):
            turns += 1 + turns // 8

    asyncio.run(main())


# ---- Other processes ----

SENDER = """
    import random
    link = fv.Messenger(fv.open().dial("127.0.0.1", int(sys.argv[1])))
    message = random.Random(0).randbytes(int(sys.argv[2]))
    print(flush=True)
    for _ in range(int(sys.argv[3])):
        link.send(message)
    link.close()
"""


@contextmanager
def sender(dev, length, count):
    with (
        dev.listen("127.0.0.1") as listener,
        subprocess.Popen(
            command(SENDER, listener.port, length, count), stdout=subprocess.PIPE
        ) as child,
    ):
        try:
            link = fv.Messenger(listener.accept(PATIENCE))
            child.stdout.readline()
            yield child, link
        finally:
            child.kill()


@pytest.mark.processes
def test_a_killed_sender_tears_no_message(dev):
    with sender(dev, LONG, 10**6) as (child, link):
        buffer, message = bytearray(LONG), pattern(LONG)

        def receive_all():
            while link.recv_into(buffer, PATIENCE):
                assert buffer == message
                buffer[:] = bytes(LONG)
                child.kill()

        with pytest.raises(fv.PeerClosed) as raised:
            receive_all()
    assert raised.value.clean is False


@pytest.mark.host
@pytest.mark.processes
def test_a_stopped_sender_does_not_hold_a_receive(dev):
    with sender(dev, LONG, 1) as (child, link):
        buffer = bytearray(LONG)
        with pytest.raises(fv.MessageTooLong):
            link.recv_into(bytearray(1), PATIENCE)
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        with pytest.raises(fv.Timeout):
            link.recv_into(buffer, 0.05)
        child.send_signal(signal.SIGCONT)
        assert link.recv_into(buffer, PATIENCE) == LONG
        assert buffer == pattern(LONG)
        assert child.wait(PATIENCE) == 0


@pytest.mark.host
def test_interrupts_lose_and_repeat_no_message():
    run_python("""
        import signal, threading

        def interrupt(_, frame):
            while frame and frame.f_code.co_name != "_run":
                frame = frame.f_back
            if frame:
                raise KeyboardInterrupt

        def message(number):
            return number.to_bytes(4, "big") * (100_000 if number % 50 == 0 else 1)

        def send_all():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            for number in range(3000):
                a.send(message(number), 60)

        with fv.open() as dev:
            a, b = map(fv.Messenger, connected_pair(dev))
            (thread := threading.Thread(target=send_all)).start()
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
            number, interrupts, buffer = 0, 0, bytearray(400_000)
            while number < 3000:
                try:
                    got = b.recv(60) if number % 3 else buffer[: b.recv_into(buffer, 60)]
                except KeyboardInterrupt:
                    interrupts += 1
                    continue
                assert bytes(got) == message(number), number
                number += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
            thread.join()
            assert interrupts
    """)


@pytest.mark.host
def test_a_forked_child_is_refused_and_harms_nothing():
    run_python("""
        import os
        with fv.open() as dev:
            a, b = map(fv.Messenger, connected_pair(dev))
            if not (child := os.fork()):
                try:
                    a.send(b"child")
                except fv.WrongProcess:
                    a.close()
                    del a, b
                    os._exit(0)
                os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            a.send(b"parent")
            assert b.recv(60) == b"parent"
    """)


@pytest.mark.guest
@pytest.mark.parametrize("limit", [8 << 20, 1 << 20])
def test_any_size_fits_the_locked_memory_limit(limit):
    source = """
        import os, threading
        message, buffer = os.urandom(9 << 20), bytearray(9 << 20)
        with fv.open() as dev:
            a, b = map(fv.Messenger, connected_pair(dev, recv_depth=32, send_depth=32))
            (thread := threading.Thread(target=a.send, args=[message])).start()
            assert b.recv_into(buffer) == len(message) and buffer == message
            thread.join()
            try:
                dev.register(buffer)
            except fv.OutOfMemory:
                print("limited")
    """
    limited = ["prlimit", f"--memlock={limit}", "setpriv", "--bounding-set=-ipc_lock"]
    said = subprocess.check_output([*limited, *command(source)], text=True, timeout=PATIENCE)
    assert said == "limited\n"
