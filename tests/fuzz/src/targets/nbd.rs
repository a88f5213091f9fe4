//! An NBD session, facing a client that says anything at any pace, over a drive that may fail.

use std::collections::VecDeque;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr};

use bareib_nbd::{Journal, Session, Stream};
use bareib_platform::{BlockOperation, Instant};
use bareib_sockets::StreamError;
use bareib_storage::{AllowList, Capacities, Config, ExportName, Source, Storage, Usage};
use bareib_test_drive::{Drive, STALE};

use crate::Target;
use crate::input::{Input, piece};
use crate::memory::Memory;

pub(super) const TARGET: Target = Target { name: "nbd", run, seeds, quick_cases: 3000 };

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
/// The exports of namespaces 1 to 3: writable, read-only, and not for this client.
const EXPORTS: [&str; 3] = ["a", "b", "c"];
const BLOCKS: u64 = 1280;
const MAX_STEPS: usize = 200;
const MAX_PASSES: usize = 100_000;

const SAY: u8 = 0;
/// Says a piece after the header of an option.
const OPTION: u8 = 1;
/// Says some sound requests, with the data of writes.
const REQUESTS: u8 = 2;
const PACE_CLIENT: u8 = 3;
const PACE_DRIVE: u8 = 4;
const WAIT: u8 = 5;
const END: u8 = 6;

struct Pipe {
    said: VecDeque<u8>,
    /// How many more bytes the client will take.
    room: usize,
    end: Option<StreamError>,
}

impl Stream for Pipe {
    fn receive(&mut self, out: &mut [u8]) -> Result<usize, StreamError> {
        let count = self.said.read(out).unwrap();
        self.end.filter(|_| count == 0).map_or(Ok(count), Err)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize, StreamError> {
        self.end.filter(|&end| end == StreamError::Reset).map_or(Ok(()), Err)?;
        assert!(!bytes.starts_with(&[STALE; 64]), "stale data is sent");
        let count = bytes.len().min(self.room);
        self.room -= count;
        Ok(count)
    }
}

struct Machine {
    now: Instant,
    storage: Storage,
    drives: [Drive; 1],
    journal: Journal,
    session: Session,
    pipe: Pipe,
}

impl Machine {
    /// Runs until a node would sleep. Returns whether the session goes on.
    fn settle(&mut self) -> bool {
        for _ in 0..MAX_PASSES {
            let Self { now, storage, drives, journal, session, pipe } = self;
            storage.collect(*now, drives);
            let outcome = session.poll(*now, pipe, storage, journal);
            while let Some(line) = journal.next_notice() {
                assert!(!line.to_string().contains(char::is_control), "{line:?}");
            }
            let has_more = storage.dispatch(*now, drives) || outcome == Ok(true);
            for request in &drives[0].held {
                let is_harmless =
                    matches!(request.operation, BlockOperation::Read(_) | BlockOperation::Flush);
                assert!(request.namespace.0 <= 1 + u32::from(is_harmless), "{request:?}");
            }
            if !has_more && !drives[0].is_busy() {
                assert!(session.poll_at().is_none_or(|at| at > *now), "a deadline has passed");
                return outcome.is_ok();
            }
        }
        panic!("the session never comes to rest");
    }

    fn step(&mut self, step: u8, input: &mut Input) {
        let (said, drive) = (&mut self.pipe.said, &mut self.drives[0]);
        match step {
            // No write may put on the disk what stands for stale data.
            SAY => said.extend(input.piece().iter().map(|&byte| byte - u8::from(byte == STALE))),
            OPTION => {
                let (code, data) = (input.u32(..16), input.piece());
                let [code, length] = [code, data.len() as u32].map(u32::to_be_bytes);
                said.extend([&b"IHAVEOPT"[..], &code, &length, &data].concat());
            }
            REQUESTS => {
                let (flags, command) = (input.u8(..4), input.u8(..8));
                let (block, bytes) = (input.u64(..2048), input.usize(..1024) * 512);
                let count = input.usize(..=255).min((1 << 20) / bytes.max(1));
                let mut request = vec![0x25, 0x60, 0x95, 0x13, 0, flags, 0, command];
                request.extend([7, block * 512].map(u64::to_be_bytes).as_flattened());
                request.extend((bytes as u32).to_be_bytes());
                request.extend(vec![0; if command == 1 { bytes } else { 0 }]);
                (0..count).for_each(|_| said.extend(&request));
            }
            PACE_CLIENT => self.pipe.room = (1 << input.u8(..32)) - 1,
            PACE_DRIVE => {
                drive.allowance = (1 << input.u8(..16)) - 1;
                // The upper half of these lies beyond the disk.
                let (byte, seed) = (u64::from(input.u8(..)) * BLOCKS * 4, input.u8(..));
                (drive.broken, drive.fails_flushes) = (byte..byte + 1, byte == 0);
                drive.random.seed(seed.into());
            }
            WAIT => self.now += input.pause(),
            _ => self.pipe.end = Some(input.pick(&[StreamError::Finished, StreamError::Reset])),
        }
    }
}

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    // SAFETY: the machine, which has all that is cut from the arena, is dropped before the memory.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let capacities = Capacities::new(1, input.usize(..8), input.pick(&[0, 4, 300]));
    let mut drive = Drive::new(BLOCKS, 512);
    drive.disks[0].max_deallocate_blocks = BLOCKS / 2;
    (2..=3).for_each(|namespace| drive.add_disk(namespace));
    let mut machine = Machine {
        now: Instant::ZERO,
        storage: Storage::new(&mut arena, &config(), capacities).unwrap(),
        drives: [drive],
        journal: Journal::default(),
        session: Session::new(Instant::ZERO, PEER),
        pipe: Pipe { said: VecDeque::new(), room: usize::MAX, end: None },
    };
    machine.storage.set_node_name("fuzzed");
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(END + 1).filter(|_| machine.settle()) else { break };
        machine.step(step, &mut input);
    }
    machine.pipe.end.get_or_insert(StreamError::Finished);
    (machine.pipe.room, machine.drives[0].allowance) = (usize::MAX, usize::MAX);
    assert!(!machine.settle(), "the session is stuck");
    assert_eq!(machine.storage.usage(), Usage::default());
    machine.journal.counters().nbd_requests > 0
}

fn config() -> Config {
    let mut config = Config::default();
    for (namespace, name) in (1..).zip(EXPORTS) {
        let export = config.export(ExportName::parse(name).unwrap()).unwrap();
        export.source = Source::parse(&format!("serial:S1/{namespace}"));
        export.is_read_only = namespace == 2;
        export.access.allow = AllowList::parse(if namespace == 3 { "::/0" } else { "10.0.0.2" });
    }
    config
}

fn seeds() -> Vec<Vec<u8>> {
    let requests = |flags, command, blocks: u16, count| {
        [&[REQUESTS, flags, command, 0, 8][..], &blocks.to_be_bytes(), &[count]].concat()
    };
    let info = |code, name| piece(&[OPTION, code], &[0, 0, 0, 1, name, 0, 2, 0, 1, 0, 2]);
    let structured = [piece(&[OPTION, 8], &[]), piece(&[OPTION, 3], &[]), info(6, b'c')].concat();
    let raw_write = b"\x25\x60\x95\x13\0\x01\0\x01cookie-1\0\0\0\0\0\0\x02\0\0\0\x02\0";
    let openings = [info(7, b'a'), [structured, info(7, b'a')].concat(), piece(&[OPTION, 1], b"b")];
    let sequels = [
        [1, 0, 3, 4, 6, 2].map(|command| requests(1, command, u16::from(command != 3), 2)).concat(),
        [vec![PACE_DRIVE, 15, 60, 0x55], requests(0, 0, 900, 2), requests(0, 1, 600, 1)].concat(),
        [vec![PACE_CLIENT, 9], requests(0, 0, 2, 200), vec![WAIT, 16, PACE_CLIENT, 30]].concat(),
        [piece(&[SAY], raw_write), piece(&[SAY], &[1; 300]), vec![END, 1]].concat(),
    ];
    let pairs = openings.iter().flat_map(|opening| sequels.iter().map(move |it| (opening, it)));
    let seed = |(index, (opening, sequel)): (u8, (&Vec<u8>, &Vec<u8>))| {
        [&piece(&[index, index / 2, SAY], &[0, 0, 0, 3])[..], opening, sequel].concat()
    };
    (0..).zip(pairs).map(seed).collect()
}
