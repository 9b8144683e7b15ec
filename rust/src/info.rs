//! Snapshots of devices, connections and groups.

use std::net::Ipv6Addr;

use crate::call::from_c_array;
use crate::{Endpoint, sys};

/// A kind of link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// InfiniBand.
    InfiniBand,
    /// Ethernet: RoCE or iWARP.
    Ethernet,
    /// The shared memory of `soft0`.
    Soft,
    /// One that this crate does not know.
    Unknown,
}

impl Link {
    pub(crate) fn new(link: u32) -> Self {
        match link {
            sys::FV_ENDPOINT_INFINIBAND => Self::InfiniBand,
            sys::FV_ENDPOINT_ETHERNET => Self::Ethernet,
            sys::FV_ENDPOINT_SOFT => Self::Soft,
            _ => Self::Unknown,
        }
    }
}

bitflags::bitflags! {
    /// What a device can do beyond sends, writes and reads.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Features: u32 {
        /// Remote atomics.
        const ATOMICS = sys::FV_FEATURE_ATOMICS;
        /// [`Connection::grant`](crate::Connection::grant).
        const GRANTS = sys::FV_FEATURE_GRANTS;
        /// One receive queue for a whole group.
        const SHARED_RECVS = sys::FV_FEATURE_SHARED_RECVS;
        /// Immediates on sends and writes, which iWARP lacks.
        const IMMEDIATES = sys::FV_FEATURE_IMMEDIATES;
        /// Exchanged endpoints and groups, which iWARP lacks.
        const ENDPOINTS = sys::FV_FEATURE_ENDPOINTS;
    }
}

/// What [`Device::info`](crate::Device::info) tells.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Such as "mlx5_0" or "soft0".
    pub name: String,
    /// The number of the open port.
    pub port: u32,
    /// The port's kind of link.
    pub link: Link,
    /// The chosen routable address.
    pub gid: Ipv6Addr,
    /// Where the GID was when the device was opened.
    pub gid_index: u32,
    /// The InfiniBand address, or 0.
    pub lid: u16,
    /// In bytes.
    pub mtu: u32,
    /// What it can do.
    pub features: Features,
    /// Longer reads and writes are split.
    pub max_transfer: usize,
    /// Bytes registered now, for regions and for connections' own buffers.
    pub registered: usize,
}

impl DeviceInfo {
    pub(crate) fn new(raw: sys::fv_device_info) -> Self {
        Self {
            name: from_c_array(&raw.name),
            port: raw.port,
            link: Link::new(raw.link),
            gid: raw.gid.into(),
            gid_index: raw.gid_index,
            lid: raw.lid as u16,
            mtu: raw.mtu,
            features: Features::from_bits_retain(raw.features),
            max_transfer: raw.max_transfer as usize,
            registered: raw.registered as usize,
        }
    }
}

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionState {
    /// It has no peer yet.
    New,
    /// It is dialling.
    Connecting,
    /// It works.
    Connected,
    /// A request has failed, or the peer has closed.
    Failed,
    /// This side has closed it.
    Closed,
}

/// A connection's unfinished requests, by kind. Each transfer of a batch is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// Sends.
    pub send: u64,
    /// Writes.
    pub write: u64,
    /// Reads.
    pub read: u64,
    /// Atomics.
    pub atomic: u64,
    /// Buffers that wait for a message.
    pub receive: u64,
}

/// What [`Connection::info`](crate::Connection::info) tells.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// Where it is in its life.
    pub state: ConnectionState,
    /// This side's endpoint, once it has a queue pair.
    pub local: Option<Endpoint>,
    /// The peer's endpoint, once connected.
    pub remote: Option<Endpoint>,
    /// The peer, as error messages name it.
    pub peer: String,
    /// The errno of the first failure.
    pub errno: Option<i32>,
    /// The `FV_WC_*` status behind that failure, if the device reported one.
    pub status: Option<u32>,
    /// Requests in the device at once.
    pub send_depth: u32,
    /// Messages that can wait unread.
    pub recv_depth: u32,
    /// Bytes that travel in the request, as granted.
    pub max_inline: u32,
    /// The longest send, as agreed with the peer.
    pub max_message: u32,
    /// In bytes, as agreed with the peer.
    pub mtu: u32,
    /// Reads and atomics in flight, as agreed with the peer.
    pub max_rd_atomic: u32,
    /// Messages that have arrived and are not read yet.
    pub messages: u32,
    /// Unfinished requests.
    pub pending: Pending,
    /// The latest operation's [ticket](crate::Operation::ticket), or 0.
    pub last_ticket: u64,
    /// The last ticket that has finished, or 0.
    pub finished_ticket: u64,
}

impl ConnectionInfo {
    pub(crate) fn new(raw: sys::fv_connection_info) -> Self {
        let known = |fields| (fields != Default::default()).then_some(Endpoint(fields));
        Self {
            state: match raw.state {
                sys::FV_CONNECTION_NEW => ConnectionState::New,
                sys::FV_CONNECTION_CONNECTING => ConnectionState::Connecting,
                sys::FV_CONNECTION_CONNECTED => ConnectionState::Connected,
                sys::FV_CONNECTION_CLOSED => ConnectionState::Closed,
                _ => ConnectionState::Failed,
            },
            local: known(raw.local),
            remote: known(raw.remote),
            peer: from_c_array(&raw.peer),
            errno: (raw.error != 0).then_some(-raw.error),
            status: (raw.status != 0).then_some(raw.status),
            send_depth: raw.send_depth,
            recv_depth: raw.recv_depth,
            max_inline: raw.max_inline,
            max_message: raw.max_message,
            mtu: raw.mtu,
            max_rd_atomic: raw.max_rd_atomic,
            messages: raw.messages,
            pending: Pending {
                send: raw.pending_send,
                write: raw.pending_write,
                read: raw.pending_read,
                atomic: raw.pending_atomic,
                receive: raw.pending_receive,
            },
            last_ticket: raw.last_ticket,
            finished_ticket: raw.finished_ticket,
        }
    }
}

/// What [`Group::info`](crate::Group::info) tells.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// The longest send.
    pub max_message: u32,
    /// Whether the connections share their receive buffers.
    pub shared_recvs: bool,
    /// Connections that work now.
    pub connected: u32,
    /// Connections that have failed, or whose peer has closed.
    pub failed: u32,
}

impl GroupInfo {
    pub(crate) fn new(raw: sys::fv_group_info) -> Self {
        Self {
            rank: raw.rank,
            size: raw.size,
            max_message: raw.max_message,
            shared_recvs: raw.shared_recvs != 0,
            connected: raw.connected,
            failed: raw.failed,
        }
    }
}
