"""Dropping, closing, collecting, interrupting, forking and exiting."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys

import pytest
from api_support import IN_GUEST, PATIENCE, eventually, pattern, stall
from child_python import run_python
from pinning import is_pinned

import flatverbs as fv
from flatverbs.testing import connected_pair


def test_a_dropped_source_is_still_what_is_sent(dev, pair):
    resume, target = stall(*pair), dev.alloc(5000, remote="w")
    pair[0].write(dev.register(bytearray(pattern(5000))), target.remote)
    gc.collect()
    squatters = [bytearray(b"x" * 5000) for _ in range(50)]
    resume()
    pair[0].drain(PATIENCE)
    assert bytes(target) == pattern(5000) != squatters[0]


@pytest.mark.parametrize("how", ["drop", "timeout", "cancel"])
def test_memory_is_held_until_the_device_is_done_and_no_longer(dev, pair, how):
    resume, buffer, source = stall(*pair), bytearray(8), dev.register(b"12345678", remote="r")
    operation = pair[0].read(dev.register(buffer), source.remote)
    if how == "timeout":
        with pytest.raises(fv.Timeout):
            operation.wait(0.01)
    elif how == "cancel":
        with pytest.raises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(operation, 0.01))
    del operation
    gc.collect()
    assert is_pinned(buffer)
    resume()
    pair[0].send(b"").wait(PATIENCE)
    assert (buffer, is_pinned(buffer)) == (b"12345678", False)


@pytest.mark.parametrize("end", ["abort", "abort the device"])
def test_ending_a_connection_gives_memory_back(dev, end):
    left, right = connected_pair(dev, recv_depth=1)
    stall(left, right)
    buffer = bytearray(1000)
    left.send(dev.register(buffer))
    assert is_pinned(buffer)
    if end == "abort":
        left.abort()
    else:
        dev.abort()
    assert not is_pinned(buffer)


@pytest.mark.parametrize("receive", ["recv", "recv_async"])
def test_regions_dropped_while_busy_go_by_the_receive_that_brings_the_reply(dev, pair, receive):
    left, right = pair
    resume, target = stall(*pair), dev.alloc(8, remote="w")
    buffers = [bytearray(8) for _ in range(20)]
    for buffer in buffers:
        left.write(dev.register(buffer), target.remote)
    left.send(b"that was all")
    assert all(map(is_pinned, buffers))
    resume()
    right.recv(PATIENCE)
    eventually(lambda: left.info.pending_send == 0)
    right.send(b"all here")
    left.recv(PATIENCE) if receive == "recv" else asyncio.run(left.recv_async(PATIENCE))
    assert not any(map(is_pinned, buffers))


@pytest.mark.host
def test_dropping_a_busy_region_costs_the_same_however_many_wait(dev, pair):
    stall(*pair)
    buffer = bytearray(256)

    def calls_of_one_more():
        calls, before = [], sys.getprofile()
        sys.setprofile(lambda *_: calls.append(None))
        try:
            pair[0].send(dev.register(buffer))
            pair[1].drain()
        finally:
            sys.setprofile(before)
        return len(calls)

    gc.collect()
    counts = [calls_of_one_more() for _ in range(500)]
    assert min(counts[-10:]) <= min(counts[1:11])


@pytest.mark.host
def test_the_room_for_a_long_message_is_given_back(dev):
    size = 4 << 20
    left, right = connected_pair(dev, max_message=size, recv_depth=1)
    left.send(dev.alloc(size)).wait(PATIENCE)
    assert right.recv(PATIENCE).length == size
    assert sum(slot.capacity for slot in right._inbox._spare) <= 65536


def test_a_region_in_use_refuses_to_close(dev, pair):
    resume, buffer = stall(*pair), bytearray(1000)
    region = dev.register(buffer)
    operation = pair[0].send(region)
    with pytest.raises(fv.Busy), region:
        pass
    with pytest.raises(KeyError), region:
        raise KeyError
    assert is_pinned(buffer)
    resume()
    operation.wait(PATIENCE)
    region.close()
    region.close()
    assert region.closed
    assert not is_pinned(buffer)
    for misuse in lambda: pair[0].send(region[:4]), lambda: region.memory:
        with pytest.raises(fv.Closed):
            misuse()


@pytest.mark.needs("ENDPOINTS")
def test_closing_the_device_closes_all_that_came_from_it(dev, pair):
    buffer = bytearray(8)
    region, listener, group = dev.register(buffer), dev.listen("127.0.0.1"), dev.group(0, 1)
    everything = dev, region, pair[0], listener, group
    assert not any(each.closed for each in everything)
    dev.close()
    assert all(each.closed and "closed" in repr(each) for each in everything)
    assert not is_pinned(buffer)
    for call in listener.accept, group.recv, pair[0].recv, dev.connection, lambda: dev.alloc(1):
        with pytest.raises(fv.Closed):
            call()


@pytest.mark.needs("ENDPOINTS")
def test_every_object_ends_with_either_kind_of_block(dev):
    async def asynchronous_block(each):
        async with each as entered:
            assert (entered, each.closed) == (each, False)

    def block(each):
        with each as entered:
            assert (entered, each.closed) == (each, False)

    for run in block, lambda each: asyncio.run(asynchronous_block(each)):
        made = dev.alloc(8), dev.connection(), dev.listen("127.0.0.1"), dev.group(0, 1), fv.open()
        for each in made:
            run(each)
            assert each.closed
            each.close()


def test_closing_finishes_the_work_first(dev, dialled):
    client, server = dialled
    target = dev.alloc(1 << 20, remote="w")
    with client:
        client.write(dev.register(pattern(1 << 20)), target.remote)
        client.send(b"last words")
    assert server.recv(PATIENCE).data == b"last words"
    assert bytes(target) == pattern(1 << 20)
    with pytest.raises(fv.PeerClosed):
        server.recv(PATIENCE)


def test_a_close_that_times_out_says_so_and_closes(pair):
    stall(*pair)
    with pytest.raises(fv.Timeout, match="send"):
        pair[0].close(0.01)
    assert pair[0].closed
    pair[0].close()


def busy_objects(buffer):
    """Returns five objects that depend on each other, with a read into `buffer` unfinished."""
    dev = fv.open()
    left, right = connected_pair(dev, recv_depth=1, send_depth=4)
    region = dev.register(buffer, remote="r")
    stall(left, right)
    operation = left.read(region[:500], region.remote[500:])
    return {"dev": dev, "left": left, "right": right, "region": region, "operation": operation}


def end_quietly(each):
    with contextlib.suppress(fv.Error):
        if isinstance(each, fv.Operation):
            each.wait(0)
        else:
            each.close() if isinstance(each, fv.Region) else each.close(0)


@pytest.mark.filterwarnings("ignore:a connection was dropped:ResourceWarning")
@pytest.mark.parametrize("close", [False, True], ids=["drop", "close"])
def test_objects_end_in_any_order(monkeypatch, close):
    monkeypatch.setattr("flatverbs._exit.CLOSE_TIMEOUT", 0)
    orders = list(itertools.permutations(["dev", "left", "right", "region", "operation"]))
    for order in orders[:: 11 if IN_GUEST else 1]:
        buffer = bytearray(1000)
        objects = busy_objects(buffer)
        for name in order:
            if close:
                end_quietly(objects[name])
            del objects[name]
        eventually(lambda buffer=buffer: not is_pinned(buffer))


def test_a_finalizer_in_a_cycle_can_use_and_resurrect_everything():
    survivors, buffer = [], bytearray(1000)

    class Holder:
        def __del__(self):
            survivors.append(self.objects)

    holder = Holder()
    holder.objects, holder.cycle = busy_objects(buffer), holder
    del holder
    gc.collect()
    objects = survivors.pop()
    assert objects["right"].recv(PATIENCE).data == b"stall"
    objects["operation"].wait(PATIENCE)
    objects["cycle"] = objects
    del objects
    gc.collect()
    assert not is_pinned(buffer)


def interrupted_at(step, action):
    """Runs `action`, with KeyboardInterrupt before that bytecode of ours. Says if it was raised."""
    steps, raised = itertools.count(), []

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("flatverbs"):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == step:
            raised.append(True)
            raise KeyboardInterrupt
        return trace

    # Unlike a signal, this can strike the bytecodes that enter and leave an `except` block, and
    # then that block's exception stays "being handled" for good. A generator takes that with it.
    def contained():
        with contextlib.suppress(KeyboardInterrupt):
            action()
        yield

    before, hook, sys.unraisablehook = sys.gettrace(), sys.unraisablehook, lambda _: None
    sys.settrace(trace)
    try:
        next(contained())
    finally:
        sys.settrace(before)
        sys.unraisablehook = hook
    assert sys.exc_info()[1] is None
    return bool(raised)


@pytest.mark.host
def test_an_interrupt_at_any_bytecode_frees_nothing_that_is_in_use(dev, pair):
    left = pair[0]
    source, word = dev.register(b"x" * 8, remote="r"), dev.alloc(8, remote="a")
    readable, counter = source.remote, word.remote
    resume, in_flight = stall(*pair), []

    def post(buffer):
        left.read(dev.register(buffer)[:8], readable)
        left.fetch_add(counter, 1)

    for step in itertools.count():
        buffer, before = bytearray(8), left.info.pending_read
        interrupted = interrupted_at(step, lambda buffer=buffer: post(buffer))
        if left.info.pending_read > before:
            assert is_pinned(buffer), step
            in_flight.append(buffer)
        if not interrupted:
            break
    assert step > 300
    resume()
    left.drain(PATIENCE)
    assert set(map(bytes, in_flight)) == {b"x" * 8}


@pytest.mark.host
@pytest.mark.parametrize(("size", "steps"), [(8, 5), (8192, 50)], ids=["shortcut", "python"])
def test_an_interrupted_receive_keeps_its_message(dev, size, steps):
    left, right = connected_pair(dev, max_message=size)
    lost = []
    for step in itertools.count():
        left.send(bytes(size), imm=step).wait(PATIENCE)
        if not interrupted_at(step, right.recv):
            break
        try:
            assert right.recv(0).imm == step
        except fv.Timeout:
            lost.append(step)
    # Only the two returns are beyond help, or the shortcut's `or` and return. No signal's handler
    # runs at those.
    last = 4 if size == 8 and sys.version_info >= (3, 12) else 2
    assert step > steps
    assert set(lost) <= set(range(step - last, step))


@pytest.mark.host
def test_a_storm_of_signals_loses_no_message(pair):
    left, right = pair
    interrupts, armed = [], []

    def interrupt(_, frame):
        if armed and frame.f_globals["__name__"].startswith("flatverbs"):
            interrupts.append(armed.pop())
            raise KeyboardInterrupt

    gc.collect()  # so that no finalizer of another test's objects takes a signal
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    try:
        for number in range(10_000):
            left.send(b"", imm=number).wait(PATIENCE)
            if number % 2:  # as an earlier interrupt would have left it
                right._inbox.rescued.append(right.recv(0))
            message = None
            while message is None:
                armed.append(None)
                with contextlib.suppress(KeyboardInterrupt):
                    message = right.recv(0)
                armed.clear()
            assert message.imm == number
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert interrupts
    assert sys.exc_info()[1] is None


@pytest.mark.host
def test_fork_waits_for_a_thread_that_is_loading_libibverbs(tmp_path):
    slow_to_load = """
        #include <unistd.h>
        __attribute__((constructor)) static void load(void)
        {
            write(100, "began", 5), usleep(200000), write(100, "ended", 5);
        }
    """
    library = tmp_path / "slow.so"
    build = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(
        build, input=slow_to_load, text=True, check=True, env={"PATH": os.environ["PATH"]}
    )
    source = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        reader, writer = os.pipe()
        os.dup2(writer, 100)
        threading.Thread(target=fv._native.lib.fv_probe_libibverbs).start()
        print(os.read(reader, 5).decode(), flush=True)
        if not os.fork():
            os._exit(0)
        os.set_blocking(reader, False)
        print(os.read(reader, 5).decode())
    """
    assert run_python(source, FLATVERBS_LIBIBVERBS=library) == "began\nended\n"


@pytest.mark.host
def test_a_child_forked_while_other_threads_list_devices_can_open_one():
    source = """
        import os, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def keep_listing():
            while True:
                fv._native.lib.fv_probe_libibverbs()

        for _ in range(2):
            threading.Thread(target=keep_listing, daemon=True).start()
        for _ in range(20):
            if not os.fork():
                signal.alarm(10)
                fv.open().close()
                os._exit(0)
            assert os.wait()[1] == 0
        os._exit(0)
    """
    assert run_python(source) == ""


def test_a_forked_child_leaves_the_parents_objects_alone():
    source = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        dev = fv.open()
        listener = dev.listen("127.0.0.1")
        left, right = dev.dial("127.0.0.1", listener.port), listener.accept()
        source, target = dev.register(bytearray(b"parent")), dev.alloc(6, remote="w")
        for close in False, True:
            if not os.fork():
                try:
                    left.send(b"child")
                except fv.WrongProcess:
                    print("refused")
                if close:
                    for each in left, listener, source, dev:
                        each.close()
                    del right, target
                sys.exit()
            assert os.wait()[1] == 0
        left.write(source, target.remote)
        left.send(b"1").wait(60)
        print(right.recv(60).data.decode(), bytes(target))
    """
    assert run_python(source) == "refused\nrefused\n1 b'parent'\n"


def test_exit_is_silent_with_work_in_flight_and_threads_waiting():
    source = """
        import threading
        dev = fv.open()
        left, right = connected_pair(dev)
        cycle = [dev, left, right, dev.register(bytearray(1 << 20), remote="w"), dev.alloc(1 << 20)]
        cycle.append(cycle)

        def flood(conn=left, source=cycle[4], target=cycle[3].remote):
            while True:
                conn.write(source, target).wait()

        for work in flood, right.recv, dev.listen("127.0.0.1").accept:
            threading.Thread(target=work, daemon=True).start()
        left.write(cycle[4], cycle[3].remote)
        print("leaving")
    """
    assert run_python(source) == "leaving\n"
