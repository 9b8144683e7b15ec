"""The shortcuts in C do just what the Python methods behind them do."""

import array
import ast
import gc
import inspect
import itertools
import sys
import weakref

import pytest
from api_support import PATIENCE, pattern

import flatverbs as fv
from flatverbs.testing import connected_pair

pytestmark = pytest.mark.host


def python_calls(action):
    """Returns the names of the package's Python functions that `action` runs."""
    names, before = [], sys.getprofile()

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("flatverbs"):
            names.append(frame.f_code.co_name)

    gc.collect()
    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(before)
    return names


def test_plain_calls_run_no_python(dev, pair):
    (left, right), region = pair, dev.alloc(64, remote="rw")
    peer, blocks = region.remote, dev.register_blocks([region], block_bytes=8)
    theirs = blocks.remote

    def plain():
        left.write_blocks(blocks, [0], theirs, array.array("q", [1]), imm=7)
        left.read_blocks(blocks, [0], theirs, [1])
        left.write_many(region, [0], peer[8:], array.array("q", [8]), 8, imm=7)
        left.read_many(region, [0], peer, [8], [8])
        left.write(region[:8], peer[8:16])
        left.write(b"bytes", peer, imm=7)
        left.read(region[16:24], peer)
        last = left.send(b"bytes")
        last.wait()
        last.wait(5)
        last.wait(timeout=0.5)

    assert python_calls(plain) == []
    assert python_calls(right.recv) == ["recv"]
    assert python_calls(lambda: right.recv_many(4, 0)) == ["recv_many", "take_many"]
    assert "send" in python_calls(lambda: left.send(b"bytes", fence=True))


@pytest.mark.parametrize("verb", ["send", "write", "read"])
def test_each_call_ends_as_it_does_without_the_shortcut(dev, pair, verb):
    left, right = pair
    near, far, closed = dev.alloc(32), dev.alloc(32, remote="rw"), dev.alloc(32)
    closed.close()
    peer, forbidden = far.remote, dev.alloc(32, remote="a")
    unmade = fv.RegionSlice.__new__(fv.RegionSlice), fv.RemoteRegion.__new__(fv.RemoteRegion)
    sources = [near[3:11], near[5:5], near, closed, b"12345678", b"", bytes(5000), peer, None]
    targets = [peer[7:15], peer[7:14], peer, forbidden.remote, near, None]
    options = [{}, {"immediate": 1}]
    options += [{"imm": imm} for imm in (0, 2**32 - 1, 2**32, 2**64, -1, None, True, 1.0)]

    def outcome(arguments, **keywords):
        near.memory[:], far.memory[:] = pattern(32), bytes(32)
        try:
            getattr(left, verb)(*arguments, **keywords).wait(PATIENCE)
        except (fv.Error, TypeError, AttributeError) as error:
            return type(error), str(error)
        left.send(b"end").wait(PATIENCE)
        messages = []
        while (message := right.recv(PATIENCE)).data != b"end":
            messages.append(repr(message))
        return bytes(near), bytes(far), messages

    sides = [[*sources, unmade[0]], [*targets, unmade[1]]][: 1 if verb == "send" else 2]
    for arguments in itertools.product(*sides):
        for keywords in options:
            assert outcome(arguments, **keywords) == outcome(arguments, **keywords, fence=True)
    for arguments in (), (near, peer, 0):
        assert outcome(arguments)[0] is TypeError


@pytest.mark.parametrize("verb", ["write_many", "read_many"])
def test_each_batch_ends_as_it_does_without_the_shortcut(dev, pair, verb):
    near, far = dev.alloc(32), dev.alloc(32, remote="rw")
    rows = [[0, 9], array.array("q", [12, 2]), array.array("i", [0, 9]), [0], [], [0, -1], None]
    sizes = [4, 0, 9, -1, 2**63, 2**64, True, [4, 2], [4], array.array("Q", [1, 3]), 4.0]

    def outcome(*arguments, **keywords):
        near.memory[:], far.memory[:] = pattern(32), pattern(32, 1)
        try:
            getattr(pair[0], verb)(*arguments, **keywords).wait(PATIENCE)
        except (fv.Error, TypeError) as error:
            return type(error), str(error)
        return bytes(near), bytes(far)

    sides = [near, near[3:19], bytes(32)], rows, [far.remote, far.remote[7:23], far], rows, sizes
    for arguments in itertools.product(*sides):
        assert outcome(*arguments) == outcome(*arguments, fence=True)


def test_a_slice_that_is_held_never_changes(dev):
    region = dev.alloc(8)
    region.memory[:] = b"01234567"
    held = []
    for start in range(8):
        assert bytes(region[start:]) == b"01234567"[start:]
        held.append(region[start : start + 1])
    assert b"".join(map(bytes, held)) == b"01234567"


def test_slices_of_slices_do_not_pile_up(dev):
    rest = region = dev.alloc(1000)
    before = sys.getrefcount(region._owner)
    while rest:
        rest = rest[1:]
    assert sys.getrefcount(region._owner) - before < 5


@pytest.mark.parametrize("timeout", [-1, -0.5, float("nan"), -(2**70), "1"])
def test_a_bad_timeout_is_refused_even_after_the_work_has_finished(pair, timeout):
    operation = pair[0].send(b"")
    operation.wait(PATIENCE)
    with pytest.raises((fv.InvalidArgument, TypeError)):
        operation.wait(timeout)


def test_no_call_keeps_a_reference(dev, pair):
    left, region, data = pair[0], dev.alloc(8, remote="w"), bytes(8)
    peer = region.remote
    watched = [left, region, region._owner, peer, peer._owner, data, fv.Operation, fv.RegionSlice]

    def counts():
        left.write(region[:], peer[:]).wait()
        left.write(data, peer, fence=True).wait(timeout=PATIENCE)
        with pytest.raises(fv.OutOfBounds):
            left.write(region, peer[:1])
        with pytest.raises(fv.AccessDenied):
            left.read(region, peer)
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    assert counts() == counts()


def test_a_cycle_through_an_operation_is_collected(dev):
    left, _right = connected_pair(dev)
    left._granted[0] = left.send(b"")
    gone = weakref.ref(left)
    del left
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize(
    "method",
    [
        *[fv.Connection.send, fv.Connection.write, fv.Connection.read, fv.Operation.wait],
        *[fv.Connection.write_many, fv.Connection.read_many],
    ],
)
def test_help_shows_the_python_methods_parameters_and_words(method):
    module = fv._operation if method is fv.Operation.wait else fv._channel
    nodes = ast.walk(ast.parse(inspect.getsource(module)))
    general = next(it for it in nodes if getattr(it, "name", None) == method.__name__)
    parameters = inspect.signature(method).parameters.values()
    for kind, written in [(False, general.args.args), (True, general.args.kwonlyargs)]:
        shown = [it.name for it in parameters if (it.kind is it.KEYWORD_ONLY) == kind]
        assert shown == [it.arg for it in written]
    assert inspect.getdoc(method) == ast.get_docstring(general)
