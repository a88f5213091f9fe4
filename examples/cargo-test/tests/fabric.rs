//! Scenarios as Rust values. `bareib` must be on the `PATH`, or named by `BAREIB`.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Serialize;

#[derive(Serialize)]
struct Scenario {
    node: BTreeMap<String, Node>,
    step: Vec<Step>,
}

#[derive(Serialize)]
struct Node {
    os: &'static str,
    args: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Step {
    Run { on: &'static str, run: String, status: u8 },
    Fault { fault: String },
}

impl Scenario {
    /// Nodes `n1`, `n2` and so on, at 10.0.0.1, 10.0.0.2 and so on.
    fn new(nodes: u8, step: Vec<Step>) -> Self {
        let node = |n| (format!("n{n}"), Node { os: "bareib", args: format!("ip=10.0.0.{n}/24") });
        Self { node: (1..=nodes).map(node).collect(), step }
    }

    /// Returns the steps' output, and panics with bareib's report if one fails.
    fn run(&self) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, toml::to_string(self).unwrap()).unwrap();
        let bareib = std::env::var_os("BAREIB").unwrap_or("bareib".into());
        let output = Command::new(bareib).arg("run").arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

fn ping(node: u8, status: u8) -> Step {
    Step::Run { on: "n1", run: format!("ping -c 1 -W 3 10.0.0.{node}"), status }
}

#[test]
fn one_node_reaches_all_the_others() {
    let output = Scenario::new(3, (2..=3).map(|node| ping(node, 0)).collect()).run();
    assert_eq!(output.matches(" 0% packet loss").count(), 2);
}

#[test]
fn a_node_without_a_cable_is_not_reached() {
    let pull = Step::Fault { fault: "link-down n2".into() };
    assert!(Scenario::new(2, vec![pull, ping(2, 1)]).run().contains("100% packet loss"));
}
