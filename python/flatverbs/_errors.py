"""One exception for each kind of failure, and the step from a C result to one of them."""

import errno as codes

from ._native import ffi, lib


class Error(Exception):
    """The base of every failure. Each kind also derives from the builtin that fits it."""

    errno: int | None = None
    """The error number, as in the `errno` module."""

    status: int | None = None
    """The status of the work completion behind it, if the device reported one."""

    rank: int | None = None
    """The rank of a group whose connection it is about, where that is known."""

    posted: int = 0
    """After `flatverbs.verbs` has failed to post several requests, how many of them went."""


class InvalidArgument(Error, ValueError):
    """An argument makes no sense."""

    errno = codes.EINVAL


class DecodeError(Error, ValueError):
    """Bytes or text are not what they should be: truncated, corrupt, or something else."""

    errno = codes.EBADMSG


class OutOfBounds(Error, IndexError, ValueError):
    """A range reaches outside its region."""

    errno = codes.ERANGE


class AccessDenied(Error, PermissionError):
    """A region or the user lacks the permission."""

    errno = codes.EACCES


class MessageTooLong(Error, ValueError):
    """A message is longer than the connection carries, or than its buffer holds.

    A `Messenger` carries messages of any size.
    """

    errno = codes.EMSGSIZE


class BadMemory(Error, BufferError, ValueError):
    """The memory cannot be registered or used: it is scattered, unmapped or out of reach."""

    errno = codes.EFAULT


class NoDevice(Error, OSError):
    """There is no such device, port or GID."""

    errno = codes.ENODEV


class PortDown(Error, ConnectionError):
    """The port is down."""

    errno = codes.ENETDOWN


class Unsupported(Error, OSError, NotImplementedError):
    """The device or its library lacks the feature."""

    errno = codes.EOPNOTSUPP


class OutOfMemory(Error, MemoryError):
    """Memory, locked memory or a queue has run out."""

    errno = codes.ENOMEM


class Busy(Error, BufferError):
    """The object is still in use."""

    errno = codes.EBUSY


class WouldBlock(Error, BlockingIOError):
    """There is no room or no event, and the call was told not to wait."""

    errno = codes.EAGAIN


class Timeout(Error, TimeoutError):
    """The wait has ended. The work goes on, and no message is lost."""

    errno = codes.ETIMEDOUT


class Cancelled(Error, OSError):
    """The operation was cancelled. Any part of it may have landed, and no more will."""

    errno = codes.ECANCELED


class Interrupted(Error, InterruptedError):
    """A signal ended a call that cannot be resumed."""

    errno = codes.EINTR


class Closed(Error, ValueError):
    """The object is closed."""

    errno = codes.EBADF


class WrongProcess(Error, RuntimeError):
    """The object belongs to the process that this one was forked from."""

    errno = codes.ECHILD


class NotConnected(Error, ConnectionError):
    """The connection has no peer yet."""

    errno = codes.ENOTCONN


class AlreadyConnected(Error, ConnectionError):
    """The connection has a peer already."""

    errno = codes.EISCONN


class PeerClosed(Error, ConnectionResetError):
    """The peer has closed the connection, or died."""

    errno = codes.ECONNRESET

    clean: bool | None = None
    """True if it closed in order, False if it died or aborted, None if that cannot be known."""


class Refused(Error, ConnectionRefusedError):
    """Nobody listens at that address, or the listener turned the connection down."""

    errno = codes.ECONNREFUSED


class AddressInUse(Error, OSError):
    """Something else listens at that address."""

    errno = codes.EADDRINUSE


class Unreachable(Error, ConnectionError):
    """This port cannot reach that peer."""

    errno = codes.ENETUNREACH


class ProtocolError(Error, ConnectionError):
    """The peer broke the set-up protocol, or a messenger's."""

    errno = codes.EPROTO


class RequestFailed(Error, ConnectionError):
    """The device failed a request, which ends the connection. `status` says how."""

    errno = codes.EIO


class SystemFailure(Error, OSError):
    """The system or the driver failed in some other way. `errno` says how."""


_KINDS: dict[int | None, type[Error]] = {kind.errno: kind for kind in Error.__subclasses__()} | {
    codes.EPERM: AccessDenied,
    codes.ENOBUFS: OutOfMemory,
    codes.ENOSYS: Unsupported,
    codes.EHOSTUNREACH: Unreachable,
    codes.EADDRNOTAVAIL: Unreachable,
}


def text_of(characters: object) -> str:
    """Returns a C string as text."""
    raw: bytes = ffi.string(characters)
    return raw.decode(errors="backslashreplace")


def failure(result: int, message: str | None = None, status: int | None = None) -> Error:
    """Returns the exception for a negative errno, by default with this thread's last message."""
    if message is None:
        message = text_of(lib.fv_last_error())
    error = _KINDS.get(-result, SystemFailure)(message)
    error.errno = -result
    error.status = status
    return error


def check(result: int) -> int:
    """Returns the result of a C call, or raises it if it is a failure."""
    if result < 0:
        raise failure(result)
    return result
