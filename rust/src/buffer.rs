//! What operations take: a whole region, or a slice that owns one.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use crate::registration::Registration;
use crate::{Error, ExposedRegion, OpaqueRegion, Outcome, Piece, ReadOnlyRegion, Region, Result};

/// A range of bytes, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// No region reaches `usize::MAX`, so a bound that saturates is still out of bounds.
    #[inline]
    pub fn of(range: impl RangeBounds<usize>, length: usize) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => length.max(start),
        };
        Self { start, end }
    }

    /// The library checks these against the region.
    #[inline]
    pub fn offset_and_length(self) -> Result<(u64, u64)> {
        match self.end.checked_sub(self.start) {
            Some(length) => Ok((self.start as u64, length as u64)),
            None => Err(self.backwards()),
        }
    }

    #[cold]
    fn backwards(self) -> Error {
        let Self { start, end } = self;
        Error::new(
            libc::EINVAL,
            format!("the range {start}..{end} ends before it starts"),
        )
    }
}

pub(crate) mod sealed {
    pub trait Registered {
        fn registration(&self) -> &super::Registration;

        #[inline]
        fn length(&self) -> usize {
            self.registration().len()
        }

        /// The offset in the registration, and the length, of some of its bytes.
        #[inline]
        fn locate(&self, span: super::Span) -> crate::Result<(u64, u64)> {
            span.offset_and_length()
        }
    }

    pub trait Sealed {}
}

/// A region that an operation can own. The crate's safety rests on this list, so it is closed.
pub trait Buffer:
    sealed::Registered + Outcome<Held = Self, Returned = Self> + Send + 'static
{
}

/// Some bytes of a region, which it owns. An operation on it hands back the whole region.
///
/// Its range is checked when it is posted.
#[derive(Clone, Debug)]
pub struct Slice<B> {
    pub(crate) buffer: B,
    pub(crate) span: Span,
}

impl<B: Buffer> Slice<B> {
    /// Some bytes of any kind of region, such as an `Arc<Region>`.
    #[inline]
    pub fn new(buffer: B, range: impl RangeBounds<usize>) -> Self {
        let span = Span::of(range, buffer.length());
        Self { buffer, span }
    }

    /// The whole region.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

/// What a send or a write takes: any region, or a [`Slice`] of one.
pub trait Source: sealed::Sealed {
    /// What the operation hands back.
    type Buffer: Buffer;

    /// The bytes that it stands for.
    fn into_slice(self) -> Slice<Self::Buffer>;
}

/// What a read takes: a region to which no reference can exist meanwhile, or a [`Slice`] of one.
#[diagnostic::on_unimplemented(
    message = "a read cannot write to `{Self}`",
    note = "read into a `Region`, a `Piece`, an `ExposedRegion` or an `OpaqueRegion`, by value"
)]
pub trait Destination: Source {}

impl<B: Buffer> sealed::Sealed for Slice<B> {}

impl<B: Buffer> Source for Slice<B> {
    type Buffer = B;

    #[inline]
    fn into_slice(self) -> Self {
        self
    }
}

impl<B: Buffer + Destination> Destination for Slice<B> {}
impl Destination for Region {}
impl Destination for Piece {}
impl Destination for ExposedRegion {}
impl Destination for OpaqueRegion {}

macro_rules! whole_regions {
    ($($region:ty),*) => {$(
        impl sealed::Registered for $region {
            #[inline]
            fn registration(&self) -> &Registration {
                &self.0
            }
        }
    )*};
}

whole_regions!(
    Region,
    Arc<Region>,
    ReadOnlyRegion,
    ExposedRegion,
    OpaqueRegion
);

macro_rules! buffers {
    ($($region:ty: $guards_itself:literal),*) => {$(
        impl sealed::Sealed for $region {}

        impl Buffer for $region {}

        impl Source for $region {
            type Buffer = Self;

            #[inline]
            fn into_slice(self) -> Slice<Self> {
                Slice::new(self, ..)
            }
        }

        crate::operation::hands_back!($region, $guards_itself);
    )*};
}

// Dropping a share or a piece early would let another owner change the bytes.
buffers!(Arc<Region>: false, Piece: false);
// The library keeps a region that is dropped until the device is done with it.
buffers!(Region: true, ReadOnlyRegion: true, ExposedRegion: true, OpaqueRegion: true);

impl Region {
    /// Some of its bytes, for an operation, which hands back the whole region.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Slice<Self> {
        Slice::new(self, range)
    }
}

macro_rules! slice_of_a_clone {
    ($($region:ty),*) => {$(
        impl $region {
            /// Some of its bytes, for an operation. The slice holds a clone of the region.
            #[inline]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<Self> {
                Slice::new(self.clone(), range)
            }
        }
    )*};
}

slice_of_a_clone!(ReadOnlyRegion, ExposedRegion, OpaqueRegion);
