//! A pool whose records and GPT say anything, behind checksums that are right.

use std::task::Poll;

use bareib_platform::Instant;
use bareib_storage::{AllowList, Capacities, Config, ExportName, Source, Storage, VolumeSettings};
use bareib_test_drive::Drive;
use crc::{CRC_32_ISO_HDLC, Crc};

use crate::Target;
use crate::input::Input;
use crate::memory::Memory;

pub(super) const TARGET: Target = Target { name: "pool", run, seeds, quick_cases: 300 };

const CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
const MIB: usize = 1 << 20;
const DRIVE_BYTES: usize = 16 * MIB;
const RECORDS: [usize; 2] = [MIB, 5 * MIB];
const HEADERS: [usize; 2] = [512, DRIVE_BYTES - 512];
const RECORD_BYTES: usize = 4096;
/// The input's first byte says which of these to spoil. The rest is a copy of the records.
const PARTS: [usize; 6] = [0, HEADERS[0], 1024, HEADERS[1], RECORDS[0], RECORDS[1]];

/// The pool that a release has made, as the simulation keeps it.
fn fixture() -> Vec<u8> {
    let mut data = vec![0; DRIVE_BYTES];
    for line in include_str!("../../../simulation/pools/format-1.xxd").lines() {
        let (offset, digits) = line.split_once(": ").unwrap();
        let bytes = u128::from_str_radix(&digits.replace(' ', ""), 16).unwrap().to_be_bytes();
        data[usize::from_str_radix(offset, 16).unwrap()..][..16].copy_from_slice(&bytes);
    }
    data
}

fn seal(block: &mut [u8], checked: std::ops::Range<usize>) {
    block[16..20].fill(0);
    let crc = CRC.checksum(block.get(checked).unwrap_or_default());
    block[16..20].copy_from_slice(&crc.to_le_bytes());
}

fn settle(storage: &mut Storage, drives: &mut [Drive; 1]) {
    for _ in 0..100_000 {
        storage.collect(Instant::ZERO, drives);
        if !storage.dispatch(Instant::ZERO, drives) && !drives[0].is_busy() {
            return;
        }
    }
    panic!("the pool never comes to rest");
}

/// Starts on the drive, and returns the names of the volumes, if the pool is in use.
fn open(drives: &mut [Drive; 1], new: Option<ExportName>) -> Option<Vec<String>> {
    // SAFETY: all that uses the arena is declared later, and so is dropped sooner. The drive holds
    // no buffer once it is at rest.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let mut config = Config::default();
    config.access.allow = AllowList::parse("10.0.0.0/24");
    config.set_pool(ExportName::parse("p")?, Source::parse("serial:S1")?).unwrap();
    let mut storage = Storage::new(&mut arena, &config, Capacities::new(2, 4, 4)).unwrap();
    settle(&mut storage, drives);
    let pool = storage.pools().next()?;
    assert!(pool.free_bytes() <= pool.bytes() && !pool.to_string().is_empty());
    pool.fault().is_none().then_some(())?;
    if new.is_some_and(|name| {
        storage.create_volume(("p", name), 1, VolumeSettings::default(), 7) == Ok(true)
    }) {
        settle(&mut storage, drives);
        assert_eq!(storage.finish_change(), Poll::Ready(Ok(())));
    }
    let mut names: Vec<_> = storage
        .volumes()
        .map(|it| format!("{} {:?}", it.name(), it.disk().map(|it| it.bytes())))
        .collect();
    names.sort();
    Some(names)
}

fn run(bytes: &[u8]) -> bool {
    let Some((&spoilt, rest)) = bytes.split_first() else { return false };
    let mut drives = [Drive { data: fixture(), ..Drive::new(DRIVE_BYTES as u64 / 512, 512) }];
    let mut records = [rest, &[0; RECORD_BYTES]].concat()[..RECORD_BYTES].to_vec();
    let length = u32::from_le_bytes(records[24..28].try_into().unwrap()) as usize;
    seal(&mut records, 20..length);
    let (data, mut input) = (&mut drives[0].data, Input::new(&rest[rest.len().min(length)..]));
    RECORDS.iter().for_each(|&at| data[at..][..RECORD_BYTES].copy_from_slice(&records));
    for (_, at) in PARTS.into_iter().enumerate().filter(|(bit, _)| spoilt >> bit & 1 != 0) {
        input.damage(&mut data[at..][..512]);
        if HEADERS.contains(&at) && spoilt & 0x80 != 0 {
            seal(&mut data[at..], 0..92);
        }
    }
    let before = data.clone();
    let volumes = open(&mut drives, ExportName::parse("new"));
    match &volumes {
        None => assert!(drives[0].data == before, "a pool that is not in use has been written to"),
        Some(_) => assert_eq!(open(&mut drives, None), volumes),
    }
    volumes.is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    let data = fixture();
    let length = u16::from_le_bytes([data[MIB + 24], data[MIB + 25]]);
    let records = &data[MIB..][..length.into()];
    // While it is being formatted any GPT will do, which lets changes to the volumes through.
    let mut formatting = records.to_vec();
    formatting[28] = 1;
    let edit = crate::input::one_edit(70, 1);
    vec![
        [&[0], records].concat(),
        [&[0], &formatting[..]].concat(),
        [&[0x14], records, &edit, &edit].concat(),
    ]
}
