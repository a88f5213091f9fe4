//! `bareib serve`, and stock tools on the host.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Barrier;
use std::thread;

use bareib_simulation::nvme::{self, DISCOVERY, Pdu, Terms, Transport};

use crate::nbd;
use crate::support::{Ended, Running, Sandbox, bareib, pattern, trials};

trials! {
    stock_tools_reach_the_files,
    thirty_two_clients_share_eight_tebibytes,
    chap_guards_a_read_only_disk,
    other_users_need_any_user,
    what_cannot_be_served_is_named,
    an_image_is_not_taken_for_a_raw_disk,
}

const FREE_PORTS: [&str; 3] = ["--nbd-port=0", "--iscsi-port=0", "--http-port=0"];
const TARGET: &str = "iqn.2026-12.local.bareib:store";
const SUBSYSTEM: &str = "nqn.2026-12.local.bareib:store";

fn serve(sandbox: &Sandbox, arguments: &[&str]) -> Running {
    let mut running = sandbox.start(bareib().arg("serve").args(FREE_PORTS).args(arguments));
    running.wait_for("serving until interrupted");
    running
}

fn stop(running: Running) -> Ended {
    running.stop().prints("ready\n")
}

fn page(server: SocketAddr, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(server).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// Stock NVMe hosts are in the kernel, so this one is made of the simulation's commands.
fn first_discovery_entry(server: SocketAddr) -> String {
    let terms =
        Terms { subsystem: DISCOVERY.into(), ..Terms::new(server.ip(), Transport::Rdma, "") };
    let enable = nvme::Command::fabrics(0).with_dword(11, 0x14).with_dword(12, 1);
    let commands = [terms.connect(0, 0xffff), enable, nvme::Command::log(0x70, 1024, 1024)];
    let capsules = commands.map(|it| Pdu::command(&it, 0, !it.out.is_empty()));
    let greeting = Pdu { kind: 0, fields: vec![0; 120], data: Vec::new() };
    let (mut stream, mut reply) = (TcpStream::connect(server).unwrap(), [0; 128 + 3 * 24 + 1024]);
    for pdu in [greeting].into_iter().chain(capsules) {
        stream.write_all(&pdu.to_bytes(0)).unwrap();
    }
    stream.read_exact(&mut reply).unwrap();
    String::from_utf8_lossy(&reply[reply.len() - 1024..]).into()
}

fn stock_tools_reach_the_files() {
    const BYTES: usize = 8 << 20;
    const AWKWARD: &str = "json:{\"a\", b}.img";
    let sandbox = Sandbox::new();
    // It starts as a qcow2 image does, and with `--raw` must be served as it is.
    let old = [b"QFI\xfb\0\0\0\x03", &pattern(1, BYTES - 8)[..]].concat();
    let new = [pattern(2, BYTES / 2), vec![0; BYTES / 2]].concat();
    sandbox.write("data.img", &old).write(AWKWARD, &old).write("new", &new);
    let mut running = serve(&sandbox, &["--raw", "data.img", AWKWARD]);
    let (server, portal) = (running.forwarded("store:10809"), running.forwarded("store:3260"));
    let [data, other] = ["data", "json-a-b"].map(|name| format!("nbd://{server}/{name}"));

    let libnbd = |words: &[&str]| sandbox.tool("libnbd-bin", words).passed();
    let info = libnbd(&["nbdinfo", &data]).prints("using structured packets");
    info.prints("export-size: 8388608").prints("can_fua: true").prints("can_trim: true");
    libnbd(&["nbdinfo", "--list", &format!("nbd://{server}")]).prints("export=\"json-a-b\"");
    libnbd(&["nbdcopy", &data, "copy"]);
    assert!(fs::read(sandbox.path("copy")).unwrap() == old);
    libnbd(&["nbdcopy", "new", &data]);

    let qemu = |words: &[&str]| sandbox.tool("qemu-utils", words);
    let compare = || qemu(&["qemu-img", "compare", "-f", "raw", "-F", "raw", "new", &other]);
    compare().exited(1);
    qemu(&["qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", "new", &other]).passed();
    compare().passed();
    qemu(&["qemu-io", "-f", "raw", "-c", "discard 4M 4M", &other]).passed();

    // `--show-luns` logs in at whatever portal is announced, so that is first seen to be ours.
    let url = format!("iscsi://{portal}");
    let listing = sandbox.tool("libiscsi-bin", &["iscsi-ls", &url]).passed();
    let listing = listing.prints(&format!("Target:{TARGET}.data ")).stdout;
    assert!(listing.lines().all(|it| it.contains(&format!(" Portal:{portal},"))), "{listing}");
    let luns = sandbox.tool("libiscsi-bin", &["iscsi-ls", "--show-luns", &url]);
    luns.passed().prints("DIRECT_ACCESS");

    let nvme = running.forwarded("store:4420");
    let entry = first_discovery_entry(nvme);
    assert!(
        entry.contains(&format!("{} ", nvme.port())) && entry.contains("127.0.0.1 "),
        "{entry}"
    );

    let metrics = page(running.forwarded("store:80"), "/metrics");
    assert!(metrics.contains("bareib_export_up{export=\"json-a-b\"} 1"), "{metrics}");
    let mut promtool = bareib();
    promtool.args(["tool", "promtool", "check", "metrics"]);
    let (promtool, mut input) = sandbox.start_typing(&mut promtool);
    input.write_all(metrics.as_bytes()).unwrap();
    drop(input);
    promtool.finish().passed();

    let second =
        sandbox.start(bareib().args(["serve", "--raw", "data.img"]).args(FREE_PORTS)).finish();
    second.exited(2).blames("data.img: another program is using it");

    stop(running)
        .prints(&format!("nbdinfo {data}\n"))
        .prints(&format!("iscsiadm -m node -p {portal} -T {TARGET}.data --login\n"))
        .prints(&format!(
            "nvme connect -t tcp -a 127.0.0.1 -s {} -n {SUBSYSTEM}.data\n",
            nvme.port()
        ));
    for file in ["data.img", AWKWARD] {
        assert!(fs::read(sandbox.path(file)).unwrap() == new, "{file}");
    }
    let allocated_bytes = sandbox.path(AWKWARD).metadata().unwrap().blocks() * 512;
    assert!(allocated_bytes < BYTES as u64, "the discard made no hole");
}

fn thirty_two_clients_share_eight_tebibytes() {
    const DISK_BYTES: u64 = 8 << 40;
    const CLIENTS: usize = 32;
    const ROUNDS: usize = 3;
    const PIECE_BYTES: usize = 260 << 10;
    let sandbox = Sandbox::new();
    let disk = File::create_new(sandbox.path("huge.img")).unwrap();
    disk.set_len(DISK_BYTES).unwrap();
    let mut running = serve(&sandbox, &["huge.img"]);
    let qemu = fs::read(format!("/proc/{}/cmdline", running.children()[0])).unwrap();
    assert!(String::from_utf8_lossy(&qemu).contains("\0-m\x00256M\0"));

    let server = running.forwarded("store:10809");
    let arrivals =
        [(); CLIENTS].map(|()| thread::spawn(move || nbd::Client::attach(server, "huge")));
    let mut clients = arrivals.map(|arrival| arrival.join().unwrap());
    assert_eq!(clients[0].export_bytes, DISK_BYTES);
    let offset = |piece: usize| DISK_BYTES - ((piece + 1) * PIECE_BYTES) as u64;
    for round in 0..ROUNDS {
        let start = Barrier::new(CLIENTS);
        thread::scope(|scope| {
            for (client, piece) in clients.iter_mut().zip(round * CLIENTS..) {
                let (data, start) = (pattern(piece, PIECE_BYTES), &start);
                scope.spawn(move || {
                    start.wait();
                    assert_eq!(client.write(offset(piece), &data), 0);
                    assert!(client.read(offset(piece), PIECE_BYTES) == data, "piece {piece}");
                });
            }
        });
    }
    let metrics = page(running.forwarded("store:80"), "/metrics");
    assert!(metrics.contains("bareib_export_clients{export=\"huge\"} 32\n"), "{metrics}");

    // The clients are still attached, and have flushed nothing.
    stop(running);
    for piece in 0..ROUNDS * CLIENTS {
        let mut data = vec![0; PIECE_BYTES];
        disk.read_exact_at(&mut data, offset(piece)).unwrap();
        assert!(data == pattern(piece, PIECE_BYTES), "piece {piece}");
    }
}

fn chap_guards_a_read_only_disk() {
    const SECRET: &str = "a \"sesame\" #secret";
    let sandbox = Sandbox::new();
    sandbox.write("data.img", pattern(0, 1 << 20)).write("chap", format!("ali:{SECRET}\r\n"));
    let options = ["data.img", "--read-only", "--block-size=4096", "--chap-file=chap", "--verbose"];
    let mut running = serve(&sandbox, &options);
    let lun = format!("iscsi://{}/{TARGET}.data/0", running.forwarded("store:3260"));
    let read_capacity = |secret| {
        let mut command = bareib();
        command.args(["tool", "-p", "libiscsi-bin", "iscsi-readcapacity16", &lun]);
        command.env("LIBISCSI_CHAP_USERNAME", "ali").env("LIBISCSI_CHAP_PASSWORD", secret);
        sandbox.start(&mut command).finish()
    };
    read_capacity(SECRET).passed().prints("LOGICAL BLOCK LENGTH IN BYTES:4096");
    assert!(read_capacity("another secret").exited(10).stderr.contains("Authentication failure"));

    let http = running.forwarded("store:80");
    let pages = ["/", "/status.json", "/metrics"].map(|path| page(http, path)).concat();
    assert!(pages.contains("\"read_only\":true") && pages.contains("\"via\":\"iscsi"), "{pages}");
    let qemu = fs::read(format!("/proc/{}/cmdline", running.children()[0])).unwrap();
    let ended = stop(running).prints("NBD is off");
    for text in [&pages, &*String::from_utf8_lossy(&qemu), &ended.stdout, &ended.stderr] {
        assert!(!text.contains("sesame"), "{text}");
    }
}

/// Only root can be another user. For anyone else, a unit test of the forwarder shows the refusal.
fn other_users_need_any_user() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::new();
    sandbox.write("a.img", [0; 4096]);
    for options in [&["a.img"][..], &["a.img", "--any-user"]] {
        let mut running = serve(&sandbox, options);
        let port = running.forwarded("store:10809").port();
        let is_greeted = |user| {
            let mut client = Command::new("bash");
            client.args(["-c", &format!("head -c 8 </dev/tcp/127.0.0.1/{port}")]);
            client.current_dir("/").uid(user).output().unwrap().stdout == b"NBDMAGIC"
        };
        let own = rustix::process::geteuid();
        assert!(is_greeted(own.as_raw()));
        if own.is_root() {
            let is_open = options.contains(&"--any-user");
            assert_eq!(is_greeted(NOBODY), is_open);
            assert_eq!(running.read("stderr").contains("user 65534 is not let in"), !is_open);
        }
        stop(running);
    }
}

fn what_cannot_be_served_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("a.img", [0; 1024]).write("chap", "sesame").write("same", "user:sesame");
    let refusal = |arguments: &[&str], cause: &str| {
        let ended = sandbox.start(bareib().arg("serve").args(arguments)).finish();
        assert!(!ended.exited(2).blames(cause).stderr.contains("sesame"));
    };
    refusal(&["absent.img"], "absent.img does not exist");
    assert!(!sandbox.path("absent.img").exists());
    refusal(&["a.img", "--block-size=4K"], "no whole number of 4096-byte blocks");
    refusal(&["a.img", "./a.img"], "used as a disk twice");
    refusal(&["a.img"; 17], "16 disks at most");
    refusal(&["a.img", "--name=a b"], "will not do as a name");
    refusal(&["a.img", "--name=Host"], "`host` is the gateway's name");
    refusal(&["a.img", "--chap-file=chap"], "USER:SECRET");
    refusal(&["a.img", "--chap-file=user:sesame"], "--chap-file: No such file");
    refusal(&["a.img", "--chap-file=same", "--chap-mutual-file=same"], "they must differ");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("--iscsi-port={}", taken.local_addr().unwrap().port());
    refusal(&["a.img", "--nbd-port=0", &port], "choose another port with --iscsi-port");
}

fn an_image_is_not_taken_for_a_raw_disk() {
    let sandbox = Sandbox::new();
    for (format, name) in [
        ("qcow2", "qcow2"),
        ("qed", "QED"),
        ("vmdk", "VMDK"),
        ("vmdk -o subformat=monolithicFlat", "VMDK"),
        ("vdi", "VDI"),
        ("vpc", "VHD"),
        ("vpc -o subformat=fixed", "VHD"),
        ("vhdx", "VHDX"),
        ("parallels", "Parallels"),
    ] {
        let create = format!("qemu-img create -f {format} a.img 1M");
        sandbox.tool("qemu-utils", &create.split(' ').collect::<Vec<_>>()).passed();
        let ended = sandbox.start(bareib().args(["serve", "a.img"]).args(FREE_PORTS)).finish();
        ended.exited(2).blames(&format!("a.img is a {name} image")).blames("--raw");
    }
    let check = |disk| {
        let mut command = sandbox.scenario(&format!("node.a = {{ os = 'linux', disks = {disk} }}"));
        sandbox.start(command.arg("--check")).finish()
    };
    check("'a.img'").exited(2).blames("test.toml:1: the disk").blames("`raw = true`");
    check("{ file = 'a.img', raw = true }").passed();
}
