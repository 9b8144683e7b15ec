//! All ranks of a job.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};

use crate::call::{Handle, c_string, check, descriptor, fill, patiently};
use crate::inbox::{Inbox, Miss};
use crate::shared::{Root, Shared};
use crate::{Connection, Device, Error, GroupInfo, GroupOptions, Message, Result, sys};

/// One rank of a job, with a connection to each rank. Its clones share it.
///
/// Each rank takes its [`address`](Self::address), the job's launcher gathers them, and each rank
/// [joins](Self::join) with the list. A rank that fails ends only its own connections. Dropping its
/// last clone and the last of its connections is like dropping a [`Connection`].
///
/// ```
/// use flatverbs::{Device, GroupOptions};
///
/// let device = Device::open()?;
/// let first = device.group(0, 2, &GroupOptions::new())?;
/// let second = device.group(1, 2, &GroupOptions::new())?;
/// let addresses = [first.address()?, second.address()?];
/// first.join(&addresses)?;
/// second.join(&addresses)?;
///
/// first.connection(1)?.send_bytes(b"hello").wait()?;
/// let message = second.recv(None)?;
/// assert_eq!((message.rank, &message.data[..]), (0, &b"hello"[..]));
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    handle: Handle<sys::fv_group>,
    /// Keeps the handle alive.
    pub(crate) shared: Arc<Shared>,
}

impl Device {
    /// Makes rank `rank` of `size`, which answers its peers from now on, whatever the caller does.
    pub fn group(&self, rank: u32, size: u32, options: &GroupOptions) -> Result<Group> {
        let host = options
            .host
            .as_ref()
            .map(|host| c_string("host", host))
            .transpose()?;
        let options = sys::fv_group_options {
            size: size_of::<sys::fv_group_options>(),
            host: host.as_ref().map_or(ptr::null(), |host| host.as_ptr()),
            connection: &options.connection.raw,
            connect_timeout_ns: options.raw.connect_timeout_ns,
            port: options.raw.port,
            flags: if options.raw.private_recvs {
                sys::FV_GROUP_PRIVATE_RECVS
            } else {
                0
            },
        };
        // SAFETY: the device is alive, and what the options point to outlives the call.
        let handle = Handle::create(|out| unsafe {
            sys::fv_group_create(self.as_raw(), rank, size, &options, out)
        })?;
        Ok(Group {
            handle,
            shared: Shared::new(self, Root::Group(handle), None),
        })
    }
}

impl Group {
    /// The length of an [`address`](Self::address).
    pub const ADDRESS_SIZE: usize = sys::FV_GROUP_ADDRESS_SIZE as usize;

    /// This rank's address. It holds a secret token: whoever has it can connect.
    pub fn address(&self) -> Result<[u8; Self::ADDRESS_SIZE]> {
        let mut address = [0; Self::ADDRESS_SIZE];
        // SAFETY: the group is alive, and the capacity is the array's length.
        check(unsafe {
            sys::fv_group_address(self.as_raw(), address.as_mut_ptr().cast(), address.len())
        })?;
        Ok(address)
    }

    /// Takes the addresses of all ranks, this one's too, in order of rank: one to an item, or back
    /// to back in fewer. It connects nothing and does not block.
    pub fn join(&self, addresses: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let mut bytes = Vec::new();
        for address in addresses {
            bytes.extend_from_slice(address.as_ref());
        }
        // SAFETY: the group is alive, and the length is the vector's.
        check(unsafe { sys::fv_group_join(self.as_raw(), bytes.as_ptr().cast(), bytes.len()) })
    }

    /// The connection to `rank`, which may be this rank. It connects at its first use on either
    /// side. Dropping it does not close it.
    pub fn connection(&self, rank: u32) -> Result<Connection> {
        // SAFETY: the group is alive, and its connections last until it is released.
        let handle =
            Handle::create(|out| unsafe { sys::fv_group_connection(self.as_raw(), rank, out) })?;
        Ok(Connection {
            rank: Some(rank),
            ..Connection::sharing(handle, Arc::clone(&self.shared))
        })
    }

    /// Connects to every other rank. If one fails, reports that once the rest have connected or failed.
    pub fn connect_all(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        // SAFETY: the group is alive.
        check(patiently(timeout.into(), |left| unsafe {
            sys::fv_group_connect_all(self.as_raw(), left)
        }))
    }

    /// Waits for the oldest message from any rank.
    ///
    /// When a connected rank has died, aborted or failed, one call fails, after that rank's
    /// messages, and later calls serve the others. Once every other rank has ended, in order too,
    /// each call that finds no message fails. [`Error::rank`] tells which rank.
    pub fn recv(&self, timeout: impl Into<Option<Duration>>) -> Result<Message> {
        self.conclude(self.take(timeout.into()))
    }

    /// As [`Connection::recv_into`], from any rank.
    pub fn recv_into<'b>(
        &self,
        buffer: &'b mut [u8],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Message<&'b mut [u8]>> {
        let raw = self.conclude(self.take_into(buffer, timeout.into()))?;
        Ok(Message::in_buffer(&raw, buffer))
    }

    /// Its rank, its size and the state of its connections.
    pub fn info(&self) -> Result<GroupInfo> {
        let size = size_of::<sys::fv_group_info>();
        // SAFETY: the group is alive, and `fill` gives a place of that size.
        fill(|out| unsafe { sys::fv_group_query(self.as_raw(), out, size) }).map(GroupInfo::new)
    }

    /// As [`Connection::close`], for all its connections at once. One's failure does not cut the
    /// others short.
    pub fn close(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let finished = check(self.shared.shutdown(timeout.into()));
        self.abort();
        finished
    }

    /// As [`Connection::abort`], for all its connections at once.
    pub fn abort(&self) {
        // SAFETY: the group is alive, and aborting frees no handle.
        unsafe { sys::fv_group_abort(self.as_raw()) };
        self.shared.free_all();
    }

    /// As [`Connection::fd`], which gives this same descriptor for the group's connections.
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the descriptor is valid until the group is released.
        unsafe { descriptor(self.shared.fd()) }
    }

    /// Makes [`fd`](Self::fd) readable at the next change.
    pub fn arm(&self) -> Result<()> {
        check(self.shared.arm())
    }

    /// The C library's handle, which stays this group's.
    pub fn as_raw(&self) -> *mut sys::fv_group {
        self.handle.get()
    }
}

impl Inbox for Group {
    unsafe fn receive(
        &self,
        message: &mut sys::fv_message,
        data: *mut c_void,
        capacity: usize,
        timeout: i64,
    ) -> c_int {
        // SAFETY: the group is alive, and the caller vouches for the buffer.
        unsafe { sys::fv_group_recv(self.as_raw(), message, data, capacity, timeout) }
    }

    fn explain(&self, miss: Miss) -> Error {
        let error = Error::last(miss.result.into());
        match miss.ended.map(|rank| self.connection(rank)) {
            Some(Ok(ended)) => error.about(&ended),
            _ => error,
        }
    }

    fn after_receiving(&self) {
        self.shared.device.reclaim();
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info() {
            Ok(info) => write!(f, "Group(rank {} of {})", info.rank, info.size),
            Err(error) => write!(f, "Group({:?})", error.kind()),
        }
    }
}
