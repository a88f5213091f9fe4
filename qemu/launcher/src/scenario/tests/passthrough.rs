use super::{assert_refused, parse};
use crate::scenario::Manager;

const REAL: &str = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/8', passthrough = '0A:00.0' }\n";
const EMULATED: &str = "node.b = { os = 'bareib', args = 'ip=10.0.0.2/8' }\n";
const LINUX: &str = "node.c = { os = 'linux', passthrough = '4:0.0', iommu = true }\n";

fn fault(words: &str) -> String {
    format!("step = {{ fault = '{words}' }}")
}

#[test]
fn a_real_card_takes_the_place_of_the_model() {
    let scenario = parse(format!("{REAL}{LINUX}")).unwrap();
    assert!(scenario.nodes.iter().all(|node| node.card.is_none() && scenario.awaits_link(node)));
    let listing = "sm: builtin\nnode a: bareib, 128 MiB, the host's card 0000:0a:00.0\n\
                   node c: linux (trixie), IOMMU, 512 MiB, the host's card 0000:04:00.0\n";
    assert_eq!(scenario.to_string(), listing);
}

#[test]
fn a_bad_key_is_refused() {
    for (keys, cause) in [
        ("passthrough = '0000:0a:00.0'", "node a already has 0000:0a:00.0"),
        ("passthrough = '3:0.0', card = 'none'", "takes the place of `card`"),
        ("passthrough = '3:0.0,romfile=x'", "is not a PCI address"),
        ("iommu = true", "`iommu` is for nodes with os = \"linux\""),
    ] {
        assert_refused(&format!("{REAL}node.b = {{ os = 'bareib', {keys} }}"), 2, cause);
    }
}

#[test]
fn a_real_card_takes_only_the_faults_of_its_machine() {
    for words in ["reboot a", "power-cut a"] {
        parse(format!("{REAL}{}", fault(words))).unwrap();
    }
    let own = ["link-down a", "link-up a:1", "card-fatal a", "card-vanish a", "card-hang a 4"];
    for words in own.into_iter().chain(["lid-change a 5", "impair a loss=1%"]) {
        assert_refused(&format!("{REAL}{EMULATED}{}", fault(words)), 3, "node a has a real card");
    }
    for words in ["sm-stop", "sm-lid-change 5", "impair loss=1%", "impair-end"] {
        parse(format!("{REAL}{EMULATED}{}", fault(words))).unwrap();
        assert_refused(&format!("{REAL}{}", fault(words)), 2, "every card here is real");
    }
}

#[test]
fn opensm_may_manage_a_real_fabric_but_not_both() {
    let real = format!("sm = 'opensm'\n{REAL}{LINUX}");
    assert_eq!(parse(format!("{real}{}", fault("sm-stop"))).unwrap().manager, Manager::OpenSm(1));
    assert_refused(&format!("{real}{}", fault("sm-lid-change 5")), 4, "every card here is real");
    assert_refused(&format!("{real}{EMULATED}"), 1, "the emulated cards would have no manager");
}

#[test]
fn the_gateway_reaches_no_real_card() {
    let host = |target| format!("host = {{ ip = '10.0.0.9/8', forward = '0={target}:80' }}");
    parse(format!("{REAL}{EMULATED}{}", host("b"))).unwrap();
    assert_refused(&format!("{REAL}{}", host("a")), 2, "every card here is real");
    for target in ["a", "10.0.0.1"] {
        assert_refused(&format!("{REAL}{EMULATED}{}", host(target)), 3, "node a has a real card");
    }
}
