//! A stand-in adapter with the least agent that a manager needs, and a subnet on virtual time.

mod manager;
mod switch;

use std::collections::VecDeque;
use std::time::Duration;

use bareib_fabric::{Adapter, AdapterId, Fabric};
use bareib_infiniband::wire::mad::{Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::wire::sa::{self, JoinState, MemberComponents, MemberRecord, SaData};
use bareib_infiniband::wire::smp::{self, NodeInfo, NodeType, PortInfo, PortState, Smp};
use bareib_infiniband::{Gid, Guid, Lid, Mtu, PKey, PortNumber, QKey, Qpn};
use bareib_platform::Instant;

pub use self::switch::{MULTICAST_TABLE, SWITCH_INFO, SWITCH_LID, directed};

pub const PORT: PortNumber = PortNumber(1);
pub const BROADCAST: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes());
pub const DATA_QPN: Qpn = Qpn(0x48);

pub struct Card {
    pub guid: Guid,
    pub info: PortInfo,
    pub pkeys: [PKey; smp::PKEYS_PER_BLOCK],
    pub reregistrations: u32,
    pub partition_writes: u32,
    pub open: bool,
    pub plugged: bool,
    pub to_send: VecDeque<Vec<u8>>,
    /// Everything but the requests that the agent answered.
    pub received: Vec<Vec<u8>>,
}

impl Card {
    pub fn new(guid: u64) -> Self {
        let info = PortInfo {
            capabilities: 1 << 25,
            local_port: PORT,
            width_active: 2,
            speed_active: 4,
            mtu_capacity: Mtu::BYTES_4096,
            lane_capacity: 4,
            ..PortInfo::default()
        };
        Self {
            guid: Guid(guid),
            info,
            pkeys: [PKey(0); _],
            reregistrations: 0,
            partition_writes: 0,
            open: true,
            plugged: false,
            to_send: VecDeque::new(),
            received: Vec::new(),
        }
    }

    pub fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.guid)
    }

    fn answer(&mut self, request: Smp) -> Smp {
        let mut status = Status::OK;
        let data = match (request.attribute, request.method) {
            (smp::NODE_INFO, _) => {
                let (node_type, port_guid) = (NodeType::ADAPTER, self.guid);
                padded(NodeInfo { node_type, port_guid, ..NodeInfo::default() }.to_bytes())
            }
            (smp::PKEY_TABLE, Method::SET) => {
                self.pkeys = smp::pkey_block(&request.data);
                self.partition_writes += 1;
                request.data
            }
            (smp::PKEY_TABLE, _) => {
                std::array::from_fn(|at| self.pkeys[at / 2].0.to_be_bytes()[at % 2])
            }
            (smp::PORT_INFO, Method::SET) => {
                let wanted = PortInfo::from_bytes(&request.data);
                self.reregistrations += u32::from(wanted.client_reregister);
                match wanted.state {
                    PortState::UNCHANGED => {
                        self.info = PortInfo { state: self.info.state, ..wanted }
                    }
                    next if next.0 == self.info.state.0 + 1 => self.info = wanted,
                    _ => status = Status::INVALID_FIELD,
                }
                self.info.to_bytes()
            }
            _ => self.info.to_bytes(),
        };
        let mut response = Smp { method: Method::GET_RESPONSE, status, data, ..request };
        response.returning = request.hop_count > 0;
        response.return_path[usize::from(request.hop_pointer) % 64] = PORT.0;
        response
    }
}

impl Adapter for Card {
    fn set_cable(&mut self, _: Instant, _: PortNumber, plugged: bool) {
        self.plugged = plugged;
        self.info.state = if plugged { PortState::INIT } else { PortState::DOWN };
    }

    fn is_link_up(&self, _: PortNumber) -> bool {
        self.plugged && self.open
    }

    fn transmit(&mut self, _: Instant, packet: &mut Vec<u8>) -> Option<PortNumber> {
        packet.extend(self.to_send.pop_front()?);
        Some(PORT)
    }

    fn receive(&mut self, _: Instant, _: PortNumber, bytes: &[u8]) {
        let request = Packet::parse(bytes).ok().and_then(|packet| {
            let smp = Smp::parse(packet.payload)?;
            let is_request = matches!(smp.method, Method::GET | Method::SET);
            (smp.class.is_subnet_management() && is_request).then_some((packet.lrh, smp))
        });
        match request {
            Some((lrh, request)) => {
                let response = self.answer(request);
                self.to_send.push_back(smp_packet(lrh.destination, lrh.source, response));
            }
            None => self.received.push(bytes.to_vec()),
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        (!self.to_send.is_empty()).then_some(Instant::ZERO)
    }
}

pub fn datagram(source: Lid, destination: Lid, qpn: Qpn, payload: &[u8]) -> Vec<u8> {
    let virtual_lane = if qpn == Qpn::SUBNET_MANAGEMENT { MANAGEMENT_LANE } else { 0 };
    let bth = Bth {
        opcode: Opcode::UD_SEND_ONLY,
        pkey: PKey::DEFAULT,
        destination: qpn,
        ..Bth::default()
    };
    let packet = Packet {
        lrh: Lrh { virtual_lane, source, destination, ..Lrh::default() },
        bth,
        deth: Some(Deth { qkey: QKey::GENERAL_SERVICES, source: qpn }),
        payload,
        ..Packet::default()
    };
    let mut bytes = Vec::new();
    packet.emit(&mut bytes);
    bytes
}

pub fn smp_packet(source: Lid, destination: Lid, smp: Smp) -> Vec<u8> {
    datagram(source, destination, Qpn::SUBNET_MANAGEMENT, &smp.to_bytes())
}

/// Card `n` is cabled to switch port `n + 1`.
pub struct Subnet {
    pub fabric: Fabric<Card>,
    pub now: Instant,
    pub ids: Vec<AdapterId>,
}

impl Subnet {
    pub fn unmanaged(cards: u16) -> Self {
        let (mut fabric, now) = (Fabric::with_cables(cards.max(36).into()), Instant::ZERO);
        let add = |n| fabric.add(now, Card::new(0x100 + u64::from(n)), &[PORT]).unwrap();
        let ids = (0..cards).map(add).collect();
        Self { fabric, now, ids }
    }

    pub fn managed(cards: u16) -> Self {
        let mut subnet = Self::unmanaged(cards);
        subnet.start_manager();
        subnet
    }

    pub fn start_manager(&mut self) {
        self.fabric.start_manager(self.now);
        self.settle();
    }

    pub fn card(&mut self, n: usize) -> &mut Card {
        self.fabric.adapter_mut(self.ids[n])
    }

    /// Does everything that is due, with the clock standing still.
    pub fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.fabric.poll(self.now)), "the fabric never rests");
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.settle();
        while let Some(next) = self.fabric.poll_at().filter(|&next| next <= end) {
            self.now = next;
            self.settle();
        }
        self.now = end;
    }

    /// Sends a packet from card `n`, and returns the payload of the last that it then receives.
    pub fn exchange(&mut self, n: usize, packet: Vec<u8>) -> Option<Vec<u8>> {
        self.card(n).received.clear();
        self.card(n).to_send.push_back(packet);
        self.settle();
        Some(Packet::parse(&self.card(n).received.pop()?).unwrap().payload.to_vec())
    }

    /// Sends data from card `n`, and says which cards got it, unchanged.
    pub fn receivers(&mut self, n: usize, destination: Lid, bytes: usize) -> Vec<usize> {
        let packet = datagram(self.card(n).info.lid, destination, DATA_QPN, &vec![0xa5; bytes]);
        (0..self.ids.len()).for_each(|each| self.card(each).received.clear());
        self.card(n).to_send.push_back(packet.clone());
        self.settle();
        (0..self.ids.len()).filter(|&each| self.card(each).received == [packet.clone()]).collect()
    }

    pub fn ask_administrator(&mut self, n: usize, request: Mad) -> Option<Mad> {
        let PortInfo { lid, sm_lid, .. } = self.card(n).info;
        let packet = datagram(lid, sm_lid, Qpn::GENERAL_SERVICES, &request.to_bytes());
        self.exchange(n, packet).map(|payload| Mad::parse(&payload).unwrap())
    }

    pub fn membership(
        &mut self,
        n: usize,
        method: Method,
        components: MemberComponents,
        record: MemberRecord,
    ) -> Result<MemberRecord, Status> {
        let request = sa::request(method, sa::MEMBER_RECORD, components.bits(), record.to_bytes());
        let response = self.ask_administrator(n, request).unwrap();
        assert_eq!(response.method, method.response());
        record_in(&response).map(|record| MemberRecord::from_bytes(&record))
    }

    pub fn member(&mut self, n: usize, group: Gid, join_state: JoinState) -> MemberRecord {
        MemberRecord { group, port: self.card(n).gid(), join_state, ..MemberRecord::default() }
    }

    pub fn join_broadcast(&mut self, n: usize) -> Result<MemberRecord, Status> {
        let record = self.member(n, BROADCAST, JoinState::FULL_MEMBER);
        self.membership(n, Method::SET, TO_JOIN, record)
    }
}

pub const TO_JOIN: MemberComponents =
    MemberComponents::GROUP.union(MemberComponents::PORT).union(MemberComponents::JOIN_STATE);

pub fn record_in<const N: usize>(response: &Mad) -> Result<[u8; N], Status> {
    match response.status {
        Status::OK => Ok(leading(&SaData::from_bytes(&response.data).record)),
        status => Err(status),
    }
}
