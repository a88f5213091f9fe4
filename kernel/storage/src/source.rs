//! How settings name the blocks of an export.

use core::fmt;

use bareib_platform::NamespaceId;

use crate::ExportName;

/// RAM disks come in whole pages, so that any block size divides them.
const RAM_UNIT_BYTES: u64 = 4096;

/// Where an export's blocks are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// On the drive at this position in PCI order.
    Position {
        /// From zero.
        drive: usize,
        /// `None` for its first disk.
        namespace: Option<NamespaceId>,
    },
    /// On the drive with this serial number.
    Serial {
        /// As the drive gives it.
        serial: heapless::String<20>,
        /// `None` for its first disk.
        namespace: Option<NamespaceId>,
    },
    /// In memory, until the next boot.
    Ram {
        /// The size.
        bytes: u64,
    },
    /// In the pool with this name. Only a volume has this, and no setting.
    Pool(ExportName),
}

impl Source {
    /// Reads `nvme0`, `nvme0n2`, `serial:SERIAL`, `serial:SERIAL/2` or `ram:64M`.
    pub fn parse(text: &str) -> Option<Self> {
        let after = |prefix: &str| {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(rest.trim())
        };
        if let Some(size) = after("ram:") {
            let bytes = parse_size(size).filter(|&it| it > 0 && it.is_multiple_of(RAM_UNIT_BYTES));
            return bytes.map(|bytes| Self::Ram { bytes });
        }
        if let Some(rest) = after("serial:") {
            let (serial, namespace) = split_namespace(rest, &['/'])?;
            let is_printable = serial.bytes().all(|byte| matches!(byte, b' '..=b'~'));
            let serial = serial.try_into().ok().filter(|_| is_printable && !serial.is_empty())?;
            return Some(Self::Serial { serial, namespace });
        }
        let (drive, namespace) = split_namespace(after("nvme")?, &['n', 'N'])?;
        Some(Self::Position { drive: drive.parse().ok()?, namespace })
    }
}

fn split_namespace<'a>(text: &'a str, signs: &[char]) -> Option<(&'a str, Option<NamespaceId>)> {
    let Some((drive, number)) = text.rsplit_once(signs) else { return Some((text, None)) };
    let number = number.parse().ok().filter(|number| (1..u32::MAX).contains(number))?;
    Some((drive, Some(NamespaceId(number))))
}

/// A number of bytes, with `K`, `M`, `G` or `T` for powers of 1024, and then perhaps `B` or `iB`.
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let mut unit = unit.trim_start().chars();
    let power = unit.next().map_or(Some(0), |it| "BKMGT".find(it.to_ascii_uppercase()))?;
    let endings: &[&str] = if power == 0 { &[""] } else { &["", "b", "ib"] };
    endings.iter().find(|ending| ending.eq_ignore_ascii_case(unit.as_str()))?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// A size for people: in the largest unit that leaves it whole, or from 10 GiB on rounded down.
pub fn size(bytes: u64) -> impl fmt::Display {
    let whole = (bytes.trailing_zeros() / 10).min(if bytes == 0 { 0 } else { 4 });
    let power = if bytes >= 10 << 30 { whole.max(3) } else { whole } as usize;
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power];
    fmt::from_fn(move |f| write!(f, "{} {unit}", bytes >> (10 * power)))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, namespace) = match self {
            Self::Position { drive, namespace } => {
                write!(f, "nvme{drive}").map(|()| ('n', namespace))
            }
            Self::Serial { serial, namespace } => {
                write!(f, "serial:{serial}").map(|()| ('/', namespace))
            }
            Self::Pool(name) => return write!(f, "pool:{name}"),
            Self::Ram { bytes } => {
                let power = (bytes.trailing_zeros() / 10).min(4);
                let unit = ["", "K", "M", "G", "T"][power as usize];
                return write!(f, "ram:{}{unit}", bytes >> (10 * power));
            }
        }?;
        namespace.map_or(Ok(()), |namespace| write!(f, "{sign}{namespace}"))
    }
}
