//! A machine on which the card's interrupt does not arrive.

use bareib_connectx::Fault;
use bareib_simulation::World;

use crate::{MOMENT, SECOND};

const POLLED: &str = "card: its interrupt does not arrive, so it is polled";

#[test]
fn every_start_tests_the_interrupt_and_a_node_without_one_polls() {
    let mut world = World::default();
    // Every pass of a node that polls takes real time.
    world.pass_time = MOMENT / 10;
    let [from_boot, later, sound] = [(); 3].map(|()| world.add(""));
    world[from_boot].machine.lose_interrupts();
    world.await_links();
    world[later].machine.lose_interrupts();
    world[later].inject(Fault::FirmwareError);
    world.run_for(5 * SECOND);
    world.await_links();
    assert_eq!([from_boot, later, sound].map(|host| world[host].mentions(POLLED)), [1, 1, 0]);
    world.run_until(SECOND, |world| world[sound].is_asleep());
    for host in [from_boot, later] {
        // A node that slept would answer only at its next deadline, up to a second later.
        let line = format!("ping -c 5 -i 0.1 -W 0.05 {}", world[host].address);
        let (_, output) = world.command(sound, &line);
        assert!(output.contains("5 packets transmitted, 5 received"), "{output}");
        assert!(!world[host].is_asleep());
    }
}

#[test]
fn moderation_gathers_completions_under_one_interrupt_and_holds_none_back_for_good() {
    let interrupts = |settings: &str| {
        let (mut world, [sender, receiver]) = World::of(["", settings]);
        world[receiver].read_udp();
        world.ping(sender, receiver, 56);
        world.run_for(10 * SECOND);
        let count = |world: &World| world[receiver].machine.card().counters().interrupts;
        let (before, address) = (count(&world), world[receiver].address.into());
        for _ in 0..42 {
            world[sender].send_udp(address);
            world.run_for(MOMENT / 2);
        }
        world.run_for(100 * MOMENT);
        assert_eq!(world[receiver].read_udp(), 42);
        count(&world) - before
    };
    assert!(interrupts("spin=0") >= 42);
    assert_eq!(interrupts("spin=0 cq-moderation=8,10ms"), 6);
}
