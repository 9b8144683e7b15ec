//! An open port.

use std::fmt;
use std::sync::Arc;

use crate::call::{Handle, fill};
use crate::{DeviceInfo, DeviceOptions, Result, sys};

/// An open port with a protection domain, from which regions, connections and groups are made.
///
/// Its clones share it, and whatever is made from it keeps it open.
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open(Handle<sys::fv_device>);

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
        Ok(Self(Arc::new(Open(handle))))
    }

    /// Its name, port, address and limits.
    pub fn info(&self) -> Result<DeviceInfo> {
        let size = size_of::<sys::fv_device_info>();
        // SAFETY: the device is alive, and `fill` gives a place of that size.
        fill(|out| unsafe { sys::fv_device_query(self.as_raw(), out, size) }).map(DeviceInfo::new)
    }

    /// Closes everything that was made from it, aborting work in flight and waking all who wait.
    /// The memory of regions stays usable.
    pub fn close(&self) {
        // SAFETY: the device is alive. Closing frees no handle and unmaps no region.
        unsafe { sys::fv_device_close(self.as_raw()) }
    }

    /// The C library's handle, which stays this device's. [`sys::fv_device_context`] and
    /// [`sys::fv_device_pd`] lead from it to the verbs that this crate lacks.
    pub fn as_raw(&self) -> *mut sys::fv_device {
        self.0.0.get()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_device_release(self.0.get()) }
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
