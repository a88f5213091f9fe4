//! The drives, their exports, and the servers that offer those.

use bareib_platform::{Arena, BlockDevice, Counter, Instant, PciFunction, earliest};
use bareib_sockets::Sockets;
use bareib_storage::{Capacities, Storage};

use crate::console::Screen;
use crate::network::Network;
use crate::{Settings, StartError};

const MAX_DRIVES: usize = 24;

/// A source of numbers that nobody can predict. It gives `None` when it has failed.
pub type Entropy = fn() -> Option<u64>;

pub(crate) struct Appliance<P: PciFunction> {
    pub(crate) drives: heapless::Vec<Drive<P>, MAX_DRIVES>,
    pub(crate) storage: Storage,
    pub(crate) entropy: Entropy,
}

impl<P: PciFunction> Appliance<P> {
    pub(crate) fn start(
        settings: &Settings,
        capacities: Capacities,
        _sockets: &mut Sockets,
        arena: &mut Arena,
    ) -> Result<Self, StartError> {
        let mut storage = Storage::new(arena, &settings.storage, capacities)?;
        settings.name().into_iter().for_each(|name| storage.set_node_name(name));
        Ok(Self { drives: heapless::Vec::new(), storage, entropy: || None })
    }

    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(&mut self, screen: &mut Screen<'_>, network: &mut Network<P>) -> bool {
        if self.storage.node_name().is_none()
            && let Some(guid) = network.guid()
        {
            let name = heapless::format!(16; "{:016x}", guid.0);
            self.storage.set_node_name(&name.expect("it has 16 digits"));
        }
        let now = screen.now;
        self.storage.collect(now, &mut self.drives);
        for (index, drive) in self.drives.iter_mut().enumerate() {
            while let Some(notice) = drive.next_notice() {
                screen.log(format_args!("nvme{index}: {notice}"));
            }
        }
        while let Some(export) = self.storage.next_changed() {
            screen.log(format_args!("export {}: {}", export.name(), export.summary()));
        }
        self.storage.dispatch(now, &mut self.drives)
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest(self.drives.iter().map(BlockDevice::poll_at))
    }

    /// Asks every drive for an interrupt. Returns whether a completion is waiting already.
    pub(crate) fn arm(&mut self) -> bool {
        self.drives.iter_mut().any(BlockDevice::arm)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> + use<P> {
        self.storage.counters().described()
    }
}

pub(crate) struct Drive<P>(core::convert::Infallible, core::marker::PhantomData<P>);

#[rustfmt::skip]
impl<P> BlockDevice for Drive<P> {
    fn poll(&mut self, _: Instant) { match self.0 {} }
    fn poll_at(&self) -> Option<Instant> { match self.0 {} }
    fn next_notice(&mut self) -> Option<bareib_platform::Report> { match self.0 {} }
    fn state(&self) -> bareib_platform::DriveState { match self.0 {} }
    fn starts(&self) -> u64 { match self.0 {} }
    fn disks(&self) -> &[bareib_platform::DiskInfo] { match self.0 {} }
    fn has_room(&self) -> bool { match self.0 {} }
    fn submit(&mut self, _: Instant, _: bareib_platform::BlockRequest) { match self.0 {} }
    fn ring(&mut self) { match self.0 {} }
    fn next_completion(&mut self) -> Option<bareib_platform::BlockCompletion> { match self.0 {} }
    fn arm(&mut self) -> bool { match self.0 {} }
}
