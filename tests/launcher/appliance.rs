//! An appliance with a pool, as its administrator meets it. The scenarios are in `tests/appliance`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::browser::{Browser, DESKTOP_PIXELS, PHONE_PIXELS};
use crate::support::{Ended, Running, Sandbox, bareib, trials};

trials! {
    volumes_are_managed_over_ssh_and_outlast_the_appliance,
    troubles_show_in_the_verdict_the_metrics_and_syslog,
    serve_keeps_a_pool_and_its_host_key,
    an_iso_gets_the_same_host_key_each_time,
}

fn file(path: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

fn scenario(name: &str) -> String {
    String::from_utf8(file(&format!("tests/appliance/{name}.toml"))).unwrap()
}

/// Copies files of the project into the sandbox.
fn copy(sandbox: &Sandbox, paths: &[&str]) {
    paths.iter().for_each(|path| _ = sandbox.write(path.rsplit('/').next().unwrap(), file(path)));
}

/// Returns its public half.
fn make_key(sandbox: &Sandbox, name: &str) -> String {
    let words = ["ssh-keygen", "-t", "ed25519", "-N", "", "-C", "ann's desk", "-f", name];
    sandbox.tool("openssh-client", &words).passed();
    sandbox.read(&format!("{name}.pub")).trim().to_owned()
}

fn make_disk(sandbox: &Sandbox, name: &str, mib: u64) {
    File::create(sandbox.path(name)).unwrap().set_len(mib << 20).unwrap();
}

fn open_page(sandbox: &Sandbox, run: &mut Running, target: &str, verdict: &str) -> Browser {
    let mut browser = Browser::start(sandbox);
    browser.call("Page.navigate", json!({ "url": format!("http://{}/", run.forwarded(target)) }));
    browser.wait_for(&format!("document.querySelector('#state')?.innerText == '{verdict}'"));
    browser
}

fn photograph(browser: &mut Browser, name: &str) {
    for pixels in [DESKTOP_PIXELS, PHONE_PIXELS] {
        browser.set_width(pixels);
        browser.save_screenshot(&format!("{name}-{pixels}.png"));
        browser.assert_nothing_is_clipped();
    }
}

fn volumes_are_managed_over_ssh_and_outlast_the_appliance() {
    let sandbox = Sandbox::new();
    let scripts = ["tests/scenarios/initiator.sh", "tests/scenarios/nvme-host.sh"];
    copy(&sandbox, &[&scripts[..], &["tests/appliance/admin.sh"]].concat());
    make_key(&sandbox, "stranger-key");
    make_disk(&sandbox, "pool.img", 256);
    // A whole pool, with a name that the appliance's settings have, is what a client would forge.
    make_disk(&sandbox, "forged.img", 16);
    let forge = "node.forger = { os = 'bareib', args = 'pool.fast=serial:RAW', disks = [{ file = 'forged.img', serial = 'RAW' }] }
        step = [{ run = 'pool init fast' }, { run = 'volume create fast/files 2M allow=0.0.0.0/0' }]";
    sandbox.run(forge).passed();

    let mut run =
        sandbox.keep(&scenario("volumes").replace("ADMIN_KEY", &make_key(&sandbox, "admin-key")));
    let mut page = open_page(&sandbox, &mut run, "store:80", "healthy");
    page.wait_for(r"/^steady\t.*\t1\t[1-9]\d*\t[\d.]+ .iB\/s\t/m.test(document.querySelector('#exports').innerText)");
    for (part, text) in [
        ("#headline", "All is well"),
        ("#drives", "nvme0\tFAST\t"),
        ("#pools", "fast\tserial:FAST\tin use\t"),
        ("#sessions", "vault\tiscsi\t192.168.77.2\tiqn.2026-12.local.bareib:client\t1\t"),
        ("#reservations", "\t0x1\t"),
        (
            "#commands",
            "nvme connect -t rdma -a 192.168.77.1 -s 4420 -n nqn.2026-12.local.bareib:store.raw",
        ),
        ("#events", "link up"),
    ] {
        let shown = page.text(part);
        assert!(shown.contains(text), "{part} lacks {text:?}: {shown}");
    }
    photograph(&mut page, "appliance-healthy");
    drop(page);
    run.stop();

    sandbox.run(&scenario("without")).passed();
}

fn troubles_show_in_the_verdict_the_metrics_and_syslog() {
    let sandbox = Sandbox::new();
    copy(&sandbox, &["services/monitor/alerts.yml", "tests/appliance/alerts-test.yml"]);
    let mut run = sandbox.keep(&scenario("troubles"));
    let mut page = open_page(&sandbox, &mut run, "192.168.77.1:80", "critical");
    assert_eq!(page.text("#headline"), "3 things need attention");
    for row in ["#drives .critical", "#pools .critical", "#ports .warning", "#events .critical"] {
        assert!(!page.text(row).is_empty());
    }
    photograph(&mut page, "appliance-troubled");
    run.stop();
}

/// Runs `command` with the `ssh` command that `serve` has printed.
fn ssh(sandbox: &Sandbox, serve: &Running, command: &str) -> Ended {
    let printed = serve.read("stdout");
    let line = printed.lines().find_map(|line| line.strip_suffix(" help")).unwrap();
    let mut words: Vec<_> = line.split_whitespace().collect();
    let own = "-F none -i key -o IdentityAgent=none -o UserKnownHostsFile=known -o StrictHostKeyChecking=accept-new";
    words.splice(1..1, own.split(' '));
    words.push(command);
    sandbox.tool("openssh-client", &words)
}

fn serve_keeps_a_pool_and_its_host_key() {
    let sandbox = Sandbox::new();
    make_key(&sandbox, "key");
    make_disk(&sandbox, "tank.img", 64);
    let words = |key| {
        let ports = ["--nbd-port=0", "--iscsi-port=0", "--http-port=0", "--ssh-port=0"];
        [&["serve", "--pool=tank.img", "--ssh-key", key][..], &ports].concat()
    };
    let refusal = sandbox.bareib(&words("key")).exited(2).blames("public keys").stderr;
    assert!(!refusal.contains("PRIVATE"), "{refusal}");
    let start = || {
        let mut serve = sandbox.start(bareib().args(words("key.pub")));
        serve.wait_for("serving until interrupted");
        serve
    };

    let mut serve = start();
    ssh(&sandbox, &serve, "pool init tank").passed();
    ssh(&sandbox, &serve, "volume create tank/home 8M").passed();
    let url = format!("nbd://{}/home", serve.forwarded("store:10809"));
    sandbox.tool("libnbd-bin", &["nbdinfo", &url]).passed().prints("export-size: 8388608");
    let key = ssh(&sandbox, &serve, "fingerprint").passed().stdout;
    let key = key.split_whitespace().find(|word| word.starts_with("SHA256:")).unwrap().to_owned();
    serve.stop().prints("not formatted").prints(&key);

    let serve = start();
    let volumes = ssh(&sandbox, &serve, "volume list --json").passed().stdout;
    assert_eq!(serde_json::from_str::<Value>(&volumes).unwrap()[0]["name"], "home");
    ssh(&sandbox, &serve, "volume grow home 1G").exited(1);
    serve.stop().prints(&key);
}

fn an_iso_gets_the_same_host_key_each_time() {
    let sandbox = Sandbox::new();
    sandbox.write("store.conf", format!("ip=10.0.0.1/24\nssh-key={}\n", make_key(&sandbox, "key")));
    let make = || sandbox.bareib(&["image", "--settings", "store.conf"]).passed().stdout;
    let printed = make();
    assert_eq!(make(), printed);
    assert_eq!(sandbox.path("bareib.iso").metadata().unwrap().mode() & 0o777, 0o600);
    let (_, key) = printed.trim().split_once("its SSH host key is ").unwrap();
    let scenario =
        "node.store = { os = 'bareib', iso = 'bareib.iso' }\nstep = [{ run = 'fingerprint' }]";
    sandbox.run(scenario).passed().prints(key);
}
