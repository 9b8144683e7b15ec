//! Regions that lend references, because nobody else can change them meanwhile.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::registration::Registration;
use crate::{Access, Device, Failure, RemoteRegion, Result, sys};

/// Registered memory with one owner, closed to peers. It dereferences to `[u8]`.
///
/// An operation takes it by value and hands it back. To send or write from it many times at once,
/// put it in an [`Arc`]. To give operations parts of it, make it a [`Pool`](crate::Pool).
///
/// ```
/// let device = flatverbs::Device::open()?;
/// let mut region = device.register(vec![0_u8; 5])?;
/// region.copy_from_slice(b"hello");
/// assert_eq!(region.into_inner::<Vec<u8>>().unwrap(), b"hello");
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Region(pub(crate) Box<Registration>); // boxed, so that an operation moves one word

/// Registered memory that never changes, which peers may be allowed to read. It dereferences to
/// `[u8]`, and its clones share the memory.
#[derive(Clone, Debug)]
pub struct ReadOnlyRegion(pub(crate) Arc<Registration>);

impl Device {
    /// Allocates and registers zeroed, page-aligned memory.
    pub fn alloc(&self, length: usize) -> Result<Region> {
        self.alloc_with(length, Access::empty())
    }

    /// As [`alloc`](Self::alloc), with [`Access::RELAXED_ORDERING`] or [`Access::ON_DEMAND`].
    pub fn alloc_with(&self, length: usize, access: Access) -> Result<Region> {
        let access = access.within(Access::PRIVATE, "Region")?;
        Registration::alloc(self, length, access)
            .map(Box::new)
            .map(Region)
    }

    /// Registers memory in place: a `Vec<u8>`, a boxed slice, a mapped file. The region owns it.
    pub fn register<M>(&self, memory: M) -> Result<Region, Failure<M>>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        self.register_with(memory, Access::empty())
    }

    /// As [`register`](Self::register), with [`Access::RELAXED_ORDERING`] or [`Access::ON_DEMAND`].
    pub fn register_with<M>(&self, memory: M, access: Access) -> Result<Region, Failure<M>>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        let access = access.within(Access::PRIVATE, "Region");
        Registration::in_place(self, memory, |memory| memory.as_mut().into(), access)
            .map(Box::new)
            .map(Region)
    }

    /// Registers memory that never changes, such as an `Arc<[u8]>` or a file mapped read-only.
    /// With [`Access::REMOTE_READ`], peers may read it.
    pub fn register_read_only<M>(
        &self,
        memory: M,
        access: Access,
    ) -> Result<ReadOnlyRegion, Failure<M>>
    where
        M: AsRef<[u8]> + Send + 'static,
    {
        let access = access.within(Access::PRIVATE | Access::REMOTE_READ, "ReadOnlyRegion");
        let access = access.map(|access| access | sys::FV_REGION_READ_ONLY);
        let view = |memory: &mut M| NonNull::from(M::as_ref(memory));
        Registration::in_place(self, memory, view, access)
            .map(Arc::new)
            .map(ReadOnlyRegion)
    }
}

impl Region {
    /// Deregisters the memory and returns the `M` that was registered. Returns the region as it
    /// was if it holds no `M`.
    pub fn into_inner<M: 'static>(self) -> Result<M, Self> {
        self.0.into_owner().map_err(|kept| Self(Box::new(kept)))
    }

    /// The C library's handle, which stays this region's.
    pub fn as_raw(&self) -> *mut sys::fv_region {
        self.0.raw()
    }
}

impl ReadOnlyRegion {
    /// Describes the region to a peer. Fails if it allows peers nothing.
    pub fn remote(&self) -> Result<RemoteRegion> {
        self.0.remote()
    }

    /// Deregisters the memory, for all clones: from now on a peer's read fails that peer's
    /// connection. Fails, and changes nothing, while local work uses it.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    /// Deregisters the memory and returns the `M` that was registered. Returns the region as it
    /// was if it holds no `M`, or has other clones.
    pub fn into_inner<M: 'static>(self) -> Result<M, Self> {
        Registration::into_sole_owner(self.0).map_err(Self)
    }

    /// The C library's handle, which stays this region's.
    pub fn as_raw(&self) -> *mut sys::fv_region {
        self.0.raw()
    }
}

impl Deref for Region {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised and lives as long as `self`. Peers have no access, and
        // the device writes it only while an operation owns the region, when it cannot be borrowed.
        unsafe { self.0.bytes().as_ref() }
    }
}

impl DerefMut for Region {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`. The device reads it only while an operation owns the region or a
        // share of it, when it cannot be borrowed mutably.
        unsafe { self.0.bytes().as_mut() }
    }
}

impl Deref for ReadOnlyRegion {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes stay borrowed from their owner for as long as `self` lives, and are
        // registered without any kind of write access.
        unsafe { self.0.bytes().as_ref() }
    }
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Region {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl AsRef<[u8]> for ReadOnlyRegion {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
