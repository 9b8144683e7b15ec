"""How the objects that stand for a C handle are closed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeVar

from ._arguments import nanoseconds
from ._errors import check
from ._waiting import persist

_R = TypeVar("_R", bound="Resource")

CLOSE_TIMEOUT = 10.0


class Resource(ABC):
    """Belongs to one process, and ends with a `with` or `async with` block."""

    __slots__ = ()

    @property
    @abstractmethod
    def closed(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: _R) -> _R:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()

    async def __aenter__(self: _R) -> _R:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {type(self).__name__} belongs to its process, and cannot be pickled or copied; "
            "endpoints, remote regions and group addresses can"
        )


def _is_ordinary_end(kind: type[BaseException] | None) -> bool:
    """Tells whether code that ended with this exception, if any, has done what it meant to."""
    return kind is None or issubclass(kind, SystemExit)


class Draining(Resource):
    """A resource with posted work. Closing it is: repeat C's shutdown, and then abort."""

    __slots__ = ()

    @abstractmethod
    def _shutdown(self, timeout_ns: int) -> int: ...

    @abstractmethod
    async def _shutdown_async(self, timeout: float | None) -> int: ...

    @abstractmethod
    def abort(self) -> None: ...

    def _check(self, result: int) -> int:
        return check(result)

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Waits for all unfinished operations together, and closes. Closing again does nothing.

        If work is lost or the time runs out, it raises that, and is closed all the same. Waiters
        are woken, unread messages are dropped, and the device is done with all memory.
        """
        nanoseconds("timeout", timeout or 0)  # a mistake here must not abort the work
        try:
            self._check(persist(self._shutdown, timeout))
        finally:
            self.abort()

    async def close_async(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `close`, on the running event loop."""
        nanoseconds("timeout", timeout or 0)
        try:
            self._check(await self._shutdown_async(timeout))
        finally:
            self.abort()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if _is_ordinary_end(kind):
            self.close()
        else:
            self.abort()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if _is_ordinary_end(kind):
            await self.close_async()
        else:
            self.abort()
