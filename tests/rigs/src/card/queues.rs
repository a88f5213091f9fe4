//! The test host's rings, contexts and packets.

use bareib_fabric::Adapter;
use bareib_infiniband::wire::packet::{Aeth, Bth, Deth, Lrh, Opcode, Packet};
use bareib_infiniband::{Gid, Lid, PKey, Psn, QKey, Qpn};

use super::{Bytes, Host, LID, PORT, bytes};

// Beyond the reserved ranges of every profile.
pub const EQ: u32 = 28;
pub const CQ: u32 = 0x200;
pub const SRQ: u32 = 0x100;
pub const MPT: u32 = 0x400;
pub const SPECIAL_QPS: u32 = 0x400;
pub const QP: u32 = 0x408;
pub const PD: u32 = 0x12_3456;
pub const PAGE: u32 = 130;
pub const VECTOR: u16 = 3;

pub const KEY: u32 = key(MPT);
pub const QKEY: u32 = 0xb1b;
pub const PEER: Lid = Lid(9);
pub const PEER_QP: u32 = 0x777;
/// Both directions start here, just before the numbers wrap.
pub const FIRST_PSN: Psn = Psn(0xff_fffe);

pub const RC: u32 = 0;
pub const UC: u32 = 1;
pub const UD: u32 = 3;
pub const MLX: u32 = 7;
pub const SIGNALLED: u32 = 0xc;
/// 64 entries of 128 bytes, of which 17 are headroom. 64 receive entries of 32 bytes follow.
const SEND_BYTES: u64 = 64 * 128;

pub const fn key(index: u32) -> u32 {
    index << 8 | 0x77
}

/// A region for all memory, unless more fields are set.
pub fn region(index: u32, flags: u32) -> Bytes {
    bytes().dword(0, flags).dword(8, 0x7700_0000 | index).dword(12, PD).dword(0x28, 1 << 22)
}

pub fn segment(length: usize, key: u32, address: u64) -> Bytes {
    bytes().dword(0, length as u32).dword(4, key).qword(8, address)
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// An EQ or a CQ.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub ring: u64,
    pub entries: u32,
    pub record: u64,
    pub read: u32,
}

impl Ring {
    /// Reads the next entry, if it is there, without telling the card.
    pub fn take(&mut self, host: &mut Host) -> Option<Bytes> {
        let entry = host.load(self.ring + u64::from(self.read % self.entries) * 32, 32);
        let is_valid = (entry.0[31] >> 7 != 0) == (self.read & self.entries != 0);
        self.read += u32::from(is_valid);
        is_valid.then_some(entry)
    }
}

#[derive(Clone)]
pub struct Qp {
    pub number: u32,
    pub ring: u64,
    pub record: u64,
    /// With every field of every transition.
    pub context: Bytes,
    pub sends: u32,
    pub receives: u32,
}

impl Qp {
    pub fn mailbox(&self, optional: u32) -> Bytes {
        bytes().dword(0, optional).put(8, &self.context.0)
    }

    pub fn with(mut self, offset: usize, field: &[u8]) -> Self {
        self.context = self.context.put(offset, field);
        self
    }
}

impl Host {
    /// A zeroed ring, and the context that EQs and CQs share.
    pub fn plan_ring(&mut self, log_entries: u32) -> (Ring, Bytes) {
        let (ring, record) = (self.allocate(32 << log_entries), self.allocate(8));
        let mtt = self.translate(ring, 32 << log_entries);
        let context = bytes()
            .dword(0x0c, log_entries << 24 | PAGE)
            .dword(0x14, EQ)
            .qword(0x18, mtt)
            .qword(0x38, record);
        (Ring { ring, entries: 1 << log_entries, record, read: 0 }, context)
    }

    pub fn create_eq(
        &mut self,
        number: u32,
        log_entries: u32,
        adjust: impl Fn(Bytes) -> Bytes,
    ) -> Ring {
        let (eq, context) = self.plan_ring(log_entries);
        let context =
            context.dword(0, 10 << 8).dword(0x0c, log_entries << 24).dword(0x14, VECTOR.into());
        self.succeed(0x13, number, &adjust(context.qword(0x38, 0)));
        eq
    }

    pub fn create_cq(
        &mut self,
        number: u32,
        log_entries: u32,
        adjust: impl Fn(Bytes) -> Bytes,
    ) -> Ring {
        let (cq, context) = self.plan_ring(log_entries);
        self.succeed(0x16, number, &adjust(context));
        cq
    }

    pub fn ring_eq(&mut self, number: u32, value: u32) {
        self.ring(number / 4, 0x800 + 8 * u64::from(number % 4), &value.to_be_bytes());
    }

    pub fn arm(&mut self, page: u32, sequence: u32, command: u32) {
        let doorbell = bytes().dword(0, sequence << 28 | command << 24 | CQ).dword(4, self.cq.read);
        self.ring(page, 0x20, &doorbell.0);
    }

    pub fn next_event(&mut self) -> Option<Bytes> {
        let mut events = self.events;
        let event = events.take(self);
        self.events = events;
        self.ring_eq(EQ, events.read & 0xff_ffff);
        event
    }

    /// The type of each event that waits.
    pub fn event_types(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.next_event()).map(|event| event.0[1]).collect()
    }

    pub fn next_completion(&mut self) -> Option<Bytes> {
        let mut cq = self.cq;
        let completion = cq.take(self);
        self.cq = cq;
        self.store(cq.record, &(cq.read & 0xff_ffff).to_be_bytes());
        completion
    }

    /// For each completion that waits: `'s'` or `'r'`, its index, and its syndrome or zero.
    pub fn outcomes(&mut self) -> Vec<(char, u16, u8)> {
        let outcome = |cqe: Bytes| {
            let syndrome = if cqe.0[31] & 0x1f == 0x1e { cqe.0[27] } else { 0 };
            (if cqe.0[31] & 0x40 != 0 { 's' } else { 'r' }, (cqe.get(24) >> 16) as u16, syndrome)
        };
        std::iter::from_fn(|| self.next_completion()).map(outcome).collect()
    }

    /// The memory and context of a queue pair that the card does not know yet.
    ///
    /// Its MTU is 1024, its timeout 4.2 ms and its RNR pause 0.64 ms. It retries each fault twice.
    pub fn plan(&mut self, number: u32, service: u32) -> Qp {
        let (ring, record) = (self.allocate(3 * 4096), self.allocate(4));
        self.store(ring, &[0xff; SEND_BYTES as usize]);
        let context = bytes()
            .dword(0x00, service << 16)
            .dword(0x04, PD)
            .put(0x08, &[3 << 5 | 30, 6 << 3 | 1, 6 << 3 | 3])
            .dword(0x0c, PAGE)
            .dword(0x14, PEER_QP)
            .dword(0x1c, PEER.0.into())
            .put(0x20, &[10 << 3])
            .put(0x38, &[0x83])
            .dword(0x70, 2 << 16 | 2 << 13)
            .dword(0x78, FIRST_PSN.0)
            .dword(0x7c, CQ)
            .dword(0x94, 12 << 24 | FIRST_PSN.0)
            .dword(0x9c, CQ)
            .qword(0xa0, record)
            .dword(0xa8, QKEY)
            .qword(0xc8, self.translate(ring, 3 * 4096));
        Qp { number, ring, record, context, sends: 0, receives: 0 }
    }

    /// Takes a planned queue pair to RTS.
    #[track_caller]
    pub fn bring_up(&mut self, qp: Qp) -> Qp {
        for opcode in [0x19, 0x1a, 0x1b] {
            self.succeed(opcode, qp.number, &qp.mailbox(0));
        }
        assert!(self.drain().is_empty());
        qp
    }

    pub fn qp(&mut self, number: u32, service: u32) -> Qp {
        let qp = self.plan(number, service);
        self.bring_up(qp)
    }

    pub fn query(&mut self, qp: &Qp) -> Bytes {
        assert_eq!(self.command(0x22, 0, 0, qp.number), 0);
        Bytes(self.output().0.split_off(8))
    }

    pub fn state(&mut self, qp: &Qp) -> u32 {
        self.query(qp).get(0) >> 28
    }

    /// An SRQ of eight entries of 32 bytes, linked in the order 0, 3, 6, 1, 4, 7, 2, 5, each with
    /// a buffer of 4096 bytes. Returns the addresses of its doorbell record and its buffers.
    pub fn create_srq(&mut self) -> (u64, u64) {
        let (ring, record, buffers) =
            (self.allocate(256), self.allocate(4), self.allocate(8 * 4096));
        for index in 0..8 {
            let entry = bytes()
                .dword(0, (index as u32 + 3) % 8)
                .put(16, &segment(4096, KEY, buffers + index * 4096).0);
            self.store(ring + index * 32, &entry.0);
        }
        let mtt = self.translate(ring, 256);
        let context = bytes()
            .dword(0, 3 << 24 | SRQ)
            .put(4, &[1])
            .qword(0x10, mtt)
            .dword(0x18, PD)
            .qword(0x28, record);
        self.succeed(0x35, SRQ, &context);
        (record, buffers)
    }

    /// Fills a send entry, and flips its owner bit. `body` is the entry from byte 8 on.
    pub fn queue_send(&mut self, qp: &mut Qp, opcode: u32, body: &Bytes) {
        let size = (8 + body.0.len()).div_ceil(16) as u32;
        let entry = bytes().dword(0, (qp.sends / 64) << 31 | opcode).dword(4, size).put(8, &body.0);
        self.store(qp.ring + u64::from(qp.sends % 64) * 128, &entry.0);
        qp.sends += 1;
    }

    pub fn ring_send(&mut self, qp: &Qp) {
        self.ring(PAGE, 0x14, &(qp.number << 8).to_be_bytes());
    }

    /// Posts a send, and returns the packets that leave at once.
    pub fn send(&mut self, qp: &mut Qp, body: &Bytes) -> Vec<Vec<u8>> {
        self.queue_send(qp, 0x0a, body);
        self.ring_send(qp);
        self.drain()
    }

    /// A data segment for a new copy of `payload`.
    pub fn data(&mut self, payload: &[u8]) -> Bytes {
        let address = self.allocate(payload.len() as u64);
        self.store(address, payload);
        segment(payload.len(), KEY, address)
    }

    pub fn post_scatter(&mut self, qp: &mut Qp, list: &Bytes) {
        let entry = bytes().dword(20, 0x100).put(0, &list.0);
        self.store(qp.ring + SEND_BYTES + u64::from(qp.receives % 64) * 32, &entry.0);
        qp.receives += 1;
        self.store(qp.record, &(qp.receives & 0xffff).to_be_bytes());
    }

    /// Posts a new buffer, and returns its address.
    pub fn post_receive(&mut self, qp: &mut Qp, length: usize) -> u64 {
        let address = self.allocate(length as u64);
        self.post_scatter(qp, &segment(length, KEY, address));
        address
    }

    pub fn arrive(&mut self, packet: Packet<'_>) {
        let mut wire = Vec::new();
        packet.emit(&mut wire);
        self.card.receive(self.now, PORT, &wire);
    }
}

/// The body of a signalled RC send.
pub fn reliable(data: &Bytes) -> Bytes {
    bytes().dword(0, SIGNALLED).put(8, &data.0)
}

/// The body of a signalled UD send.
pub fn unreliable(lid: Lid, qpn: u32, data: &Bytes) -> Bytes {
    bytes()
        .dword(0, SIGNALLED)
        .dword(8, 1 << 24 | PD)
        .dword(12, lid.0.into())
        .dword(40, qpn)
        .dword(44, QKEY)
        .put(56, &data.0)
}

/// A packet from the peer.
pub fn packet(opcode: Opcode, qpn: u32, psn: Psn, payload: &[u8]) -> Packet<'_> {
    Packet {
        lrh: Lrh { source: PEER, destination: LID, ..Lrh::default() },
        bth: Bth {
            opcode,
            pkey: PKey::DEFAULT,
            destination: Qpn(qpn),
            ack_request: true,
            psn,
            ..Bth::default()
        },
        payload,
        ..Packet::default()
    }
}

pub fn datagram(qpn: u32, payload: &[u8]) -> Packet<'_> {
    let deth = Some(Deth { qkey: QKey(QKEY), source: Qpn(PEER_QP) });
    Packet { deth, ..packet(Opcode::UD_SEND_ONLY, qpn, Psn(0), payload) }
}

pub fn acknowledgement(syndrome: u8, psn: Psn) -> Packet<'static> {
    Packet {
        aeth: Some(Aeth { syndrome, message_sequence: 0 }),
        ..packet(Opcode::RC_ACKNOWLEDGE, QP, psn, &[])
    }
}

pub fn parsed(packets: &[Vec<u8>]) -> Vec<Packet<'_>> {
    packets.iter().map(|packet| Packet::parse(packet).unwrap()).collect()
}

pub fn group(number: u8) -> Gid {
    Gid([0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, number])
}

pub fn group_entry(group: Gid, next: u32, members: &[u32]) -> Bytes {
    let entry = bytes().dword(0, next << 6).dword(4, members.len() as u32).put(16, &group.0);
    members.iter().fold(entry, |entry, &member| {
        let end = entry.0.len();
        entry.dword(end, member)
    })
}

pub fn multicast(lid: Lid, group: Gid, data: &Bytes) -> Bytes {
    unreliable(lid, 0xff_ffff, data).put(13, &[0x80]).put(24, &group.0)
}
