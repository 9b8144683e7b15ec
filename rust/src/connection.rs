//! The life of a connection. What it can post is in `work`.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Handle, c_string, check, descriptor, eagerly, fill, nanoseconds, patiently};
use crate::inbox::{Inbox, Miss, Taken};
use crate::reclaim::poll_finished;
use crate::shared::{Root, Shared};
use crate::{
    ConnectionInfo, ConnectionOptions, Device, Endpoint, Error, Message, Messages, Result, sys,
};

/// A reliable connection to one peer. Its clones share it, and any threads may use it at once.
///
/// Operations finish in order, and their effects come in order too. The first failure ends the
/// connection: it finishes every operation, and each later call reports it, once the messages that
/// had arrived are read.
///
/// Dropping the last clone closes it without waiting, and says on standard error if that loses
/// work. To let the work finish, [`close`](Self::close) it; to give it up, [`abort`](Self::abort).
///
/// ```
/// use flatverbs::{ConnectionOptions, Device};
///
/// let device = Device::open()?;
/// let left = device.connection(&ConnectionOptions::new())?;
/// let right = device.connection(&ConnectionOptions::new())?;
/// left.connect(&right.endpoint()?)?;
/// right.connect(&left.endpoint()?)?;
///
/// left.send_bytes(b"hello").wait()?;
/// assert_eq!(right.recv(None)?.data, b"hello");
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Connection {
    pub(crate) handle: Handle<sys::fv_connection>,
    /// Keeps the handle alive: it is the root, or a member of the group that is.
    pub(crate) shared: Arc<Shared>,
    /// The peer's, in a group.
    pub(crate) rank: Option<u32>,
    /// How long dialling tries again.
    pub(crate) retry_for: Duration,
}

impl Device {
    /// Makes a connection that has no peer yet.
    pub fn connection(&self, options: &ConnectionOptions) -> Result<Connection> {
        // SAFETY: the device is alive, and the options state their size.
        Handle::create(|out| unsafe { sys::fv_connection_create(self.as_raw(), &options.raw, out) })
            .map(|handle| Connection {
                retry_for: options.retry_for,
                ..Connection::owning(self, handle)
            })
    }

    /// Connects to a [`Listener`](crate::Listener). The timeout starts once `host` is resolved.
    pub fn dial(
        &self,
        host: &str,
        port: u16,
        options: &ConnectionOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Connection> {
        let connection = self.connection(options)?;
        connection.dial(host, port)?;
        connection.wait_connected(timeout)?;
        Ok(connection)
    }
}

impl Connection {
    pub(crate) fn owning(device: &Device, handle: Handle<sys::fv_connection>) -> Self {
        Self::sharing(handle, Shared::new(device, Root::Connection(handle), None))
    }

    pub(crate) fn sharing(handle: Handle<sys::fv_connection>, shared: Arc<Shared>) -> Self {
        let membership = shared.membership.as_ref();
        Self {
            handle,
            retry_for: membership.map_or(Duration::ZERO, |its| its.poller.retry_for()),
            shared,
            rank: None,
        }
    }

    /// A key for maps of connections. Its clones have the same, and no other while one of them lasts.
    pub fn id(&self) -> usize {
        self.as_raw().addr()
    }

    /// The endpoint to give to the peer, over any channel.
    pub fn endpoint(&self) -> Result<Endpoint> {
        // SAFETY: the connection is alive, and `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_connection_endpoint(self.as_raw(), out) }).map(Endpoint)
    }

    /// Connects to the peer's endpoint, using the smaller of each limit. It does not wait for the
    /// peer: let both sides meet at a barrier afterwards, or an early send costs one retry timeout.
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        // SAFETY: the connection is alive, and the endpoint is copied.
        check(unsafe { sys::fv_connection_connect(self.as_raw(), &peer.0) })
    }

    /// Starts to dial a listener, and blocks only to resolve `host`. Work may be posted at once.
    pub fn dial(&self, host: &str, port: u16) -> Result<()> {
        let host = c_string("host", host)?;
        let retry_for = nanoseconds(self.retry_for);
        // SAFETY: the connection is alive, and the host ends in a NUL.
        check(unsafe {
            sys::fv_connection_dial_retrying(self.as_raw(), host.as_ptr(), port, retry_for)
        })
    }

    /// Waits until dialling has succeeded or failed.
    pub fn wait_connected(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        // SAFETY: the connection is alive.
        self.check(patiently(timeout.into(), |left| unsafe {
            sys::fv_connection_wait_connected(self.as_raw(), left)
        }))
    }

    /// Waits for the next message: a send, or the notification of a write that has an immediate.
    ///
    /// It allocates the message's data. [`recv_into`](Self::recv_into) and
    /// [`recv_many`](Self::recv_many) allocate nothing.
    #[inline]
    pub fn recv(&self, timeout: impl Into<Option<Duration>>) -> Result<Message> {
        self.conclude(self.take(timeout.into()))
    }

    /// As [`recv`](Self::recv), into the start of `buffer`. A message that does not fit fails with
    /// [`MessageTooLong`](crate::ErrorKind::MessageTooLong), and stays first in line.
    #[inline(always)]
    pub fn recv_into<'b>(
        &self,
        buffer: &'b mut [u8],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Message<&'b mut [u8]>> {
        let raw = self.conclude(self.take_into(buffer, timeout.into()))?;
        Ok(Message::in_buffer(&raw, buffer))
    }

    /// Waits for the next message, and takes with it those that have arrived behind it and fit in
    /// `messages`, for one lock and one poll of the completion queue. Returns how many: at least 1.
    ///
    /// They replace what `messages` held, and a failure leaves it empty. If even the first does not
    /// fit, it fails as [`recv_into`](Self::recv_into) does.
    ///
    /// ```
    /// use flatverbs::{ConnectionOptions, Device, Messages};
    ///
    /// let (device, options) = (Device::open()?, ConnectionOptions::new());
    /// let listener = device.listen("127.0.0.1", 0, &options)?;
    /// let client = device.dial("127.0.0.1", listener.port(), &options, None)?;
    /// let server = listener.accept(None)?;
    /// for word in ["one ", "two ", "three"] {
    ///     client.send_bytes(word.as_bytes()).wait()?;
    /// }
    ///
    /// let (mut messages, mut text) = (Messages::with_capacity(32, 65536), Vec::new());
    /// while !text.ends_with(b"three") {
    ///     server.recv_many(&mut messages, None)?;
    ///     for message in &messages {
    ///         text.extend_from_slice(message.data);
    ///     }
    /// }
    /// assert_eq!(text, b"one two three");
    /// # Ok::<(), flatverbs::Error>(())
    /// ```
    #[inline]
    pub fn recv_many(
        &self,
        messages: &mut Messages,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<usize> {
        self.conclude(self.take_many(messages, timeout.into()))
    }

    /// Waits for everything that has been posted so far.
    pub fn drain(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        // SAFETY: the connection is alive.
        let drained = self.check(patiently(timeout.into(), |left| unsafe {
            sys::fv_connection_drain(self.as_raw(), left)
        }));
        self.free_finished();
        drained
    }

    /// Its state, peer, limits and unfinished requests.
    pub fn info(&self) -> Result<ConnectionInfo> {
        self.query().map(ConnectionInfo::new)
    }

    /// Refuses new work, waits for the unfinished, and closes, for all clones. It fails if work was
    /// lost that no call has reported, and is closed all the same. Unread messages are dropped.
    pub fn close(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let finished = self.shutdown(timeout.into());
        self.abort();
        finished
    }

    /// Closes at once, for all clones, and wakes all who wait. Unfinished operations fail and hand
    /// their buffers back; they may or may not have taken effect.
    pub fn abort(&self) {
        // SAFETY: the connection is alive, and aborting frees no handle.
        unsafe { sys::fv_connection_abort(self.as_raw()) };
        self.free_finished();
    }

    /// A descriptor for other event loops than tokio's, which must not be used beside them.
    ///
    /// [`arm`](Self::arm); then try what you wait for, with a timeout of zero; and if it is not
    /// ready, poll the descriptor. All who wait on it must try again after each arming.
    /// The members of a poller all have the same one.
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the descriptor is valid until the root is released.
        unsafe { descriptor(self.shared.fd()) }
    }

    /// Makes [`fd`](Self::fd) readable at the next change.
    pub fn arm(&self) -> Result<()> {
        check(self.shared.arm())
    }

    /// The C library's handle, which stays this connection's.
    #[inline]
    pub fn as_raw(&self) -> *mut sys::fv_connection {
        self.handle.get()
    }

    /// The device is done with the memory of this ticket and all before it.
    pub(crate) fn finished(&self) -> u64 {
        // SAFETY: the connection is alive.
        unsafe { sys::fv_connection_finished(self.as_raw()) }
    }

    #[inline]
    pub(crate) fn wait_for(&self, ticket: u64, timeout: Option<Duration>) -> c_int {
        // SAFETY: the connection is alive.
        patiently(timeout, |left| unsafe {
            sys::fv_connection_wait(self.as_raw(), ticket, left)
        })
    }

    #[inline]
    pub(crate) fn take_many(&self, into: &mut Messages, timeout: Option<Duration>) -> Taken<usize> {
        let most = c_int::try_from(into.headers.len()).unwrap_or(c_int::MAX);
        let (headers, data) = (into.headers.as_mut_ptr(), &mut into.data);
        let (data, capacity) = (data.as_mut_ptr().cast(), data.len());
        // SAFETY: the connection is alive, and neither array is shorter than it is said to be.
        let result = eagerly(timeout, |left| unsafe {
            sys::fv_connection_recv_many(self.as_raw(), headers, most, data, capacity, left)
        });
        let taken = usize::try_from(result).map_err(|_| Miss {
            result,
            ended: None,
        });
        into.count = taken.unwrap_or(0);
        taken
    }

    pub(crate) fn has_finished(&self, ticket: u64) -> bool {
        // SAFETY: the connection is alive.
        self.finished() >= ticket || unsafe { poll_finished(self.handle) } >= ticket
    }

    pub(crate) fn shutdown(&self, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: the connection is alive.
        self.check(patiently(timeout, |left| unsafe {
            sys::fv_connection_shutdown(self.as_raw(), left)
        }))
    }

    pub(crate) fn query(&self) -> Result<sys::fv_connection_info> {
        let size = size_of::<sys::fv_connection_info>();
        // SAFETY: the connection is alive, and `fill` gives a place of that size.
        fill(|out| unsafe { sys::fv_connection_query(self.as_raw(), out, size) })
    }

    pub(crate) fn check(&self, result: c_int) -> Result<()> {
        check(result).map_err(|error| error.about(self))
    }
}

impl Inbox for Connection {
    #[inline]
    unsafe fn receive(
        &self,
        message: &mut sys::fv_message,
        data: *mut c_void,
        capacity: usize,
        timeout: i64,
    ) -> c_int {
        // SAFETY: the connection is alive, and the caller vouches for the buffer.
        unsafe { sys::fv_connection_recv(self.as_raw(), message, data, capacity, timeout) }
    }

    fn explain(&self, miss: Miss) -> Error {
        Error::last(miss.result.into()).about(self)
    }

    #[inline]
    fn after_receiving(&self) {
        self.reclaim();
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info() {
            Ok(info) => write!(f, "Connection({:?}, {})", info.state, info.peer),
            Err(error) => write!(f, "Connection({:?})", error.kind()),
        }
    }
}
