//! Rule 20: memory windows.

use bareib_connectx::{Profile, Rule};
use bareib_infiniband::wire::packet::{Opcode, Reth};
use bareib_test_rigs::card::*;

const WINDOW: u32 = MPT + 9;
const BOUND_KEY: u32 = key(WINDOW) + 1;
const ALLOWS_WINDOWS: u32 = 1 << 15;
const MAY_WRITE: u32 = 1 << 30;
const MAY_READ: u32 = 1 << 29;
const TYPE_1: u32 = 0;
const TYPE_2: u32 = 1 << 31;
const ZERO_BASED: u32 = 1 << 30;

struct Rig {
    host: Host,
    qp: Qp,
    /// The first byte of a region of 1000, which peers cannot reach by its own key.
    memory: u64,
    packets: u32,
}

impl Rig {
    fn new(kind: u32, region_flags: u32) -> Self {
        let mut host = Host::powered(Profile::default());
        host.run_firmware();
        host.map_icm(None);
        host.succeed(0x07, 0, &init_hca().dword(0xf8, 1 << 31 | 11));
        host.create_queues();
        host.activate(PORT, LID);
        let (context, memory) = host.plan_region(EXPOSED, 1000);
        host.succeed(0x0d, EXPOSED, &context.dword(0, region_flags));
        host.succeed(0x0d, WINDOW, &window(kind));
        Self { qp: host.rdma_qp(QP), host, memory, packets: 0 }
    }

    fn bound(kind: u32, rights: u32) -> Self {
        let mut rig = Self::new(kind, ALLOWS_WINDOWS | 0xd00);
        assert_eq!(rig.run(work::BIND, &bind(kind, rights, BOUND_KEY, 10)), 0);
        rig
    }

    fn run(&mut self, opcode: u32, body: &Bytes) -> u8 {
        assert!(self.host.request(&mut self.qp, opcode, body).is_empty());
        self.host.outcomes()[0].2
    }

    /// The answer to a peer's write of two bytes.
    fn write(&mut self, key: u32, address: u64) -> u8 {
        let reth = Reth { address, key, bytes: 2 };
        self.host.arrive(naming(Opcode::RC_WRITE_ONLY, self.packets, reth, b"ab"));
        self.packets += 1;
        answers(&mut self.host)[0].0
    }
}

fn window(kind: u32) -> Bytes {
    let context = region(WINDOW, 0).dword(0x28, 0);
    match kind & TYPE_2 {
        0 => context,
        _ => context.dword(4, 1 << 7).dword(12, INVALIDATION | PD),
    }
}

/// The window starts at the region's byte 100.
fn bind(kind: u32, rights: u32, key: u32, length: u64) -> Bytes {
    let keys = bytes().dword(0, rights).dword(4, kind).dword(8, key).dword(12, REMOTE_KEY);
    reliable(&keys.qword(16, START + 100).qword(24, length))
}

#[test]
fn rule_20_a_window_opens_only_its_own_range_with_its_own_key_and_rights() {
    let mut rig = Rig::bound(TYPE_1, MAY_WRITE);
    assert_eq!(rig.write(BOUND_KEY, START + 108), ACK);
    assert_eq!(rig.host.load(rig.memory + 108, 2).0, b"ab");
    for (rights, key, offset) in [
        (MAY_WRITE, BOUND_KEY, 109),
        (MAY_WRITE, BOUND_KEY, 99),
        (MAY_WRITE, key(WINDOW), 100),
        (MAY_WRITE, REMOTE_KEY, 100),
        (MAY_READ, BOUND_KEY, 100),
    ] {
        assert_eq!(Rig::bound(TYPE_1, rights).write(key, START + offset), ACCESS_ERROR);
    }
}

#[test]
fn rule_20_a_region_cannot_go_while_a_window_is_on_it() {
    let mut rig = Rig::bound(TYPE_1, MAY_WRITE);
    assert_eq!(rig.host.submit(0x0f, EXPOSED, &bytes()), 0x21);
    assert_eq!(rig.run(work::BIND, &bind(TYPE_1, 0, BOUND_KEY + 1, 0)), 0);
    rig.host.succeed(0x0f, EXPOSED, &bytes());
    assert_eq!(rig.write(BOUND_KEY + 1, START + 100), ACCESS_ERROR);
    rig.host.expect_clean();
}

#[test]
fn rule_20_a_window_of_type_2_serves_one_queue_pair_until_it_is_invalidated() {
    let mut rig = Rig::bound(TYPE_2 | ZERO_BASED, MAY_WRITE);
    assert_eq!(rig.write(BOUND_KEY, 0), ACK);
    assert_eq!(rig.host.load(rig.memory + 100, 2).0, b"ab");
    assert_eq!(rig.run(work::INVALIDATE, &invalidation(BOUND_KEY)), 0);
    assert_eq!(rig.write(BOUND_KEY, 0), ACCESS_ERROR);

    let mut rig = Rig::new(TYPE_2, ALLOWS_WINDOWS | 0xd00);
    rig.qp = rig.host.rdma_qp(QP + 1);
    assert_eq!(rig.run(work::BIND, &bind(TYPE_2, MAY_WRITE, BOUND_KEY, 10)), 0);
    assert_eq!(rig.write(BOUND_KEY, START + 100), ACCESS_ERROR);
}

#[test]
fn rule_20_a_wrong_bind_ends_in_error() {
    let good = bind(TYPE_1, MAY_WRITE, BOUND_KEY, 10);
    for (mut rig, body) in [
        (Rig::new(TYPE_1, 0xd00), good.clone()),
        (Rig::new(TYPE_1, ALLOWS_WINDOWS | 0x500), good.clone()),
        (Rig::new(TYPE_2, ALLOWS_WINDOWS | 0xd00), good),
        (Rig::bound(TYPE_1, 0), bind(TYPE_1, MAY_WRITE, BOUND_KEY, 901)),
        (Rig::bound(TYPE_1, 0), bind(TYPE_1, MAY_WRITE, key(WINDOW + 1), 10)),
        (Rig::bound(TYPE_2, 0), bind(TYPE_2, MAY_WRITE, BOUND_KEY + 1, 10)),
    ] {
        assert_eq!(rig.run(work::BIND, &body), 0x06);
        rig.host.expect(Rule::Registration);
    }
    Host::active().refuse(0x0d, WINDOW, &window(TYPE_1), Rule::CommandParameter);
}
