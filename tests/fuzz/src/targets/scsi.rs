//! The SCSI target, facing initiators that send any CDB with any data, at any pace.

use bareib_platform::BlockOperation;
use bareib_scsi::{Attribute, Command, DeliveryFailure, Function, Lun, Status, Transfer};
use bareib_storage::BUFFER_BYTES;
use bareib_test_drive::{Drive, STALE};
use bareib_test_rigs::scsi::Rig;

use crate::Target;
use crate::input::{Input, piece};
use crate::memory::Memory;

pub(super) const TARGET: Target = Target { name: "scsi", run, seeds, quick_cases: 2000 };

const DISK_BYTES: usize = 640 << 10;
const INITIATORS: usize = 3;
/// Fewer than a nexus has room for.
const MAX_STEPS: usize = 100;

/// A simple command for LUN 0, with as much data as the input gives it.
const COMMAND: u8 = 0;
/// The same, with any other fields.
const ODD_COMMAND: u8 = 1;
const MANAGE: u8 = 2;
const PACE: u8 = 3;
const BREAK_DRIVE: u8 = 4;
const DAMAGE_DATA: u8 = 5;
const RECONNECT: u8 = 6;

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    // SAFETY: the rig is declared later, so it is dropped first.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let [is_read_only, has_large_blocks, has_shared_buffers] = [(); 3].map(|()| input.bool());
    let block_bytes = if has_large_blocks { 4096 } else { 512 };
    let drive = Drive::new((DISK_BYTES / block_bytes) as u64, block_bytes);
    let source = if is_read_only { "nvme0,ro" } else { "serial:S1" };
    let mut rig = Rig::new(&mut arena, source, drive, usize::from(has_shared_buffers) * 4);
    for who in 0..INITIATORS {
        rig.open(who).unwrap();
        rig.queue(who, Command::default(), &[], false);
    }
    let mut has_sent_stale_byte = false;
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(RECONNECT + 1) else { break };
        let who = input.usize(..INITIATORS);
        match step {
            COMMAND | ODD_COMMAND => {
                let (command, data) = command(&mut input, step == ODD_COMMAND);
                has_sent_stale_byte |= data.contains(&STALE);
                rig.queue(who, command, &data, step == ODD_COMMAND && input.bool());
            }
            MANAGE => {
                let abort = Function::AbortTask(input.u32(..128));
                let all = [abort, Function::AbortTaskSet, Function::LogicalUnitReset];
                rig.manage(who, Lun(0), input.pick(&all));
            }
            PACE => {
                (rig.drive.is_paused, rig.initiators[who].is_silent) = (input.bool(), input.bool())
            }
            BREAK_DRIVE => {
                let byte = input.u64(..2000) * block_bytes as u64;
                (rig.drive.broken, rig.drive.fails_flushes) = (byte..byte + 1, true);
            }
            DAMAGE_DATA => rig.initiators[who].failure = Some(DeliveryFailure::Checksum),
            _ => drop(rig.open(who)),
        }
        rig.pass();
    }
    rig.finish();
    let outcomes = || rig.initiators.iter().flat_map(|it| it.outcomes.values());
    let is_stale = |data: &[u8]| data.chunks_exact(512).any(|block| block == [STALE; 512]);
    assert!(has_sent_stale_byte || !outcomes().any(|it| is_stale(&it.data)));
    let only_reads = |it| matches!(it, &BlockOperation::Read(_) | &BlockOperation::Flush);
    assert!(!is_read_only || rig.drive.seen.iter().all(only_reads));
    let is_deep = outcomes().any(|it| it.response.is_some_and(|it| it.status == Status::Good));
    rig.close_all();
    is_deep
}

fn command(input: &mut Input, is_odd: bool) -> (Command, Vec<u8>) {
    let mut cdb = [0; 16];
    cdb.iter_mut().take(input.usize(..=16)).for_each(|byte| *byte = input.u8(..));
    let mut data = input.piece();
    let bytes = if is_odd { input.usize(..1 << 20) } else { data.len() };
    let is_out = if is_odd { input.bool() } else { bytes > 0 };
    data.resize(if is_out { bytes } else { 0 }, 0);
    let transfer = match is_out {
        true => Transfer::Out(bytes as u32),
        false => Transfer::In(if is_odd { bytes as u32 } else { u32::MAX }),
    };
    let mut command = Command::new(0, Lun(0), cdb, transfer);
    if is_odd {
        command.unsolicited_bytes = input.usize(..=BUFFER_BYTES) as u32;
        command.attribute =
            input.pick(&[Attribute::Simple, Attribute::Ordered, Attribute::HeadOfQueue]);
        command.lun = Lun(input.pick(&[0, 0, 0, 1]));
    }
    (command, data)
}

fn seeds() -> Vec<Vec<u8>> {
    let hex = |text: &str| -> Vec<u8> {
        let digits = text.replace(' ', "");
        let pairs = digits.as_bytes().chunks(2);
        pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
    };
    let step = |kind: u8, who: u8, cdb: &str, data: &[u8]| {
        piece(&[&[kind, who, hex(cdb).len() as u8], &hex(cdb)[..]].concat(), data)
    };
    let ask = |cdb| step(COMMAND, 0, cdb, &[]);
    let tell = |cdb, data: &[u8]| step(COMMAND, 0, cdb, data);
    let reserve = |who, action: u8, key: u8, new_key: u8| {
        let list = hex(&format!("{key:016x} {new_key:016x} {:016x}", 0));
        step(COMMAND, who, &format!("5f {action:02x} 05 0000 00000018"), &list)
    };
    let long_write = |attribute: u8| {
        let fields = hex(&format!("080000 01 010000 {attribute:02x} 00 00"));
        [step(ODD_COMMAND, 0, "2a 00 00000000 00 0400", &[1]), fields].concat()
    };
    let hand_over = [
        &hex("0000000000000001 0000000000000003 0000 0001 0000001c 45000018"),
        &b"iqn.a,i,0x000000000001\0\0"[..],
    ];
    let scripts = [
        [
            "12 00 00 00ff",
            "12 01 83 00ff",
            "12 01 b0 00ff",
            "03 00 0000 ff",
            "25",
            "1b",
            "1e",
            "16",
            "17",
        ]
        .map(ask)
        .concat(),
        [
            "9e10 0000000000000000 00000020",
            "a0 00 00 000000 00000100",
            "a30c 80 000000 00001000",
            "a30d 00 000000 00000010",
        ]
        .map(ask)
        .concat(),
        [
            "28 08 00000001 00 0400",
            "2f 00 00000000 00 0200",
            "35",
            "34",
            "1a 00 3f 00 ff",
            "5a 10 48 00 000000 00ff",
        ]
        .map(ask)
        .concat(),
        [
            tell("8e 02 0000000000000001 00000001", &[1; 512]),
            tell("41 08 00000002 00 0300", &[2; 512]),
            tell("2f 06 00000002 00 0300", &[2; 512]),
        ]
        .concat(),
        tell("89 00 0000000000000001 00000001", &[0; 1024]),
        tell(
            "42 00 00000000 00 0018",
            &hex("0016 0010 00000000 0000000000000001 00000002 00000000"),
        ),
        tell("15 10 0000 18", &hex("00000008 00000000 00000200 0a0a 24 10 08000000 ffff 0000")),
        [
            reserve(0, 0, 0, 1),
            reserve(1, 6, 0, 2),
            reserve(0, 1, 1, 0),
            long_write(0),
            reserve(1, 5, 2, 1),
            ask("5e 03 0000000000 1000"),
            reserve(1, 2, 2, 0),
            reserve(1, 3, 2, 0),
        ]
        .concat(),
        [
            reserve(0, 0, 0, 1),
            reserve(0, 1, 1, 0),
            tell("5f 07 00 0000 00000034", &hand_over.concat()),
        ]
        .concat(),
        [
            ask("00"),
            long_write(0),
            long_write(1),
            vec![PACE, 0, 1, 0],
            long_write(2),
            vec![MANAGE, 1, 0, 2, RECONNECT, 2],
        ]
        .concat(),
    ];
    scripts.map(|script| [vec![0; 3], script].concat()).into()
}
