//! The last holder of a connection or a group, and of the buffers whose operations were dropped.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::call::Handle;
use crate::sys;

/// The object that owns the queues and the descriptor. Releasing it ends all their work.
#[derive(Clone, Copy, Debug)]
pub enum Root {
    Connection(Handle<sys::fv_connection>),
    Group(Handle<sys::fv_group>),
}

/// Buffers by the address of their connection, then by the ticket that frees them.
type Orphans = BTreeMap<(usize, u64), Vec<Box<dyn Send>>>;

pub struct Home {
    root: Root,
    /// Spares the fast path the lock. It changes only under the lock.
    has_orphans: AtomicBool,
    orphans: Mutex<Orphans>,
    #[cfg(feature = "tokio")]
    pub reactor: crate::reactor::Reactor,
}

impl Home {
    /// A ticket that finishes only when the home goes.
    pub const NEVER: u64 = u64::MAX;

    pub fn new(root: Root) -> Self {
        Self {
            root,
            has_orphans: AtomicBool::new(false),
            orphans: Mutex::default(),
            #[cfg(feature = "tokio")]
            reactor: Default::default(),
        }
    }

    pub fn fd(&self) -> c_int {
        // SAFETY: the root lives as long as `self`.
        unsafe {
            match self.root {
                Root::Connection(connection) => sys::fv_connection_fd(connection.get()),
                Root::Group(group) => sys::fv_group_fd(group.get()),
            }
        }
    }

    pub fn arm(&self) -> c_int {
        // SAFETY: the root lives as long as `self`.
        unsafe {
            match self.root {
                Root::Connection(connection) => sys::fv_connection_arm(connection.get()),
                Root::Group(group) => sys::fv_group_arm(group.get()),
            }
        }
    }

    /// Keeps `buffer` until `ticket` has finished on `connection`, which must be of this home.
    pub fn adopt(
        &self,
        connection: Handle<sys::fv_connection>,
        ticket: u64,
        buffer: Box<dyn Send>,
    ) {
        let mut orphans = self.orphans();
        orphans
            .entry((connection.get().addr(), ticket))
            .or_default()
            .push(buffer);
        self.has_orphans.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn has_orphans(&self) -> bool {
        self.has_orphans.load(Ordering::Relaxed)
    }

    /// Drops the buffers of `connection` up to the ticket `finished`.
    pub fn free_through(&self, connection: Handle<sys::fv_connection>, finished: u64) {
        let address = connection.get().addr();
        let mut freed = Vec::new();
        let mut orphans = self.orphans();
        while let Some((&key, _)) = orphans.range((address, 0)..=(address, finished)).next() {
            freed.push(orphans.remove(&key));
        }
        self.has_orphans
            .store(!orphans.is_empty(), Ordering::Relaxed);
        // Dropping a buffer runs its owner's code, which may come back here.
        drop(orphans);
        drop(freed);
    }

    /// Drops every buffer. The root must be closed.
    pub fn free_all(&self) {
        let freed = std::mem::take(&mut *self.orphans());
        drop(freed);
    }

    fn orphans(&self) -> MutexGuard<'_, Orphans> {
        self.orphans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Home {
    /// The orphans are dropped after this, when the device is done with them.
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        self.reactor.stop();
        // SAFETY: every user of the handle, and of a group's connections, held a share of `self`.
        unsafe {
            match self.root {
                Root::Connection(connection) => sys::fv_connection_release(connection.get()),
                Root::Group(group) => sys::fv_group_release(group.get()),
            }
        }
    }
}
