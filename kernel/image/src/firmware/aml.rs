//! The few objects that the image needs from the firmware's bytecode (ACPI 6.5, chapter 20).
//!
//! There is no interpreter. Firmware declares them as constants, which a search finds.

use super::Fields;

const NAME_OP: u8 = 0x08;
const PACKAGE_OP: u8 = 0x12;
const METHOD_OP: u8 = 0x14;
const RETURN_OP: u8 = 0xa4;
const DEVICE_OP: [u8; 2] = [0x5b, 0x82];

/// A device that has a bus number of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HostBridge {
    pub(super) segment: u64,
    pub(super) bus: u64,
    /// `None` if it has none, or works it out.
    pub(super) node: Option<u64>,
}

pub(super) fn host_bridges(code: &[u8]) -> impl Iterator<Item = HostBridge> {
    (0..code.len()).filter_map(|at| {
        let body = contents(code[at..].strip_prefix(&DEVICE_OP)?)?;
        let is_first_root = || own_constant(body, b"_HID").is_some_and(is_pci_root);
        let bus = own_constant(body, b"_BBN").or_else(|| {
            // Without the object it is bus 0, but one that is worked out could be any.
            (is_first_root() && own_places(body).all(|it| !it.starts_with(b"_BBN"))).then_some(0)
        })?;
        let segment = own_constant(body, b"_SEG").unwrap_or(0);
        Some(HostBridge { segment, bus, node: own_constant(body, b"_PXM") })
    })
}

/// Whether a compressed ID is PNP0A03 or PNP0A08.
fn is_pci_root(id: u64) -> bool {
    matches!(id, 0x030a_d041 | 0x080a_d041)
}

/// What follows each byte of a device's body that lies in no device within it.
fn own_places(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        while let Some(rest) = body.strip_prefix(&DEVICE_OP)
            && let Some(after) = length(rest).and_then(|(_, bytes)| rest.get(bytes..))
        {
            body = after;
        }
        let place = body;
        body.split_off_first().map(|_| place)
    })
}

/// The number that a device declares under `name`, or that its method of that name only returns.
fn own_constant(body: &[u8], name: &[u8; 4]) -> Option<u64> {
    own_places(body).find_map(|place| {
        let mut value = match place.split_first()? {
            (&NAME_OP, rest) => rest.strip_prefix(name)?,
            (&METHOD_OP, rest) => {
                contents(rest)?.strip_prefix(name)?.get(1..)?.strip_prefix(&[RETURN_OP])?
            }
            _ => return None,
        };
        integer(&mut value)
    })
}

/// The size of the length at the start of `code`, and that length, which counts itself.
fn length(code: &[u8]) -> Option<(usize, usize)> {
    let lead = *code.first()?;
    let more_bytes = usize::from(lead >> 6);
    let length = match more_bytes {
        0 => usize::from(lead),
        _ => (Fields(code).number(1, more_bytes) as usize) << 4 | usize::from(lead & 0xf),
    };
    Some((1 + more_bytes, length))
}

/// What the length at the start of `code` covers.
fn contents(code: &[u8]) -> Option<&[u8]> {
    length(code).and_then(|(start, end)| code.get(start..end))
}

/// The sleep types that switch the machine off: PM1a's and PM1b's.
pub(super) fn soft_off_types(code: &[u8]) -> Option<[u8; 2]> {
    (0..code.len()).find_map(|at| {
        let name = code[at..].strip_prefix(&[NAME_OP])?;
        let name = name.strip_prefix(b"\\").unwrap_or(name);
        sleep_types(name.strip_prefix(b"_S5_")?.strip_prefix(&[PACKAGE_OP])?)
    })
}

fn sleep_types(package: &[u8]) -> Option<[u8; 2]> {
    let (&count, mut elements) = contents(package)?.split_first()?;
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
