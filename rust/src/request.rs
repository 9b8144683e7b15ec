//! Work that is described and not posted yet.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use crate::call::INTERRUPTED;
use crate::work::{Notify, Work};
use crate::{Connection, Error, Failure, Operation, Outcome, Result, WaitError, sys};

/// What a failure of the work `W` hands back.
pub(crate) type Returned<W> = <<W as Work>::Output as Outcome>::Returned;

/// Work that a [`Connection`] has described. Nothing happens until it is [posted](Self::post),
/// [waited for](Self::wait) or, with the `tokio` feature, awaited.
///
/// A request that is refused does nothing, hands its buffer back, and leaves the connection working.
#[must_use = "nothing happens until the request is posted, waited for or awaited"]
pub struct Request<'c, W: Work> {
    pub(crate) connection: Cow<'c, Connection>,
    work: W,
    pub(crate) flags: u32,
    imm: u32,
}

impl<'c, W: Work> Request<'c, W> {
    #[inline]
    pub(crate) fn new(connection: Cow<'c, Connection>, work: W) -> Self {
        Self {
            connection,
            work,
            flags: 0,
            imm: 0,
        }
    }

    /// Delivers `imm` with it. A write then notifies the peer, once all of it has landed.
    #[inline]
    pub fn imm(mut self, imm: u32) -> Self
    where
        W: Notify,
    {
        self.flags |= sys::FV_POST_IMM;
        self.imm = imm;
        self
    }

    /// Lets it overtake earlier reads and atomics.
    #[inline]
    pub fn no_fence(mut self) -> Self {
        self.flags |= sys::FV_POST_NO_FENCE;
        self
    }

    /// Refuses it with [`WouldBlock`](crate::ErrorKind::WouldBlock) if the backlog is full.
    #[inline]
    pub fn no_wait(mut self) -> Self {
        self.flags |= sys::FV_POST_NO_WAIT;
        self
    }

    /// Starts the work. It blocks only while the backlog is full, so a task uses `post_async`.
    #[inline(always)]
    pub fn post(mut self) -> Result<Operation<'c, W::Output>, Failure<Returned<W>>> {
        let posted = self.submit(0);
        self.conclude(posted)
    }

    /// Posts it, and [waits](Operation::wait) until it has finished.
    #[inline(always)]
    pub fn wait(self) -> Result<W::Output, Failure<Returned<W>>> {
        let Cow::Borrowed(borrowed) = self.connection else {
            return self.post()?.wait();
        };
        // Apart, the fields can stay in registers: what might be dropped must have an address.
        let Self {
            connection,
            mut work,
            flags,
            imm,
        } = self;
        drop(connection);
        let posted = submit(borrowed, &mut work, flags, imm);
        // A success needs no `Operation`, and moving into one costs a tenth of a write. A wait with
        // no timeout cannot panic, and one that fails will fail alike when it is repeated.
        if matches!(posted, Ok(ticket) if borrowed.wait_for(ticket, None) == 0) {
            return Ok(W::Output::succeed(work.into_held()));
        }
        Self::new(Cow::Borrowed(borrowed), work)
            .conclude(posted)?
            .wait()
    }

    /// Posts it, and then [waits](Operation::wait_timeout) for at most `timeout`.
    pub fn wait_timeout(self, timeout: Duration) -> Result<W::Output, WaitError<W::Output>> {
        self.post()
            .map_err(WaitError::Failed)?
            .wait_timeout(timeout)
    }

    /// Returns the ticket. `conclude` must follow a success before anything can panic or suspend.
    #[inline(always)]
    pub(crate) fn submit(&mut self, more_flags: u32) -> Result<u64> {
        submit(
            &self.connection,
            &mut self.work,
            self.flags | more_flags,
            self.imm,
        )
    }

    #[inline(always)]
    pub(crate) fn conclude(
        self,
        posted: Result<u64>,
    ) -> Result<Operation<'c, W::Output>, Failure<Returned<W>>> {
        let held = self.work.into_held();
        match posted {
            Ok(ticket) => Ok(Operation::new(self.connection, ticket, held)),
            Err(error) => Err(Failure {
                error,
                buffer: W::Output::fail(held),
            }),
        }
    }
}

/// As [`Request::submit`], with the same duty.
#[inline(always)]
fn submit(connection: &Connection, work: &mut impl Work, flags: u32, imm: u32) -> Result<u64> {
    connection.free_finished();
    loop {
        // SAFETY: `conclude` moves what the work holds into the operation with this ticket.
        let result = unsafe { work.post(connection, flags, imm) }?;
        match u64::try_from(result) {
            Ok(ticket) => return Ok(ticket),
            Err(_) if result == i64::from(INTERRUPTED) => {}
            Err(_) => return Err(Error::last(result).about(connection)),
        }
    }
}

impl<W: Work + fmt::Debug> fmt::Debug for Request<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.work).finish()
    }
}
