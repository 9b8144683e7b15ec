"""What the objects that stand for a C handle have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeVar

_R = TypeVar("_R", bound="Resource")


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


class Draining(Resource):
    """A resource that finishes its work at the end of a block, unless the block has raised."""

    __slots__ = ()

    @abstractmethod
    async def close_async(self) -> None: ...

    @abstractmethod
    def abort(self) -> None: ...

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.close_async()
        else:
            self.abort()
