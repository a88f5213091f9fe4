//! Rules 1 and 2: the PCI function, its reset, and the command register.

use std::time::Duration;

use bareib_connectx::{Bar, Profile, Rule};
use bareib_fabric::Adapter;
use bareib_test_rigs::card::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn rule_01_reset_clears_command_and_bars() {
    let mut host = Host::started(Profile::default());
    host.write(0xf0010, 1);
    host.now += SECOND;
    assert_eq!([0x00, 0x04, 0x10, 0x1c].map(|at| host.config(at)), [0x1003_15b3, 0x10_0000, 4, 0]);
    host.expect_clean();
    host.set_config(0x04, 6);
    assert_eq!(host.read(HCR + 0x18), !0);
    host.expect(Rule::BarDecoding);
    host.enable();
    assert_eq!(host.read(HCR + 0x18), 0);
    host.start();
}

#[test]
fn rule_01_only_a_strict_card_minds_being_polled_after_its_reset() {
    for name in ["strict", "connectx3"] {
        let mut host = Host::powered(profile(name));
        host.write(0xf0010, 0x0100_0001);
        assert_eq!(host.config(0), !0);
        host.now += 200 * MILLISECOND;
        assert_eq!(host.config(0), 0x1003_15b3);
        if name == "strict" { host.expect(Rule::ResetWait) } else { host.expect_clean() }
    }
    assert_eq!(profile("ipxe"), Profile::default());
}

#[test]
fn rule_01_no_card_takes_a_write_during_its_reset() {
    let mut host = Host::powered(Profile::default());
    host.write(0xf0010, 1);
    host.set_config(0x04, 6);
    host.expect(Rule::ResetWait);
}

#[test]
fn rule_01_the_gateway_dwords_of_a_strict_card_are_off_limits() {
    let mut host = Host::powered(Profile::default());
    (0..256).step_by(4).chain([0]).for_each(|offset| _ = host.config(offset));
    host.expect_clean();
    let mut host = Host::powered(strict());
    host.card.read_config(host.now, 0, &mut [0; 4096]);
    host.config(0x54);
    host.config(0x60);
    host.expect_clean();
    host.config(0x58);
    host.expect(Rule::ConfigGateway);
    host.set_config(0x5c, 0);
    host.expect(Rule::ConfigGateway);
}

#[test]
fn rule_01_only_a_copy_of_the_whole_space_may_cross_the_gateway() {
    let mut host = Host::powered(strict());
    let read = |host: &mut Host, end: u64| {
        (0..end).step_by(4).for_each(|offset| host.card.read_config(host.now, offset, &mut [0; 4]))
    };
    read(&mut host, 4096);
    host.config(0);
    host.expect_clean();
    // A driver that saves its 64 dwords is caught at whatever it does next.
    let sequels: [fn(&mut Host); 3] = [
        |host| _ = host.config(0),
        |host| host.set_config(0x0c, 0),
        |host| host.card.read_bar(host.now, bareib_connectx::Bar::Registers, 0xf_03fc, &mut [0; 4]),
    ];
    for sequel in sequels {
        read(&mut host, 256);
        sequel(&mut host);
        host.expect(Rule::ConfigGateway);
    }
}

#[test]
fn rule_01_there_is_no_dma_without_bus_mastering() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, UD);
    host.post_receive(&mut qp, 100);
    host.set_config(0x04, 2);
    host.card.bus_mut().writes = Some(Vec::new());
    host.arrive(datagram(QP, b"late"));
    host.expect_clean();
    host.refuse(0x04, 0, &bytes(), Rule::BusMaster);
    assert_eq!(host.card.bus().writes, Some(Vec::new()));
}

#[test]
fn rule_01_dma_needs_memory_behind_it() {
    let mut host = Host::powered(Profile::default());
    assert_eq!(host.command(0xfff, 0, INBOX & 0xffff_ffff, 1), 1);
    host.expect(Rule::DmaAddress);
}

#[test]
fn rule_02_commands_take_time() {
    for (name, start) in [("connectx3", 100), ("slow-firmware", 2700)] {
        let mut host = Host::powered(profile(name));
        host.map(0xfff, 0, 1542);
        host.post(0xff6, 0, 0);
        assert_eq!(host.card.poll_at(), Some(host.now + start * MILLISECOND));
        host.run((start - 1) * MILLISECOND);
        assert!(host.is_busy());
        host.run(MILLISECOND);
        assert!(!host.is_busy());
        host.post(0x31, 0, 0);
        assert!(host.is_busy());
        assert_eq!((host.finish(), host.card.poll_at()), (0, None));
    }
}

#[test]
fn rule_02_a_wrong_toggle_is_rejected() {
    let mut host = Host::powered(Profile::default());
    host.toggle = true;
    host.post(0x31, 0, 0);
    host.expect(Rule::CommandToggle);
    assert_eq!(host.card.poll_at(), None);
}

#[test]
fn rule_02_a_post_while_busy_is_rejected() {
    let mut host = Host::powered(Profile::default());
    host.post(0x31, 0, 0);
    host.post(0x04, 0, 0);
    host.expect(Rule::CommandBusy);
    assert_eq!((host.finish(), host.output().get(0)), (0, 0));
}

#[test]
fn rule_02_only_dwords_reach_the_command_register() {
    let mut host = Host::powered(Profile::default());
    for (offset, width) in [(HCR, 1), (HCR, 2), (HCR, 8), (HCR + 2, 4), (0x100, 4), (1 << 20, 4)] {
        host.card.write_bar(host.now, Bar::Registers, offset, &vec![1; width]);
        host.expect(Rule::RegisterAccess);
    }
    assert_eq!(host.read(HCR), 0);
}

#[test]
fn rule_02_commands_come_in_order() {
    let mut host = Host::powered(Profile::default());
    host.refuse(0x03, 0, &bytes(), Rule::CommandOrder);
    host.run_firmware();
    for opcode in [0xff6, 0xffc, 0xffa, 0x07, 0x13] {
        host.refuse(opcode, 1, &bytes(), Rule::CommandOrder);
    }
    host.map_icm(None);
    host.refuse(0xffb, 0, &bytes(), Rule::CommandOrder);
    host.refuse(0xffe, 0, &bytes(), Rule::CommandOrder);
    host.succeed(0x07, 0, &init_hca());
    host.post(1 << 22 | 0x31, 0, 0);
    assert_eq!(host.finish(), 4);
    host.expect(Rule::CommandOrder);
}

#[test]
fn rule_02_what_is_not_advertised_is_refused() {
    let mut host = Host::powered(Profile::default());
    host.run_firmware();
    host.map_icm(None);
    host.refuse(0x56, 0, &bytes(), Rule::CommandOpcode);
    host.refuse(0x43, 2, &bytes(), Rule::CommandParameter);
    host.refuse(0x07, 0, &init_hca().dword(0x14, 1 << 6), Rule::CommandParameter);
    host.refuse(0x07, 0, &init_hca().dword(0x58, 1 << 30), Rule::CommandParameter);
}

#[test]
fn rule_21_what_the_model_lacks_is_refused_and_is_a_violation_only_on_a_strict_card() {
    const XRC: u32 = 6;
    let mut host = Host::active();
    let (extended, mut qp) = (host.plan(QP + 1, XRC), host.qp(QP, RC));
    assert_ne!(host.submit(0x19, extended.number, &extended.mailbox(0)), 0);
    assert_ne!(host.submit(0x1f, QP, &qp.mailbox(0)), 0);
    assert_eq!(host.state(&qp), 3);
    host.request(&mut qp, 0x14, &reliable(&bytes().qword(48, 0)));
    assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    let gaps = host.card.take_gaps();
    let names = ["XRC", "SQD", "opcode 0x14"];
    assert!(gaps.iter().zip(names).all(|(gap, name)| gap.detail.contains(name)), "{gaps:?}");
    assert_eq!((gaps.len(), host.card.counters().violations), (3, 0));
    Host::started(strict()).refuse(0x0e, MPT, &bytes(), Rule::NotModelled);
}

#[test]
fn a_violation_names_its_rule_and_the_command() {
    let mut host = Host::powered(Profile::default());
    host.command(0xff6, 0, 0, 0);
    assert_eq!(
        host.card.take_violations()[0].to_string(),
        "rule 3 (firmware-pages): RUN_FW: 0 of 1542 firmware pages are mapped"
    );
}

#[test]
fn few_violations_are_kept_but_all_are_counted() {
    let mut host = Host::powered(Profile::default());
    (0..1000).for_each(|_| host.write(0x100, 0));
    assert_eq!((host.card.take_violations().len(), host.card.counters().violations), (64, 1000));
}

#[test]
fn a_command_can_end_in_an_event() {
    let mut host = Host::started(Profile::default());
    host.post(1 << 22 | 0x27, INBOX, 0);
    host.run(MILLISECOND);
    let event = host.next_event().unwrap();
    assert_eq!([0, 4, 12, 20].map(|at| event.get(at)), [0xa_0000, 0xbeef, 0, host.read(HCR + 16)]);
}

#[test]
fn the_firmware_stops_and_starts_again() {
    let mut host = Host::active();
    host.qp(QP, UD);
    for (opcode, modifier) in [(0x08, 0), (0xff9, u32::MAX), (0xffb, 0), (0xffe, 0)] {
        assert_eq!(host.command(opcode, 0, 0, modifier), 0);
    }
    assert!(!host.card.is_link_up(PORT));
    host.next_free = host.firmware_area;
    host.start();
    host.qp(QP, UD);
}

#[test]
fn bars_report_their_sizes() {
    let mut host = Host::powered(Profile::default());
    let sizes = [0x10, 0x14, 0x18, 0x1c, 0x20].map(|offset| {
        host.set_config(offset, !0);
        host.config(offset)
    });
    assert_eq!(sizes, [0xfff0_0004, !0, 0xff80_000c, !0, 0]);
}

#[test]
fn an_unknown_profile_lists_the_known_ones() {
    assert_eq!(Profile::named(" ConnectX3 "), Ok(Profile::default()));
    let message = Profile::named("connectx9").unwrap_err().to_string();
    assert!(
        message.contains("\"connectx9\"") && Profile::names().all(|name| message.contains(name))
    );
}
