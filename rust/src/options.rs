//! Options of devices, connections, pollers and groups. What is not set keeps its default.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use crate::call::{FOREVER, c_string, nanoseconds};
use crate::{Result, sys};

/// In the library's options 0 asks for the default, and zero itself has a code.
fn number(value: u32) -> u32 {
    match value {
        0 => sys::FV_OPTION_ZERO,
        // Far too large for any option, and it must not be taken for zero.
        sys::FV_OPTION_ZERO => value - 1,
        _ => value,
    }
}

/// A nanosecond is as good as zero, which would ask for the default.
fn time(value: Duration) -> i64 {
    nanoseconds(value).max(1)
}

/// Declares methods that set a field of `self.raw` through a conversion.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $field:ident = $convert:path;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.raw.$field = $convert(value.into());
            self
        }
    )*};
}

/// Options for [`Device::open_with`](crate::Device::open_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    gid: Option<String>,
    near: Option<String>,
    raw: DeviceNumbers,
}

#[derive(Clone, Debug, Default)]
struct DeviceNumbers {
    traffic_class: u32,
    service_level: u32,
    pkey: u32,
}

impl DeviceOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the GID by index, network device or subnet. Default: `FLATVERBS_GID`, or the best.
    pub fn gid(mut self, choice: impl Into<String>) -> Self {
        self.gid = Some(choice.into());
        self
    }

    /// Prefers the card that is closest to a GPU such as `"cuda:3"`, a PCI address, or `"numa:1"`.
    /// Default: `FLATVERBS_NEAR`.
    pub fn near(mut self, place: impl Into<String>) -> Self {
        self.near = Some(place.into());
        self
    }

    setters! {
        /// The packets' traffic class. Default: `FLATVERBS_TRAFFIC_CLASS`, or 0.
        traffic_class(u8) => traffic_class = number;
        /// The packets' service level. Default: `FLATVERBS_SERVICE_LEVEL`, or 0.
        service_level(u8) => service_level = number;
        /// The key of an InfiniBand partition. Default: `FLATVERBS_PKEY`, or the port's first.
        pkey(u16) => pkey = number;
    }

    /// Calls a function of the library's that takes a device's name and its options.
    pub(crate) fn lend<T>(
        &self,
        name: &str,
        call: impl FnOnce(*const c_char, &sys::fv_device_options) -> Result<T>,
    ) -> Result<T> {
        let name = c_string("device's name", name)?;
        let gid = self
            .gid
            .as_ref()
            .map(|gid| c_string("choice of GID", gid))
            .transpose()?;
        let near = self
            .near
            .as_ref()
            .map(|near| c_string("place to be near", near))
            .transpose()?;
        let options = sys::fv_device_options {
            size: size_of::<sys::fv_device_options>(),
            gid: gid.as_ref().map_or(ptr::null(), |gid| gid.as_ptr()),
            traffic_class: self.raw.traffic_class,
            service_level: self.raw.service_level,
            pkey: self.raw.pkey,
            reserved: 0,
            near: near.as_ref().map_or(ptr::null(), |near| near.as_ptr()),
        };
        call(name.as_ptr(), &options)
    }
}

/// How dialling and listening exchange endpoints. The first two notice when the peer goes away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Setup {
    /// Our own handshake over TCP.
    #[default]
    Tcp = sys::FV_SETUP_TCP,
    /// rdma_cm. The host is an address of the RDMA port.
    RdmaCm = sys::FV_SETUP_RDMA_CM,
    /// The TCP handshake of `ibv_rc_pingpong`.
    Pingpong = sys::FV_SETUP_PINGPONG,
    /// The TCP handshake of the async-rdma crate.
    AsyncRdma = sys::FV_SETUP_ASYNC_RDMA,
}

/// Options of a [`Connection`](crate::Connection). They are checked when it is made.
///
/// ```
/// let options = flatverbs::ConnectionOptions::new().send_depth(16).max_message(1024);
/// let connection = flatverbs::Device::open()?.connection(&options)?;
/// assert_eq!(connection.info()?.send_depth, 16);
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectionOptions {
    pub(crate) raw: sys::fv_connection_options,
    pub(crate) retry_for: Duration,
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        let size = size_of::<sys::fv_connection_options>();
        Self {
            raw: sys::fv_connection_options {
                size,
                ..Default::default()
            },
            retry_for: Duration::ZERO,
        }
    }
}

impl ConnectionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How dialling and listening exchange endpoints.
    pub fn setup(mut self, setup: Setup) -> Self {
        self.raw.setup = setup as u32;
        self
    }

    /// While nothing listens at the address or its host cannot be reached, dialling tries again for
    /// this long, so the server may start later. A timeout still ends the wait. Default: zero.
    pub fn retry_for(mut self, time: Duration) -> Self {
        self.retry_for = time;
        self
    }

    /// Probes an idle flatverbs peer this often; with `None` or zero, never. Default: every 4 s once
    /// anything has completed with the peer, unless a TCP socket already tells when it goes.
    pub fn keepalive(mut self, interval: impl Into<Option<Duration>>) -> Self {
        let interval = interval.into().filter(|interval| !interval.is_zero());
        self.raw.keepalive_ns = interval.map_or(FOREVER, nanoseconds);
        self
    }

    setters! {
        /// Requests in the device at once. Default: 128.
        send_depth(u32) => send_depth = number;
        /// Messages that can wait unread. Default: 128, or what fits in 512 KiB.
        recv_depth(u32) => recv_depth = number;
        /// The longest send, either way; at most 1 GiB. Default: 4096.
        max_message(u32) => max_message = number;
        /// Bytes that travel in the request. Default: 128, or what the device grants.
        max_inline(u32) => max_inline = number;
        /// Unfinished operations before posting has to wait. Default: 65536.
        backlog(u32) => backlog = number;
        /// The MTU in bytes. Default: the port's.
        mtu(u32) => mtu = number;
        /// The first packet number. Default: random if dialled or accepted, else 0.
        psn(u32) => psn = number;
        /// Reads and atomics in flight. Default: 16, or the device's limit.
        max_rd_atomic(u32) => max_rd_atomic = number;
        /// The time before a retry, as *n* in 4.096 µs × 2ⁿ. Default: 18.
        ack_timeout(u8) => ack_timeout = number;
        /// Retries before the peer counts as gone. Default: 6.
        retry_cnt(u8) => retry_cnt = number;
        /// Retries while the peer has no room for a message. Default: 7, which is forever.
        rnr_retry(u8) => rnr_retry = number;
        /// The code of the pause between those retries. Default: 12, which is 0.64 ms.
        min_rnr_timer(u8) => min_rnr_timer = number;
        /// Lost races before a masked atomic fails the connection. Default: 65536.
        masked_retries(u32) => masked_retries = number;
        /// How long posting waits for room in a full backlog. Default: 30 s.
        post_timeout(Duration) => post_timeout_ns = time;
        /// How long a wait spins before it sleeps. Default: 50 µs.
        spin(Duration) => spin_ns = time;
    }
}

/// Options for [`Device::poller`](crate::Device::poller).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PollerOptions {
    pub(crate) connection: ConnectionOptions,
    pub(crate) private_recvs: bool,
}

impl PollerOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Options for each member. By default the send depth is 16, and the receive depth, which counts
    /// for the whole poller, is what fits in 2 MiB.
    pub fn connection(mut self, options: ConnectionOptions) -> Self {
        self.connection = options;
        self
    }

    /// Gives each member its own receive buffers, as on a device that cannot share them. The receive
    /// depth then counts for each, and by default is what fits in 32 KiB. Default: false.
    pub fn private_recvs(mut self, private: bool) -> Self {
        self.private_recvs = private;
        self
    }
}

/// Options for [`Device::group`](crate::Device::group).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    pub(crate) host: Option<String>,
    pub(crate) connection: ConnectionOptions,
    pub(crate) raw: GroupNumbers,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupNumbers {
    pub connect_timeout_ns: i64,
    pub port: u32,
    pub private_recvs: bool,
}

impl GroupOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where to listen for peers, who must be able to reach it: a network device, a host name or an
    /// address. Default: `FLATVERBS_HOST`, else an address that suits the device.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Options for each connection, which must be the same on all ranks. By default the send depth
    /// is 64, and the whole group shares 2 MiB of receive buffers.
    pub fn connection(mut self, options: ConnectionOptions) -> Self {
        self.connection = options;
        self
    }

    setters! {
        /// How long a peer may take to answer. Default: 60 s.
        connect_timeout(Duration) => connect_timeout_ns = time;
        /// The TCP port to listen on. Default, or 0: a free one.
        port(u16) => port = std::convert::identity;
        /// Gives each connection its own receive buffers, in which its unread messages stay.
        /// Shared ones are freed for other ranks by copying such messages out. Default: false.
        private_recvs(bool) => private_recvs = std::convert::identity;
    }
}
