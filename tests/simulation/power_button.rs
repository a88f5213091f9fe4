//! The power button, whatever the console is doing.

use bareib_hosted::MachineConfig;
use bareib_node::Activity;
use bareib_simulation::World;

use crate::{MOMENT, SECOND};

#[test]
fn a_press_stops_the_drives_and_the_card_and_then_the_machine() {
    for typed in ["", "half a comm", "ping 10.0.0.9\r", "reboot\r"] {
        let (mut world, mut config) = (World::default(), MachineConfig::default());
        config.drives = vec![bareib_drive::Profile::default()];
        let host = world.add_machine("", config);
        world.await_links();
        world[host].type_bytes(typed.as_bytes());
        for _ in 0..2 {
            world.run_for(MOMENT);
            world[host].press_power_button();
        }
        world.run_until(10 * SECOND, |world| world[host].last_wish.is_some());
        assert_eq!(world[host].last_wish, Some(Activity::PowerOff), "{typed}");
        assert_eq!(world[host].machine.drive(0).counters().shutdowns, 1);
        assert_eq!(world[host].mentions("card: stopped"), 1);
        assert!(world[host].transcript().ends_with("] powering off\n"));
    }
}
