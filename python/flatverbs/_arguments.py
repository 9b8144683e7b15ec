"""Users' values as C takes them. What would not fit is refused by name, never cut short."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

from ._errors import InvalidArgument
from ._native import ffi


def _no_integer(name: str, value: object) -> TypeError:
    return TypeError(f"{name} must be an integer, not {type(value).__name__}")


def integer(name: str, value: SupportsIndex) -> int:
    """Returns an offset or a size. A truth value is none, or a mask would pass for offsets."""
    if type(value) is int:
        return value
    try:
        number = operator.index(value)
    except TypeError:
        raise _no_integer(name, value) from None
    # NumPy's and torch's scalars tell their type by `item`.
    if number in (0, 1) and isinstance(value.item() if hasattr(value, "item") else value, bool):
        raise _no_integer(name, value)
    return number


def unsigned(name: str, value: SupportsIndex, bits: int) -> int:
    """Returns `value` if it is an integer that fits in `bits` bits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise _no_integer(name, value) from None
    if not 0 <= number < 1 << bits:
        raise InvalidArgument(f"{name} must be from 0 to {(1 << bits) - 1}, not {number}")
    return number


def word(name: str, value: SupportsIndex) -> int:
    """Returns a 64-bit operand. A negative one stands for its two's complement."""
    try:
        number = operator.index(value)
    except TypeError:
        raise _no_integer(name, value) from None
    if not -(1 << 63) <= number < 1 << 64:
        raise InvalidArgument(f"{name} must fit in 64 bits, and {number} does not")
    return number % (1 << 64)


def encoded(name: str, text: str) -> bytes:
    """Returns `text` for a C function that also takes its length."""
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    return str.encode(text, errors="backslashreplace")


def c_string(name: str, text: str | None) -> Any:
    """Returns `text` with a NUL at its end, or NULL for None."""
    if text is None:
        return ffi.NULL
    raw = encoded(name, text)
    if b"\0" in raw:
        raise InvalidArgument(f"{name} must not hold a NUL character: {text!r}")
    return ffi.new("char[]", raw)


def nanoseconds(name: str, seconds: float) -> int:
    """Returns a duration. One too long for C, such as infinity, is as good as forever."""
    try:
        if not seconds >= 0:
            raise InvalidArgument(f"{name} must be 0 or more seconds, not {seconds!r}")
        return int(float(seconds) * 1e9) if seconds < 2**32 else 2**62
    except TypeError:
        kind = type(seconds).__name__
        raise TypeError(f"{name} must be a number of seconds, not {kind}") from None


def sized(ctype: str) -> Any:
    """Returns a zeroed option struct that knows its own size."""
    return ffi.new(f"{ctype} *", {"size": ffi.sizeof(ctype)})
