//! What the clones of a connection share, or those of a group and of its connections.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use crate::call::{Handle, check, lock, patiently};
use crate::poller::Membership;
#[cfg(feature = "tokio")]
use crate::reactor::{Reactor, Watched};
use crate::{Device, sys};

/// The object to release, which ends all its work.
#[derive(Clone, Copy, Debug)]
pub enum Root {
    Connection(Handle<sys::fv_connection>),
    Group(Handle<sys::fv_group>),
}

/// Calls the function for whichever kind of object the root is, which must be alive.
macro_rules! on_root {
    ($root:expr, $connection:ident | $group:ident $(, $argument:expr)*) => {
        match $root {
            Root::Connection(handle) => sys::$connection(handle.get() $(, $argument)*),
            Root::Group(handle) => sys::$group(handle.get() $(, $argument)*),
        }
    };
}

impl Root {
    /// # Safety
    ///
    /// It must not have been released.
    pub unsafe fn fd(self) -> c_int {
        // SAFETY: the caller vouches for it.
        unsafe { on_root!(self, fv_connection_fd | fv_group_fd) }
    }

    /// # Safety
    ///
    /// It must not have been released.
    pub unsafe fn arm(self) -> c_int {
        // SAFETY: the caller vouches for it.
        unsafe { on_root!(self, fv_connection_arm | fv_group_arm) }
    }
}

/// What one connection's dropped operations held, by ticket.
type Retained = BTreeMap<u64, Box<dyn Send>>;

pub struct Shared {
    pub device: Device,
    pub root: Root,
    /// Set for a poller's member, whose queues, descriptor and reactor are the poller's.
    pub membership: Option<Membership>,
    /// Spares a post the lock. It changes only under the lock.
    retains: AtomicBool,
    /// A connection is here for as long as it is in its device's queue for reclaiming.
    retained: Mutex<HashMap<Handle<sys::fv_connection>, Retained>>,
    #[cfg(feature = "tokio")]
    pub reactor: Reactor,
}

impl Shared {
    pub fn new(device: &Device, root: Root, membership: Option<Membership>) -> Arc<Self> {
        Arc::new(Self {
            device: device.clone(),
            root,
            retains: AtomicBool::new(false),
            retained: Mutex::default(),
            #[cfg(feature = "tokio")]
            reactor: match &membership {
                Some(membership) => membership.poller.0.members_reactor.clone(),
                None => Reactor::new(Watched::Queues(root)),
            },
            membership,
        })
    }

    pub fn fd(&self) -> c_int {
        // SAFETY: the root lives as long as `self`.
        unsafe { self.root.fd() }
    }

    pub fn arm(&self) -> c_int {
        // SAFETY: the root lives as long as `self`.
        unsafe { self.root.arm() }
    }

    pub fn shutdown(&self, timeout: Option<Duration>) -> c_int {
        // SAFETY: the root lives as long as `self`.
        patiently(timeout, |left| unsafe {
            on_root!(self.root, fv_connection_shutdown | fv_group_shutdown, left)
        })
    }

    /// Keeps `held` until `ticket` has finished. Returns whether the connection must join its
    /// device's queue.
    pub fn retain(
        &self,
        connection: Handle<sys::fv_connection>,
        ticket: u64,
        held: Box<dyn Send>,
    ) -> bool {
        let mut retained = lock(&self.retained);
        let is_first = !retained.contains_key(&connection);
        retained.entry(connection).or_default().insert(ticket, held);
        self.retains.store(true, Ordering::Relaxed);
        is_first
    }

    /// Drops what `connection` retains up to the ticket `finished`. Returns whether more is left.
    pub fn free_through(&self, connection: Handle<sys::fv_connection>, finished: u64) -> bool {
        if !self.retains.load(Ordering::Relaxed) {
            return false;
        }
        loop {
            let mut retained = lock(&self.retained);
            let oldest = retained.get_mut(&connection);
            let held = match oldest.and_then(Retained::first_entry) {
                Some(oldest) if *oldest.key() <= finished => oldest.remove(),
                unfinished => return unfinished.is_some(),
            };
            // Dropping a buffer runs its owner's code, which may come back here.
            drop(retained);
            drop(held);
        }
    }

    /// Forgets `connection` if it retains nothing. Returns whether it leaves its device's queue.
    pub fn forget_if_empty(&self, connection: Handle<sys::fv_connection>) -> bool {
        let mut retained = lock(&self.retained);
        let is_empty = retained.get(&connection).is_none_or(Retained::is_empty);
        if is_empty {
            retained.remove(&connection);
            self.retains.store(!retained.is_empty(), Ordering::Relaxed);
        }
        is_empty
    }

    /// Drops all that is retained. The root must be closed.
    pub fn free_all(&self) {
        let freed: Vec<_> = lock(&self.retained).values_mut().map(mem::take).collect();
        drop(freed);
        self.device.release_closed_regions();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(membership) = &self.membership {
            membership.end();
        } else {
            #[cfg(feature = "tokio")]
            self.reactor.stop();
        }
        // A thread that panics has not ended in order, and its peers must be able to tell.
        if !thread::panicking() {
            if let Err(error) = check(self.shutdown(Some(Duration::ZERO))) {
                let what = match self.root {
                    Root::Connection(_) => "connection",
                    Root::Group(_) => "group",
                };
                let _ = writeln!(
                    io::stderr(),
                    "flatverbs: dropping a {what} has lost work; close or abort it first ({error})"
                );
            }
        }
        // SAFETY: every user of the handle, and of a group's connections, held a share of `self`.
        unsafe { on_root!(self.root, fv_connection_release | fv_group_release) };
        self.free_all();
    }
}
