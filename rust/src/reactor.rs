//! Lets any number of tasks wait on one descriptor of the library's.
//!
//! Arming can swallow a change that another task waits for, so after each arming all tasks try
//! again. The descriptor is armed only when it has fired, so they cannot keep each other awake.

use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use crate::{Error, Result};

/// What is waited on.
pub trait Waitable: Sync {
    fn reactor(&self) -> &Reactor;

    /// The descriptor, which stays open until the reactor is stopped.
    fn descriptor(&self) -> Result<RawFd>;

    /// Makes the descriptor readable at the next change.
    fn rearm(&self) -> Result<()>;

    /// Makes attempts until one gives a value. It suspends only between attempts that gave none,
    /// so cancelling it loses nothing.
    async fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        // Without this, a task whose attempts all succeed would never let another run.
        tokio::task::coop::consume_budget().await;
        if let Some(value) = attempt() {
            return Ok(value);
        }
        let reactor = self.reactor();
        loop {
            let watched = reactor.watch(self)?;
            let mut armed = pin!(reactor.armed.notified());
            if let Some(value) = attempt() {
                return Ok(value);
            }
            let mut readable = pin!(watched.readable());
            let woken = poll_fn(|context| match readable.as_mut().poll(context) {
                Poll::Ready(readiness) => Poll::Ready(Some(readiness)),
                Poll::Pending => armed.as_mut().poll(context).map(|()| None),
            });
            match woken.await {
                Some(Ok(mut readiness)) => {
                    readiness.clear_ready();
                    reactor.arm(self)?;
                }
                // Its runtime has shut down, so the next round moves it to this task's.
                Some(Err(_)) => reactor.unwatch(&watched),
                None => {}
            }
        }
    }
}

#[derive(Default)]
pub struct Reactor {
    watched: Mutex<Option<Arc<AsyncFd<RawFd>>>>,
    armed: Notify,
}

impl Reactor {
    /// Leaves the runtime, which must happen before the descriptor is closed.
    pub fn stop(&mut self) {
        *self.watched() = None;
    }

    fn watch(&self, source: &(impl Waitable + ?Sized)) -> Result<Arc<AsyncFd<RawFd>>> {
        let mut slot = self.watched();
        if let Some(watched) = &*slot {
            return Ok(Arc::clone(watched));
        }
        let descriptor = source.descriptor()?;
        // SAFETY: the descriptor stays open until `stop`, and whoever else holds a share of the
        // registration borrows the source.
        let watched = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let watched = Arc::new(watched.map_err(|error| cannot_watch(error.into()))?);
        self.arm(source)?;
        Ok(Arc::clone(slot.insert(watched)))
    }

    fn unwatch(&self, stale: &Arc<AsyncFd<RawFd>>) {
        self.watched()
            .take_if(|watched| Arc::ptr_eq(watched, stale));
    }

    fn arm(&self, source: &(impl Waitable + ?Sized)) -> Result<()> {
        let armed = source.rearm();
        self.armed.notify_waiters();
        armed
    }

    fn watched(&self) -> MutexGuard<'_, Option<Arc<AsyncFd<RawFd>>>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn cannot_watch(error: io::Error) -> Error {
    let errno = error.raw_os_error().unwrap_or(libc::ECANCELED);
    Error::new(errno, format!("cannot wait on the tokio runtime: {error}"))
}
