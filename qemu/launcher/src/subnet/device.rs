//! One card, as a vfio-user device: what each of QEMU's requests does.
//!
//! QEMU posts writes to BARs, and takes no reply to one. So an access never fails here: the card
//! judges it, and reports a violation.

use std::fs::File;

use bareib_connectx::{Bar, CONFIG_BYTES, Card, MSIX_VECTORS};
use bareib_fabric::AdapterId;
use bareib_platform::Instant;
use rustix::io::Errno;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_PCI, VFIO_DEVICE_FLAGS_RESET, VFIO_DMA_MAP_FLAG_WRITE,
    VFIO_DMA_UNMAP_FLAG_ALL, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
};
use vm_memory::FileOffset;

use super::connection::Request;
use super::{Boot, Fabric, GuestBus};

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const GET_INFO: u16 = 4;
const GET_REGION_INFO: u16 = 5;
const GET_IRQ_INFO: u16 = 7;
const SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const RESET: u16 = 13;

/// The version is 0.0. QEMU reads configuration space in one piece, and nothing longer.
const OFFER: &[u8] =
    b"\0\0\0\0{\"capabilities\":{\"max_msg_fds\":1,\"max_data_xfer_size\":4096}}\0";
const MAX_ACCESS_BYTES: usize = 4096;
/// An access starts with its offset, its region and its length.
const ACCESS_BYTES: usize = 16;

pub(super) struct Device {
    pub(super) card: AdapterId,
    /// A card that has outlived a warm reboot must miss the reset of a starting QEMU.
    boot: Boot,
    /// Whether doorbells were rung since the fabric was last polled for this device's sake.
    was_rung: bool,
}

/// The first dwords of a request's body.
fn dwords<const N: usize>(body: &[u8]) -> Result<[u32; N], Errno> {
    Ok(body.as_chunks().0.first_chunk().ok_or(Errno::INVAL)?.map(u32::from_le_bytes))
}

fn qword(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Appends a structure that starts with its own size.
fn put_sized(reply: &mut Vec<u8>, fields: &[u32]) {
    reply.extend((4 + size_of_val(fields) as u32).to_le_bytes());
    reply.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
}

fn bar(region: u32) -> Option<Bar> {
    Bar::from_index(region.try_into().ok()?)
}

fn is_doorbell(request: &Request<'_>) -> bool {
    request.command == REGION_WRITE
        && dwords(request.body).is_ok_and(|[_, _, region]| bar(region) == Some(Bar::Doorbells))
}

impl Device {
    pub(super) fn new(card: AdapterId, boot: Boot) -> Self {
        Self { card, boot, was_rung: false }
    }

    /// Carries out a request, and appends the body of its reply.
    pub(super) fn handle(
        &mut self,
        fabric: &mut Fabric,
        now: Instant,
        request: Request<'_>,
        reply: &mut Vec<u8>,
    ) -> Result<(), Errno> {
        // Doorbells may pile up, but their work starts before whatever else the guest does next.
        let is_doorbell = is_doorbell(&request);
        if std::mem::replace(&mut self.was_rung, is_doorbell) && !is_doorbell {
            fabric.poll(now);
        }
        let (card, Request { command, body, files }) = (fabric.adapter_mut(self.card), request);
        match command {
            VERSION => reply.extend(OFFER),
            GET_INFO => {
                let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
                put_sized(reply, &[flags, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS]);
            }
            GET_REGION_INFO => describe_region(body, reply)?,
            GET_IRQ_INFO => {
                let [_, _, index] = dwords(body)?;
                let count = if index == VFIO_PCI_MSIX_IRQ_INDEX { MSIX_VECTORS.into() } else { 0 };
                put_sized(reply, &[VFIO_IRQ_INFO_EVENTFD, index, count]);
            }
            SET_IRQS => route_interrupts(card.bus_mut(), body, files)?,
            DMA_MAP => map(card.bus_mut(), body, files)?,
            DMA_UNMAP => {
                let [_, flags, address_low, address_high, low, high] = dwords(body)?;
                match flags & VFIO_DMA_UNMAP_FLAG_ALL {
                    0 => card.bus_mut().unmap(qword(address_low, address_high), qword(low, high)),
                    _ => card.bus_mut().unmap(0, u64::MAX),
                }
                reply.extend(body);
            }
            REGION_READ => read(card, now, body, reply)?,
            REGION_WRITE => write(card, now, body, reply)?,
            RESET if self.boot == Boot::Warm => {}
            RESET => card.reset(),
            _ => return Err(Errno::NOTSUP),
        }
        Ok(())
    }
}

/// No region is offered for mapping: the card must see every access, and in order.
fn describe_region(body: &[u8], reply: &mut Vec<u8>) -> Result<(), Errno> {
    let [_, _, index] = dwords(body)?;
    let bytes = match index {
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_BYTES,
        VFIO_PCI_NUM_REGIONS.. => return Err(Errno::INVAL),
        _ => bar(index).map_or(0, |bar| bar.size_bytes()),
    };
    let flags =
        if bytes == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
    put_sized(reply, &[flags, index, 0, bytes as u32, (bytes >> 32) as u32, 0, 0]);
    Ok(())
}

fn read(
    card: &mut Card<GuestBus>,
    now: Instant,
    body: &[u8],
    reply: &mut Vec<u8>,
) -> Result<(), Errno> {
    let [low, high, region, bytes] = dwords(body)?;
    if bytes as usize > MAX_ACCESS_BYTES {
        return Err(Errno::INVAL);
    }
    reply.extend(&body[..ACCESS_BYTES]);
    let start = reply.len();
    reply.resize(start + bytes as usize, 0xff);
    let (offset, data) = (qword(low, high), &mut reply[start..]);
    match bar(region) {
        Some(bar) => card.read_bar(now, bar, offset, data),
        None if region == VFIO_PCI_CONFIG_REGION_INDEX => card.read_config(now, offset, data),
        None => {}
    }
    Ok(())
}

fn write(
    card: &mut Card<GuestBus>,
    now: Instant,
    body: &[u8],
    reply: &mut Vec<u8>,
) -> Result<(), Errno> {
    let [low, high, region, _] = dwords(body)?;
    let (offset, (access, data)) = (qword(low, high), body.split_at(ACCESS_BYTES));
    match bar(region) {
        Some(bar) => card.write_bar(now, bar, offset, data),
        None if region == VFIO_PCI_CONFIG_REGION_INDEX => card.write_config(now, offset, data),
        None => {}
    }
    reply.extend(access);
    Ok(())
}

fn map(bus: &mut GuestBus, body: &[u8], mut files: Vec<File>) -> Result<(), Errno> {
    let [_, flags, offset_low, offset_high, address_low, address_high, low, high] = dwords(body)?;
    // ROM comes without a descriptor, and no card has business there.
    let Some(file) = files.pop() else { return Ok(()) };
    let file = FileOffset::new(file, qword(offset_low, offset_high));
    let writable = flags & VFIO_DMA_MAP_FLAG_WRITE != 0;
    bus.map(qword(address_low, address_high), qword(low, high), file, writable)
        .map_err(|_| Errno::NOMEM)
}

fn route_interrupts(bus: &mut GuestBus, body: &[u8], eventfds: Vec<File>) -> Result<(), Errno> {
    let [_, flags, index, start, count] = dwords(body)?;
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
    vectors.for_each(|vector| bus.set_vector(vector, eventfds.next()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use bareib_connectx::Profile;
    use bareib_infiniband::Guid;
    use proptest::prelude::*;

    use super::*;

    fn ask(command: u16, body: &[u8]) -> Result<Vec<u8>, Errno> {
        let (mut fabric, mut reply) = (Fabric::with_switch_ports(1), Vec::new());
        let card = Card::new(GuestBus::default(), Profile::default(), Guid(16), 1);
        let mut device = Device::new(fabric.add(Instant::ZERO, card, &[]).unwrap(), Boot::Cold);
        let request = Request { command, body, files: Vec::new() };
        device.handle(&mut fabric, Instant::ZERO, request, &mut reply).map(|()| reply)
    }

    #[test]
    fn a_read_is_repeated_before_its_data_and_is_bounded() {
        let access = |bytes| [0, 0, 7, bytes].map(u32::to_le_bytes).concat();
        let identity = vec![0xb3, 0x15, 0x03, 0x10];
        assert_eq!(ask(REGION_READ, &access(4)), Ok([access(4), identity].concat()));
        assert_eq!(ask(REGION_READ, &access(4097)), Err(Errno::INVAL));
        assert_eq!(ask(11, &access(4)), Err(Errno::NOTSUP));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_request_is_answered_or_refused(
            command in 0..16_u16,
            body in prop::collection::vec(prop_oneof![0..10_u32, any::<u32>()], 0..9),
        ) {
            let body: Vec<_> = body.into_iter().flat_map(u32::to_le_bytes).collect();
            let reply = ask(command, &body).unwrap_or_default();
            prop_assert!(reply.len() <= ACCESS_BYTES + MAX_ACCESS_BYTES);
        }
    }
}
