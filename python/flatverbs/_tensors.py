"""Finds the memory behind a tensor, by DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ._errors import BadMemory, Unsupported, check
from ._lifetime import tie
from ._memory import Pin, is_torch_tensor, resize_guards, scattered
from ._native import ffi, lib
from ._torch import detached

_HOST_DEVICES = {1, 3, 11}  # DLDeviceType: the CPU's, also when pinned by CUDA or ROCm
_GPU_DEVICES = {2, 10, 13, 14}  # CUDA, ROCm, CUDA's managed memory, oneAPI
_CUDA_DEVICES = {2, 13}
_LEGACY_STREAM = 1  # CUDA's default, as both protocols and the driver number it
_READ_ONLY = 0x1
_COPIED = 0x2


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _count_dense(shape: Sequence[int], strides: Sequence[int] | None, unit: int) -> int:
    """Returns the number of elements, provided that they fill their range without a gap."""
    count = math.prod(shape)
    if strides is not None and count:
        for stride, extent in sorted(zip(strides, shape, strict=True)):
            if extent > 1 and stride != unit:
                raise scattered(shape, strides)
            unit *= extent
    return count


def _call_dlpack(source: Any) -> object:
    # The producer makes this stream wait for the work that fills the tensor.
    on_cuda = (
        hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in _CUDA_DEVICES
    )
    stream = {"stream": _LEGACY_STREAM} if on_cuda else {}
    # Older producers know fewer keywords.
    for keywords in ({**stream, "max_version": (1, 0), "copy": False}, stream):
        with suppress(TypeError):
            return source.__dlpack__(**keywords)
    return source.__dlpack__()


def _export(source: Any) -> object:
    """Returns a DLPack capsule. It is never marked as used, so it frees the tensor when it dies."""
    try:
        if is_torch_tensor(source) and source.is_cuda:
            with sys.modules["torch"].cuda.device(source.device):  # it exports only from there
                return _call_dlpack(source)
        return _call_dlpack(source)
    except (BufferError, RuntimeError, ValueError) as error:
        raise BadMemory(f"{type(source).__name__} does not share its memory: {error}") from error


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Returns a capsule's tensor and flags."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise BadMemory(f"__dlpack__ gave a capsule named {name!r}, which is not an unused tensor")
    managed = _Versioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != 1:
        raise Unsupported(f"the tensor speaks DLPack {managed.major}, and flatverbs only 0 and 1")
    if managed.flags & _COPIED:
        raise BadMemory("__dlpack__ gave a copy, which transfers would change instead")
    return managed.tensor, managed.flags


def _pin_dlpack(source: Any, capsule: object) -> Pin:
    tensor, flags = _open(capsule)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    count = _count_dense(tensor.shape[: tensor.ndim] if tensor.ndim else (), strides, 1)
    length = (count * tensor.bits * tensor.lanes + 7) // 8
    address = tensor.data + tensor.byte_offset
    # JAX's arrays never change, and its capsules do not say so.
    is_jax = isinstance(source, getattr(sys.modules.get("jax"), "Array", ()))
    read_only = bool(flags & _READ_ONLY) or is_jax
    if tensor.device_type not in _HOST_DEVICES | _GPU_DEVICES:
        raise Unsupported(f"memory of DLPack's device type {tensor.device_type} has no address")
    if length and not tensor.data:
        raise BadMemory(f"the {type(source).__name__} has no memory of its own")
    kept = capsule, resize_guards(source)
    if tensor.device_type in _CUDA_DEVICES and length:
        check(lib.fv_gpu_synchronize(address, _LEGACY_STREAM))
    if tensor.device_type in _GPU_DEVICES:
        return Pin(address, length, read_only, kept, None)
    view = memoryview(ffi.buffer(tie(ffi.cast("char *", address), kept), length))
    return Pin(address, length, read_only, None, view.toreadonly() if read_only else view)


def view_tensor(source: Any) -> memoryview:
    """Returns the bytes of a tensor in the CPU's memory, in the order of its rows.

    Unlike pinning, it leaves the tensor as it was.
    """
    on_gpu = BadMemory("the CPU cannot view a GPU's memory; register it, and write it")
    if not hasattr(source, "__dlpack__"):
        raise on_gpu
    capsule = _export(detached(source) if is_torch_tensor(source) else source)
    tensor, flags = _open(capsule)
    if tensor.device_type not in _HOST_DEVICES:
        raise on_gpu
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    count = _count_dense(shape, strides, 1)
    if count and strides:
        steps = [stride for stride, extent in zip(strides, shape, strict=True) if extent > 1]
        if steps != sorted(steps, reverse=True):
            raise BadMemory(
                f"the tensor is transposed: it has shape {tuple(shape)} and strides "
                f"{tuple(strides)}; use .contiguous()"
            )
    if count and not tensor.data:
        raise BadMemory(f"the {type(source).__name__} has no memory of its own")
    start = tie(ffi.cast("char *", tensor.data + tensor.byte_offset), capsule)
    view = memoryview(ffi.buffer(start, (count * tensor.bits * tensor.lanes + 7) // 8))
    return view.toreadonly() if flags & _READ_ONLY else view


def _pin_cuda(source: Any, interface: dict[str, Any]) -> Pin:
    if interface.get("mask") is not None:
        raise BadMemory(f"the {type(source).__name__} has a mask; use a plain array")
    address, read_only = interface["data"]
    item_size = int(interface["typestr"][2:].partition("[")[0])
    count = _count_dense(interface["shape"], interface.get("strides"), item_size)
    if interface.get("stream") is not None and count:
        check(lib.fv_gpu_synchronize(address, interface["stream"]))
    return Pin(address, count * item_size, bool(read_only), source, None)


def pin_tensor(source: Any) -> Pin:
    """Pins an object that is not a buffer, by the first protocol that works."""
    if is_torch_tensor(source):
        return _pin_dlpack(source, _export(detached(source)))
    if hasattr(source, "__dlpack__"):
        try:
            capsule = _export(source)
        except BadMemory as refusal:
            try:
                interface = source.__cuda_array_interface__
            except Exception:  # it has none, or refuses that too in its own way
                raise refusal from refusal.__cause__
            return _pin_cuda(source, interface)
        return _pin_dlpack(source, capsule)
    if (interface := getattr(source, "__cuda_array_interface__", None)) is not None:
        return _pin_cuda(source, interface)
    raise TypeError(
        f"cannot register a {type(source).__name__}: it must be a buffer (such as a NumPy array, "
        "bytearray or mmap), or have __dlpack__ or __cuda_array_interface__"
    )


def place_of(source: Any) -> str:
    """Says where a tensor or a `torch.device` is, as `fv_device_options.near` does."""
    if isinstance(source, getattr(sys.modules.get("torch"), "device", ())):
        return "cpu" if str(source).startswith("cpu") else str(source)
    if hasattr(source, "__dlpack_device__"):
        kind, number = source.__dlpack_device__()
        if kind not in _HOST_DEVICES | _CUDA_DEVICES:
            raise Unsupported("near knows only CUDA's GPUs by number; give this one's PCI address")
        return f"cuda:{number}" if kind in _CUDA_DEVICES else "cpu"
    if hasattr(source, "__cuda_array_interface__"):
        return hex(source.__cuda_array_interface__["data"][0])
    raise TypeError(
        f'near is a tensor, or text such as "cuda:3", "0000:3b:00.0" or "numa:1", not {source!r}'
    )
