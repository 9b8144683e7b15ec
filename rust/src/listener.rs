//! The passive side of dialling.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Handle, c_string, descriptor, patiently};
use crate::{Connection, ConnectionOptions, Device, Poller, Result, sys};

/// Connects the clients that dial it, in the background. Up to 128 wait to be accepted.
///
/// Its clones share it, and dropping the last closes it.
#[derive(Clone)]
pub struct Listener(pub(crate) Arc<Listening>);

pub(crate) struct Listening {
    handle: Handle<sys::fv_listener>,
    device: Device,
    /// The poller whose members its clients become.
    poller: Option<Poller>,
    #[cfg(feature = "tokio")]
    pub reactor: crate::reactor::Reactor,
}

impl Device {
    /// Listens on `host` alone (`"0.0.0.0"` or `"::"` for every address). Port 0 takes a free one.
    /// Each client's connection gets `options`.
    pub fn listen(&self, host: &str, port: u16, options: &ConnectionOptions) -> Result<Listener> {
        let host = c_string("host", host)?;
        // SAFETY: the device is alive, the host ends in a NUL, and the options state their size.
        let handle = Handle::create(|out| unsafe {
            sys::fv_device_listen(self.as_raw(), host.as_ptr(), port, &options.raw, out)
        })?;
        Ok(Listener::owning(self, handle, None))
    }
}

impl Listener {
    pub(crate) fn owning(
        device: &Device,
        handle: Handle<sys::fv_listener>,
        poller: Option<Poller>,
    ) -> Self {
        Self(Arc::new(Listening {
            handle,
            device: device.clone(),
            poller,
            #[cfg(feature = "tokio")]
            reactor: crate::reactor::Reactor::new(crate::reactor::Watched::Listener(handle)),
        }))
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        // SAFETY: the listener is alive.
        unsafe { sys::fv_listener_port(self.as_raw()) }
    }

    /// Waits for a connected client, which from now on may use remote keys. If this side lacked
    /// the resources to serve one, one call reports that, and the listener goes on.
    pub fn accept(&self, timeout: impl Into<Option<Duration>>) -> Result<Connection> {
        let handle = Handle::create(|out| {
            // SAFETY: the listener is alive, and `create` gives a place to write.
            patiently(timeout.into(), |left| unsafe {
                sys::fv_listener_accept(self.as_raw(), left, out)
            })
        })?;
        match &self.0.poller {
            Some(poller) => poller.adopt(handle),
            None => Ok(Connection::owning(&self.0.device, handle)),
        }
    }

    /// A descriptor that is readable whenever [`accept`](Self::accept) would not wait.
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the listener is alive, and the descriptor is valid until it is released.
        unsafe { descriptor(sys::fv_listener_fd(self.as_raw())) }
    }

    /// Wakes those who wait to accept, and aborts the clients that were not accepted.
    pub fn close(&self) {
        // SAFETY: the listener is alive, and closing frees no handle.
        unsafe { sys::fv_listener_close(self.as_raw()) }
    }

    /// The C library's handle, which stays this listener's.
    pub fn as_raw(&self) -> *mut sys::fv_listener {
        self.0.handle.get()
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        self.reactor.stop();
        if let Some(poller) = &self.poller {
            poller.forget_listener(self.handle);
        }
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_listener_release(self.handle.get()) }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener(port {})", self.port())
    }
}
