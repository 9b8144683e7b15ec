//! Regions that can change at any moment, and so lend no references.

use std::ffi::c_void;
use std::ops::{Range, RangeBounds};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::buffer::Span;
use crate::call::check;
use crate::registration::Registration;
use crate::{Access, Device, Failure, RemoteRegion, Result, sys};

/// Registered memory that peers and operations may change at any moment. Its clones share it.
///
/// It lends no references: bytes are copied in and out. A copy that races with a write sees a mix
/// of old and new bytes, so wait for the writer's notification first. Peers keep their access until
/// the region is [closed](Self::close) or its last clone is dropped.
///
/// An operation shares these bytes and does not own them, so a read lands even after it is dropped.
/// To hand out parts of one region to reads that may be given up, use a [`Pool`](crate::Pool).
///
/// ```
/// use flatverbs::{Access, Device};
///
/// let region = Device::open()?.alloc_exposed(4096, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
/// region.copy_in(100, b"hello");
/// assert_eq!(region.to_vec(100..105), b"hello");
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ExposedRegion(pub(crate) Arc<Registration>);

/// Registered memory that the CPU may be unable to touch, such as a GPU's. Its clones share
/// it. Only operations and peers read and write it.
#[derive(Clone, Debug)]
pub struct OpaqueRegion(pub(crate) Arc<Registration>);

impl Device {
    /// Allocates and registers zeroed, page-aligned memory that peers may use as `access` says.
    pub fn alloc_exposed(&self, length: usize, access: Access) -> Result<ExposedRegion> {
        Registration::alloc(self, length, access.bits())
            .map(Arc::new)
            .map(ExposedRegion)
    }

    /// Registers memory in place, for peers to use as `access` says. The region owns it.
    pub fn register_exposed<M>(
        &self,
        memory: M,
        access: Access,
    ) -> Result<ExposedRegion, Failure<M>>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        Registration::in_place(
            self,
            memory,
            |memory| memory.as_mut().into(),
            Ok(access.bits()),
        )
        .map(Arc::new)
        .map(ExposedRegion)
    }

    /// Registers scattered pages of `pool`, each `page_size` bytes at one of `offsets`, as one
    /// contiguous range that peers address from `iova`.
    ///
    /// The pool must have been allocated with [`Access::SHARED`]. The offsets, `page_size` and
    /// `iova` must be multiples of the system's page size. The new region keeps its pages alive.
    pub fn register_pages(
        &self,
        pool: &ExposedRegion,
        offsets: &[usize],
        page_size: usize,
        iova: u64,
        access: Access,
    ) -> Result<ExposedRegion> {
        pool.check_pages(offsets, page_size)?;
        let (base, count) = (pool.as_ptr().cast(), offsets.len());
        let offsets = offsets.as_ptr().cast();
        // SAFETY: `usize` is `u64` here. Each page is inside the pool, whose memory the library
        // allocated, so nobody can ever take a reference to the bytes that get a second address.
        Registration::new(self, |out| unsafe {
            sys::fv_region_register_pages(
                self.as_raw(),
                base,
                offsets,
                count,
                page_size,
                iova,
                access.bits(),
                out,
            )
        })
        .map(Arc::new)
        .map(ExposedRegion)
    }

    /// Registers memory by its address, such as a GPU's. The library never reads or writes it.
    /// CUDA's memory is tried as a dma-buf, and then as peer memory.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated, and no reference may point into it, until
    /// [`OpaqueRegion::close`] has succeeded, or the region's last clone is dropped while no work
    /// uses it. The work of a dropped operation goes on.
    pub unsafe fn register_address(
        &self,
        address: u64,
        length: usize,
        access: Access,
    ) -> Result<OpaqueRegion> {
        // SAFETY: the caller vouches for the memory.
        Registration::new(self, |out| unsafe {
            sys::fv_region_register_address(self.as_raw(), address, length, access.bits(), out)
        })
        .map(Arc::new)
        .map(OpaqueRegion)
    }

    /// Registers `length` bytes of a dma-buf from `offset` on, which peers address from `iova`. The
    /// two must be equal within a page. The kernel keeps the buffer alive.
    pub fn register_dmabuf(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<OpaqueRegion> {
        // SAFETY: the descriptor is open. Writing through it is like writing to a file: whoever
        // maps the buffer answers for the references that they make.
        Registration::new(self, |out| unsafe {
            sys::fv_region_register_dmabuf(
                self.as_raw(),
                fd.as_raw_fd(),
                offset,
                length,
                iova,
                access.bits(),
                out,
            )
        })
        .map(Arc::new)
        .map(OpaqueRegion)
    }
}

/// The methods that both kinds have.
macro_rules! open_to_peers {
    ($region:ty) => {
        impl $region {
            /// Its length in bytes.
            pub fn len(&self) -> usize {
                self.0.len()
            }

            /// Whether its length is zero.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Describes the region to a peer. Fails if it allows peers nothing.
            pub fn remote(&self) -> Result<RemoteRegion> {
                self.0.remote()
            }

            /// Deregisters the memory, for all clones: from now on a peer's access fails that
            /// peer's connection. Fails, and changes nothing, while local work or a grant uses it.
            pub fn close(&self) -> Result<()> {
                self.0.close()
            }

            /// The C library's handle, which stays this region's.
            pub fn as_raw(&self) -> *mut sys::fv_region {
                self.0.raw()
            }
        }
    };
}

open_to_peers!(ExposedRegion);
open_to_peers!(OpaqueRegion);

impl OpaqueRegion {
    /// Blocks until the finished writes into a GPU's memory are visible to kernels that are
    /// running. Those launched later need no flush. Only CUDA's memory can be flushed.
    pub fn flush(&self) -> Result<()> {
        // SAFETY: the region is alive.
        check(unsafe { sys::fv_region_flush(self.0.raw()) })
    }
}

impl ExposedRegion {
    /// Copies `bytes` into the region at `offset`.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    #[track_caller]
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) {
        let start = self.pointer_to(offset..offset.saturating_add(bytes.len()));
        // SAFETY: the range is inside the region, and the slice is not: no reference is.
        unsafe { racy_copy(bytes.as_ptr(), start, bytes.len()) }
    }

    /// Fills `bytes` from the region at `offset`.
    ///
    /// # Panics
    ///
    /// If the region ends too soon.
    #[track_caller]
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        let start = self.pointer_to(offset..offset.saturating_add(bytes.len()));
        // SAFETY: as for `copy_in`.
        unsafe { racy_copy(start, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// A copy of some bytes.
    ///
    /// # Panics
    ///
    /// If the range is outside the region.
    #[track_caller]
    pub fn to_vec(&self, range: impl RangeBounds<usize>) -> Vec<u8> {
        let Span { start, end } = Span::of(range, self.len());
        self.pointer_to(start..end);
        let mut bytes = vec![0; end - start];
        self.copy_out(start, &mut bytes);
        bytes
    }

    /// Reads the word at `offset` in one piece, even while peers use atomics on it.
    ///
    /// # Panics
    ///
    /// If the word is outside the region, or its address is not a multiple of 8.
    #[track_caller]
    pub fn load_u64(&self, offset: usize) -> u64 {
        self.word(offset).load(Ordering::Acquire)
    }

    /// Writes the word at `offset` in one piece. A peer's atomic at that moment may undo it.
    ///
    /// # Panics
    ///
    /// As for [`load_u64`](Self::load_u64).
    #[track_caller]
    pub fn store_u64(&self, offset: usize, value: u64) {
        self.word(offset).store(value, Ordering::Release);
    }

    /// Its first byte, for use without a copy. A reference made from it is sound only while no peer
    /// and no operation changes those bytes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.bytes().as_ptr().cast()
    }

    /// Deregisters the memory and returns the `M` that was registered, which is the safe way to use
    /// it without a copy. Returns the region as it was if it holds no `M`, or has other clones.
    pub fn into_inner<M: 'static>(self) -> Result<M, Self> {
        Registration::into_sole_owner(self.0).map_err(Self)
    }

    #[track_caller]
    fn pointer_to(&self, range: Range<usize>) -> *mut u8 {
        let length = self.len();
        assert!(
            range.start <= range.end && range.end <= length,
            "bytes {range:?} are outside a region of {length} bytes"
        );
        self.as_ptr().wrapping_add(range.start)
    }

    #[track_caller]
    fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self
            .pointer_to(offset..offset.saturating_add(8))
            .cast::<u64>();
        assert!(
            word.is_aligned(),
            "the word at offset {offset} is not aligned to 8 bytes"
        );
        // SAFETY: it is aligned and lives as long as `self`. All other access is by a device or by
        // `racy_copy`, which the compiler cannot see, and whatever they store is a valid `u64`.
        unsafe { AtomicU64::from_ptr(word) }
    }

    fn check_pages(&self, offsets: &[usize], page_size: usize) -> Result<()> {
        if self.0.has_owner() {
            let message = "cannot register pages of memory that was registered in place; \
                           allocate the pool with alloc_exposed and Access::SHARED";
            return Err(crate::Error::new(libc::EINVAL, message.into()));
        }
        let length = self.len();
        match offsets
            .iter()
            .find(|offset| offset.saturating_add(page_size) > length)
        {
            None => Ok(()),
            Some(offset) => Err(crate::Error::new(
                libc::ERANGE,
                format!(
                    "cannot register a page of {page_size} bytes at offset {offset}: the pool has {length} bytes"
                ),
            )),
        }
    }
}

/// Copies bytes that others may be changing.
///
/// Rust has no atomic `memcpy`, and a loop of atomics is many times slower. But the compiler knows
/// nothing about a function whose address it loaded with a volatile read, so it must allow that this
/// one is such a loop; and the C library's `memcpy` does nothing that such a loop could not.
///
/// # Safety
///
/// Both ranges must be valid, and must not overlap.
unsafe fn racy_copy(from: *const u8, to: *mut u8, length: usize) {
    type Copy = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    static MEMCPY: Copy = libc::memcpy;

    // SAFETY: a static can be read, and the caller vouches for the ranges.
    unsafe { (&raw const MEMCPY).read_volatile()(to.cast(), from.cast(), length) };
}
