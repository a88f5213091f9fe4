//! `reboot` and `poweroff`.

use std::time::Duration;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_node::Activity;
use bareib_simulation::nbd;
use fastrand::Rng;

use super::Site;
use super::load::Load;

/// Returns the log from the command on.
fn end(site: &mut Site, command: &str, wish: Activity) -> String {
    let server = site.server;
    let start = site.world[server].transcript().len();
    site.world[server].type_bytes(format!("{command}\r").as_bytes());
    // Nothing that is typed can call it off.
    site.world.run_for(Duration::from_millis(1));
    site.world[server].type_bytes(b"\x03status\r");
    site.world.run_until(Duration::from_secs(100), |it| it[server].last_wish.is_some());
    assert_eq!(site.world[server].last_wish, Some(wish));
    assert!(!site.world[server].machine.drive(0).could_touch_buffers());
    site.world[server].transcript().split_off(start)
}

#[test]
fn no_acknowledged_write_is_lost_when_power_goes_after_either_command() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let profile = Profile::random(&mut random, 1 << 20);
        let mut load = Load::<nbd::Client>::new(profile.namespaces[0].block_bytes, seed);
        let mut site =
            Site::new("export.data=serial:MODEL0001 cache=writeback", vec![profile], seed);
        load.depth = 8;
        load.connect(&mut site, "data");
        load.work(&mut site.world, 40);
        let (command, wish, farewell) = match seed % 2 {
            0 => ("reboot", Activity::Reboot, "] rebooting\n"),
            _ => ("poweroff", Activity::PowerOff, "] powering off\n"),
        };
        let log = end(&mut site, command, wish);
        assert!(log.contains("nvme0: shut down") && log.contains("card: stopped"), "{log}");
        assert!(log.ends_with(farewell), "{log}");
        load.disconnect(&mut site.world);
        site.world.cut_power(site.server, &site.settings);
        let counters = site.world[site.server].machine.drive(0).counters().clone();
        assert_eq!((counters.shutdowns, counters.blocks_lost), (1, 0), "seed {seed}");
    }
}

#[test]
fn the_card_is_left_reset_and_free_and_the_next_boot_needs_no_force() {
    let boot_time = |is_orderly| {
        let mut site = Site::new("export.data=serial:MODEL0001", vec![Profile::default()], 1);
        if is_orderly {
            end(&mut site, "reboot", Activity::Reboot);
            assert_eq!(site.world[site.server].machine.card().census(), None);
        }
        let start = site.world.now();
        site.world.reboot(site.server, &site.settings);
        site.world
            .run_until(Duration::from_secs(20), |it| it[site.server].mentions("card started") == 2);
        let time = site.world.now() - start;
        site.world.await_links();
        Load::<nbd::Client>::new(512, 1).connect(&mut site, "data");
        time
    };
    assert!(boot_time(true) + Duration::from_millis(900) < boot_time(false));
}

#[test]
fn a_drive_in_trouble_is_reported_and_holds_up_neither_the_others_nor_the_end() {
    for (fault, words) in [
        (Fault::Fail(Opcode::FLUSH, Status::WRITE_FAULT), "the drive could not be flushed"),
        (Fault::Remove, "the drive could not be flushed"),
        (Fault::Wedge, "the drive could not be flushed"),
        (Fault::Hang, "shut down"),
        (Fault::Lose(Opcode::FLUSH), "shut down"),
        (Fault::Lose(Opcode::DELETE_COMPLETION_QUEUE), "shut down"),
        (Fault::Lose(Opcode::DELETE_SUBMISSION_QUEUE), "shut down"),
    ] {
        let mut site = Site::new("export.data=serial:MODEL0001", vec![Profile::default(); 2], 1);
        site.world[site.server].machine.drive(0).inject(fault);
        let log = end(&mut site, "poweroff", Activity::PowerOff);
        assert!(log.contains(&format!("nvme0: {words}")), "{fault:?}: {log}");
        assert!(log.contains("nvme1: shut down"), "{fault:?}: {log}");
    }
}

#[test]
fn a_card_that_is_still_starting_or_has_failed_is_stopped_too() {
    for millis in [0, 500, 1500] {
        let mut site = Site::new("export.data=serial:MODEL0001", vec![Profile::default()], 1);
        site.world[site.server].inject(bareib_connectx::Fault::FirmwareError);
        site.world.run_for(Duration::from_millis(1000 + millis));
        assert!(end(&mut site, "reboot", Activity::Reboot).contains("card: stopped"));
        site.world.reboot(site.server, &site.settings);
        site.world.run_for(Duration::from_millis(1 + millis));
        assert!(end(&mut site, "reboot", Activity::Reboot).contains("card: stopped"));
    }
}
