//! The subcommands, and what is refused before anything boots.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Ended, Sandbox, bareib, run, trials};

trials! {
    a_bad_scenario_is_named,
    a_bad_setting_is_named,
    a_capture_that_cannot_be_written_is_refused,
    the_demo_prints_figures_for_both_modes,
    the_bench_compares_the_image_with_linux,
    the_bench_names_a_bad_option_before_it_boots,
    the_bench_compares_storage_servers,
    the_written_image_boots,
    the_doctor_finds_what_is_there,
    the_doctor_names_what_is_missing,
    an_old_qemu_is_refused,
}

/// The numbers on the table's row for `mode`.
fn figures(ended: &Ended, mode: &str) -> Vec<f64> {
    let row = ended.stdout.lines().find(|line| line.starts_with(mode)).expect(mode);
    row.split([' ', '/', '(', '-', ')']).filter_map(|word| word.parse().ok()).collect()
}

fn a_bad_scenario_is_named() {
    let ended = Sandbox::new().run("[node.a]\r\nos = 'bareib'\r\nmemroy = '1G'\r\n").exited(2);
    ended.blames("test.toml:3: unknown key `memroy`; did you mean `memory`?");
    run(&["run", "absent.toml"]).exited(2).blames("cannot read absent.toml");
}

fn a_bad_setting_is_named() {
    let ended = Sandbox::new().run("[node.a]\nos = 'bareib'\nargs = 'ip=10.0.0.1/8 mode=fast'");
    ended.exited(2).blames("test.toml:3: node a: ").blames("mode").blames("connected");
}

fn a_capture_that_cannot_be_written_is_refused() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario("node.a = { os = 'bareib', args = 'ip=10.0.0.1/8' }");
    let ended = sandbox.start(command.args(["--capture", "absent/f.pcap"])).finish();
    ended.exited(2).blames("cannot write the capture absent/f.pcap");
}

fn the_demo_prints_figures_for_both_modes() {
    let ended = run(&["demo"]).passed().prints("Emulated");
    for mode in ["connected", "datagram"] {
        let [least, mean, most, iperf, iperf3] = figures(&ended, mode)[..] else {
            panic!("{}", ended.stdout)
        };
        assert!(least <= mean && mean <= most && most > 0.0, "{}", ended.stdout);
        assert!(iperf > 0.0 && iperf3 > 0.0, "{}", ended.stdout);
    }
}

fn the_bench_compares_the_image_with_linux() {
    let (sandbox, cases) = (
        Sandbox::new(),
        ["udp", "round-trip", "loss", "verbs-bw-read", "verbs-lat-write", "native-datagram"],
    );
    let mut command = bareib();
    command.args(["bench", "--runs=1", "--seconds=200ms", "--json=b.json", "--svg=b.svg"]);
    let ended = sandbox.start(command.args(["--only", &cases.join(",")])).finish();
    let ended = ended.passed().prints("Emulated").prints("model %").prints("an estimate");

    let report = fs::read_to_string(sandbox.path("b.json")).unwrap();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let plot = fs::read_to_string(sandbox.path("b.svg")).unwrap();
    let tables = report["tables"].as_array().unwrap();
    let rows: Vec<_> = tables.iter().flat_map(|table| table["rows"].as_array().unwrap()).collect();
    // A native case has three rows, and so has a latency with its percentiles.
    assert_eq!(rows.len(), cases.len() + 2 + 2 * 2, "{report}");
    let median = |name: &str| {
        rows.iter().find(|row| row["name"] == name).unwrap()["sides"][0]["median"].as_f64()
    };
    assert!(["round-trip", "round-trip-p99", "round-trip-p999"].map(median).is_sorted());
    for row in rows.iter().filter(|row| !row["title"].as_str().unwrap().starts_with(' ')) {
        let (title, ratio) = (row["title"].as_str().unwrap(), row["ratio"].as_f64().unwrap());
        let line = ended.stdout.lines().find(|line| line.starts_with(title)).expect(title);
        assert!(ratio.is_normal() && line.contains(&format!(" {ratio:.2} ")), "{line}");
        assert!(row["target"]["met"].is_boolean() && plot.contains(title), "{row}");
        assert!(
            (0.0..=100.0).contains(&row["details"]["model_percent"].as_f64().unwrap()),
            "{row}"
        );
    }
}

fn the_bench_names_a_bad_option_before_it_boots() {
    run(&["bench", "--only=bot"]).exited(2).blames("did you mean `boot`?");
    let ended = run(&["bench", "--settings=nodelay=maybe"]).exited(2);
    assert!(ended.stderr.contains("expected on or off"), "{}", ended.stderr);
    run(&["bench", "--svg=absent/b.svg"]).exited(2).blames("cannot write absent/b.svg");
    run(&["bench", "storage", "--native"]).exited(2).blames("--native is not for");
    run(&["bench", "storage", "--only=isar"]).exited(2).blames("did you mean `iser`?");
}

fn the_bench_compares_storage_servers() {
    let ended = run(&["bench", "storage", "--runs=1", "--seconds=50ms", "--disk-size=16M"]);
    let ended = ended.passed().prints("Emulated").prints("LIO").prints("iSER").prints("nbdkit");
    let ended =
        ended.prints("nvmet").prints("image CPU us").prints("NVMe over TCP, 4 KiB write, depth 32");
    let ended = ended.prints("Both servers are write-back");
    let rows = ended.stdout.lines().filter(|line| line.contains("MiB/s") || line.contains("IOPS"));
    let after_spreads = rows.map(|row| row.rsplit(')').next().unwrap().split_whitespace());
    let ratios = after_spreads.map(|mut words| words.next().unwrap().parse::<f64>().unwrap());
    assert_eq!(ratios.filter(|ratio| ratio.is_normal()).count(), 30, "{}", ended.stdout);
}

fn the_written_image_boots() {
    let sandbox = Sandbox::new();
    sandbox.start(bareib().args(["image", "--no-iso", "--out", "new/folder"])).finish().passed();
    let node =
        "node.a = { os = 'custom', kernel = 'new/folder/bareib.elf', args = 'ip=10.0.0.1/8' }";
    sandbox.run(&format!("{node}\n[[step]]\nexpect = 'link up'")).passed();
}

fn the_doctor_finds_what_is_there() {
    run(&["qemu", "--version"]).passed().prints("QEMU emulator version");
    let ended = Sandbox::new().start(bareib().arg("doctor").env("BAREIB_ACCEL", "TCG")).finish();
    ended.passed().prints("ok     QEMU").prints("ok     accelerator  TCG (set by BAREIB_ACCEL)");
}

fn the_doctor_names_what_is_missing() {
    let sandbox = Sandbox::new();
    let bare_host = |subcommand| {
        let mut command = bareib();
        command.arg(subcommand).env("PATH", sandbox.path("tmp")).env_remove("BAREIB_QEMU");
        command.env("BAREIB_CACHE", "cache").env("BAREIB_KEYRING", "absent.gpg");
        sandbox.start(&mut command).finish().exited(2)
    };
    bare_host("doctor").prints("lacks  apt").prints("lacks  keyring").prints("lacks  QEMU");
    assert!(!sandbox.path("cache").exists());
    bare_host("demo").blames("install apt, dpkg and tar").blames("install QEMU 10.1 or later");
}

fn an_old_qemu_is_refused() {
    let sandbox = Sandbox::new();
    let qemu = sandbox.write("qemu", "#!/bin/sh\necho QEMU emulator version 10.0.2\n").path("qemu");
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let ended = sandbox.start(bareib().arg("demo").env("BAREIB_QEMU", qemu)).finish();
    ended.exited(2).blames("version 10.0.2, and 10.1 or later is needed");
}
