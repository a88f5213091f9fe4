//! The one object that the image needs from the firmware's bytecode (ACPI 6.5, chapter 20).
//!
//! There is no interpreter. Firmware declares `\_S5` as a package of constants, which a search finds.

use super::Fields;

const NAME_OP: u8 = 0x08;
const PACKAGE_OP: u8 = 0x12;

/// The sleep types that switch the machine off: PM1a's and PM1b's.
pub(super) fn soft_off_types(code: &[u8]) -> Option<[u8; 2]> {
    (0..code.len()).find_map(|at| {
        let name = code[at..].strip_prefix(&[NAME_OP])?;
        let name = name.strip_prefix(b"\\").unwrap_or(name);
        sleep_types(name.strip_prefix(b"_S5_")?.strip_prefix(&[PACKAGE_OP])?)
    })
}

fn sleep_types(package: &[u8]) -> Option<[u8; 2]> {
    let lead = *package.first()?;
    let more_bytes = usize::from(lead >> 6);
    let length = match more_bytes {
        0 => usize::from(lead),
        _ => (Fields(package).number(1, more_bytes) as usize) << 4 | usize::from(lead & 0xf),
    };
    let (&count, mut elements) = package.get(1 + more_bytes..length)?.split_first()?;
    let first = integer(&mut elements)?;
    // Early firmware packs both into one element.
    let [a, b] = match count {
        1 => [first & 0xff, first >> 8 & 0xff],
        _ => [first, integer(&mut elements)?],
    };
    (a < 8 && b < 8).then_some([a as u8, b as u8])
}

fn integer(code: &mut &[u8]) -> Option<u64> {
    let bytes = match *code.split_off_first()? {
        constant @ (0 | 1) => return Some(constant.into()),
        0x0a => 1,
        0x0b => 2,
        0x0c => 4,
        0x0e => 8,
        _ => return None,
    };
    Some(Fields(code.split_off(..bytes)?).number(0, bytes))
}
