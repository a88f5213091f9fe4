//! A scenario's `disks`.

use std::fs;

use crate::support::{Sandbox, trials};

trials! {
    a_drive_keeps_its_identity_in_another_slot,
    no_output_overwrites_a_disk,
    the_report_of_a_bad_scenario_replaces_only_a_report,
    no_report_shows_a_secret,
}

fn a_drive_keeps_its_identity_in_another_slot() {
    let sandbox = Sandbox::new();
    sandbox.write("a.img", [1; 4096]).write("b.img", [2; 8192]);
    // What `iscsi-inq` says of the drives in the first slot and in the second.
    let identities = |disks: &str| {
        let scenario = format!(
            "host = {{ ip = '10.0.0.254/24', forward = '0=s:3260' }}
            [node.s]
            os = 'bareib'
            args = 'ip=10.0.0.1/24 allow=10.0.0.254 export.0=nvme0 export.1=nvme1'
            disks = {disks}"
        );
        let mut running = sandbox.keep(&scenario);
        let portal = running.forwarded("s:3260");
        let identities = [0, 1].map(|export| {
            let lun = format!("iscsi://{portal}/iqn.2026-12.local.bareib:s.{export}/0");
            [("128", "Serial Number:[BAREIB"), ("131", "NAA")].map(|(page, field)| {
                let words = ["iscsi-inq", "--evpd=1", "-c", page, &lun];
                let text = sandbox.tool("libiscsi-bin", &words).passed().prints(field).stdout;
                // Other designators name the target, and so follow the export's name.
                let mut parts = text.split("DEVICE DESIGNATOR");
                parts.find(|part| part.contains(field)).unwrap().to_owned()
            })
        });
        assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0, "a scratch disk has a name");
        running.stop();
        identities
    };
    let [a, b] = identities("['a.img', 'b.img', { size = '8T' }]");
    assert!(a[0] != b[0] && a[1] != b[1], "{a:?} {b:?}");
    assert_eq!(identities("['b.img', 'a.img']"), [b, a]);
    assert_eq!(fs::read(sandbox.path("a.img")).unwrap(), [1; 4096]);
}

fn no_output_overwrites_a_disk() {
    let sandbox = Sandbox::new();
    sandbox.write("a.log", [1; 512]);
    for option in ["--junit=a.log", "--capture=./a.log", "--logs=."] {
        let mut command = sandbox.scenario("node.a = { os = 'bareib', disks = 'a.log' }");
        sandbox.start(command.arg(option)).finish().exited(2).blames("a.log: that is a disk");
        assert_eq!(fs::read(sandbox.path("a.log")).unwrap(), [1; 512]);
    }
}

fn the_report_of_a_bad_scenario_replaces_only_a_report() {
    let sandbox = Sandbox::new();
    sandbox.write("a.img", [1; 512]);
    for (key, report) in [("first", "r.xml"), ("second", "r.xml"), ("third", "a.img")] {
        let text = format!("node.a = {{ os = 'bareib', disks = 'a.img', {key} = 1 }}");
        let ended = sandbox.start(sandbox.scenario(&text).args(["--junit", report])).finish();
        ended.exited(2).blames(&format!("unknown key `{key}`"));
    }
    assert!(fs::read_to_string(sandbox.path("r.xml")).unwrap().contains("`second`"));
    assert_eq!(fs::read(sandbox.path("a.img")).unwrap(), [1; 512]);
}

fn no_report_shows_a_secret() {
    let sandbox = Sandbox::new();
    let cases = [
        ("bareib", "export.a=ram:1M chap=user:sesame", "--check", 0),
        ("bareib", "export.a=ram:1M chap=user:sesame", "--logs=.", 1),
        ("bareib", "chap=sesame", "--verbose", 2),
        ("bareib", "chap=user:open sesame", "--verbose", 2),
        ("bareib", "chpa=user:sesame", "--verbose", 2),
        ("linux", "chap=user:sesame", "--verbose", 2),
        ("linux", "-- export.a.chap = user:sesame", "--verbose", 2),
    ];
    for (os, args, option, status) in cases {
        let scenario = format!(
            "node.a = {{ os = '{os}', args = '{args}' }}
            step = {{ run = 'status', expect = 'what it never says' }}"
        );
        let mut command = sandbox.scenario(&scenario);
        command.arg(option).args((option != "--check").then_some("--junit=report.xml"));
        let ended = sandbox.start(&mut command).finish().exited(status);
        let files = ["report.xml", "a.log"].map(|name| fs::read_to_string(sandbox.path(name)));
        for text in files.into_iter().flatten().chain([ended.stdout, ended.stderr]) {
            assert!(!text.contains("sesame"), "{text}");
        }
    }
}
