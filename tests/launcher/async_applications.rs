//! The applications in `examples`, and the one in `docs/async.md`, built outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Ended, Sandbox, trials};

trials! {
    the_key_value_store_passes_its_own_tests,
    the_examples_serve_stock_clients,
    the_watchdog_names_a_task_that_never_yields,
}

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(top().join(path)).unwrap()
}

/// The copy gets the workspace's lock file, as a crate from `bareib new` does.
fn copy_example(sandbox: &Sandbox, name: &str) {
    for file in top().join(format!("examples/{name}/src")).read_dir().unwrap().map(Result::unwrap) {
        let source = fs::read(file.path()).unwrap();
        sandbox.write(&format!("{name}/src/{}", file.file_name().display()), source);
    }
    let manifest = read(&format!("examples/{name}/Cargo.toml"));
    sandbox
        .write(&format!("{name}/Cargo.toml"), manifest.replace("../..", top().to_str().unwrap()));
    sandbox.write(&format!("{name}/Cargo.lock"), read("Cargo.lock"));
}

/// All applications share a target folder, to build bareib once.
fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("application")
}

fn run(sandbox: &Sandbox, scenario: &str) -> Ended {
    sandbox.start(sandbox.scenario(scenario).env("CARGO_TARGET_DIR", target())).finish()
}

fn the_key_value_store_passes_its_own_tests() {
    let (sandbox, mut cargo) = (Sandbox::new(), Command::new(env!("CARGO")));
    copy_example(&sandbox, "kv");
    cargo.args(["test", "--manifest-path", "kv/Cargo.toml"]);
    cargo.env("CARGO_TARGET_DIR", target()).env("CARGO_PROFILE_DEV_DEBUG", "false");
    sandbox.start(&mut cargo).finish().passed().prints("2 passed");
}

/// Their scenarios are joined into one, with the first one's client, so that Linux boots once.
fn the_examples_serve_stock_clients() {
    let (sandbox, mut all) = (Sandbox::new(), String::new());
    for name in ["kv", "web", "rping", "dtestcm"] {
        copy_example(&sandbox, name);
        let scenario = read(&format!("examples/{name}/scenario.toml"));
        let start =
            if all.is_empty() { 0 } else { scenario.find(&format!("[node.{name}]")).unwrap() };
        all += &scenario[start..].replace(r#"app = ".""#, &format!(r#"app = "{name}""#));
    }
    run(&sandbox, &all).passed().prints("made 5 pings");
}

fn the_watchdog_names_a_task_that_never_yields() {
    let (sandbox, page) = (Sandbox::new(), read("docs/async.md"));
    let (echo, _) = page.split_once("```rust\n").unwrap().1.split_once("```").unwrap();
    assert!(echo.lines().count() <= 30);
    copy_example(&sandbox, "rping");
    let bug = "let clock = tasks.handle();
        tasks.spawn(\"greedy\", async move {
            clock.sleep(core::time::Duration::from_secs(1)).await;
            loop {}
        })?;
        Ok(Self(";
    sandbox.write("rping/src/main.rs", echo.replace("Ok(Self(", bug));
    let scenario = "node.a = { os = 'bareib', app = 'rping', args = 'watchdog=5s' }
        step.expect = 'never'";
    run(&sandbox, scenario).exited(1).blames("hang: stuck for 5 s in the task `greedy`");
}
