//! Builds the bare-metal image, which the command embeds, and names the build for `--version`.
//!
//! The image gets a cargo call and a target folder of its own: it needs other flags, and in a shared
//! build the host crates' `std` features would leak into its dependencies.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flags::{RUSTFLAGS, TARGET};

#[path = "src/image/flags.rs"]
mod flags;

/// Variables that start like this are the outer build's flags, wrappers and instrumentation.
const OUTER_SETTINGS: &[&str] = &[
    "CARGO_BUILD_",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "RUSTFLAGS",
];

fn main() {
    let workspace = path_in("CARGO_MANIFEST_DIR").join("../..");
    let target_folder = target_folder(&path_in("OUT_DIR"));

    let image = build_image(&workspace, &target_folder);
    fs::copy(&image, path_in("OUT_DIR").join("bareib.elf")).expect("the image was built");
    watch_sources(&image, &workspace, &target_folder);

    let commit = commit(&workspace).map(|commit| format!(" ({commit})")).unwrap_or_default();
    println!("cargo::rustc-env=BAREIB_VERSION={}{commit}", env!("CARGO_PKG_VERSION"));
    println!("cargo::rustc-env=BAREIB_SOURCE={}", source(&workspace).unwrap_or_default());
}

fn path_in(variable: &str) -> PathBuf {
    env::var_os(variable).expect("cargo sets this").into()
}

/// Writes nothing outside `target_folder`, since the sources may be read-only or shared.
fn build_image(workspace: &Path, target_folder: &Path) -> PathBuf {
    let mut cargo = Command::new(path_in("CARGO"));
    cargo.current_dir(workspace).args(["build", "--locked", "--package", "bareib-node"]);
    cargo.args(["--bin", "bareib-image", "--features", "bare-metal", "--profile", "image"]);
    cargo.args(["--target", TARGET, "--target-dir"]).arg(target_folder);
    cargo.args(is_offline().then_some("--offline"));
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    let mut flags = RUSTFLAGS.map(str::to_owned).to_vec();
    let own = [workspace.canonicalize().expect("the workspace exists"), target_folder.to_owned()];
    let folders = own.into_iter().chain(local_folders());
    flags.extend(folders.map(|it| format!("--remap-path-prefix={}=", it.display())));
    // Set rather than removed, so that they also override cargo's configuration files.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo.env("CARGO_BUILD_BUILD_DIR", target_folder);
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    assert!(cargo.status().expect("cargo starts").success(), "the image did not build");
    target_folder.join(TARGET).join("image/bareib-image")
}

/// Cargo tells a build script nothing of these options, so they are read from its command line.
fn is_offline() -> bool {
    let words = fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()));
    let is_option = |word: &[u8]| matches!(word, b"--offline" | b"--frozen");
    words.is_ok_and(|words| words.split(|&byte| byte == 0).any(is_option))
}

/// The folders of this machine that panic messages would name: the toolchain's, and each registry's.
fn local_folders() -> impl Iterator<Item = PathBuf> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.and_then(|home| home.join("registry/src").read_dir().ok());
    let mut folders: Vec<_> =
        registries.into_iter().flatten().flatten().map(|it| it.path()).collect();
    folders.sort();
    let toolchain = output_of(Command::new(path_in("RUSTC")).args(["--print", "sysroot"]));
    toolchain.map(PathBuf::from).into_iter().chain(folders)
}

/// Cargo lists every source of the image, with what its build scripts read, in a makefile rule.
fn watch_sources(image: &Path, workspace: &Path, target_folder: &Path) {
    let rule = fs::read_to_string(image.with_extension("d")).expect("cargo wrote the list");
    let (_, sources) = rule.split_once(": ").expect("the list is a rule");
    for source in sources.trim_end().replace("\\ ", "\0").split(' ') {
        let source = workspace.join(source.replace('\0', " "));
        let mut manifests = source.ancestors().map(|folder| folder.join("Cargo.toml"));
        let manifest = manifests.find(|manifest| manifest.is_file());
        // Generated files follow from the others, and are newer than this script's start.
        if !source.starts_with(target_folder) {
            [source].iter().chain(&manifest).for_each(|file| watch(file));
        }
    }
    for file in ["Cargo.toml", "Cargo.lock"] {
        watch(&workspace.join(file));
    }
}

/// The commit that the builder names, or that of a checkout which cargo has made and marked. Someone's
/// working copy may differ from its commit, and watching that would cost a build for each new one.
fn commit(workspace: &Path) -> Option<String> {
    println!("cargo::rerun-if-env-changed=BAREIB_COMMIT");
    env::var("BAREIB_COMMIT").ok().filter(|commit| !commit.is_empty()).or_else(|| {
        workspace.join(".cargo-ok").exists().then_some(())?;
        let arguments = ["--git-dir=.git", "rev-parse", "--short=12", "HEAD"];
        output_of(Command::new("git").current_dir(workspace).args(arguments))
    })
}

/// What `bareib new` makes a crate depend on: what the builder names, or the URL from which cargo has
/// made this checkout, or else this working copy.
fn source(workspace: &Path) -> Option<String> {
    println!("cargo::rerun-if-env-changed=BAREIB_SOURCE");
    env::var("BAREIB_SOURCE").ok().or_else(|| {
        let workspace = workspace.canonicalize().ok()?;
        if !workspace.join(".cargo-ok").exists() {
            return workspace.to_str().map(str::to_owned);
        }
        // `git/checkouts/NAME/COMMIT` is cloned from `git/db/NAME`, whose last fetch names the URL.
        let (name, top) = (workspace.parent()?.file_name()?, workspace.ancestors().nth(3)?);
        let fetched = fs::read_to_string(top.join("db").join(name).join("FETCH_HEAD")).ok()?;
        Some(fetched.split_whitespace().find(|word| word.contains("://"))?.to_owned())
    })
}

fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim_end().to_owned())
}

fn watch(file: &Path) {
    println!("cargo::rerun-if-changed={}", file.display());
}

/// One folder for the debug, release and clippy builds, so that the image is built once. `out_folder`
/// is `TOP/PROFILE/build/PACKAGE/out`, and nothing above `TOP` is ours.
fn target_folder(out_folder: &Path) -> PathBuf {
    let builds = out_folder.ancestors().nth(2).filter(|folder| folder.ends_with("build"));
    let top = builds.and_then(|folder| folder.ancestors().nth(2));
    top.unwrap_or(out_folder).join("bare-metal")
}
