//! The PVH boot protocol's start information.

use pvh::start_info::{MemmapTableEntry, MemmapType, ModlistEntry, START_MAGIC_VALUE, StartInfo};

use crate::machine::{BootError, Loader, MAX_COMMAND_LINE_BYTES, Machine};

/// Describes the machine from the start information at `address`.
///
/// `memory` gives the bytes at a physical address, if that many can be read there.
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub, reason = "only a fuzzer needs it"))]
pub fn describe(
    address: u64,
    memory: impl Fn(u64, u64) -> Option<&'static [u8]>,
) -> Result<Machine, BootError> {
    let fetch = |what, address, bytes| match bytes {
        0 => Ok(&[][..]),
        _ => memory(address, bytes).ok_or(BootError::OutOfReach(what)),
    };
    let table = |what, address, count: u32, entry_bytes: usize| {
        Ok(fetch(what, address, u64::from(count) * entry_bytes as u64)?.chunks_exact(entry_bytes))
    };

    let info = fetch("its start information", address, size_of::<StartInfo>() as u64)?;
    let info = StartInfo::read(info);
    if info.magic != START_MAGIC_VALUE {
        return Err(BootError::WrongMagic);
    }
    // The memory map's fields came with version 1.
    if info.version < 1 || info.memmap_entries == 0 {
        return Err(BootError::NoMemoryMap);
    }

    let mut machine = Machine::new(Loader::Pvh);
    let entry_bytes = size_of::<MemmapTableEntry>();
    for entry in table("the memory map", info.memmap_paddr, info.memmap_entries, entry_bytes)? {
        let entry = MemmapTableEntry::read(entry);
        machine.add_region(entry.addr, entry.size, entry.ty() == MemmapType::Ram)?;
    }

    let entry_bytes = size_of::<ModlistEntry>();
    for entry in table("the module list", info.modlist_paddr, info.nr_modules, entry_bytes)? {
        let entry = ModlistEntry::read(entry);
        machine.add_module(fetch("a boot module", entry.paddr, entry.size)?)?;
    }

    machine.command_line = match info.cmdline_paddr {
        0 => &[],
        address => until_nul(|bytes| fetch("the command line", address, bytes as u64))?,
    };
    machine.rsdp_address = (info.rsdp_paddr != 0).then_some(info.rsdp_paddr);
    Ok(machine)
}

/// Finds the end of a C string without looking past it. `prefix` gives its first so many bytes.
fn until_nul(
    prefix: impl Fn(usize) -> Result<&'static [u8], BootError>,
) -> Result<&'static [u8], BootError> {
    for length in 0..=MAX_COMMAND_LINE_BYTES {
        if let [text @ .., 0] = prefix(length + 1)? {
            return Ok(text);
        }
    }
    Err(BootError::CommandLineTooLong)
}

/// A structure of the protocol. A 32-bit loader need not align one as 64-bit code would.
///
/// # Safety
///
/// Every bit pattern must be a value of the type.
unsafe trait Record: Sized {
    fn read(bytes: &[u8]) -> Self {
        assert_eq!(bytes.len(), size_of::<Self>());
        // SAFETY: the length was just checked, and any bytes will do.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }
}

// SAFETY: it holds only integers, one of them wrapped as flags.
unsafe impl Record for StartInfo {}
// SAFETY: it holds only integers.
unsafe impl Record for MemmapTableEntry {}
// SAFETY: it holds only integers.
unsafe impl Record for ModlistEntry {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::Region;

    const INFO: usize = 0x04;
    const MAP: usize = 0x44;
    const MODULES: usize = 0x84;
    const MODULE: usize = 0xb0;
    const COMMAND_LINE: usize = 0xc0;

    fn put(memory: &mut [u8], address: usize, words: &[u64]) {
        for (slot, word) in memory[address..].chunks_exact_mut(8).zip(words) {
            slot.copy_from_slice(&word.to_le_bytes());
        }
    }

    /// Memory as a loader leaves it, with every table off its natural alignment.
    fn loaded() -> Vec<u8> {
        let mut memory = vec![0; 0x100];
        let [map, modules, module, line] = [MAP, MODULES, MODULE, COMMAND_LINE].map(|at| at as u64);
        put(&mut memory, INFO, &[0x1_336e_c578, 1 << 32, modules, line, 0xf_5a00, map, 2]);
        put(&mut memory, MAP, &[0, 0x800_0000, 1, 0xfffc_0000, 0x4_0000, 2]);
        put(&mut memory, MODULES, &[module, 6]);
        memory[MODULE..][..6].copy_from_slice(b"name=a");
        memory[COMMAND_LINE..][..6].copy_from_slice(b"port=2");
        memory
    }

    fn parse(memory: Vec<u8>) -> Result<Machine, BootError> {
        let memory: &[u8] = memory.leak();
        describe(INFO as u64, |address, bytes| {
            memory.get(address as usize..)?.get(..bytes as usize)
        })
    }

    #[test]
    fn every_part_is_read() {
        let machine = parse(loaded()).unwrap();
        assert_eq!(machine.command_line(), b"port=2");
        assert_eq!(machine.modules(), [b"name=a"]);
        assert_eq!(machine.rsdp_address(), Some(0xf_5a00));
        let ram = Region { addresses: 0..0x800_0000, is_ram: true };
        let firmware = Region { addresses: 0xfffc_0000..1 << 32, is_ram: false };
        assert_eq!(machine.memory_map, [ram, firmware]);
    }

    #[test]
    fn each_fault_is_named() {
        for (address, word, error) in [
            (INFO, 0x1_2bad_b002, BootError::WrongMagic),
            (INFO, 0x336e_c578, BootError::NoMemoryMap),
            (INFO + 8, 9 << 32, BootError::TooManyModules),
            (INFO + 24, 0x1000, BootError::CommandLineTooLong),
            (INFO + 40, 1 << 32, BootError::OutOfReach("the memory map")),
            (INFO + 48, 513, BootError::TooManyRegions),
            (MODULES + 8, u64::MAX, BootError::OutOfReach("a boot module")),
        ] {
            let mut memory = loaded();
            memory[MODULE..].fill(0);
            memory.resize(0x1000, 0);
            memory.resize(0x2_0000, b'x');
            put(&mut memory, address, &[word]);
            assert_eq!(parse(memory).unwrap_err(), error);
        }
    }

    #[test]
    fn damaged_start_information_gives_an_error_or_a_usable_machine() {
        crate::machine::tests::survives_damage(&loaded(), parse);
    }
}
