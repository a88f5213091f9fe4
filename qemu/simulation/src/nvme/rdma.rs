//! A queue's RDMA connection.
//!
//! The driver lends a region's bytes only while it is closed. So commands with data go in batches,
//! which share the connection's memory from its opening to its closing.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;

use bareib_rdma::{Access, PRIVATE_DATA_BYTES, RemoteMemory};
use bareib_sockets::StreamError;

use super::{Command, Completion};
use crate::rdma::{DEPTH, Wire};
use crate::{HostId, World};

/// The most data that goes in the capsule of a write.
const CAPSULE_BYTES: usize = 4096;
/// Lies between the data of one command and the next, and in memory that is yet to be read into.
const FILLER: u8 = 0xee;

struct Task {
    id: u16,
    command: Command,
    place: Range<usize>,
    completion: Option<Completion>,
}

#[derive(Clone, Copy)]
enum Batch {
    None,
    Opening(RemoteMemory),
    Running,
    Closing,
}

pub(super) struct Link {
    pub(super) wire: Wire,
    memory_bytes: usize,
    queued: VecDeque<Task>,
    tasks: Vec<Task>,
    batch: Batch,
}

impl Link {
    pub(super) fn dial(
        world: &mut World,
        host: HostId,
        target: SocketAddr,
        queue: u16,
    ) -> Option<Self> {
        let mut words = [0; PRIVATE_DATA_BYTES];
        let fields = [0, queue, 2 * DEPTH as u16, 2 * DEPTH as u16 - 1];
        words[..8].copy_from_slice(&fields.map(u16::to_le_bytes).concat());
        let wire = Wire::dial(world, host, target, &words)?;
        let memory_bytes = world[host].kit.as_ref()?.size.1;
        Some(Self {
            wire,
            memory_bytes,
            queued: VecDeque::new(),
            tasks: Vec::new(),
            batch: Batch::None,
        })
    }

    pub(super) fn submit(&mut self, id: u16, command: Command) {
        let is_in_capsule = command.entry[0] == 1 && command.out.len() <= CAPSULE_BYTES;
        if is_in_capsule || command.out.len() + command.read_bytes == 0 {
            let kind = if command.out.is_empty() { 0x40 } else { 0x01 };
            let bytes = (command.out.len() as u32).to_le_bytes();
            let command = command.with(2, &id.to_le_bytes()).with(32, &bytes).with(39, &[kind]);
            self.wire.unsent.push_back([&command.entry[..], &command.out].concat());
        } else {
            self.queued.push_back(Task { id, command, place: 0..0, completion: None });
        }
    }

    pub(super) fn pump(
        &mut self,
        world: &mut World,
        completions: &mut VecDeque<Completion>,
    ) -> Result<(), StreamError> {
        let mut received = Vec::new();
        loop {
            let outcome = self.wire.pump(world, &mut received);
            let unsent = self.wire.unsent.len();
            for completion in received.drain(..).map(|bytes| Completion::read(&bytes)) {
                match self.tasks.iter_mut().find(|task| task.id == completion.id) {
                    Some(task) => task.completion = Some(completion),
                    None => completions.push_back(completion),
                }
            }
            outcome?;
            while self.advance(world, completions).is_some() {}
            if self.wire.unsent.len() == unsent {
                return Ok(());
            }
        }
    }

    /// Takes the batch one step on, if it can.
    fn advance(&mut self, world: &mut World, completions: &mut VecDeque<Completion>) -> Option<()> {
        self.batch = match self.batch {
            Batch::None
                if self.queued.len() + self.tasks.len() > 0 && self.wire.is_established() =>
            {
                let contents = self.gather();
                Batch::Opening(self.wire.expose(world, &contents, Access::all())?)
            }
            Batch::Opening(start) if self.wire.is_exposed(world) => {
                for Task { id, command, place, .. } in &self.tasks {
                    let RemoteMemory { address, key } = start.offset(place.start);
                    let mut entry = command.entry;
                    entry[2..4].copy_from_slice(&id.to_le_bytes());
                    entry[24..32].copy_from_slice(&address.0.to_le_bytes());
                    entry[32..36].copy_from_slice(&(place.len() as u32).to_le_bytes());
                    entry[35..39].copy_from_slice(&key.0.to_le_bytes());
                    // A region of the driver cannot be invalidated from afar.
                    entry[39] = 0x40;
                    self.wire.unsent.push_back(entry.into());
                }
                Batch::Running
            }
            Batch::Running if self.tasks.iter().all(|task| task.completion.is_some()) => {
                self.wire.conceal(world);
                Batch::Closing
            }
            Batch::Closing => {
                let contents = self.wire.contents(world, self.tasks.last()?.place.end + 1)?;
                completions.extend(self.tasks.drain(..).map(|task| task.finish(&contents)));
                Batch::None
            }
            _ => return None,
        };
        Some(())
    }

    /// Fills the batch, and returns what its memory is to hold.
    fn gather(&mut self) -> Vec<u8> {
        let bytes = |task: &Task| task.command.out.len() + task.command.read_bytes;
        let mut end = self.tasks.last().map_or(0, |task| task.place.end + 1);
        while self.tasks.len() < DEPTH
            && let Some(task) =
                self.queued.pop_front_if(|task| end + bytes(task) < self.memory_bytes)
        {
            let place = end..end + bytes(&task);
            end = place.end + 1;
            self.tasks.push(Task { place, ..task });
        }
        let mut contents = vec![FILLER; end];
        for Task { command, place, .. } in &self.tasks {
            contents[place.start..][..command.out.len()].copy_from_slice(&command.out);
        }
        contents
    }
}

impl Task {
    /// The target must have written nothing but what the command fetches.
    fn finish(self, contents: &[u8]) -> Completion {
        let (mut completion, data) = (self.completion.unwrap(), &contents[self.place.clone()]);
        assert!(data.starts_with(&self.command.out) && contents[self.place.end] == FILLER);
        if completion.status == 0 {
            completion.data = data[self.command.out.len()..].into();
        }
        completion
    }
}
