//! What every kind of region is made of: the library's region, and the owner of its memory.

use std::any::{Any, TypeId};
use std::ffi::c_int;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::call::{Handle, check, fill};
use crate::{Device, Error, Failure, RemoteRegion, Result, sys};

bitflags::bitflags! {
    /// What peers may do to a region, and how it is registered.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Peers may read it.
        const REMOTE_READ = sys::FV_REMOTE_READ;
        /// Peers may write it.
        const REMOTE_WRITE = sys::FV_REMOTE_WRITE;
        /// Peers may use atomics on it.
        const REMOTE_ATOMIC = sys::FV_REMOTE_ATOMIC;
        /// [`Connection::grant`](crate::Connection::grant) may open parts of it to a peer.
        const GRANTABLE = sys::FV_REGION_GRANTABLE;
        /// Faster on some cards, and ignored by the others.
        const RELAXED_ORDERING = sys::FV_REGION_RELAXED_ORDERING;
        /// Paged in on use, instead of pinned.
        const ON_DEMAND = sys::FV_REGION_ON_DEMAND;
        /// For [`Device::alloc_exposed`]: shared memory, as [`Device::register_pages`] needs.
        const SHARED = sys::FV_REGION_SHARED;
    }
}

impl Access {
    /// The flags that let nobody else touch the memory.
    pub(crate) const PRIVATE: Self = Self::RELAXED_ORDERING.union(Self::ON_DEMAND);

    /// Regions that lend references rest on this check.
    pub(crate) fn within(self, allowed: Self, region: &str) -> Result<u32> {
        let excess = self.difference(allowed);
        if excess.is_empty() {
            return Ok(self.bits());
        }
        let message = format!(
            "cannot make a {region} with {excess:?}: it lends references to its memory, \
             so others must not be able to race with them; make an ExposedRegion"
        );
        Err(Error::new(libc::EINVAL, message))
    }
}

/// The user's value that owns the memory. The pointer is raw because moving a `Box` would claim
/// that nothing else points into it.
pub struct Owner(NonNull<dyn Any + Send>);

// SAFETY: the value is `Send`.
unsafe impl Send for Owner {}
// SAFETY: a shared `Owner` gives no access to the value.
unsafe impl Sync for Owner {}

impl Owner {
    /// # Safety
    ///
    /// The device must be done with the memory, and no reference to it may be left.
    pub unsafe fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: the pointer came from a box, and `self` is consumed.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

/// Registered memory. It says nothing about who may touch the bytes: the types around it do.
pub struct Registration {
    handle: Handle<sys::fv_region>,
    data: NonNull<u8>,
    length: usize,
    owner: Option<(Owner, TypeId)>,
    device: Device,
}

// SAFETY: `data` points to plain bytes that are tied to no thread, and the rest is `Send`.
unsafe impl Send for Registration {}
// SAFETY: a shared `Registration` gives raw pointers only.
unsafe impl Sync for Registration {}

impl Registration {
    /// Takes the region that `register` makes.
    pub(crate) fn new(
        device: &Device,
        register: impl FnOnce(*mut *mut sys::fv_region) -> c_int,
    ) -> Result<Self> {
        device.reclaim();
        let handle = Handle::create(register)?;
        // SAFETY: the region has just been made.
        let (data, length) = unsafe {
            (
                sys::fv_region_data(handle.get()),
                sys::fv_region_length(handle.get()),
            )
        };
        Ok(Self {
            handle,
            data: NonNull::new(data.cast()).unwrap_or(NonNull::dangling()),
            length: length as usize,
            owner: None,
            device: device.clone(),
        })
    }

    pub(crate) fn alloc(device: &Device, length: usize, access: u32) -> Result<Self> {
        // SAFETY: the device is alive, and `new` gives a place to write.
        Self::new(device, |out| unsafe {
            sys::fv_region_alloc(device.as_raw(), length, access, out)
        })
    }

    /// Registers the bytes that `view` finds in `memory`. The value moves to the heap first, and is
    /// not touched again until it is deregistered, so the one borrow that `view` takes lasts.
    pub(crate) fn in_place<M: Send + 'static>(
        device: &Device,
        memory: M,
        view: fn(&mut M) -> NonNull<[u8]>,
        access: Result<u32>,
    ) -> Result<Self, Failure<M>> {
        let mut owner = NonNull::from(Box::leak(Box::new(memory)));
        let registered = access.and_then(|access| {
            // SAFETY: the value is on the heap, and nothing else points to it.
            let bytes = view(unsafe { owner.as_mut() });
            // SAFETY: the bytes last as long as their owner, which outlives the region.
            Self::new(device, |out| unsafe {
                sys::fv_region_register(
                    device.as_raw(),
                    bytes.as_ptr().cast(),
                    bytes.len(),
                    access,
                    out,
                )
            })
        });
        match registered {
            Ok(mut registration) => {
                registration.owner = Some((Owner(owner), TypeId::of::<M>()));
                Ok(registration)
            }
            Err(error) => {
                // SAFETY: the pointer came from a box, and nothing was registered.
                let buffer = *unsafe { Box::from_raw(owner.as_ptr()) };
                Err(Failure { error, buffer })
            }
        }
    }

    /// Deregisters the memory and returns its owner, if that is an `M`.
    pub(crate) fn into_owner<M: 'static>(mut self) -> Result<M, Self> {
        let wanted = TypeId::of::<M>();
        if self.owner.as_ref().is_none_or(|(_, held)| *held != wanted) || self.close().is_err() {
            return Err(self);
        }
        let (owner, _) = self.owner.take().expect("it was there just now");
        // SAFETY: the region is closed, and every reference to its memory borrowed from `self`.
        Ok(*unsafe { owner.into_box() }
            .downcast()
            .expect("its type was checked"))
    }

    /// As `into_owner`, if there is no other share.
    pub(crate) fn into_sole_owner<M: 'static>(share: Arc<Self>) -> Result<M, Arc<Self>> {
        Arc::try_unwrap(share)?.into_owner().map_err(Arc::new)
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    pub(crate) fn close(&self) -> Result<()> {
        // SAFETY: the handle is alive. Closing leaves the memory mapped.
        check(unsafe { sys::fv_region_close(self.raw()) })
    }

    pub(crate) fn remote(&self) -> Result<RemoteRegion> {
        // SAFETY: the handle is alive, and `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_region_remote(self.raw(), out) }).map(RemoteRegion)
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut sys::fv_region {
        self.handle.get()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Meaningless for memory that was registered by address or dma-buf.
    #[inline]
    pub(crate) fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.data, self.length)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let owner = self.owner.take().map(|(owner, _)| owner);
        // SAFETY: this is the handle's last use, and each reference to its memory borrowed from it.
        unsafe { self.device.release_region(self.handle, owner) }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.length)
    }
}
