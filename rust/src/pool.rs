//! One region, cut into pieces that operations can own.

use std::fmt;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use crate::buffer::Span;
use crate::buffer::sealed::Registered;
use crate::call::lock;
use crate::registration::Registration;
use crate::{Error, Region, Result, Slice};

/// A [`Region`] cut into equal [`Piece`]s, each with one owner at a time. Its clones share it.
///
/// A piece goes back to the pool when it is dropped, but never while the device uses it. So a read
/// that was given up cannot land in memory that has gone to its next user.
///
/// ```
/// let pool = flatverbs::Device::open()?.alloc(8192)?.into_pool(4096);
/// let (mut first, second) = (pool.take().unwrap(), pool.take().unwrap());
/// first[..5].copy_from_slice(b"hello");
/// assert!(pool.take().is_none());
/// drop(second);
/// assert!(pool.take().is_some());
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Pieces>);

struct Pieces {
    registration: Box<Registration>,
    piece_length: usize,
    /// The offsets of those that nobody owns.
    free: Mutex<Vec<usize>>,
}

/// Part of a [`Pool`]. Like a [`Region`], it dereferences to `[u8]`, and an operation takes it by
/// value and hands it back.
pub struct Piece {
    pool: Arc<Pieces>,
    offset: usize,
}

impl Region {
    /// Cuts it into as many pieces of `piece_length` bytes as fit. They share its one registration.
    ///
    /// # Panics
    ///
    /// If `piece_length` is zero.
    #[track_caller]
    pub fn into_pool(self, piece_length: usize) -> Pool {
        assert!(piece_length > 0, "a pool's pieces cannot be empty");
        let numbers = (0..self.len() / piece_length).rev();
        Pool(Arc::new(Pieces {
            registration: self.0,
            piece_length,
            free: Mutex::new(numbers.map(|number| number * piece_length).collect()),
        }))
    }
}

impl Pool {
    /// A piece, with the bytes that its last owner left; or `None` if all are in use.
    pub fn take(&self) -> Option<Piece> {
        let pop = || lock(&self.0.free).pop();
        let offset = pop().or_else(|| {
            let device = self.0.registration.device();
            device.reclaim_until(|| !lock(&self.0.free).is_empty());
            pop()
        })?;
        Some(Piece {
            pool: Arc::clone(&self.0),
            offset,
        })
    }
}

impl Piece {
    /// Some of its bytes, for an operation, which hands back the whole piece.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Slice<Self> {
        Slice::new(self, range)
    }

    fn bytes(&self) -> NonNull<[u8]> {
        // SAFETY: the piece is inside the region.
        let start = unsafe { self.registration().bytes().cast::<u8>().add(self.offset) };
        NonNull::slice_from_raw_parts(start, self.length())
    }
}

impl Registered for Piece {
    #[inline]
    fn registration(&self) -> &Registration {
        &self.pool.registration
    }

    #[inline]
    fn length(&self) -> usize {
        self.pool.piece_length
    }

    /// The library knows only the bounds of the whole pool.
    #[inline]
    fn locate(&self, span: Span) -> Result<(u64, u64)> {
        let (start, length) = span.offset_and_length()?;
        if span.end > self.length() {
            let (end, whole) = (span.end, self.length());
            let message = format!(
                "nothing was posted: bytes {start}..{end} are outside a piece of {whole} bytes"
            );
            return Err(Error::new(libc::ERANGE, message));
        }
        Ok((self.offset as u64 + start, length))
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        lock(&self.pool.free).push(self.offset);
    }
}

impl Deref for Piece {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: as for a `Region`. No two pieces overlap, and the pool lends no other reference.
        unsafe { self.bytes().as_ref() }
    }
}

impl DerefMut for Piece {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.bytes().as_mut() }
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (free, length) = (lock(&self.0.free).len(), self.0.piece_length);
        write!(f, "Pool({free} free pieces of {length} bytes)")
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Piece({} bytes at {})", self.length(), self.offset)
    }
}
