//! The test host's side of reliable connections: answers, remote regions, and RDMA requests.

use bareib_connectx::Profile;
use bareib_infiniband::wire::packet::{Aeth, AtomicEth, Opcode, Packet, Reth};
use bareib_infiniband::{Lid, Psn};

use super::*;

pub const ACK: u8 = 0x1f;
/// With the pause that the test host's contexts ask for.
pub const RNR: u8 = 0x20 | 12;
pub const SEQUENCE_ERROR: u8 = 0x60;
pub const INVALID_REQUEST: u8 = 0x61;
pub const ACCESS_ERROR: u8 = 0x62;

pub fn psn(packets: u32) -> Psn {
    FIRST_PSN.advanced(packets)
}

pub fn psns(packets: &[Vec<u8>]) -> Vec<Psn> {
    parsed(packets).iter().map(|packet| packet.bth.psn).collect()
}

pub fn answers(host: &mut Host) -> Vec<(u8, Psn)> {
    parsed(&host.drain())
        .iter()
        .map(|packet| (packet.aeth.unwrap().syndrome, packet.bth.psn))
        .collect()
}

/// The opcodes of work requests.
pub mod work {
    pub const SEND_INVALIDATE: u32 = 0x01;
    pub const WRITE: u32 = 0x08;
    pub const WRITE_IMMEDIATE: u32 = 0x09;
    pub const SEND: u32 = 0x0a;
    pub const READ: u32 = 0x10;
    pub const COMPARE_SWAP: u32 = 0x11;
    pub const FETCH_ADD: u32 = 0x12;
    pub const BIND: u32 = 0x18;
    pub const REGISTER: u32 = 0x19;
    pub const INVALIDATE: u32 = 0x1b;
}

/// The region that [`Host::expose`] makes.
pub const EXPOSED: u32 = MPT + 8;
pub const REMOTE_KEY: u32 = key(EXPOSED);
/// Its virtual address, which is not that of a page.
pub const START: u64 = 0x7000_0800;
/// The flags of a mapped region with every right.
pub const ALL_RIGHTS: u32 = 0x7d00;
/// In the dword of an MPT's PD: both kinds of invalidation.
pub const INVALIDATION: u32 = 3 << 24;

impl Qp {
    /// With RRE, RWE and RAE, fast registration, and four reads in each direction.
    pub fn for_rdma(self) -> Self {
        let sending = self.context.get(0x70) | 2 << 21 | 1 << 11;
        self.with(0x70, &sending.to_be_bytes()).with(0x90, &(2_u32 << 21 | 7 << 13).to_be_bytes())
    }
}

impl Host {
    pub fn rdma_qp(&mut self, number: u32) -> Qp {
        let qp = self.plan(number, RC).for_rdma();
        self.bring_up(qp)
    }

    /// The context of region `index` at [`START`], and the physical address of its first byte.
    pub fn plan_region(&mut self, index: u32, length: u64) -> (Bytes, u64) {
        let pages = self.allocate(length + 4096);
        let context = region(index, ALL_RIGHTS)
            .dword(12, INVALIDATION | PD)
            .qword(0x10, START)
            .qword(0x18, length)
            .dword(0x28, 0)
            .qword(0x2c, self.translate(pages, length + 4096))
            .dword(0x38, 12);
        (context, pages + START % 4096)
    }

    pub fn expose(&mut self, length: u64) -> u64 {
        let (context, address) = self.plan_region(EXPOSED, length);
        self.succeed(0x0d, EXPOSED, &context);
        address
    }

    /// Posts a work request, and returns the packets that leave at once.
    pub fn request(&mut self, qp: &mut Qp, opcode: u32, body: &Bytes) -> Vec<Vec<u8>> {
        self.queue_send(qp, opcode, body);
        self.ring_send(qp);
        self.drain()
    }

    /// Sets the fence bit of the last request.
    pub fn fence(&mut self, qp: &Qp) {
        let size = qp.ring + u64::from((qp.sends - 1) % 64) * 128 + 7;
        let fenced = self.load(size, 1).0[0] | 0x40;
        self.store(size, &[fenced]);
    }
}

/// A free region for fast registration, with room for four pages.
pub fn free_region(index: u32, mtt_offset: u64) -> Bytes {
    region(index, 3 << 28 | 0x100)
        .dword(12, 1 << 28 | 1 << 27 | INVALIDATION | PD)
        .dword(0x28, 0)
        .qword(0x2c, mtt_offset)
        .dword(0x34, 4)
}

/// The body of a signalled fast registration at [`START`], with every right and 4 KiB pages.
pub fn registration(key: u32, page_list: u64, length: u64) -> Bytes {
    let head = bytes().dword(0, 0x1f << 27).dword(4, key).qword(8, page_list);
    reliable(&head.qword(16, START).qword(24, length).dword(36, 12).qword(40, 0))
}

pub fn invalidation(key: u32) -> Bytes {
    reliable(&bytes().dword(8, key).qword(24, 0))
}

/// The body of a signalled write or read of the exposed region.
pub fn remote(offset: u64, data: &Bytes) -> Bytes {
    reliable(&bytes().qword(0, START + offset).dword(8, REMOTE_KEY).put(16, &data.0))
}

/// The same for an atomic, whose result goes to the address `result`.
pub fn atomically(offset: u64, [swap_or_add, compare]: [u64; 2], result: u64) -> Bytes {
    let operands = bytes().qword(0, swap_or_add).qword(8, compare);
    remote(offset, &operands.put(16, &segment(8, KEY, result).0))
}

pub fn exposed(offset: u64, bytes: u32) -> Reth {
    Reth { address: START + offset, key: REMOTE_KEY, bytes }
}

/// The peer's packet number `packets`, which names memory.
pub fn naming(opcode: Opcode, packets: u32, reth: Reth, payload: &[u8]) -> Packet<'_> {
    Packet { reth: Some(reth), ..packet(opcode, QP, psn(packets), payload) }
}

pub fn read_request(packets: u32, reth: Reth) -> Packet<'static> {
    naming(Opcode::RC_READ_REQUEST, packets, reth, &[])
}

pub fn fetch_add(packets: u32, Reth { address, key, .. }: Reth, add: u64) -> Packet<'static> {
    let atomic = Some(AtomicEth { address, key, swap_or_add: add, compare: 0 });
    Packet { atomic, ..packet(Opcode::RC_FETCH_ADD, QP, psn(packets), &[]) }
}

/// A packet of the response to a read, or to an atomic.
pub fn response(opcode: Opcode, packets: u32, payload: &[u8]) -> Packet<'_> {
    let aeth = Aeth { syndrome: ACK, message_sequence: 0 };
    Packet {
        aeth: (opcode != Opcode::RC_READ_RESPONSE_MIDDLE).then_some(aeth),
        original: (opcode == Opcode::RC_ATOMIC_ACKNOWLEDGE).then_some(0x0102),
        ..packet(opcode, QP, psn(packets), payload)
    }
}

/// Each packet's opcode, its number since the first, and the length of its payload.
pub fn shapes(packets: &[Vec<u8>]) -> Vec<(u8, u32, usize)> {
    let shape = |it: &Packet| (it.bth.opcode.0, it.bth.psn.since(FIRST_PSN), it.payload.len());
    parsed(packets).iter().map(shape).collect()
}

/// One end of a connection between two cards, with all the retries that there are.
pub fn patient_end(own: Lid, peer: Lid) -> (Host, Qp) {
    let mut host = Host::started(Profile::default());
    host.activate(PORT, own);
    let qp = host.plan(QP, RC).with(0x14, &QP.to_be_bytes()).with(0x1e, &peer.0.to_be_bytes());
    let qp = host.bring_up(qp.with(0x70, &(7_u32 << 16 | 7 << 13).to_be_bytes()).for_rdma());
    (host, qp)
}
