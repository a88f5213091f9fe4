//! The boot information of Multiboot2 (section 3.6 of its specification, version 2.0).
//!
//! The `multiboot2` crate asserts on malformed tags, where this gives an error.

use crate::Screen;
use crate::machine::{BootError, Loader, MAX_COMMAND_LINE_BYTES, Machine};

const MAGIC: u32 = 0x36d7_6289;

/// The information and each of its tags start with two words, and tags are aligned to as much.
const HEADER_BYTES: usize = 8;

const END: u32 = 0;
const COMMAND_LINE: u32 = 1;
const MODULE: u32 = 3;
const MEMORY_MAP: u32 = 6;
const FRAMEBUFFER: u32 = 8;
const EFI_32_SYSTEM_TABLE: u32 = 11;
const EFI_64_SYSTEM_TABLE: u32 = 12;
const ACPI_1_RSDP: u32 = 14;
const ACPI_2_RSDP: u32 = 15;
const EFI_MEMORY_MAP: u32 = 17;
const EFI_BOOT_SERVICES_RUNNING: u32 = 18;

/// Describes the machine from what the loader left in EAX and EBX.
///
/// `memory` gives the bytes at a physical address, if that many can be read there.
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub, reason = "only a fuzzer needs it"))]
pub fn describe(
    magic: u32,
    address: u64,
    memory: impl Fn(u64, u64) -> Option<&'static [u8]>,
) -> Result<Machine, BootError> {
    if magic != MAGIC {
        return Err(BootError::WrongMagic);
    }
    let fetch = |bytes| memory(address, bytes).ok_or(BootError::OutOfReach("its information"));
    let information = fetch(word(fetch(4)?, 0)?.into())?;

    let mut machine = Machine::new(Loader::Multiboot2Bios);
    machine.information = information;
    let (mut map, mut efi_map, mut old_rsdp) = (None, None, None);
    let mut offset = HEADER_BYTES;
    loop {
        let (kind, size) = (word(information, offset)?, word(information, offset + 4)? as usize);
        let start = offset + HEADER_BYTES;
        let body = information.get(start..offset + size).ok_or(BootError::Malformed)?;
        let rsdp = |bytes| match body.len() >= bytes {
            true => Ok(Some(address + start as u64)),
            false => Err(BootError::Malformed),
        };
        match kind {
            END => break,
            COMMAND_LINE => machine.command_line = until_nul(body)?,
            MODULE => {
                let (first, past) = (word(body, 0)?, word(body, 4)?);
                let contents = match past.checked_sub(first).ok_or(BootError::Malformed)? {
                    0 => Some(&[][..]),
                    bytes => memory(first.into(), bytes.into()),
                };
                machine.add_module(contents.ok_or(BootError::OutOfReach("a boot module"))?)?;
            }
            MEMORY_MAP => map = Some(body),
            EFI_MEMORY_MAP => (efi_map, machine.loader) = (Some(body), Loader::Multiboot2Uefi),
            EFI_32_SYSTEM_TABLE | EFI_64_SYSTEM_TABLE => machine.loader = Loader::Multiboot2Uefi,
            // The header does not ask for this, and the firmware would still own the machine.
            EFI_BOOT_SERVICES_RUNNING => return Err(BootError::Malformed),
            // A server can do without its screen.
            FRAMEBUFFER => machine.screen = screen(body),
            ACPI_1_RSDP => old_rsdp = rsdp(20)?,
            ACPI_2_RSDP => machine.rsdp_address = rsdp(36)?,
            _ => {}
        }
        offset += size.next_multiple_of(HEADER_BYTES);
    }
    machine.rsdp_address = machine.rsdp_address.or(old_rsdp);

    let is_efi = map.is_none();
    let map = map.or(efi_map).ok_or(BootError::NoMemoryMap)?;
    // Both maps start with the size of an entry, which later versions may make larger.
    let entry_bytes = word(map, 0)? as usize;
    let entries = map.get(HEADER_BYTES..).filter(|_| entry_bytes > 0);
    for entry in entries.ok_or(BootError::Malformed)?.chunks_exact(entry_bytes) {
        let (start, bytes, is_ram) = if is_efi { efi_region(entry)? } else { region(entry)? };
        machine.add_region(start, bytes, is_ram)?;
    }
    if machine.memory_map.is_empty() { Err(BootError::NoMemoryMap) } else { Ok(machine) }
}

fn region(entry: &[u8]) -> Result<(u64, u64, bool), BootError> {
    const AVAILABLE: u32 = 1;
    Ok((quad(entry, 0)?, quad(entry, 8)?, word(entry, 16)? == AVAILABLE))
}

/// An `EFI_MEMORY_DESCRIPTOR`, as it stands once the boot services have ended.
fn efi_region(entry: &[u8]) -> Result<(u64, u64, bool), BootError> {
    const LOADER_CODE: u32 = 1;
    const BOOT_SERVICES_DATA: u32 = 4;
    const CONVENTIONAL: u32 = 7;
    const RUNTIME: u64 = 1 << 63;
    const PAGE_BYTES: u64 = 4096;

    let is_free = matches!(word(entry, 0)?, LOADER_CODE..=BOOT_SERVICES_DATA | CONVENTIONAL);
    let is_ram = is_free && quad(entry, 32)? & RUNTIME == 0;
    Ok((quad(entry, 8)?, quad(entry, 24)?.saturating_mul(PAGE_BYTES), is_ram))
}

/// The screen, if it is of a known kind and keeps all that [`Screen`] promises.
fn screen(tag: &[u8]) -> Option<Screen> {
    const DIRECT_COLOUR: u8 = 1;
    const TEXT: u8 = 2;

    let size = |at| u16::try_from(word(tag, at).ok()?).ok().filter(|size| *size > 0);
    let (address, pitch_bytes) = (quad(tag, 0).ok()?, word(tag, 8).ok()?);
    let (width, height, [bits, kind]) = (size(12)?, size(16)?, field(tag, 20).ok()?);
    let pixel_bytes = bits.div_ceil(8);
    let row_bytes = u32::from(width) * u32::from(pixel_bytes);
    address.checked_add(u64::from(pitch_bytes) * u64::from(height)).filter(|_| address > 0)?;
    match (kind, pixel_bytes) {
        (TEXT, 2) if pitch_bytes == row_bytes => {
            Some(Screen::Text { address, columns: width, rows: height })
        }
        (DIRECT_COLOUR, 2..=4) if pitch_bytes >= row_bytes => {
            Some(Screen::Framebuffer { address, pitch_bytes, width, height, pixel_bytes })
        }
        _ => None,
    }
}

fn until_nul(bytes: &[u8]) -> Result<&[u8], BootError> {
    match bytes.iter().position(|byte| *byte == 0) {
        Some(length @ ..=MAX_COMMAND_LINE_BYTES) => Ok(&bytes[..length]),
        Some(_) => Err(BootError::CommandLineTooLong),
        None => Err(BootError::Malformed),
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], BootError> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(BootError::Malformed)
}

fn word(bytes: &[u8], at: usize) -> Result<u32, BootError> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn quad(bytes: &[u8], at: usize) -> Result<u64, BootError> {
    field(bytes, at).map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests;
