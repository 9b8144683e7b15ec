"""When the claim of a native object is released.

An object is destroyed once it is closed and has no users. Its users are the objects made from it,
the calls that are running on it, and the requests that name it. Whoever leaves last destroys it, so
closing never waits, and no order of closing or collection can be wrong. Every step is one atomic
operation on a dict or a list, which makes it safe in finalizers and signal handlers too, and
closing can be repeated after any step.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .._errors import Closed, Error, InvalidArgument, WrongProcess, check, failure
from .._fast import finalizer, uninterrupted
from .._lifetime import Claim, WeakValues
from .._native import ffi

if TYPE_CHECKING:
    from ._context import Context

T = TypeVar("T")
R = TypeVar("R", bound="Resource")


class _ThreadState(threading.local):
    postponed: list[Resource] | None = None


_thread = _ThreadState()
_everything: WeakValues[Resource] = WeakValues()
_undestroyable: set[Resource] = set()


class Resource:
    """A native object. It keeps the objects that it was made from alive.

    Closing it closes those that were made from it first. Leaving a `with` block closes it, and so
    does dropping the last reference.
    """

    # A class attribute, because a finalizer can run after this module's globals are gone.
    _exiting = staticmethod(sys.is_finalizing)

    _shown: ClassVar[tuple[str, ...]] = ()
    _pointer: Any = ffi.NULL
    _closed = True
    _ours = False

    @property
    def closed(self) -> bool:
        """Whether the object is closed, or belongs to the process that forked this one."""
        return self._closed

    def close(self) -> None:
        """Closes the object and all that was made from it. Any thread may, any number of times."""
        if not self._ours:
            return
        self._closed = True
        try:
            for dependant in reversed(self._dependants()):
                dependant.close()
        finally:
            error = self._destroy_if_due()
        if error is not None:
            raise error

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @finalizer
    def __del__(self) -> None:
        try:
            self.close()
        except Error:  # Nobody is there to hear it, and what failed keeps its memory.
            return

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} is a live object: it cannot be copied or pickled")

    def __repr__(self) -> str:
        fields = ["closed"] if self._closed else [f"{n}={getattr(self, n)!r}" for n in self._shown]
        return f"<{' '.join([type(self).__name__, *fields])}>"

    def _create(
        self,
        ctype: str,
        create: Callable[[Any], int],
        destroy: Callable[[Any], int | None],
        *parents: Resource | None,
    ) -> None:
        """Makes the native object, by a call that writes its pointer through its argument."""
        if self._ours:
            raise InvalidArgument(f"this {type(self).__name__} has been made already")
        self._claim = Claim(ctype, destroy)
        out = self._claim.out
        self._users: dict[object, weakref.ref[Resource] | None] = {create: None}
        self._parents: dict[object, Resource] = {}
        self._ours, self._closed = True, False
        try:
            _everything[id(self)] = self
            for parent in parents:
                if parent is not None:
                    self._depend_on(parent)
            check(_in_range(create, out))
        except BaseException:
            self._closed = True
            raise
        finally:
            self._pointer = out[0]
            del self._users[create]
            self._destroy_if_due()

    def _call(self, function: Callable[..., int], *arguments: object) -> int:
        """Calls a C function on the native object, and raises its failure."""
        return check(self._use(function, *arguments))

    def _use(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls `function(pointer, *arguments)`, during which the pointer stays good."""
        token = object()
        try:
            self._users[token] = None
            if self._closed:
                raise self._closed_error()
            return function(self._pointer, *arguments)
        except OverflowError as error:
            raise InvalidArgument(f"an argument is out of range: {error}") from None
        finally:
            self._users.pop(token, None)
            if self._closed:
                self._destroy_if_due()

    def _dependants(self) -> list[Resource]:
        """Returns the objects that were made from it, oldest first."""
        references = filter(None, self._users.copy().values())
        return [dependant for reference in references if (dependant := reference()) is not None]

    def _closed_error(self) -> Error:
        name = type(self).__name__
        if self._ours:
            return Closed(f"this {name} is closed")
        return WrongProcess(f"this {name} belongs to the parent process; open the device again")

    def _acquire(self, token: object, dependant: Resource | None = None) -> None:
        self._users[token] = None if dependant is None else weakref.ref(dependant)
        if self._closed:
            self._release(token)
            raise self._closed_error()

    def _release(self, token: object) -> None:
        self._users.pop(token, None)
        self._destroy_if_due()

    def _depend_on(self, parent: Resource) -> object:
        """Has `parent` outlive this object, until `_leave` is given the token that this returns."""
        if parent._closed:
            raise parent._closed_error()
        token = object()
        self._parents[token] = parent
        parent._acquire(token, self)
        return token

    def _leave(self, token: object) -> None:
        parent = self._parents.get(token)
        if parent is not None:
            parent._release(token)
            self._parents.pop(token, None)

    def _destroy_if_due(self) -> Error | None:
        """Destroys the native object if its time has come, and returns the failure if any."""
        # At exit, a daemon thread may have been stopped with a lock held. The kernel cleans up.
        if not self._closed or self._users or not self._ours or self._exiting():
            return None
        if _thread.postponed is not None:
            _thread.postponed.append(self)
            return None
        result = self._claim.release()
        if result is None:
            return None
        if result < 0:
            # Kept, so that closing it or a parent again can try once more.
            _undestroyable.add(self)
            return failure(result)
        _undestroyable.discard(self)
        self._let_go()
        for token in self._parents.copy():
            self._leave(token)
        return None

    def _let_go(self) -> None:
        """Drops what the native object needed while it existed."""


class Owned(Resource):
    """A native object that belongs to an open device."""

    context: Context
    """The device that it was made on."""

    def _create_on(
        self,
        context: Context,
        ctype: str,
        create: Callable[[Any], int],
        destroy: Callable[[Any], int | None],
        *parents: Resource | None,
    ) -> None:
        self.context = context
        for parent in parents:
            if isinstance(parent, Owned):
                parent._require_context(context)
        self._create(ctype, create, destroy, context, *parents)

    def _require_context(self, context: Context) -> None:
        if self.context is not context:
            raise InvalidArgument(
                f"this {type(self).__name__} was made on another Context, of {self.context.name}; "
                f"objects that work together must come from the same one"
            )


class Hold:
    """Keeps a native object from being destroyed, for as long as this exists."""

    __slots__ = ("_resource",)

    def __init__(self, resource: Owned, context: Context) -> None:
        self._resource = resource
        resource._require_context(context)
        resource._acquire(id(self))

    @finalizer
    def __del__(self) -> None:
        self._resource._release(id(self))


def pointer_of(resource: R | None, kind: type[R], name: str) -> Any:
    """Returns the pointer of an object that the caller is about to depend on, or NULL."""
    return ffi.NULL if resource is None else require(resource, kind, name)._pointer


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def require(value: object, kind: type[T], name: str) -> T:
    """Returns `value`, which must be a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def undisturbed(function: Callable[[], T]) -> T:
    """Calls `function`, and puts off what this thread destroys meanwhile until it has returned.

    A finalizer or a signal handler can close an object between any two lines. While this thread
    holds a provider's lock or an unacknowledged event, destroying would deadlock or free it.
    """
    outer = _thread.postponed
    postponed: list[Resource] = []
    try:
        _thread.postponed = postponed
        return function()
    finally:
        _thread.postponed = outer
        if postponed:
            _catch_up(postponed)


@uninterrupted
def _catch_up(postponed: list[Resource]) -> None:
    for resource in postponed:
        resource._destroy_if_due()


def nonblocking(fd: int) -> int:
    os.set_blocking(fd, False)
    return fd


def _in_range(create: Callable[[Any], int], out: Any) -> int:
    try:
        return create(out)
    except OverflowError as error:
        raise InvalidArgument(f"an argument is out of range: {error}") from None


def _forget_everything() -> None:
    """Destroying an object in a forked child would destroy it for the parent as well."""
    for resource in _everything.values():
        resource._ours, resource._closed = False, True


os.register_at_fork(after_in_child=_forget_everything)
