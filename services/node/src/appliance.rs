//! The drives, their exports, and the servers that offer those.

use bareib_iscsi::Entropy;
use bareib_nvme::Nvme;
use bareib_platform::{Arena, BlockDevice, Counter, Instant, OutOfMemory, PciFunction, earliest};
use bareib_scsi::Scsi;
use bareib_storage::{Capacities, Storage, Transports};

use crate::console::Screen;
use crate::network::Network;
use crate::{Settings, StartError};

const MAX_DRIVES: usize = 24;

pub(crate) struct Appliance<P: PciFunction> {
    /// In PCI order.
    pub(crate) drives: heapless::Vec<Nvme<P>, MAX_DRIVES>,
    /// Drives beyond those, until the log has said so.
    surplus_drives: usize,
    pub(crate) storage: Storage,
    pub(crate) entropy: Entropy,
    /// Servers exist only when there are exports.
    nbd: Option<bareib_nbd::Server>,
    iscsi: Option<(bareib_iscsi::Server, Scsi)>,
}

impl<P: PciFunction> Appliance<P> {
    pub(crate) fn start(
        settings: &Settings,
        capacities: Capacities,
        network: &mut Network<P>,
        arena: &mut Arena,
    ) -> Result<Self, StartError> {
        let (sockets, mut rdma) = network.declarations();
        let mut storage = Storage::new(arena, &settings.storage, capacities)?;
        settings.name().into_iter().for_each(|name| storage.set_node_name(name));
        let has_exports = !storage.exports().is_empty();
        let nbd = has_exports
            .then(|| bareib_nbd::Server::new::<StartError>(sockets, &storage, arena))
            .transpose()?;
        let iscsi = has_exports.then(|| {
            let portal = settings.iscsi_portal.clone();
            let mut server =
                bareib_iscsi::Server::new::<StartError>(sockets, &storage, portal, arena)?;
            if storage.exports().iter().any(|export| export.via().contains(Transports::ISER)) {
                server.offer_iser(&mut rdma, arena)?;
            }
            Ok::<_, StartError>((server, Scsi::new(arena, &storage)?))
        });
        let iscsi = iscsi.transpose()?;
        Ok(Self {
            drives: heapless::Vec::new(),
            surplus_drives: 0,
            storage,
            entropy: || None,
            nbd,
            iscsi,
        })
    }

    pub(crate) fn take_drives(
        &mut self,
        functions: heapless::Vec<P, MAX_DRIVES>,
        surplus: usize,
        arena: &mut Arena,
    ) -> Result<(), OutOfMemory> {
        self.surplus_drives = surplus;
        for function in functions {
            self.drives.extend([Nvme::new(function, arena)?]);
        }
        Ok(())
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
        if let surplus @ 1.. = core::mem::take(&mut self.surplus_drives) {
            let found = MAX_DRIVES + surplus;
            screen
                .log(format_args!("nvme: only the first {MAX_DRIVES} of {found} drives are used"));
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
        while let Some((export, notice)) = self.storage.next_notice(now) {
            screen.log(format_args!("export {}: {notice}", self.storage.export(export).name()));
        }
        let mut has_more = false;
        if let Some(nbd) = &mut self.nbd {
            has_more |= nbd.poll(now, &mut network.sockets, &mut self.storage);
            while let Some(notice) = nbd.next_notice() {
                screen.log(format_args!("nbd: {notice}"));
            }
        }
        if let Some((server, scsi)) = &mut self.iscsi {
            let ((sockets, rdma), storage) = (network.transports(now), &mut self.storage);
            scsi.poll(now, storage);
            let (rdma, entropy, log) = (Some(rdma), self.entropy, &mut screen.log_writer());
            let machine = bareib_iscsi::Machine { sockets, rdma, storage, scsi, entropy, log };
            has_more |= server.poll(now, machine);
        }
        self.storage.dispatch(now, &mut self.drives) || has_more
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let servers = [
            self.storage.poll_at(),
            self.nbd.as_ref().and_then(bareib_nbd::Server::poll_at),
            self.iscsi.as_ref().and_then(|(server, _)| server.poll_at()),
        ];
        earliest(self.drives.iter().map(BlockDevice::poll_at).chain(servers))
    }

    /// Asks every drive for an interrupt. Returns whether a completion is waiting already.
    pub(crate) fn arm(&mut self) -> bool {
        self.drives.iter_mut().any(BlockDevice::arm)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> + use<P> {
        let nbd = self.nbd.as_ref().map(|nbd| nbd.counters().described());
        let iscsi = (self.iscsi.as_ref())
            .map(|(server, scsi)| server.counters().described().chain(scsi.counters().described()));
        self.storage
            .counters()
            .described()
            .chain(nbd.into_iter().flatten())
            .chain(iscsi.into_iter().flatten())
            .chain(bareib_nvme::total_counters(&self.drives))
    }
}
