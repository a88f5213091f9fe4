//! One session, and its commands. It checks every PDU that it gets.
//!
//! The driver lends a region's bytes only while it is closed. So commands go in batches, which
//! share the connection's memory from its opening to its closing.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use bareib_rdma::{Access, PRIVATE_DATA_BYTES, RemoteMemory};
use bareib_sockets::StreamError;

use super::{is_hello_reply, message, read_message};
use crate::iscsi::{Error, Login, Outcome, Pdu, cdb};
use crate::rdma::{MEMORY_BYTES, Wire};
use crate::{HostId, World};

/// Longer than any deadline of a drive or of the target.
const WAIT_LIMIT: Duration = Duration::from_secs(300);
const NO_TAG: u32 = u32::MAX;
/// Lies between the data of one command and the next, and in memory that is yet to be read into.
const FILLER: u8 = 0xee;

struct Task {
    command: Pdu,
    /// Its data, or filler in place of what it reads.
    data: Vec<u8>,
    place: Range<usize>,
    response: Option<Pdu>,
}

#[derive(Clone, Copy)]
enum Batch {
    None,
    Opening(RemoteMemory),
    Running,
    Closing,
}

/// One session. It moves only within its own calls.
pub struct Initiator {
    /// Its connection.
    pub wire: Wire,
    /// PDUs that belong to no submitted command. The target's pings are answered instead.
    pub inbox: VecDeque<Pdu>,
    /// Submitted commands whose batch has ended.
    pub outcomes: VecDeque<Outcome>,
    queued: VecDeque<Task>,
    tasks: Vec<Task>,
    batch: Batch,
    next_command: u32,
    /// How many more commands the target has promised to take.
    window: usize,
    next_status: Option<u32>,
    last_tag: u32,
}

impl Initiator {
    /// Asks for a connection, and no more. `None` if the host has none left.
    pub fn dial(world: &mut World, host: HostId, address: impl Into<IpAddr>) -> Option<Self> {
        // A region of the driver cannot be invalidated from afar.
        let mut words = [0; PRIVATE_DATA_BYTES];
        words[0] = 0xc0;
        Some(Self {
            wire: Wire::dial(world, host, (address.into(), 3260).into(), &words)?,
            inbox: VecDeque::new(),
            outcomes: VecDeque::new(),
            queued: VecDeque::new(),
            tasks: Vec::new(),
            batch: Batch::None,
            next_command: u32::MAX - 2,
            window: 0,
            next_status: None,
            last_tag: 0,
        })
    }

    /// Logs in, and clears the unit attention. A failure closes the connection.
    #[track_caller]
    pub fn log_in(mut self, world: &mut World, login: Login<'_>) -> Result<Self, Error> {
        let ask = |request| {
            self.send(request, None);
            self.receive(world)
        };
        if let Err(error) = login.negotiate(ask) {
            self.wire.close(world);
            return Err(error);
        }
        if login.export.is_some() {
            self.ask(world, Pdu::command(0x81, &[0], 0));
        }
        Ok(self)
    }

    /// Gives a request a new tag and its CmdSN, and queues it. Returns the tag.
    pub fn send(&mut self, pdu: Pdu, memory: Option<RemoteMemory>) -> u32 {
        self.last_tag += 1;
        let pdu = self.number(pdu.with_word(16, self.last_tag));
        self.wire.unsent.push_back(message(&pdu, memory));
        self.last_tag
    }

    /// Gives a request its CmdSN.
    pub fn number(&mut self, pdu: Pdu) -> Pdu {
        let pdu = pdu.with_word(24, self.next_command);
        self.next_command = self.next_command.wrapping_add(u32::from(pdu.header[0] & 0x40 == 0));
        pdu
    }

    /// Waits for the next PDU in the [`inbox`](Self::inbox), or for the end of the connection.
    #[track_caller]
    pub fn receive(&mut self, world: &mut World) -> Result<Pdu, StreamError> {
        let outcome = self.wait(world, |own, _| !own.inbox.is_empty());
        self.inbox.pop_front().ok_or_else(|| outcome.unwrap_err())
    }

    /// Sends a request, and returns the next PDU.
    #[track_caller]
    pub fn ask(&mut self, world: &mut World, pdu: Pdu) -> Pdu {
        self.send(pdu, None);
        self.receive(world).unwrap()
    }

    /// Opens memory with `contents`, for commands that are [sent](Self::send) outside any batch.
    #[track_caller]
    pub fn expose(&mut self, world: &mut World, contents: &[u8], access: Access) -> RemoteMemory {
        let start = self.wire.expose(world, contents, access).unwrap();
        self.wait(world, |own, world| own.wire.is_exposed(world)).unwrap();
        start
    }

    /// Queues a command for the next batch that has room, and returns its tag.
    pub fn submit(&mut self, cdb: &[u8], out: &[u8], read_bytes: usize) -> u32 {
        self.last_tag += 1;
        let flags = 0x81 | u8::from(read_bytes > 0) << 6 | u8::from(!out.is_empty()) << 5;
        let data = [out, &vec![FILLER; read_bytes]].concat();
        let command = Pdu::command(flags, cdb, data.len()).with_word(16, self.last_tag);
        self.queued.push_back(Task { command, data, place: 0..0, response: None });
        self.last_tag
    }

    /// How many submitted commands have no outcome yet.
    pub fn in_flight(&self) -> usize {
        self.queued.len() + self.tasks.len()
    }

    /// Whether a batch has been sent, and has not been answered in full.
    pub fn is_running(&self) -> bool {
        matches!(self.batch, Batch::Running)
    }

    /// Waits until every submitted command has ended, and returns their outcomes in order.
    #[track_caller]
    pub fn finish(&mut self, world: &mut World) -> Vec<Outcome> {
        self.wait(world, |own, _| own.in_flight() == 0).unwrap();
        self.outcomes.drain(..).collect()
    }

    /// Runs one command.
    #[track_caller]
    pub fn run(&mut self, world: &mut World, cdb: &[u8], out: &[u8], read_bytes: usize) -> Outcome {
        self.submit(cdb, out, read_bytes);
        self.finish(world).pop().unwrap()
    }

    /// Reads blocks of 512 bytes.
    #[track_caller]
    pub fn read(&mut self, world: &mut World, lba: u64, bytes: usize) -> Outcome {
        self.run(world, &cdb(0x88, lba, bytes / 512), &[], bytes)
    }

    /// Writes blocks of 512 bytes.
    #[track_caller]
    pub fn write(&mut self, world: &mut World, lba: u64, data: &[u8]) -> Outcome {
        self.run(world, &cdb(0x8a, lba, data.len() / 512), data, 0)
    }

    /// Pumps until `is_done`, or until the connection ends.
    #[track_caller]
    pub fn wait(
        &mut self,
        world: &mut World,
        mut is_done: impl FnMut(&Self, &mut World) -> bool,
    ) -> Result<(), StreamError> {
        let mut outcome = Ok(());
        world.run_until(WAIT_LIMIT, |world| {
            outcome = self.pump(world);
            outcome.is_err() || is_done(self, world)
        });
        outcome
    }

    /// Receives, acts on and sends what it can.
    pub fn pump(&mut self, world: &mut World) -> Result<(), StreamError> {
        let mut received = Vec::new();
        loop {
            let outcome = self.wire.pump(world, &mut received);
            let unsent = self.wire.unsent.len();
            received.retain(|bytes| !is_hello_reply(bytes));
            received.drain(..).for_each(|bytes| self.take(read_message(&bytes)));
            outcome?;
            while self.advance(world).is_some() {}
            if self.wire.unsent.len() == unsent {
                return Ok(());
            }
        }
    }

    /// Logs out, and hangs up.
    #[track_caller]
    pub fn log_out(mut self, world: &mut World) {
        assert_eq!(self.ask(world, Pdu::new(0x46, 0x80)).kind(), [0x26, 0x80, 0]);
        self.wire.close(world);
    }

    /// Takes the batch one step on, if it can.
    fn advance(&mut self, world: &mut World) -> Option<()> {
        self.batch = match self.batch {
            Batch::None if self.in_flight() > 0 && self.window > 0 => {
                let contents = self.gather();
                Batch::Opening(self.wire.expose(world, &contents, Access::all())?)
            }
            Batch::Opening(start) if self.wire.is_exposed(world) => {
                for index in 0..self.tasks.len() {
                    let memory = start.offset(self.tasks[index].place.start);
                    let command = self.number(self.tasks[index].command.clone());
                    self.wire.unsent.push_back(message(&command, Some(memory)));
                }
                Batch::Running
            }
            Batch::Running if self.tasks.iter().all(|task| task.response.is_some()) => {
                self.wire.conceal(world);
                Batch::Closing
            }
            Batch::Closing => {
                let contents = self.wire.contents(world, self.tasks.last()?.place.end + 1)?;
                self.outcomes.extend(self.tasks.drain(..).map(|task| task.outcome(&contents)));
                Batch::None
            }
            _ => return None,
        };
        Some(())
    }

    /// Fills the batch, and returns what its memory is to hold.
    fn gather(&mut self) -> Vec<u8> {
        let mut contents = Vec::new();
        self.tasks.iter().for_each(|task| contents.extend(task.data.iter().chain([&FILLER])));
        while self.tasks.len() < self.window
            && let Some(task) =
                self.queued.pop_front_if(|task| contents.len() + task.data.len() < MEMORY_BYTES)
        {
            let place = contents.len()..contents.len() + task.data.len();
            contents.extend(task.data.iter().chain([&FILLER]));
            self.tasks.push(Task { place, ..task });
        }
        contents
    }

    fn take(&mut self, pdu: Pdu) {
        let ([opcode, ..], tag) = (pdu.kind(), pdu.word(16));
        let status = self.next_status.get_or_insert(pdu.word(24));
        assert_eq!(pdu.word(24), *status, "wrong StatSN");
        *status = status.wrapping_add((opcode != 0x20 || tag != NO_TAG).into());
        self.window =
            (pdu.word(32).wrapping_sub(self.next_command) as i32).saturating_add(1).max(0) as usize;
        let task = self.tasks.iter_mut().find(|task| task.command.word(16) == tag);
        match task {
            _ if opcode == 0x20 && pdu.word(20) != NO_TAG => {
                let answer = Pdu::ping(&[]).with_word(16, NO_TAG).with_word(20, pdu.word(20));
                let answer = self.number(answer);
                self.wire.unsent.push_back(message(&answer, None));
            }
            Some(task) => assert!(opcode == 0x21 && task.response.replace(pdu).is_none()),
            None => self.inbox.push_back(pdu),
        }
    }
}

impl Task {
    /// The target must have written no byte but those that it says it has.
    fn outcome(self, contents: &[u8]) -> Outcome {
        let mut outcome = Outcome::of(&self.response.unwrap(), Vec::new());
        let is_read = self.command.header[1] & 0x40 != 0;
        let unused = if is_read { -outcome.residual.min(0) as usize } else { self.data.len() };
        let (read, rest) = contents[self.place.clone()].split_at(self.data.len() - unused);
        assert!(rest == &self.data[read.len()..] && contents[self.place.end] == FILLER);
        outcome.data = read.into();
        outcome
    }
}
