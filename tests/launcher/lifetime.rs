//! A run stays up when it is asked to, and leaves nothing behind however it ends.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, Sandbox, living_parent_of, trials, wait_until};

trials! {
    keep_stays_up_until_interrupted,
    killing_the_launcher_leaves_nothing,
    a_signal_in_a_step_is_not_a_pass,
    a_killed_qemu_fails_the_run,
}

const NODES: &str = "node.a = { os = 'bareib', args = 'ip=192.168.77.1/24' }\n\
                     node.b = { os = 'bareib', args = 'ip=192.168.77.2/24' }\n";

/// Starts two images, and returns once the launcher has said `cue`, with their QEMU processes.
fn start(sandbox: &Sandbox, steps: &str, flags: &[&str], cue: &str) -> (Running, Vec<u32>) {
    let mut running = sandbox.start(sandbox.scenario(&format!("{NODES}{steps}")).args(flags));
    running.wait_for(cue);
    let qemus = running.children();
    assert_eq!(qemus.len(), 2);
    (running, qemus)
}

fn all_ended(processes: &[u32]) -> bool {
    processes.iter().all(|process| living_parent_of(*process).is_none())
}

fn keep_stays_up_until_interrupted() {
    let sandbox = Sandbox::new();
    let step = "step = { on = 'a', run = 'ping -c 1 192.168.77.2' }";
    let (running, qemus) = start(&sandbox, step, &["--keep"], "staying up");
    running.stop().prints(" 0% packet loss");
    assert!(all_ended(&qemus));
}

fn killing_the_launcher_leaves_nothing() {
    let sandbox = Sandbox::new();
    let (running, qemus) = start(&sandbox, "", &[], "staying up");
    running.signal(Signal::KILL);
    wait_until("QEMU has gone", || all_ended(&qemus));

    let names = |folder| {
        let entries = sandbox.path(folder).read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(names("."), ["test.toml", "tmp"]);
    assert!(names("tmp").is_empty(), "{:?}", names("tmp"));
}

fn a_signal_in_a_step_is_not_a_pass() {
    let sandbox = Sandbox::new();
    let (running, qemus) = start(&sandbox, "step = { on = 'a', expect = 'never' }", &[], "`never`");
    running.signal(Signal::TERM);
    running.finish().exited(143).blames("interrupted");
    assert!(all_ended(&qemus));
}

fn a_killed_qemu_fails_the_run() {
    let sandbox = Sandbox::new();
    let (running, qemus) = start(&sandbox, "", &[], "staying up");
    kill_process(Pid::from_raw(qemus[0] as i32).unwrap(), Signal::KILL).unwrap();
    running.finish().exited(1).blames("stopped: QEMU ended (signal: 9");
    assert!(all_ended(&qemus));
}
