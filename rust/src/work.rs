//! The kinds of work that a [`Request`] describes. The methods of [`Connection`] make them.

use std::borrow::Cow;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use crate::blocks::BlockTransfer;
use crate::buffer::sealed::Sealed;
pub use crate::grant::{Granting, Revoking};
use crate::{
    Buffer, Connection, Destination, Error, Outcome, RemoteRegion, Request, Result, Slice, Source,
    sys,
};

/// Something that a connection can do.
pub trait Work: Sealed + Send {
    /// What waiting for it gives.
    type Output: Outcome;

    /// Returns what the library returns, unless it is refused before that.
    ///
    /// # Safety
    ///
    /// After a success, what `into_held` gives must go to an `Operation` with that ticket.
    #[doc(hidden)]
    unsafe fn post(&mut self, connection: &Connection, flags: u32, imm: u32) -> Result<i64>;

    #[doc(hidden)]
    fn into_held(self) -> <Self::Output as Outcome>::Held;
}

/// Work that can carry an [immediate](Request::imm): sends and writes.
pub trait Notify: Work {}

/// Many transfers between two regions.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    offsets: &'a [usize],
    remote_offsets: &'a [usize],
    lengths: Option<&'a [usize]>,
    length: usize,
}

impl<'a> Batch<'a> {
    /// Transfers of `length` bytes each, between `offsets[i]` here and `remote_offsets[i]` there.
    pub fn new(offsets: &'a [usize], remote_offsets: &'a [usize], length: usize) -> Self {
        Self {
            offsets,
            remote_offsets,
            lengths: None,
            length,
        }
    }

    /// As [`new`](Self::new), with a length for each transfer.
    pub fn with_lengths(
        offsets: &'a [usize],
        remote_offsets: &'a [usize],
        lengths: &'a [usize],
    ) -> Self {
        Self {
            offsets,
            remote_offsets,
            lengths: Some(lengths),
            length: 0,
        }
    }

    /// The library reads `count` words from each array. `usize` is `u64` on every target.
    fn to_raw(self) -> Result<sys::fv_batch> {
        let count = self.offsets.len();
        for (name, array) in [
            ("remote offsets", Some(self.remote_offsets)),
            ("lengths", self.lengths),
        ] {
            if let Some(other) = array.map(<[usize]>::len).filter(|&other| other != count) {
                let message = format!(
                    "a batch has {count} offsets and {other} {name}; it needs as many of each"
                );
                return Err(Error::new(libc::EINVAL, message));
            }
        }
        Ok(sys::fv_batch {
            count: count as u64,
            offsets: self.offsets.as_ptr().cast(),
            remote_offsets: self.remote_offsets.as_ptr().cast(),
            lengths: self
                .lengths
                .map_or(ptr::null(), |lengths| lengths.as_ptr().cast()),
            length: self.length as u64,
        })
    }
}

impl Connection {
    /// Sends one message, no longer than the connection's `max_message`.
    #[inline]
    pub fn send<S: Source>(&self, source: S) -> Request<'_, Outgoing<'static, S::Buffer>> {
        self.request(Outgoing(source.into_slice(), Target::Message))
    }

    /// Copies the source to the peer's region, from `offset` on. Any length is allowed.
    #[inline]
    pub fn write<'a, S: Source>(
        &self,
        source: S,
        remote: &'a RemoteRegion,
        offset: usize,
    ) -> Request<'_, Outgoing<'a, S::Buffer>> {
        self.request(Outgoing(
            source.into_slice(),
            Target::Memory(remote, Place::At(offset)),
        ))
    }

    /// Makes any number of writes as one operation. If one is out of bounds, none is made.
    pub fn write_many<'a, S: Source>(
        &self,
        source: S,
        remote: &'a RemoteRegion,
        batch: Batch<'a>,
    ) -> Request<'_, Outgoing<'a, S::Buffer>> {
        self.request(Outgoing(
            source.into_slice(),
            Target::Memory(remote, Place::Many(batch)),
        ))
    }

    /// Fills the destination from the peer's region, from `offset` on. Any length is allowed.
    #[inline]
    pub fn read<'a, D: Destination>(
        &self,
        destination: D,
        remote: &'a RemoteRegion,
        offset: usize,
    ) -> Request<'_, Incoming<'a, D::Buffer>> {
        self.request(Incoming(
            destination.into_slice(),
            remote,
            Place::At(offset),
        ))
    }

    /// Makes any number of reads as one operation. If one is out of bounds, none is made.
    pub fn read_many<'a, D: Destination>(
        &self,
        destination: D,
        remote: &'a RemoteRegion,
        batch: Batch<'a>,
    ) -> Request<'_, Incoming<'a, D::Buffer>> {
        self.request(Incoming(
            destination.into_slice(),
            remote,
            Place::Many(batch),
        ))
    }

    /// As [`send`](Self::send), from unregistered bytes, which are copied when it is posted.
    #[inline]
    pub fn send_bytes<'a>(&self, bytes: &'a [u8]) -> Request<'_, Copied<'a>> {
        self.request(Copied(bytes, None))
    }

    /// As [`write`](Self::write), from unregistered bytes, which are copied when it is posted.
    #[inline]
    pub fn write_bytes<'a>(
        &self,
        bytes: &'a [u8],
        remote: &'a RemoteRegion,
        offset: usize,
    ) -> Request<'_, Copied<'a>> {
        self.request(Copied(bytes, Some((remote, offset))))
    }

    /// Adds to the peer's aligned word at `offset`, wrapping around, and gives its earlier value.
    pub fn fetch_add<'a>(
        &self,
        remote: &'a RemoteRegion,
        offset: usize,
        add: u64,
    ) -> Request<'_, Atomic<'a>> {
        self.atomic(remote, offset, Change::Add(add))
    }

    /// Sets the peer's aligned word to `desired` if it is `expected`, and gives its earlier value.
    pub fn compare_swap<'a>(
        &self,
        remote: &'a RemoteRegion,
        offset: usize,
        expected: u64,
        desired: u64,
    ) -> Request<'_, Atomic<'a>> {
        self.atomic(remote, offset, Change::Swap(expected, desired))
    }

    /// As [`fetch_add`](Self::fetch_add), field by field: each bit set in `boundaries` is the top
    /// bit of a field, and no carry leaves it. Later operations wait behind a masked atomic.
    pub fn masked_fetch_add<'a>(
        &self,
        remote: &'a RemoteRegion,
        offset: usize,
        add: u64,
        boundaries: u64,
    ) -> Request<'_, Atomic<'a>> {
        self.atomic(remote, offset, Change::MaskedAdd(add, boundaries))
    }

    /// If the peer's word equals `expected` in the bits of `compare_mask`, sets its bits of
    /// `swap_mask` to those of `desired`. Gives the word's earlier value.
    pub fn masked_compare_swap<'a>(
        &self,
        remote: &'a RemoteRegion,
        offset: usize,
        expected: u64,
        compare_mask: u64,
        desired: u64,
        swap_mask: u64,
    ) -> Request<'_, Atomic<'a>> {
        self.atomic(
            remote,
            offset,
            Change::MaskedSwap([expected, compare_mask, desired, swap_mask]),
        )
    }

    fn atomic<'a>(
        &self,
        remote: &'a RemoteRegion,
        offset: usize,
        change: Change,
    ) -> Request<'_, Atomic<'a>> {
        self.request(Atomic {
            remote,
            offset,
            change,
            old: Arc::default(),
        })
    }

    #[inline]
    pub(crate) fn request<W: Work>(&self, work: W) -> Request<'_, W> {
        Request::new(Cow::Borrowed(self), work)
    }
}

/// Where in the peer's region.
#[derive(Debug)]
enum Place<'a> {
    At(usize),
    Many(Batch<'a>),
}

#[derive(Debug)]
enum Target<'a> {
    Message,
    Memory(&'a RemoteRegion, Place<'a>),
}

/// A send, a write or a batch of writes, from the region `B`.
#[derive(Debug)]
pub struct Outgoing<'a, B>(Slice<B>, Target<'a>);

impl<B> Sealed for Outgoing<'_, B> {}
impl<B: Buffer> Notify for Outgoing<'_, B> {}

impl<B: Buffer> Work for Outgoing<'_, B> {
    type Output = B;

    #[inline]
    unsafe fn post(&mut self, connection: &Connection, flags: u32, imm: u32) -> Result<i64> {
        let (connection, region) = (connection.as_raw(), self.0.buffer.registration().raw());
        let (start, length) = self.0.buffer.locate(self.0.span)?;
        // SAFETY: the handles are alive, the library checks all bounds and copies the batch, and
        // the caller keeps the region.
        Ok(unsafe {
            match self.1 {
                Target::Message => {
                    sys::fv_connection_send(connection, region, start, length, flags, imm)
                }
                Target::Memory(remote, Place::At(at)) => sys::fv_connection_write(
                    connection, region, start, length, &remote.0, at as u64, flags, imm,
                ),
                Target::Memory(remote, Place::Many(batch)) => {
                    let batch = batch.to_raw()?;
                    sys::fv_connection_write_many(
                        connection, region, start, length, &remote.0, &batch, flags, imm,
                    )
                }
            }
        })
    }

    #[inline]
    fn into_held(self) -> B {
        self.0.buffer
    }
}

/// A read or a batch of reads, into the region `B`.
#[derive(Debug)]
pub struct Incoming<'a, B>(Slice<B>, &'a RemoteRegion, Place<'a>);

impl<B> Sealed for Incoming<'_, B> {}

impl<B: Buffer> Work for Incoming<'_, B> {
    type Output = B;

    #[inline]
    unsafe fn post(&mut self, connection: &Connection, flags: u32, _: u32) -> Result<i64> {
        let Self(slice, RemoteRegion(remote), place) = self;
        let (connection, region) = (connection.as_raw(), slice.buffer.registration().raw());
        let (start, length) = slice.buffer.locate(slice.span)?;
        // SAFETY: as for a write. The region was a `Destination`, so while the caller keeps it
        // there is no reference to its bytes.
        Ok(unsafe {
            match *place {
                Place::At(at) => sys::fv_connection_read(
                    connection, region, start, length, remote, at as u64, flags,
                ),
                Place::Many(batch) => sys::fv_connection_read_many(
                    connection,
                    region,
                    start,
                    length,
                    remote,
                    &batch.to_raw()?,
                    flags,
                ),
            }
        })
    }

    #[inline]
    fn into_held(self) -> B {
        self.0.buffer
    }
}

/// A send or a write of unregistered bytes.
#[derive(Debug)]
pub struct Copied<'a>(&'a [u8], Option<(&'a RemoteRegion, usize)>);

impl Sealed for Copied<'_> {}
impl Notify for Copied<'_> {}

impl Work for Copied<'_> {
    type Output = ();

    #[inline]
    unsafe fn post(&mut self, connection: &Connection, flags: u32, imm: u32) -> Result<i64> {
        let (connection, data, length) =
            (connection.as_raw(), self.0.as_ptr().cast(), self.0.len());
        // SAFETY: the connection is alive, and the bytes are copied before the call returns.
        Ok(unsafe {
            match self.1 {
                None => sys::fv_connection_send_bytes(connection, data, length, flags, imm),
                Some((remote, at)) => sys::fv_connection_write_bytes(
                    connection, data, length, &remote.0, at as u64, flags, imm,
                ),
            }
        })
    }

    fn into_held(self) {}
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Add(u64),
    Swap(u64, u64),
    MaskedAdd(u64, u64),
    MaskedSwap([u64; 4]),
}

/// An atomic change of one word of the peer's.
#[derive(Debug)]
pub struct Atomic<'a> {
    remote: &'a RemoteRegion,
    offset: usize,
    change: Change,
    old: Arc<AtomicU64>,
}

impl Sealed for Atomic<'_> {}

impl Work for Atomic<'_> {
    type Output = u64;

    unsafe fn post(&mut self, connection: &Connection, flags: u32, _: u32) -> Result<i64> {
        let (connection, remote) = (connection.as_raw(), &self.remote.0);
        let (at, old) = (self.offset as u64, self.old.as_ptr());
        // SAFETY: the connection is alive, and the caller keeps the word that `old` points to.
        Ok(unsafe {
            match self.change {
                Change::Add(add) => {
                    sys::fv_connection_fetch_add(connection, remote, at, add, old, flags)
                }
                Change::Swap(expected, desired) => sys::fv_connection_compare_swap(
                    connection, remote, at, expected, desired, old, flags,
                ),
                Change::MaskedAdd(add, boundaries) => sys::fv_connection_masked_fetch_add(
                    connection, remote, at, add, boundaries, old, flags,
                ),
                Change::MaskedSwap([expected, compare_mask, desired, swap_mask]) => {
                    sys::fv_connection_masked_compare_swap(
                        connection,
                        remote,
                        at,
                        expected,
                        compare_mask,
                        desired,
                        swap_mask,
                        old,
                        flags,
                    )
                }
            }
        })
    }

    fn into_held(self) -> Arc<AtomicU64> {
        self.old
    }
}
