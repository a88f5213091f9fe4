//! `share` and `collect`.

use std::fs;

use crate::support::{Sandbox, pattern, trials};

trials! {
    files_pass_both_ways_and_a_missing_one_fails_the_run,
    files_come_back_after_an_interrupt,
}

const NODE: &str = "[node.a]\nos = 'linux'\ncard = 'none'\nwait = false\n";

fn files_pass_both_ways_and_a_missing_one_fails_the_run() {
    let rest = r#"
        share = ["in=/it's here", { folder = "both=/mnt", writable = true }]
        collect = ["/it's here=copy", "/tmp/made=out/", "/proc/version", "/absent", "/tmp/over=../"]
        [[step]]
        run = '''
        set -e
        if touch "/it's here/new"; then exit 1; fi
        cat /mnt/old >/mnt/new
        mkdir -p /tmp/made/empty /tmp/over
        echo twin >'/tmp/made/one $x'
        ln '/tmp/made/one $x' /tmp/made/two
        echo mine >/tmp/over/s.toml
        '''"#;
    let (sandbox, data) = (Sandbox::new(), pattern(1, 3 << 20));
    sandbox.write("over/in/deep/data", &data).write("over/both/old", "text");
    // The last folder that is collected lands on the scenario's own.
    sandbox.write("over/version", "stale").write("over/s.toml", format!("{NODE}{rest}"));
    let ended = sandbox.bareib(&["run", "over/s.toml"]).exited(1);
    ended.blames("cannot collect from node a: a file is missing").blames("/absent: No such file");
    assert!(fs::read(sandbox.path("over/copy/deep/data")).unwrap() == data);
    assert!(sandbox.path("over/out/made/empty").is_dir() && !sandbox.path("over/in/new").exists());
    for (name, start) in [
        ("both/new", "text"),
        ("out/made/one $x", "twin"),
        ("out/made/two", "twin"),
        ("version", "Linux version"),
        ("s.toml", "[node.a]"),
    ] {
        assert!(sandbox.read(&format!("over/{name}")).starts_with(start), "{name}");
    }
}

fn files_come_back_after_an_interrupt() {
    let rest = "collect = '/tmp/log'
        [[step]]\nrun = 'echo so far >/tmp/log'\n[[step]]\nrun = 'sleep 9999'\ntimeout = '1h'";
    let sandbox = Sandbox::new();
    let mut running = sandbox.start(&mut sandbox.scenario(&format!("{NODE}{rest}")));
    running.wait_for("sleep 9999");
    running.signal(rustix::process::Signal::INT);
    running.finish().exited(130);
    assert_eq!(sandbox.read("log"), "so far\n");
}
