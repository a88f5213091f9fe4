//! Standard streams that are closed or full, and outputs that would overwrite each other.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_setfl, mknodat};

use crate::support::{Sandbox, TIMEOUT, bareib, trials, wait_until};

trials! {
    lost_results_change_the_exit_status,
    lost_remarks_change_nothing,
    clients_are_served_whatever_standard_error_does,
    two_outputs_cannot_be_one_file,
}

const NODE: &str = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24' }\n";

/// `bareib` with `words`, which a shell reads.
fn in_shell(words: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("exec \"$0\" {words}")]).arg(bareib().get_program());
    shell
}

fn lost_results_change_the_exit_status() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", NODE);
    for words in ["--help", "--version", "completions bash", "run --check s.toml", "bench --list"] {
        let ended = sandbox.start(&mut in_shell(&format!("{words} >/dev/full"))).finish();
        ended.exited(2).blames("cannot write to standard output: No space left");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(bareib().args(["completions", "bash"]).stdout(writer).status().unwrap().success());
}

fn lost_remarks_change_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", format!("{NODE}step.run = 'help'"));
    sandbox.start(&mut in_shell("run absent.toml 2>/dev/full")).finish().exited(2);
    sandbox.start(&mut in_shell("run -v s.toml 2>/dev/full")).finish().passed().prints("iperf");
}

fn clients_are_served_whatever_standard_error_does() {
    for is_closed_at_last in [true, false] {
        let sandbox = Sandbox::new();
        let host = "host = { ip = '10.0.0.9/24', forward = '0=a:8' }";
        sandbox.write("s.toml", format!("{NODE}{host}"));
        mknodat(CWD, sandbox.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let running = sandbox.start(&mut in_shell("run -v s.toml 2>pipe"));
        let mut lines = BufReader::new(fs::File::open(sandbox.path("pipe")).unwrap()).lines();
        let forward = lines.by_ref().flatten().find(|it| it.starts_with("forwarding ")).unwrap();

        // The consoles of the node and of the gateway have their links still to report.
        let filler = fs::File::options().write(true).open(sandbox.path("pipe")).unwrap();
        fcntl_setfl(&filler, OFlags::NONBLOCK).unwrap();
        while rustix::io::write(&filler, b".").is_ok() {}
        wait_until("the run is ready", || running.read("stdout").contains("ready"));

        // Nothing listens on that port, so each client gets a reset, and standard error a line.
        let is_answered = || {
            let mut client = TcpStream::connect(forward.split(' ').nth(1).unwrap()).unwrap();
            client.set_read_timeout(Some(TIMEOUT)).unwrap();
            client.read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::ConnectionReset)
        };
        assert!(is_answered() && is_answered(), "with a pipe that nobody reads");
        if is_closed_at_last {
            drop(lines);
            assert!(is_answered() && is_answered(), "with a pipe that is closed");
        }
        running.stop();
    }
}

fn two_outputs_cannot_be_one_file() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", format!("{NODE}step.run = 'help'")).write("old", "kept");
    symlink("new", sandbox.path("link")).unwrap();
    for (words, cause) in [
        ("run s.toml --junit old --capture ./old", "--junit and --capture would both write ./old"),
        ("run s.toml --junit link --capture new", "--junit and --capture"),
        ("run s.toml --capture logs/a.log --logs logs", "--capture and --logs"),
        ("run s.toml --junit old >>old", "standard output and --junit"),
        ("bench --native --json new --svg tmp/../new", "--json and --svg"),
    ] {
        sandbox.start(&mut in_shell(words)).finish().exited(2).blames(cause);
    }
    assert_eq!(fs::read_to_string(sandbox.path("old")).unwrap(), "kept");
    assert!(sandbox.path("link").is_symlink() && !sandbox.path("new").exists());
}
