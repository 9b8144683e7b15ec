//! Endpoints, GIDs and remote regions as values: equality, hashing and conversions.

use std::hash::{Hash, Hasher};
use std::net::Ipv6Addr;

use crate::*;

impl From<[u8; 16]> for fv_gid {
    fn from(raw: [u8; 16]) -> Self {
        Self { raw }
    }
}

impl From<fv_gid> for [u8; 16] {
    fn from(gid: fv_gid) -> Self {
        // SAFETY: each arm of the union is sixteen bytes of integers, without padding.
        unsafe { gid.raw }
    }
}

impl From<Ipv6Addr> for fv_gid {
    fn from(address: Ipv6Addr) -> Self {
        address.octets().into()
    }
}

impl From<fv_gid> for Ipv6Addr {
    fn from(gid: fv_gid) -> Self {
        <[u8; 16]>::from(gid).into()
    }
}

/// Compares and hashes a type by a key, so that the two always agree.
macro_rules! identified_by {
    ($type:ty, $key:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                $key(self) == $key(other)
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                $key(self).hash(state);
            }
        }
    };
}

identified_by!(fv_gid, |gid: &Self| <[u8; 16]>::from(*gid));
identified_by!(fv_remote_region, |r: &Self| (
    r.address, r.length, r.rkey, r.access
));
identified_by!(fv_endpoint, |e: &Self| {
    let limits = (e.mtu, e.max_rd_atomic, e.max_message);
    (e.qp_num, e.lid, e.gid, e.psn, limits, e.port, e.flags)
});

/// The three fields that the async-rdma crate exchanges. With the `serde` feature, bincode 1 gives
/// the same 22 bytes for it as for that crate's type of this name.
///
/// It converts from and to [`fv_endpoint`] through [`FV_FORMAT_ASYNC_RDMA`], which fills in what
/// such a peer assumes and refuses to drop what it needs. The error is [`last_error`]'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct QueuePairEndpoint {
    /// The queue pair's number, in 24 bits.
    pub qp_num: u32,
    /// The InfiniBand address, or 0 on Ethernet.
    pub lid: u16,
    /// The routable address.
    pub gid: fv_gid,
}

impl TryFrom<fv_endpoint> for QueuePairEndpoint {
    type Error = String;

    fn try_from(endpoint: fv_endpoint) -> Result<Self, String> {
        encode(&endpoint, FV_FORMAT_ASYNC_RDMA)?;
        let fv_endpoint {
            qp_num, lid, gid, ..
        } = endpoint;
        Ok(Self { qp_num, lid, gid })
    }
}

impl TryFrom<QueuePairEndpoint> for fv_endpoint {
    type Error = String;

    fn try_from(QueuePairEndpoint { qp_num, lid, gid }: QueuePairEndpoint) -> Result<Self, String> {
        let mut endpoint = Self {
            qp_num,
            lid,
            gid,
            ..Self::default()
        };
        let bytes = encode(&endpoint, FV_FORMAT_ASYNC_RDMA)?;
        // SAFETY: the length is the vector's, and the endpoint is a valid place to write.
        check(unsafe {
            fv_endpoint_from_bytes(
                bytes.as_ptr().cast(),
                bytes.len(),
                FV_FORMAT_ASYNC_RDMA,
                &mut endpoint,
            )
        })?;
        Ok(endpoint)
    }
}

pub(crate) fn check(result: i32) -> Result<usize, String> {
    usize::try_from(result).map_err(|_| last_error())
}

pub(crate) fn encode(endpoint: &fv_endpoint, format: u32) -> Result<Vec<u8>, String> {
    let mut bytes = vec![0; FV_ENDPOINT_SIZE_MAX as usize];
    // SAFETY: the capacity is the vector's length.
    let result =
        unsafe { fv_endpoint_to_bytes(endpoint, format, bytes.as_mut_ptr().cast(), bytes.len()) };
    bytes.truncate(check(result)?);
    Ok(bytes)
}
