//! The emulated cards and fabric, served to QEMU over vfio-user.

mod bus;
mod connection;
mod device;
mod findings;
mod hub;
mod local;
mod meter;
mod server;
mod socket;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, SystemTime};

use bareib_connectx::{Card, Profile};
use bareib_fabric::{AdapterId, Layout, SwitchId, TrunkId};
use bareib_infiniband::Guid;
use bareib_platform::Instant;
pub(crate) use bus::GuestBus;
use device::Device;
use findings::Watch;
use hub::Hub;
pub(crate) use local::LocalCard;
use meter::Meter;
use server::Client;
pub(crate) use server::Service;
pub(crate) use socket::SocketName;

use crate::error::{Cannot, Result};
use crate::host::process::unnamed_listener;
use crate::scenario::{Node, Switches};
use crate::text::stable_hash;

/// Mellanox's OUI, with which a real card's GUID begins.
const VENDOR_PREFIX: u64 = 0x0002_c900_0000_0000;

/// The bits of a GUID that tell nodes apart. The lowest are left for the card's ports.
const NODE_BITS: u64 = 0x0000_00ff_ffff_fff0;

/// The switch of a small run. A subnet manager reads every port at each sweep.
const FEWEST_SWITCH_PORTS: usize = 8;

/// The gateway's node is built on its thread's stack.
const STACK_BYTES: usize = 32 << 20;

/// The register in a card's configuration space that enables its BARs and its DMA.
const PCI_COMMAND: u64 = 0x04;

pub(crate) type Fabric = bareib_fabric::Fabric<Card<GuestBus>>;

/// What a card goes through as its machine starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boot {
    Cold,
    /// Its firmware runs on, and it stays marked as owned.
    Warm,
}

/// A node's GUID depends on its name alone.
pub(crate) fn guid_of(node: &str) -> Guid {
    Guid(VENDOR_PREFIX | (stable_hash(&node.to_lowercase()) << 4 & NODE_BITS))
}

pub(crate) struct Subnet {
    hub: Arc<Hub>,
    meter: Arc<Meter>,
    /// These two are in the scenario's order.
    switches: Vec<SwitchId>,
    pub(crate) trunks: Vec<TrunkId>,
}

impl Subnet {
    /// `cables` has, for each cable of each card, the index of its switch.
    pub(crate) fn start(
        plan: &Switches,
        cables: &[usize],
        builtin_manager: bool,
        capture: Option<&Path>,
    ) -> Result<Self> {
        let (mut layout, mut switches, mut trunks) = (Layout::default(), Vec::new(), Vec::new());
        for (index, name) in plan.names.iter().enumerate() {
            let ports = cables.iter().filter(|switch| **switch == index).count();
            let switch = layout.add_switch(name, ports.max(FEWEST_SWITCH_PORTS));
            switches.push(switch.cannot(format_args!("add switch {name}"))?);
        }
        for ends in &plan.trunks {
            let [one, other] = ends.map(|index| switches[index]);
            trunks.push(layout.add_trunk(one, other).cannot("cable the switches")?);
        }
        let mut fabric = Fabric::with_layout(layout);
        if let Some(path) = capture {
            File::create(path)
                .and_then(|file| fabric.start_capture(file, SystemTime::now()))
                .cannot(format_args!("write the capture {}", path.display()))?;
        }
        if builtin_manager {
            fabric.start_manager(Instant::ZERO);
        }
        let hub = Arc::new(Hub::new(fabric).cannot("make an eventfd")?);
        let subnet = Self { hub, meter: Arc::default(), switches, trunks };
        let (hub, meter) = (subnet.hub.clone(), subnet.meter.clone());
        subnet.spawn(None, move || {
            meter.attach_to_this_thread();
            server::run(&hub).map_err(|cause| format!("cannot wait for QEMU's requests: {cause}"))
        })?;
        Ok(subnet)
    }

    /// Makes a node's emulated card, if it has one, and cables it.
    pub(crate) fn add_card(&self, node: &Node) -> Result<Option<AdapterId>> {
        let watch = Watch::new(&node.name, node.tolerates_violations);
        node.card.as_ref().map(|card| self.cable(watch, card, &node.switches)).transpose()
    }

    /// A card on the first switch, for a node that runs in this process.
    pub(crate) fn add_local_card(&self, node: &str) -> Result<LocalCard> {
        let card = self.cable(Watch::new(node, false), &Profile::default(), &[0])?;
        Ok(LocalCard { hub: self.hub.clone(), card })
    }

    fn cable(&self, watch: Watch, profile: &Profile, switches: &[usize]) -> Result<AdapterId> {
        let (guid, action) = (guid_of(&watch.node), format!("cable node {}", watch.node));
        self.hub.with(|state, now| {
            let card = Card::new(GuestBus::default(), profile.clone(), guid, guid.0);
            let id = state.fabric.add(now, card, &[]).cannot(&action)?;
            for (port, switch) in profile.infiniband_ports().zip(switches) {
                state.fabric.plug_into(now, id, port, self.switches[*switch]).cannot(&action)?;
            }
            state.cards.push((id, watch));
            Ok(id)
        })
    }

    /// Serves a card to one QEMU after another, at `path` or else on a socket without a name.
    pub(crate) fn offer(
        &self,
        node: &str,
        card: AdapterId,
        path: Option<&Path>,
    ) -> Result<SocketName> {
        let place = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
        let (listener, name) =
            SocketName::listen(path).cannot(format_args!("make the socket{place}"))?;
        self.hub.admit(Client::new(node, Device::new(card, Boot::Cold), listener, true).0);
        Ok(name)
    }

    /// Serves a card to one QEMU, which is to connect to the socket.
    pub(crate) fn serve(
        &self,
        node: &str,
        card: AdapterId,
        boot: Boot,
    ) -> Result<(OwnedFd, Service)> {
        if boot == Boot::Warm {
            // A command that is under way needs its memory for so long. And no real machine
            // restarts faster than a reset ends.
            sleep(self.hub.inspect(card, |card, now| {
                let reset_end = card.resetting_until().map_or(now, |end| end.max(now));
                card.profile().command_time.max(reset_end - now)
            }));
            self.hub.change(card, |_, _| {});
        }
        self.hub.change(card, |card, now| {
            match boot {
                Boot::Cold => card.reset(),
                // As on any PC, the card loses its right to the bus and nothing else.
                Boot::Warm => card.write_config(now, PCI_COMMAND, &[0; 2]),
            }
            *card.bus_mut() = GuestBus::default();
        });
        let (listener, socket) =
            unnamed_listener().cannot("make a socket in the temporary folder")?;
        let (client, service) = Client::new(node, Device::new(card, boot), listener, false);
        self.hub.admit(client);
        Ok((socket, service))
    }

    /// Does something to the fabric or its cards.
    pub(crate) fn change<T>(&self, action: impl FnOnce(&mut Fabric, Instant) -> T) -> T {
        self.hub.with(|state, now| action(&mut state.fabric, now))
    }

    /// Starts a thread whose failure becomes the run's.
    pub(crate) fn spawn(
        &self,
        node: Option<&str>,
        work: impl FnOnce() -> std::result::Result<(), String> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (hub, node) = (self.hub.clone(), node.map(str::to_owned));
        let name = node.clone().unwrap_or("fabric".into());
        let guarded = move || match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => hub.lock().fail(node, cause),
            Err(_) => {
                hub.lock().fail(node, "the emulation crashed, which is a bug in bareib".into())
            }
        };
        let thread = std::thread::Builder::new().name(name).stack_size(STACK_BYTES);
        thread.spawn(guarded).cannot("start a thread")
    }

    /// The CPU time that the fabric and the cards of QEMU's guests have taken so far, in user and
    /// in kernel mode. A [`LocalCard`] works on its node's thread, and does not count.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        self.meter.total().cannot("read the card model's CPU time from /proc")
    }

    /// The first violation or crash, and the node that it concerns.
    pub(crate) fn fault(&self) -> Option<(Option<String>, String)> {
        self.hub.fault()
    }

    /// What [`Self::fault`] has found since the last call, and let pass.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.hub.lock().warnings)
    }

    /// Has every card look for writes to memory that its guest gave it.
    pub(crate) fn audit(&self) {
        self.hub.with(|state, _| {
            for (card, _) in &state.cards {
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
    use bareib_connectx::Bar;
    use bareib_hosted::{Function, Slot};

    use super::connection::Request;
    use super::*;

    #[test]
    fn only_a_warm_boot_leaves_the_card_owned() {
        const OWNERSHIP: usize = 0x8_069c;
        let subnet = Subnet::start(&Switches::default(), &[], false, None).unwrap();
        let local = subnet.add_local_card("a").unwrap();
        // The read also takes the flag.
        let was_owned = || {
            let mut flag = [0; 4];
            Function::plug_in(local.clone(), false);
            local.read_register(Bar::Registers, OWNERSHIP, &mut flag);
            flag != [0; 4]
        };
        assert!(!was_owned());
        subnet.serve("a", local.card, Boot::Warm).unwrap();
        let reset = Request { command: 13, body: &[], files: Vec::new() };
        let mut device = Device::new(local.card, Boot::Warm);
        subnet.change(|fabric, now| device.handle(fabric, now, reset, &mut Vec::new())).unwrap();
        assert!(was_owned());
        subnet.serve("a", local.card, Boot::Cold).unwrap();
        assert!(!was_owned());
    }

    #[test]
    fn a_guid_is_the_same_in_every_run_and_release() {
        assert_eq!(guid_of("a"), Guid(0x0002_c9c8_601e_c8c0));
        assert_eq!(guid_of("A"), guid_of("a"));
        assert_ne!(guid_of("b"), guid_of("a"));
    }
}
