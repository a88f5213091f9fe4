use std::time::Duration;

use proptest::prelude::*;

use super::*;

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
    assert_eq!((ping.line, ping.node, ping.timeout), (Some(14), 1, Duration::from_secs(30)));
    assert_eq!(ping.run.as_deref(), Some("ping -c 3 192.168.77.1\ntrue"));
    assert!(ping.expect.as_ref().unwrap().is_match("x, 0% packet loss\nrtt\n"));
    assert_eq!((wait.line, wait.node, &wait.run), (Some(22), 0, &None));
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
        ("opensm", "opnsm", 1, "did you mean `opensm`?"),
        ("mode=connected", "mode=fast", 5, "node store: `args`: `mode` cannot be"),
        ("\"linux\"", "\"linus\"", 8, "did you mean `linux`?"),
        ("\"linux\"", "linux", 8, "not valid TOML"),
        ("\"linux\"", "“linux”", 8, "a curly quote"),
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
        ("wait = false", "kernel = \"k\"", 12, "for nodes with os = \"custom\""),
        ("wait = false", "files = [\"absent\"]", 12, "absent: No such file"),
        ("wait = false", "files = [\"Cargo.toml=../x\"]", 12, "no place in the guest"),
        ("wait = false", "files = [\"Cargo.toml\", \"Cargo.toml\"]", 12, "two files"),
        ("wait = false", "disks = [\"d.img\"]", 12, "`disks` is not supported"),
        ("wait = false", "[host]", 12, "`host` is not supported"),
        ("on = \"store\"", "fault = \"sm-stop\"", 23, "`fault` is not supported"),
        ("[node.store]", "[node.\"a b\"]", 3, "will not do as a name"),
        ("on = \"client\"", "on = \"cleint\"", 15, "did you mean `client`?"),
        ("on = \"client\"", "on = \"store\"", 16, "one line of up to 255"),
        ("on = \"client\"", "", 14, "needs `on`"),
        ("loss$", "loss(", 19, "not a regular expression"),
        ("30s", "30 days", 20, "not a duration"),
        ("expect = \"link up\"", "", 22, "needs `run`, `expect` or both"),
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
    assert!(parse(b"\n# caf\xe9").unwrap_err().to_string().contains("line 2 is not UTF-8"));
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
fn a_custom_node_is_told_its_name_unless_it_has_one() {
    for (args, expected) in [("", "name=a"), ("x -- y", "name=a x -- y"), ("name=b", "name=b")] {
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
        let Os::Bareib { settings: text } = os else { panic!("{os:?}") };
        let mut settings = bareib_node::Settings::default();
        settings.apply(text.as_bytes()).unwrap();
        assert_eq!(settings.name(), Some(expected));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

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
