//! Short ways to write commands and to read their outcomes.

use bareib_platform::{Arena, Instant};
use bareib_scsi::{Command, Lun, Residual, Status, Transfer};
use bareib_test_drive::Drive;

use super::{Outcome, Rig};

pub const BLOCK: usize = 512;
pub const BLOCKS: u64 = 8192;

/// Results are a status byte, or a sense key with its code and qualifier.
pub const GOOD: u32 = 0;
pub const CONFLICT: u32 = 0x18;
pub const TASK_SET_FULL: u32 = 0x28;
pub const ABORTED: u32 = u32::MAX;
pub const INVALID_FIELD: u32 = 0x05_2400;
pub const INVALID_PARAMETER: u32 = 0x05_2600;
pub const OUT_OF_RANGE: u32 = 0x05_2100;
pub const POWER_ON: u32 = 0x06_2900;

/// Reads hexadecimal digits, and skips spaces.
pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

pub fn command(cdb: &str, transfer: Transfer) -> Command {
    let mut bytes = hex(cdb);
    bytes.resize(16, 0);
    Command::new(0, Lun(0), bytes.try_into().unwrap(), transfer)
}

pub fn read(start: usize, blocks: usize) -> Command {
    command(&format!("2800 {start:08x} 00 {blocks:04x}"), Transfer::In((blocks * BLOCK) as u32))
}

pub fn write(start: usize, blocks: usize, unsolicited_bytes: usize) -> Command {
    let transfer = Transfer::Out((blocks * BLOCK) as u32);
    let mut command = command(&format!("2a00 {start:08x} 00 {blocks:04x}"), transfer);
    command.unsolicited_bytes = unsolicited_bytes as u32;
    command
}

impl Outcome {
    pub fn sense(&self) -> Vec<u8> {
        match self.response.unwrap().status {
            Status::CheckCondition(sense) => sense.to_bytes().to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn result(&self) -> u32 {
        let Some(response) = self.response else { return ABORTED };
        match &self.sense()[..] {
            [] => response.status.code().into(),
            [0x72, key, code, qualifier, ..] => u32::from_be_bytes([0, *key, *code, *qualifier]),
            fixed => u32::from_be_bytes([0, fixed[2], fixed[12], fixed[13]]),
        }
    }

    pub fn residual(&self) -> Residual {
        self.response.unwrap().residual
    }
}

impl Rig {
    /// With three initiators that have had their first unit attention.
    pub fn with(source: &str, drive: Drive, shared: usize) -> Self {
        let mut arena = Arena::without_devices(vec![0xaa; (4 << 20) + shared * (256 << 10)].leak());
        let mut rig = Self::new(&mut arena, source, drive, shared);
        for who in 0..3 {
            rig.open(who).unwrap();
            assert_eq!([rig.result(who, "00"), rig.result(who, "00")], [POWER_ON, GOOD]);
        }
        rig
    }

    pub fn usual() -> Self {
        Self::with("serial:S1", Drive::new(BLOCKS, BLOCK), 16)
    }

    pub fn write_back() -> Self {
        Self::with("serial:S1,writeback", Drive::new(BLOCKS, BLOCK), 16)
    }

    pub fn log(&mut self) -> Vec<String> {
        let notices = std::iter::from_fn(|| self.storage.next_notice(Instant::ZERO));
        notices.filter(|it| it.0.index() == 0).map(|it| it.1.to_string()).collect()
    }

    /// Runs a command as far as it will go, and returns its tag.
    pub fn begin(&mut self, who: usize, command: Command, data: &[u8]) -> u32 {
        let tag = self.queue(who, command, data, false);
        self.settle();
        tag
    }

    pub fn result_of(&self, who: usize, tag: u32) -> Option<u32> {
        self.initiators[who].outcomes.get(&tag).map(Outcome::result)
    }

    #[track_caller]
    pub fn run(&mut self, who: usize, command: Command, data: &[u8]) -> Outcome {
        let tag = self.begin(who, command, data);
        self.initiators[who].outcomes.remove(&tag).expect("the task has not ended")
    }

    pub fn result(&mut self, who: usize, cdb: &str) -> u32 {
        self.run(who, command(cdb, Transfer::In(0xffff)), &[]).result()
    }

    #[track_caller]
    pub fn get(&mut self, cdb: &str) -> Vec<u8> {
        let outcome = self.run(0, command(cdb, Transfer::In(1 << 20)), &[]);
        assert_eq!(outcome.result(), GOOD, "{cdb}");
        outcome.data
    }

    pub fn put(&mut self, who: usize, cdb: &str, data: &[u8]) -> Outcome {
        self.run(who, command(cdb, Transfer::Out(data.len() as u32)), data)
    }
}
