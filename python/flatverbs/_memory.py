"""Finds the memory behind an object, and holds it still."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from ._arguments import integer
from ._errors import BadMemory, InvalidArgument, OutOfBounds
from ._fast import Span
from ._native import ffi

_WORDS = ffi.typeof("uint64_t[]")
_WORD_FORMATS = frozenset("lLqQnN")
_HOLDS_OBJECTS = "the array holds pointers, as to Python objects; use a dtype of plain data"


class Pin:
    """Memory that stays where it is for as long as this object lives."""

    __slots__ = ("__weakref__", "address", "kept", "length", "read_only", "view")

    def __init__(
        self, address: int, length: int, read_only: bool, kept: object, view: memoryview | None
    ) -> None:
        self.address = address
        self.length = length
        self.read_only = read_only
        self.kept = kept
        self.view = view
        """The bytes, or None if the CPU must not touch them."""


def scattered(shape: Sequence[int], strides: Sequence[int] | None) -> BadMemory:
    """Returns the refusal of memory that has gaps."""
    return BadMemory(
        f"the memory is not contiguous: it has shape {tuple(shape)} and strides "
        f"{tuple(strides or ())}; use the whole array, or a contiguous copy"
    )


def is_torch_tensor(source: object) -> bool:
    """Tells without importing torch."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def _require_unmasked(source: object) -> None:
    """A masked array exports the values that its mask hides, and not the mask."""
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(source, masked.MaskedArray):
        mask = masked.getmask(source)
        if (masked.flatten_mask(mask.ravel()) if mask.dtype.names else mask).any():
            raise BadMemory("the array has masked values; use its .filled() or its .data")


def _view_of(source: Any) -> memoryview:
    try:
        return memoryview(source)
    except TypeError:
        raise TypeError(f"bytes or another buffer is needed, not {type(source).__name__}") from None
    except ValueError as error:
        if not hasattr(source, "dtype"):
            raise BadMemory(f"the {type(source).__name__} gives no memory: {error}") from None
        if source.dtype.hasobject:
            raise BadMemory(_HOLDS_OBJECTS) from None
        # The buffer protocol has no name for some of NumPy's types, such as bfloat16 and dates.
        return memoryview(source.view(f"V{source.itemsize}"))


def _plain_view_of(source: Any) -> memoryview:
    """Returns a view of a buffer that has no gaps, and whose bytes are its values."""
    if hasattr(source, "mask"):
        _require_unmasked(source)
    view = _view_of(source)
    if not view.contiguous:
        raise scattered(view.shape or (), view.strides)
    if "O" in view.format and "O" in "".join(view.format.split(":")[::2]):
        raise BadMemory(_HOLDS_OBJECTS)
    return view


def _flattened(view: memoryview) -> memoryview:
    """Returns the bytes in the order that they have in memory."""
    if view.c_contiguous and view.nbytes:
        return view.cast("B")
    from pickle import PickleBuffer

    return PickleBuffer(view).raw()


def bytes_of(source: Any) -> memoryview:
    """Returns a flat view of a buffer whose memory has the order of its `tobytes()`."""
    view = _plain_view_of(source)
    if not view.c_contiguous:
        raise BadMemory(
            f"the array is transposed or in Fortran order: it has shape {view.shape} and strides "
            f"{view.strides}; use .tobytes() for its rows in order, or .T for its memory as it is"
        )
    return _flattened(view)


def copy_of(source: Any) -> bytes:
    """Returns a copy of what `bytes_of` views."""
    return source if type(source) is bytes else bytes_of(source).tobytes()


def resize_guards(source: Any) -> list[object]:
    """Returns what stops an object, and each that it is a view of, from giving up its memory.

    NumPy's `resize(refcheck=False)` ignores exported buffers, but it does respect weak references.
    And `ndarray(buffer=...)`, as over shared memory or in `memmap`, does not keep its export.
    """
    guards: list[object] = []
    while source is not None:
        if hasattr(source, "__array_interface__"):
            # A view of some fields has the others as padding.
            if getattr(getattr(source, "dtype", None), "hasobject", False):
                raise BadMemory(_HOLDS_OBJECTS)
            with suppress(TypeError):
                guards.append(weakref.ref(source))
            source = getattr(source, "base", None)
            continue
        try:
            view = _view_of(source)
        except BadMemory:
            raise
        except (TypeError, BufferError):
            if is_torch_tensor(source):
                from ._torch import hold_storage

                guards.append(hold_storage(source))
            break
        guards.append(view)
        source = None if view.obj is source else view.obj
    return guards


def _in_memory_order(source: Any) -> Any:
    """An array may be dense in any order of its axes, and the buffer protocol knows only two."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(source, numpy.ndarray) and source.ndim > 2:
        axes = sorted(range(source.ndim), key=source.strides.__getitem__, reverse=True)
        if (ordered := source.transpose(axes)).flags.c_contiguous:
            return ordered
    return source


def _pin_buffer(source: Any) -> Pin:
    view = _flattened(_plain_view_of(_in_memory_order(source)))
    guards = resize_guards(source)
    address = int(ffi.cast("uintptr_t", ffi.from_buffer(view)))
    return Pin(address, len(view), view.readonly, guards, view)


def pin_memory(source: object) -> Pin:
    """Pins a buffer, a DLPack tensor or a CUDA array."""
    try:
        return _pin_buffer(source)
    except BadMemory:
        raise
    except TypeError:
        pass
    except BufferError as error:
        # JAX's arrays have the buffer protocol, and refuse it on a GPU.
        if not hasattr(source, "__dlpack__") and not hasattr(source, "__cuda_array_interface__"):
            raise BadMemory(f"the {type(source).__name__} gives no memory: {error}") from None
    from ._tensors import pin_tensor

    return pin_tensor(source)


def _listed(name: str, source: Any) -> list[int]:
    """Returns the integers in a list of our own, which no element's `__index__` can change."""
    if isinstance(source, (Set, Mapping)):
        raise TypeError
    values = [*(source.tolist() if hasattr(source, "tolist") else source)]
    if operator.countOf(map(type, values), int) == len(values):
        return values
    return [integer(name, value) for value in values]


def words_of(name: str, values: Iterable[int]) -> Any:
    """Returns a C array that holds a copy of some integers, which no other thread can change.

    A negative value in an array reads as a huge one, which no bounds check lets through.
    """
    source: Any = values
    if hasattr(source, "mask"):
        _require_unmasked(source)
    try:
        view = memoryview(source)
    except (TypeError, ValueError):
        pass
    else:
        if view.ndim == 1 and view.format in _WORD_FORMATS:
            return ffi.from_buffer(_WORDS, view.tobytes())
        if view.ndim == 1 and hasattr(source, "astype") and source.dtype.kind in "iu":
            return ffi.from_buffer(_WORDS, source.astype("=i8").tobytes())
    from array import array

    try:
        return ffi.from_buffer(_WORDS, array("Q", _listed(name, source)))
    except OverflowError:
        raise InvalidArgument(f"each of {name} must be from 0 to 2**64 - 1") from None
    except TypeError:
        raise TypeError(f"{name} must be a flat sequence or array of integers") from None


def bounds(key: slice, length: int, shortened: bool) -> tuple[int, int, bool]:
    """Returns a slice's offset and length by Python's usual rules, and whether they shortened it.

    One that runs to the end of a `shortened` range is shortened too.
    """
    if not isinstance(key, slice):
        raise TypeError(f"a region takes a slice of bytes such as [0:8], not {key!r}")
    first, last = (None if end is None else operator.index(end) for end in (key.start, key.stop))
    start, stop, step = slice(first, last, key.step).indices(length)
    if step != 1:
        raise InvalidArgument(
            f"a slice with step {step} is not contiguous; use write_many or read_many"
        )
    beyond = abs(first or 0) > length or abs(last or 0) > length
    return start, max(0, stop - start), beyond or (shortened and last is None)


def bounds_of_slice(whole: Span, key: slice) -> tuple[int, int, bool]:
    """As `bounds`, in the rare cases that span.c leaves to Python."""
    offset, length, shortened = bounds(key, whole._length, whole._shortened)
    return whole._offset + offset, length, shortened


def short_destination(local: int, remote: int) -> OutOfBounds:
    """Returns the refusal of a read that would leave part of its source behind."""
    return OutOfBounds(
        f"cannot read {remote} bytes: the local slice reaches out of bounds, and has only {local}; "
        "slice both sides to the same length"
    )
