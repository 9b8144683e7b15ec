//! Lets any number of tasks wait on one descriptor of the library's.
//!
//! One task of its own, the driver, watches the descriptor. When that fires it arms it again, and
//! wakes only the tasks whose rank or member has changed or whose ticket has finished.
//!
//! A waiter's waker is never cloned, woken or dropped under the lock: dropping one may drop a task,
//! whose futures come back here.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::{io, mem, ptr};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::call::{Handle, check, count, lock};
use crate::reclaim::poll_finished;
use crate::shared::Root;
use crate::{Error, Result, sys};

/// How many changed ranks or members are listed at once.
const BATCH: usize = 64;

/// The owner of the descriptor, which stays alive until the reactor is stopped.
#[derive(Clone, Copy)]
pub enum Watched {
    Queues(Root),
    /// Its descriptor needs no arming.
    Listener(Handle<sys::fv_listener>),
    /// Nor does this one's.
    Poller(Handle<sys::fv_poller>),
    /// The descriptor that a poller's members share. Any waiter's connection leads to it.
    Members(Handle<sys::fv_poller>),
}

/// What a task waits for. The default is any change at all.
#[derive(Clone, Copy, Default)]
pub struct Event {
    /// Only a change of this rank of a group, or of the poller's member that has this number.
    pub subject: Option<usize>,
    /// The connection that is waited on, if it is one.
    pub connection: Option<Handle<sys::fv_connection>>,
    /// Only the end of this operation of that connection.
    pub ticket: Option<u64>,
}

/// A subject, a ticket or 0, and a number that tells waiters apart.
type Key = (Option<usize>, u64, u64);

fn keys_of(subject: Option<usize>) -> RangeInclusive<Key> {
    (subject, 0, 0)..=(subject, u64::MAX, u64::MAX)
}

#[derive(Clone)]
pub struct Reactor(Arc<Mutex<State>>);

struct State {
    watched: Watched,
    /// Set while there is a driver.
    descriptor: Option<AsyncFd<RawFd>>,
    driver: Option<Waker>,
    is_armed: bool,
    waiters: BTreeMap<Key, (Event, Waker)>,
    last_number: u64,
}

impl Reactor {
    pub fn new(watched: Watched) -> Self {
        Self(Arc::new(Mutex::new(State {
            watched,
            descriptor: None,
            driver: None,
            is_armed: false,
            waiters: BTreeMap::new(),
            last_number: 0,
        })))
    }

    /// Makes attempts until one gives a value. It suspends only between attempts that gave none,
    /// so cancelling it loses nothing.
    pub async fn until<T>(
        &self,
        event: Event,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        // Without this, a task whose attempts all succeed would never let another run.
        tokio::task::coop::consume_budget().await;
        let mut waiter = Waiter {
            state: &self.0,
            key: None,
        };
        poll_fn(|context| {
            if let Some(value) = attempt() {
                return Poll::Ready(Ok(value));
            }
            waiter.register(event, context.waker())?;
            // The driver may have dealt with the event before the waiter was there.
            attempt().map_or(Poll::Pending, |value| Poll::Ready(Ok(value)))
        })
        .await
    }

    /// Must come before a member's release: a leaked future leaves its waiter behind.
    pub fn forget(&self, member: usize) {
        let mut state = lock(&self.0);
        let keys = Vec::from_iter(
            state
                .waiters
                .range(keys_of(Some(member)))
                .map(|(&key, _)| key),
        );
        let leaked = Vec::from_iter(keys.iter().map(|key| state.waiters.remove(key)));
        drop(state);
        drop(leaked);
    }

    /// Leaves the runtime, which must happen before the watched object is released.
    pub fn stop(&self) {
        stop(&self.0);
    }
}

/// A task's place among the waiters, which it gives up when dropped.
struct Waiter<'a> {
    state: &'a Arc<Mutex<State>>,
    key: Option<Key>,
}

impl Waiter<'_> {
    fn register(&mut self, event: Event, waker: &Waker) -> Result<()> {
        let waker = waker.clone();
        let mut state = lock(self.state);
        let needs_driver = state.descriptor.is_none();
        if needs_driver {
            state.watch(event)?;
        }
        state.last_number += 1;
        let ticket = event.ticket.unwrap_or(0);
        let key = *self
            .key
            .get_or_insert((event.subject, ticket, state.last_number));
        let replaced = state.waiters.insert(key, (event, waker));
        let idle_driver = (!state.is_armed).then(|| state.driver.take());
        drop(state);

        if needs_driver {
            tokio::spawn(Driver(Arc::clone(self.state)).run());
        } else if let Some(driver) = idle_driver.flatten() {
            driver.wake();
        }
        drop(replaced);
        Ok(())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let removed = lock(self.state).waiters.remove(&key);
            drop(removed);
        }
    }
}

struct Driver(Arc<Mutex<State>>);

impl Driver {
    async fn run(self) {
        poll_fn(|context| {
            let mut woken = Vec::new();
            let polled = lock(&self.0).poll(context, &mut woken);
            woken.into_iter().for_each(Waker::wake);
            polled
        })
        .await;
    }
}

/// If it is the runtime that has shut down, the next task to wait starts a driver on its own.
impl Drop for Driver {
    fn drop(&mut self) {
        stop(&self.0);
    }
}

fn stop(state: &Mutex<State>) {
    let mut state = lock(state);
    state.descriptor = None;
    let (driver, waiters) = (state.driver.take(), mem::take(&mut state.waiters));
    drop(state);
    let waiters = waiters.into_values().map(|(_, waker)| waker);
    waiters.chain(driver).for_each(Waker::wake);
}

impl Event {
    fn member(self) -> *mut sys::fv_connection {
        self.connection.expect("a member's waiter names it").get()
    }
}

impl State {
    fn watch(&mut self, waiter: Event) -> Result<()> {
        // SAFETY: the caller is a waiter, which borrows the watched object.
        let descriptor = count(unsafe {
            match self.watched {
                Watched::Queues(root) => root.fd(),
                Watched::Listener(listener) => sys::fv_listener_fd(listener.get()),
                Watched::Poller(poller) => sys::fv_poller_fd(poller.get()),
                Watched::Members(_) => sys::fv_connection_fd(waiter.member()),
            }
        })? as RawFd;
        // SAFETY: the descriptor stays open until `stop` has dropped this.
        let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let descriptor = descriptor.map_err(|error| cannot_watch(error.into()))?;
        // Without a driver there are no waiters to wake.
        self.arm(waiter, &mut Vec::new())?;
        self.descriptor = Some(descriptor);
        Ok(())
    }

    /// Ready when the driver is to end. A failure comes again to the waiter that starts the next.
    fn poll(&mut self, context: &mut Context<'_>, woken: &mut Vec<Waker>) -> Poll<()> {
        self.driver = Some(context.waker().clone());
        while let Some(descriptor) = &self.descriptor {
            if self.is_armed {
                let Ok(mut readiness) = ready!(descriptor.poll_read_ready(context)) else {
                    break;
                };
                readiness.clear_ready();
                self.is_armed = false;
            }
            let Some(&(waiter, _)) = self.waiters.values().next() else {
                return Poll::Pending;
            };
            if self.arm(waiter, woken).is_err() {
                break;
            }
        }
        Poll::Ready(())
    }

    /// Arming swallows the changes so far, so it takes the waiters that they concern.
    fn arm(&mut self, waiter: Event, woken: &mut Vec<Waker>) -> Result<()> {
        match self.watched {
            Watched::Queues(root) => {
                // SAFETY: the reactor has not been stopped.
                check(unsafe { root.arm() })?;
                if let Root::Group(group) = root {
                    // SAFETY: as above, and the capacity is the slice's length.
                    let list = |ranks: &mut [u32]| unsafe {
                        sys::fv_group_changed(group.get(), ranks.as_mut_ptr(), ranks.len())
                    };
                    self.take_changed([0; BATCH], list, |rank| rank as usize, woken)?;
                }
            }
            Watched::Members(poller) => {
                // SAFETY: a member is not released while it has a waiter.
                check(unsafe { sys::fv_connection_arm(waiter.member()) })?;
                // SAFETY: the reactor has not been stopped, and the capacity is the slice's length.
                let list = |contexts: &mut [_]| unsafe {
                    sys::fv_poller_changed(poller.get(), contexts.as_mut_ptr(), contexts.len())
                };
                self.take_changed(
                    [ptr::null_mut(); BATCH],
                    list,
                    |context| context.addr(),
                    woken,
                )?;
            }
            Watched::Listener(_) | Watched::Poller(_) => {}
        }
        self.take_waiters(None, woken);
        self.is_armed = true;
        Ok(())
    }

    fn take_changed<T: Copy>(
        &mut self,
        mut changed: [T; BATCH],
        list: impl Fn(&mut [T]) -> c_int,
        subject_of: impl Fn(T) -> usize,
        woken: &mut Vec<Waker>,
    ) -> Result<()> {
        loop {
            let listed = count(list(&mut changed))?;
            for &one in &changed[..listed] {
                self.take_waiters(Some(subject_of(one)), woken);
            }
            if listed < BATCH {
                return Ok(());
            }
        }
    }

    fn take_waiters(&mut self, subject: Option<usize>, woken: &mut Vec<Waker>) {
        let mut finished = None;
        while let Some((&key, (event, _))) = self.waiters.range(keys_of(subject)).next() {
            if let Some((connection, ticket)) = event.connection.zip(event.ticket) {
                // SAFETY: before a connection is released, the reactor is stopped or forgets it.
                if *finished.get_or_insert_with(|| unsafe { poll_finished(connection) }) < ticket {
                    return;
                }
            }
            woken.extend(self.waiters.remove(&key).map(|(_, waker)| waker));
        }
    }
}

fn cannot_watch(error: io::Error) -> Error {
    let errno = error.raw_os_error().unwrap_or(libc::ECANCELED);
    Error::new(errno, format!("cannot wait on the tokio runtime: {error}"))
}
