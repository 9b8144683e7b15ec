"""What the C files of python/ provide. An `address` must stay valid while its object lives."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, TypeVar

from ._errors import Error
from ._message import Message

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

class PoolList:
    """The base of blocks and remote blocks."""

    def _cover(self, address: int, is_remote: bool, /) -> None:
        """Becomes the `fv_blocks` or `fv_remote_blocks` at `address`."""

class Poster:
    """The base of connections."""

    _handle: Final[Any]
    def __init__(self, handle: object, address: int, /) -> None: ...

class Ticket:
    """The base of operations."""

    _channel: Any
    _region: object
    _ticket: int
    _cancelled: bool

def with_shortcut(general: _F, /) -> _F:
    """Returns a method in C, which calls `general` unless a plain call succeeds."""

def configure(operation: type[Ticket], abandoned: dict[Any, Any], nap_ns: int, /) -> None:
    """Says what posts return, when a wait has regions to sweep, and how long C may sleep."""

class Receiver:
    """The base of inboxes. Its shortcuts find nothing unless a plain receive succeeds.

    They wait for 20 µs, or for one nap if the timeout is None, or not at all if it is under 2 ms.
    """

    _handle: Final[Any]
    rescued: Final[deque[Message | Error]]
    def __init__(self, handle: object, address: int, rescued: deque[Any], /) -> None:
        """Takes the `fv_connection` at `address`, or 0 for no shortcuts."""
    def __getitem__(self, timeout: float | None, /) -> Message | None:
        """Takes the next message. No signal handler runs after a subscript, as after a call."""
    def _gather(self, messages: list[Message], limit: int, timeout: float | None, /) -> None:
        """Takes up to `limit` messages, and appends them."""

def configure_messages(message: type[Message], send: object, write: object, /) -> None:
    """Says what receives return, and its two kinds."""

roots: set[Any]
"""Lives until the process ends."""

class Holder:
    """The base of claims. One that is collected with its C object unreleased joins `roots`."""

    out: Final[Any]
    kept: Any
    def __init__(self, out: Any, release: Callable[[Any], int | None], kept: object, /) -> None: ...
    def release(self) -> int | None:
        """Releases `out[0]` unless that is done, drops `kept`, and leaves `roots`, in one step.

        Returns 0; or C's refusal, and nothing changes; or None while another call is at it. A
        release function in Python is called again after it has raised, so it must use `once`.
        """

def uninterrupted(function: _F, /) -> _F:
    """Makes `function` start again if a signal handler raises in it, and raise that at its end.

    Handlers run only as a function starts, after a call, and where a loop turns. So statements with
    none of these between them are one step, and `function` must bear repeating after any step.
    """

def finalizer(function: _F, /) -> _F:
    """As `uninterrupted`, but the code that the finalizer has interrupted gets the exception."""

def shut_down_last(devices: list[int], timeout_ns: int, /) -> None:
    """Has the devices at these addresses shut down once the interpreter has gone."""
