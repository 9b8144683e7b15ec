"""The requests of one queue that the device has not finished with, and what they keep alive.

The device never sees a user's wr_id, which need not be unique. It gets a token: the number of the
ledger, and a serial number.
"""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import Busy, Error, InvalidArgument, failure
from .._lifetime import WeakValues
from .._native import ffi

T = TypeVar("T")

_HALF = 0xFFFFFFFF
_numbers = itertools.count(1)
_ledgers: WeakValues[Ledger] = WeakValues()


class Posted:
    """One request, from when it is built until the device is done with it."""

    __slots__ = ("__weakref__", "kept", "on_refusal", "on_success", "scratch", "wr_id")

    def __init__(self, wr_id: object) -> None:
        self.wr_id = wr_id
        self.kept: list[object] = []  # until it completes
        self.scratch: list[object] = []  # until it is posted
        self.on_success: Callable[[], None] | None = None
        self.on_refusal: Callable[[], None] | None = None


class Ledger:
    """The open requests of a send queue, which finish in order, or of a receive queue."""

    def __init__(self, ctype: str, *, ordered: bool) -> None:
        self._ctype = ffi.typeof(f"{ctype}[]")
        self._ctype_of_bad = ffi.typeof(f"{ctype} **")
        self._ordered = ordered
        self._open: OrderedDict[int, Posted] = OrderedDict()
        self._number = next(_numbers) & _HALF
        self._serials = itertools.count()
        self._lock = threading.RLock()
        self._busy = False
        _ledgers[self._number] = self

    def exclusively(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls `function` while nothing else is being posted."""
        with self._lock:
            if self._busy:
                raise Busy("a signal handler or finalizer used a queue in the middle of a post")
            try:
                self._busy = True
                return function(*arguments)
            finally:
                self._busy = False

    def post(
        self, queue: Any, owner: object, requests: tuple[Any, ...], submit: Callable[..., int]
    ) -> None:
        """Builds the requests and hands them to `submit(queue, list, bad)`, as to fv_post_send."""
        if requests:
            self.exclusively(self._post, queue, owner, requests, submit)

    def _post(
        self, queue: Any, owner: object, requests: tuple[Any, ...], submit: Callable[..., int]
    ) -> None:
        wrs, bad = ffi.new(self._ctype, len(requests)), ffi.new(self._ctype_of_bad)
        entries: list[Posted] = []
        went = 0
        try:
            self._build(owner, requests, wrs, entries)
            # All count as posted until one is named as refused: Ctrl-C can hide the result, and
            # Soft-RoCE can report a failure, name no request, and run them all later.
            went = len(entries)
            result = submit(queue, wrs, bad)
            if result < 0:
                raise _refusal(result, bad[0] - wrs if bad[0] else 0)
        finally:
            if bad[0]:
                went = bad[0] - wrs
            for entry in entries:
                entry.scratch.clear()
            for index in reversed(range(went, len(entries))):
                self._withdraw(wrs[index].wr_id, entries[index])

    def _build(
        self, owner: object, requests: tuple[Any, ...], wrs: Any, entries: list[Posted]
    ) -> None:
        for index, request in enumerate(requests):
            wr, entry = wrs[index], Posted(request.wr_id)
            entries.append(entry)
            wr.wr_id = self.enter(entry)
            if index:
                wrs[index - 1].next = wrs + index
            try:
                request._fill(wr, entry, owner)
            except OverflowError as error:
                name = type(request).__name__
                raise InvalidArgument(f"a field of this {name} is out of range: {error}") from None

    def enter(self, entry: Posted) -> int:
        """Adds a request, and returns its token."""
        token = self._number << 32 | next(self._serials) & _HALF
        self._open[token] = entry
        return token

    def drop(self, token: int) -> None:
        """Forgets a request that will never complete."""
        self._open.pop(token, None)

    def _withdraw(self, token: int, entry: Posted) -> None:
        self.drop(token)
        entry.kept.clear()
        if entry.on_refusal is not None:
            entry.on_refusal()

    def clear(self) -> None:
        """Forgets all requests, once the queue has been reset or destroyed."""
        self._open = OrderedDict()


def _refusal(result: int, posted: int) -> Error:
    error = failure(result)
    error.posted = posted
    return error


def find(token: int) -> Posted | None:
    """Returns the request of a completion, or None if its queue has gone."""
    ledger = _ledgers.get(token >> 32)
    return None if ledger is None else ledger._open.get(token)


def finish(token: int, succeeded: bool) -> None:
    """Takes the request of a completion out of its ledger. It may be repeated after any step.

    In a send queue, the unsignalled requests before it have succeeded, or they would have had
    completions of their own. The caller holds the lock of the CQ, which keeps them in order.
    """
    ledger = _ledgers.get(token >> 32)
    if ledger is None:
        return
    entries = ledger._open
    while token in entries:
        try:
            oldest = next(iter(entries)) if ledger._ordered else token
        except RuntimeError:  # another thread has just posted
            continue
        on_success = entries[oldest].on_success
        if on_success is not None and (succeeded or oldest != token):
            on_success()
        del entries[oldest]
