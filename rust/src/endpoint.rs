//! What peers exchange: endpoints and remote regions.

use std::ffi::{c_char, c_int};
use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::call::{bytes, c_string, count, fill};
use crate::{Access, Error, Result, sys};

/// A layout of an [`Endpoint`]'s bytes. It parses from its name, such as `"async-rdma"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Format {
    /// Ours, which holds every field and a checksum.
    #[default]
    Native = sys::FV_FORMAT_NATIVE,
    /// That of the async-rdma crate.
    AsyncRdma = sys::FV_FORMAT_ASYNC_RDMA,
    /// That of `ibv_rc_pingpong`.
    Pingpong = sys::FV_FORMAT_PINGPONG,
    /// That of `QPInfo` in the Python package ibverbs.
    PyIbverbs = sys::FV_FORMAT_PY_IBVERBS,
}

impl Format {
    /// How many bytes an endpoint takes.
    pub fn size(self) -> usize {
        // SAFETY: it takes no pointer.
        count(unsafe { sys::fv_endpoint_size(self as u32) }).expect("the library has every format")
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let text = c_string("format's name", name)?;
        // SAFETY: the name ends in a NUL.
        let number = count(unsafe { sys::fv_endpoint_format(text.as_ptr()) })?;
        [
            Self::Native,
            Self::AsyncRdma,
            Self::Pingpong,
            Self::PyIbverbs,
        ]
        .into_iter()
        .find(|&format| format as usize == number)
        .ok_or_else(|| {
            Error::new(
                libc::EINVAL,
                format!("the format {name} is newer than this crate"),
            )
        })
    }
}

bitflags::bitflags! {
    /// What an [`Endpoint`] says about its owner. At most one kind of link is set.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EndpointFlags: u32 {
        /// Its link is InfiniBand.
        const INFINIBAND = sys::FV_ENDPOINT_INFINIBAND;
        /// Its link is Ethernet.
        const ETHERNET = sys::FV_ENDPOINT_ETHERNET;
        /// It is on `soft0`.
        const SOFT = sys::FV_ENDPOINT_SOFT;
        /// Its immediates are not in network order.
        const LITTLE_ENDIAN_IMM = sys::FV_ENDPOINT_LITTLE_ENDIAN_IMM;
        /// A write of zero bytes does it no harm.
        const ACCEPTS_PROBES = sys::FV_ENDPOINT_ACCEPTS_PROBES;
    }
}

/// All that a peer needs to connect to one connection.
///
/// It displays as one line that survives a shell and a chat window. It parses from that line, and
/// from what other tools print. To make one from its fields, convert a [`sys::fv_endpoint`].
///
/// ```
/// use flatverbs::{Endpoint, sys};
///
/// let fields = sys::fv_endpoint { qp_num: 17, lid: 3, ..Default::default() };
/// let endpoint = Endpoint::try_from(fields)?;
/// assert_eq!(endpoint.to_string().parse::<Endpoint>()?, endpoint);
/// assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes())?.qp_num(), 17);
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(transparent)
)]
pub struct Endpoint(pub(crate) sys::fv_endpoint);

impl Endpoint {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const SIZE: usize = sys::FV_ENDPOINT_SIZE as usize;

    /// Its bytes in the native format.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        native(self.to_bytes_in(Format::Native))
    }

    /// Its bytes in `format`. Fails if that would drop something that the peer needs.
    pub fn to_bytes_in(&self, format: Format) -> Result<Vec<u8>> {
        // SAFETY: `bytes` gives a buffer and its true capacity.
        bytes(sys::FV_ENDPOINT_SIZE_MAX, |out, capacity| unsafe {
            sys::fv_endpoint_to_bytes(&self.0, format as u32, out, capacity)
        })
    }

    /// Reads exactly one endpoint in the native format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_in(bytes, Format::Native)
    }

    /// Reads exactly one endpoint, and fills in what a peer that uses `format` assumes.
    pub fn from_bytes_in(bytes: &[u8], format: Format) -> Result<Self> {
        // SAFETY: the length is the slice's, and `fill` gives a place to write.
        fill(|out| unsafe {
            sys::fv_endpoint_from_bytes(bytes.as_ptr().cast(), bytes.len(), format as u32, out)
        })
        .map(Self)
    }

    /// The queue pair's number, in 24 bits.
    pub fn qp_num(&self) -> u32 {
        self.0.qp_num
    }

    /// The InfiniBand address, or 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.0.lid
    }

    /// The routable address.
    pub fn gid(&self) -> Ipv6Addr {
        self.0.gid.into()
    }

    /// The first packet number that it sends.
    pub fn psn(&self) -> u32 {
        self.0.psn
    }

    /// Its MTU in bytes, or 0 if unknown.
    pub fn mtu(&self) -> u32 {
        self.0.mtu
    }

    /// How many reads and atomics may be in flight, or 0 if unknown.
    pub fn max_rd_atomic(&self) -> u32 {
        self.0.max_rd_atomic
    }

    /// The longest send that it can receive, or 0 if unknown.
    pub fn max_message(&self) -> u32 {
        self.0.max_message
    }

    /// The number of its port, or 0 if unknown.
    pub fn port(&self) -> u32 {
        self.0.port
    }

    /// Its kind of link, and its habits.
    pub fn flags(&self) -> EndpointFlags {
        EndpointFlags::from_bits_retain(self.0.flags)
    }
}

impl TryFrom<sys::fv_endpoint> for Endpoint {
    type Error = Error;

    fn try_from(fields: sys::fv_endpoint) -> Result<Self> {
        Self(fields)
            .to_bytes_in(Format::Native)
            .map(|_| Self(fields))
    }
}

impl From<Endpoint> for sys::fv_endpoint {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.0
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // SAFETY: the length is the text's, and `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_endpoint_parse(text.as_ptr().cast(), text.len(), out) })
            .map(Self)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: `display` gives a buffer and its true capacity.
        display(f, |out, capacity| unsafe {
            sys::fv_endpoint_to_text(&self.0, out, capacity)
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("qp_num", &self.qp_num())
            .field("lid", &self.lid())
            .field("gid", &self.gid())
            .field("psn", &self.psn())
            .field("mtu", &self.mtu())
            .field("max_rd_atomic", &self.max_rd_atomic())
            .field("max_message", &self.max_message())
            .field("port", &self.port())
            .field("flags", &self.flags())
            .finish()
    }
}

/// Registered memory as its peers see it.
///
/// Its key is a password that opens the whole region, so `Debug` leaves it out. `Display` and
/// `FromStr` use one line that holds it. To make one from its fields, convert a
/// [`sys::fv_remote_region`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(transparent)
)]
pub struct RemoteRegion(pub(crate) sys::fv_remote_region);

impl RemoteRegion {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const SIZE: usize = sys::FV_REMOTE_REGION_SIZE as usize;

    /// Its bytes, for a peer in any language.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        native(self.encode())
    }

    fn encode(&self) -> Result<Vec<u8>> {
        // SAFETY: `bytes` gives a buffer and its true capacity.
        bytes(sys::FV_REMOTE_REGION_SIZE, |out, capacity| unsafe {
            sys::fv_remote_region_to_bytes(&self.0, out, capacity)
        })
    }

    /// Reads exactly one remote region.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the length is the slice's, and `fill` gives a place to write.
        fill(|out| unsafe {
            sys::fv_remote_region_from_bytes(bytes.as_ptr().cast(), bytes.len(), out)
        })
        .map(Self)
    }

    /// Describes some of its bytes, under the same key.
    pub fn slice(&self, range: impl std::ops::RangeBounds<usize>) -> Result<Self> {
        let (offset, length) = crate::buffer::Span::of(range, self.len()).offset_and_length()?;
        // SAFETY: `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_remote_region_slice(&self.0, offset, length, out) }).map(Self)
    }

    /// The address of its first byte, in the owner's terms.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.0.length as usize
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its key.
    pub fn rkey(&self) -> u32 {
        self.0.rkey
    }

    /// What a peer may do to it.
    pub fn access(&self) -> Access {
        Access::from_bits_retain(self.0.access)
    }
}

impl TryFrom<sys::fv_remote_region> for RemoteRegion {
    type Error = Error;

    fn try_from(fields: sys::fv_remote_region) -> Result<Self> {
        Self(fields).encode().map(|_| Self(fields))
    }
}

impl From<RemoteRegion> for sys::fv_remote_region {
    fn from(region: RemoteRegion) -> Self {
        region.0
    }
}

impl FromStr for RemoteRegion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // SAFETY: the length is the text's, and `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_remote_region_parse(text.as_ptr().cast(), text.len(), out) })
            .map(Self)
    }
}

impl fmt::Display for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: `display` gives a buffer and its true capacity.
        display(f, |out, capacity| unsafe {
            sys::fv_remote_region_to_text(&self.0, out, capacity)
        })
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteRegion")
            .field("address", &format_args!("{:#x}", self.address()))
            .field("len", &self.len())
            .field("access", &self.access())
            .finish_non_exhaustive()
    }
}

/// Every value has come from the library or through its check, so it encodes.
fn native<const N: usize>(encoded: Result<Vec<u8>>) -> [u8; N] {
    let bytes = encoded.expect("a checked value encodes");
    bytes.try_into().expect("the native format has one size")
}

fn display(
    f: &mut fmt::Formatter<'_>,
    write: impl FnOnce(*mut c_char, usize) -> c_int,
) -> fmt::Result {
    let text = bytes(sys::FV_TEXT_MAX, write).expect("a checked value encodes");
    f.pad(&String::from_utf8_lossy(&text))
}
