//! One of the host's PCI functions, as sysfs shows it.

use bareib_mlx4::{MELLANOX, ProbeError, model_name};

use super::PciAddress;
use crate::host::facts::Facts;

/// The class and subclass of a PCI-to-PCI bridge.
const BRIDGE: u32 = 0x0604;

#[derive(Clone, Copy)]
pub(super) struct Device<'a> {
    pub(super) host: &'a Facts,
    pub(super) address: PciAddress,
}

impl<'a> Device<'a> {
    /// The devices that a folder lists, in the order of their addresses.
    pub(super) fn all_in(host: &'a Facts, folder: &str) -> impl Iterator<Item = Self> + use<'a> {
        let mut all: Vec<_> = host.names(folder).filter_map(|name| name.parse().ok()).collect();
        all.sort();
        all.into_iter().map(move |address| Self { host, address })
    }

    pub(super) fn path(&self, attribute: &str) -> String {
        format!("{}/{attribute}", self.address.folder())
    }

    fn hexadecimal(&self, attribute: &str) -> Option<u32> {
        u32::from_str_radix(self.host.text(&self.path(attribute)).strip_prefix("0x")?, 16).ok()
    }

    fn id(&self, attribute: &str) -> Option<u16> {
        self.hexadecimal(attribute)?.try_into().ok()
    }

    pub(super) fn is_bridge(&self) -> bool {
        self.hexadecimal("class").is_some_and(|class| class >> 8 == BRIDGE)
    }

    pub(super) fn is_mellanox_adapter(&self) -> bool {
        self.id("vendor") == Some(MELLANOX) && !self.is_bridge()
    }

    /// What kind of card it is, or why no node can have it.
    pub(super) fn model(&self) -> Result<&'static str, String> {
        let address = self.address;
        if !self.host.has(&address.folder()) {
            return Err(format!("this host has no device {address}; `bareib doctor` lists cards"));
        }
        let ids = self.id("vendor").zip(self.id("device"));
        let (vendor, device) = ids.ok_or(format!("sysfs does not say what {address} is"))?;
        let parent = self.host.link(&self.path("physfn"));
        let what = match model_name(vendor, device) {
            Ok(model) if parent.is_none() => return Ok(model),
            Ok(_) | Err(ProbeError::VirtualFunction) => format!(
                "an SR-IOV virtual function, which takes its firmware commands through the driver \
                 of its physical function: pass that through{}",
                parent.map(|parent| format!(" ({parent})")).unwrap_or_default()
            ),
            Err(_) if self.is_mellanox_adapter() => {
                "a Mellanox card of another generation than ConnectX-2 and ConnectX-3".into()
            }
            Err(_) => "not a ConnectX-2 or ConnectX-3 card".into(),
        };
        Err(format!("{address} ({vendor:04x}:{device:04x}) is {what}"))
    }

    pub(super) fn driver(&self) -> Option<String> {
        self.host.link(&self.path("driver"))
    }

    /// Its IOMMU group. The groups that VFIO makes up in its mode without an IOMMU do not count.
    pub(super) fn group(&self) -> Option<u32> {
        let group = self.host.link(&self.path("iommu_group"))?.parse().ok();
        group.filter(|_| self.host.text(&self.path("iommu_group/name")) != "vfio-noiommu")
    }

    pub(super) fn virtual_functions(&self) -> u16 {
        self.host.text(&self.path("sriov_numvfs")).parse().unwrap_or(0)
    }
}
