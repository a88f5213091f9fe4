use crate::iso9660::tests::disc;

fn list(text: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("a.iso", disc("SETTINGS.TXT;1", "ip=10.0.0.1/8 allow=10.0.0.0/8 export.a=ram:64M")),
        ("bad.iso", disc("SETTINGS.TXT;1", "colour=red ip=1")),
        ("rw.iso", disc("SETTINGS.TXT;1", "allow=10.0.0.2\nexport.data=nvme0\n")),
        ("ro.iso", disc("SETTINGS.TXT;1", "export.data=nvme0,ro")),
        ("serial.iso", disc("SETTINGS.TXT;1", "export.data=serial:S1/1")),
        ("text", b"hello".into()),
        ("blank.iso", vec![0; 2048]),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    crate::list_scenario(text.as_bytes(), folder.path())
}

#[test]
fn memory_and_forwards_follow_from_the_settings_inside() {
    let listing = list(
        "node.a = { os = 'bareib', iso = 'a.iso' }
         node.b = { os = 'custom', ISO = 'a.iso', firmware = ' UEFI', medium = 'usb' }
         host = { ip = '10.0.0.9/8', forward = '0=a:80' }",
    );
    let listing = listing.unwrap();
    for part in [
        "node a: bareib, 320 MiB",
        "a.iso as a CD, under BIOS",
        "node b: custom, 640 MiB",
        "a.iso as a USB disk, under UEFI",
        "to a:80",
    ] {
        assert!(listing.contains(part), "{part} is not in {listing}");
    }
}

#[test]
fn mistakes_are_named() {
    for (keys, cause) in [
        ("os = 'bareib', firmware = 'uefi'", "`firmware` is for nodes with `iso`"),
        ("os = 'bareib', medium = 'usb'", "`medium` is for nodes with `iso`"),
        ("os = 'bareib', iso = 'a.iso', args = 'port=2'", "`args` cannot go with `iso`"),
        ("os = 'custom', iso = 'a.iso', kernel = 'text'", "`kernel` cannot go with `iso`"),
        ("os = 'linux', iso = 'a.iso'", "`iso` is for nodes with os = \"bareib\" or"),
        ("os = 'bareib', iso = 'a.iso', firmware = 'efi'", "did you mean `uefi`?"),
        ("os = 'bareib', iso = 'absent.iso'", "absent.iso: No such file"),
        ("os = 'bareib', iso = 'text'", "it is not an ISO 9660 image"),
        ("os = 'bareib', iso = 'bad.iso'", "bad.iso: `ip` cannot be"),
        ("os = 'bareib', card = 'none', root-port = true", "`root-port` needs a card"),
    ] {
        let message = list(&format!("node.a = {{ {keys} }}")).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_exports_inside_must_suit_the_drives() {
    let boot = |iso, disks| list(&format!("node.a = {{ os = 'bareib', iso = '{iso}'{disks} }}"));
    let disks = ", disks = { size = '1M', serial = 'S1' }";
    for (iso, disks, parts) in [
        ("rw.iso", disks, ["line 2: ", "`export.data=serial:S1/1`", "`serial = \"S1\"`"]),
        ("ro.iso", "", ["no `disks`", "`export.data=serial:DATA/1,ro`", "`serial = \"DATA\"`"]),
    ] {
        let message = boot(iso, disks).unwrap_err();
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
    boot("ro.iso", disks).unwrap();
    boot("serial.iso", disks).unwrap();
}

#[test]
fn no_node_may_write_to_an_iso() {
    let boots = "node.a = { os = 'custom', iso = 'blank.iso' }";
    let with_disk = |disk| list(&format!("{boots}\nnode.b = {{ os = 'linux', disks = {disk} }}"));
    let message = with_disk("'./blank.iso'").unwrap_err();
    assert!(message.starts_with("scenario:1: "), "{message}");
    assert!(message.ends_with("blank.iso is also a writable disk"), "{message}");
    with_disk("{ file = 'blank.iso', read-only = true }").unwrap();
}
