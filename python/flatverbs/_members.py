"""What a poller reports on: its members and its listeners.

A poller holds them, and they refer to it only weakly, so that dropping it drops them at once. Its C
object lasts until the last of them has gone.
"""

from __future__ import annotations

import weakref
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from ._connection import Connection, ConnectionClaim
from ._enums import Ready
from ._errors import check
from ._listener import Listener
from ._native import ffi, lib
from ._waiting import Descriptor, list_changed

if TYPE_CHECKING:
    from ._aio import Watcher
    from ._device import Device

_keys = count(1)
"""A member's context in C. Unlike its address, it is never used again."""


def listener_key(handle: Any) -> int:
    return -int(ffi.cast("intptr_t", handle))


def _changed(poller: Any, room: Any, capacity: int) -> int:
    return int(lib.fv_poller_changed(poller, ffi.cast("void **", room), capacity))


class Sources(dict[int, "Member | MemberListener"]):
    """A poller's members and listeners that are not closed, by key."""

    __slots__ = ("__weakref__",)


class Membership:
    """What the members and listeners of one poller share."""

    __slots__ = ("_sources", "_watchers", "device", "interrupted", "poller", "post_timeout")

    def __init__(
        self, device: Device, poller: Any, sources: Sources, post_timeout: float | None
    ) -> None:
        self.device = device
        self.poller = poller
        self.post_timeout = post_timeout
        self._sources = weakref.ref(sources)
        self._watchers: dict[object, Watcher] = {}
        self.interrupted: set[int] = set()
        """Those that may hold what an interrupted call took from C, which C no longer reports."""

    def hold(self, source: Member | MemberListener) -> None:
        if (sources := self._sources()) is not None:
            sources[source._key] = source

    def let_go(self, source: Member | MemberListener) -> None:
        if (sources := self._sources()) is not None:
            sources.pop(source._key, None)

    def descriptor(self, connection: Any, key: int) -> Descriptor:
        changed = partial(list_changed, partial(_changed, self.poller), "uintptr_t")
        descriptor = Descriptor(connection, lib.fv_connection_fd, lib.fv_connection_arm, changed)
        descriptor.member, descriptor.watchers = key, self._watchers
        return descriptor


class Member(Connection):
    __slots__ = ("_key", "_membership")
    _key: int
    _membership: Membership

    def _watch(self, events: int) -> None:
        check(lib.fv_poller_watch(self._handle, events, ffi.cast("void *", self._key)))

    def _rescued(self) -> int:
        return Ready.MESSAGE if self._inbox.rescued else 0

    def _forget(self) -> None:
        self._membership.let_go(self)
        super()._forget()


class MemberClaim(ConnectionClaim):
    """The claim for a member, which keeps the poller's C object alive."""

    __slots__ = ("_key", "_poller")

    def __init__(self, membership: Membership) -> None:
        super().__init__(membership.device._handle)
        self._poller = membership.poller
        self._key = next(_keys)

    def member(self, handle: Any, membership: Membership) -> Member:
        """Returns the object for the handle that this watches."""
        descriptor = membership.descriptor(handle, self._key)
        member = Member(handle, descriptor, self.kept, membership.post_timeout)
        member._key, member._membership = self._key, membership
        member._inbox.on_rescue = partial(membership.interrupted.add, self._key)
        member._watch(0)
        return member


class MemberListener(Listener):
    __slots__ = ("_key", "_membership")

    def __init__(self, membership: Membership, handle: Any, host: str) -> None:
        super().__init__(membership.device, handle, host, membership.post_timeout)
        self._key, self._membership = listener_key(handle), membership

    def _rescued(self) -> int:
        return Ready.CLIENT if self._accepted else 0

    def _claim(self) -> MemberClaim:
        return MemberClaim(self._membership)

    def _client(self, claim: Any, handle: Any) -> Connection:
        member: Member = claim.member(handle, self._membership)
        self._membership.hold(member)
        return member

    def accept(self, timeout: float | None = None) -> Connection:
        try:
            return super().accept(timeout)
        except BaseException:
            self._membership.interrupted.add(self._key)
            raise

    async def accept_async(self, timeout: float | None = None) -> Connection:
        try:
            return await super().accept_async(timeout)
        except BaseException:
            self._membership.interrupted.add(self._key)
            raise

    def close(self) -> None:
        for client in list(self._accepted):
            client.abort()
        super().close()
        self._membership.let_go(self)
