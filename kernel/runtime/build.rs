//! Finds the commit that is being built, for the version.

use std::process::Command;

/// `git archive` fills this in.
const ARCHIVED: &str = "$Format:%h$";

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A copy of the source may lie, untracked, within some other repository.
    let commit = match git(&["ls-files", "--error-unmatch", "build.rs"]) {
        _ if !ARCHIVED.starts_with('$') => Some(ARCHIVED.to_owned()),
        Some(_) => git(&["rev-parse", "--short=12", "HEAD"]),
        None => None,
    };
    let history = git(&["rev-parse", "--path-format=absolute", "--git-path", "logs/HEAD"]);
    if let Some(path) = history.filter(|path| std::path::Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::rustc-env=BAREIB_COMMIT={}", commit.unwrap_or_default());
}
