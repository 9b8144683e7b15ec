//! Safe RDMA: registered memory, reliable connections, pollers and groups, on any RDMA card or on
//! the embedded device `soft0`, which needs no hardware.
//!
//! ```
//! use flatverbs::{Access, ConnectionOptions, Device, RemoteRegion};
//!
//! let device = Device::open()?;
//! let options = ConnectionOptions::new();
//! let listener = device.listen("127.0.0.1", 0, &options)?;
//! let client = device.dial("127.0.0.1", listener.port(), &options, None)?;
//! let server = listener.accept(None)?;
//!
//! // The server opens some memory to writes, and says where it is.
//! let inbox = device.alloc_exposed(4096, Access::REMOTE_WRITE)?;
//! server.send_bytes(&inbox.remote()?.to_bytes()).wait()?;
//!
//! // The client writes to it, and notifies the server.
//! let peer = RemoteRegion::from_bytes(&client.recv(None)?.data)?;
//! let greeting = device.register(b"hello".to_vec())?;
//! client.write(greeting, &peer, 0).imm(7).wait()?;
//!
//! assert_eq!(server.recv(None)?.imm, Some(7));
//! assert_eq!(inbox.to_vec(..5), b"hello");
//! # Ok::<(), flatverbs::Error>(())
//! ```
//!
//! # Where to start
//!
//! | to | use |
//! |---|---|
//! | open a NIC's port, or `soft0` | [`Device::open`] |
//! | connect | [`Device::listen`] and [`Device::dial`]; or [`Device::connection`] and an [`Endpoint`] |
//! | register memory | [`Device::alloc`], [`Device::register`]; for peers, [`Device::alloc_exposed`] |
//! | send, write, read, or use atomics | the methods of [`Connection`], which make a [`Request`] |
//! | receive | [`Connection::recv`], [`Connection::recv_into`], [`Connection::recv_many`] |
//! | send messages of any size | [`Messenger`] |
//! | serve many clients from one thread | [`Poller`] |
//! | connect all ranks of a job | [`Group`] |
//!
//! # Why it cannot corrupt memory
//!
//! An [`Operation`] owns its buffer until the device is done with it, and then hands it back.
//! Dropping the operation keeps the buffer until then too, and forgetting it leaks the
//! buffer: neither frees it early. The type of a region says who can change it:
//!
//! | type | who writes | references | in flight at once |
//! |---|---|---|---|
//! | [`Region`] | its one owner | `&[u8]`, `&mut [u8]` | one operation; in an `Arc`, any number of sends and writes |
//! | [`Piece`] of a [`Pool`] | its one owner | `&[u8]`, `&mut [u8]` | one operation |
//! | [`ReadOnlyRegion`] | nobody | `&[u8]` | any number of sends and writes |
//! | [`ExposedRegion`] | anyone, peers too | none: it copies in and out | any number |
//! | [`OpaqueRegion`] | anyone but the CPU | none | any number |
//!
//! # Waiting
//!
//! A timeout is a [`Duration`](std::time::Duration), or `None` to wait forever; zero only looks.
//! It ends the wait alone: the work goes on, and no message is lost. A signal handler does not end
//! a wait, but [`Connection::abort`] or [`Device::abort`] from another thread does.
//!
//! # Features
//!
//! - `tokio`: requests and operations can be awaited, and the other waits get `_async` twins.
//! - `serde`: `Serialize` and `Deserialize` for [`Endpoint`] and [`RemoteRegion`].
//! - `system`: links the libflatverbs that pkg-config finds, instead of compiling it.

#![warn(missing_debug_implementations)]

mod address;
mod blocks;
mod buffer;
mod call;
mod connection;
mod device;
mod endpoint;
mod error;
mod exposed;
#[cfg(feature = "tokio")]
mod futures;
mod grant;
mod group;
mod inbox;
mod info;
mod listener;
mod message;
mod messenger;
mod operation;
mod options;
mod poller;
mod pool;
#[cfg(feature = "tokio")]
mod reactor;
mod reclaim;
mod region;
mod registration;
mod request;
mod shared;
mod survey;
mod transfer;
pub mod work;

pub use blocks::{Blocks, RemoteBlocks};
pub use buffer::{Buffer, Destination, Slice, Source};
pub use connection::Connection;
pub use device::Device;
pub use endpoint::{Endpoint, EndpointFlags, Format, RemoteRegion};
pub use error::{Error, ErrorKind, Failure, Result};
pub use exposed::{ExposedRegion, OpaqueRegion};
pub use flatverbs_sys as sys;
pub use grant::{Grant, Grantable};
pub use group::Group;
pub use info::{ConnectionInfo, ConnectionState, DeviceInfo, Features, GroupInfo, Link, Pending};
pub use listener::Listener;
pub use message::{Message, MessageKind, Messages, MessagesIter};
pub use messenger::Messenger;
pub use operation::{Operation, Outcome, WaitError};
pub use options::{ConnectionOptions, DeviceOptions, GroupOptions, PollerOptions, Setup};
pub use poller::{PollEvent, Poller, Ready};
pub use pool::{Piece, Pool};
pub use region::{ReadOnlyRegion, Region};
pub use registration::Access;
pub use request::Request;
pub use survey::{GidEntry, GidType, Port, Survey};
pub use transfer::{Multipart, Payload};
pub use work::Batch;

/// The version of the C library underneath, as "MAJOR.MINOR.PATCH".
pub fn version() -> &'static str {
    // SAFETY: the text is static and ends in a NUL.
    let text = unsafe { std::ffi::CStr::from_ptr(sys::fv_version()) };
    text.to_str().expect("a version is ASCII")
}
