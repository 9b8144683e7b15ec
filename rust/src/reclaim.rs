//! Frees memory that was dropped while the device was using it.
//!
//! The library knows when a region is idle, so a busy one is left to close later. It does not know
//! of a share of a region, a piece of a pool or an atomic's result, so the connection retains those
//! until their tickets finish. Each step here costs the same however much is waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::call::{Handle, lock};
use crate::registration::Owner;
use crate::shared::Shared;
use crate::{Connection, Device, sys};

/// More than the one connection that can join the queue between two calls, so the queue drains.
const VISITS_PER_CALL: usize = 2;

struct WeakConnection {
    handle: Handle<sys::fv_connection>,
    shared: Weak<Shared>,
}

/// A device's account of what waits to be freed.
#[derive(Default)]
pub struct Reclaimer {
    /// The length of the other two together, which is all that the fast path reads.
    waiting: AtomicUsize,
    closing: Mutex<HashMap<Handle<sys::fv_region>, Option<Owner>>>,
    /// Connections that retain something. They are visited in turn, since they may be idle.
    retaining: Mutex<VecDeque<WeakConnection>>,
}

impl Device {
    #[inline]
    pub(crate) fn has_memory_to_reclaim(&self) -> bool {
        self.reclaimer().waiting.load(Ordering::Relaxed) != 0
    }

    /// Releases a region and drops the owner of its memory, now or when the device is done.
    ///
    /// # Safety
    ///
    /// This is the handle's last use, and no reference to the memory is left.
    pub(crate) unsafe fn release_region(
        &self,
        region: Handle<sys::fv_region>,
        owner: Option<Owner>,
    ) {
        // First, because another thread may be given the region as soon as it is left to close.
        lock(&self.reclaimer().closing).insert(region, owner);
        self.reclaimer().waiting.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the region is alive.
        if unsafe { sys::fv_region_close_later(region.get()) } != 1 {
            self.release_closed(region);
        }
    }

    pub(crate) fn release_closed_regions(&self) {
        // SAFETY: the device is alive.
        while let Some(region) = Handle::new(unsafe { sys::fv_device_next_closed(self.as_raw()) }) {
            self.release_closed(region);
        }
    }

    fn release_closed(&self, region: Handle<sys::fv_region>) {
        // One that raw calls made is theirs to release.
        let Some(owner) = lock(&self.reclaimer().closing).remove(&region) else {
            return;
        };
        self.reclaimer().waiting.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: whoever removes the entry has the handle's last use.
        let released = unsafe { sys::fv_region_release(region.get()) } == 0;
        // If that fails the device may still use the memory, and leaking it is the one safe course.
        if let Some(owner) = owner.filter(|_| released) {
            // SAFETY: the region is gone, and `release_region` was promised the rest.
            drop(unsafe { owner.into_box() });
        }
    }

    /// Frees some of what has finished, on any connection.
    #[inline]
    pub(crate) fn reclaim(&self) {
        if self.has_memory_to_reclaim() {
            self.visit(VISITS_PER_CALL, || false);
        }
    }

    /// Frees all that has finished, or stops once there is `enough`.
    pub(crate) fn reclaim_until(&self, enough: impl FnMut() -> bool) {
        self.visit(usize::MAX, enough);
    }

    #[cold]
    fn visit(&self, most: usize, mut enough: impl FnMut() -> bool) {
        let Reclaimer {
            waiting, retaining, ..
        } = self.reclaimer();
        let count = most.min(lock(retaining).len());
        for _ in (0..count).take_while(|_| !enough()) {
            let Some(next) = lock(retaining).pop_front() else {
                break;
            };
            let leaves = next.shared.upgrade().is_none_or(|shared| {
                // SAFETY: the share keeps the connection alive.
                shared.free_through(next.handle, unsafe { poll_finished(next.handle) });
                shared.forget_if_empty(next.handle)
            });
            if leaves {
                waiting.fetch_sub(1, Ordering::Relaxed);
            } else {
                lock(retaining).push_back(next);
            }
        }
        self.release_closed_regions();
    }
}

impl Connection {
    /// Drops `held` once `ticket` has finished, which may be now.
    #[inline(never)]
    pub(crate) fn retain(&self, ticket: u64, held: impl Send + 'static) {
        if self.finished() >= ticket || !self.shared.retain(self.handle, ticket, Box::new(held)) {
            return;
        }
        let device = &self.shared.device;
        device.reclaim();
        device.reclaimer().waiting.fetch_add(1, Ordering::Relaxed);
        lock(&device.reclaimer().retaining).push_back(WeakConnection {
            handle: self.handle,
            shared: Arc::downgrade(&self.shared),
        });
    }

    /// Frees what is known to have finished.
    #[inline]
    pub(crate) fn free_finished(&self) {
        if self.shared.device.has_memory_to_reclaim() {
            self.free_known();
        }
    }

    #[cold]
    fn free_known(&self) {
        self.shared.free_through(self.handle, self.finished());
        self.shared.device.release_closed_regions();
    }

    /// Looks for finished work, here and on some other connections, and frees what it held.
    #[inline]
    pub(crate) fn reclaim(&self) {
        if self.shared.device.has_memory_to_reclaim() {
            self.poll_and_free();
        }
    }

    #[cold]
    fn poll_and_free(&self) {
        if self.shared.free_through(self.handle, self.finished()) {
            // SAFETY: the connection is alive.
            let finished = unsafe { poll_finished(self.handle) };
            self.shared.free_through(self.handle, finished);
        }
        self.shared.device.reclaim();
    }
}

/// Polls for completions, and returns the last ticket that has finished. Unlike a wait it reports no
/// failure, so closing still will. In a forked child no work is left to wait for.
///
/// # Safety
///
/// The connection must be alive.
pub unsafe fn poll_finished(connection: Handle<sys::fv_connection>) -> u64 {
    let mut unused = sys::fv_connection_info::default();
    // SAFETY: the caller vouches for the connection. Asking for no fields only polls.
    unsafe {
        match sys::fv_connection_query(connection.get(), &mut unused, 0) {
            0 => sys::fv_connection_finished(connection.get()),
            _ => u64::MAX,
        }
    }
}
