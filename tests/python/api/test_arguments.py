"""Arguments that are odd, or that misbehave, are read rightly or refused."""

import decimal
import itertools
import mmap
import tracemalloc

import numpy as np
import pytest
from api_support import PATIENCE, pattern
from child_python import run_python

import flatverbs as fv

pytestmark = pytest.mark.host

MATRIX = np.arange(6, dtype="u2").reshape(2, 3)


class Index:
    """An integer only by `__index__`, which first calls `effect`."""

    def __init__(self, value, effect=lambda: None):
        self.value, self.effect = value, effect

    def __index__(self):
        self.effect()
        return self.value


class Boastful(bytes):
    def __len__(self):
        return 1 << 30

    def __bytes__(self):
        return bytes(1 << 20)


@pytest.mark.parametrize(
    "values",
    [
        MATRIX.astype(">u4"),
        MATRIX.astype(bool),
        MATRIX.astype("M8[s]"),
        MATRIX[:1].T,
        np.array(7),
        np.float16(1.5),
        np.zeros((0, 3)).T,
        np.ma.array(MATRIX, mask=False),
    ],
    ids=["swapped", "bool", "dates", "column", "0-d", "scalar", "empty", "unmasked"],
)
def test_an_unregistered_array_arrives_as_its_tobytes(pair, values):
    pair[0].send(values)
    assert pair[1].recv(PATIENCE).data == values.tobytes()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (MATRIX.T, "transposed"),
        (memoryview(MATRIX.T), "transposed"),
        (MATRIX.astype("M8[s]").T, "transposed"),
        (np.zeros((2, 3, 4)).transpose(1, 0, 2), "not contiguous"),
        (MATRIX[::-1], "not contiguous"),
        (MATRIX.astype(object), "Python objects"),
        (np.ma.masked_equal(MATRIX, 4), "masked"),
        (np.ma.array(np.zeros(2, "u1,u1"), mask=[(0, 0), (0, 1)]), "masked"),
    ],
    ids=range(8),
)
def test_an_array_whose_memory_is_not_its_tobytes_is_refused(dev, pair, values, cause):
    target = dev.alloc(256, remote="w")
    with pytest.raises(fv.BadMemory, match=cause):
        pair[0].send(values)
    with pytest.raises(fv.BadMemory, match=cause):
        pair[0].write(values, target.remote)


def test_an_array_with_masked_values_does_not_register(dev):
    with pytest.raises(fv.BadMemory, match="masked"):
        dev.register(np.ma.masked_equal(MATRIX, 4))


def test_what_is_too_long_is_refused_before_it_is_copied(dev, pair):
    target = dev.alloc(8, remote="w")
    with mmap.mmap(-1, 1 << 26) as huge:
        for kind, call in [
            (fv.MessageTooLong, lambda: pair[0].send(huge)),
            (fv.OutOfBounds, lambda: pair[0].write(huge, target.remote)),
            (fv.DecodeError, lambda: fv.Endpoint.from_bytes(huge)),
            (fv.DecodeError, lambda: fv.RemoteRegion.from_bytes(huge)),
            (fv.InvalidArgument, lambda: fv.Gid(huge)),
        ]:
            tracemalloc.start()
            try:
                with pytest.raises(kind):
                    call()
                assert tracemalloc.get_traced_memory()[1] < 1 << 20
            finally:
                tracemalloc.stop()


def test_a_refused_buffer_can_be_resized_while_its_exception_lives(pair):
    data = bytearray(1 << 20)
    with pytest.raises(fv.MessageTooLong) as refusal:
        pair[0].send(data)
    data.clear()
    assert refusal.value.__traceback__ is not None


def test_a_list_that_changes_while_it_is_read_counts_as_it_was(dev, pair):
    source, target, offsets = dev.register(pattern(64)), dev.alloc(64, remote="w"), [*range(64)]
    offsets[0] = Index(0, offsets.clear)
    pair[0].write_many(source, offsets, target.remote, range(64), Index(1)).wait(PATIENCE)
    assert bytes(target) == pattern(64)


@pytest.mark.parametrize(
    "wrong", [np.float32(8.9), decimal.Decimal("8.9"), 8.0, True, np.True_, "8", None], ids=repr
)
def test_only_integers_are_offsets_and_sizes(dev, pair, wrong):
    region, good, bad = dev.alloc(64, remote="w"), [0, 8], [0, wrong]
    for here, there, sizes in (bad, good, 8), (good, bad, 8), (good, good, bad), ([0], [0], wrong):
        with pytest.raises(TypeError, match="integer"):
            pair[0].write_many(region, here, region.remote, there, sizes)


def test_masked_offsets_are_refused(dev, pair):
    region = dev.alloc(64, remote="w")
    with pytest.raises(fv.BadMemory, match="masked"):
        pair[0].write_many(region, np.ma.masked_equal([0, 8], 8), region.remote, [16, 32], 8)


def test_a_subclass_cannot_lie_about_its_length(pair):
    pair[0].send(Boastful(b"short"))
    assert pair[1].recv(PATIENCE).data == b"short"
    endpoint = pair[0].info.remote
    assert fv.Endpoint.parse(Boastful(str(endpoint).encode())) == endpoint
    with pytest.raises(IndexError, match="too long"):
        str(bytes.__new__(fv.Gid, 1 << 20))


@pytest.mark.parametrize("options", [{}, {"fence": False}], ids=["shortcut", "general"])
def test_a_read_is_refused_if_its_destination_was_shortened_below_its_source(dev, pair, options):
    local, source = dev.alloc(60), dev.register(pattern(80), remote="r")
    theirs = source.remote
    for short in local[40:80], local[40:80][2:], local[70:], local[-80:], local[40 : 1 << 70]:
        with pytest.raises(fv.OutOfBounds, match="cannot read 80 bytes"):
            pair[0].read(short, theirs, **options)
    pair[0].drain(PATIENCE)
    assert bytes(local) == bytes(60)
    for exact in local[40:], local[40:60], local[40:80][:20]:
        pair[0].read(exact, theirs, **options)
    for start in range(0, 60, 16):
        pair[0].read(local[start : start + 16], theirs[:60][start : start + 16], **options)
    pair[0].drain(PATIENCE)
    assert bytes(local) == pattern(80)[:60]


def test_slicing_in_c_agrees_with_slicing_in_python(dev):
    region, ends = dev.alloc(4), [None, -(1 << 70), 1 << 70, *range(-5, 6)]
    for whole, start, stop in itertools.product([region, region[1:9]], ends, ends):
        part = whole[start:stop]
        assert (part._offset, len(part), part._shortened) == whole._bounds(slice(start, stop))


def test_a_repr_shows_no_remote_key_and_a_qp_number_in_hexadecimal():
    remote = fv.RemoteRegion(0x1000, 8, 0xABCDEF, "rw")
    assert repr(remote) == "<flatverbs.RemoteRegion of 8 bytes at 0x1000, access='rw'>"
    assert repr(fv.Endpoint(0x1A2B, lid=1)).startswith("Endpoint(qp_num=0x1a2b, lid=1,")


def test_an_object_that_was_never_initialised_crashes_nothing():
    program = """
        import contextlib, enum, itertools
        from flatverbs import cm, verbs

        dev = fv.open()
        left, right = connected_pair(dev)
        region = dev.alloc(8, "rw")
        pd = verbs.PD(verbs.Context("soft0"))
        kinds = [getattr(m, name) for m in (fv, verbs, verbs.flow, cm) for name in m.__all__]
        unmade = []
        for kind in kinds:
            if isinstance(kind, type) and not issubclass(kind, (BaseException, enum.Enum, dict)):
                with contextlib.suppress(TypeError):
                    unmade.append(kind.__new__(kind))
        calls = 0

        def attempt(function, *arguments):
            global calls
            calls += 1
            with contextlib.suppress(Exception):
                return function(*arguments)

        for thing in unmade:
            for use in repr, str, len, bytes, hash, lambda it: it[:], dev.register, left.send:
                attempt(use, thing)
            for name in [name for name in dir(thing) if name[0] != "_" and "_async" not in name]:
                member = attempt(getattr, thing, name)
                for arguments in (), (0,), (b"x",), (region, region.remote), (thing,):
                    attempt(member, *arguments)
            for post in left.write, left.read, left.grant, left.fetch_add, left.revoke:
                for arguments in (thing,), (thing, 1), (thing, region.remote), (region, thing):
                    attempt(post, *arguments)
            for make in verbs.PD, verbs.CQ, verbs.MR, verbs.QP, verbs.SRQ, verbs.AH, verbs.MW:
                for arguments in (thing,), (thing, 1), (thing, b"x"), (pd, thing):
                    attempt(make, *arguments)
        left.write(region, region.remote).wait(30)
        print(len(unmade) > 50, calls > 5000)
    """
    assert run_python(program) == "True True\n"
