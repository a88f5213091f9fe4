//! Random work for a disk, and an account of what each of its blocks may hold as a result.

use std::ops::Range;

use fastrand::Rng;

use crate::iscsi::{Outcome, cdb};
use crate::nbd::Request;
use crate::nvme::{Command, Completion};

const FORCE_UNIT_ACCESS: u8 = 1 << 3;
const CHECK_CONDITION: u8 = 2;
/// NOT READY, MEDIUM ERROR and HARDWARE ERROR.
const DRIVE_FAULTS: [u8; 3] = [2, 3, 4];

/// What a client asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// A read.
    Read,
    /// A write of this data.
    Write(Vec<u8>),
    /// A write of zeroes.
    Zero,
    /// A trim.
    Trim,
    /// A flush.
    Flush,
}

impl Action {
    fn sets_data(&self) -> bool {
        matches!(self, Self::Zero | Self::Write(_))
    }
}

/// A request that the ledger has made up, and wants to hear the end of.
pub struct Errand {
    /// What to do.
    pub action: Action,
    /// Where, in bytes.
    pub offset: u64,
    /// How much.
    pub bytes: usize,
    /// Whether it has FUA.
    pub has_fua: bool,
    blocks: Range<usize>,
    /// For each of those, the place in its history that this errand reads, adds or flushes.
    places: Vec<usize>,
}

impl Errand {
    /// As NBD has it.
    pub fn for_nbd(&self) -> Request {
        match &self.action {
            Action::Read => Request::read(self.offset, self.bytes),
            Action::Write(data) => Request::write(self.offset, data).with_fua(self.has_fua),
            Action::Zero => Request::write_zeroes(self.offset, self.bytes).with_fua(self.has_fua),
            Action::Trim => Request::trim(self.offset, self.bytes),
            Action::Flush => Request::flush(),
        }
    }

    /// As SCSI has it, for an area that begins at `base`: the CDB, its data, and how much it reads.
    pub fn for_scsi(
        &self,
        base: u64,
        block_bytes: usize,
        has_unmap: bool,
    ) -> (Vec<u8>, Vec<u8>, usize) {
        let (lba, blocks) = ((base + self.offset) / block_bytes as u64, self.bytes / block_bytes);
        let mut write = cdb(0x8a, lba, blocks);
        write[1] = if self.has_fua { FORCE_UNIT_ACCESS } else { 0 };
        match &self.action {
            Action::Read => (cdb(0x88, lba, blocks), Vec::new(), self.bytes),
            Action::Write(data) => (write, data.clone(), 0),
            Action::Flush => (cdb(0x91, 0, 0), Vec::new(), 0),
            Action::Zero if !self.has_fua => (cdb(0x93, lba, blocks), vec![0; block_bytes], 0),
            Action::Trim if has_unmap => {
                let (head, count) = ([0, 22, 0, 16, 0, 0, 0, 0], (blocks as u64) << 32);
                let list = [head, lba.to_be_bytes(), count.to_be_bytes()].concat();
                (vec![0x42, 0, 0, 0, 0, 0, 0, 0, 24, 0], list, 0)
            }
            // WRITE SAME has no FUA bit.
            Action::Zero | Action::Trim => (write, vec![0; self.bytes], 0),
        }
    }

    /// As NVMe has it, for an area that begins at `base`.
    pub fn for_nvme(&self, base: u64, block_bytes: usize) -> Command {
        let (lba, blocks) = ((base + self.offset) / block_bytes as u64, self.bytes / block_bytes);
        let command = |opcode| {
            Command::on_blocks(opcode, lba, blocks).with(51, &[u8::from(self.has_fua) << 6])
        };
        match &self.action {
            Action::Read => command(2).fetching(self.bytes),
            Action::Write(data) => command(1).sending(data),
            Action::Zero => command(8),
            Action::Trim => Command::deallocate(&[(lba, blocks as u32)]),
            Action::Flush => Command::io(0),
        }
    }

    fn changes_disk(&self) -> bool {
        !matches!(self.action, Action::Read | Action::Flush)
    }
}

/// What [`Ledger::settle`] takes for a SCSI command, which only its drive may have failed.
pub fn scsi_answer(outcome: Outcome) -> Option<Vec<u8>> {
    let has_failed = outcome.status == CHECK_CONDITION
        && outcome.sense.is_some_and(|[key, ..]| DRIVE_FAULTS.contains(&key));
    (!has_failed).then(|| outcome.good())
}

/// The same for an NVMe command.
pub fn nvme_answer(completion: Completion) -> Option<Vec<u8>> {
    /// Internal Error, Namespace Not Ready, Write Fault and Unrecovered Read Error.
    const DRIVE_FAULTS: [u16; 4] = [0x06, 0x82, 0x280, 0x281];
    (!DRIVE_FAULTS.contains(&completion.status)).then(|| completion.good())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Zeroes,
    /// The data that this seed gives.
    Data(u64),
    Anything,
}

#[derive(Clone)]
struct Block {
    history: Vec<Value>,
    /// The block holds the value at this place, or a later one.
    current: usize,
    /// So it would after a power cut.
    safe: usize,
    /// Values that were sent over a connection that broke, and may still be written at any time.
    strays: Vec<Value>,
    is_busy: bool,
}

/// The start of a disk that began as zeroes. Errands that are out together never overlap.
pub struct Ledger {
    /// Whether a write is promised to be safe only after a flush, or with FUA.
    pub is_write_back: bool,
    /// Whether it draws neither of those.
    pub never_flushes: bool,
    block_bytes: usize,
    blocks: Vec<Block>,
}

impl Ledger {
    /// For the first `bytes` of a disk.
    pub fn new(bytes: usize, block_bytes: usize) -> Self {
        let history = vec![Value::Zeroes];
        let block = Block { history, current: 0, safe: 0, strays: Vec::new(), is_busy: false };
        let blocks = vec![block; bytes / block_bytes];
        Self { is_write_back: false, never_flushes: false, block_bytes, blocks }
    }

    /// Mostly a small write, and sometimes anything else. Gives `None` if its blocks are busy.
    pub fn draw(&mut self, random: &mut Rng) -> Option<Errand> {
        let longest = if random.u8(..16) == 0 { self.blocks.len() } else { 8 };
        let start = random.usize(..self.blocks.len());
        let blocks = start..(start + random.usize(1..=longest)).min(self.blocks.len());
        let action = match random.u8(..16) {
            0 if !self.never_flushes => {
                return Some(self.errand(Action::Flush, 0..self.blocks.len(), false));
            }
            _ if self.blocks[blocks.clone()].iter().any(|block| block.is_busy) => return None,
            1 => Action::Trim,
            2..4 => Action::Zero,
            4..7 => Action::Read,
            _ => Action::Write(Vec::new()),
        };
        let has_fua = action.sets_data() && random.u8(..4) == 0 && !self.never_flushes;
        let mut errand = self.errand(action, blocks.clone(), has_fua);
        for (block, place) in self.blocks[blocks].iter_mut().zip(&mut errand.places) {
            block.is_busy = true;
            let value = match &mut errand.action {
                Action::Write(data) => {
                    let seed = random.u64(..);
                    data.extend(pattern(seed, self.block_bytes));
                    Value::Data(seed)
                }
                Action::Zero => Value::Zeroes,
                Action::Trim => Value::Anything,
                _ => continue,
            };
            *place = block.history.len();
            block.history.push(value);
        }
        Some(errand)
    }

    /// A read of everything. No other errand may be out.
    pub fn read_all(&mut self) -> Errand {
        self.blocks.iter_mut().for_each(|block| block.is_busy = true);
        self.errand(Action::Read, 0..self.blocks.len(), false)
    }

    /// Takes in the server's answer: the data of a read, or `None` for an error.
    ///
    /// # Panics
    ///
    /// If a read has found what cannot be there.
    pub fn settle(&mut self, errand: Errand, answer: Option<&[u8]>) {
        let numbered = errand.blocks.clone().zip(&errand.places).enumerate();
        for (index, (number, &place)) in numbered {
            let block = &mut self.blocks[number];
            block.is_busy &= errand.action == Action::Flush;
            let Some(answer) = answer else { continue };
            if errand.changes_disk() {
                block.current = place;
            }
            let is_through = errand.action.sets_data() && !self.is_write_back;
            if is_through || errand.has_fua || errand.action == Action::Flush {
                block.safe = block.safe.max(place);
            }
            if errand.action == Action::Read {
                let found = &answer[index * self.block_bytes..][..self.block_bytes];
                let mut possible = block.history[place..].iter().chain(&block.strays);
                assert!(
                    possible.any(|value| value.matches(found)),
                    "block {number} holds version {:?}, and version {place} was promised",
                    block
                        .history
                        .iter()
                        .rposition(|it| *it != Value::Anything && it.matches(found)),
                );
            }
        }
    }

    /// Takes back an errand whose connection has broken.
    pub fn abandon(&mut self, errand: Errand) {
        for (number, &place) in errand.blocks.clone().zip(&errand.places) {
            let block = &mut self.blocks[number];
            block.strays.extend(errand.changes_disk().then_some(block.history[place]));
        }
        self.settle(errand, None);
    }

    /// Notes that the server has lost its power. No errand may be out.
    pub fn cut_power(&mut self) {
        for block in &mut self.blocks {
            block.history.append(&mut block.strays);
            block.current = block.safe;
        }
    }

    fn errand(&self, action: Action, blocks: Range<usize>, has_fua: bool) -> Errand {
        Errand {
            action,
            offset: (blocks.start * self.block_bytes) as u64,
            bytes: blocks.len() * self.block_bytes,
            has_fua,
            places: self.blocks[blocks.clone()].iter().map(|block| block.current).collect(),
            blocks,
        }
    }
}

impl Value {
    fn matches(self, block: &[u8]) -> bool {
        match self {
            Self::Zeroes => block.iter().all(|&byte| byte == 0),
            Self::Data(seed) => pattern(seed, block.len()) == block,
            Self::Anything => true,
        }
    }
}

fn pattern(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    Rng::with_seed(seed).fill(&mut data);
    data
}
