//! Settings as people type them, and as editors save them.

use fastrand::Rng;

use super::parse;

fn secret(text: &str) -> String {
    let settings = parse(text).unwrap();
    String::from_utf8(settings.storage.access.chap.unwrap().secret().into()).unwrap()
}

#[test]
fn spaces_within_a_list_or_before_a_unit_change_nothing() {
    for (typed, clean) in [
        (
            "allow=10.0.0.1, fd00::/8 ,10.0.0.3 , 10.0.0.4",
            "allow=10.0.0.1,fd00::/8,10.0.0.3,10.0.0.4",
        ),
        ("export.a = ram:64 MiB, ro name = x", "export.a=ram:64M,ro name=x"),
        ("export.a=RAM: 64 MB # a disk", "export.a=ram:64M"),
        (
            "export.a=serial: S1 export.a.via=nbd, iscsi",
            "export.a=serial:S1 export.a.via=nbd,iscsi",
        ),
        ("socket-buffer=1\u{a0}M poll-bytes = 64 kib", "socket-buffer=1M poll-bytes=64K"),
        ("watchdog = 30 s", "watchdog=30s"),
        ("spin=50 µs port=1 mode = datagram", "spin=50us port=1 mode=datagram"),
        (
            "console=com1, screen probe.allow=10.0.0.1, ::/0",
            "console=com1,screen probe.allow=10.0.0.1,::/0",
        ),
    ] {
        assert_eq!(parse(typed).unwrap(), parse(clean).unwrap(), "{typed}");
    }
}

#[test]
fn a_secret_or_a_name_is_taken_as_it_is_typed() {
    for (text, meant) in [
        ("chap=u:ends, \nname=x", "ends,"),
        ("chap=u:ends; # name=x", "ends;"),
        ("chap='u:ends,' name=x", "ends,"),
        ("chap=u:a,b#c;d'e\"", "a,b#c;d'e\""),
        ("chap = u:c2VjcmV0==", "c2VjcmV0=="),
        ("chap=u:64 mode=datagram", "64"),
        ("chap=u:pässwörd–1", "pässwörd–1"),
        ("chap=\"u:it’s mine\"", "it’s mine"),
        ("chap='u:\"quoted\"'", "\"quoted\""),
    ] {
        assert_eq!(secret(text), meant);
    }
    assert_eq!(parse("name=Bob’s, port=1").unwrap().name(), Some("Bob’s,"));
}

#[test]
fn a_mistake_gets_its_line_and_its_cause_and_shows_no_secret() {
    let cases: [(&[u8], &str); 39] = [
        (b"name: store", "`name` needs `=` before its value, and not `:`"),
        (b"export.a.chap:user:hunter2", "`export.a.chap` needs `=`"),
        (b"password: hunter2", "a word with `:` is no setting"),
        (b"name : store", "`name` needs `=`"),
        (b"chap user:hunter2", "`chap` needs `=`"),
        (b"= hunter2", "no key before it"),
        (b"; chap=user:hunter2", "only `#` starts a comment"),
        (b"chap=user:hunter2 // ours", "only `#` starts a comment"),
        (b"[exports]", "no `[sections]`"),
        (b"--chap=user:hunter2", "no dashes in front"),
        (b"\"chap=user:hunter2\"", "never around a key"),
        (b"mode=datagram, chap=user:hunter2", "`mode` ends in a comma"),
        (b"allow=10.0.0.1, # and\n10.0.0.2", "`allow` ends in a comma"),
        (b"chap=user:hunter2, allow=10.0.0.2", "`chap` ends in `,` or `;`: drop that"),
        (b"export.a.chap-mutual=user:hunter2; port=1", "put USER:SECRET in quotes"),
        (b"export.chap=user:hunter2", "`export.chap` has a bad value"),
        (b"export.chap-mutual=user:hunter2", "`export.chap-mutual` has a bad value"),
        (b"export.a-CHAP=user:hunter2", "has a bad value"),
        (b"name='x', port=1", "a comma stands where a key should"),
        (b"allow=10.0.0.1, chap:user:hunter2", "`allow` has a bad value"),
        (b"export.a=ram:1.5 GiB", "cannot be `ram:1.5 GiB`"),
        (b"export.a=serial:123 ro", "unknown setting `ro`"),
        (b"poll-bytes=64 pages", "cannot be `64 pages`"),
        ("on–fault=halt".as_bytes(), "U+2013"),
        ("chap＝user:hunter2".as_bytes(), "U+FF1D"),
        ("name=“store 1”".as_bytes(), "`name` has a typographic quote"),
        ("chap=“user:hunter2”".as_bytes(), "`chap` has a typographic quote"),
        ("chap=user:‘hunter2’".as_bytes(), "typographic quote"),
        ("chap=user:hunter2’s".as_bytes(), "typographic quote"),
        ("chap=\"user:hunter2”".as_bytes(), "typographic quote"),
        ("chap='„user:hunter2“'".as_bytes(), "typographic quote"),
        ("chap=user:hunter2\u{200b}".as_bytes(), "invisible character"),
        ("chap=user:hunter2\u{fffd} # x".as_bytes(), "not UTF-8"),
        (b"chap=user:\"hunter2\"", "around the whole of USER:SECRET"),
        (b"chap=user:hunter2#\xe9", "not UTF-8"),
        (b"chap='user:hunter2 #\xe9'", "not UTF-8"),
        (b"chap=\x93user:hunter2\x94", "not UTF-8"),
        (b"p\0o\0r\0t\0=\x001\0", "in UTF-16"),
        (b"chap=user:my hunter2=x,", "may be part of a secret"),
    ];
    for (line, cause) in cases {
        let message = parse([b"# rack 4\r\n", line].concat()).unwrap_err();
        assert!(message.starts_with("line 2: ") && message.contains(cause), "{cause}: {message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(parse("name: store\n").unwrap_err().starts_with("line 1: "));
    assert!(!parse("chap=user:wrapped-\nhunter2").unwrap_err().contains("hunter2"));
}

#[test]
fn settings_that_contradict_each_other_get_a_line_too() {
    for (text, line) in [
        ("gateway=10.0.1.1\nip=10.0.0.2/24", 1),
        ("checksum-offload=off\nlso=on", 2),
        ("export.a=serial:S\n\nrelaxed-ordering=on", 3),
        ("export.a=ram:4K\nexport.b.via=nbd\nexport.b.allow=::/0", 2),
        ("export.a=serial:S\nexport.b.via=nbd\nEXPORT.B=serial:S", 3),
        ("export.a_b=ram:4K\nexport.a-b=ram:4K", 2),
        ("export.a=ram:4K\nchap-mutual=u:s", 2),
        ("chap=u:s\nexport.a=ram:4K\nexport.a.chap=u:t\nchap-mutual=v:t", 3),
    ] {
        let message = parse(text).unwrap_err();
        assert!(message.starts_with(&format!("line {line}: ")), "{text}: {message}");
    }
    let mut settings = parse("gateway=10.0.1.1").unwrap();
    let error = settings.apply(b"name=x\nip=10.0.0.2/24").unwrap_err();
    assert!(error.to_string().starts_with("line 2: "));
}

/// `~` marks where blanks may stand, and `|` parts the settings.
const TEMPLATE: &str = "name~=~store,|ip~=~10.0.0.1/24|allow~=~10.0.0.2~,~fd00::/8|port~=~2|\
    export.a~=~ram:~64~MiB~,~ro|export.a.via~=~iscsi~,~iser|chap~=~user:hunter2,x|spin~=~5~ms|\
    poll-bytes~=~64~K|chap-mutual~=~'it: hunter2 #'|join~=~239.1.2.3~,~ff05::7";

fn typed_at_random(random: &mut Rng) -> Vec<u8> {
    let mut settings = Vec::from_iter(TEMPLATE.split('|'));
    random.shuffle(&mut settings);
    let mut text = Vec::new();
    for setting in settings {
        for part in setting.split('~') {
            text.extend(part.bytes());
            text.extend(random.choice(["", "", " ", "\t ", "\u{a0}"]).unwrap().bytes());
        }
        if random.bool() {
            text.extend(b" #");
            text.extend((0..random.usize(..8)).map(|_| random.u8(b' '..)));
            text.extend("\u{fffd}\n".bytes());
        }
        text.extend(random.choice([" ", "\n", "\r\n", "\r"]).unwrap().bytes());
    }
    text
}

#[test]
fn no_spacing_order_or_comment_changes_the_meaning() {
    let clean = parse(TEMPLATE.replace('~', "").replace('|', " ")).unwrap();
    let mut random = Rng::with_seed(19);
    for _ in 0..2000 {
        let text = typed_at_random(&mut random);
        assert_eq!(parse(&text).as_ref(), Ok(&clean), "{}", text.escape_ascii());
    }
}

#[test]
fn a_stray_quote_or_byte_never_changes_a_secret_or_shows_it() {
    let strays: [&[u8]; 6] = [
        "“".as_bytes(),
        "’".as_bytes(),
        "\u{fffd}".as_bytes(),
        "\u{200b}".as_bytes(),
        b"\xe9",
        b"\x94",
    ];
    let (mut random, mut refusals) = (Rng::with_seed(20), 0);
    for _ in 0..5000 {
        let mut text = typed_at_random(&mut random);
        let at = random.usize(..=text.len());
        text.splice(at..at, random.choice(strays).unwrap().iter().copied());
        match parse(&text) {
            Ok(it) => {
                let chap = it.storage.access.chap.unwrap();
                assert_eq!((chap.user(), chap.secret()), ("user", &b"hunter2,x"[..]));
            }
            Err(message) => {
                let is_right = message.starts_with("line ") && !message.contains("hunter");
                assert!(is_right, "{}: {message}", text.escape_ascii());
                refusals += 1;
            }
        }
    }
    assert!((2000..4900).contains(&refusals), "{refusals}");
}
