//! A peer without IPoIB, which sends whatever it is told to over a connection.

use std::task::Poll;
use std::time::Duration;

use bareib_hosted::{Function, MachineConfig};
use bareib_infiniband::administration::Query;
use bareib_infiniband::cm::{ConnectionManager, Progress};
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::{
    Completion, Finished, Operation, QpConfig, QpId, QpKind, RdmaVerbs, RemoteMemory, SrqId, Verbs,
    Work, WorkError,
};
use bareib_infiniband::wire::cm::RejectReason;
use bareib_infiniband::wire::mad::padded;
use bareib_infiniband::wire::sa::PathRecord;
use bareib_infiniband::{PKey, PortNumber, Qpn};
use bareib_ipoib::wire::{CONNECTED_FRAME_BYTES, PrivateData};
use bareib_mlx4::Mlx4;
use bareib_platform::BufferPool;

use crate::{HostId, World};

const PORT: PortNumber = PortNumber(1);
const CONNECTIONS: usize = 16;
const SEND_DEPTH: usize = 16;
const BUFFER_BYTES: usize = 256 << 10;
const STEP: Duration = Duration::from_micros(100);
const WAIT_LIMIT: Duration = Duration::from_secs(10);

/// A card with its management agents and a connection manager. It runs only within its own calls.
pub struct Peer {
    card: Mlx4<Function>,
    management: Management,
    connections: ConnectionManager,
    buffers: BufferPool,
    outcomes: Vec<Result<(), WorkError>>,
}

impl Peer {
    /// Plugs it in, and waits until its port is active.
    pub fn join(world: &mut World) -> Self {
        Self::join_with(world, QpKind::Connected)
    }

    /// The same, for [`write`](Self::write) in place of sends.
    pub fn join_for_rdma(world: &mut World) -> Self {
        Self::join_with(world, |_| QpKind::Rdma)
    }

    fn join_with(world: &mut World, kind: fn(SrqId) -> QpKind) -> Self {
        let (machine, mut arena) = world.subnet.add_machine(MachineConfig::default()).unwrap();
        let mut card = Mlx4::new(machine.function(), &mut arena).unwrap();
        let management = Management::new(&mut card, &mut arena, 1).unwrap();
        let srq = card.declare_srq(&mut arena, 1).unwrap();
        let config = QpConfig::new(kind(srq), SEND_DEPTH, 1);
        let declare = &mut |arena: &mut _| card.declare_qp(arena, config);
        let connections = ConnectionManager::new(&mut arena, CONNECTIONS, 1, declare).unwrap();
        let buffers = BufferPool::new(&mut arena, SEND_DEPTH, BUFFER_BYTES).unwrap();
        card.power_on(arena);
        let mut peer = Self { card, management, connections, buffers, outcomes: Vec::new() };
        peer.wait(world, |peer| peer.management.port(PORT).attributes()?.is_active().then_some(()));
        peer
    }

    /// Opens a connection to the IPoIB interface of `host`, and keeps it for ever.
    pub fn connect(&mut self, world: &mut World, host: HostId) -> QpId {
        let hardware = world[host].link_info().hardware;
        let mut query = Query::<PathRecord>::default();
        query.find_path(self.management.port_mut(PORT), hardware.gid, PKey::DEFAULT);
        let path = self.wait(world, |peer| match query.answer(peer.management.port_mut(PORT)) {
            Poll::Ready(path) => Some(path.unwrap()),
            Poll::Pending => None,
        });
        let offer = PrivateData { qpn: Qpn(2), receive_bytes: CONNECTED_FRAME_BYTES as u32 };
        let (port, service, offer) =
            (self.management.port(PORT), hardware.service(), padded(offer.to_bytes()));
        let connection = self.connections.reserve(world.now()).unwrap();
        self.connections.request(&connection, &self.card, (port, &path), service, offer);
        self.wait(world, |peer| match peer.connections.progress(&connection) {
            Progress::Connecting => None,
            Progress::Established { qp, .. } => Some(qp),
            other => panic!("the connection came to nothing: {other:?}"),
        })
    }

    /// Sends a frame of each size, all of whose bytes are `fill`. Returns how each send ended.
    pub fn send(
        &mut self,
        world: &mut World,
        qp: QpId,
        fill: u8,
        sizes: impl IntoIterator<Item = usize>,
    ) -> Vec<Result<(), WorkError>> {
        for bytes in sizes {
            let mut buffer = self.wait(world, |peer| peer.buffers.take());
            buffer[..bytes].fill(fill);
            self.card.post_send(qp, buffer, bytes, None).unwrap();
        }
        self.wait(world, |peer| (peer.buffers.lent() == 0).then_some(()));
        std::mem::take(&mut self.outcomes)
    }

    /// Sends one frame, which must arrive.
    pub fn send_frame(&mut self, world: &mut World, qp: QpId, frame: &[u8]) {
        let mut buffer = self.wait(world, |peer| peer.buffers.take());
        buffer[..frame.len()].copy_from_slice(frame);
        self.card.post_send(qp, buffer, frame.len(), None).unwrap();
        self.wait(world, |peer| peer.outcomes.pop()).unwrap();
    }

    /// Tries an RDMA write of `data`.
    pub fn write(
        &mut self,
        world: &mut World,
        qp: QpId,
        remote: RemoteMemory,
        data: &[u8],
    ) -> Result<(), WorkError> {
        let mut buffer = self.wait(world, |peer| peer.buffers.take());
        buffer[..data.len()].copy_from_slice(data);
        self.card
            .post_work(qp, Work::new(Operation::Write(remote), buffer, 0..data.len()))
            .unwrap();
        self.wait(world, |peer| peer.outcomes.pop())
    }

    fn wait<T>(&mut self, world: &mut World, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = world.now() + WAIT_LIMIT;
        loop {
            if let Some(outcome) = check(self) {
                return outcome;
            }
            assert!(world.now() < deadline, "the peer has waited for {WAIT_LIMIT:?}");
            self.pass(world);
            world.run_for(STEP);
        }
    }

    fn pass(&mut self, world: &World) {
        let (Self { card, management, connections, .. }, now) = (&mut *self, world.now());
        card.poll(now);
        while let Some(event) = card.next_event() {
            management.handle_event(&event);
        }
        let mut sent = Vec::new();
        while let Some(completion) = card.next_completion() {
            if !management.owns(&completion) {
                sent.push(completion);
            } else if let Some(datagram) = management.complete(completion) {
                let refuse = |_: &_| Err(RejectReason::INVALID_SERVICE_ID);
                connections.receive(now, card, management, &datagram, refuse);
            }
        }
        connections.poll(card, management);
        management.poll(now, card);
        card.flush();
        for completion in sent {
            let (buffer, result) = match completion {
                Completion::Sent { buffer, result, .. } => (buffer, result),
                Completion::Rdma { finished: Finished { work, result }, .. } => {
                    (work.memory.into_buffer().unwrap(), result.map(drop))
                }
                _ => unreachable!(),
            };
            self.buffers.put(buffer);
            self.outcomes.push(result);
        }
    }
}
