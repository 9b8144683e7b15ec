//! Errors, and errors that hand a buffer back.

use std::{fmt, io};

use crate::{Connection, sys};

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Declares each kind beside its errno.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $($errno:ident)|+,)*) => {
        /// What sort of failure an [`Error`] is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
            /// Any other failure of the system: see [`Error::errno`].
            Other,
        }

        impl ErrorKind {
            fn of(errno: i32) -> Self {
                match errno {
                    $($(libc::$errno)|+ => Self::$kind,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

kinds! {
    /// An argument makes no sense.
    InvalidInput = EINVAL,
    /// Bytes or text do not decode.
    Decode = EBADMSG,
    /// A range is outside its region.
    OutOfBounds = ERANGE,
    /// A region or the user lacks the permission.
    PermissionDenied = EACCES | EPERM,
    /// A message is too long for its buffer. A [`Messenger`](crate::Messenger) takes any size.
    MessageTooLong = EMSGSIZE,
    /// The memory cannot be registered.
    BadMemory = EFAULT,
    /// There is no such device, port or GID.
    NoDevice = ENODEV,
    /// The port is down.
    PortDown = ENETDOWN,
    /// The device or its library lacks the feature.
    Unsupported = EOPNOTSUPP | ENOSYS,
    /// Memory, or locked memory, has run out.
    OutOfMemory = ENOMEM,
    /// The object is still in use.
    Busy = EBUSY,
    /// The backlog is full, and the request was told not to wait.
    WouldBlock = EAGAIN,
    /// The wait has ended, and the work goes on.
    TimedOut = ETIMEDOUT,
    /// The work was cancelled. Any part of it may have landed, and no more will.
    Cancelled = ECANCELED,
    /// A signal ended a call. The waits of this crate go on instead.
    Interrupted = EINTR,
    /// The object is closed.
    Closed = EBADF,
    /// The object belongs to the parent of this forked process.
    WrongProcess = ECHILD,
    /// The connection has no peer yet.
    NotConnected = ENOTCONN,
    /// The connection has a peer already.
    AlreadyConnected = EISCONN,
    /// Something else listens at the address.
    AddrInUse = EADDRINUSE,
    /// The host does not resolve, or is not this machine's to listen on.
    AddrNotAvailable = EADDRNOTAVAIL,
    /// Nobody listens at the address.
    ConnectionRefused = ECONNREFUSED,
    /// The peer has closed or died.
    PeerClosed = ECONNRESET,
    /// The device failed a request, which ends its connection.
    RequestFailed = EIO,
    /// This port cannot reach that peer, or the peer does not answer.
    Unreachable = ENETUNREACH | EHOSTUNREACH,
    /// The peer broke the set-up protocol, or a messenger's.
    Protocol = EPROTO,
}

/// A failure. Its text says what failed, why, and what to do.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>); // boxed, so that results on the fast path stay small

#[derive(Clone, PartialEq, Eq)]
struct Details {
    errno: i32,
    message: String,
    rank: Option<u32>,
    clean: Option<bool>,
}

impl Error {
    #[cold]
    pub(crate) fn new(errno: i32, message: String) -> Self {
        Self(Box::new(Details {
            errno,
            message,
            rank: None,
            clean: None,
        }))
    }

    /// Adds what the connection that it is about knows of its peer.
    #[cold]
    pub(crate) fn about(mut self, connection: &Connection) -> Self {
        self.0.rank = connection.rank;
        if self.kind() == ErrorKind::PeerClosed {
            self.0.clean = match connection.query().map(|info| info.peer_end) {
                Ok(sys::FV_PEER_END_CLEAN) => Some(true),
                Ok(sys::FV_PEER_END_ABRUPT) => Some(false),
                _ => None,
            };
        }
        self
    }

    /// For a peer that has said goodbye in a way that its connection does not know of.
    pub(crate) fn ended_cleanly(mut self) -> Self {
        self.0.clean = Some(true);
        self
    }

    /// The failure for which the library has just returned `result` on this thread.
    #[cold]
    pub(crate) fn last(result: i64) -> Self {
        Self::new(-result as i32, sys::last_error())
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(self.errno())
    }

    /// The positive errno behind [`kind`](Self::kind).
    pub fn errno(&self) -> i32 {
        self.0.errno
    }

    /// The peer's rank, if it comes from a connection of a group, or from a
    /// [`Group::recv`](crate::Group::recv) that reports the end of one.
    pub fn rank(&self) -> Option<u32> {
        self.0.rank
    }

    /// For [`PeerClosed`](ErrorKind::PeerClosed): `true` if the peer closed in order, with all its
    /// work finished, and `false` if it died or aborted. `None` where that cannot be known, as with
    /// a peer of release 1.0.
    pub fn clean(&self) -> Option<bool> {
        self.0.clean
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(io::Error::from_raw_os_error(error.errno()).kind(), error)
    }
}

/// An [`Error`], with the buffer that the call had taken. `?` turns it into an `Error`.
pub struct Failure<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffer, which the device is done with. A failed read may have changed it.
    pub buffer: B,
}

impl<B> fmt::Display for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failure<B> {}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

impl<B> From<Failure<B>> for io::Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error.into()
    }
}
