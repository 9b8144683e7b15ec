"""What span.c and shortcuts.c provide. An `address` must stay valid while its object lives."""

from collections.abc import Callable, Sized
from typing import Any, Final, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

class Span:
    """The base of regions and remote regions."""

    _owner: Any
    _offset: Final[int]
    _length: Final[int]
    _shortened: Final[bool]
    def _cover_region(self, owner: object, address: int, /) -> None:
        """Becomes the whole of the `fv_region` at `address`."""
    def _cover_remote(self, owner: object, address: int, /) -> None:
        """Becomes the whole of the `fv_remote_region` at `address`."""
    def __getitem__(self, key: slice) -> Any: ...

class Poster:
    """The base of connections."""

    _handle: Final[Any]
    def __init__(self, handle: object, address: int, /) -> None: ...

class Ticket:
    """The base of operations."""

    _channel: Any
    _region: object
    _ticket: int

def with_shortcut(general: _F, /) -> _F:
    """Returns a method in C, which calls `general` unless a plain call succeeds."""

def configure(operation: type[Ticket], abandoned: Sized, nap_ns: int, /) -> None:
    """Says what posts return, when a wait has regions to sweep, and how long C may sleep."""
