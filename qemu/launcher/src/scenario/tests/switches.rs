use super::*;

const FABRIC: &str = "switch.left.cables = ['right', 'Far', 'right']
switch.right = {}
switch.far = {}
node.a = { os = 'bareib', card = 'two-ports', switch = ['right', 'FAR'] }
node.b = { os = 'bareib', card = 'two-ports', switch = 'right' }
node.c.os = 'bareib'
step.fault = 'link-down left/right'";

#[test]
fn nodes_and_faults_name_switches() {
    let switches = parse(FABRIC).unwrap().nodes.into_iter().map(|node| node.switches);
    assert_eq!(Vec::from_iter(switches), [vec![1, 2], vec![1, 1], vec![0]]);
    let fault = |words| match parse(FABRIC.replace("link-down left/right", words)) {
        Ok(Scenario { mut steps, .. }) => steps.remove(0).action,
        Err(error) => panic!("{error}"),
    };
    for (words, trunks) in
        [("link-up left/right", vec![0, 2]), ("link-up Right / left: 2", vec![2])]
    {
        let Action::Fault { fault, .. } = fault(words) else { panic!() };
        assert_eq!(fault, Fault::Cable { cables: Cables::Trunks(trunks), plugged: true });
    }
    for (words, rate) in [
        ("impair left/far rate=2.5Gbit/s", Some(2_500_000_000)),
        ("impair left/far rate = 100M", Some(100_000_000)),
        ("impair left/far rate=0", None),
    ] {
        let Action::Fault { fault: Fault::Impair { cables, impairment }, .. } = fault(words) else {
            panic!()
        };
        assert_eq!((cables, impairment.rate), (Some(Cables::Trunks(vec![1])), rate));
    }
}

#[test]
fn a_mistake_about_a_switch_is_named() {
    for (from, to, line, cause) in [
        ("'Far', ", "", 1, "no cable leads from switch left to far"),
        ("'Far'", "'left'", 1, "from a switch to itself"),
        ("'Far'", "'fra'", 1, "did you mean `far`?"),
        ("'Far',", &"'far',".repeat(128), 1, "128 cables to others at most"),
        ("right = {}", "right = { cable = 'far' }", 2, "did you mean `cables`?"),
        ("card = 'two-ports', switch = [", "switch = [", 4, "of which the card has 1"),
        ("'two-ports', switch = 'right'", "'none', switch = 'right'", 5, "needs an emulated"),
        ("left/right", "right/far", 7, "no cable joins right and far"),
        ("left/right", "left/right:3", 7, "numbered 1 to 2"),
        ("link-down left/right", "impair rate=100", 7, "not a rate in bits"),
        ("link-down left/right", "impair rate=100MB/s", 7, "not a rate in bits"),
        ("link-down left/right", "impair rate=9kbit", 7, "not between 1 Mbit/s"),
    ] {
        assert_refused(&FABRIC.replace(from, to), line, cause);
    }
    parse(format!("sm = 'none'\n{}", FABRIC.replace("'Far', ", ""))).unwrap();
}
