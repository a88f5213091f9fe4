//! The verdict, and the log's way to a syslog server.

use bareib_drive::Fault;
use bareib_simulation::nvme::Command;
use bareib_sockets::BufferSize;
use serde_json::{Value, json};

use super::{Site, drive};
use crate::SECOND;

impl Site {
    /// The whole response to a GET.
    pub(super) fn fetch(&mut self, path: &str) -> String {
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        String::from_utf8(self.converse(80, request.into_bytes())).unwrap()
    }

    /// All that comes from a TCP port in answer to `request`.
    pub(super) fn converse(&mut self, port: u16, mut request: Vec<u8>) -> Vec<u8> {
        let (now, server) = (self.world.now(), (self.world[self.store].address, port).into());
        let connection =
            self.world[self.host].sockets().connect(now, server, BufferSize::Bulk).unwrap();
        let mut response = Vec::new();
        self.world.run_until(10 * SECOND, |world| {
            world[self.host].wake();
            let sockets = world[self.host].sockets();
            request.drain(..sockets.send_slice(&connection, &request).unwrap_or(0));
            let keep = |bytes: &[u8]| {
                response.extend(bytes);
                bytes.len()
            };
            sockets.receive_with(&connection, keep).is_err()
        });
        self.world[self.host].sockets().abort(connection);
        response
    }

    fn verdict(&mut self) -> Value {
        self.world.run_for(SECOND);
        let page = self.fetch("/status.json");
        let status: Value = serde_json::from_str(page.split_once("\r\n\r\n").unwrap().1).unwrap();
        let reasons = status["verdict"]["reasons"].as_array().unwrap().iter();
        json!([status["verdict"]["level"], reasons.map(|it| &it["kind"]).collect::<Vec<_>>()])
    }
}

#[test]
fn a_drives_warning_shows_at_once_and_its_end_within_a_minute() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.world.run_for(12 * SECOND);
    assert_eq!(site.verdict(), json!(["healthy", []]));
    for bits in [1, 3] {
        site.world[site.store].machine.drive(0).inject(Fault::Warn(bits));
        assert_eq!(site.verdict(), json!(["critical", ["drive"]]));
    }
    assert_eq!(site.list("drives")[0]["health"]["warnings"], json!(["spare", "temperature"]));
    let log = site.nvme("a").unwrap().admin.run(&mut site.world, Command::log(2, 0, 512)).good();
    assert_eq!(log[0], 3);
    site.world[site.store].machine.drive(0).repair();
    site.world.run_for(60 * SECOND);
    assert_eq!(site.verdict(), json!(["healthy", []]));
    site.assert_logged("resolved: drive nvme0");
}

#[test]
fn a_drive_that_is_pulled_out_is_critical_and_so_is_its_pool() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.world[site.store].machine.drive(0).inject(Fault::Remove);
    site.world.run_for(200 * SECOND);
    assert_eq!(site.verdict(), json!(["critical", ["drive", "pool"]]));
    site.refused("volume delete a", "pool is not in use");
}

#[test]
fn an_idle_drive_that_hangs_is_reset() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.world[site.store].machine.drive(0).inject(Fault::Hang);
    site.world.run_for(130 * SECOND);
    site.assert_logged("the reading of its health");
    site.assert_logged("the drive has started again");
    assert_eq!(site.verdict(), json!(["healthy", []]));
}

#[test]
fn latencies_are_counted_in_a_histogram() {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.write("a", 0, &[1; 512]);
    let (metrics, name) =
        (site.fetch("/metrics"), "bareib_export_operation_duration_seconds_bucket");
    let buckets = metrics
        .lines()
        .filter_map(|it| it.strip_prefix(&format!(r#"{name}{{export="a",operation="write""#)));
    let counts: Vec<_> = buckets.map(|it| it.rsplit(' ').next().unwrap()).collect();
    assert!(counts.is_sorted() && counts.ends_with(&["1", "1"]), "{counts:?}");
}

#[test]
fn syslog_hears_of_the_boot_and_of_what_happened_while_the_link_was_down() {
    let mut site = Site::on(drive(16), "syslog=10.0.0.2");
    let socket = site.world[site.host].sockets().bind_udp(514).unwrap();
    site.cut_power();
    site.world.run_for(SECOND);
    site.world[site.store].inject(bareib_connectx::Fault::FirmwareError);
    let (mut heard, mut line) = (String::new(), [0; 512]);
    site.world.run_until(30 * SECOND, |world| {
        while let Some(datagram) = world[site.host].sockets().receive_datagram(&socket, &mut line) {
            heard += str::from_utf8(&line[..datagram.bytes]).unwrap();
        }
        heard.contains("card failed") && heard.contains("trouble: pool p")
    });
    assert!(heard.contains(r#"<30>1 - store bareib - - [meta sequenceId="1"] "#), "{heard}");
}

#[test]
fn the_version_names_the_commit_that_was_built() {
    let git = |words: &[&str]| std::process::Command::new("git").args(words).output().unwrap();
    let status = Site::on(drive(16), "").ok("status");
    let shown = status.lines().next().unwrap().split_once(" commit ").map(|it| it.1);
    // A copy of the source that no repository tracks has a commit only if `git archive` has made it.
    match git(&["ls-files", "--error-unmatch", "Cargo.toml"]).status.success() {
        true => assert!(git(&["rev-parse", "HEAD"]).stdout.starts_with(shown.unwrap().as_bytes())),
        false => assert!(shown.is_none_or(|it| u64::from_str_radix(it, 16).is_ok()), "{status}"),
    }
}
