//! One card, as a vfio-user device.
//!
//! QEMU posts writes to BARs, and would take an error reply to one for a stray message. So an
//! access never fails here: the card judges it, and reports a violation.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use bareib_connectx::{Bar, CONFIG_BYTES, MSIX_VECTORS};
use bareib_fabric::AdapterId;
use rustix::fs::{Mode, OFlags};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};
use vm_memory::FileOffset;

use super::hub::Hub;
use crate::host::process::path_of;

/// A listening socket without a name, and a descriptor whose `/proc` path connects to it.
///
/// QEMU takes nothing but a path. This one leaves no file behind, and no other user can reach it.
pub(super) fn listen() -> io::Result<(UnixListener, OwnedFd)> {
    let open = |path: &str| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let folder = tempfile::Builder::new().prefix("bareib").tempdir()?;
    // Through `/proc` the address is short, however long the temporary folder's path is.
    let handle = File::open(folder.path())?;
    let path = format!("{}/card", path_of(&handle));
    Ok((UnixListener::bind(&path)?, open(&path)?))
}

pub(super) struct Device {
    pub(super) hub: Arc<Hub>,
    pub(super) card: AdapterId,
    /// Whether the card has outlived a warm reboot, and must miss the reset of a starting QEMU.
    pub(super) is_warm: bool,
}

impl Device {
    /// Serves one QEMU until it goes. The card runs on, in memory that is still mapped here.
    pub(super) fn serve(mut self, listener: UnixListener) -> Result<(), vfio_user::Error> {
        let interrupts = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: if index == VFIO_PCI_MSIX_IRQ_INDEX { MSIX_VECTORS.into() } else { 0 },
        });
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
        let server = Server::from_owned_fd(listener.into(), true, interrupts.collect(), regions);
        match server.run(&mut self) {
            // QEMU went in the middle of an exchange. Its exit is reported for what it is.
            Err(vfio_user::Error::StreamWrite(_) | vfio_user::Error::ReceiveWithFd(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

fn bar(region: u32) -> Option<Bar> {
    Bar::from_index(region.try_into().ok()?)
}

/// No region is offered for mapping: the card must see every access, and in order.
fn region(index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_BYTES,
        _ => bar(index).map_or(0, |bar| bar.size_bytes()),
    };
    let region_info = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        flags: if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE },
        index,
        size,
        ..Default::default()
    };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

impl ServerBackend for Device {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.hub.inspect(self.card, |card, now| match bar(region) {
            Some(bar) => card.read_bar(now, bar, offset, data),
            None if region == VFIO_PCI_CONFIG_REGION_INDEX => card.read_config(now, offset, data),
            None => data.fill(0xff),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.hub.change(self.card, |card, now| match bar(region) {
            Some(bar) => card.write_bar(now, bar, offset, data),
            None if region == VFIO_PCI_CONFIG_REGION_INDEX => card.write_config(now, offset, data),
            None => {}
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROM comes without a descriptor, and no card has business there.
        let Some(file) = file else { return Ok(()) };
        let (file, writable) = (FileOffset::new(file, offset), flags.contains(DmaMapFlags::WRITE));
        self.hub.inspect(self.card, |card, _| card.bus_mut().map(address, size, file, writable))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let everything = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if everything { (0, u64::MAX) } else { (address, size) };
        self.hub.inspect(self.card, |card, _| card.bus_mut().unmap(address, size));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        if !self.is_warm {
            self.hub.change(self.card, |card, _| card.reset());
        }
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        let limit = usize::from(MSIX_VECTORS);
        let vectors = match (index, count) {
            // A count of zero turns the whole set off.
            (VFIO_PCI_MSIX_IRQ_INDEX, 0) => 0..limit,
            (VFIO_PCI_MSIX_IRQ_INDEX, _) if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 => {
                start as usize..limit.min(start as usize + count as usize)
            }
            _ => return Ok(()),
        };
        let mut eventfds = eventfds.into_iter();
        self.hub.inspect(self.card, |card, _| {
            vectors.for_each(|vector| card.bus_mut().set_vector(vector, eventfds.next()));
        });
        Ok(())
    }
}
