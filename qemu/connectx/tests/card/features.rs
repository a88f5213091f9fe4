//! The features that only some profiles advertise.

use bareib_connectx::Rule;
use bareib_infiniband::wire::smp::PortInfo;
use bareib_test_rigs::card::*;

const FULL: &str = "connectx3-full";

fn opened(settings: &Bytes) -> Host {
    let mut host = Host::powered(profile(FULL));
    host.run_firmware();
    host.map_icm(None);
    host.succeed(0x07, 0, settings);
    host
}

#[test]
fn a_wide_event_lies_in_the_second_half_of_64_bytes() {
    let mut host = opened(&init_hca().dword(0x58, 1 << 29));
    // Half the entries of the usual test ring, in as much memory.
    let events = host.create_eq(EQ, 7, |context| context.put(0x0c, &[6]));
    assert_eq!(host.command(0x12, 0, u64::MAX, EQ), 0);
    let owners =
        |host: &mut Host| [0, 1, 2].map(|at| host.load(events.ring + 64 * at, 64).0[63] >> 7);
    assert_eq!(owners(&mut host), [1, 1, 1]);
    host.open_port(PORT);
    for lid in [LID, PEER] {
        host.set_port_info(PORT, PortInfo { lid, ..PortInfo::default() });
    }
    assert_eq!(owners(&mut host), [0, 0, 1]);
    assert_eq!(host.load(events.ring + 32, 32).get(0), 0x001d_0015);
    host.expect_clean();
}

#[test]
fn firmware_for_sr_iov_leaves_four_of_32_eqs() {
    let mut host = Host::started(profile("sr-iov"));
    host.succeed(0x03, 0, &bytes());
    assert_eq!((host.output().0[0x1f], host.output().0[0x48] >> 4), (5, 7));
    host.create_eq(31, 4, |context| context);
    let context = host.plan_ring(4).1.dword(0x14, 0);
    for number in [27, 32] {
        assert_ne!(host.submit(0x13, number, &context), 0);
    }
    let mut host = Host::powered(profile("sr-iov"));
    host.run_firmware();
    host.map_icm(None);
    host.refuse(0x07, 0, &init_hca(), Rule::IcmLayout);
}

#[test]
fn firmware_with_system_eqs_says_which_are_the_functions() {
    let settings = init_hca().qword(0x80, table(5) | 0x1f).dword(0x88, 1024);
    for name in ["system-eqs", "connectx3"] {
        let mut host = Host::powered(profile(name));
        host.run_firmware();
        host.map_icm(None);
        if name == "connectx3" {
            return host.refuse(0x07, 0, &settings, Rule::CommandParameter);
        }
        host.succeed(0x03, 0, &bytes());
        assert_eq!(host.output().get(0x24) & 0xfff, 1024);
        host.succeed(0x56, 0, &bytes());
        assert_eq!(host.output().get(4), 8 << 16 | 128);
        host.succeed(0x07, 0, &settings);
        host.create_queues();
        host.create_cq(CQ + 1, 4, |context| context.dword(0x0c, 4 << 24 | 2));
    }
}

#[test]
fn a_flow_counter_counts_the_queue_pairs_that_name_it() {
    let mut host = opened(&init_hca().dword(0x14, 1 << 4));
    host.create_queues();
    host.open_port(PORT);
    host.activate(PORT, LID);
    let (qp, data) = (host.plan(QP, UD).with(0x1c, &[5]), host.data(b"out"));
    let mut qp = host.bring_up(qp);
    host.send(&mut qp, &unreliable(PEER, PEER_QP, &data));
    host.post_receive(&mut qp, 100);
    host.arrive(datagram(QP, b"inward"));
    for (modifier, expected) in [(4, [0; 4]), (1 << 31 | 5, [1, 6, 1, 3]), (5, [0; 4])] {
        host.succeed(0x54, modifier, &bytes());
        let output = host.output();
        assert_eq!([20, 28, 36, 44].map(|offset| output.get(offset)), expected);
    }
    host.refuse(0x54, 128, &bytes(), Rule::CommandParameter);
}

#[test]
fn mad_demux_takes_back_only_the_list_that_it_gave() {
    let mut host = Host::started(profile(FULL));
    host.store(OUTBOX, &[0xff; 0x100]);
    assert_eq!(host.command(0x203, 2, 0, 1), 0);
    let list = host.output();
    host.succeed(0x203, 1, &list);
    host.refuse(0x203, 1, &list.dword(0x10, 1), Rule::CommandParameter);
    Host::started(profile("connectx3")).refuse(0x203, 1, &bytes(), Rule::CommandOpcode);
}

#[test]
fn sensing_and_counters_are_refused_where_they_are_not_advertised() {
    let mut host = Host::started(profile("connectx3"));
    host.refuse(0x4d, 1, &bytes(), Rule::CommandOpcode);
    host.refuse(0x54, 0, &bytes(), Rule::CommandParameter);
}
