//! An open port.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Handle, check, fill, patiently};
use crate::reclaim::Reclaimer;
use crate::{DeviceInfo, DeviceOptions, Result, sys};

/// How long [`Device::close`] waits, for all connections together.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// An open port with a protection domain, from which regions, connections and groups are made.
///
/// Its clones share it, and whatever is made from it keeps it open.
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open {
    handle: Handle<sys::fv_device>,
    reclaimer: Reclaimer,
}

impl Device {
    /// Opens the device that `FLATVERBS_DEVICE` names, else the best active hardware port, else
    /// `soft0` if the machine has no RDMA hardware at all.
    pub fn open() -> Result<Self> {
        Self::open_named("")
    }

    /// Opens the best active port among those that `name` lists, as in `"soft0"`,
    /// `"mlx5_0:1,mlx5_1"` or `"^mlx5_2"`. An empty name chooses as [`open`](Self::open) does.
    pub fn open_named(name: &str) -> Result<Self> {
        Self::open_with(name, &DeviceOptions::new())
    }

    /// As [`open_named`](Self::open_named), with options.
    pub fn open_with(name: &str, options: &DeviceOptions) -> Result<Self> {
        let handle = options.lend(name, |name, options| {
            // SAFETY: `lend` keeps the name and the options alive, and `create` gives a place to write.
            Handle::create(|out| unsafe { sys::fv_device_open(name, options, out) })
        })?;
        Ok(Self(Arc::new(Open {
            handle,
            reclaimer: Reclaimer::default(),
        })))
    }

    /// Its name, port, address and limits.
    pub fn info(&self) -> Result<DeviceInfo> {
        let size = size_of::<sys::fv_device_info>();
        // SAFETY: the device is alive, and `fill` gives a place of that size.
        fill(|out| unsafe { sys::fv_device_query(self.as_raw(), out, size) }).map(DeviceInfo::new)
    }

    /// Lets the work of all its connections and groups finish, for up to 10 s in all, and then
    /// closes everything that was made from it. It fails if work was lost, and is closed all the
    /// same. The memory of regions stays usable.
    pub fn close(&self) -> Result<()> {
        // SAFETY: the device is alive.
        let finished = check(patiently(Some(CLOSE_TIMEOUT), |left| unsafe {
            sys::fv_device_shutdown(self.as_raw(), left)
        }));
        self.abort();
        finished
    }

    /// Closes everything that was made from it at once, as [`abort`](crate::Connection::abort)
    /// does a connection.
    pub fn abort(&self) {
        // SAFETY: the device is alive. Closing frees no handle and unmaps no region.
        unsafe { sys::fv_device_close(self.as_raw()) };
        self.reclaim_until(|| false);
    }

    /// The C library's handle, which stays this device's. [`sys::fv_device_context`] and
    /// [`sys::fv_device_pd`] lead from it to the verbs that this crate lacks.
    pub fn as_raw(&self) -> *mut sys::fv_device {
        self.0.handle.get()
    }

    #[inline]
    pub(crate) fn reclaimer(&self) -> &Reclaimer {
        &self.0.reclaimer
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_device_release(self.handle.get()) }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info() {
            Ok(info) => write!(f, "Device({}:{})", info.name, info.port),
            Err(error) => write!(f, "Device({:?})", error.kind()),
        }
    }
}
