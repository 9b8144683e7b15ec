//! The passive side of dialling.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::call::{Handle, c_string, descriptor, patiently};
use crate::{Connection, ConnectionOptions, Device, Result, sys};

/// Connects the clients that dial it, in the background. Up to 128 wait to be accepted.
pub struct Listener {
    handle: Handle<sys::fv_listener>,
    device: Device,
    #[cfg(feature = "tokio")]
    pub(crate) reactor: crate::reactor::Reactor,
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
        Ok(Listener {
            handle,
            device: self.clone(),
            #[cfg(feature = "tokio")]
            reactor: crate::reactor::Reactor::new(crate::reactor::Watched::Listener(handle)),
        })
    }
}

impl Listener {
    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        // SAFETY: the listener is alive.
        unsafe { sys::fv_listener_port(self.as_raw()) }
    }

    /// Waits for a connected client, which from now on may use remote keys. If this side lacked
    /// the resources to serve one, one call reports that, and the listener goes on.
    pub fn accept(&self, timeout: impl Into<Option<Duration>>) -> Result<Connection> {
        Handle::create(|out| {
            // SAFETY: the listener is alive, and `create` gives a place to write.
            patiently(timeout.into(), |left| unsafe {
                sys::fv_listener_accept(self.as_raw(), left, out)
            })
        })
        .map(|handle| Connection::owning(&self.device, handle))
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
        self.handle.get()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        self.reactor.stop();
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_listener_release(self.as_raw()) }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener(port {})", self.port())
    }
}
