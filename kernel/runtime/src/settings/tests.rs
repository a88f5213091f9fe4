use bareib_infiniband::{PKey, PortNumber};
use bareib_ipoib::Mode;

use super::*;
use crate::{Context, Next, Service, Setup, StartError};

mod typing;

const CLEAN: &str = "ip=10.1.0.2/16 gateway=10.1.0.1 mode=datagram pkey=0x8a01 port=2 name=store nodelay=off idle=poll";

/// It stands for the services that have keys of their own, and for those that use disks.
struct Probe;

impl Service for Probe {
    type Settings = (bool, Option<AllowList>);

    const KEYS: &'static [Key<Self::Settings>] = &[
        Key::switch("probe", |settings, value| parse_switch(value).map(|it| settings.0 = it)),
        Key::subnets("probe.allow", |settings, value| {
            AllowList::parse(value).map(|it| settings.1 = Some(it))
        }),
    ];
    const USES_DISKS: bool = true;

    fn start(_: &Self::Settings, _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }
}

type Settings = super::Settings<((), Probe)>;

fn parse(text: impl AsRef<[u8]>) -> Result<Settings, String> {
    let mut settings = Settings::default();
    settings.apply(text.as_ref()).map(|()| settings).map_err(|error| error.to_string())
}

#[test]
fn every_key_lands_in_its_place() {
    let NodeSettings { name, links, nodelay, idle, .. } = parse(CLEAN).unwrap().node;
    let link = links.interfaces().next().unwrap().config;
    assert_eq!(link.address.unwrap().to_string(), "10.1.0.2/16");
    assert_eq!(link.gateway, Some(Ipv4Addr::new(10, 1, 0, 1)));
    assert_eq!(
        (link.mode, link.pkey, link.port),
        (Mode::Datagram, PKey(0x8a01), Some(PortNumber(2)))
    );
    assert_eq!((name.as_str(), nodelay, idle), ("store", false, Idle::Poll));
}

#[test]
fn so_do_those_of_addresses_and_services() {
    let text = "ip=DHCP dhcp-client-id=00:62:6f ip6=fd00::2/48 gateway6=fe80::1 \
        join='239.1.2.3, ff05::7' probe=on";
    let Settings { node, services: ((), (probe, ())), .. } = parse(text).unwrap();
    let LinkSettings { config: link, dhcp, dhcp_client_id, .. } =
        node.links.interfaces().next().unwrap();
    assert_eq!((dhcp, link.address, probe), (true, None, (true, None)));
    assert_eq!(dhcp_client_id.unwrap().to_string(), "00:62:6f");
    assert_eq!(link.address6.unwrap().to_string(), "fd00::2/48");
    assert_eq!(link.gateway6.unwrap().to_string(), "fe80::1");
    let groups: Vec<_> = link.groups.iter().map(|group| group.to_string()).collect();
    assert_eq!(groups, ["239.1.2.3", "ff05::7"]);
    for bad in ["join=10.0.0.1", "join=239.1.2.3,", "ip6=ff02::1/64", "ip6=fd00::1", "gateway6=::"]
    {
        assert!(parse(bad).unwrap_err().contains("expected"), "{bad}");
    }
}

#[test]
fn so_do_those_of_the_machine() {
    let machine = |text| parse(text).unwrap().node.machine;
    let consoles =
        |text| ["COM1", "COM2", "SPCR", "screen"].map(|it| machine(text).uses_console(it));
    assert_eq!([consoles(""), consoles("console=ALL")], [[true; 4]; 2]);
    assert_eq!(consoles("console='Com2, screen'"), [false, true, false, true]);
    let values = |text| {
        let MachineSettings { baud, watchdog_seconds, reboots_on_fault, .. } = machine(text);
        (baud, watchdog_seconds, reboots_on_fault)
    };
    assert_eq!(values(""), (None, 30, true));
    assert_eq!(values("baud=57600 watchdog=5S on-fault=halt"), (Some(57_600), 5, false));
    assert_eq!(values("watchdog=off"), (None, 0, true));
    for bad in ["console=ttyS0", "console=com1,", "baud=300", "watchdog=4s", "watchdog=30"] {
        assert!(parse(bad).unwrap_err().contains("expected"), "{bad}");
    }
}

#[test]
fn exports_take_their_sources_and_rules() {
    let text = "allow=10.0.0.0/24 chap=all:one EXPORT.Data='serial:S 1/2 , RO' export.data.via=iSCSI,nbd \
        export.scratch.chap='me:a: b' export.scratch=ram:64M export.scratch.chap-mutual=it:two";
    let settings = parse(text).unwrap();
    let [data, scratch] = settings.storage.exports() else { panic!("{settings:?}") };
    assert_eq!(
        (data.name.as_str(), data.is_read_only, scratch.is_read_only),
        ("Data", true, false)
    );
    assert_eq!(data.source.as_ref().unwrap().to_string(), "serial:S 1/2");
    assert_eq!(data.via.unwrap().to_string(), "nbd,iscsi");
    assert_eq!(scratch.access.chap.as_ref().unwrap().secret(), b"a: b");
    assert_eq!(settings.storage.access.chap.as_ref().unwrap().user(), "all");
    assert_eq!(settings.storage.ram_bytes(), 64 << 20);
}

#[test]
fn mistakes_in_exports_are_named() {
    let many: String = (0..17).map(|index| format!("export.e{index}=ram:4K ")).collect();
    let cases = [
        ("probe.alow=::/0", "(did you mean `probe.allow`?)"),
        ("exprot.a=nvme0", "(did you mean `export`?)"),
        ("export=nvme0", "as in export.data=nvme0"),
        ("export.a/b=nvme0", "an export cannot be called `a/b`"),
        ("export.a=serial:S,r0", "`export.a` cannot be `serial:S,r0`"),
        ("export.a=nvme0 export.a.alow=::/0", "`export.a.alow` (did you mean `allow`?)"),
        ("export.a=nvme0 export.A=nvme1", "`export.A` is set twice"),
        ("export.a.via=nbd", "no `export.a=`"),
        ("export.a=nvme0 export.b=nvme0", "could both write to one namespace"),
        ("export.a_b=ram:4K export.A-b=ram:4K", "differ only in `_` and `-`"),
        ("probe=maybe", "`probe` cannot be `maybe`: expected on or off"),
        ("export.a=nvme0 chap-mutual=u:s", "has `chap-mutual=` but no `chap=`"),
        ("export.a=nvme0 chap=u:s chap-mutual=v:s", "they must differ"),
        ("allow=10.0.0.0/33", "`allow` cannot be"),
        (&many, "at most 16 exports"),
    ];
    for (text, part) in cases {
        let message = parse(text).unwrap_err();
        assert!(message.contains(part), "{text}: {message}");
    }
}

#[test]
fn an_image_without_disks_has_allow_but_no_exports() {
    let apply = |text: &str| super::Settings::<()>::default().apply(text.as_bytes());
    apply("allow=10.0.0.0/24").unwrap();
    let message = |text| apply(text).unwrap_err().to_string();
    assert!(message("export.a=ram:4K").ends_with("no service of this image uses disks"));
    assert!(message("cache=writeback").starts_with("unknown setting `cache`"));
}

#[test]
fn a_tool_can_skip_the_keys_of_other_services() {
    let mut settings = Settings::default();
    settings.apply_known(b"kv.size=5 name=store greeting='a b'").unwrap();
    assert_eq!(settings, parse("name=store").unwrap());
    for bad in ["kv.size=5 mode=fast", "export.a=ram:4K export.a.alow=::/0", "word"] {
        assert!(settings.apply_known(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn no_message_shows_a_secret() {
    for text in [
        "chap=hunter2",
        "export.a.CHAP-mutual=:hunter2",
        "chap=user:my hunter2",
        "chap=user:my hunter2='",
        "chap:user:hunter2",
        "chap user:hunter2",
        "chap='user:hunter2",
        "chpa=user:hunter2",
        "export.a=nvme0,chap=user:hunter2",
        "allow=10.0.0.1;chap=user:hunter2",
    ] {
        let message = parse(text).unwrap_err();
        assert!(!message.contains("hunter2"), "{text}: {message}");
    }
}

#[test]
fn files_as_people_type_them_mean_the_same() {
    let typed = "\u{feff}# rack 4\r\n\r\n  IP = 10.1.0.2/16   # ours\r\nGateway\t=\u{a0}10.1.0.1\r\
        mode='Datagram'\npkey=0X0A01 port = \"2\"\nname= store\nnodelay=No\nidle=POLL\n\0\0";
    assert_eq!(parse(typed), parse(CLEAN));
}

#[test]
fn quotes_keep_spaces_and_signs() {
    assert_eq!(parse("name = \"a = 'b' #1\"").unwrap().name(), Some("a = 'b' #1"));
    assert_eq!(parse("name=a#1=2").unwrap().name(), Some("a#1=2"));
}

#[test]
fn a_later_text_overrides_and_a_bad_one_changes_nothing() {
    let mut settings = parse("name=a mode=datagram").unwrap();
    settings.apply(b"name=b").unwrap();
    assert!(settings.apply(b"name=c mode=fast").is_err());
    assert_eq!(settings, parse("name=b mode=datagram").unwrap());
}

#[test]
fn errors_name_their_cause() {
    let cases: [(&[u8], &str); 13] = [
        (b"gatway=1.2.3.4", "unknown setting `gatway` (did you mean `gateway`?)"),
        (b"\x1b[2Jquiet", "unknown setting `?[2Jquiet`"),
        (
            b"idle=poll\r\n\r\nmode=fast",
            "line 3: `mode` cannot be `fast`: expected connected or datagram",
        ),
        (b"mode", "`mode` has no value: expected connected or datagram"),
        (b"idle= mode=datagram", "`idle` has no value: expected halt or poll"),
        (b"name='a\nb'", "line 1: the value of `name` has no closing quote"),
        (b"idle=poll IDLE=halt", "`IDLE` is set twice"),
        (b"port=3", "`port` cannot be `3`: expected 1, 2 or auto"),
        (
            b"pkey=0x8000",
            "`pkey` cannot be `0x8000`: expected a partition key in hexadecimal, such as 0x8001",
        ),
        (
            b"ip=10.0.0.2/24 gateway=10.0.1.1",
            "the gateway 10.0.1.1 is not another host on the subnet of ip=10.0.0.2/24",
        ),
        (b"\xff\xfei\0p\0", "the settings are in UTF-16; save them as UTF-8"),
        (b"name=\xe9", "a character outside a comment is not UTF-8; save the settings as UTF-8"),
        (&[b' '; MAX_TEXT_BYTES + 1], "the settings are longer than 64 KiB"),
    ];
    for (text, message) in cases {
        assert_eq!(parse(text).unwrap_err(), message);
    }
    for address in ["10.0.0.1", "10.0.0.255/24", "10.0.0.1/33", "224.0.0.1/24"] {
        assert!(parse(format!("ip={address}")).unwrap_err().contains("192.168.77.1/24"));
    }
    assert!(
        parse(format!("name={}", "é".repeat(33))).unwrap_err().contains("...`: expected 1 to 64")
    );
}

#[test]
fn any_text_gives_settings_or_a_printable_error() {
    const PIECES: [&str; 20] = [
        "ip", "name", "mode", "pkey", "=", "=", " ", "\n", "\r", "\"", "'", "#", "10.0.0.1", "/24",
        "0x", "datagram", "é", "\u{feff}", "\0", "\x07",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let text: String = (0..random.usize(..9)).map(|_| PIECES[random.usize(..20)]).collect();
        match parse(&text) {
            Ok(settings) => accepted += usize::from(settings != Settings::default()),
            Err(message) => assert!(!message.contains(char::is_control), "{text:?}: {message:?}"),
        }
    }
    assert!(accepted > 10, "the generator never finds a valid setting");
}

#[test]
fn each_offload_has_its_switch_and_lso_needs_checksums() {
    let offloads = |Settings { node: NodeSettings { links, tuning, .. }, .. }: &Settings| {
        let link = links.interfaces().next().unwrap().config;
        [link.checksum_offload, link.segmentation_offload, tuning.coalesce]
    };
    for (text, expected) in [
        ("", [true, true, true]),
        ("lso=off", [true, false, true]),
        ("coalesce=off", [true, true, false]),
        ("checksum-offload=off", [false, false, true]),
    ] {
        assert_eq!(offloads(&parse(text).unwrap()), expected, "{text}");
    }
    for text in ["lso=on checksum-offload=off", "checksum-offload=off lso=on"] {
        assert!(parse(text).unwrap_err().starts_with("`lso=on` needs `checksum-offload=on`"));
    }
    let mut settings = parse("checksum-offload=off").unwrap();
    settings.apply(b"checksum-offload=on").unwrap();
    assert_eq!(offloads(&settings), [true; 3]);
}

#[test]
fn numbers_are_taken_exactly_as_far_as_their_messages_say() {
    let mut ranges = 0;
    let tuning = TUNING_KEYS.iter().map(|key| (key.name, key.expected));
    for (name, expected) in tuning.chain(LINK_KEYS.iter().map(|key| (key.name, key.expected))) {
        let Some((_, range)) = expected.split_once(" from ") else { continue };
        let (low, high) = range.split_once(" to ").unwrap();
        let [low, high] = [low, high].map(|it| bareib_storage::parse_size(it).unwrap());
        let outcome = |value| parse(format!("{name}={value}"));
        assert_ne!(outcome(low).unwrap(), outcome(high).unwrap());
        for value in [low - 1, high + 1, u64::MAX] {
            assert!(outcome(value).unwrap_err().ends_with(range), "{name}={value}");
        }
        ranges += 1;
    }
    assert_eq!(ranges, 9);
    assert_eq!(parse("socket-buffer=1MiB"), parse("socket-buffer=1048576"));
    assert!(parse("pol-budget=1").unwrap_err().contains("did you mean `poll-budget`?"));
}

#[test]
fn relaxed_ordering_is_refused_beside_a_writable_drive() {
    let mut settings = parse("relaxed-ordering=on export.a=nvme0,ro export.b=ram:4K").unwrap();
    for text in ["export.c=nvme1", "export.c=serial:S"] {
        let message = settings.apply(text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains("writable drive export `c`: a completion could"), "{message}");
    }
    settings.apply(b"export.c=nvme1 relaxed-ordering=off").unwrap();
}

#[test]
fn a_spin_has_a_unit_and_a_limit() {
    let micros = |value| parse(format!("spin={value}")).map(|it| it.node.tuning.spin.as_micros());
    assert_eq!(["off", "0", "50us", "10MS"].map(micros), [0, 0, 50, 10_000].map(Ok));
    for value in ["on", "50", "us", "10001us", "-1us", "1s", "4294967295ms", "99999999999us"] {
        assert!(micros(value).unwrap_err().ends_with("up to 10ms, such as 50us"), "{value}");
    }
    assert_eq!(Settings::for_bare_metal(), parse("spin=200us nap=8ms").unwrap());
}

#[test]
fn a_ports_own_keys_win_in_any_order_and_the_others_are_shared() {
    let words = [
        "mode=datagram",
        "port2.mode=connected",
        "PORT1.ip=10.1.0.2/24",
        "port2.ip=dhcp",
        "mtu=1500",
    ];
    for turn in 0..words.len() {
        let text = [&words[turn..], &words[..turn]].concat().join(" ");
        let links = parse(&text).unwrap().node.links;
        let seen =
            links.interfaces().map(|it| (it.config.port, it.config.mode, it.config.mtu, it.dhcp));
        let expected = [
            (Some(PortNumber(1)), Mode::Datagram, 1500, false),
            (Some(PortNumber(2)), Mode::Connected, 1500, true),
        ];
        assert_eq!(Vec::from_iter(seen), expected, "{text}");
    }
    let text = "port1.ip=10.1.0.2/24 port2.ip=10.2.0.2/24 gateway=10.2.0.1";
    let gateways =
        Vec::from_iter(parse(text).unwrap().node.links.interfaces().map(|it| it.config.gateway));
    assert_eq!(gateways, [None, Some(Ipv4Addr::new(10, 2, 0, 1))]);
}

#[test]
fn ports_and_keys_that_cannot_work_are_refused_with_the_reason() {
    const KEY: &str = "DHHC-1:00:J0qR2WNHWlQcsHLbbnAJ90qQOCgwxh9SLRo7BIMIUsGJ8cUH:";
    for (text, reason) in [
        ("ip=10.0.0.1/24 port2.ip=10.0.0.2/24", "cannot stand beside"),
        ("port1.ip=10.0.0.1/24 port2.ip=10.0.0.1/16", "cannot have the same address"),
        ("port1.ip=10.0.0.1/24 gateway=10.9.0.1", "10.9.0.1"),
        ("port1.mod=datagram", "did you mean `mode`?"),
        ("port1.name=store", "is no setting of a port"),
        ("dhchap=DHHC-1:00:J0qR2WNHWlQcsHLb:", "nvme gen-dhchap-key"),
        ("dhchap-mutual=KEY", "no `dhchap=`"),
        ("dhchap=KEY dhchap-mutual=KEY", "they must differ"),
        ("dhchap=KEY export.a.via=iscsi", "which iSCSI cannot check"),
        ("chap=user:the-users-secret export.a.via=nvme-tcp", "which NVMe cannot check"),
        ("hosts=client", "NQNs and IQNs"),
    ] {
        let text =
            format!("name=store allow=10.0.0.0/8 export.a=ram:1M {}", text.replace("KEY", KEY));
        let error = parse(&text).unwrap_err();
        assert!(error.contains(reason) && !error.contains("J0qR2WNH"), "{text}: {error}");
    }
}
