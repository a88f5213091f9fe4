use std::cell::Cell;

use super::*;
use crate::register::{Register, Space};

const RSDP: usize = 0x10;
const RSDT: usize = 0x40;
const XSDT: usize = 0x80;
const FADT: usize = 0x100;
const DSDT: usize = 0x240;
const SSDT: usize = 0x280;
const MADT: usize = 0x2c0;
const SPCR: usize = 0x340;

thread_local!(static MEMORY: Cell<&'static [u8]> = const { Cell::new(&[]) });

/// A machine's first KiB.
struct Image(Vec<u8>);

impl Image {
    fn put(&mut self, at: usize, bytes: &[u8]) -> &mut Self {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn table(&mut self, at: usize, signature: &[u8], bytes: u32) -> &mut Self {
        self.put(at, signature).put(at + 4, &bytes.to_le_bytes())
    }

    /// The RSDT lists only the FADT. `_S5` is in the SSDT, and the DSDT has only a use of it.
    fn server() -> Self {
        let mut image = Self(vec![0; 0x400]);
        let listed = [FADT, MADT, SSDT, SPCR].map(usize::to_le_bytes);
        image.put(RSDP, b"RSD PTR ").put(RSDP + 15, &[2, RSDT as u8]).put(RSDP + 24, &[XSDT as u8]);
        image.0[RSDP + 8] =
            image.0[RSDP..][..20].iter().fold(0, |sum, &it| u8::wrapping_sub(sum, it));
        image.table(RSDT, b"RSDT", 40).put(RSDT + 36, &listed[0][..4]);
        image.table(XSDT, b"XSDT", 68).put(XSDT + 36, listed.as_flattened());
        image.table(FADT, b"FACP", 276).put(FADT + 40, &DSDT.to_le_bytes()[..4]);
        image
            .put(FADT + 48, &[0xb2, 0, 0, 0, 0xa0])
            .put(FADT + 64, &[4, 4])
            .put(FADT + 76, &[8, 4]);
        image
            .put(FADT + 113, &[4])
            .put(FADT + 116, &[1, 8, 0, 0, 0xf9, 0x0c])
            .put(FADT + 128, &[6]);
        image.put(FADT + 208, &[0, 24, 0, 1, 8, 0, 0xd8, 0xfe]);
        image.put(FADT + 244, &[1, 8, 0, 1, 0x10, 5]);
        image.table(DSDT, b"DSDT", 50).put(DSDT + 36, b"\x70_S5_\x12\x04\x02\x01\x01");
        image.table(SSDT, b"SSDT", 52).put(SSDT + 36, b"\x08\\_S5_\x12\x07\x04\x0a\x07\x01\0\0");
        image.table(MADT, b"APIC", 78).put(MADT + 44, &[1, 12, 0, 0, 0, 0x10, 0xc0, 0xfe, 24]);
        image.put(MADT + 56, &[1, 12, 1, 0, 0, 0, 0xc0, 0xfe]);
        image.put(MADT + 68, &[2, 10, 0, 4, 26, 0, 0, 0, 0x0f]);
        image.table(SPCR, b"SPCR", 80).put(SPCR + 40, &[1, 8, 0, 1, 0xe8, 3]);
        image.put(SPCR + 52, &[3, 5, 5, 0, 0, 0, 6]);
        image
    }

    fn read(&self) -> Firmware {
        MEMORY.set(self.0.clone().leak());
        Firmware::within(Some(RSDP as u64), |address, bytes| {
            MEMORY.get().get(usize::try_from(address).ok()?..)?.get(..bytes)
        })
    }
}

fn port(number: u64, bytes: u8) -> Option<Register> {
    Register::new(Space::Port, number, bytes)
}

#[test]
fn the_wide_root_is_preferred_and_a_bad_pointer_gives_no_tables() {
    let tables = |image: &Image| [b"FACP", b"APIC"].map(|it| image.read().table(it).0.len());
    assert_eq!(tables(&Image::server()), [276, 78]);
    assert_eq!(tables(Image::server().put(XSDT, b"?")), [276, 0]);
    assert_eq!(tables(Image::server().put(RSDP + 9, b"?")), [0, 0]);
}

#[test]
fn fixed_registers_come_from_the_wide_fields_or_else_the_old_ones() {
    let fadt = Image::server().read().fadt();
    assert_eq!(fadt.pm_timer(), Register::new(Space::Memory, 0xfed8_0008, 4));
    assert_eq!(fadt.pm1_control(), [port(0x404, 2), None]);
    assert_eq!(fadt.reset(), port(0xcf9, 1).zip(Some(6)));
    assert_eq!(
        (fadt.enable_command(), fadt.sleep_control()),
        (port(0xb2, 1).zip(Some(0xa0)), None)
    );

    let first_revision = Image::server().table(FADT, b"FACP", 116).read().fadt();
    assert_eq!((first_revision.pm_timer(), first_revision.reset()), (port(0x408, 4), None));

    let reduced = Image::server().put(FADT + 114, &[0x10]).read().fadt();
    assert_eq!((reduced.pm_timer(), reduced.sleep_control()), (None, port(0x510, 1)));

    let in_config = Image::server().put(FADT + 116, &[2, 8, 0, 0, 0x44, 0, 3, 0, 31]).read().fadt();
    assert_eq!(in_config.reset().unzip().0, Register::new(Space::Config, 0xfb44, 1));
}

#[test]
fn the_power_button_is_fixed_unless_the_flags_or_a_missing_block_deny_it() {
    let server = || {
        let mut image = Image::server();
        image.put(FADT + 56, &[0, 4]);
        image
    };
    assert!(server().read().fadt().has_fixed_power_button());
    for (block_bytes, enable) in [(0, 0x402), (4, 0x402), (8, 0x404)] {
        let fadt = server().put(FADT + 88, &[block_bytes]).read().fadt();
        assert_eq!(fadt.pm1_enable(), [port(enable, 2), None]);
    }
    for (offset, byte) in [(112, 0x10), (114, 0x10), (57, 0)] {
        assert!(!server().put(FADT + offset, &[byte]).read().fadt().has_fixed_power_button());
    }
}

#[test]
fn only_a_declaration_of_s5_with_constants_counts() {
    assert_eq!(Image::server().read().soft_off_types(), Some([7, 1]));
    for (package, types) in [
        (&b"\x12\x04\x02\0\0"[..], Some([0, 0])),
        (b"\x12\x4b\0\x02\x0b\x05\0\x0c\x06\0\0\0", Some([5, 6])),
        (b"\x12\x05\x01\x0b\x05\x06", Some([5, 6])),
        (b"\x12\x07\x02SS5_\0", None),
        (b"\x12\x05\x02\x0a\x08\0", None),
        (b"\x12\x03\x02\0\0", None),
    ] {
        assert_eq!(aml::soft_off_types(&[b"\x08_S5_", package].concat()), types, "{package:x?}");
    }
}

#[test]
fn an_override_moves_an_interrupt_to_the_io_apic_that_serves_it() {
    let route = |io_apic_address, pin, is_moved| IsaRoute {
        io_apic_address,
        pin,
        active_low: is_moved,
        level_triggered: is_moved,
    };
    let madt = Image::server().read().madt();
    assert_eq!(madt.isa_route(3), route(0xfec0_0000, 3, false));
    assert_eq!(madt.isa_route(4), route(0xfec0_1000, 2, true));
    assert_eq!(Madt(Fields::default()).isa_route(4), route(0xfec0_0000, 4, false));
}

#[test]
fn only_a_16550_at_a_port_is_taken_from_the_spcr() {
    let changed = |offset, bytes| Image::server().put(SPCR + offset, bytes).read().serial_port();
    let port = SerialPort { base: 0x3e8, irq: Some(5), baud: Some(57_600) };
    assert_eq!(changed(58, &[0]), Some(SerialPort { baud: None, ..port }));
    assert_eq!(changed(0, &[]), Some(port));
    assert_eq!(changed(52, &[2, 0, 40]), Some(SerialPort { irq: None, ..port }));
    assert_eq!([changed(36, &[3]), changed(40, &[0]), changed(44, &[0, 0])], [None; 3]);
}

#[test]
fn damaged_tables_are_read_to_an_end() {
    let (mut random, mut found) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..10_000 {
        let mut image = Image::server();
        for _ in 0..random.usize(..60) {
            image.0[random.usize(RSDT..0x400)] = random.u8(..) >> random.u8(..8);
        }
        let firmware = image.read();
        let fadt = firmware.fadt();
        let _ = (fadt.pm_timer(), fadt.reset(), fadt.pm1_enable(), fadt.pm1_control());
        let _ = (fadt.sleep_control(), firmware.serial_port(), firmware.madt().isa_route(4));
        if let Some(types) = firmware.soft_off_types() {
            assert!(types.iter().all(|&it| it < 8));
            found += 1;
        }
        for width in [1, 2] {
            let table = Fields(&image.0[random.usize(..0x400)..]);
            assert!(table.list(0, width).map(|it| it.0.len()).sum::<usize>() <= table.0.len());
        }
    }
    assert!((1..10_000).contains(&found));
}

#[test]
fn a_host_bridge_has_only_its_own_constants_and_damage_is_read_to_an_end() {
    let device = |body: &[u8]| [&[0x5b, 0x82, body.len() as u8 + 5], &b"NAME"[..], body].concat();
    let inner = device(b"\x08_PXM\x0a\x07");
    let code = [
        device(&[&inner[..], b"\x08_BBN\x0a\x40\x08_PXM\x01"].concat()),
        device(&[&inner[..], b"\x08_BBN\x0a\x80"].concat()),
        device(b"\x08_HID\x0c\x41\xd0\x0a\x08\x14\x09_PXM\x00\xa4\x0a\x02"),
    ]
    .concat();
    let found = aml::host_bridges(&code).map(|it| (it.bus, it.node));
    assert_eq!(Vec::from_iter(found), [(0x40, Some(1)), (0x80, None), (0, Some(2))]);

    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..10_000 {
        let mut damaged = code[..random.usize(1..=code.len())].to_vec();
        let place = random.usize(..damaged.len());
        damaged[place] = random.u8(..);
        assert!(aml::host_bridges(&damaged).count() <= 5);
    }
}
