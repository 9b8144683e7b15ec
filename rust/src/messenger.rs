//! Messages of any size.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Handle, TIMED_OUT, patiently};
use crate::transfer::Transfer;
use crate::{Connection, Error, ErrorKind, Multipart, Payload, Result, sys};

#[cfg(feature = "tokio")]
mod futures;

/// Messages of any size, over a connection whose other side has a messenger too. Its clones share
/// it, and any threads may use it at once; they are served in the order of their calls.
///
/// Messages arrive whole, once and in order, or not at all, and after the connection's earlier
/// writes and reads. After a timeout a message was not sent, or is left for the next receive.
///
/// It has no thread: messages move only while some call waits on it or on its connection's poller.
/// End it with [`close`](Self::close). Dropping its last clone while the device still uses the
/// buffer of a cancelled future aborts the connection.
///
/// ```
/// use flatverbs::{ConnectionOptions, Device, Messenger};
///
/// let (device, options) = (Device::open()?, ConnectionOptions::new());
/// let listener = device.listen("127.0.0.1", 0, &options)?;
/// let client = Messenger::new(&device.dial("127.0.0.1", listener.port(), &options, None)?)?;
/// let server = Messenger::new(&listener.accept(None)?)?;
///
/// let sender = std::thread::spawn(move || {
///     client.send(&vec![7; 10_000_000], None)?;
///     client.close(None)
/// });
/// assert_eq!(server.recv(None)?.len(), 10_000_000);
/// sender.join().unwrap()?;
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Messenger(Arc<Inner>);

struct Inner {
    handle: Handle<sys::fv_messenger>,
    connection: Connection,
    #[cfg(feature = "tokio")]
    cancelled: futures::Cancelled,
}

impl Messenger {
    /// Takes over the messages and immediates of a connection that has a peer or is dialling one.
    /// It does not wait for the peer, who may send up to 4 GiB in one message.
    pub fn new(connection: &Connection) -> Result<Self> {
        Self::create(connection, 0)
    }

    /// As [`new`](Self::new), with another limit for the peer's messages.
    pub fn with_max_size(connection: &Connection, max_size: u64) -> Result<Self> {
        if max_size == 0 {
            let complaint = "max_size must be at least 1".into();
            return Err(Error::new(libc::EINVAL, complaint));
        }
        Self::create(connection, max_size)
    }

    fn create(connection: &Connection, max_size: u64) -> Result<Self> {
        let size = size_of::<sys::fv_messenger_options>();
        let options = sys::fv_messenger_options { size, max_size };
        // SAFETY: the options state their size, and `Inner` keeps the connection alive.
        let handle = Handle::create(|out| unsafe {
            sys::fv_messenger_create(connection.as_raw(), &options, out)
        })?;
        Ok(Self(Arc::new(Inner {
            handle,
            connection: connection.clone(),
            #[cfg(feature = "tokio")]
            cancelled: futures::Cancelled::default(),
        })))
    }

    /// The connection, for writes and reads.
    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Sends a message. One of over 256 KiB waits until the peer receives it, and is not copied.
    pub fn send(&self, data: &[u8], timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.send_multipart(&[data], timeout)
    }

    /// Sends up to 2<sup>20</sup> parts as one message, which keeps their boundaries.
    pub fn send_multipart(
        &self,
        parts: &[impl AsRef<[u8]>],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<()> {
        // SAFETY: the transfer is dropped before the borrows end.
        let transfer = unsafe { Transfer::send(self.0.handle, parts) }?;
        self.run(&transfer, timeout.into())
    }

    /// Waits for the next message. One of several parts fails with
    /// [`MessageTooLong`](ErrorKind::MessageTooLong), and stays first in line.
    pub fn recv(&self, timeout: impl Into<Option<Duration>>) -> Result<Payload> {
        self.receive(0, timeout.into()).map(Payload)
    }

    /// Waits for the next message, of any number of parts.
    pub fn recv_multipart(&self, timeout: impl Into<Option<Duration>>) -> Result<Multipart> {
        self.receive(sys::FV_RECV_MULTIPART, timeout.into())
    }

    /// As [`recv`](Self::recv), into the start of `buffer`, and returns the length. A message that
    /// does not fit stays first in line too. A call that fails may have changed the buffer.
    pub fn recv_into(
        &self,
        buffer: &mut [u8],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<usize> {
        // SAFETY: the transfer is dropped before the borrows end.
        let transfer = unsafe { Transfer::recv_into(self.0.handle, buffer) }?;
        self.run(&transfer, timeout.into())?;
        Ok(transfer.into_length())
    }

    /// Waits for the sends, and closes the connection, as [`Connection::close`] does. The peer
    /// reads what was sent, and then gets a clean [`PeerClosed`](ErrorKind::PeerClosed).
    pub fn close(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let finished = self.check(self.shutdown(timeout.into()));
        self.abort();
        finished
    }

    /// Closes the connection at once, and ends the calls of other threads and tasks.
    pub fn abort(&self) {
        // SAFETY: the messenger is alive, and aborting frees no handle.
        unsafe { sys::fv_messenger_abort(self.as_raw()) };
        self.connection().abort();
        #[cfg(feature = "tokio")]
        self.0.cancelled.sweep();
    }

    /// The C library's handle, which stays this messenger's.
    pub fn as_raw(&self) -> *mut sys::fv_messenger {
        self.0.handle.get()
    }

    fn shutdown(&self, timeout: Option<Duration>) -> c_int {
        // SAFETY: the messenger is alive.
        patiently(timeout, |left| unsafe {
            sys::fv_messenger_shutdown(self.as_raw(), left)
        })
    }

    fn receive(&self, flags: u32, timeout: Option<Duration>) -> Result<Multipart> {
        // SAFETY: the transfer is dropped before the borrow ends.
        let transfer = unsafe { Transfer::recv(self.0.handle, flags) }?;
        self.run(&transfer, timeout)?;
        Ok(transfer.into_message())
    }

    fn run(&self, transfer: &Transfer, timeout: Option<Duration>) -> Result<()> {
        let result = transfer.wait(timeout);
        let outcome = self.check(result);
        if result != TIMED_OUT {
            return outcome;
        }
        transfer.cancel();
        match transfer.wait(None) {
            result if result == -libc::ECANCELED => outcome,
            result => self.check(result),
        }
    }

    fn check(&self, result: c_int) -> Result<()> {
        self.connection().check(result).map_err(|error| {
            // SAFETY: the messenger is alive.
            let end = || unsafe { sys::fv_messenger_peer_end(self.as_raw()) };
            if error.kind() == ErrorKind::PeerClosed && end() == sys::FV_PEER_END_CLEAN {
                error.ended_cleanly()
            } else {
                error
            }
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        if !self.cancelled.sweep() {
            // SAFETY: the messenger is alive. Nothing else would end those transfers now.
            unsafe { sys::fv_messenger_abort(self.handle.get()) };
            self.cancelled.sweep();
        }
        // SAFETY: every user of the handle held a share of `self`, and no transfer is left.
        unsafe { sys::fv_messenger_release(self.handle.get()) };
    }
}

impl fmt::Debug for Messenger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Messenger({:?})", self.connection())
    }
}
