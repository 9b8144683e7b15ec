//! Pools of equal blocks, as in a KV cache, and moving the same blocks of each.

use std::ops::{Range, RangeBounds};
use std::{fmt, ptr, slice};

use crate::buffer::Span;
use crate::buffer::sealed::Sealed;
use crate::call::{Handle, check};
use crate::work::{Notify, Work};
use crate::{Buffer, Connection, Destination, Error, Outcome, Request, Result, Source, sys};

/// A list of pools, each of which is a buffer cut into equal blocks.
///
/// An operation takes it by value and hands it back, as it does a buffer. Where the buffers can be
/// cloned so can this, and any number of operations can be in flight.
///
/// ```
/// use flatverbs::{Access, Blocks, Device, RemoteBlocks};
///
/// let device = Device::open()?;
/// let layers = [(); 4].map(|()| device.alloc_exposed(16 * 512, Access::REMOTE_WRITE));
/// let cache = Blocks::new(layers.into_iter().collect::<Result<Vec<_>, _>>()?, 512)?;
/// let theirs = RemoteBlocks::from_bytes(&cache.remote()?.to_bytes())?;
/// # let connection = device.connection(&flatverbs::ConnectionOptions::new())?;
/// # connection.connect(&connection.endpoint()?)?;
/// connection.write_blocks(cache.clone(), &[0, 1], &theirs, &[9, 4]).wait()?;
/// let (layer, heads) = (cache.pools(2..3)?, theirs.pools(..1)?.part(256..512)?);
/// connection.write_blocks(layer.part(0..256)?, &[7], &heads, &[3]).wait()?;
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Blocks<B> {
    /// One for each pool.
    buffers: Vec<B>,
    pools: Vec<sys::fv_pool>,
}

/// [`Blocks`] as peers see them. It holds keys, as a [`RemoteRegion`](crate::RemoteRegion) does.
#[derive(Clone)]
pub struct RemoteBlocks {
    regions: Vec<sys::fv_remote_region>,
    pools: Vec<sys::fv_pool>,
}

fn some_of<T>(pools: &[T], range: impl RangeBounds<usize>) -> Result<Range<usize>> {
    let (Span { start, end }, count) = (Span::of(range, pools.len()), pools.len());
    if start > end || end > count {
        let message = format!("there are no pools {start}..{end} among {count}");
        return Err(Error::new(libc::ERANGE, message));
    }
    Ok(start..end)
}

fn parts(pools: &[sys::fv_pool], bytes: Range<usize>) -> Result<Vec<sys::fv_pool>> {
    let (offset, length) = Span::of(bytes, 0).offset_and_length()?;
    let (mut parts, count) = (pools.to_vec(), pools.len() as u64);
    // SAFETY: both arrays have `count` pools.
    check(unsafe {
        sys::fv_pools_part(pools.as_ptr(), count, offset, length, parts.as_mut_ptr())
    })?;
    Ok(parts)
}

impl<B: Buffer> Blocks<B> {
    /// Makes a pool of each buffer or slice, whose length must be a multiple of `block_size`.
    pub fn new<S: Source<Buffer = B>>(
        pools: impl IntoIterator<Item = S>,
        block_size: usize,
    ) -> Result<Self> {
        let mut blocks = Self::default();
        for pool in pools {
            blocks.push(pool, block_size, block_size)?;
        }
        Ok(blocks)
    }

    /// Adds a pool whose blocks start `stride` bytes apart. The last must end where `pool` does.
    pub fn push(
        &mut self,
        pool: impl Source<Buffer = B>,
        block_size: usize,
        stride: usize,
    ) -> Result<()> {
        let (pool, index) = (pool.into_slice(), self.len());
        let (offset, length) = pool.buffer.locate(pool.span)?;
        let refuse = |errno, why| Err(Error::new(errno, format!("cannot add pool {index}: {why}")));
        if pool.span.end > pool.buffer.length() {
            let whole = pool.buffer.length();
            return refuse(
                libc::ERANGE,
                format!("it is out of the bounds of {whole} bytes"),
            );
        }
        let (block_size, stride) = (block_size as u64, stride as u64);
        let count = match length.checked_sub(block_size) {
            _ if block_size == 0 || stride < block_size => None,
            Some(rest) => (rest % stride == 0).then(|| rest / stride + 1),
            None => (length == 0).then_some(0),
        };
        let Some(count) = count else {
            let why = format!("{length} bytes are not blocks of {block_size}, {stride} apart");
            return refuse(libc::EINVAL, why);
        };
        if index == sys::FV_POOLS_MAX as usize {
            return refuse(libc::EINVAL, format!("a list has at most {index}"));
        }
        self.buffers.push(pool.buffer);
        self.pools.push(sys::fv_pool {
            region: index as u32,
            more_regions: 0,
            offset,
            block_size,
            stride,
            count,
        });
        Ok(())
    }

    /// The number of pools.
    pub fn len(&self) -> usize {
        self.pools.len()
    }

    /// Whether it has no pools.
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Each pool's buffer.
    pub fn buffers(&self) -> &[B] {
        &self.buffers
    }

    /// Gives back each pool's buffer.
    pub fn into_buffers(self) -> Vec<B> {
        self.buffers
    }

    /// Describes it to a peer. Fails unless every buffer allows peers something.
    pub fn remote(&self) -> Result<RemoteBlocks> {
        let remotes = self.buffers.iter().map(|each| each.registration().remote());
        let remote = RemoteBlocks {
            regions: remotes.map(|remote| Ok(remote?.0)).collect::<Result<_>>()?,
            pools: self.pools.clone(),
        };
        remote.encode(&mut []).map(|_| remote)
    }
}

impl<B: Buffer + Clone> Blocks<B> {
    /// Some of its pools, such as one layer's.
    pub fn pools(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = some_of(&self.pools, range)?;
        let pools = self.pools[range.clone()].iter().zip(0..);
        Ok(Self {
            buffers: self.buffers[range].to_vec(),
            pools: pools
                .map(|(&pool, region)| sys::fv_pool { region, ..pool })
                .collect(),
        })
    }

    /// Pools whose blocks are these `bytes` of each of its blocks.
    pub fn part(&self, bytes: Range<usize>) -> Result<Self> {
        Ok(Self {
            pools: parts(&self.pools, bytes)?,
            buffers: self.buffers.clone(),
        })
    }
}

impl<B> Default for Blocks<B> {
    fn default() -> Self {
        Self {
            buffers: Vec::new(),
            pools: Vec::new(),
        }
    }
}

impl<B> Sealed for Blocks<B> {}

impl<B: Buffer> Outcome for Blocks<B> {
    type Returned = Self;
    type Held = Self;

    const GUARDS_ITSELF: bool = B::GUARDS_ITSELF;

    fn succeed(held: Self) -> Self {
        held
    }

    fn fail(held: Self) -> Self {
        held
    }
}

impl RemoteBlocks {
    /// Its bytes, for a peer in any language.
    pub fn to_bytes(&self) -> Vec<u8> {
        let encode = |room: &mut [u8]| self.encode(room).expect("it was valid when it was made");
        let mut bytes = vec![0; encode(&mut [])];
        encode(&mut bytes);
        bytes
    }

    /// With no room, only checks it and counts its bytes.
    fn encode(&self, room: &mut [u8]) -> Result<usize> {
        let start = match room {
            [] => ptr::null_mut(),
            _ => room.as_mut_ptr().cast(),
        };
        // SAFETY: the list's arrays are alive, and the capacity is the slice's.
        let size = unsafe { sys::fv_remote_blocks_to_bytes(&self.to_raw(), start, room.len()) };
        usize::try_from(size).map_err(|_| Error::last(size))
    }

    /// Reads exactly one list.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the length is the slice's, and `create` gives a place to write.
        let list = Handle::create(|out| unsafe {
            sys::fv_remote_blocks_from_bytes(bytes.as_ptr().cast(), bytes.len(), out)
        })?;
        // SAFETY: the list and its arrays, which are never null, are ours until they are freed.
        unsafe {
            let raw = *list.get();
            let copy = Self {
                regions: slice::from_raw_parts(raw.regions, raw.region_count as usize).to_vec(),
                pools: slice::from_raw_parts(raw.pools, raw.pool_count as usize).to_vec(),
            };
            sys::fv_remote_blocks_free(list.get());
            Ok(copy)
        }
    }

    /// The number of pools.
    pub fn len(&self) -> usize {
        self.pools.len()
    }

    /// Whether it has no pools.
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Some of its pools, such as one layer's.
    pub fn pools(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self {
            pools: self.pools[some_of(&self.pools, range)?].to_vec(),
            regions: self.regions.clone(),
        })
    }

    /// Pools whose blocks are these `bytes` of each of its blocks.
    pub fn part(&self, bytes: Range<usize>) -> Result<Self> {
        Ok(Self {
            pools: parts(&self.pools, bytes)?,
            regions: self.regions.clone(),
        })
    }

    fn to_raw(&self) -> sys::fv_remote_blocks {
        sys::fv_remote_blocks {
            regions: self.regions.as_ptr(),
            region_count: self.regions.len() as u64,
            pools: self.pools.as_ptr(),
            pool_count: self.pools.len() as u64,
        }
    }
}

impl PartialEq for RemoteBlocks {
    fn eq(&self, other: &Self) -> bool {
        self.to_bytes() == other.to_bytes()
    }
}

impl Eq for RemoteBlocks {}

impl<B> fmt::Debug for Blocks<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blocks({} pools)", self.pools.len())
    }
}

impl fmt::Debug for RemoteBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteBlocks({} pools)", self.len())
    }
}

impl Connection {
    /// Writes block `ids[i]` of every pool to block `remote_ids[i]` of the peer's, as one operation.
    /// Both sides need as many pools, with the same block sizes. If anything does not fit, nothing
    /// moves.
    pub fn write_blocks<'a, B: Buffer>(
        &self,
        local: Blocks<B>,
        ids: &'a [usize],
        remote: &'a RemoteBlocks,
        remote_ids: &'a [usize],
    ) -> Request<'_, BlockTransfer<'a, B, false>> {
        self.request(BlockTransfer {
            local,
            ids,
            remote,
            remote_ids,
        })
    }

    /// As [`write_blocks`](Self::write_blocks), in the other direction.
    pub fn read_blocks<'a, B: Buffer + Destination>(
        &self,
        local: Blocks<B>,
        ids: &'a [usize],
        remote: &'a RemoteBlocks,
        remote_ids: &'a [usize],
    ) -> Request<'_, BlockTransfer<'a, B, true>> {
        self.request(BlockTransfer {
            local,
            ids,
            remote,
            remote_ids,
        })
    }
}

/// A write of blocks, or with `READS` a read.
#[derive(Debug)]
pub struct BlockTransfer<'a, B, const READS: bool> {
    local: Blocks<B>,
    ids: &'a [usize],
    remote: &'a RemoteBlocks,
    remote_ids: &'a [usize],
}

impl<B, const READS: bool> Sealed for BlockTransfer<'_, B, READS> {}
impl<B: Buffer> Notify for BlockTransfer<'_, B, false> {}

impl<B: Buffer, const READS: bool> Work for BlockTransfer<'_, B, READS> {
    type Output = Blocks<B>;

    unsafe fn post(&mut self, connection: &Connection, flags: u32, imm: u32) -> Result<i64> {
        let (count, other) = (self.ids.len() as u64, self.remote_ids.len() as u64);
        if count != other {
            let message = format!("there are {count} ids, but {other} remote ids");
            return Err(Error::new(libc::EINVAL, message));
        }
        let Blocks { buffers, pools } = &self.local;
        let regions: Vec<_> = buffers
            .iter()
            .map(|each| each.registration().raw())
            .collect();
        let local = sys::fv_blocks {
            regions: regions.as_ptr(),
            region_count: regions.len() as u64,
            pools: pools.as_ptr(),
            pool_count: pools.len() as u64,
        };
        let (to, remote) = (connection.as_raw(), self.remote.to_raw());
        let (ids, remote_ids) = (self.ids.as_ptr().cast(), self.remote_ids.as_ptr().cast());
        // SAFETY: the handles are alive, the library checks all bounds and copies the arrays, and
        // the caller keeps the buffers. Each pool lies within its own, and only a `Destination` is
        // read into. `usize` is `u64` on every target.
        Ok(unsafe {
            if READS {
                sys::fv_connection_read_blocks(to, &local, ids, &remote, remote_ids, count, flags)
            } else {
                sys::fv_connection_write_blocks(
                    to, &local, ids, &remote, remote_ids, count, flags, imm,
                )
            }
        })
    }

    fn into_held(self) -> Blocks<B> {
        self.local
    }
}
