//! Rule 20: fast registration and invalidation.

use bareib_connectx::Rule;
use bareib_infiniband::wire::packet::{Opcode, Packet, Reth};
use bareib_test_rigs::card::*;

/// Another variant of the free region's key.
const NEW_KEY: u32 = REMOTE_KEY + 1;

struct Rig {
    host: Host,
    qp: Qp,
    /// Two pages, and the address of a list that has them in reverse order.
    pages: u64,
    list: u64,
}

impl Rig {
    fn new(adjust: impl Fn(Bytes) -> Bytes) -> Self {
        let mut host = Host::active();
        let (qp, pages, list) = (host.rdma_qp(QP), host.allocate(8192), host.allocate(64));
        host.store(list, &bytes().qword(0, (pages + 4096) | 1).qword(8, pages | 1).0);
        let mtt = host.translate(RAM, 4 * 4096);
        host.succeed(0x0d, EXPOSED, &adjust(free_region(EXPOSED, mtt)));
        Self { host, qp, pages, list }
    }

    fn registered(adjust: impl Fn(Bytes) -> Bytes) -> Self {
        let mut rig = Self::new(adjust);
        assert_eq!(rig.run(work::REGISTER, &registration(NEW_KEY, rig.list, 5000)), 0);
        rig
    }

    /// Returns the syndrome of a request that sends nothing.
    fn run(&mut self, opcode: u32, body: &Bytes) -> u8 {
        assert!(self.host.request(&mut self.qp, opcode, body).is_empty());
        let outcomes = self.host.outcomes();
        assert_eq!(outcomes.len(), 1);
        outcomes[0].2
    }

    #[track_caller]
    fn refuse(mut self, opcode: u32, body: &Bytes) {
        assert_eq!(self.run(opcode, body), 0x06);
        self.host.expect(Rule::Registration);
    }

    /// The answer to the peer's packet number `packets`, a write across the two pages.
    fn write(&mut self, packets: u32, key: u32) -> u8 {
        let reth = Reth { key, ..exposed(2047, 2) };
        self.host.arrive(naming(Opcode::RC_WRITE_ONLY, packets, reth, b"ab"));
        answers(&mut self.host)[0].0
    }

    fn receive_invalidation(&mut self, key: u32) -> u8 {
        self.host.post_receive(&mut self.qp, 10);
        let send = packet(Opcode::RC_SEND_ONLY_INVALIDATE, QP, psn(0), b"done");
        self.host.arrive(Packet { invalidated_key: Some(key), ..send });
        answers(&mut self.host)[0].0
    }
}

fn plain(context: Bytes) -> Bytes {
    context
}

/// Clears one of the flags beside an MPT's PD.
fn without(bit: u32) -> impl Fn(Bytes) -> Bytes {
    move |context| context.clone().dword(12, context.get(12) & !(1 << bit))
}

#[test]
fn atomics_windows_and_the_memory_management_extensions_are_advertised() {
    let mut host = Host::active();
    host.succeed(0x03, 0, &bytes());
    assert_eq!((host.output().get(0x44) >> 16 & 7, host.output().get(0x94)), (5, 0xac2));
}

#[test]
fn rule_20_a_free_region_opens_nothing_until_it_is_registered() {
    assert_eq!(Rig::new(plain).write(0, REMOTE_KEY), ACCESS_ERROR);
    let mut rig = Rig::registered(plain);
    assert_eq!(rig.write(0, NEW_KEY), ACK);
    assert_eq!([rig.host.load(rig.pages + 8191, 1).0, rig.host.load(rig.pages, 1).0], [b"a", b"b"]);
    assert_eq!(rig.write(1, REMOTE_KEY), ACCESS_ERROR);
    rig.host.expect_clean();
}

#[test]
fn rule_20_a_registration_gives_only_its_own_rights_and_length() {
    for (rights, length) in [(0x17 << 27, 5000), (0x1f << 27, 2048)] {
        let mut rig = Rig::new(plain);
        let body = registration(NEW_KEY, rig.list, length).dword(8, rights);
        assert_eq!((rig.run(work::REGISTER, &body), rig.write(0, NEW_KEY)), (0, ACCESS_ERROR));
    }
}

#[test]
fn rule_20_a_local_invalidation_waits_for_the_requests_before_it() {
    let mut rig = Rig::registered(plain);
    assert_eq!(rig.host.send(&mut rig.qp, &reliable(&segment(8, NEW_KEY, START))).len(), 1);
    rig.host.queue_send(&mut rig.qp, work::INVALIDATE, &invalidation(NEW_KEY));
    rig.host.queue_send(&mut rig.qp, work::INVALIDATE, &invalidation(NEW_KEY));
    rig.host.request(&mut rig.qp, work::REGISTER, &registration(NEW_KEY + 1, rig.list, 5000));
    assert_eq!(rig.write(0, NEW_KEY), ACK);
    rig.host.arrive(acknowledgement(ACK, psn(0)));
    rig.host.drain();
    let ends: Vec<_> =
        std::iter::from_fn(|| rig.host.next_completion()).map(|it| it.0[31]).collect();
    assert_eq!(ends, [0x4a, 0x5b, 0x5b, 0x59]);
    assert_eq!((rig.write(1, NEW_KEY + 1), rig.write(2, NEW_KEY)), (ACK, ACCESS_ERROR));
    let counters = rig.host.card.counters();
    assert_eq!((counters.fast_registrations, counters.local_invalidations), (2, 2));
}

#[test]
fn rule_20_a_send_carries_its_key_in_its_last_packet() {
    let Rig { mut host, mut qp, .. } = Rig::new(plain);
    for (length, opcodes) in [(8, vec![0x17]), (2000, vec![0x00, 0x16])] {
        let body = reliable(&host.data(&pattern(length))).dword(4, NEW_KEY);
        let sent = host.request(&mut qp, work::SEND_INVALIDATE, &body);
        assert_eq!(shapes(&sent).iter().map(|it| it.0).collect::<Vec<_>>(), opcodes);
        assert_eq!(parsed(&sent).last().unwrap().invalidated_key, Some(NEW_KEY));
    }
}

#[test]
fn rule_20_a_peers_send_frees_a_region_and_says_so() {
    let mut rig = Rig::registered(plain);
    assert_eq!(rig.receive_invalidation(NEW_KEY), ACK);
    let cqe = rig.host.next_completion().unwrap();
    assert_eq!([4, 20, 28].map(|at| cqe.get(at)), [NEW_KEY, 4, 3]);
    assert_eq!(
        (rig.write(1, NEW_KEY), rig.host.card.counters().remote_invalidations),
        (ACCESS_ERROR, 1)
    );
}

#[test]
fn rule_20_a_peer_cannot_free_what_it_was_not_given() {
    for key in [REMOTE_KEY, KEY, key(MPT + 1), key(MPT + 2), key(MPT + 3), 0] {
        let mut rig = Rig::registered(plain);
        // Local only, of another domain, and without remote invalidation.
        for (index, flags, pd) in
            [(1, 0xf00, 3 << 24), (2, 0x7f00, 3 << 24 | 1), (3, 0x7f00, 2 << 24)]
        {
            rig.host.succeed(0x0d, MPT + index, &region(MPT + index, flags).dword(12, pd + PD));
        }
        assert_eq!(rig.receive_invalidation(key), ACCESS_ERROR);
        assert_eq!((rig.host.outcomes(), rig.host.state(&rig.qp)), (vec![('r', 0, 0x11)], 6));
        assert_eq!(rig.host.card.counters().remote_invalidations, 0);
        rig.host.expect_clean();
    }
}

#[test]
fn rule_20_a_drivers_mistake_is_a_violation() {
    let list = Rig::new(plain).list;
    let good = registration(NEW_KEY, list, 5000);
    Rig::registered(plain).refuse(work::REGISTER, &good);
    Rig::new(without(27)).refuse(work::REGISTER, &good);
    Rig::new(without(28)).refuse(work::REGISTER, &good);
    Rig::new(|context| context.put(15, &[0])).refuse(work::REGISTER, &good);
    for body in [
        registration(key(MPT + 1), list, 5000),
        registration(NEW_KEY, list + 8, 5000),
        registration(NEW_KEY, list, 4 * 4096),
        registration(NEW_KEY, list, u64::MAX),
    ] {
        Rig::new(plain).refuse(work::REGISTER, &body);
    }
    let mut rig = Rig::new(plain);
    rig.qp = rig.host.qp(QP + 1, RC);
    rig.refuse(work::REGISTER, &good);
    Rig::registered(plain).refuse(work::INVALIDATE, &invalidation(REMOTE_KEY));
    Rig::registered(without(25)).refuse(work::INVALIDATE, &invalidation(NEW_KEY));
}

#[test]
fn a_region_that_was_taken_back_can_be_edited_in_icm_and_handed_over_by_sync_tpt() {
    let mut host = Host::active();
    let (_, memory) = (host.rdma_qp(QP), host.expose(100));
    host.succeed(0x0f, EXPOSED, &bytes());
    let entry = host.mpt + u64::from(EXPOSED) * 64;
    assert_eq!(host.load(entry, 1).0, [0xf0]);
    host.store(entry + 0x18, &200_u64.to_be_bytes());
    host.store(entry, &[0]);
    host.succeed(0x2f, 0, &bytes());
    host.arrive(naming(Opcode::RC_WRITE_ONLY, 0, exposed(198, 2), b"ab"));
    assert_eq!((answers(&mut host)[0].0, host.load(memory + 198, 2).0), (ACK, b"ab".to_vec()));
    host.succeed(0x0f, EXPOSED, &bytes());
    host.expect_clean();
}
