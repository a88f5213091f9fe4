//! A connection that carries any messages, and the memory that goes with it.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bareib_rdma::{
    Access, Connection, Finished, Operation, PrivateData, Rdma, RegionId, RegionState,
    RemoteMemory, State, Work,
};
use bareib_sockets::StreamError;

use super::kit::{BUFFER_BYTES, DEPTH, Kit};
use crate::{HostId, World};

/// One connection to a target. It moves only within its own calls.
pub struct Wire {
    /// Messages that have yet to go to the card.
    pub unsent: VecDeque<Vec<u8>>,
    host: HostId,
    connection: Connection,
    region: RegionId,
    receives: usize,
    was_established: bool,
}

impl Wire {
    /// Asks for a connection, unless the host has none left.
    pub fn dial(
        world: &mut World,
        host: HostId,
        target: SocketAddr,
        words: &PrivateData,
    ) -> Option<Self> {
        Kit::tidy(&mut world[host]);
        world[host].wake();
        let (kit, mut rdma) = world[host].kit_and_rdma();
        let connection = rdma.connect(kit.pool, target, words)?;
        let (region, unsent) = (kit.regions[connection.index()], VecDeque::new());
        Some(Self { unsent, host, connection, region, receives: 0, was_established: false })
    }

    /// Sends what it can, and adds what has come to `received`.
    ///
    /// A connection that has ended is `Finished`, and one that never began is `Reset`.
    pub fn pump(
        &mut self,
        world: &mut World,
        received: &mut Vec<Vec<u8>>,
    ) -> Result<(), StreamError> {
        let (kit, mut rdma) = world[self.host].kit_and_rdma();
        self.collect(kit, &mut rdma, received);
        match (rdma.state(&self.connection), self.was_established) {
            (State::Closing | State::Closed(_), true) => return Err(StreamError::Finished),
            (State::Closing | State::Closed(_), false) => return Err(StreamError::Reset),
            (state, _) => self.was_established |= state == State::Established,
        }
        if self.post(kit, &mut rdma, DEPTH) {
            world[self.host].wake();
        }
        Ok(())
    }

    /// Sends what it can, and leaves what has come unanswered: it posts no receive.
    pub fn push(&mut self, world: &mut World) {
        let (kit, mut rdma) = world[self.host].kit_and_rdma();
        self.collect(kit, &mut rdma, &mut Vec::new());
        self.post(kit, &mut rdma, 0);
        world[self.host].wake();
    }

    /// Whether it has been set up.
    pub fn is_established(&self) -> bool {
        self.was_established
    }

    /// Fills the start of its memory with `contents`, and begins to open that to the target.
    /// `None` if the memory has yet to close.
    pub(crate) fn expose(
        &self,
        world: &mut World,
        contents: &[u8],
        access: Access,
    ) -> Option<RemoteMemory> {
        let (_, mut rdma) = world[self.host].kit_and_rdma();
        rdma.region_mut(self.region)?[..contents.len()].copy_from_slice(contents);
        let start = rdma.open_region(self.region, &self.connection, contents.len(), access).ok()?;
        world[self.host].wake();
        Some(start)
    }

    /// Whether the target can reach its memory.
    pub(crate) fn is_exposed(&self, world: &mut World) -> bool {
        world[self.host].kit_and_rdma().1.region_state(self.region) == RegionState::Open
    }

    /// Begins to close its memory.
    pub fn conceal(&self, world: &mut World) {
        world[self.host].kit_and_rdma().1.close_region(self.region);
        world[self.host].wake();
    }

    /// The first `bytes` of its memory, while that is closed.
    pub(crate) fn contents(&self, world: &mut World, bytes: usize) -> Option<Vec<u8>> {
        Some(world[self.host].kit_and_rdma().1.region_mut(self.region)?[..bytes].to_vec())
    }

    /// Ends the connection, with no word to the target.
    pub fn close(self, world: &mut World) {
        let (kit, mut rdma) = world[self.host].kit_and_rdma();
        rdma.close(&self.connection);
        kit.closing.push(self.connection);
        world[self.host].wake();
    }

    fn collect(&mut self, kit: &mut Kit, rdma: &mut Rdma<'_>, received: &mut Vec<Vec<u8>>) {
        while let Some(Finished { work, result }) = rdma.next_finished(&self.connection) {
            let buffer = work.memory.into_buffer().unwrap();
            if work.operation == Operation::Receive {
                received.extend(result.map(|bytes| buffer[..bytes].to_vec()));
                self.receives -= 1;
            }
            kit.buffers.push(buffer);
        }
    }

    /// Returns whether anything was posted.
    fn post(&mut self, kit: &mut Kit, rdma: &mut Rdma<'_>, receives: usize) -> bool {
        let mut has_posted = false;
        loop {
            let (operation, bytes) = match self.unsent.front() {
                _ if self.receives < receives => (Operation::Receive, &[0; BUFFER_BYTES][..]),
                Some(next) if rdma.send_room(&self.connection) > 0 => (Operation::Send, &next[..]),
                _ => return has_posted,
            };
            let mut buffer = kit.buffers.pop().unwrap();
            buffer[..bytes.len()].copy_from_slice(bytes);
            let work = Work::new(operation, buffer, 0..bytes.len());
            if let Err(work) = rdma.post(&self.connection, work) {
                kit.buffers.extend(work.memory.into_buffer());
                return has_posted;
            }
            match operation {
                Operation::Receive => self.receives += 1,
                _ => drop(self.unsent.pop_front()),
            }
            has_posted = true;
        }
    }
}
