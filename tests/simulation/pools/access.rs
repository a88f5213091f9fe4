//! A volume's rules and reservations: they change while it is in use, and are kept.

use bareib_simulation::iscsi::Login;
use bareib_simulation::nbd::Request;
use bareib_simulation::nvme::Command;

use super::Site;
use crate::SECOND;

const CONFLICT: u8 = 0x18;

fn transports(site: &mut Site) -> String {
    site.world.run_for(SECOND);
    let sessions = site.list("sessions");
    let mut names: Vec<_> = sessions.iter().map(|it| it["transport"].as_str().unwrap()).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn taking_access_away_ends_those_sessions_and_no_others() {
    for (setting, left) in [
        ("allow=10.0.0.99", ""),
        ("allow=10.0.0.2", "iscsi nbd nvme-tcp"),
        ("via=nbd,nvme-tcp", "nbd nvme-tcp"),
        ("hosts=nqn.2026-12.local.bareib:host", "nvme-tcp"),
        ("chap=client:a-long-enough-secret", ""),
        (
            "dhchap=DHHC-1:03:gScu7ew219Srm23MjzuEzKnyOD1UUhPKCmMmmDr3uwyGnxfdBslciTIhIplxRKMtqAryfo+XbpfSxc9V466LN+wTwyc=:",
            "",
        ),
        ("cache=writeback", "iscsi nbd nvme-tcp"),
    ] {
        let mut site = Site::with(&["volume create p/a 1M"]);
        let _clients =
            (site.nbd("a").unwrap(), site.nvme("a").unwrap(), site.iscsi(Login::to("a")).unwrap());
        site.ok(&format!("volume set a {setting}"));
        assert_eq!(transports(&mut site), left, "{setting}");
        site.cut_power();
        let admitted =
            [site.iscsi(Login::to("a")).is_ok(), site.nbd("a").is_ok(), site.nvme("a").is_ok()];
        assert_eq!(admitted, ["iscsi", "nbd", "nvme-tcp"].map(|it| left.contains(it)), "{setting}");
    }
}

#[test]
fn read_only_binds_those_who_are_attached() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    let mut nvme = site.nvme("a").unwrap();
    let mut nbd = site.nbd("a").unwrap();
    site.ok("volume set a ro=on");
    assert_eq!(nvme.run(&mut site.world, Command::write(0, &[1; 512])).status, 0x20);
    assert!(nbd.run(&mut site.world, &Request::write(0, &[1; 512])).is_err());
    site.ok("volume set a ro=off");
    nvme.run(&mut site.world, Command::write(0, &[1; 512])).good();
}

#[test]
fn a_volume_can_admit_many_addresses_that_the_node_does_not() {
    let mut site = Site::on(super::drive(16), "");
    site.settings = site.settings.replace("10.0.0.0/24", "10.0.0.99");
    site.cut_power();
    site.ok("pool init p");
    site.ok("volume create p/a 1M");
    assert!(site.nbd("a").is_err());
    let others: String = (1..64).map(|number| format!("10.1.{number}.1,")).collect();
    site.ok(&format!("volume set a allow={others}10.0.0.2"));
    site.write("a", 0, &[1; 512]);
    site.ok("volume set a allow=default");
    assert!(site.nbd("a").is_err());
}

#[test]
fn a_session_is_listed_with_its_traffic_and_can_be_ended() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    let (mut nbd, _other) = (site.nbd("a").unwrap(), site.nvme("a").unwrap());
    nbd.run(&mut site.world, &Request::write(0, &[1; 4096])).unwrap();
    let session = site.list("sessions").remove(0);
    let shown =
        ["address", "transport", "port", "written_bytes"].map(|key| session[key].to_string());
    assert_eq!(shown.join(" "), r#""10.0.0.2" "nbd" 1 4096"#);
    site.ok(&format!("session end {}", session["id"]));
    assert_eq!(transports(&mut site), "nvme-tcp");
    site.refused(&format!("session end {}", session["id"]), "no such session");
}

#[test]
fn a_fence_outlasts_a_power_cut_just_after_its_acknowledgement() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    let mut holder = site.nvme("a").unwrap();
    let persistent = Command::reservation(0x0d, 0, 0, &[0, 1]).with(43, &[0xc0]);
    holder.run(&mut site.world, persistent).good();
    holder.run(&mut site.world, Command::reservation(0x11, 0, 1, &[1, 0])).good();
    site.cut_power();

    let mut fenced = site.iscsi(Login::to("a")).unwrap();
    assert_eq!(fenced.write(&mut site.world, 0, &[1; 512]).status, CONFLICT);
    let mut holder = site.nvme("a").unwrap();
    holder.run(&mut site.world, Command::write(0, &[1; 512])).good();
    holder.run(&mut site.world, Command::reservation(0x15, 0, 1, &[1])).good();
    site.cut_power();
    site.write("a", 0, &[2; 512]);
}

#[test]
fn no_secret_is_shown() {
    let mut site = Site::on(super::drive(16), "chap=node:sesame-of-the-node");
    site.ok("pool init p");
    site.ok("volume create p/a 1M chap=client:sesame-of-the-volume");
    site.ok("volume set a chap=client:sesame-the-second");
    let commands = [
        "settings",
        "settings --json",
        "volume list",
        "volume list --json",
        "log",
        "log --json",
        "status",
    ];
    for command in commands {
        let output = site.ok(command);
        assert!(output.len() > 20 && !output.contains("sesame"), "{output}");
    }
    assert!(!["/status.json", "/metrics"].iter().any(|path| site.fetch(path).contains("sesame")));
    assert!(
        site.iscsi(Login { chap: Some(("client", "sesame-the-second")), ..Login::to("a") }).is_ok()
    );
    site.assert_logged("volume a: set chap=(secret), by the console");
}

#[test]
fn no_change_of_the_cache_mode_costs_an_attached_client_a_write() {
    for [before, after] in [["writethrough", "writeback"], ["writeback", "writethrough"]] {
        let mut site = Site::with(&[&format!("volume create p/a 1M cache={before}")]);
        let mut client = site.nvme("a").unwrap();
        site.ok(&format!("volume set a cache={after}"));
        client.run(&mut site.world, Command::write(0, &[1; 32 << 10])).good();
        site.cut_power();
        assert!(site.read("a")[..32 << 10] == [1; 32 << 10], "from {before}");
        let identity = site.nvme("a").unwrap().admin.run(&mut site.world, Command::identify(1, 0));
        assert_eq!(identity.good()[525] & 1 == 1, after == "writeback");
    }
}
