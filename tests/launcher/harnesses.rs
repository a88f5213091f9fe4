//! The examples that drive `bareib` from `cargo test` and from pytest.

use std::path::Path;
use std::process::Command;

use crate::support::{Sandbox, bareib, trials};

trials!(cargo_test_drives_a_run, pytest_drives_a_run);

fn cargo_test_drives_a_run() {
    let (sandbox, mut cargo) = (Sandbox::new(), Command::new(env!("CARGO")));
    sandbox.copy_example("cargo-test", &["Cargo.toml", "tests/fabric.rs"]);
    sandbox.copy_example("..", &["Cargo.lock"]);
    cargo.args(["test", "--", "--test-threads=1"]).env("BAREIB", bareib().get_program());
    cargo.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("application"));
    sandbox
        .start(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false"))
        .finish()
        .passed()
        .prints("2 passed");
}

fn pytest_drives_a_run() {
    let (sandbox, mut pytest) = (Sandbox::new(), bareib());
    sandbox.copy_example("pytest", &["test_fabric.py"]);
    pytest.args("tool -p python3-pytest -p python3-tomli-w python3 -B -m pytest".split(' '));
    sandbox
        .start(pytest.env("BAREIB", bareib().get_program()))
        .finish()
        .passed()
        .prints("2 passed");
}
