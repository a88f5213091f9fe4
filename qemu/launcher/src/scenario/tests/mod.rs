mod disks;
mod iso;
mod nodes;
mod passthrough;
mod steps;
mod switches;

use std::time::Duration;

use bareib_connectx::Fault as CardFault;
use bareib_fabric::{Impairment, PacketClass};
use bareib_infiniband::{Lid, PortNumber};
use proptest::prelude::*;

use super::*;
use crate::subnet::Boot;

const CLEAN: &str = r#"sm = "opensm"

[node.store]
os = "bareib"
args = "ip=192.168.77.1/24 mode=connected"

[node.client]
os = "linux"
packages = ["nbd-client"]
args = "ip=192.168.77.2/24 mode=datagram -- quiet"
memory = "1G"
wait = false

[[step]]
on = "client"
run = """
ping -c 3 192.168.77.1
true"""
expect = " 0% packet loss$"
timeout = "30s"

[[step]]
on = "store"
expect = "link up"
"#;

fn parse(text: impl AsRef<[u8]>) -> Result<Scenario> {
    Scenario::parse("s.toml", text.as_ref(), Path::new(env!("CARGO_MANIFEST_DIR")))
}

#[track_caller]
fn assert_refused(text: &str, line: usize, cause: &str) {
    let error = parse(text).unwrap_err();
    let message = error.to_string();
    assert!(
        message.starts_with(&format!("s.toml:{line}: ")) && message.contains(cause),
        "{message}"
    );
    assert_eq!(error.exit_status(), 2);
}

#[test]
fn a_clean_file_is_read() {
    let scenario = parse(CLEAN).unwrap();
    assert_eq!(scenario.manager, Manager::OpenSm(1));
    let [store, client] = &scenario.nodes[..] else { panic!("{scenario:?}") };
    assert_eq!((store.memory_mib, client.memory_mib), (128, 1024));
    assert_eq!((scenario.awaits_link(store), scenario.awaits_link(client)), (true, false));
    let Os::Linux(linux) = &client.os else { panic!("{client:?}") };
    assert_eq!((linux.ip, linux.mode), (Some(([192, 168, 77, 2].into(), 24)), Some("datagram")));
    assert_eq!(linux.packages, ["nbd-client"]);
    assert_eq!(linux.kernel_words, ["quiet"]);

    let [ping, wait] = &scenario.steps[..] else { panic!("{scenario:?}") };
    assert_eq!((ping.line, ping.timeout), (Some(14), Duration::from_secs(30)));
    let Action::Run(Command { node: 1, text, expect, .. }) = &ping.action else {
        panic!("{ping:?}")
    };
    assert_eq!(text, "ping -c 3 192.168.77.1\ntrue");
    assert!(expect.as_ref().unwrap().is_match("x, 0% packet loss\nrtt\n"));
    assert!(matches!(wait, Step { line: Some(22), action: Action::Expect { node: 0, .. }, .. }));
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let shouted = [
        ("sm = \"opensm\"", "SM = \" OpenSM \""),
        ("[node.", "[ Node . "),
        ("[[step]]", "[[Step]]"),
        ("os = \"linux\"", "OS = 'Linux'"),
        ("on = \"client\"", "On = \"CLIENT\""),
        ("mode=datagram", " Mode = Datagram"),
        ("[\"nbd-client\"]", "\"NBD-client \""),
        ("\"1G\"", "1024"),
        ("false", "\"False\""),
        ("\"30s\"", "\"0.5 min\""),
    ];
    let variants = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{CLEAN}").into_bytes(),
        CLEAN.replace(" = ", "\t=   ").trim_end().as_bytes().to_vec(),
        CLEAN.replace("1G", "1024 MiB").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        shouted.iter().fold(CLEAN.to_owned(), |text, (from, to)| text.replace(from, to)).into(),
    ];
    let meaning = |scenario: Result<Scenario>| format!("{:?}", scenario.unwrap());
    for variant in variants {
        assert_eq!(meaning(parse(variant)), meaning(parse(CLEAN)));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (from, to, line, cause) in [
        ("sm =", "sn =", 1, "unknown key `sn`; did you mean `sm`?"),
        ("sm =", "```toml\nsm =", 1, "remove this Markdown fence"),
        ("opensm", "opnsm", 1, "did you mean `opensm`?"),
        ("mode=connected", "mode=fast", 5, "node store: `args`: `mode` cannot be"),
        ("\"linux\"", "\"linus\"", 8, "did you mean `linux`?"),
        ("\"linux\"", "linux", 8, "not valid TOML"),
        ("\"linux\"", "“linux”", 8, "a curly quote"),
        ("\"linux\"", "„linux‚", 8, "a curly quote"),
        ("os = \"linux\"", "", 7, "node client needs `os`"),
        ("packages", "package", 9, "did you mean `packages`?"),
        ("nbd-client", "--allow-unauthenticated", 9, "not a name that Debian uses"),
        ("mode=datagram", "mode=datagrm", 10, "did you mean `datagram`?"),
        ("mode=datagram", "mdoe=datagram", 10, "did you mean `mode`?"),
        ("mode=datagram", "ip=10.0.0.1/8", 10, "`ip=` is given twice"),
        ("mode=datagram", "name=a';b", 10, "will not do as a name"),
        ("77.2/24", "77.2", 10, "prefix length"),
        ("\"1G\"", "\"lots\"", 11, "not a size"),
        ("wait = false", "wait = 0", 12, "true or false"),
        ("wait = false", "Memory = 9", 12, "`Memory` is already there"),
        ("wait = false", "card = \"conectx3\"", 12, "did you mean `connectx3`?"),
        ("wait = false", "card = \"none\"", 1, "first linux node, which has no card"),
        ("wait = false", "initrd = \"k\"", 12, "for nodes with os = \"custom\""),
        ("wait = false", "files = [\"absent\"]", 12, "absent: No such file"),
        ("wait = false", "files = [\"Cargo.toml=../x\"]", 12, "no place in the guest"),
        ("wait = false", "files = [\"Cargo.toml\", \"Cargo.toml\"]", 12, "two files"),
        ("wait = false", "disks = [\"d.img\"]", 12, "d.img does not exist"),
        ("wait = false", "[host]", 12, "[host] needs `ip`"),
        ("on = \"store\"", "fault = \"sm-stop\"", 24, "with `fault` takes no `expect`"),
        ("expect = \"link up\"", "link = \"upp\"", 24, "did you mean `up`?"),
        ("[node.store]", "[node.\"a b\"]", 3, "will not do as a name"),
        ("on = \"client\"", "on = \"cleint\"", 15, "did you mean `client`?"),
        ("on = \"client\"", "on = \"store\"", 16, "one line of up to 8192"),
        ("on = \"client\"", "", 14, "needs `on`"),
        ("loss$", "loss(", 19, "not a regular expression"),
        ("30s", "30 days", 20, "not a duration"),
        ("expect = \"link up\"", "", 22, "needs `run`, `expect`, `link`, `fault` or"),
    ] {
        assert_refused(&CLEAN.replace(from, to), line, cause);
    }
    assert_refused("", 1, "there is no node");
    assert_refused("sm = 'opensm'\nnode.a.os = 'bareib'", 1, "and there is none");
    assert_refused("[node.a]\nos = 'custom'", 1, "needs `kernel`");
    assert_refused(
        "node.a = { os = 'custom', kernel = 'Cargo.toml' }\nstep.run = 'x'",
        2,
        "no commands",
    );
}

#[test]
fn limits_are_kept() {
    let nodes = |count| (0..count).map(|n| format!("node.n{n}.os = 'linux'\n")).collect::<String>();
    assert!(parse(nodes(MAX_NODES)).is_ok());
    assert_refused(&nodes(MAX_NODES + 1), MAX_NODES + 1, "32 nodes at most");
    assert_refused(&format!("{}step.run = '{}'", nodes(1), "x".repeat(20_000)), 2, "16384 bytes");
    assert_refused("node.a = { os = 'bareib', files = 'src' }", 1, "8 files at most");
    assert!(parse(vec![b' '; MAX_FILE_BYTES + 1]).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn a_byte_that_is_no_text_may_stand_only_in_a_comment() {
    // In Windows-1252.
    let saved = |text: String| text.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    for (from, to) in [("[node.store]", "[node.store] # Büro"), ("=connected", "=connected # Büro")]
    {
        let listing = parse(saved(CLEAN.replace(from, to))).unwrap().to_string();
        assert_eq!(listing, parse(CLEAN).unwrap().to_string());
    }
    for (from, to, line) in [
        ("\ntrue", "\necho Büro", 18),
        ("-- quiet", "-- büro", 10),
        ("\"linux\"", "\u{93}linux\u{94}", 8),
        ("mode=connected", "chap=a:Büro-sesame", 5),
    ] {
        let message = parse(saved(CLEAN.replace(from, to))).unwrap_err().to_string();
        assert!(message.starts_with(&format!("s.toml:{line}: ")), "{message}");
        assert!(message.contains("UTF-8") && !message.contains("sesame"), "{message}");
    }
}

#[test]
fn files_land_where_they_are_sent() {
    let files = "['Cargo.toml', 'Cargo.toml=/etc/', 'Cargo.toml = /opt/x', 'src/subnet=code']";
    let scenario = parse(format!("node.a = {{ os = 'linux', files = {files} }}")).unwrap();
    let targets: Vec<_> = scenario.nodes[0].files.iter().map(|file| &*file.target).collect();
    assert_eq!(targets[..3], ["Cargo.toml", "etc/Cargo.toml", "opt/x"]);
    assert!(targets.contains(&"code/mod.rs"), "{targets:?}");
}

#[test]
fn an_output_may_not_be_a_file_that_the_scenario_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let text = "node.a = { os = 'custom', iso = 'a.iso', files = ['notes', 'app'] }
        node.b = { os = 'custom', kernel = 'kernel', initrd = 'initrd' }";
    std::fs::create_dir(path("app")).unwrap();
    for name in ["s.toml", "a.iso", "notes", "kernel", "initrd", "app/report.xml"] {
        std::fs::write(path(name), text).unwrap();
    }
    std::fs::hard_link(path("a.iso"), path("link")).unwrap();
    let scenario = Scenario::load(&path("s.toml")).unwrap();
    for (name, cause) in [
        ("app/../s.toml", "that is the scenario"),
        ("a.iso", "that is an ISO"),
        ("link", "that is an ISO"),
        ("kernel", "that is a kernel"),
        ("initrd", "that is an initrd"),
        ("notes", "that is in a node's `files`"),
    ] {
        let message = scenario.check_output(&path(name)).unwrap_err().to_string();
        assert!(message.ends_with(cause), "{message}");
    }
    for name in ["new.pcap", "app/report.xml"] {
        scenario.check_output(&path(name)).unwrap();
    }
}

#[test]
fn a_custom_nodes_command_line_is_its_args() {
    for (args, expected) in [("", ""), ("x -- y ", "x -- y"), ("name=b", "name=b")] {
        let text = format!("node.a = {{ os = 'custom', kernel = 'Cargo.toml', args = '{args}' }}");
        let os = parse(text).unwrap().nodes.remove(0).os;
        assert!(
            matches!(&os, Os::Custom { command_line, .. } if command_line == expected),
            "{os:?}"
        );
    }
}

#[test]
fn an_image_is_told_its_name_unless_it_has_one() {
    for (args, expected) in [("", "a"), ("# name=x", "a"), ("NAME=\"b c\"", "b c")] {
        let os = parse(format!("node.a = {{ os = 'bareib', args = '{args}' }}"))
            .unwrap()
            .nodes
            .remove(0)
            .os;
        let Os::Bareib { settings: text, .. } = os else { panic!("{os:?}") };
        let mut settings = bareib_node::Settings::default();
        settings.apply(text.as_bytes()).unwrap();
        assert_eq!(settings.name(), Some(expected));
    }
}

#[test]
fn two_nodes_on_one_network_cannot_share_an_address() {
    let beside = |keys: &str| {
        let first = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/8 ip6=fd00::1/64' }";
        format!("{first}\nnode.b = {{ {keys} }}")
    };
    for (keys, ip) in [
        ("os = 'bareib', args = 'ip=10.0.0.1/24'", "10.0.0.1"),
        ("os = 'linux', args = 'ip=10.0.0.1/8'", "10.0.0.1"),
        ("os = 'bareib', args = 'ip=10.0.0.2/8 ip6=FD00:0::1/64'", "fd00::1"),
    ] {
        assert_refused(&beside(keys), 2, &format!("node b: node a has the same address, {ip}"));
    }
    parse(beside("os = 'bareib', args = 'ip=10.0.0.1/8 pkey=0x8001'")).unwrap();
    parse(beside("os = 'bareib', args = 'ip=10.0.0.1/8', passthrough = '3:0.0'")).unwrap();
}

const PAIR: &str = "node.a = { os = 'bareib', args = 'name=\"ip=10.0.0.9/8\" IP = 10.0.0.1/24', \
    card = 'two-ports' }\nnode.b = { os = 'linux', card = 'none' }\n";

fn fault(words: &str) -> Fault {
    match parse(format!("{PAIR}step.fault = '{words}'")).unwrap().steps.remove(0).action {
        Action::Fault { fault, .. } => fault,
        action => panic!("{action:?}"),
    }
}

#[test]
fn faults_are_read() {
    let cables = |ports: &[u8]| Cables::OfNode {
        node: 0,
        ports: ports.iter().copied().map(PortNumber).collect(),
    };
    assert_eq!(fault("link-down a"), Fault::Cable { cables: cables(&[1, 2]), plugged: false });
    assert_eq!(fault(" Link-Up\tA : 2"), Fault::Cable { cables: cables(&[2]), plugged: true });
    assert_eq!(fault("reboot a:1"), Fault::Restart { node: 0, boot: Boot::Warm });
    assert_eq!(fault("reboot b"), Fault::Restart { node: 1, boot: Boot::Cold });
    assert_eq!(fault("power-cut a"), Fault::Restart { node: 0, boot: Boot::Cold });
    let card = |fault| Fault::Card { node: 0, fault };
    assert_eq!(fault("card-fatal a"), card(CardFault::FirmwareError));
    assert_eq!(fault("card-vanish a"), card(CardFault::RegistersAllOnes));
    assert_eq!(fault("card-hang a 0x19"), card(CardFault::HangCommand { opcode: 0x19 }));
    let lid = Fault::Lid { node: 0, port: PortNumber(2), lid: Lid(42) };
    assert_eq!(fault("lid-change a:2 0x2A"), lid);
    let impairment = Impairment::of(PacketClass::Sa).losing(0.025, 7);
    let impairment = impairment.delaying(Duration::from_millis(20));
    assert_eq!(
        fault("impair a:1 class = SA loss=2.5 % delay=20ms seed=7"),
        Fault::Impair { cables: Some(cables(&[1])), impairment }
    );
    let impairment = Impairment::default();
    assert_eq!(fault("impair loss=0 delay=0"), Fault::Impair { cables: None, impairment });
}

#[test]
fn a_mistake_in_a_fault_is_named() {
    for (words, cause) in [
        ("", "`fault`: it is empty"),
        ("card-hang a", "write it as `card-hang NODE OPCODE`"),
        ("card-hang a 0x1000", "not a command's opcode"),
        ("link-dwon a", "did you mean `link-down`?"),
        ("link-down", "write it as `link-down NODE[:PORT] | "),
        ("sm-stop a", "write it as `sm-stop`"),
        ("reboot aa", "unknown node `aa`"),
        ("link-up a:3", "no InfiniBand port \"3\""),
        ("card-fatal b", "node b has no card"),
        ("lid-change a 0", "not a unicast LID"),
        ("sm-lid-change 0xc000", "not a unicast LID"),
        ("impair a", "needs `loss=`"),
        ("impair loss=1", "not a loss"),
        ("impair loss=nan%", "not a loss"),
        ("impair loss=101%", "not a loss"),
        ("impair delay=2m", "60s at most"),
        ("impair delay=1s delay=2s", "given twice"),
        ("impair los=1%", "did you mean `loss`?"),
        ("impair class=multicats loss=1%", "did you mean `multicast`?"),
    ] {
        assert_refused(&format!("{PAIR}step.fault = '{words}'"), 3, cause);
    }
}

fn with_host(ip: &str, forwards: &str) -> String {
    format!("{PAIR}host = {{ ip = '{ip}', forward = [{forwards}] }}")
}

#[test]
fn forwards_are_read() {
    let forwards = "'127.0.0.2:80=a:81', ' LocalHost:0 = A:1', '0=10.0.0.7:2', '[::1]:3=a:4'";
    let gateway = parse(with_host("10.0.0.254/24", forwards)).unwrap().gateway.unwrap();
    let ends = gateway.forwards.iter().map(|it| format!("{} {}", it.listen, it.target));
    assert_eq!(
        ends.collect::<Vec<_>>().join(", "),
        "127.0.0.2:80 10.0.0.1:81, 127.0.0.1:0 10.0.0.1:1, 127.0.0.1:0 10.0.0.7:2, \
         [::1]:3 10.0.0.1:4"
    );
}

#[test]
fn a_mistake_in_the_host_table_is_named() {
    for (forwards, cause) in [
        ("'0.0.0.0:80=a:80'", "not a loopback address"),
        ("'[::]:80=a:80'", "not a loopback address"),
        ("'name:80=a:80'", "not an address and a port"),
        ("'80'", "not of the form"),
        ("'80=a:0'", "no port from 1"),
        ("'80=c:80'", "unknown node `c`"),
        ("'80=b:80'", "node b has no fixed `ip=`"),
        ("'80=10.0.1.1:80'", "not another host on the subnet"),
        ("'80=10.0.0.254:80'", "not another host on the subnet"),
        ("'80=a:1', '127.0.0.1:80=a:2'", "forwarded twice"),
        (&"'0=a:1',".repeat(65), "64 forwards at most"),
    ] {
        assert_refused(&with_host("10.0.0.254/24", forwards), 3, cause);
    }
    assert_refused(&with_host("10.0.0.254", ""), 3, "prefix length");
    assert_refused(&with_host("10.0.0.1/24", ""), 3, "node a has the same address");
    assert_refused("node.Host.os = 'bareib'\nhost.ip = '10.0.0.2/8'", 2, "no node can be called");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_fault_or_forward_is_read_or_refused(
        name in "impair|lid-change|card-hang|link-up|reboot|sm-lid-change|",
        rest in "( |a|b|:|=|%|0x|1|99999|-|\\.|é|loss=|delay=|class=|seed=|rate=|g|/|ms|127[.]0[.]0[.]1){0,8}",
    ) {
        let fault = format!("{PAIR}step.fault = '{name} {rest}'");
        for text in [fault, with_host("10.0.0.2/24", &format!("'{rest}'"))] {
            if let Err(error) = parse(text) {
                prop_assert!(error.to_string().starts_with("s.toml:3: "));
            }
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused(
        edits in prop::collection::vec((0..CLEAN.len() - 40, 0..8_usize, "[ -~\né]{0,4}"), 1..4),
    ) {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for (at, length, text) in edits {
            bytes.splice(at..at + length, text.bytes());
        }
        if let Err(error) = parse(bytes) {
            prop_assert!(error.exit_status() == 2 && error.to_string().starts_with("s.toml:"));
        }
    }
}
