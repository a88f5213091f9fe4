//! Rules 3 to 7: memory given to the firmware, tables, translation and protection.

use bareib_connectx::{Profile, Rule};
use bareib_test_rigs::card::*;

#[test]
fn rule_03_map_entries_are_aligned_few_and_distinct() {
    let mut host = Host::powered(Profile::default());
    let entry = |address: u64| bytes().qword(8, address);
    host.refuse(0xfff, 1, &entry((RAM + 0x3000) | 1), Rule::MapEntry);
    host.refuse(0xfff, 1, &entry(RAM | 40), Rule::MapEntry);
    host.refuse(0xfff, 257, &bytes(), Rule::MapEntry);
    host.succeed(0xfff, 1, &entry((RAM + 0x4000) | 2));
    host.refuse(0xfff, 1, &entry(RAM + 0x7000), Rule::MapEntry);
}

#[test]
fn rule_03_every_firmware_and_auxiliary_page_is_demanded() {
    let mut host = Host::powered(Profile::default());
    host.map(0xfff, 0, 1541);
    host.refuse(0xff6, 0, &bytes(), Rule::FirmwarePages);
    host.map(0xfff, 0, 1);
    host.succeed(0xff6, 0, &bytes());
    assert_eq!(host.command(0xffd, 0, ICM_BYTES, 0), 0);
    let pages = host.read(HCR + 0x10);
    host.map(0xffc, 0, u64::from(pages) - 1);
    host.refuse(0xffa, 1, &bytes().qword(8, RAM + (31 << 20)), Rule::FirmwarePages);
}

#[test]
fn rule_03_firmware_pages_are_poisoned_and_watched() {
    let mut host = Host::started(Profile::default());
    for area in [host.firmware_area, host.auxiliary_area] {
        let address = area + 1000 * 4096 + 2000;
        assert_ne!(host.load(address, 16).0, [0; 16]);
        host.store(address, &[0; 16]);
        host.card.audit_memory();
        host.expect(Rule::FirmwareMemory);
        // Ordinary commands find it too, in time.
        host.store(address, &[0; 16]);
        (0..600).for_each(|_| host.succeed(0x31, 0, &bytes()));
        host.expect(Rule::FirmwareMemory);
    }
}

#[test]
fn rule_04_reserved_ranges_and_cmpt_must_be_backed() {
    for missing in (0..4).map(|kind| kind << 30).chain((0..9).map(table)) {
        let mut host = Host::powered(Profile::default());
        host.run_firmware();
        host.map_icm(Some(missing));
        host.refuse(0x07, 0, &init_hca(), Rule::IcmBacking);
    }
}

#[test]
fn rule_04_a_context_is_backed_for_as_long_as_it_is_used() {
    let mut host = Host::active();
    let (qp, last_page) = (host.plan(2047, UD), QP_TABLE + 127 * 4096);
    host.refuse(0x19, qp.number, &qp.mailbox(0), Rule::IcmBacking);
    let physical = host.map(0xffa, last_page, 1);
    host.bring_up(qp);
    assert_ne!(host.load(physical + 4096 - 256, 256).0, [0; 256]);
    for page in [last_page, QP_TABLE] {
        assert_eq!(host.command(0xff9, 0, page, 1), 0xc);
        host.expect(Rule::IcmBacking);
    }
    assert_eq!(host.command(0x21, 2, 0, 2047), 0);
    assert_eq!(host.command(0xff9, 0, last_page, 1), 0);
}

#[test]
fn rule_04_tables_lie_apart_within_icm() {
    let mut host = Host::powered(Profile::default());
    host.run_firmware();
    host.map_icm(None);
    // On another table, misaligned, smaller than the reserved range, and beyond the end.
    for cq_table in [table(3) | 10, (table(4) + 4096) | 10, table(4) | 6, table(10) | 10] {
        host.refuse(0x07, 0, &init_hca().qword(0x50, cq_table), Rule::IcmLayout);
    }
}

#[test]
fn rule_05_reserved_indices_are_refused_whatever_their_number() {
    let mut seen = Vec::new();
    for name in ["connectx2", "connectx3", "many-reserved"] {
        let mut host = Host::started(profile(name));
        host.succeed(0x03, 0, &bytes());
        let caps = host.output().0;
        let logs =
            [caps[0x12], caps[0x14] >> 4, caps[0x1a], caps[0x1e], caps[0x22], caps[0x20] >> 4];
        let [qps, srqs, cqs, eqs, mpts, mtts] = logs.map(|log| 1_u32 << log);
        for (opcode, reserved) in
            [(0x19, qps), (0x35, srqs), (0x16, cqs), (0x13, eqs), (0x0d, mpts)]
        {
            host.refuse(opcode, reserved - 1, &bytes(), Rule::ReservedIndex);
        }
        host.refuse(0x11, 1, &bytes().dword(4, (mtts - 1) * 8), Rule::ReservedIndex);
        host.refuse(0x23, qps - 8, &bytes(), Rule::ReservedIndex);
        let last_reserved_pd = u32::from(caps[0x64] >> 4) - 1;
        host.refuse(
            0x0d,
            MPT + 1,
            &region(MPT + 1, 0xf00).dword(12, last_reserved_pd),
            Rule::ReservedIndex,
        );
        host.refuse(0x16, 1024, &bytes(), Rule::ReservedIndex);
        assert!(!seen.contains(&logs));
        seen.push(logs);
    }
}

#[test]
fn rule_05_objects_exist_once_and_outlive_their_users() {
    let mut host = Host::active();
    host.create_srq();
    let qp = host.plan(QP, RC).with(0xac, &(1 << 24 | SRQ).to_be_bytes());
    host.bring_up(qp);
    let wrong =
        [(0x0d, MPT), (0x0f, MPT + 1), (0x17, CQ), (0x14, EQ), (0x36, SRQ), (0x21, QP | 0x5000)];
    for (opcode, index) in wrong {
        host.refuse(opcode, index, &bytes(), Rule::ResourceState);
    }
    for (opcode, index) in [(0x21, QP), (0x36, SRQ), (0x17, CQ), (0x14, EQ), (0x0f, MPT)] {
        host.succeed(opcode, index, &bytes());
    }
}

#[test]
fn rule_06_mtt_offsets_are_relative_and_entries_present() {
    let mut host = Host::started(Profile::default());
    let (cq, context) = host.plan_ring(4);
    let offset = u64::from(context.get(0x1c));
    for wrong in [table(7) + offset, offset + 1] {
        host.refuse(0x16, CQ + 1, &context.clone().qword(0x18, wrong), Rule::MttEntry);
    }
    host.store(host.mtt + offset, &cq.ring.to_be_bytes());
    host.refuse(0x16, CQ + 1, &context, Rule::MttEntry);
    host.succeed(0x11, 1, &bytes().qword(0, offset).qword(16, cq.ring | 1));
    host.succeed(0x16, CQ + 1, &context);
}

/// A region of 5000 bytes at virtual address 0x10800, whose two pages lie in reverse order.
fn map_region(host: &mut Host, flags: u32) -> u64 {
    let pages = host.allocate(8192);
    let mtt = host.translate(pages + 4096, 4096);
    host.translate(pages, 4096);
    let mpt = region(MPT + 1, flags)
        .qword(0x10, 0x10800)
        .qword(0x18, 5000)
        .dword(0x28, 0)
        .qword(0x2c, mtt)
        .dword(0x38, 12);
    host.succeed(0x0d, MPT + 1, &mpt);
    pages
}

#[test]
fn rule_06_buffers_are_found_through_the_mtt() {
    let mut host = Host::active();
    let (pages, mut qp) = (map_region(&mut host, 0xd00), host.qp(QP, UD));
    let payload = pattern(200);
    host.post_scatter(&mut qp, &segment(240, key(MPT + 1), 0x11000 - 140));
    host.arrive(datagram(QP, &payload));
    assert_eq!([host.load(pages + 8192 - 100, 100).0, host.load(pages, 100).0].concat(), payload);
    let sent = host.send(&mut qp, &unreliable(PEER, 2, &segment(200, key(MPT + 1), 0x11000 - 100)));
    assert_eq!(parsed(&sent)[0].payload, payload);
    host.expect_clean();
}

#[test]
fn rule_07_keys_domains_and_bounds_are_checked() {
    let mut host = Host::active();
    map_region(&mut host, 0xd00);
    host.succeed(0x0d, MPT + 2, &region(MPT + 2, 0xf00).dword(12, PD + 1));
    host.refuse(0x0d, MPT + 3, &region(MPT + 3, 0xf00).dword(8, key(MPT + 3)), Rule::MemoryKey);
    let cases = [
        (segment(8, 0x7700_0000 | MPT, RAM), Rule::MemoryKey),
        (segment(8, KEY ^ 1, RAM), Rule::MemoryKey),
        (segment(8, key(MPT + 2), RAM), Rule::ProtectionDomain),
        (segment(8, key(MPT + 1), 0x107ff), Rule::MemoryBounds),
        (segment(8, key(MPT + 1), 0x10800 + 4993), Rule::MemoryBounds),
    ];
    for (number, (data, rule)) in (QP..).zip(cases) {
        let mut qp = host.qp(number, RC);
        assert!(host.send(&mut qp, &reliable(&data)).is_empty());
        host.expect(rule);
        assert_eq!(host.outcomes(), [('s', 0, 0x04)]);
    }
}

#[test]
fn rule_07_receiving_needs_write_permission() {
    let mut host = Host::active();
    let (pages, mut qp) = (map_region(&mut host, 0x500), host.qp(QP, UD));
    host.post_scatter(&mut qp, &segment(100, key(MPT + 1), 0x11000));
    host.arrive(datagram(QP, b"forbidden"));
    host.expect(Rule::MemoryAccess);
    assert_eq!((host.outcomes(), host.load(pages, 100).0), (vec![('r', 0, 0x04)], vec![0; 100]));
}

#[test]
fn rule_07_the_reserved_key_works_only_where_the_qp_allows_it() {
    let mut host = Host::started(profile("connectx3-pro"));
    host.activate(PORT, LID);
    let send = unreliable(PEER, 2, &segment(8, 0x8000, RAM));
    let allowed = host.plan(QP, UD).with(0x0b, &[1 << 4]);
    let (mut allowed, mut other) = (host.bring_up(allowed), host.qp(QP + 1, UD));
    assert_eq!(host.send(&mut allowed, &send).len(), 1);
    host.expect_clean();
    assert!(host.send(&mut other, &send).is_empty());
    host.expect(Rule::MemoryKey);
}
