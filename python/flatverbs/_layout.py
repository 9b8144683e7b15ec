"""How an array or tensor lies in memory, and which others share its storage."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ._memory import is_torch_tensor

_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_NAMES = dict(
    enumerate(
        ["bool"]
        + [f"float8_{kind}" for kind in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz")]
        + [f"float8_{kind}" for kind in ("e5m2", "e5m2fnuz", "e8m0fnu")],
        start=6,
    )
)
_TYPESTR_KINDS = {
    "<i": "int",
    "|i": "int",
    "<u": "uint",
    "|u": "uint",
    "<f": "float",
    "<c": "complex",
}
_FORMAT_KINDS = (
    dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQN", "uint") | dict.fromkeys("efd", "float")
)


class Layout(NamedTuple):
    """The strides count bytes."""

    dtype: str
    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def is_dense(self, first_axis: int = 0) -> bool:
        """Tells whether the elements, along the axes from that one on, leave no gap."""
        if 0 in self.shape:
            return True
        step = self.item_size
        axes = zip(self.strides[first_axis:], self.shape[first_axis:], strict=True)
        for stride, extent in sorted(axes):
            if extent > 1 and stride != step:
                return False
            step *= extent
        return True


def _layout(dtype: str, size: int, shape: Sequence[int], strides: Sequence[int] | None) -> Layout:
    if strides is None:
        strides, step = [], size
        for extent in reversed(shape):
            strides.insert(0, step)
            step *= extent
    return Layout(dtype, size, tuple(shape), tuple(strides))


@lru_cache
def _name_of(dtype: Hashable) -> str:
    return str(dtype).removeprefix("torch.")


def _layout_of_dlpack(source: Any) -> Layout:
    from ._tensors import _export, _open

    capsule = _export(source)
    tensor, _ = _open(capsule)
    kind = _DLPACK_KINDS.get(tensor.code, f"dlpack{tensor.code}_")
    dtype = _DLPACK_NAMES.get(tensor.code, f"{kind}{tensor.bits}")
    dtype += f"x{tensor.lanes}" if tensor.lanes > 1 else ""
    size, axes = -(-tensor.bits * tensor.lanes // 8), range(tensor.ndim)
    strides = [tensor.strides[i] * size for i in axes] if tensor.strides else None
    return _layout(dtype, size, [tensor.shape[i] for i in axes], strides)


def _layout_of_cuda(interface: dict[str, Any]) -> Layout:
    text = interface["typestr"]
    size, kind = int(text[2:].partition("[")[0]), _TYPESTR_KINDS.get(text[:2])
    dtype = f"{kind}{8 * size}" if kind else "bool" if text == "|b1" else text
    return _layout(dtype, size, interface["shape"], interface.get("strides"))


def _layout_of_buffer(source: Any) -> Layout:
    try:
        view = memoryview(source)
    except TypeError:
        raise TypeError(f"an array or tensor is needed, not {type(source).__name__}") from None
    kind = _FORMAT_KINDS.get(view.format.lstrip("@=<"))
    dtype = f"{kind}{8 * view.itemsize}" if kind else "bool" if view.format == "?" else view.format
    return _layout(dtype, view.itemsize, view.shape or (), view.strides)


def layout_of(source: Any) -> Layout:
    """Describes anything that `Device.register` takes, with or without gaps."""
    if is_torch_tensor(source):
        from ._torch import detached

        tensor = detached(source)
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        return _layout(_name_of(tensor.dtype), size, tensor.shape, strides)
    if hasattr(source, "strides") and hasattr(source, "dtype"):
        return _layout(_name_of(source.dtype), source.dtype.itemsize, source.shape, source.strides)
    if hasattr(source, "__dlpack__"):
        return _layout_of_dlpack(source)
    if hasattr(source, "__cuda_array_interface__"):
        return _layout_of_cuda(source.__cuda_array_interface__)
    return _layout_of_buffer(source)


def _is_memory(owner: Any) -> bool:
    """An array's base may be any object, such as one that owns several allocations."""
    if hasattr(owner, "strides") or is_torch_tensor(owner):
        return True
    try:
        return memoryview(owner).contiguous
    except (TypeError, ValueError, BufferError):
        return False


def storage_of(source: Any) -> Hashable:
    """Returns what is equal for views of one allocation, while they live."""
    while not is_torch_tensor(source):
        base = source.obj if isinstance(source, memoryview) else getattr(source, "base", None)
        if base is None or not _is_memory(base):
            return id(source)
        source = base
    storage = source.untyped_storage()
    return storage.device, storage.data_ptr()
