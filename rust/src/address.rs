//! The addresses of devices, listeners and connections.

use std::ffi::CString;
use std::net::SocketAddr;

use crate::call::{fill, from_c_array};
use crate::{Connection, Device, Listener, Result, sys};

/// The library names an IPv6 zone by its network device, and the standard library by its index.
fn socket_address(address: &sys::fv_address) -> SocketAddr {
    let host = from_c_array(&address.host);
    let (ip, zone) = host.split_once('%').unwrap_or((&host, "0"));
    let ip = ip.parse().expect("the library's hosts are numeric");
    let mut converted = SocketAddr::new(ip, address.port as u16);
    if let SocketAddr::V6(converted) = &mut converted {
        converted.set_scope_id(zone.parse().unwrap_or_else(|_| {
            let name = CString::new(zone).expect("the text ended at its first NUL");
            // SAFETY: the name ends in a NUL.
            unsafe { libc::if_nametoindex(name.as_ptr()) }
        }));
    }
    converted
}

impl Device {
    /// A numeric address of this machine that peers can dial: where a group listens by default. It
    /// may block to resolve `FLATVERBS_HOST`.
    pub fn host(&self) -> Result<String> {
        // SAFETY: the device is alive, and `fill` gives a place to write.
        fill(|out| unsafe { sys::fv_device_host(self.as_raw(), out) })
            .map(|address| from_c_array(&address.host))
    }
}

impl Listener {
    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        let mut address = sys::fv_address::default();
        // SAFETY: the listener is alive.
        unsafe { sys::fv_listener_address(self.as_raw(), &mut address) };
        socket_address(&address)
    }
}

impl Connection {
    /// This end of the socket or rdma_cm identifier through which it was dialled or accepted. It
    /// stays after the end. `None` until it is connected, and if it was given an endpoint.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.addresses().map(|[local, _]| socket_address(&local))
    }

    /// As [`local_address`](Self::local_address), for the peer's end.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.addresses().map(|[_, peer]| socket_address(&peer))
    }

    fn addresses(&self) -> Option<[sys::fv_address; 2]> {
        let [mut local, mut peer] = [sys::fv_address::default(); 2];
        // SAFETY: the connection is alive.
        let result = unsafe { sys::fv_connection_addresses(self.as_raw(), &mut local, &mut peer) };
        (result == 0).then_some([local, peer])
    }
}
