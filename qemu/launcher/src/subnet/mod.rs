//! The emulated cards and fabric, served to QEMU over vfio-user.

mod bus;
mod device;
mod hub;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bareib_connectx::{Card, Profile};
use bareib_fabric::Fabric;
use bareib_infiniband::Guid;
use bareib_platform::Instant;
use bus::GuestBus;
use device::Device;
use hub::Hub;

use crate::error::{Cannot, Result};
use crate::text::stable_hash;

/// Mellanox's OUI, with which a real card's GUID begins.
const VENDOR_PREFIX: u64 = 0x0002_c900_0000_0000;

/// The bits of a GUID that tell nodes apart. The lowest are left for the card's ports.
const NODE_BITS: u64 = 0x0000_00ff_ffff_fff0;

/// The switch of a small run. A subnet manager reads every port at each sweep.
const FEWEST_SWITCH_PORTS: usize = 8;

/// A node's GUID depends on its name alone.
pub(crate) fn guid_of(node: &str) -> Guid {
    Guid(VENDOR_PREFIX | (stable_hash(&node.to_lowercase()) << 4 & NODE_BITS))
}

pub(crate) struct Subnet {
    hub: Arc<Hub>,
}

impl Subnet {
    /// A subnet with room for `cards`.
    pub(crate) fn start<'a>(
        cards: impl Iterator<Item = &'a Profile>,
        builtin_manager: bool,
        capture: Option<&Path>,
    ) -> Result<Self> {
        let cables: usize = cards.map(|card| card.infiniband_ports().count()).sum();
        let ports = u8::try_from(cables.max(FEWEST_SWITCH_PORTS)).unwrap_or(u8::MAX);
        let mut fabric = Fabric::with_switch_ports(ports);
        if let Some(path) = capture {
            File::create(path)
                .and_then(|file| fabric.start_capture(file, SystemTime::now()))
                .cannot(format_args!("write the capture {}", path.display()))?;
        }
        if builtin_manager {
            fabric.start_manager(Instant::ZERO);
        }
        let subnet = Self { hub: Arc::new(Hub::new(fabric)) };
        subnet.spawn(None, |hub| {
            hub.keep_time();
            Ok(())
        })?;
        Ok(subnet)
    }

    /// Cables a new card to the switch, and returns the socket on which it waits for QEMU.
    pub(crate) fn add_card(&self, node: &str, profile: &Profile) -> Result<OwnedFd> {
        let guid = guid_of(node);
        let ports: Vec<_> = profile.infiniband_ports().collect();
        let card = self.hub.with(|state, now| {
            let card = Card::new(GuestBus::default(), profile.clone(), guid, guid.0);
            let id =
                state.fabric.add(now, card, &ports).cannot(format_args!("cable node {node}"))?;
            state.owners.push((id, node.to_owned()));
            Ok(id)
        })?;
        let (listener, socket) =
            device::listen().cannot("make a socket in the temporary folder")?;
        self.spawn(Some(node.to_owned()), move |hub| Device { hub, card }.serve(listener))?;
        Ok(socket)
    }

    /// Starts a thread whose failure becomes the run's.
    fn spawn(
        &self,
        node: Option<String>,
        work: impl FnOnce(Arc<Hub>) -> std::result::Result<(), vfio_user::Error> + Send + 'static,
    ) -> Result<()> {
        let hub = self.hub.clone();
        let thread = std::thread::Builder::new().name(node.clone().unwrap_or("fabric".into()));
        let guarded = move || match catch_unwind(AssertUnwindSafe(|| work(hub.clone()))) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => hub.fail(node, format!("vfio-user failed: {cause}")),
            Err(_) => hub.fail(node, "the emulation crashed, which is a bug in bareib".into()),
        };
        thread.spawn(guarded).map(drop).cannot("start a thread")
    }

    /// The first violation or crash, and the node that it concerns.
    pub(crate) fn fault(&self) -> Option<(Option<String>, String)> {
        self.hub.fault()
    }

    /// Has every card look for writes to memory that its guest gave it.
    pub(crate) fn audit(&self) {
        self.hub.with(|state, _| {
            for (card, _) in &state.owners {
                state.fabric.adapter_mut(*card).audit_memory();
            }
        });
    }

    pub(crate) fn finish_capture(&self) -> Result<()> {
        self.hub.with(|state, _| state.fabric.finish_capture()).cannot("write the capture")
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        self.hub.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guid_is_the_same_in_every_run_and_release() {
        assert_eq!(guid_of("a"), Guid(0x0002_c9c8_601e_c8c0));
        assert_eq!(guid_of("A"), guid_of("a"));
        assert_ne!(guid_of("b"), guid_of("a"));
    }
}
