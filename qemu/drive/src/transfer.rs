//! Moving a command's data through its PRP entries.

use bareib_connectx::Bus;
use bareib_platform::BusAddress;

use crate::queue::Command;
use crate::{PAGE_BYTES, Violation};

const PAGE: u64 = PAGE_BYTES as u64;

pub(crate) fn read(bus: &mut impl Bus, address: u64, into: &mut [u8]) -> Result<(), Violation> {
    bus.read(BusAddress(address), into).map_err(|_| Violation::NoMemory(address))
}

pub(crate) fn write(bus: &mut impl Bus, address: u64, bytes: &[u8]) -> Result<(), Violation> {
    bus.write(BusAddress(address), bytes).map_err(|_| Violation::NoMemory(address))
}

pub(crate) fn fetch(
    bus: &mut impl Bus,
    command: &Command,
    bytes: usize,
) -> Result<Vec<u8>, Violation> {
    let (mut data, mut done) = (vec![0; bytes], 0);
    for (address, length) in pieces(bus, command, bytes)? {
        read(bus, address, &mut data[done..done + length])?;
        done += length;
    }
    Ok(data)
}

pub(crate) fn deliver(bus: &mut impl Bus, command: &Command, data: &[u8]) -> Result<(), Violation> {
    let mut done = 0;
    for (address, length) in pieces(bus, command, data.len())? {
        write(bus, address, &data[done..done + length])?;
        done += length;
    }
    Ok(())
}

/// The address and length of each page's share.
fn pieces(
    bus: &mut impl Bus,
    command: &Command,
    bytes: usize,
) -> Result<Vec<(u64, usize)>, Violation> {
    let (first, second) = (aligned(command.pair(6), 4)?, command.pair(8));
    let first_bytes = bytes.min((PAGE - first % PAGE) as usize);
    let (mut pieces, mut left) = (vec![(first, first_bytes)], bytes - first_bytes);
    match left {
        0 => command.require(second == 0, "PRP2")?,
        1..=PAGE_BYTES => pieces.push((aligned(second, PAGE)?, left)),
        _ => {
            let mut entry_at = aligned(second, 8)?;
            while left > 0 {
                let mut entry = [0; 8];
                read(bus, entry_at, &mut entry)?;
                let address = aligned(u64::from_le_bytes(entry), PAGE)?;
                entry_at = entry_at.wrapping_add(8);
                // The last entry of a page leads to the rest of the list, if there is more than it.
                if entry_at.is_multiple_of(PAGE) && left > PAGE_BYTES {
                    entry_at = address;
                } else {
                    pieces.push((address, left.min(PAGE_BYTES)));
                    left = left.saturating_sub(PAGE_BYTES);
                }
            }
        }
    }
    Ok(pieces)
}

pub(crate) fn aligned(address: u64, bytes: u64) -> Result<u64, Violation> {
    if address.is_multiple_of(bytes) { Ok(address) } else { Err(Violation::PageAlignment(address)) }
}
