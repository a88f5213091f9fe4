//! Fetching from Debian into a cache. A small package stands in for QEMU, which comes the same way.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Sandbox, bareib, trials};

trials! {
    the_cache_survives_a_kill_and_two_users,
    a_mirror_without_debian_is_named,
    an_unsigned_mirror_is_refused,
    a_wrong_keyring_is_refused,
    an_unusable_cache_is_named,
}

fn hello(sandbox: &Sandbox) -> Command {
    let mut command = bareib();
    command
        .args(["tool", "hello", "--greeting=fetched"])
        .env("BAREIB_CACHE", sandbox.path("cache"));
    command
}

/// The folders in the cache: its entries, and what is left of attempts at them.
fn folders(sandbox: &Sandbox) -> usize {
    sandbox
        .path("cache")
        .read_dir()
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .count()
}

fn the_cache_survives_a_kill_and_two_users() {
    let sandbox = Sandbox::new();
    let mut killed = sandbox.start(&mut hello(&sandbox));
    killed.wait_for("downloading");
    killed.signal(Signal::KILL);
    assert_eq!(killed.finish().stdout, "");

    let both = [(); 2].map(|()| sandbox.start(&mut hello(&sandbox)));
    let both = both.map(|running| running.finish().passed().prints("fetched\n"));
    assert_eq!(both.iter().filter(|ended| ended.stderr.contains("downloading")).count(), 1);
    assert_eq!(folders(&sandbox), 1);

    // What is cached needs neither apt nor a mirror.
    let offline =
        sandbox.start(hello(&sandbox).env("PATH", "").env("BAREIB_MIRROR", "file:/absent"));
    assert_eq!(offline.finish().passed().prints("fetched\n").stderr, "");
}

fn a_mirror_without_debian_is_named() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://{}/debian", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let answer =
                b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(answer));
        }
    });
    let sandbox = Sandbox::new();
    // The request must not go to a proxy that this host's apt may have.
    sandbox.write("apt.conf", "Acquire::http::Proxy::127.0.0.1 \"DIRECT\";\n");
    let mut command = hello(&sandbox);
    command.env("BAREIB_MIRROR", &mirror).env("APT_CONFIG", sandbox.path("apt.conf"));
    let ended = sandbox.start(&mut command).finish().exited(2);
    ended
        .blames("cannot fetch hello")
        .blames(&format!("check the mirror {mirror} (BAREIB_MIRROR)"));
    assert_eq!(folders(&sandbox), 0);

    let ended = sandbox.start(command.env("BAREIB_MIRROR", "[trusted=yes] file:/")).finish();
    ended.exited(2).blames("BAREIB_MIRROR is not a URL");
}

fn an_unsigned_mirror_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("mirror/dists/trixie/Release", "Codename: trixie\nComponents: main\n");
    sandbox.write("apt.conf", "Acquire::AllowInsecureRepositories \"true\";\n");
    let mirror = format!("file:{}", sandbox.path("mirror").display()).replace(' ', "%20");
    let mut command = hello(&sandbox);
    command.env("BAREIB_MIRROR", mirror).env("APT_CONFIG", sandbox.path("apt.conf"));
    sandbox.start(&mut command).finish().exited(2).blames("is not signed");
}

fn a_wrong_keyring_is_refused() {
    let sandbox = Sandbox::new();
    let with = |keyring| sandbox.start(hello(&sandbox).env("BAREIB_KEYRING", keyring)).finish();
    with("absent.gpg").exited(2).blames("there is no keyring at absent.gpg");
    sandbox.write("empty.gpg", "");
    with("empty.gpg").exited(2).blames("is not signed").blames("empty.gpg (BAREIB_KEYRING)");
    assert_eq!(folders(&sandbox), 0);
}

fn an_unusable_cache_is_named() {
    let sandbox = Sandbox::new();
    let with = |cache| sandbox.start(hello(&sandbox).env("BAREIB_CACHE", cache)).finish().exited(2);
    sandbox.write("file", "");
    with("file/cache").blames("cannot write to the cache").blames("BAREIB_CACHE");
    with("a:b").blames("cannot hold `:`");
}
