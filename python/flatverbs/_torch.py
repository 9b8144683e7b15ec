"""What torch's tensors need beyond DLPack, which can misdescribe them and lets them move."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ._errors import BadMemory, Busy, Unsupported
from ._lifetime import WeakValues

# The methods by which a storage moves to shared memory, for each of torch's sharing strategies.
_SHARING = {"file_descriptor": "_share_fd_cpu_", "file_system": "_share_filename_cpu_"}


def _why_not_plain(tensor: Any) -> str | None:
    torch = sys.modules["torch"]
    if tensor.is_neg():
        return "has the negative bit set, so its bytes are not its values; use .resolve_neg()"
    if tensor.is_conj():
        return "has the conjugate bit set, so its bytes are not its values; use .resolve_conj()"
    if tensor.is_quantized:
        return "is quantized, so its bytes are not its values; use .int_repr() or .dequantize()"
    if tensor.is_nested:
        return "is nested; register the tensors that .unbind() gives"
    if tensor.layout != torch.strided:
        return f"has the layout {tensor.layout}; use .to_dense()"
    no_memory = "has no memory of its own; register the tensor with its values, such as .to_local()"
    try:
        storage = tensor.untyped_storage()
        if storage.device.type == "meta":
            return "is on the meta device, and has no memory"
        address, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:
        return no_memory
    if not tensor.numel():
        return None
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
    if needed > size:
        return f"needs {needed} bytes of storage, but that has only {size}; resize it first"
    return None if address else no_memory


def detached(tensor: Any) -> Any:
    """Returns the tensor without its gradient, provided that its memory holds its values."""
    if reason := _why_not_plain(tensor):
        raise BadMemory(f"the {type(tensor).__name__} {reason}")
    return tensor.detach()


class _Hold:
    """Keeps a storage where it is, for as long as this lives."""

    __slots__ = ("__weakref__", "storage")

    def __init__(self, storage: Any) -> None:
        self.storage = storage


class _Guard:
    """Stands in for one method of one storage, and refuses while anything holds that."""

    def __init__(self, storage: Any, method: str) -> None:
        self.holds: WeakValues[_Hold] = WeakValues()
        self._storage, self._method = weakref.ref(storage), method

    def __call__(self, *arguments: object, **keywords: object) -> object:
        if self.holds.values():
            raise Busy(
                "cannot resize a registered tensor's storage; close its region first"
                if self._method == "resize_"
                else "cannot move a registered tensor to shared memory, as passing it to another "
                "process does; call share_memory_() first, and then register it"
            )
        storage = self._storage()
        return getattr(type(storage), self._method)(storage, *arguments, **keywords)


def _fix_size(storage: Any) -> None:
    """Sharing a storage with NumPy is the only way that torch offers."""
    torch = sys.modules["torch"]
    try:
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    except RuntimeError as error:
        raise Unsupported(
            f"cannot stop torch from resizing the tensor, which takes NumPy: {error}"
        ) from error


def hold_storage(tensor: Any) -> object:
    """Returns what stops torch from moving the tensor's memory. Its size stays fixed for good."""
    storage = tensor.untyped_storage()
    if storage.device.type == "cpu":
        if storage.resizable():
            _fix_size(storage)
        # Sharing it again in the same way moves nothing.
        strategy = sys.modules["torch"].multiprocessing.get_sharing_strategy()
        harmless = strategy if storage.is_shared() else None
        methods = [method for name, method in _SHARING.items() if name != harmless]
    else:
        methods = ["resize_"]
    hold = _Hold(storage)
    for method in methods:
        vars(storage).setdefault(method, _Guard(storage, method)).holds[id(hold)] = hold
    return hold
