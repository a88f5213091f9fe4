//! `bareib image`, and nodes that boot what it writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Ended, Sandbox, bareib, trials};

trials!(
    four_boots_serve_a_disk,
    a_node_boots_its_iso_again,
    the_same_inputs_give_the_same_bytes,
    a_secret_makes_the_iso_private,
    a_writable_export_without_a_serial_is_pointed_out,
    settings_from_windows_arrive_as_utf_8,
    bad_settings_cost_no_file,
    the_elf_alone_needs_no_fetch,
);

fn image(sandbox: &Sandbox, words: &[&str]) -> Ended {
    sandbox.start(bareib().arg("image").args(words)).finish()
}

fn four_boots_serve_a_disk() {
    let (sandbox, folder) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let read = |name: &str| fs::read_to_string(folder.join("../../tests/iso").join(name)).unwrap();
    for node in ["bios-cd", "bios-usb", "uefi-cd", "uefi-usb"] {
        sandbox.write("settings", read(&format!("{node}.conf")));
        image(&sandbox, &["--settings", "settings", "--out", node]).passed();
    }
    sandbox.run(&read("serve.toml")).passed().prints("verified 4");
}

fn a_node_boots_its_iso_again() {
    let sandbox = Sandbox::new();
    sandbox.write("settings", "\u{feff}name=inside\r\nip=10.0.0.1/8\r\n");
    image(&sandbox, &["--settings", "settings"]).passed();
    let before = fs::read(sandbox.path("bareib.iso")).unwrap();
    let scenario =
        "node.a = { os = 'bareib', iso = 'bareib.iso', medium = 'usb', root-port = true }
        host = { ip = '10.0.0.9/8', forward = '0=a:80' }
        step = [
            { run = 'reboot' }, { fault = 'reboot a' }, { fault = 'power-cut a' }, { link = 'up' },
            { run = 'ping -c 1 10.0.0.9' }, { run = 'status', expect = 'inside' },
        ]";
    sandbox.run(scenario).passed();
    let custom = "node.a = { os = 'custom', iso = 'bareib.iso' }\nstep = { expect = 'link up' }";
    sandbox.run(custom).passed();
    assert!(fs::read(sandbox.path("bareib.iso")).unwrap() == before);
}

fn the_same_inputs_give_the_same_bytes() {
    let sandbox = Sandbox::new();
    image(&sandbox, &["--out", "a"]).passed().prints("a/bareib.elf").prints("a/bareib.iso");
    // FAT counts time in steps of two seconds.
    std::thread::sleep(std::time::Duration::from_secs(2));
    sandbox.start(bareib().args(["image", "--out", "b"]).env("TZ", "JST-9")).finish().passed();
    let [a, b] = ["a", "b"].map(|out| fs::read(sandbox.path(out).join("bareib.iso")).unwrap());
    assert!(a == b);
    assert_eq!((&a[510..512], &a[512..520]), (&[0x55, 0xaa][..], &b"EFI PART"[..]));
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0);
}

fn a_secret_makes_the_iso_private() {
    let sandbox = Sandbox::new();
    sandbox.write("bareib.iso", "readable").write("settings", "chap=user:a-long-enough-secret");
    image(&sandbox, &["--settings", "settings"]).passed().prints("it holds a secret");
    let mode = fs::metadata(sandbox.path("bareib.iso")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

fn a_writable_export_without_a_serial_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("settings", "allow=10.0.0.2 export.a=nvme0 export.b=nvme1,ro export.c=serial:C");
    let said = image(&sandbox, &["--settings", "settings"]).passed().stderr;
    assert!(said.contains("`a` will not be served"), "{said}");
    assert_eq!(said.matches("will not be served").count(), 1, "{said}");
}

fn settings_from_windows_arrive_as_utf_8() {
    const SECRET: &str = "chap=user:ein-schlüssel";
    let sandbox = Sandbox::new();
    let utf16 = format!("\u{feff}{SECRET}\r\n");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [utf16, [b"# B\xfcro\r\n", SECRET.as_bytes()].concat()] {
        sandbox.write("settings", saved);
        image(&sandbox, &["--settings", "settings"]).passed().prints("it holds a secret");
        let iso = fs::read(sandbox.path("bareib.iso")).unwrap();
        assert!(String::from_utf8_lossy(&iso).contains(SECRET));
    }
}

fn bad_settings_cost_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("bareib.iso", "name=a").write("typo.conf", "name=a\nmdoe=datagram\n");
    sandbox.write("ansi.conf", b"name=a\nchap=user:ein-schl\xfcssel\n");
    sandbox.write("shut.conf", "export.a=ram:1M export.a.allow=10.0.0.2\nexport.b=ram:1M\n");
    for (file, cause) in [
        ("typo.conf", "typo.conf: line 2"),
        ("ansi.conf", "ansi.conf: line 2"),
        ("shut.conf", "shut.conf: line 2: the export `b` is open to nobody"),
        ("absent", "cannot read absent"),
        ("tmp", "cannot read tmp"),
        ("/dev/zero", "longer than 64 KiB"),
        ("tmp/../bareib.iso", "that is the settings file"),
    ] {
        image(&sandbox, &["--settings", file]).exited(2).blames(cause);
    }
    assert_eq!(fs::read(sandbox.path("bareib.iso")).unwrap(), b"name=a");
    assert!(!sandbox.path("bareib.elf").exists());
}

fn the_elf_alone_needs_no_fetch() {
    let sandbox = Sandbox::new();
    let without_apt = |words: &[&str]| {
        let mut command = bareib();
        command.args(words).env("PATH", "").env("BAREIB_CACHE", sandbox.path("cache"));
        sandbox.start(&mut command).finish()
    };
    without_apt(&["image"]).exited(2).blames("`apt-get` is missing").blames("--no-iso");
    without_apt(&["image", "--no-iso"]).passed();
    assert!(sandbox.path("bareib.elf").exists() && !sandbox.path("bareib.iso").exists());
}
