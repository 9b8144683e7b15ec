//! The ports of this machine, and the reasons for choosing among them.

use std::net::Ipv6Addr;

use crate::call::{Handle, count, fill, from_c_array};
use crate::{DeviceOptions, Link, Result, sys};

/// A snapshot of every port, with the choice that opening a [`Device`](crate::Device) would make.
///
/// ```
/// let survey = flatverbs::Survey::new()?;
/// for port in &survey.ports {
///     println!("{}:{}: {}", port.name, port.port, port.reason);
/// }
/// assert!(survey.ports.iter().any(|port| port.name == "soft0"));
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// All ports: `soft0`'s too, and one for each device that cannot be opened.
    pub ports: Vec<Port>,
    /// The index of the chosen port, or the error that opening would give.
    pub choice: Result<usize>,
}

/// One port in a [`Survey`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its device's name.
    pub name: String,
    /// Its number; 0 if the device cannot be opened, and then only the name is known.
    pub port: u32,
    /// Whether it is the one that would be opened.
    pub chosen: bool,
    /// Why it is chosen, or why not.
    pub reason: String,
    /// The errno of opening it by name, if that would fail.
    pub errno: Option<i32>,
    /// Its kind of link.
    pub link: Link,
    /// Whether its link is up and configured.
    pub active: bool,
    /// In bytes.
    pub mtu: u32,
    /// The InfiniBand address, or 0.
    pub lid: u16,
    /// The link's nominal rate in Mbit/s, or 0 if unknown.
    pub mbps: u32,
    /// The card's PCI address, such as `"0000:3b:00.0"`, if it is known.
    pub pci: Option<String>,
    /// The card's NUMA node, if it is known.
    pub numa_node: Option<u32>,
    /// The entries of its GID table that are in use.
    pub gids: Vec<GidEntry>,
}

/// The protocol that a GID is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidType {
    /// InfiniBand's own.
    InfiniBand,
    /// RoCE in Ethernet frames.
    RoceV1,
    /// RoCE in UDP, which routers forward.
    RoceV2,
}

/// One address of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the port's table.
    pub index: u32,
    /// The address.
    pub gid: Ipv6Addr,
    /// The protocol that it is for.
    pub gid_type: GidType,
    /// Its network device, if this process can see one.
    pub netdev: Option<String>,
    /// Whether its port would use it.
    pub chosen: bool,
    /// What it is and, if it is chosen, why.
    pub reason: String,
}

impl Survey {
    /// Surveys the machine as [`Device::open`](crate::Device::open) does. Having no usable port is
    /// not a failure here.
    pub fn new() -> Result<Self> {
        Self::with("", &DeviceOptions::new())
    }

    /// Surveys the machine as [`Device::open_with`](crate::Device::open_with) does.
    pub fn with(name: &str, options: &DeviceOptions) -> Result<Self> {
        let mut length = 0;
        let raw = Raw(options.lend(name, |name, options| {
            Handle::create(|out| {
                // SAFETY: `lend` keeps the name and the options alive.
                length = unsafe { sys::fv_survey_create(name, options, out) };
                length
            })
        })?);
        Ok(Self {
            ports: (0..length as usize)
                .map(|place| raw.port(place))
                .collect::<Result<_>>()?,
            // SAFETY: the survey is alive.
            choice: count(unsafe { sys::fv_survey_choice(raw.0.get()) }),
        })
    }
}

struct Raw(Handle<sys::fv_survey>);

impl Raw {
    fn port(&self, place: usize) -> Result<Port> {
        let size = size_of::<sys::fv_port_report>();
        // SAFETY: the survey is alive, and `fill` gives a place of that size.
        let raw = fill(|out| unsafe { sys::fv_survey_port(self.0.get(), place, out, size) })?;
        Ok(Port {
            name: from_c_array(&raw.name),
            port: raw.port,
            chosen: raw.chosen != 0,
            reason: from_c_array(&raw.reason),
            errno: (raw.error != 0).then_some(-raw.error),
            link: Link::new(raw.link),
            active: raw.state == sys::FV_PORT_ACTIVE,
            mtu: raw.mtu,
            lid: raw.lid as u16,
            mbps: raw.mbps,
            pci: Some(from_c_array(&raw.pci)).filter(|address| !address.is_empty()),
            numa_node: raw.numa_node.try_into().ok(),
            gids: (0..raw.gid_count as usize)
                .map(|gid| self.gid(place, gid))
                .collect::<Result<_>>()?,
        })
    }

    fn gid(&self, port: usize, place: usize) -> Result<GidEntry> {
        let size = size_of::<sys::fv_gid_report>();
        // SAFETY: the survey is alive, and `fill` gives a place of that size.
        let raw = fill(|out| unsafe { sys::fv_survey_gid(self.0.get(), port, place, out, size) })?;
        Ok(GidEntry {
            index: raw.index,
            gid: raw.gid.into(),
            gid_type: match raw.type_ {
                sys::FV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
                sys::FV_GID_TYPE_ROCE_V2 => GidType::RoceV2,
                _ => GidType::InfiniBand,
            },
            netdev: Some(from_c_array(&raw.netdev)).filter(|name| !name.is_empty()),
            chosen: raw.chosen != 0,
            reason: from_c_array(&raw.reason),
        })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_survey_release(self.0.get()) }
    }
}
