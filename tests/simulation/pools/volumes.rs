//! Creating, growing and deleting.

use bareib_drive::Namespace;
use bareib_simulation::iscsi::{Login, Pdu};
use bareib_simulation::nbd::Request;
use bareib_simulation::nvme::{Command, Controller, DISCOVERY, Terms, number};
use bareib_test_drive::noise;

use super::{MIB, OVERHEAD_MIB, Site, drive};
use crate::nvmf::TCP;
use crate::{MOMENT, SECOND};

#[test]
fn a_drive_with_anything_on_it_is_formatted_only_by_force() {
    for offset in [0, 7 * MIB + 512, 16 * MIB - 512] {
        let mut site = Site::on(drive(16), "");
        site.overwrite(offset, &[1; 512]);
        site.refused("volume create p/a 1M", "not formatted");
        site.refused("pool init p", &format!("data at byte {offset}"));
        assert_eq!(site.contents(0, 16 * MIB).iter().filter(|&&byte| byte != 0).count(), 512);
        site.ok("pool init p --force");
        site.ok("volume create p/a 1M");
        site.refused("pool init p --force", "has volumes");
    }
}

#[test]
fn a_script_can_be_run_twice_but_not_with_other_values() {
    let script =
        ["pool init p", "volume create p/a 2M via=nbd", "volume grow a 2M", "volume set a via=nbd"];
    let mut site = Site::with(&script);
    site.write("a", 0, &[7; 512]);
    script.iter().for_each(|command| assert!(site.ok(command).contains("so already"), "{command}"));
    site.refused("volume create p/a 3M via=nbd", "it exists");
    site.refused("volume create p/a 2M", "it exists");
    site.refused("volume grow a 1M", "cannot shrink");
    site.refused("volume create p/b 1M colour=red", "colour");
    site.refused("volume create q/b 1M", "no such pool");
    assert_eq!(site.read("a")[0], 7);
}

#[test]
fn a_new_volume_of_an_old_name_is_another_disk_and_holds_zeroes() {
    let mut site = Site::with(&["volume create p/a 4M"]);
    site.write("a", 0, &noise(1, 4 << 20));
    let (old, mut client) = (site.list("volume list").remove(0), site.nbd("a").unwrap());
    site.refused("volume delete a", "1 clients are attached");
    site.ok("volume delete a --force");
    site.ok("volume create p/a 2M");
    assert!(client.run(&mut site.world, &Request::write(0, &[1; 512])).is_err());
    site.ok("volume grow a 4M");
    assert_ne!(site.list("volume list")[0]["uuid"], old["uuid"]);
    assert!(site.read("a") == vec![0; 4 << 20]);
}

#[test]
fn growth_without_room_is_refused_with_what_there_is() {
    let mut site = Site::with(&["volume create p/a 8M", "volume create p/b 20M"]);
    site.refused("volume grow a 13M", "4 MiB");
    site.refused("volume create p/c 5M", "4 MiB");
    site.ok("volume grow b 24M");
    assert_eq!(site.list("pool list")[0]["free_bytes"], 0);
}

#[test]
fn attached_clients_are_told_of_growth_and_can_use_it() {
    // The second volume is in the way of the first, which must move.
    let mut site = Site::with(&["volume create p/a 2M", "volume create p/b 1M"]);
    let (mut nvme, mut scsi) = (site.nvme("a").unwrap(), site.iscsi(Login::to("a")).unwrap());
    nvme.admin.run(&mut site.world, Command::set_feature(0x0b, 1 << 8)).good();
    scsi.write(&mut site.world, 1, &[5; 512]).good();
    let event = nvme.admin.submit(Command::new(0x0c));
    nvme.admin.push(&mut site.world);
    site.ok("volume grow a 3M");

    let world = &mut site.world;
    nvme.admin.wait(world, |it| !it.completions.is_empty()).unwrap();
    assert_eq!(nvme.admin.take(event).unwrap().result, 0x04_0002);
    assert_eq!(number(&nvme.admin.run(world, Command::identify(0, 1)).good()[..8]), 6144);
    assert_eq!(scsi.read(world, 0, 512).sense, Some([6, 0x2a, 9]));
    nvme.run(world, Command::write(6143, &[6; 512])).good();
    assert_eq!(scsi.read(world, 6143, 512).good(), [6; 512]);
    assert_eq!(scsi.read(world, 1, 512).good(), [5; 512]);
}

#[test]
fn a_client_cannot_reach_beyond_its_volume() {
    let mut site = Site::with(&["volume create p/a 1M", "volume create p/b 1M"]);
    site.write("b", 0, &[9; 512]);
    let mut nvme = site.nvme("a").unwrap();
    for lba in [2047, 2048, u64::MAX, u64::MAX - 2047] {
        for command in [
            Command::write(lba, &[1; 1024]),
            Command::read(lba, 1024),
            Command::deallocate(&[(lba, 2)]),
        ] {
            assert_eq!(nvme.run(&mut site.world, command).status, 0x80, "{lba}");
        }
    }
    assert_eq!(site.read("b")[..512], [9; 512]);
}

#[test]
fn an_appliance_takes_128_volumes_and_lists_them_all() {
    let mut site = Site::on(drive(130 + OVERHEAD_MIB), "");
    site.ok("pool init p --force");
    let name = |number| format!("a-name-of-the-greatest-size-{number:04}");
    (0..128).for_each(|number| _ = site.ok(&format!("volume create p/{} 1M", name(number))));
    site.refused("volume create p/more 1M", "at most 128");
    site.cut_power();
    assert_eq!(site.list("volume list").len(), 128);
    site.write(&name(127), 0, &[1; 512]);
    site.iscsi(Login::to(&name(127))).unwrap().log_out(&mut site.world);

    let terms = Terms {
        subsystem: DISCOVERY.into(),
        queues: 0,
        ..Terms::new(site.world[site.store].address, TCP, "")
    };
    let mut discovery = Controller::connect(&mut site.world, site.host, terms).unwrap();
    let log = discovery.admin.run(&mut site.world, Command::log(0x70, 0, 1024)).good();
    assert!(number(&log[8..16]) >= 128);
    let list_and_abort =
        [&[0, 0, 0, 3][..], b"IHAVEOPT\0\0\0\x03\0\0\0\0IHAVEOPT\0\0\0\x02\0\0\0\0"];
    let listed = site.converse(10809, list_and_abort.concat());
    assert_eq!(String::from_utf8_lossy(&listed).matches("a-name-of").count(), 128);
    let mut scsi = site.iscsi(Login { export: None, ..Login::to("") }).unwrap();
    let mut part = scsi.ask(&mut site.world, Pdu::text(0x80, "SendTargets=All"));
    let mut targets = part.data.clone();
    while part.kind()[1] & 0x80 == 0 {
        let more = Pdu::text(0x80, "").with_data(&[]).with_word(20, part.word(20));
        scsi.send_as(part.word(16), more);
        part = scsi.receive(&mut site.world).unwrap();
        targets.extend(&part.data);
    }
    assert_eq!(String::from_utf8_lossy(&targets).matches("TargetName=").count(), 128);
    for path in ["/metrics", "/status.json"] {
        let page = site.fetch(path);
        assert!(page.starts_with("HTTP/1.1 200") && page.contains(&name(127)), "{}", &page[..40]);
    }
}

#[test]
fn a_pools_drive_cannot_be_exported_raw() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.settings += " export.raw=nvme0,ro";
    site.cut_power();
    assert!(site.nbd("raw").is_err() && site.nbd("a").is_ok());
    let both = b"pool.p=serial:S export.raw=serial:S";
    assert!(bareib_node::Settings::default().apply(both).is_err());
}

#[test]
fn a_change_that_is_interrupted_changes_nothing() {
    let mut site = Site::with(&["volume create p/a 8M", "volume create p/b 1M"]);
    let data = noise(1, 8 << 20);
    site.write("a", 0, &data);
    site.world[site.store].type_bytes(b"volume grow a 9M\r");
    let moved = |site: &Site| site.contents(18 * MIB, 512) == data[..512];
    while !moved(&site) {
        site.world.run_for(MOMENT / 100);
    }
    site.world[site.store].type_bytes(b"\x03");
    site.world.run_for(SECOND);
    site.assert_logged("it was interrupted, and nothing has changed");
    assert!(site.read("a") == data);
    site.ok("volume create p/c 16M");
    assert!(site.read("c") == vec![0; 16 << 20]);
}

#[test]
fn two_volumes_of_one_name_are_not_served_until_one_is_deleted() {
    let mut profile = drive(16);
    profile.namespaces.push(Namespace::new(2, 16 * MIB, 4096));
    let mut site = Site::on(profile, "");
    let pools = ["pool.p=serial:MODEL0001/1", "pool.q=serial:MODEL0001/2"];
    for (setting, pool) in pools.into_iter().zip(["p", "q"]) {
        site.settings = format!("name=store allow=10.0.0.2 {setting}");
        site.cut_power();
        site.ok(&format!("pool init {pool}"));
        site.ok(&format!("volume create {pool}/a 1M"));
        site.write("a", 0, pool.as_bytes());
    }
    site.settings = format!("name=store allow=10.0.0.2 {}", pools.join(" "));
    site.cut_power();
    assert!(site.nbd("a").is_err());
    site.refused("volume delete a", "POOL/NAME");
    site.ok("volume delete p/a");
    assert_eq!(site.read("a")[0], b'q');
    site.refused("volume create p/A 1M", "the name is taken");
}
