//! Finding functions and their BARs, by any means of reaching configuration space.

use core::ops::Range;

use pci_types::{
    CommandRegister, ConfigRegionAccess, EndpointHeader, MAX_BARS, PciAddress, PciHeader,
    PciPciBridgeHeader,
};

const FUNCTIONS_PER_DEVICE: u32 = 8;

const FIRST_BAR_OFFSET: u16 = 0x10;
const BAR_KIND: u32 = 0b0111;
const BAR_MEMORY_32: u32 = 0b0000;
const BAR_MEMORY_64: u32 = 0b0100;
const BAR_FLAGS: u32 = 0b1111;

/// The functions on some buses of a segment.
///
/// Every bus number is tried, because following bridges from bus 0 would miss the root buses of a
/// server's other sockets.
pub struct Scan<C> {
    config: C,
    segment: u16,
    /// Each is a bus, a device and a function, in 8, 5 and 3 bits.
    places: Range<u32>,
}

impl<C> Scan<C> {
    /// Starts at the first of `buses`.
    pub fn new(config: C, segment: u16, buses: Range<u32>) -> Self {
        Self { config, segment, places: buses.start << 8..buses.end << 8 }
    }
}

impl<C: ConfigRegionAccess + Copy> Iterator for Scan<C> {
    type Item = PciAddress;

    #[inline(never)]
    fn next(&mut self) -> Option<PciAddress> {
        loop {
            let [slot, bus, ..] = self.places.next()?.to_le_bytes();
            let address = PciAddress::new(self.segment, bus, slot >> 3, slot & 7);
            let header = PciHeader::new(address);
            let exists = !matches!(header.id(self.config), (0 | u16::MAX, _));
            // A device with one function may answer at all eight numbers.
            if address.function() == 0 && !(exists && header.has_multiple_functions(self.config)) {
                self.places.start += FUNCTIONS_PER_DEVICE - 1;
            }
            if exists {
                return Some(address);
            }
        }
    }
}

/// The address and size of an assigned memory BAR, which is then made to answer.
pub fn claim_bar(
    config: impl ConfigRegionAccess + Copy,
    address: PciAddress,
    index: u8,
) -> Option<(usize, usize)> {
    let mut endpoint = EndpointHeader::from_header(PciHeader::new(address), config)?;
    if !is_assigned_memory_bar(config, address, index) {
        return None;
    }
    // Sizing moves the BAR for a moment, to where it could hide something else.
    endpoint.update_command(config, |command| command - CommandRegister::MEMORY_ENABLE);
    let bar = measure_bar(config, address, index);
    endpoint.update_command(config, |command| command | CommandRegister::MEMORY_ENABLE);
    open_bridges_to(config, address);
    bar
}

/// `pci_types` overflows at a BAR with no writable bit, and at a 64-bit one of 2 GiB.
fn measure_bar(
    config: impl ConfigRegionAccess,
    address: PciAddress,
    index: u8,
) -> Option<(usize, usize)> {
    let probe = |slot: u8| {
        let offset = FIRST_BAR_OFFSET + 4 * u16::from(slot);
        // SAFETY: the caller has found a BAR here and has stopped it from answering. It is restored.
        unsafe {
            let assigned = config.read(address, offset);
            config.write(address, offset, u32::MAX);
            let writable = config.read(address, offset);
            config.write(address, offset, assigned);
            [assigned, writable]
        }
    };
    let low = probe(index);
    let high = if low[0] & BAR_KIND == BAR_MEMORY_64 { probe(index + 1) } else { [0; 2] };
    let [start, writable] =
        [0, 1].map(|at| (high[at] as usize) << 32 | (low[at] & !BAR_FLAGS) as usize);
    Some((start, 1_usize.checked_shl(writable.trailing_zeros())?))
}

/// The upper half of a 64-bit BAR is no BAR, and neither is one of a reserved kind.
fn is_assigned_memory_bar(config: impl ConfigRegionAccess, address: PciAddress, index: u8) -> bool {
    let word = |slot: u8| {
        // SAFETY: an endpoint's header has this many BARs, and reading one has no effect.
        let read = || unsafe { config.read(address, FIRST_BAR_OFFSET + 4 * u16::from(slot)) };
        (usize::from(slot) < MAX_BARS).then(read)
    };
    let mut slot = 0;
    while let Some(low) = word(slot) {
        match (low & BAR_KIND, slot == index) {
            (BAR_MEMORY_32, true) => return low & !BAR_FLAGS != 0,
            (BAR_MEMORY_64, true) => {
                return word(slot + 1).is_some_and(|high| high | low & !BAR_FLAGS != 0);
            }
            (BAR_MEMORY_64, false) => slot += 2,
            _ => slot += 1,
        }
    }
    false
}

/// Firmware need not let a bridge pass on DMA, or interrupts, from a device that it did not use.
fn open_bridges_to(config: impl ConfigRegionAccess + Copy, address: PciAddress) {
    let bus = address.bus();
    let headers = Scan::new(config, address.segment(), 0..bus.into()).map(PciHeader::new);
    for mut bridge in headers.filter_map(|header| PciPciBridgeHeader::from_header(header, config)) {
        let behind = bridge.secondary_bus_number(config)..=bridge.subordinate_bus_number(config);
        if behind.contains(&bus) {
            let forwarding = CommandRegister::MEMORY_ENABLE | CommandRegister::BUS_MASTER_ENABLE;
            bridge.update_command(config, |command| command | forwarding);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    use super::*;

    const COMMAND: usize = 1;
    const BAR_BYTES: u32 = 1 << 20;
    const ENDPOINT: u32 = 0x00;
    const BRIDGE: u32 = 0x01;
    const MULTI_FUNCTION: u32 = 0x80;

    /// Configuration headers, in which every BAR is [`BAR_BYTES`] long.
    #[derive(Default)]
    struct Buses(RefCell<BTreeMap<PciAddress, [u32; 16]>>);

    impl Buses {
        /// `words` follow the common header: an endpoint's BARs, or a bridge's two and its buses.
        fn add(
            &self,
            (bus, device, function): (u8, u8, u8),
            kind: u32,
            words: &[u32],
        ) -> PciAddress {
            let mut header = [0; 16];
            header[..4].copy_from_slice(&[0x1003_15b3, 0, 0, kind << 16]);
            header[4..][..words.len()].copy_from_slice(words);
            let address = PciAddress::new(0, bus, device, function);
            self.0.borrow_mut().insert(address, header);
            address
        }

        fn command(&self, address: PciAddress) -> u32 {
            self.0.borrow()[&address][COMMAND]
        }
    }

    impl ConfigRegionAccess for Buses {
        unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
            self.0.borrow().get(&address).map_or(u32::MAX, |header| header[offset as usize / 4])
        }

        unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
            let mut headers = self.0.borrow_mut();
            let (header, index) = (headers.get_mut(&address).unwrap(), offset as usize / 4);
            assert!(index == COMMAND || header[COMMAND] & 2 == 0, "a BAR moved while it answered");
            let is_whole = index == COMMAND || header[index - 1] & BAR_KIND == BAR_MEMORY_64;
            let writable = if is_whole { u32::MAX } else { !(BAR_BYTES - 1) };
            header[index] = header[index] & !writable | value & writable;
        }
    }

    #[test]
    fn the_scan_finds_further_functions_and_root_buses_but_no_echoes() {
        let buses = Buses::default();
        let expected = [
            buses.add((0, 0, 0), ENDPOINT, &[]),
            buses.add((0, 31, 0), MULTI_FUNCTION, &[]),
            buses.add((0, 31, 7), ENDPOINT, &[]),
            buses.add((255, 3, 0), ENDPOINT, &[]),
        ];
        buses.add((0, 0, 1), ENDPOINT, &[]);
        assert_eq!(Scan::new(&buses, 0, 0..256).collect::<Vec<_>>(), expected);
        assert_eq!(Scan::new(&buses, 1, 0..256).count(), 0);
    }

    #[test]
    fn only_assigned_memory_bars_are_claimed() {
        let buses = Buses::default();
        let (high, io, reserved, unassigned) = (0x3800, 0xc001, 0xe000_0002, 0);
        let bars = [0xc, high, io, reserved, unassigned, 0xfe00_0000];
        let card = buses.add((0, 1, 0), ENDPOINT, &bars);
        let claimed: Vec<_> =
            (0..=255).filter_map(|index| claim_bar(&buses, card, index)).collect();
        assert_eq!(claimed, [(0x3800 << 32, 1 << 20), (0xfe00_0000, 1 << 20)]);
        assert_eq!(buses.0.borrow()[&card][4..10], bars);
        assert_eq!(buses.command(card), 2);
    }

    #[test]
    fn claiming_a_bar_opens_the_bridges_above_it_and_no_others() {
        let buses = Buses::default();
        let bridges = [
            buses.add((0, 1, 0), BRIDGE, &[0, 0, 0x02_01_00]),
            buses.add((1, 0, 0), BRIDGE, &[0, 0, 0x02_02_01]),
            buses.add((0, 2, 0), BRIDGE, &[0, 0, 0x03_03_00]),
        ];
        let card = buses.add((2, 0, 0), ENDPOINT, &[0xfe00_0000]);
        claim_bar(&buses, card, 0).unwrap();
        assert_eq!(bridges.map(|bridge| buses.command(bridge)), [6, 6, 0]);
    }
}
