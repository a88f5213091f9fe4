//! What reaches the host's disk, as strace sees it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::nbd::Client;
use crate::support::{Running, Sandbox, bareib, pattern, trials};

trials! {
    serve_syncs_before_it_acknowledges,
    write_back_syncs_what_the_client_asks_for,
    a_full_host_disk_is_no_space,
    a_scenario_syncs_its_files_but_no_scratch_disk,
    a_guest_that_relies_on_fua_gets_every_write_synced,
}

const BLOCK: [u8; 4096] = [7; 4096];

/// Starts `bareib` with `words` under strace, which gets `options` too.
fn traced(sandbox: &Sandbox, options: &[&str], words: &[&str]) -> Running {
    let calls = "--trace=pwrite64,pwritev,pwritev2,fallocate,fdatasync,fsync";
    let mut command = bareib();
    // As a daemon, strace leaves `bareib` the child that the test can signal.
    command.args(["tool", "strace", "--daemonize", "--follow-forks", "--seccomp-bpf", calls]);
    command.args(["--decode-fds=path", "--output=calls"]).args(options);
    let mut running = sandbox.start(command.arg(bareib().get_program()).args(words));
    running.wait_for(" until interrupted");
    running
}

/// The names of the calls that `request` has caused on the file whose path has `part`, by the time
/// that it is acknowledged. strace has logged a call before the caller goes on.
fn calls(sandbox: &Sandbox, part: &str, request: impl FnOnce() -> u32) -> Vec<String> {
    let log = || fs::read_to_string(sandbox.path("calls")).unwrap();
    let start = log().len();
    assert_eq!(request(), 0);
    let name = |line: &str| Some(line.split_once('(')?.0.rsplit(' ').next()?.to_owned());
    log()[start..].lines().filter(|line| line.contains(part)).filter_map(name).collect()
}

#[track_caller]
fn assert_synced(sandbox: &Sandbox, request: impl FnOnce() -> u32) {
    let calls = calls(sandbox, "/data.img>", request);
    assert!(calls.len() > 1 && calls.last().unwrap() == "fdatasync", "{calls:?}");
}

fn serve(sandbox: &Sandbox, options: &[&str], words: &[&str]) -> (Running, Client) {
    let usual = ["serve", "data.img", "--nbd-port=0", "--iscsi-port=0", "--http-port=0"];
    let mut running = traced(sandbox, options, &[&usual, words].concat());
    let client = Client::attach(running.forwarded("store:10809"), "data");
    (running, client)
}

fn sandbox_with_a_disk() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("data.img", pattern(0, 1 << 20));
    sandbox
}

fn serve_syncs_before_it_acknowledges() {
    let sandbox = sandbox_with_a_disk();
    let (running, mut client) = serve(&sandbox, &[], &[]);
    for offset in [0, 4096, 0] {
        assert_synced(&sandbox, || client.write(offset, &BLOCK));
    }
    assert_synced(&sandbox, || client.write_with_fua(0, &BLOCK));
    assert_synced(&sandbox, || client.zero_with_fua(64 << 10, 64 << 10));
    assert_synced(&sandbox, || client.trim_and_flush(128 << 10, 64 << 10));
    running.stop();
    let allocated_bytes = sandbox.path("data.img").metadata().unwrap().blocks() * 512;
    assert!(allocated_bytes < (1 << 20) - (64 << 10), "zeroing or trimming made no hole");
}

fn write_back_syncs_what_the_client_asks_for() {
    let sandbox = sandbox_with_a_disk();
    let (running, mut client) = serve(&sandbox, &[], &["--cache=writeback"]);
    assert_synced(&sandbox, || client.write_with_fua(0, &BLOCK));
    assert_eq!(calls(&sandbox, "/data.img>", || client.write(0, &BLOCK)), ["pwrite64"]);
    assert_synced(&sandbox, || client.zero_with_fua(64 << 10, 64 << 10));
    running.stop();
}

fn a_full_host_disk_is_no_space() {
    const NBD_ENOSPC: u32 = 28;
    let sandbox = sandbox_with_a_disk();
    let only_the_disk = format!("--trace-path={}", sandbox.path("data.img").display());
    let options = ["--inject=pwrite64:error=ENOSPC", &only_the_disk];
    let (mut running, mut client) = serve(&sandbox, &options, &[]);
    assert_eq!(client.write(0, &BLOCK), NBD_ENOSPC);
    running.wait_for("node store: the host cannot read or write a disk: No space left on device");
    assert!(client.read(0, 4096) == pattern(0, 4096));
    running.stop();
}

fn a_scenario_syncs_its_files_but_no_scratch_disk() {
    let sandbox = sandbox_with_a_disk();
    let scenario = "host = { ip = '10.0.0.9/24', forward = '0=s:10809' }
        step = [{ fault = 'reboot s' }, { link = 'up' }]
        [node.s]
        os = 'bareib'
        args = 'ip=10.0.0.1/24 allow=10.0.0.9 export.file=nvme0 export.scratch=nvme1'
        disks = ['data.img', { size = '1M' }]";
    let mut running = traced(sandbox.write("s.toml", scenario), &[], &["run", "s.toml", "--keep"]);
    let server = running.forwarded("s:10809");
    let [mut file, mut scratch] = ["file", "scratch"].map(|name| Client::attach(server, name));
    assert_synced(&sandbox, || file.write_with_fua(0, &BLOCK));
    assert_eq!(calls(&sandbox, "(deleted)", || scratch.write_with_fua(0, &BLOCK)), ["pwrite64"]);
    running.stop();
}

/// Another kernel does not know that it must flush in place of FUA.
fn a_guest_that_relies_on_fua_gets_every_write_synced() {
    let sandbox = sandbox_with_a_disk();
    sandbox.start(bareib().args(["image", "--no-iso"])).finish().passed();
    let scenario = "host = { ip = '10.0.0.9/24', forward = '0=s:10809' }
        step = { expect = 'link up' }
        [node.s]
        os = 'custom'
        kernel = 'bareib.elf'
        args = 'ip=10.0.0.1/24 allow=10.0.0.9 export.data=serial:DATA/1 fua=native'
        disks = { file = 'data.img', serial = 'DATA' }";
    let mut running = traced(sandbox.write("s.toml", scenario), &[], &["run", "s.toml", "--keep"]);
    let mut client = Client::attach(running.forwarded("s:10809"), "data");
    // The second round's write is the first after a flush.
    for _ in 0..2 {
        assert_synced(&sandbox, || client.write(0, &BLOCK));
        assert_synced(&sandbox, || client.zero_with_fua(64 << 10, 64 << 10));
        assert_synced(&sandbox, || client.trim_and_flush(128 << 10, 64 << 10));
    }
    running.stop();
}
