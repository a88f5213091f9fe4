//! The parsers that keep no state. The first byte picks one.

mod boot;
mod pci;

use std::path::Path;

use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::packet::{Packet, seal};
use bareib_ipoib::wire::Arp;
use bareib_ipoib::wire::discovery::Discovery;
use bareib_node::Settings;

use crate::packets::{mend_checksums, mend_lengths};
use crate::{Target, datagrams};

pub(super) const TARGET: Target = Target { name: "formats", run, seeds, quick_cases: 10_000 };

const PARSERS: [fn(&[u8]) -> bool; 8] =
    [packet, arp, discovery, boot::pvh, settings, scenario, pci::run, boot::multiboot2];

fn run(bytes: &[u8]) -> bool {
    let Some((&choice, rest)) = bytes.split_first() else { return false };
    PARSERS[usize::from(choice) % PARSERS.len()](rest)
}

fn packet(bytes: &[u8]) -> bool {
    let mut bytes = bytes.to_vec();
    seal(&mut bytes);
    let Ok(packet) = Packet::parse(&bytes) else { return false };
    let mut emitted = Vec::new();
    packet.emit(&mut emitted);
    let again = Packet::parse(&emitted).unwrap();
    // Emitting derives some fields of the GRH.
    assert_eq!(again, Packet { grh: again.grh, ..packet });
    true
}

fn arp(bytes: &[u8]) -> bool {
    Arp::parse(bytes).inspect(|&arp| assert_eq!(Arp::parse(&arp.to_bytes()), Some(arp))).is_some()
}

fn discovery(bytes: &[u8]) -> bool {
    let mut mended = bytes.to_vec();
    mend_lengths(&mut mended);
    mend_checksums(&mut mended);
    let Some(read) = Discovery::parse(bytes).or(Discovery::parse(&mended)) else { return false };
    assert_eq!(Discovery::parse(&read.to_bytes()), Some(read));
    true
}

fn settings(bytes: &[u8]) -> bool {
    let read = |bytes: &[u8]| {
        let mut settings = Settings::default();
        let outcome = settings.apply(bytes).inspect_err(|error| {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            assert_eq!(settings, Settings::default());
        });
        outcome.ok().map(|()| settings)
    };
    let plain = read(bytes);
    if let Some(saved) = as_saved_on_windows(bytes) {
        assert_eq!(read(&saved), plain);
    }
    plain.is_some()
}

fn scenario(bytes: &[u8]) -> bool {
    if may_name_other_files(bytes) {
        return false;
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let plain = bareib::list_scenario(bytes, &folder);
    if let Err(message) = &plain {
        assert!(message.starts_with("scenario:"), "{message}");
    }
    if let Some(saved) = as_saved_on_windows(bytes) {
        assert_eq!(bareib::list_scenario(&saved, &folder), plain);
    }
    plain.is_ok()
}

fn as_saved_on_windows(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\r'))?;
    Some(format!("\u{feff}{}", text.replace('\n', "\r\n")).into())
}

/// Reading a scenario looks at the files that it names, which must stay within its folder.
fn may_name_other_files(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else {
        return bytes.iter().any(|byte| b"/\\".contains(byte))
            || bytes.windows(3).any(|three| three == b".\0.");
    };
    let starts_a_path =
        |pair: &[u8]| pair[1] == b'/' && pair[0] != b'=' && !pair[0].is_ascii_alphanumeric();
    let may_escape = text.contains('"') && text.contains('\\');
    may_escape || text.contains("..") || bytes.windows(2).any(starts_a_path)
}

const SETTINGS: [&str; 2] = [
    "ip=10.0.0.1/24 gateway=10.0.0.9 ip6=fd00::1/64 gateway6=fe80::1 join=224.0.0.9,ff02::9",
    "# a node\nip = dhcp\ndhcp-client-id=00:62:6f\nname=\"a b\"\nhttp=off echo=on mode=datagram\n\
     pkey=0x8001 port=auto nodelay=no idle=poll\n",
];

const PAIR: &str = "[node.a]\nos = 'bareib'\n[node.b]\nos = 'linux'\n";
const SCENARIOS: [&str; 3] = [
    "sm = 'opensm'\n[node.l]\nos = 'linux'\nargs = 'ip=10.0.0.1/24 mode=connected'\n\
     packages = ['curl']\nsuite = 'trixie'\n[node.a]\nos = \"bareib\"\nwait = false\n\
     [[step]]\non = 'l'\nrun = '''\ntrue\n'''\nexpect = '^ok (1|2)$'\ntimeout = '1.5s'\n\
     [[step]]\non = 'a'\nlink = 'up'\n",
    "node.a = { os = 'custom', kernel = 'lib.rs', initrd = 'lib.rs', files = ['lib.rs=/a'] }\n\
     node.b = { os = 'linux', memory = '1G', files = ['targets=/b/'] }\n\
     node.c = { os = 'custom', iso = 'lib.rs', firmware = 'uefi', medium = 'usb', root-port = true }\n",
    "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24', card = 'connectx2' }\n\
     [host]\nip = '10.0.0.9/24'\nforward = ['127.0.0.1:5201=a:5201', '0=a:80']\n",
];
const FAULTS: [&str; 5] = [
    "impair a:1 class=sa loss=2.5% delay=20ms seed=3",
    "impair-end",
    "lid-change a:1 0x30",
    "sm-lid-change 64",
    "power-cut b",
];

fn seeds() -> Vec<Vec<u8>> {
    let smp = datagrams::requests(Method::GET)[0][0].clone();
    let faults = FAULTS.map(|fault| format!("{PAIR}[[step]]\nfault = '{fault}'\n").into_bytes());
    let utf16 = format!("\u{feff}{PAIR}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let inputs: [Vec<Vec<u8>>; PARSERS.len()] = [
        vec![datagrams::management(Lid(2), Lid(3), smp)],
        vec![datagrams::arp_request()],
        datagrams::discoveries().into(),
        vec![boot::pvh_seed()],
        SETTINGS.map(Vec::from).into(),
        SCENARIOS.map(Vec::from).into_iter().chain(faults).chain([utf16]).collect(),
        vec![pci::seed()],
        boot::multiboot2_seeds(),
    ];
    let tagged = |(choice, inputs): (u8, Vec<Vec<u8>>)| {
        inputs.into_iter().map(move |input| [vec![choice], input].concat())
    };
    (0..).zip(inputs).flat_map(tagged).collect()
}
