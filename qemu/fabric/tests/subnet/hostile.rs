//! Whatever an adapter sends, the fabric neither panics nor stays busy.

use std::time::Duration;

use bareib_infiniband::wire::smp::PortState;
use bareib_infiniband::{Lid, Qpn};
use bareib_test_rigs::fabric::{PORT, Subnet, datagram};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Mostly the values that get past a check.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![4 => Just(0), 4 => 0..4u8, 2 => Just(0xff), 1 => any::<u8>()]
}

/// A datagram with a header that some agent takes, and anything after it.
fn management() -> impl Strategy<Value = Vec<u8>> {
    let class = select(vec![(0x01, 1, 0), (0x81, 1, 0), (0x03, 2, 1), (0x04, 1, 1)]);
    let method = select(vec![0x01, 0x02, 0x02, 0x05, 0x07, 0x12, 0x15, 0x81]);
    let attribute = prop_oneof![0x10..0x1cu8, select(vec![1, 2, 0x20, 0x35, 0x38])];
    let destination = select(vec![1, 1, 3, 0xc000, 0xffff, 0xffff]);
    let plain = any::<[bool; 2]>();
    (class, method, attribute, destination, plain, vec(byte(), 256)).prop_map(
        |((class, version, qpn), method, attribute, destination, plain, mut mad)| {
            mad[..4].copy_from_slice(&[1, class, version, method]);
            mad[16..18].copy_from_slice(&[0, attribute]);
            if plain[0] {
                mad[4..8].copy_from_slice(&[0, 0, 1, 1]);
                mad[32..36].fill(0xff);
            }
            if plain[1] {
                mad[20..23].fill(0);
            }
            datagram(Lid(2), Lid(destination), Qpn(qpn), &mad)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn noise_is_dropped_and_counted(noise in vec(any::<u8>(), 0..400)) {
        let mut subnet = Subnet::managed(1);
        subnet.card(0).to_send.push_back(noise);
        subnet.settle();
        let drops = subnet.fabric.counters().named().filter(|(name, _)| name.starts_with("dropped"));
        prop_assert_eq!(drops.map(|(_, count)| count).sum::<u64>(), 1);
    }

    #[test]
    fn a_new_manager_brings_up_a_port_after_any_datagrams(packets in vec(management(), 1..40)) {
        let mut subnet = Subnet::unmanaged(5);
        subnet.fabric.pull(subnet.now, subnet.ids[4], PORT);
        subnet.start_manager();
        subnet.card(0).to_send.extend(packets);
        subnet.run_for(Duration::from_secs(1));
        subnet.fabric.plug(subnet.now, subnet.ids[4], PORT).unwrap();
        subnet.start_manager();
        prop_assert_eq!(subnet.card(4).info.state, PortState::ACTIVE);
    }
}
