//! The server's part in qperf's RC, UC and UD tests.

use core::net::IpAddr;
use core::task::Poll;

use bareib_rdma::{
    Access, Connection, Operation, RegionId, RegionState, RemoteMemory, Transport, Work, WorkError,
};

use super::wire::{self, NODE_BYTES, Part, Request, Totals};
use crate::Error;
use crate::host::Host;
use crate::verbs::{GRH_BYTES, RECEIVE_DEPTH};

/// In a test that polls memory, each side's messages start and end with its mark.
const CLIENT_MARK: u8 = 0x55;
const SERVER_MARK: u8 = 0xaa;
/// The tests of atomics use a word for each that is under way.
const LEAST_BYTES: usize = 4096;

pub(super) struct Pair {
    pub(super) connection: Connection,
    region: RegionId,
    part: Part,
    message_bytes: usize,
    own_memory: Option<RemoteMemory>,
    their_memory: RemoteMemory,
    /// Messages that have come and are still to be answered.
    owed: u64,
}

impl Pair {
    pub(super) fn new(
        connection: Connection,
        region: RegionId,
        part: Part,
        message_bytes: usize,
    ) -> Self {
        let their_memory = RemoteMemory::default();
        Self { connection, region, part, message_bytes, own_memory: None, their_memory, owed: 0 }
    }

    /// How much of the region it uses.
    pub(super) fn extent(&self) -> usize {
        GRH_BYTES + self.message_bytes.max(LEAST_BYTES)
    }

    /// Our node in return for the client's, once the queue pair is ready for the test.
    pub(super) fn answer(
        &mut self,
        host: &mut Host<'_, '_>,
        (request, transport, client): (&Request, Transport, IpAddr),
        node: &[u8; NODE_BYTES],
    ) -> Poll<Result<[u8; NODE_BYTES], Error>> {
        let is_established = host.is_established(&self.connection)?;
        let Some(own) = host.rdma.own_end(&self.connection) else { return Poll::Pending };
        let Some(memory) = self.own_memory else {
            let mut theirs;
            (theirs, self.their_memory) = wire::read_node(node);
            theirs.transport = transport;
            theirs.mtu = match transport {
                Transport::Datagram(_) => own.mtu,
                _ => request.mtu.filter(|&mtu| mtu <= own.mtu).unwrap_or(own.mtu),
            };
            if let (Transport::Datagram(_), Some(most)) = (transport, own.mtu.bytes())
                && self.message_bytes > most
            {
                return Poll::Ready(Err(Error::AboveMtu(most as u32)));
            }
            if !request.uses_manager {
                host.rdma.join(&self.connection, client, theirs);
            }
            let access = if self.part == Part::Bystander {
                Access::READ | Access::ATOMIC
            } else {
                Access::WRITE
            };
            self.own_memory = Some(host.rdma.open_region(
                self.region,
                &self.connection,
                self.extent(),
                access,
            )?);
            return Poll::Pending;
        };
        if !is_established || host.rdma.region_state(self.region) != RegionState::Open {
            return Poll::Pending;
        }
        (0..RECEIVE_DEPTH).for_each(|_| _ = self.post(host, Operation::Receive));
        Poll::Ready(Ok(wire::node(&own, memory)))
    }

    /// Whether the client's messages raise no interrupt.
    pub(super) fn watches(&self) -> bool {
        self.part == Part::PollEcho
    }

    pub(super) fn serve(
        &mut self,
        host: &mut Host<'_, '_>,
        totals: &mut Totals,
    ) -> Result<(), Error> {
        let mut heard = u64::from(self.watches() && self.take_write(host));
        while let Some(finished) = host.rdma.next_finished(&self.connection) {
            match (finished.result, finished.work.operation) {
                (Err(WorkError::Flushed), _) => {}
                (Err(error), _) => return Err(error.into()),
                (Ok(_), Operation::Receive) => {
                    heard += u64::from(self.post(host, Operation::Receive))
                }
                (Ok(bytes), _) => totals.sent.add(bytes),
            }
        }
        (0..heard).for_each(|_| totals.received.add(self.message_bytes));
        let operation;
        (operation, self.owed) = match self.part {
            Part::SinkAndSource => (Operation::Send, u64::MAX),
            Part::Echo => (Operation::Send, self.owed + heard),
            Part::WriteEcho | Part::PollEcho => {
                (Operation::Write(self.their_memory), self.owed + heard)
            }
            Part::Sink | Part::Bystander => (Operation::Send, 0),
        };
        while self.owed > 0 && self.post(host, operation) {
            self.owed -= 1;
        }
        host.is_established(&self.connection).map(drop)
    }

    /// Whether the client's next write has come. Its marks then become ours, for the answer.
    fn take_write(&self, host: &mut Host<'_, '_>) -> bool {
        let ends = [0, self.message_bytes.saturating_sub(1)];
        let has_come =
            ends.iter().all(|&at| host.rdma.peek_region(self.region, at) == Some(CLIENT_MARK));
        for at in ends.into_iter().filter(|_| has_come) {
            host.rdma.write_region(self.region, at, &[SERVER_MARK]);
        }
        has_come
    }

    fn post(&self, host: &mut Host<'_, '_>, operation: Operation) -> bool {
        let bytes =
            if operation == Operation::Receive { self.extent() } else { self.message_bytes };
        let mut work = Work::new(operation, self.region, 0..bytes);
        work.immediate = (self.part == Part::WriteEcho).then_some(0);
        host.rdma.post(&self.connection, work).is_ok()
    }
}
