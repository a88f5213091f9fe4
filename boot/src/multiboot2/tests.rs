//! Tags are given by their numbers in the specification, apart from the parser's constants.

use super::*;
use crate::machine::Region;

const INFORMATION: usize = 0x10;
const MIB: u64 = 1 << 20;

type Tag = (u32, Vec<u8>);

fn tag(kind: u32, words: &[u32]) -> Tag {
    (kind, words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

/// 128 MiB of RAM, and ACPI tables above 4 GiB.
fn map() -> Tag {
    tag(6, &[24, 0, 0, 0, 0x800_0000, 0, 1, 0, 0, 1, 0x1000, 0, 3, 0])
}

fn framebuffer(pitch: u32, width: u32, bits: u32, kind: u32) -> Tag {
    tag(8, &[0xb_8000, 0, pitch, width, 25, kind << 8 | bits])
}

fn bios_tags() -> Vec<Tag> {
    let (line, name) = ((1, b"port=2\0".to_vec()), (2, b"GRUB\0".to_vec()));
    let modules = [tag(3, &[2, 8, 0]), tag(3, &[0, 0, 0])];
    [vec![tag(14, &[0; 5]), line, name, map(), framebuffer(160, 80, 16, 2)], modules.to_vec()]
        .concat()
}

/// Memory as a loader leaves it, with a module in front of the information.
fn loaded(tags: &[Tag]) -> Vec<u8> {
    let mut memory = b"..name=a".to_vec();
    memory.resize(INFORMATION + 8, 0);
    for (kind, body) in tags.iter().chain([&tag(0, &[])]) {
        memory.extend([kind.to_le_bytes(), (body.len() as u32 + 8).to_le_bytes()].concat());
        memory.extend(body);
        memory.resize(memory.len().next_multiple_of(8), 0xff);
    }
    let total = (memory.len() - INFORMATION) as u32;
    memory[INFORMATION..][..4].copy_from_slice(&total.to_le_bytes());
    memory
}

fn parse(memory: Vec<u8>) -> Result<Machine, BootError> {
    let memory: &[u8] = memory.leak();
    let read = |address, bytes| memory.get(address as usize..)?.get(..bytes as usize);
    describe(0x36d7_6289, INFORMATION as u64, read)
}

#[test]
fn every_part_is_read() {
    let machine = parse(loaded(&bios_tags())).unwrap();
    assert_eq!(machine.loader(), Loader::Multiboot2Bios);
    assert_eq!(machine.command_line(), b"port=2");
    assert_eq!(machine.modules(), [&b"name=a"[..], b""]);
    assert_eq!(machine.rsdp_address(), Some(INFORMATION as u64 + 16));
    assert_eq!(machine.screen(), Some(Screen::Text { address: 0xb_8000, columns: 80, rows: 25 }));
    let ram = Region { addresses: 0..128 * MIB, is_ram: true };
    let tables = Region { addresses: 1 << 32..0x1_0000_1000, is_ram: false };
    assert_eq!(machine.memory_map, [ram, tables]);
}

#[test]
fn the_newer_root_pointer_wins_and_is_boot_data() {
    let (old, new) = (tag(14, &[0; 5]), tag(15, &[0; 9]));
    for (tags, offset) in [([old.clone(), new.clone(), map()], 48), ([new, old, map()], 16)] {
        let machine = parse(loaded(&tags)).unwrap();
        assert_eq!(machine.rsdp_address(), Some(INFORMATION as u64 + offset));
        let start = machine.information.as_ptr().addr() as u64 + offset;
        assert!(machine.boot_data().any(|data| data.start <= start && start + 36 <= data.end));
    }
}

#[test]
fn the_efi_map_serves_where_it_is_the_only_one() {
    let entry = |kind, attributes| [kind, 0, kind << 20, 0, 0, 0, 256, 0, 0xf, attributes, 0, 0];
    let entries = (0..15).map(|kind| entry(kind, 0)).chain([entry(7, 1 << 31)]);
    let efi_map = tag(17, &[48, 1].into_iter().chain(entries.flatten()).collect::<Vec<_>>());

    let machine = parse(loaded(std::slice::from_ref(&efi_map))).unwrap();
    assert_eq!(machine.loader(), Loader::Multiboot2Uefi);
    let ram = machine.memory_map.iter().filter(|region| region.is_ram);
    let expected = [1, 2, 3, 4, 7].map(|mib| mib * MIB..(mib + 1) * MIB);
    assert_eq!(ram.map(|region| region.addresses.clone()).collect::<Vec<_>>(), expected);
    assert_eq!(parse(loaded(&[efi_map, map()])).unwrap().memory_map.len(), 2);
}

#[test]
fn only_a_screen_that_adds_up_is_offered() {
    let screen = |tag| parse(loaded(&[map(), tag])).unwrap().screen();
    let (address, pitch_bytes) = (0xb_8000, 2048);
    assert_eq!(
        screen(framebuffer(2048, 1000, 15, 1)),
        Some(Screen::Framebuffer { address, pitch_bytes, width: 1000, height: 25, pixel_bytes: 2 })
    );
    for useless in [
        framebuffer(2048, 1000, 32, 1),
        framebuffer(2048, 0, 32, 1),
        framebuffer(2048, 1000, 8, 0),
        framebuffer(200, 80, 16, 2),
        tag(8, &[!0, !0, 160, 80, 25, 0x210]),
        tag(8, &[0, 0, 160, 80, 25, 0x210]),
        tag(8, &[0xb_8000]),
    ] {
        assert_eq!(screen(useless), None);
    }
}

#[test]
fn each_fault_is_named() {
    let long_line = [vec![b'x'; MAX_COMMAND_LINE_BYTES + 1], vec![0]].concat();
    for (tags, error) in [
        (vec![], BootError::NoMemoryMap),
        (vec![tag(6, &[24, 0])], BootError::NoMemoryMap),
        (vec![tag(6, &[0, 0, 0])], BootError::Malformed),
        (vec![tag(6, &[8, 0, 0, 0])], BootError::Malformed),
        (vec![tag(6, &[24; 2 + 6 * 513])], BootError::TooManyRegions),
        (vec![tag(3, &[0, 0, 0]); 9], BootError::TooManyModules),
        (vec![tag(3, &[8, 2, 0])], BootError::Malformed),
        (vec![tag(3, &[2, !0, 0])], BootError::OutOfReach("a boot module")),
        (vec![(1, b"no end".to_vec())], BootError::Malformed),
        (vec![(1, long_line)], BootError::CommandLineTooLong),
        (vec![tag(15, &[0; 5])], BootError::Malformed),
        (vec![map(), tag(18, &[])], BootError::Malformed),
    ] {
        assert_eq!(parse(loaded(&tags)).unwrap_err(), error, "{:?}", tags.first());
    }
    assert_eq!(describe(0x2bad_b002, 8, |_, _| None).unwrap_err(), BootError::WrongMagic);
}

#[test]
fn damaged_information_gives_an_error_or_a_usable_machine() {
    crate::machine::tests::survives_damage(&loaded(&bios_tags()), parse);
}
