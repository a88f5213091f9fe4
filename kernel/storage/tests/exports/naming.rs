//! Which disk a name stands for.

use bareib_platform::DriveState;
use bareib_storage::{Credentials, Refusal, Source, Transports, Unavailable};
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
    let sources = ["nvme3", "nvme0n2", "serial:none", "serial:twin", "nvme0n3,ro"];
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
    let mut rig = Rig::new(&config(&["serial:s/1", "serial:S/1", "nvme0n1,ro"]), [drive("S")]);
    assert_eq!(
        obstacles(&rig),
        [Some(Unavailable::TwoWriters), Some(Unavailable::TwoWriters), None]
    );
    assert_eq!(rig.attach(0), Err(Refusal::Unavailable));
}

#[test]
fn a_drive_that_comes_back_as_another_is_not_written_to() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.drives[0] = Drive { starts: 2, ..drive("other") };
    assert!(rig.run(&client, write(0, 1), &[]).is_err());
    assert_eq!((obstacles(&rig), rig.drives[0].seen.len()), (vec![Some(Unavailable::Changed)], 0));
}

#[test]
fn a_slow_drive_holds_up_others_for_three_seconds_and_is_noticed_if_it_has_their_number() {
    let late = Drive { state: DriveState::Starting, starts: 0, disks: Vec::new(), ..drive("") };
    let mut rig = Rig::new(&config(&["serial:S/3", "serial:T/1"]), [drive("S"), late]);
    rig.wait(2);
    assert_eq!(obstacles(&rig), [Some(Unavailable::Starting); 2]);
    assert!(rig.storage.poll_at().is_some(), "nothing else would end the wait");
    rig.wait(1);
    assert_eq!(obstacles(&rig), [None, Some(Unavailable::Starting)]);
    rig.drives[1] = drive("S");
    rig.settle();
    assert_eq!(obstacles(&rig), [Some(Unavailable::Ambiguous), Some(Unavailable::NoDrive)]);
}

#[test]
fn a_writable_export_must_name_its_disk_for_good_and_is_told_how() {
    let single = || {
        let mut drive = drive("A B");
        drive.disks.truncate(1);
        drive
    };
    let sources = ["nvme0n3", "serial:S", "nvme1", "nvme0,ro", "serial:S,ro", "serial:a b,ro"];
    let mut rig = Rig::new(&config(&sources), [drive("S"), single()]);
    let summaries: Vec<_> =
        rig.storage.exports().iter().map(|export| export.summary().to_string()).collect();
    let by_serial = "is not served: a writable export must name its drive by serial number";
    assert_eq!(summaries[0], format!("nvme0n3 {by_serial}; use export.a=serial:S/3"));
    assert!(summaries[1].ends_with("must name one; use export.b=serial:S/1"), "{summaries:?}");
    assert_eq!(summaries[2], format!("nvme1 {by_serial}; use export.c=\"serial:A B/1\""));
    assert_eq!(obstacles(&rig)[3..], [None; 3]);
    assert_eq!(rig.attach(0), Err(Refusal::Unavailable));

    let rig = Rig::new(&config(&["serial:A B", "serial:S/3"]), [drive("S"), single()]);
    let summaries: Vec<_> =
        rig.storage.exports().iter().map(|export| export.summary().to_string()).collect();
    let rest = |serial| {
        format!("2048 blocks of 512 bytes, serial:{serial}, via nbd,iscsi,iser,nvme-rdma,nvme-tcp")
    };
    assert_eq!(
        summaries,
        [format!("nvme1, {}", rest("A B/1")), format!("nvme0n3, {}", rest("S/3"))]
    );
}

#[test]
fn a_read_only_twin_is_another_disk_to_clients_and_the_first_keeps_its_identity() {
    let sources = ["nvme0n3,ro", "serial:S2/3", "serial:S2/3,ro", "nvme0,ro", "nvme0n1,ro"];
    let rig = Rig::new(&config(&sources), [drive("S2")]);
    let identities: Vec<_> =
        rig.storage.exports().iter().map(|it| it.identity().unwrap()).collect();
    let serials: Vec<_> = identities.iter().map(|it| it.serial()).collect();
    assert_eq!(serials, ["S2-3-a", "S2-3", "S2-3-c", "S2-1", "S2-1-e"]);
    assert_eq!(identities[1].naa(), 0x3b9c_9c87_79f8_651d);
    let distinct: std::collections::HashSet<_> = identities.iter().map(|it| it.naa()).collect();
    assert_eq!(distinct.len(), 5);
}

#[test]
fn a_secret_shuts_every_transport_that_does_not_check_it_unless_that_is_named() {
    let mut config = config(&["ram:4K", "ram:4K"]);
    config.access.chap = Credentials::parse("user:secret");
    let name = config.exports()[1].name.clone();
    config.export(name).unwrap().via = Transports::parse("nbd");
    let rig = Rig::new(&config, []);
    let via: Vec<_> = rig.storage.exports().iter().map(|it| it.via().to_string()).collect();
    assert_eq!(via, ["iscsi,iser", "nbd"]);
}
