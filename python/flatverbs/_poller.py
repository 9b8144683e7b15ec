"""A changing set of connections and listeners, which one thread can serve."""

from __future__ import annotations

import errno
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._arguments import c_string, unsigned
from ._closing import Draining
from ._connection import Connection
from ._dialing import DIAL_TIMEOUT, dial, dial_async
from ._enums import Ready
from ._errors import InvalidArgument, Timeout, check
from ._lifetime import Claim, sweep
from ._listener import Listener
from ._members import Member, MemberClaim, MemberListener, Membership, Sources, listener_key
from ._native import ffi, lib
from ._waiting import Descriptor, persist

if TYPE_CHECKING:
    from ._device import Device

_BATCH = 128
_ENTRIES = ffi.typeof(f"fv_ready[{_BATCH}]")
_KEY = ffi.typeof("uintptr_t")
_READY = [Ready(bits) for bits in range(2 * max(Ready))]


def _key_of(entry: Any) -> int:
    return listener_key(entry.listener) if entry.listener else int(ffi.cast(_KEY, entry.context))


class _Wait:
    """One call of `wait`. C reports `FINISHED` once, so an interrupted call hands that back."""

    __slots__ = ("_entries", "_finished", "_poller", "found")

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._entries = ffi.new(_ENTRIES)
        self._finished: list[int] = []
        self.found: dict[Any, int] = {}

    def attempt(self, timeout_ns: int) -> int:
        poller, found = self._poller, self.found
        if poller._finished or poller._membership.interrupted:
            self._recall()
        count = lib.fv_poller_wait(
            poller._handle, self._entries, _BATCH, 0 if found else timeout_ns
        )
        if count < 0:
            return int(count)
        for entry in self._entries[0:count]:
            # Another thread may have closed it since, or be about to return it from `dial`.
            if source := poller._sources.get(_key_of(entry)):
                found[source] = found.get(source, 0) | entry.events
        return 0 if found else -errno.EAGAIN

    def _recall(self) -> None:
        poller, interrupted = self._poller, self._poller._membership.interrupted
        for key in sorted(interrupted):  # listeners first, so that a client is accepted first
            if (source := poller._sources.get(key)) and (events := source._rescued()):
                self.found[source] = events
            else:
                interrupted.discard(key)
        self._finished, poller._finished = self._finished + poller._finished, []
        for key in self._finished:
            if source := poller._sources.get(key):
                self.found[source] = self.found.get(source, 0) | Ready.FINISHED

    def result(self) -> list[tuple[Any, Ready]]:
        sweep()
        return [(source, _READY[events]) for source, events in self.found.items()]

    def hand_back(self) -> None:
        reported = [_key_of(each) for each in self._entries if each.events & Ready.FINISHED.value]
        self._poller._finished += self._finished + reported


class Poller(Draining):
    """Connections and listeners that one thread can serve, from `Device.poller`.

    Its members are ordinary connections, which any thread or task may use while another waits
    here. They share queues and buffers. It holds each member and listener until that is closed.
    A `with` block closes them all, or aborts them if the block raises anything but `SystemExit`.
    """

    __slots__ = (
        *("__weakref__", "_closed", "_descriptor", "_finished", "_handle", "_membership"),
        "_sources",
    )

    def __init__(self, device: Device, handle: Any, post_timeout: float | None) -> None:
        self._handle = handle
        self._closed = False
        self._sources = Sources()
        self._membership = Membership(device, handle, self._sources, post_timeout)
        self._descriptor = Descriptor(handle, lib.fv_poller_fd)
        self._finished: list[int] = []

    @property
    def closed(self) -> bool:
        """Whether it has been closed or aborted, or its device has been closed."""
        return self._closed or self._membership.device.closed

    def listen(self, host: str, port: int = 0) -> Listener:
        """As `Device.listen`. Its clients become members as they are accepted.

        One that cannot be served, for lack of descriptors, memory or queue pairs, is told why, and
        nothing is raised here.
        """
        address = c_string("host", host), unsigned("port", port, 16)
        device = self._membership.device._handle
        claim = Claim("fv_listener", lib.fv_listener_release, self._handle, device)
        handle = claim.acquire(lambda out: check(lib.fv_poller_listen(self._handle, *address, out)))
        listener = MemberListener(self._membership, handle, host)
        self._membership.hold(listener)
        return listener

    def _new_member(self) -> Member:
        claim = MemberClaim(self._membership)
        handle = claim.acquire(lambda out: check(lib.fv_poller_connection(self._handle, out)))
        return claim.member(handle, self._membership)

    def _hold(self, member: Member) -> Connection:
        self._membership.hold(member)
        return member

    def connection(self) -> Connection:
        """Makes a member that has no peer yet. Exchange its `endpoint`, and `connect` it."""
        return self._hold(self._new_member())

    def dial(
        self, host: str, port: int, timeout: float | None = DIAL_TIMEOUT, *, retry_for: float = 0
    ) -> Connection:
        """As `Device.dial`. The connection is a member once this has returned it."""
        return self._hold(dial(self._new_member, host, port, timeout, retry_for))

    async def dial_async(
        self, host: str, port: int, timeout: float | None = DIAL_TIMEOUT, *, retry_for: float = 0
    ) -> Connection:
        """As `dial`, on the running event loop."""
        return self._hold(await dial_async(self._new_member, host, port, timeout, retry_for))

    def watch(self, member: Connection, events: Ready) -> None:
        """Sets what a member asks for beyond the usual: `Ready.FINISHED`, or `Ready.NONE`.

        With `FINISHED` it does its own flow control: `MESSAGE` comes however full its backlog.
        """
        if not isinstance(member, Member) or member._membership is not self._membership:
            raise InvalidArgument(f"cannot watch {member!r}: it is no member of this poller")
        member._watch(unsigned("events", events, 32))

    def wait(self, timeout: float | None = None) -> list[tuple[Any, Ready]]:
        """Blocks until listeners or members are ready, and lists each once, with what for.

        Returns `[]` when the time is up. If over 128 are ready, they take turns. `MESSAGE` is held
        back while a member's backlog is full, so that sending one answer never blocks. An answer
        through a `Messenger` can block, so give it a timeout.
        """
        call = _Wait(self)
        try:
            with suppress(Timeout):
                check(persist(call.attempt, timeout, "nothing is ready"))
            return call.result()
        except BaseException:
            call.hand_back()
            raise

    async def wait_async(self, timeout: float | None = None) -> list[tuple[Any, Ready]]:
        """As `wait`, on the running event loop. Cancelling it loses nothing."""
        call = _Wait(self)
        try:
            with suppress(Timeout):
                check(await self._descriptor.persist(call.attempt, timeout, line="wait"))
            return call.result()
        except BaseException:
            call.hand_back()
            raise

    def fileno(self) -> int:
        """Returns its descriptor, which is readable when `wait(0)` may find something."""
        return self._descriptor.fileno()

    def _shutdown(self, timeout_ns: int) -> int:
        return int(lib.fv_poller_shutdown(self._handle, timeout_ns))

    async def _shutdown_async(self, timeout: float | None) -> int:
        from ._aio import poll

        return await poll(self._shutdown, timeout)

    def abort(self) -> None:
        """Closes its members and listeners at once. Unfinished work may or may not take effect."""
        self._closed = True
        lib.fv_poller_abort(self._handle)
        for source in self._sources.copy().values():
            if isinstance(source, Member):
                source._forget()
            else:
                source.close()
        sweep()

    def __repr__(self) -> str:
        members = sum(key > 0 for key in self._sources.copy())
        return f"<flatverbs.Poller, {'closed' if self.closed else f'{members} members'}>"
