use std::path::Path;

use crate::scenario::{Os, Scenario};

/// The listing of a scenario beside the files `a.img`, its link `link.img`, and a few others.
fn list(text: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [("a.img", 8192), ("b.img", 512), ("odd.img", 513), ("empty.img", 0)] {
        std::fs::write(folder.path().join(name), vec![0; bytes]).unwrap();
    }
    std::fs::hard_link(folder.path().join("a.img"), folder.path().join("link.img")).unwrap();
    let plain = |text: String| text.replace(&format!("{}/", folder.path().display()), "");
    crate::list_scenario(text.as_bytes(), folder.path()).map(plain).map_err(plain)
}

fn list_disks(disks: &str) -> Result<String, String> {
    list(&format!("[node.n]\nos = 'bareib'\ndisks = {disks}"))
}

#[test]
fn every_form_is_read() {
    let disks = "['a.img', { size = '8 TiB', Block-Size = '4k', serial = 'S, 1' },
        { serial = 'T', namespaces = [{ file = 'b.img', read-only = true }, { size = '1.5K' }] }]";
    let listing = list_disks(disks).unwrap();
    // Clients store the serial number, so the way it is formed must not change.
    let expected = [
        "  nvme0n1 (serial:BAREIB38A91E7AD54728/1): a.img, 16 blocks of 512 bytes",
        "  nvme1n1 (serial:S, 1/1): scratch, 2147483648 blocks of 4096 bytes",
        "  nvme2n1 (serial:T/1): b.img, 1 blocks of 512 bytes, read-only",
        "  nvme2n2 (serial:T/2): scratch, 3 blocks of 512 bytes",
    ];
    assert_eq!(listing.lines().skip(2).collect::<Vec<_>>(), expected);
}

#[test]
fn mistakes_are_named() {
    let too_many = format!("[{}]", "{ size = '1M' },".repeat(17));
    for (disks, cause) in [
        ("'absent.img'", "absent.img does not exist"),
        ("'.'", "not a regular file"),
        ("'empty.img'", "empty.img is empty"),
        ("'odd.img'", "513 bytes, which is no whole number of 512-byte blocks"),
        ("{ file = 'b.img', block-size = 4096 }", "no whole number of 4096-byte blocks"),
        ("{ size = '1K', block-size = 4096 }", "no whole number of 4096-byte blocks"),
        ("['a.img', 'link.img']", "link.img is used as a disk twice: it is the same file as a.img"),
        ("{ namespaces = ['a.img', 'a.img'] }", "a.img is used as a disk twice"),
        ("'a.img'\n[node.m]\nos = 'linux'\ndisks = 'a.img'", "a.img is used as a disk twice"),
        ("{ file = 'a.img', size = '1M' }", "files are never resized"),
        ("{}", "needs `file`, or `size`"),
        ("[7]", "takes text in quotes"),
        ("{ size = 64 }", "not a size such as"),
        ("{ size = '2000T' }", "more than 1024 TiB"),
        ("{ size = '1M', block-size = 1024 }", "neither 512 nor 4096"),
        ("{ size = '1M', readonly = true }", "did you mean `read-only`?"),
        ("{ size = '1M', serial = 'é' }", "printable ASCII"),
        ("[{ size = '1M', serial = 'a' }, { size = '1M', serial = 'A' }]", "two drives have"),
        ("{ namespaces = [] }", "1 to 16 namespaces"),
        ("{ namespaces = 'a.img', read-only = true }", "belongs in each of them"),
        (&too_many, "16 drives at most"),
    ] {
        let message = list_disks(disks).unwrap_err();
        assert!(message.contains(cause), "{disks}: {message}");
    }
}

#[test]
fn nodes_and_scratch_disks_share_no_serial() {
    let node = "{ os = 'bareib', disks = [{ size = '1M' }, { size = '1M' }] }";
    let text = format!("node.a = {node}\nnode.b = {node}");
    let scenario = Scenario::parse("s", text.as_bytes(), Path::new("")).unwrap();
    let drives = scenario.nodes.iter().flat_map(|node| &node.drives);
    assert_eq!(drives.map(|it| &it.serial).collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn an_appliance_gets_more_memory() {
    for (args, mib) in
        [("", 128), ("export.a=nvme0", 256), ("export.a=ram:1G export.b=ram:4K", 1281)]
    {
        let listing =
            list(&format!("node.n = {{ os = 'bareib', args = '{args}', disks = 'a.img' }}"))
                .unwrap();
        assert!(listing.contains(&format!(" {mib} MiB")), "{listing}");
    }
}

/// The command line of a node with `args`, and with the drives `ONE`, `T "2"` and `A,B`, which is read-only.
fn overrides(args: &str) -> Result<String, String> {
    let text = format!(
        "[node.n]
        os = 'bareib'
        args = '''{args}'''
        disks = [
            {{ serial = 'ONE', size = '1M' }},
            {{ serial = 'T \"2\"', namespaces = [{{ size = '1M' }}, {{ size = '1M' }}] }},
            {{ serial = 'A,B', size = '1M', read-only = true }},
        ]"
    );
    let scenario = Scenario::parse("s", text.as_bytes(), Path::new(""));
    match scenario.map_err(|error| error.to_string())?.nodes.remove(0).os {
        Os::Bareib { overrides, .. } => Ok(overrides),
        os => panic!("{os:?}"),
    }
}

#[test]
fn writable_exports_are_named_by_serial() {
    for (args, words) in [
        ("export.a=nvme0 # export.b=nvme1", r#"export.a="serial:ONE/1""#),
        ("EXPORT.a = 'NVMe1n2,rw'", r#"export.a='serial:T "2"/2'"#),
        (r#"export.a='serial:t "2"' export.b=ram:1M"#, r#"export.a='serial:T "2"/1'"#),
        ("export.a=nvme2", r#"export.a="serial:A,B/1""#),
        ("export.a=nvme2,ro export.b=serial:DEAD", ""),
    ] {
        assert_eq!(overrides(&format!("write-fault=medium-error {args}")).as_deref(), Ok(words));
    }
}

#[test]
fn a_write_fault_means_no_space_unless_the_drive_is_read_only() {
    let words = overrides("export.a=nvme0 export.b=nvme2").unwrap();
    assert!(words.contains("a.write-fault=no-space") && !words.contains("b.write"), "{words}");
}

#[test]
fn an_export_needs_its_drive() {
    for (args, cause) in [
        (
            "ip=dhcp\nexport.a=nvme3,ro\n",
            "line 2: the export `a` is on nvme3, but the node's drives",
        ),
        ("export.a=nvme0n2", "that drive's last namespace is 1"),
        ("export.a=serial:ONE/2", "that drive's last namespace is 1"),
        ("export.a=nvme0 export.b=serial:one/1", "could both write"),
    ] {
        let message = overrides(args).unwrap_err();
        assert!(message.starts_with("s:3: node n: ") && message.contains(cause), "{message}");
    }
    let message = list("node.n = { os = 'bareib', args = 'export.a=nvme0' }").unwrap_err();
    assert!(message.contains("the node has no `disks`"), "{message}");
}
