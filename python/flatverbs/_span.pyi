"""The base class of regions and remote regions, from span.c."""

from typing import Any

class Span:
    _owner: Any
    _offset: int
    _length: int
    def __getitem__(self, key: slice) -> Any: ...
