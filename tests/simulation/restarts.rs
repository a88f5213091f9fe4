//! Whole nodes whose card dies, and whose machine restarts.

use bareib_connectx::Fault;
use bareib_simulation::{Flow, World};

use crate::{CONNECTED, DATAGRAM, SECOND};

const MAD_IFC: u16 = 0x24;

#[test]
fn q9_a_transfer_survives_each_way_in_which_a_card_dies() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    let (near, far) = world.connect(a, b);
    let faults =
        [Fault::FirmwareError, Fault::RegistersAllOnes, Fault::HangCommand { opcode: MAD_IFC }];
    for (failures, fault) in (1..).zip(faults) {
        let mut flow = Flow::new(&near, &far, 6 << 20);
        world.run_until(20 * SECOND, |world| flow.pump(world) || flow.received() > 0);
        world[b].inject(fault);
        world.run_until(80 * SECOND, |world| {
            flow.pump(world) && world[b].count("failures") == failures && world[b].is_up()
        });
    }
    world.transfer(&far, &near, 1 << 20, 20 * SECOND);
    assert_eq!(world[b].machine.card().counters().resets, 4);
}

#[test]
fn q9_a_card_whose_registers_read_as_all_ones_from_the_start_is_reset() {
    let (mut world, [peer]) = World::of([CONNECTED]);
    let a = world.add(CONNECTED);
    world[a].inject(Fault::RegistersAllOnes);
    world.await_links();
    assert_eq!(world[a].mentions("its registers read as all ones"), 1);
    world.ping(a, peer, 56);
}

#[test]
fn q10_a_node_comes_up_after_a_warm_reboot_under_traffic() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode; 2]);
        world.settle();
        let (near, far) = world.connect(a, b);
        let mut flow = Flow::new(&near, &far, 6 << 20);
        world.run_until(SECOND, |world| flow.pump(world) || flow.received() > 0);
        world.reboot(b, mode);
        assert!(!world[b].is_up());
        world.await_links();
        world.run_for(5 * SECOND);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, SECOND);
    }
}

#[test]
fn n2_the_first_packet_to_a_rebooted_node_arrives() {
    for modes in [[CONNECTED; 2], [DATAGRAM; 2], [DATAGRAM, CONNECTED]] {
        let (mut world, [a, b]) = World::of(modes);
        for _ in 0..3 {
            world.ping(a, b, 56);
            world.reboot(b, modes[1]);
            world.await_links();
            world.run_for(crate::MOMENT);
            assert!(world.reaches(a, world[b].address), "{modes:?}");
        }
    }
}
