//! Which disk a name stands for.

use bareib_platform::DriveState;
use bareib_storage::{Refusal, Source, Unavailable};
use bareib_test_drive::Drive;

use crate::rig::{Rig, config, drive, write};

fn obstacles(rig: &Rig) -> Vec<Option<Unavailable>> {
    rig.storage.exports().iter().map(|export| export.obstacle()).collect()
}

#[test]
fn sources_read_as_people_type_them() {
    let cases = [
        ("NVMe0", "nvme0"),
        ("nvme12n3", "nvme12n3"),
        ("Serial: S4 x/y/2", "serial:S4 x/y/2"),
        ("serial:Sn1", "serial:Sn1"),
        ("RAM:64 MiB", "ram:64M"),
        ("ram:1024m", "ram:1G"),
        ("ram:8192", "ram:8K"),
    ];
    for (typed, meant) in cases {
        assert_eq!(Source::parse(typed).unwrap().to_string(), meant);
    }
    for bad in [
        "",
        "nvme",
        "nvme0n0",
        "sda",
        "serial:",
        "serial:S/x",
        "ram:0",
        "ram:100",
        "ram:1X",
        "ram:99999999T",
    ] {
        assert_eq!(Source::parse(bad), None, "{bad}");
    }
}

/// Clients store these, so the values here must never change.
#[test]
fn a_disk_keeps_its_identity_in_any_slot() {
    for drives in [["S1", "S2"], ["S2", "S1"]] {
        let rig = Rig::new(&config(&["serial:s2/3", "ram:4K"]), drives.map(drive));
        let identities = rig.storage.exports().iter().map(|export| export.identity().unwrap());
        let identities: Vec<_> = identities.map(|it| (it.serial(), it.naa())).collect();
        assert_eq!(
            identities,
            [("S2-3", 0x3b9c_9c87_79f8_651d), ("ram1ef53612e6e15668-1", 0x3141_605f_5fea_5448)]
        );
    }
}

#[test]
fn nothing_is_served_without_a_list_of_clients() {
    let mut config = config(&["ram:4K"]);
    config.access.allow = None;
    let mut rig = Rig::new(&config, []);
    assert_eq!(rig.attach(0), Err(Refusal::Address));
    let summary = rig.storage.next_changed().unwrap().summary().to_string();
    assert_eq!(summary, "ram:4K is not served: no client is allowed; set allow=");
    assert!(rig.storage.next_changed().is_none());
}

#[test]
fn a_name_that_fits_no_disk_or_several_is_not_served() {
    let sources = ["nvme3", "nvme0n2", "serial:none", "serial:twin", "nvme0n3"];
    let rig = Rig::new(&config(&sources), ["S", "twin", "twin"].map(drive));
    let causes = [
        Unavailable::NoDrive,
        Unavailable::NoNamespace,
        Unavailable::NoDrive,
        Unavailable::Ambiguous,
    ];
    assert_eq!(obstacles(&rig), [&causes.map(Some)[..], &[None]].concat());
}

#[test]
fn two_writers_are_refused_however_they_are_spelled() {
    let message = config(&["nvme0", "nvme0,ro", "NVME0"]).check().unwrap_err().to_string();
    assert!(message.contains("`a` and `c` could both write"), "{message}");
    let mut rig = Rig::new(&config(&["nvme0", "serial:S/1", "nvme0n1,ro"]), [drive("S")]);
    assert_eq!(
        obstacles(&rig),
        [Some(Unavailable::TwoWriters), Some(Unavailable::TwoWriters), None]
    );
    assert_eq!(rig.attach(0), Err(Refusal::Unavailable));
}

#[test]
fn a_drive_that_comes_back_as_another_is_not_written_to() {
    let mut rig = Rig::new(&config(&["nvme0"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.drives[0] = Drive { starts: 2, ..drive("other") };
    assert!(rig.run(&client, write(0, 1), &[]).is_err());
    assert_eq!((obstacles(&rig), rig.drives[0].seen.len()), (vec![Some(Unavailable::Changed)], 0));
}

#[test]
fn a_serial_number_waits_for_every_drive() {
    let late = Drive { state: DriveState::Starting, starts: 0, disks: Vec::new(), ..drive("") };
    let mut rig = Rig::new(&config(&["serial:S/3", "nvme0"]), [drive("S"), late]);
    assert_eq!(obstacles(&rig), [Some(Unavailable::Starting), None]);
    rig.drives[1].state = DriveState::Failed;
    rig.settle();
    assert_eq!(obstacles(&rig), [None, None]);
}
