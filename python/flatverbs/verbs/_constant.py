"""The base classes of the enums of level 1."""

import enum
from typing import Any


class Constant(enum.IntEnum):
    """One of a set of values. A value that a newer device reports gets a name made for it."""

    @classmethod
    def _missing_(cls, value: object) -> Any:
        if not isinstance(value, int):
            return None
        unnamed = int.__new__(cls, value)
        unnamed._name_, unnamed._value_ = f"UNNAMED_{value}", value
        return unnamed

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class Flags(enum.IntFlag):
    """A set of bits, joined with `|`."""
