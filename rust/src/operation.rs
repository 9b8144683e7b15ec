//! Work in flight, and the rule that it owns its memory.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, io};

use crate::buffer::sealed::Sealed;
use crate::call::{CANCELLED, TIMED_OUT, count};
use crate::{Connection, Error, Failure, Result, sys};

/// What an [`Operation`] gives when it succeeds: its region, an atomic's earlier value, a
/// [`Grant`](crate::Grant), or `()`.
pub trait Outcome: Sealed + Send + Sized + 'static {
    /// What a [`Failure`] hands back: the region, or `()` if there is none.
    type Returned: Send;

    /// What must stay alive while the device works.
    #[doc(hidden)]
    type Held: Send + 'static;

    #[doc(hidden)]
    fn succeed(held: Self::Held) -> Self;

    #[doc(hidden)]
    fn fail(held: Self::Held) -> Self::Returned;

    /// Whether `Held` can be dropped before its operation has finished.
    #[doc(hidden)]
    const GUARDS_ITSELF: bool = false;
}

/// Makes a type the outcome of the operations that hold it.
macro_rules! hands_back {
    ($type:ty, $guards_itself:literal) => {
        impl crate::Outcome for $type {
            type Returned = Self;
            type Held = Self;

            const GUARDS_ITSELF: bool = $guards_itself;

            #[inline]
            fn succeed(held: Self) -> Self {
                held
            }

            fn fail(held: Self) -> Self {
                held
            }
        }
    };
}
pub(crate) use hands_back;

impl Sealed for () {}
hands_back!((), true);

impl Sealed for u64 {}

impl Outcome for u64 {
    type Returned = ();
    /// Not a `Box`, which would claim that the library has no pointer to the word.
    type Held = Arc<AtomicU64>;

    fn succeed(old: Self::Held) -> Self {
        old.load(Ordering::Acquire)
    }

    fn fail(_: Self::Held) {}
}

/// Work that has been posted. It owns its buffer until it has finished, and waiting gives a `T`.
///
/// Dropping it does not [cancel](Self::cancel) the work. The buffer is then dropped by a later post, receive,
/// drain, close or registration, once the device is done with it.
pub struct Operation<'c, T: Outcome> {
    connection: Cow<'c, Connection>,
    ticket: u64,
    cancelled: bool,
    /// Empty once it has been handed back.
    held: Option<T::Held>,
}

impl<'c, T: Outcome> Operation<'c, T> {
    #[inline]
    pub(crate) fn new(connection: Cow<'c, Connection>, ticket: u64, held: T::Held) -> Self {
        Self {
            connection,
            ticket,
            cancelled: false,
            held: Some(held),
        }
    }

    /// Its place in the connection's order. Operations finish in the order of their tickets.
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Whether it has finished, well or badly, so that [`wait`](Self::wait) would not block.
    pub fn is_finished(&self) -> bool {
        self.connection.has_finished(self.ticket) || self.is_withdrawn()
    }

    /// Withdraws what the card has not been given of a write, a read or a batch. Never blocks.
    ///
    /// Gives `false`, and changes nothing, if the card has all of it or it is of another kind. After
    /// `true` any part may have landed, and no immediate is delivered. Waiting then fails with
    /// [`Cancelled`](crate::ErrorKind::Cancelled) once no more can land, and hands the buffer back.
    pub fn cancel(&mut self) -> Result<bool> {
        // SAFETY: the connection is alive.
        let result = unsafe { sys::fv_connection_cancel(self.connection.as_raw(), self.ticket) };
        self.cancelled |= count(result)? == 1;
        Ok(self.cancelled)
    }

    /// Whether it was cancelled and the device is done with its buffer, perhaps out of its turn.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.cancelled && self.connection.wait_for(self.ticket, Some(Duration::ZERO)) == CANCELLED
    }

    /// Waits until it and all earlier operations have finished.
    #[inline]
    pub fn wait(mut self) -> Result<T, Failure<T::Returned>> {
        let result = self.connection.wait_for(self.ticket, None);
        self.finish(result)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Then the work goes on, and the error holds
    /// the operation. To get the buffer back at once, [abort](Connection::abort) and wait again.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, WaitError<T>> {
        match self.connection.wait_for(self.ticket, Some(timeout)) {
            TIMED_OUT => Err(WaitError::TimedOut(Failure {
                error: Error::last(TIMED_OUT.into()).about(&self.connection),
                buffer: self.into_owned(),
            })),
            result => self.finish(result).map_err(WaitError::Failed),
        }
    }

    /// Makes it hold a clone of its connection instead of a borrow, so that it can be kept beside
    /// the connection or moved to another thread.
    pub fn into_owned(mut self) -> Operation<'static, T> {
        Operation {
            connection: Cow::Owned(Connection::clone(&self.connection)),
            ticket: self.ticket,
            cancelled: self.cancelled,
            held: self.held.take(),
        }
    }

    pub(crate) fn held(&self) -> &T::Held {
        self.held
            .as_ref()
            .expect("an operation gives up its buffer only as it ends")
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    #[inline]
    fn finish(&mut self, result: c_int) -> Result<T, Failure<T::Returned>> {
        if result != 0 {
            return Err(self.give_up(Error::last(result.into()).about(&self.connection)));
        }
        if self.cancelled {
            // So long ago that the library has forgotten.
            let message = "the operation was cancelled; any part of it may have landed";
            return Err(self.give_up(Error::new(libc::ECANCELED, message.into())));
        }
        Ok(T::succeed(self.take()))
    }

    #[cold]
    pub(crate) fn give_up(&mut self, error: Error) -> Failure<T::Returned> {
        // A failed connection has finished every ticket. If it is the wait that failed, the device
        // must be stopped before the buffer is anyone else's.
        if self.connection.finished() < self.ticket && !self.is_withdrawn() {
            self.connection.abort();
        }
        Failure {
            error,
            buffer: T::fail(self.take()),
        }
    }

    #[inline]
    fn take(&mut self) -> T::Held {
        self.held.take().expect("an operation ends once")
    }
}

impl<T: Outcome> Drop for Operation<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !T::GUARDS_ITSELF {
            if let Some(held) = self.held.take() {
                self.connection.retain(self.ticket, held);
            }
        }
    }
}

impl<T: Outcome> fmt::Debug for Operation<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation")
            .field("ticket", &self.ticket)
            .finish_non_exhaustive()
    }
}

/// Why [`Operation::wait_timeout`] gave no result. `?` turns it into an [`Error`].
pub enum WaitError<T: Outcome> {
    /// The work goes on, so what comes back is the operation, which still owns the buffer.
    TimedOut(Failure<Operation<'static, T>>),
    /// The work has failed, and the buffer comes back.
    Failed(Failure<T::Returned>),
}

impl<T: Outcome> WaitError<T> {
    /// What went wrong.
    pub fn error(&self) -> &Error {
        match self {
            Self::TimedOut(Failure { error, .. }) | Self::Failed(Failure { error, .. }) => error,
        }
    }
}

impl<T: Outcome> fmt::Display for WaitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<T: Outcome> fmt::Debug for WaitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<T: Outcome> std::error::Error for WaitError<T> {}

impl<T: Outcome> From<WaitError<T>> for Error {
    fn from(error: WaitError<T>) -> Self {
        error.error().clone()
    }
}

impl<T: Outcome> From<WaitError<T>> for io::Error {
    fn from(error: WaitError<T>) -> Self {
        Error::from(error).into()
    }
}
