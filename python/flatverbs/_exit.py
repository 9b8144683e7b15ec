"""Finishes the work that nobody has closed: when its owner is dropped, and when the process ends.

Exiting takes two steps. The first waits for posted work and refuses nothing, because daemon threads
and other `atexit` functions still run. The second shuts the devices down, which tells the peers
that this side has ended in order. It is left out if the process has failed.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from ._arguments import nanoseconds
from ._closing import CLOSE_TIMEOUT
from ._enums import ConnectionState
from ._errors import Closed, Error, WrongProcess, check, failure
from ._fast import roots, shut_down_last
from ._info import query_connection
from ._lifetime import Claim, claims, devices, sweep
from ._native import ffi, lib
from ._operation import drain_up_to
from ._waiting import UNFINISHED, Attempt, Deadline, persist


class _Process:
    """What a forked child starts afresh."""

    def __init__(self) -> None:
        self.raised = False
        self.has_exit_hook = False
        self.bootstrap: FrameType | None = None
        """In a child of `multiprocessing`, the frame that catches what the target raises."""
        self.closers: set[_thread.LockType] = set()
        """A lock for each dropped owner of unfinished work, which is held until that is closed."""

    @property
    def has_failed(self) -> bool:
        """Whether it is ending by an uncaught exception or, as a child, with a status above 0."""
        # In Python 3.13, a child's exception is gone before any hook runs.
        return self.raised or bool(self.bootstrap and self.bootstrap.f_locals.get("exitcode"))


_process = _Process()
os.register_at_fork(after_in_child=partial(_Process.__init__, _process))


def _report(when: str, error: Error) -> None:
    print(f"flatverbs: posted work was lost {when}: {error}", file=sys.stderr, flush=True)


def _finish(attempt: Attempt, timeout: float | None, when: str) -> bool:
    """Waits where nobody could catch a failure. Returns whether the work has finished."""
    try:
        check(persist(attempt, timeout))
    except Closed:
        pass
    except Error as error:
        _report(when, error)
        return False
    return True


class WorkClaim(Claim):
    """The claim of a connection or a group, whose work goes on for a while if it is dropped."""

    __slots__ = ("_closer",)

    noun: str
    shutdown: Callable[[Any, int], int]

    def __init__(self, release: Callable[[Any], None], kept: object, device: Any) -> None:
        super().__init__(f"fv_{self.noun}", release, kept, device)
        self._closer: object = None

    def connections(self) -> list[Any]:
        """Returns the connections that may have work. Keep `handle()` while using them."""
        raise NotImplementedError

    def _drop(self) -> None:
        if self._closer is None:
            if _process.has_failed:  # so the work is left to the exit, which says no goodbye
                roots.add(self.watch(self.out[0]))
                return
            result = self.shutdown(self.out[0], 0)
            if result < 0:
                self._drop_unfinished(result)
            else:
                self._closer = False
        if not self._closer:
            self.release()
            sweep()

    def _drop_unfinished(self, result: int) -> None:
        error, when = failure(result), f"after a {self.noun} was dropped"
        if result in UNFINISHED:
            self._start_closer(when)
        else:
            self._closer = False
        if not self._closer:
            _report(when, error)
        message = f"a {self.noun} was dropped with unfinished work; close or abort it first"
        warnings.warn(message, ResourceWarning, stacklevel=4)

    def _start_closer(self, when: str) -> None:
        def close() -> None:
            try:
                _finish(partial(self.shutdown, self.out[0]), CLOSE_TIMEOUT, when)
                self.release()
                sweep()
            finally:
                _process.closers.discard(running)
                running.release()

        running = _thread.allocate_lock()
        running.acquire()
        try:
            self._closer = running
            _process.closers |= {running}
            # `threading` takes locks, which the code that this finalizer interrupts may hold.
            _thread.start_new_thread(close, ())
        except RuntimeError:
            self._closer = False
            _process.closers.discard(running)


def _finish_work(deadline: Deadline) -> None:
    owners = [(claim, claim.handle()) for claim in claims(WorkClaim)]
    unfinished = []
    for connection in (each for claim, handle in owners if handle for each in claim.connections()):
        with suppress(WrongProcess):
            info = query_connection(connection)
            if info.finished_ticket < info.last_ticket and info.state < ConnectionState.FAILED:
                unfinished.append((connection, info.last_ticket))
    for connection, ticket in unfinished:
        wait = partial(drain_up_to, connection, ticket)
        if not _finish(wait, deadline.left(), "at exit"):
            lib.fv_connection_abort(connection)
    del owners
    for running in _process.closers.copy():
        with running:
            pass


@atexit.register
def _on_exit() -> None:
    _process.raised |= hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    deadline = Deadline(CLOSE_TIMEOUT)
    _finish_work(deadline)
    if not _process.has_failed and (handles := devices.values()):
        roots.update(handles)
        addresses = [int(ffi.cast("uintptr_t", handle)) for handle in handles]
        shut_down_last(addresses, nanoseconds("timeout", deadline.left() or 0))


def _on_child_exit() -> None:
    import threading

    def finish() -> None:
        for thread in others:
            thread.join()
        deadline = Deadline(CLOSE_TIMEOUT)
        _finish_work(deadline)
        if not _process.has_failed:
            for device in devices.values():
                _finish(partial(lib.fv_device_shutdown, device), deadline.left(), "at exit")

    error = sys.exc_info()[1]
    _process.raised |= bool(error.code) if isinstance(error, SystemExit) else error is not None
    ending = threading.current_thread(), threading.main_thread()
    others = [each for each in threading.enumerate() if not each.daemon and each not in ending]
    if others:  # they may still post, and the child waits for them only after this returns
        threading.Thread(target=finish, name="flatverbs exit").start()
    else:
        finish()


def watch_child_exit() -> None:
    """Covers a child of `multiprocessing`, which leaves by `os._exit` and so skips `atexit`."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and not _process.has_exit_hook:
        import threading
        from multiprocessing.util import Finalize

        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame and frame.f_code.co_name != "_bootstrap":
            frame = frame.f_back
        _process.bootstrap = frame
        Finalize(None, _on_child_exit, exitpriority=-100)
        _process.has_exit_hook = True
