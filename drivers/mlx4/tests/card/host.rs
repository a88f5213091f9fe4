//! One machine with the driver, a small subnet management agent, and a ledger of its buffers.

use std::collections::{BTreeSet, VecDeque};
use std::task::Poll;

use bareib_hosted::{Function, Machine, MachineConfig, Subnet};
use bareib_infiniband::verbs::*;
use bareib_infiniband::wire::mad::{Class, MAD_BYTES};
use bareib_infiniband::wire::packet::Grh;
use bareib_infiniband::wire::smp::{PortInfo, PortState, Smp};
use bareib_infiniband::{Lid, PortNumber, QKey, Qpn, ServiceLevel};
use bareib_mlx4::Mlx4;
use bareib_platform::{Arena, DmaBuffer, Instant, Report};

pub(crate) const QKEY: QKey = QKey(0xb1b);
pub(crate) const DATAGRAM_BYTES: usize = Grh::BYTES + 4096;
pub(crate) const FRAME_BYTES: usize = 65524;
pub(crate) const DEPTH: usize = 40;
pub(crate) const SRQ_DEPTH: usize = 16;
/// Follows each large buffer in memory.
const GUARD: [u8; 64] = [0x5a; _];
const MANAGEMENT_DEPTH: usize = 8;

pub(crate) const QP0: [QpId; 2] = [QpId(0), QpId(1)];
pub(crate) const QP1: [QpId; 2] = [QpId(2), QpId(3)];
pub(crate) const UD: [QpId; 2] = [QpId(4), QpId(5)];
pub(crate) const RC: [QpId; 2] = [QpId(6), QpId(7)];
pub(crate) const SRQ: ReceiveQueue = ReceiveQueue::Shared(SrqId(0));

pub(crate) type Received = Result<(Arrival, Vec<u8>), WorkError>;

pub(crate) struct Host {
    pub(crate) machine: Machine,
    pub(crate) driver: Mlx4<Function>,
    /// The port that the test uses.
    pub(crate) port: PortNumber,
    pub(crate) events: Vec<Event>,
    /// Completions, but for those of QP0.
    pub(crate) sent: Vec<Result<(), WorkError>>,
    pub(crate) received: Vec<Received>,
    /// Whether it sleeps until an interrupt or its deadline.
    pub(crate) asleep: bool,
    /// Whether it leaves completions in the queue.
    pub(crate) neglects_completions: bool,
    small: Vec<DmaBuffer>,
    large: Vec<DmaBuffer>,
    guards: Vec<DmaBuffer>,
    posted: BTreeSet<u64>,
    /// Management packets and their senders. The first is with the firmware.
    smps: VecDeque<(Smp, Lid)>,
}

impl Host {
    pub(crate) fn new(subnet: &Subnet, config: MachineConfig, connections: usize) -> Self {
        let cabled = config.cabled.iter().flatten().copied();
        let port = cabled.chain(config.profile.infiniband_ports()).next().unwrap_or(PortNumber(1));
        let (machine, arena) = subnet.add_machine(config).unwrap();
        Self::boot(machine, arena, port, connections)
    }

    pub(crate) fn boot(
        machine: Machine,
        mut arena: Arena,
        port: PortNumber,
        connections: usize,
    ) -> Self {
        let mut driver = Mlx4::new(machine.function(), &mut arena).unwrap();
        let srq = driver.declare_srq(&mut arena, SRQ_DEPTH).unwrap();
        let ports = [PortNumber(1), PortNumber(2)];
        let special = [ports.map(QpKind::SubnetManagement), ports.map(QpKind::GeneralServices)];
        let configs = (special.concat().into_iter())
            .map(|kind| QpConfig::new(kind, MANAGEMENT_DEPTH, MANAGEMENT_DEPTH))
            .chain([QpConfig::new(QpKind::Datagram, DEPTH, DEPTH); 2])
            .chain(vec![QpConfig::new(QpKind::Connected(srq), DEPTH, 0); connections]);
        for (index, config) in configs.enumerate() {
            assert_eq!(driver.declare_qp(&mut arena, config), Ok(QpId(index as u16)));
        }
        let small = (0..6 * DEPTH).map(|_| arena.dma(DATAGRAM_BYTES, 1).unwrap()).collect();
        let (large, guards) = (0..2 * SRQ_DEPTH)
            .map(|_| {
                let (buffer, mut guard) =
                    (arena.dma(FRAME_BYTES, 1).unwrap(), arena.dma(64, 1).unwrap());
                guard.copy_from_slice(&GUARD);
                (buffer, guard)
            })
            .unzip();
        driver.power_on(arena);
        Self {
            machine,
            driver,
            port,
            events: Vec::new(),
            sent: Vec::new(),
            received: Vec::new(),
            asleep: false,
            neglects_completions: false,
            small,
            large,
            guards,
            posted: BTreeSet::new(),
            smps: VecDeque::new(),
        }
    }

    pub(crate) fn qp0(&self) -> QpId {
        QP0[usize::from(self.port.0) - 1]
    }

    pub(crate) fn qp1(&self) -> QpId {
        QP1[usize::from(self.port.0) - 1]
    }

    pub(crate) fn port_info(&self) -> PortInfo {
        self.machine.card().port_info(self.port).unwrap()
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.driver.qp_state(UD[0]) == QpState::Ready && self.port_info().state == PortState::ACTIVE
    }

    /// Where its first datagram queue pair is.
    pub(crate) fn address(&self) -> Destination {
        Destination::new(self.port_info().lid, self.driver.qpn(UD[0]), QKEY, ServiceLevel(0))
    }

    pub(crate) fn count(&self, event: &Event) -> usize {
        self.events.iter().filter(|it| *it == event).count()
    }

    pub(crate) fn failures(&self) -> Vec<String> {
        self.reports(|event| if let Event::Failed(it) = event { Some(it) } else { None })
    }

    pub(crate) fn notices(&self) -> Vec<String> {
        self.reports(|event| if let Event::Notice(it) = event { Some(it) } else { None })
    }

    fn reports(&self, pick: fn(&Event) -> Option<&Report>) -> Vec<String> {
        self.events.iter().filter_map(pick).map(Report::to_string).collect()
    }

    pub(crate) fn buffers_posted(&self) -> usize {
        self.posted.len()
    }

    pub(crate) fn guards_are_whole(&self) -> bool {
        self.guards.iter().all(|guard| **guard == GUARD)
    }

    pub(crate) fn start_datagrams(&mut self, qp: QpId, qkey: QKey) {
        self.driver.start_qp(qp, QpParameters::datagram(self.port, 0, qkey)).unwrap();
        self.fill(ReceiveQueue::Own(qp));
    }

    /// Posts receive buffers until the queue is full, and counts them.
    pub(crate) fn fill(&mut self, queue: ReceiveQueue) -> usize {
        let bytes = if queue == SRQ { FRAME_BYTES } else { DATAGRAM_BYTES };
        (0..).take_while(|_| self.post(bytes, |it, buffer| it.post_receive(queue, buffer))).count()
    }

    /// Returns whether the driver took the message.
    pub(crate) fn send(&mut self, qp: QpId, message: &[u8], to: Option<&Destination>) -> bool {
        self.post(message.len(), |driver, mut buffer| {
            buffer[..message.len()].copy_from_slice(message);
            driver.post_send(qp, buffer, message.len(), to)
        })
    }

    /// Offers a buffer of at least `bytes` to the driver, and enters it in the ledger if it is taken.
    pub(crate) fn post(
        &mut self,
        bytes: usize,
        call: impl FnOnce(&mut Mlx4<Function>, DmaBuffer) -> Result<(), DmaBuffer>,
    ) -> bool {
        let buffer = self.pool(bytes).pop().expect("a spare buffer");
        self.posted.insert(buffer.address().0);
        call(&mut self.driver, buffer).map_err(|buffer| self.take_back(buffer)).is_ok()
    }

    fn pool(&mut self, bytes: usize) -> &mut Vec<DmaBuffer> {
        if bytes > DATAGRAM_BYTES { &mut self.large } else { &mut self.small }
    }

    fn take_back(&mut self, mut buffer: DmaBuffer) {
        assert!(self.posted.remove(&buffer.address().0), "{buffer:?} came back twice");
        // A card that still reads it would now send nonsense.
        buffer[..64].fill(0xdd);
        self.pool(buffer.capacity()).push(buffer);
    }

    /// One round of a node's loop, which ends by trying to sleep.
    pub(crate) fn pass(&mut self, now: Instant) {
        self.driver.poll(now);
        while let Some(event) = self.driver.next_event() {
            if event == Event::Started
                && self.driver.link_layer(self.port) == Some(LinkLayer::InfiniBand)
            {
                self.smps.clear();
                self.start_datagrams(self.qp0(), QKey(0));
                self.start_datagrams(self.qp1(), QKey::GENERAL_SERVICES);
                self.start_datagrams(UD[0], QKEY);
                assert_eq!(self.fill(SRQ), SRQ_DEPTH);
            }
            self.events.push(event);
        }
        if !self.neglects_completions {
            self.collect();
        }
        self.answer_smps();
        self.driver.flush();
        self.asleep = self.driver.arm() != Arming::MorePending || self.neglects_completions;
    }

    pub(crate) fn collect(&mut self) {
        while let Some(completion) = self.driver.next_completion() {
            self.complete(completion);
        }
    }

    fn complete(&mut self, completion: Completion) {
        match completion {
            Completion::Sent { qp, buffer, result } => {
                if !QP0.contains(&qp) {
                    self.sent.push(result);
                }
                self.take_back(buffer);
            }
            Completion::Received { queue, buffer, result } => {
                let start = if queue == SRQ { 0 } else { Grh::BYTES };
                let result = result.map(|arrival| (arrival, buffer[start..arrival.bytes].to_vec()));
                self.take_back(buffer);
                if queue != ReceiveQueue::Own(self.qp0()) {
                    self.received.push(result);
                } else if let Ok((arrival, bytes)) = result {
                    self.smps.push_back((Smp::parse(&bytes).unwrap(), arrival.source_lid));
                    self.fill(queue);
                }
            }
            other => panic!("{other:?}"),
        }
    }

    fn answer_smps(&mut self) {
        while let Some(&(request, sender)) = self.smps.front() {
            match self.driver.submit_local_mad(self.port, &request.to_bytes(), Some(sender)) {
                Ok(()) | Err(ControlError::Busy) => {}
                Err(_) => return,
            }
            let Poll::Ready(reply) = self.driver.local_mad_reply(self.port) else { return };
            self.smps.pop_front();
            let mut reply = Smp::from_bytes(&reply.unwrap());
            if reply.class == Class::SUBNET_DIRECTED {
                reply.returning = true;
                reply.return_path[usize::from(reply.hop_pointer)] = self.port.0;
            }
            let to = Destination::new(sender, Qpn::SUBNET_MANAGEMENT, QKey(0), ServiceLevel(0));
            let reply: [u8; MAD_BYTES] = reply.to_bytes();
            self.send(self.qp0(), &reply, Some(&to));
        }
    }
}
