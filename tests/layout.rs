//! The folders of the workspace are layers, and each uses only those below it.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// From the bottom up.
const LAYERS: [&[&str]; 8] = [
    &["boot", "platform"],
    &["netstack"],
    &["drivers"],
    &["kernel"],
    &["services"],
    &["qemu"],
    &["tests"],
    &["examples"],
];

/// Each crate's name and folder, with those of a crate of ours that it needs outside its tests.
fn dependencies() -> Vec<[(String, String); 2]> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let describe = |it: &Value, path: &str| {
        let path = Path::new(it[path].as_str()?).strip_prefix(metadata["workspace_root"].as_str()?);
        Some((it["name"].as_str()?.to_owned(), path.ok()?.iter().next()?.to_str()?.to_owned()))
    };
    let of = |package: &Value| {
        let needed = package["dependencies"].as_array().unwrap().iter();
        let ours = needed.filter(|it| it["kind"] != "dev").filter_map(|it| describe(it, "path"));
        Vec::from_iter(ours.map(|it| [describe(package, "manifest_path").unwrap(), it]))
    };
    metadata["packages"].as_array().unwrap().iter().flat_map(of).collect()
}

#[test]
fn no_crate_depends_on_one_in_a_higher_folder() {
    let layer = |folder: &str| LAYERS.iter().position(|it| it.contains(&folder)).expect(folder);
    let dependencies = dependencies();
    assert!(dependencies.len() > 100, "the dependencies were not found");
    for [(user, its_folder), (used, folder)] in dependencies {
        assert!(layer(&folder) <= layer(&its_folder), "{user} depends on {used}, in {folder}/");
    }
}

#[test]
fn the_runtime_names_no_driver() {
    let mut dependencies = dependencies();
    dependencies.retain(|[(user, _), _]| user == "bareib-runtime");
    assert!(!dependencies.is_empty());
    for [_, (used, folder)] in dependencies {
        assert_ne!(folder, "drivers", "it depends on {used}");
    }
}
