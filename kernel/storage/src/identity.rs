//! The names by which clients recognise a disk.
//!
//! Clients store these, in multipath tables and datastores. So the way they are formed never changes.

use core::fmt::Write;

use bareib_platform::DiskInfo;

/// What tells a disk from all others, wherever its drive is plugged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    serial: heapless::String<64>,
    naa: u64,
    uuid: [u8; 16],
}

/// The format for names that no registry has assigned (SPC-4, 7.8.6.6.3).
const LOCALLY_ASSIGNED: u64 = 3 << 60;

impl Identity {
    /// That of a volume depends on its partition's GUID alone, and so on no drive or machine.
    pub(crate) fn of_volume(guid: gpt_disk_types::Guid) -> Self {
        let mut uuid = guid.to_bytes();
        // A GUID's first three fields are little-endian, and a UUID's are not.
        [0..4, 4..6, 6..8].into_iter().for_each(|field| uuid[field].reverse());
        let serial = heapless::format!("{:032x}", u128::from_be_bytes(uuid)).expect("32 bytes fit");
        Self { naa: LOCALLY_ASSIGNED | digest([serial.as_str()]) >> 4, serial, uuid }
    }

    /// `twin` is the name of a read-only export whose disk has another export. Under one identity,
    /// a client would take the two for paths to one disk, and send its writes down either.
    pub(crate) fn of(disk: &DiskInfo, twin: Option<&str>) -> Self {
        let mut serial = heapless::String::new();
        write!(serial, "{}-{}", disk.serial, disk.namespace).expect("20 + 1 + 10 bytes fit");
        if let Some(name) = twin {
            let start = serial.len();
            write!(serial, "-{name}").expect("1 + 32 more bytes fit");
            serial[start..].make_ascii_lowercase();
        }
        let hash = digest([disk.model.as_str(), &serial]);
        let second_hash = digest([&serial, disk.model.as_str(), "uuid"]);
        let mut uuid = (u128::from(hash) << 64 | u128::from(second_hash)).to_be_bytes();
        // Version 8 is for UUIDs that a product forms in its own way (RFC 9562, 5.8).
        (uuid[6], uuid[8]) = (0x80 | uuid[6] & 0x0f, 0x80 | uuid[8] & 0x3f);
        Self { serial, naa: LOCALLY_ASSIGNED | hash >> 4, uuid }
    }

    /// The drive's serial number, `-`, and the namespace's number. That of a twin goes on with `-`
    /// and its name. A volume has its UUID's 32 digits.
    pub fn serial(&self) -> &str {
        &self.serial
    }

    /// An 8-byte NAA designator, from the drive's model and [`serial`](Self::serial).
    pub fn naa(&self) -> u64 {
        self.naa
    }

    /// A UUID, from the same two.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }
}

/// 64-bit FNV-1a over the parts, each followed by a zero byte.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let bytes = parts.into_iter().flat_map(|part| part.bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
