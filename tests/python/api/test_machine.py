"""Registers, posts, waits, cancels, drops, collects and closes, in any order.

Under AddressSanitizer it also shows that nothing touches freed memory.
"""

import asyncio
import gc
import re
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from api_support import IN_GUEST, PATIENCE, pattern, stall
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import flatverbs as fv
from flatverbs._lifetime import Claim, claims
from flatverbs.testing import connected_pair

SIZE = 1024
picks = st.integers(0, 7)
spans = st.tuples(st.integers(0, SIZE), st.integers(0, SIZE)).map(sorted)


class Buffer(bytearray):
    """Can be weakly referred to."""


@dataclass
class Local:
    """A region with the bytes that it will hold once all posted work has finished."""

    region: fv.Region
    model: bytearray


def pick(items, number):
    return items[number % len(items)]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.buffers, self.claims_of_others = [], set(claims(Claim))
        self.open()

    @initialize(stalled=st.booleans())
    def start(self, stalled):
        self.register(allocated=False)
        if stalled:
            self.stall_or_resume()

    def open(self):
        self.dev = fv.open()
        self.has_atomics = fv.Features.ATOMICS in self.dev.info.features
        self.far = self.dev.alloc(SIZE + 8, remote="rwa" if self.has_atomics else "rw")
        self.far_model, self.count = bytearray(SIZE), 0
        self.locals, self.operations = [], []
        self.connect()

    def connect(self):
        self.left, self.right = connected_pair(self.dev, recv_depth=1, send_depth=4)
        self.resume = None

    @rule(allocated=st.booleans())
    def register(self, allocated):
        data = pattern(SIZE, len(self.buffers))
        if allocated:
            region = self.dev.alloc(SIZE)
            region.memory[:] = data
        else:
            buffer = Buffer(data)
            self.buffers.append(weakref.ref(buffer))
            region = self.dev.register(buffer)
        self.locals.append(Local(region, bytearray(data)))

    @precondition(lambda self: self.locals)
    @rule(which=picks, span=spans, verb=st.sampled_from(["write", "read"]), batch=st.booleans())
    def transfer(self, which, span, verb, batch):
        local, (start, stop), peer = pick(self.locals, which), span, self.far.remote
        if batch:
            post = getattr(self.left, f"{verb}_many")
            operation = post(local.region, [start], peer, [SIZE - stop], stop - start)
        else:
            operation = getattr(self.left, verb)(local.region[start:stop], peer[SIZE - stop :])
        here, there = slice(start, stop), slice(SIZE - stop, SIZE - start)
        if verb == "write":
            self.far_model[there] = local.model[here]
        else:
            local.model[here] = self.far_model[there]
        self.operations.append((operation, None))

    @rule(span=spans, verb=st.sampled_from(["write", "read"]), allocated=st.booleans())
    def transfer_and_forget(self, span, verb, allocated):
        self.register(allocated)
        self.transfer(-1, span, verb, batch=False)
        del self.locals[-1], self.operations[-1]

    @precondition(lambda self: self.has_atomics)
    @rule()
    def add(self):
        self.operations.append((self.left.fetch_add(self.far.remote[SIZE:], 1), self.count))
        self.count += 1

    @rule()
    def stall_or_resume(self):
        self.resume = self.resume() if self.resume else stall(self.left, self.right)

    @precondition(lambda self: self.operations)
    @rule(which=picks)
    def wait(self, which):
        operation, expected = pick(self.operations, which)
        if operation.done() or not self.resume:
            assert operation.wait(PATIENCE) == expected

    @precondition(lambda self: self.operations)
    @rule(which=picks)
    def cancel(self, which):
        task = asyncio.ensure_future(pick(self.operations, which)[0], loop=self.loop)
        self.loop.call_soon(task.cancel)
        with suppress(asyncio.CancelledError):
            self.loop.run_until_complete(task)

    @rule(what=st.sampled_from(["locals", "operations"]), which=picks, in_cycle=st.booleans())
    def drop(self, what, which, in_cycle):
        if items := getattr(self, what):
            garbage = [items.pop(which % len(items))]
            if in_cycle:
                garbage.append(garbage)

    @rule()
    def collect(self):
        gc.collect(1)

    @precondition(lambda self: self.locals)
    @rule(which=picks)
    def close_region(self, which):
        local = pick(self.locals, which)
        view = local.region.memory
        with suppress(fv.Busy):
            local.region.close()
            assert view == local.model
        # A busy one is dropped instead, so that which rules apply never depends on timing.
        self.locals.remove(local)

    @rule()
    def settle(self):
        if self.resume:
            self.stall_or_resume()
        self.left.drain(PATIENCE)
        assert self.far.memory[:SIZE] == self.far_model
        assert self.far.memory[SIZE:].cast("Q")[0] == self.count
        assert all(local.region.memory == local.model for local in self.locals)

    @rule(how=st.sampled_from(["abort", "close"]))
    def reconnect(self, how):
        """Unfinished work may or may not take effect, so the model starts again from the memory."""
        self.right.abort()
        self.operations.clear()
        if how == "abort":
            self.left.abort()
        else:
            with suppress(fv.Timeout, fv.RequestFailed, fv.PeerClosed):
                self.left.close(0)
        self.connect()
        self.far_model[:] = self.far.memory[:SIZE]
        self.count = self.far.memory[SIZE:].cast("Q")[0]
        for local in self.locals:
            local.model[:] = local.region.memory

    @rule(close=st.booleans())
    def reopen(self, close):
        if close:
            with suppress(fv.Timeout):
                self.dev.close(0)
        else:
            self.left.abort()
        self.open()

    def teardown(self):
        self.settle()
        self.loop.close()
        buffers = self.buffers
        self.dev = self.far = self.left = self.right = self.locals = self.operations = None
        if set(claims(Claim)) - self.claims_of_others or any(
            buffer() is not None for buffer in buffers
        ):
            gc.collect()
        assert [buffer() for buffer in buffers] == [None] * len(buffers)
        assert not set(claims(Claim)) - self.claims_of_others, "some C objects were never released"


def test_the_library_has_the_sanitizer_if_the_process_has():
    maps = Path("/proc/self/maps").read_text()
    [library] = set(re.findall(r"/.*/libflatverbs\.so[.\d]*$", maps, re.MULTILINE))
    assert (b"__asan_init" in Path(library).read_bytes()) == ("/libasan." in maps)


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=5 if IN_GUEST else 100,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
