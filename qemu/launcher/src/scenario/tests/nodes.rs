use super::*;

#[test]
fn shares_and_collected_files_have_their_places() {
    let text = "[node.a]\nos = 'linux'
        share = ['src/host = /mnt/inner', { folder = 'src=/mnt', writable = true }, 'src/guest']
        collect = ['/var/log/x.log', 'tmp/y = out/', '/tmp/z=out/other']";
    let Os::Linux(linux) = parse(text).unwrap().nodes.remove(0).os else { panic!() };
    let shares: Vec<_> = linux.shares.iter().map(|it| (&*it.target, it.is_writable)).collect();
    assert_eq!(shares, [("guest", false), ("mnt", true), ("mnt/inner", false)]);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let places = [("var/log/x.log", "x.log"), ("tmp/y", "out/y"), ("tmp/z", "out/other")];
    for (file, (source, target)) in linux.collected.iter().zip(places) {
        assert_eq!((&*file.source, &file.target), (source, &folder.join(target)));
    }
}

#[test]
fn a_mistake_in_a_node_is_named() {
    let many_shares: Vec<_> = (0..17).map(|number| format!("src=/{number}")).collect();
    for (keys, cause) in [
        ("os = 'linux', cpus = 0", "not a number from 1 to 64"),
        ("os = 'linux', cpus = 65", "not a number from 1 to 64"),
        ("os = 'linux', violations = 'wran'", "did you mean `warn`?"),
        ("os = 'linux', kernel = 'absent'", "absent: No such file"),
        ("os = 'linux', modules = 'src'", "`modules` needs `kernel`"),
        ("os = 'linux', kernel = 'Cargo.toml', modules = 'src'", "has no installed modules"),
        ("os = 'linux', share = 'Cargo.toml'", "Not a directory"),
        ("os = 'linux', share = 'src=/..'", "no place in the guest"),
        ("os = 'linux', share = ['src', 'src/host=/src']", "two shares would be /src"),
        ("os = 'linux', share = { writable = true }", "needs `folder`"),
        (&format!("os = 'linux', share = {many_shares:?}"), "16 shares at most"),
        ("os = 'linux', collect = '/'", "names no file"),
        ("os = 'linux', collect = '/tmp/log'", "two files would be collected as"),
        ("os = 'bareib', collect = '/x'", "`collect` is for nodes with os = \"linux\""),
        ("os = 'bareib', kernel = 'Cargo.toml'", "os = \"linux\" or \"custom\""),
        ("os = 'linux', socket = 's'", "os = \"external\""),
        ("os = 'external', args = 'x'", "`args` is for nodes with"),
        ("os = 'external', card = 'none'", "needs a card"),
    ] {
        let text = format!("node.a = {{ os = 'linux', collect = '/log' }}\nnode.b = {{ {keys} }}");
        assert_refused(&text, 2, cause);
    }
}
