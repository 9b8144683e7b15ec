"""Every kind of memory that the processor can reach."""

import array
import ctypes
import gc
import mmap
import pickle
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from api_support import PATIENCE, pattern

import flatverbs as fv

PAGE = mmap.PAGESIZE


class Tensor:
    """Offers an array by DLPack alone, as torch does."""

    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


class OldTensor:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self):
        return self.values.__dlpack__()


BUFFERS = {
    "bytearray": lambda: bytearray(48),
    "memoryview": lambda: memoryview(bytearray(64))[16:],
    "mmap": lambda: mmap.mmap(-1, 48),
    "array": lambda: array.array("d", [0] * 6),
    "ctypes": lambda: (ctypes.c_int32 * 12)(),
    "matrix": lambda: np.zeros((2, 3)),
    "fortran": lambda: np.zeros((2, 3), order="F"),
    "dates": lambda: np.zeros(6, "M8[s]"),
    "records": lambda: np.zeros(4, [("Offset", "i8"), ("b", "f4")]),
}


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_peers_write_lands_in_the_buffer_itself(dev, pair, kind):
    buffer = BUFFERS[kind]()
    with dev.register(buffer, remote="w") as region:
        assert len(region) == 48
        pair[0].write(pattern(48), region.remote).wait(PATIENCE)
    assert (buffer.tobytes("A") if isinstance(buffer, np.ndarray) else bytes(buffer)) == pattern(48)


@pytest.mark.parametrize("wrap", [Tensor, OldTensor])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_peers_write_lands_in_a_dlpack_tensor(dev, pair, wrap, order):
    values = np.zeros((2, 1, 3), np.float16, order)
    region = dev.register(wrap(values), remote="w")
    pair[0].write(pattern(12), region.remote).wait(PATIENCE)
    assert values.tobytes("A") == bytes(region) == pattern(12)


def test_a_dlpack_tensor_lives_as_long_as_its_region_or_a_view(dev):
    values = np.arange(4, dtype=np.uint8)
    alive, region = weakref.ref(values), dev.register(Tensor(values[1:]))
    view = region.memory
    del values
    region.close()
    gc.collect()
    assert (alive() is not None, bytes(view)) == (True, b"\1\2\3")
    del view
    assert alive() is None


@pytest.mark.parametrize(
    "empty", [b"", bytearray(), np.zeros((0, 3)), Tensor(np.zeros(0))], ids=range(4)
)
def test_empty_memory_registers(dev, pair, empty):
    region = dev.register(empty)
    pair[0].send(region)
    assert pair[1].recv(PATIENCE).data == bytes(region) == b""


@pytest.mark.host
@pytest.mark.parametrize("wrap", [lambda values: values, Tensor], ids=["buffer", "dlpack"])
def test_memory_with_gaps_is_refused_by_name(dev, wrap):
    matrix = np.zeros((4, 4))
    for gappy in matrix[0][::2], matrix[:, :2], matrix[::-1], np.broadcast_to(matrix[0], (2, 4)):
        with pytest.raises(fv.BadMemory, match="not contiguous"):
            dev.register(wrap(gappy))


@pytest.mark.parametrize("wrap", [lambda values: values, Tensor], ids=["buffer", "dlpack"])
def test_read_only_memory_is_a_source_and_never_a_destination(dev, pair, wrap):
    frozen = wrap(np.frombuffer(b"constant", np.uint8))
    region, target = dev.register(frozen, remote="r"), dev.alloc(8, remote="rw")
    pair[0].write(region, target.remote).wait(PATIENCE)
    assert bytes(target) == b"constant"
    assert region.memory.readonly
    for misuse in (
        lambda: dev.register(frozen, remote="w"),
        lambda: dev.register(frozen, remote="a"),
        lambda: pair[0].read(region, target.remote),
        lambda: pair[0].read_many(region, [0], target.remote, [0], 8),
    ):
        with pytest.raises(fv.Error, match="read-only"):
            misuse()


@pytest.mark.host
def test_what_is_not_plain_memory_is_refused_by_name(dev):
    for dtype in "O", [("a", "i8"), ("b", "O")], [("a", "M8[s]"), ("b", "O")], "T":
        with pytest.raises(fv.BadMemory, match="Python objects"):
            dev.register(np.zeros(1, dtype))
    with pytest.raises(fv.BadMemory, match="Python objects"):
        dev.register(np.zeros(2, [("a", "i8"), ("hidden", "O")])[["a"]])
    with pytest.raises(TypeError, match="cannot register a list"):
        dev.register([1, 2])


def test_registered_memory_cannot_be_resized_or_unmapped(dev):
    buffer, mapping, whole = bytearray(8), mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE), np.zeros(64)
    viewed, packed = np.zeros(64), np.zeros(64)
    for memory, change in [
        (buffer, buffer.clear),
        (mapping, lambda: mapping.resize(2 * PAGE)),
        (mapping, mapping.close),
        (whole, lambda: whole.resize(1 << 16, refcheck=False)),
        (memoryview(viewed[8:]), lambda: viewed.resize(1 << 16, refcheck=False)),
        (packed.view("u1").reshape(8, -1), lambda: packed.resize(1 << 16, refcheck=False)),
    ]:
        with dev.register(memory), pytest.raises((BufferError, ValueError)):
            change()
        change()


@pytest.mark.parametrize(
    "view",
    [
        lambda values: values,
        lambda values: values[8:].view("M8[s]"),
        lambda values: memoryview(values[8:]),
        lambda values: pickle.PickleBuffer(values),
        lambda values: np.lib.stride_tricks.as_strided(values, (2, 8), (8, 1)),
    ],
    ids=["array", "dates", "memoryview", "wrapper", "strided"],
)
def test_the_buffer_under_an_array_is_held_although_numpy_does_not_hold_it(dev, tmp_path, view):
    buffer, lent, shared = bytearray(64), bytearray(64), SharedMemory(create=True, size=64)
    shared.unlink()
    mapped, borrowed = np.memmap(tmp_path / "file", mode="w+", shape=64), np.frombuffer(lent, "u1")
    for values, change in [
        (np.ndarray(64, "u1", buffer), buffer.clear),
        (np.ndarray(64, "u1", shared.buf), shared.close),
        (mapped, mapped.base.close),
        (borrowed, lambda: (borrowed.base.release(), lent.clear())),
    ]:
        with dev.register(view(values)), pytest.raises(BufferError):
            change()
        change()


@pytest.mark.host
def test_an_array_whose_buffer_is_gone_is_refused(dev):
    mapping = mmap.mmap(-1, PAGE)
    dangling = np.ndarray(PAGE, "u1", mapping)
    mapping.close()
    for memory in mapping, dangling:
        with pytest.raises(fv.BadMemory, match="closed"):
            dev.register(memory)


def test_numpy_never_gets_a_copy_when_it_asks_for_a_view(dev):
    region = dev.alloc(8)
    np.asarray(region, copy=False)[0] = 1
    np.array(region)[1] = 2
    assert bytes(region[:2]) == b"\1\0"
    with pytest.raises(ValueError, match="copy"):
        np.asarray(region, np.float32, copy=False)


def test_releasing_a_view_does_not_free_the_memory(dev):
    buffer = bytearray(8)
    with memoryview(buffer) as view:
        region = dev.register(view)
    region.memory.release()
    with pytest.raises(BufferError):
        buffer.clear()
    assert bytes(region) == bytes(8)


def test_allocated_memory_is_aligned_zeroed_and_outlives_its_region():
    with fv.open() as dev:
        values = np.asarray(dev.alloc(3 * PAGE)[PAGE:]).view(np.float32)
    del dev
    gc.collect()
    assert (values.ctypes.data % PAGE, values.size, values.any()) == (0, PAGE // 2, False)
    values[:] = 1
    assert values.sum() == PAGE // 2


def test_scattered_pages_look_contiguous_to_a_peer(dev, pair):
    memory = mmap.mmap(-1, 4 * PAGE)
    pages = dev.register_pages(memory, [3 * PAGE, PAGE], remote="w", iova=16 * PAGE)
    assert pages.remote.address == 16 * PAGE
    data = pattern(2 * PAGE)
    pair[0].write(data, pages.remote).wait(PATIENCE)
    assert memory[:] == bytes(PAGE) + data[PAGE:] + bytes(PAGE) + data[:PAGE]
    memory.close()
    assert bytes(pages) == data


def test_pages_outside_the_memory_are_refused(dev):
    memory = dev.alloc(4 * PAGE, shared=True)
    for offsets in [2 * PAGE], np.array([-PAGE]):
        with pytest.raises(fv.OutOfBounds):
            dev.register_pages(memory[PAGE : 3 * PAGE], offsets)


def test_a_raw_address_keeps_its_owner_alive(dev, pair):
    values = np.zeros(8, np.uint8)
    alive = weakref.ref(values)
    region = dev.register_address(values.ctypes.data, 8, remote="w", owner=values)
    del values
    pair[0].write(b"12345678", region.remote).wait(PATIENCE)
    assert bytes(alive()) == b"12345678"
    with pytest.raises(fv.BadMemory):
        bytes(region)
    region.close()
    assert alive() is None
