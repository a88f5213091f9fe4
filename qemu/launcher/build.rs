//! Builds the bare-metal image, which the command embeds.
//!
//! The image gets a cargo call and a target folder of its own: it needs other flags, and in a shared
//! build the host crates' `std` features would leak into its dependencies.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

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
    let path_in = |name| PathBuf::from(env::var_os(name).expect("cargo sets this"));
    let workspace = path_in("CARGO_MANIFEST_DIR").join("../..");
    let target_folder = target_folder(&path_in("OUT_DIR"));

    let mut cargo = Command::new(path_in("CARGO"));
    cargo.current_dir(&workspace).args(["build", "--package", "bareib-image"]);
    cargo.args(["--bin", "bareib-image", "--features", "bare-metal", "--profile", "image"]);
    cargo.args(["--target", TARGET, "--target-dir"]).arg(&target_folder);
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    // Set rather than removed, so that they also override cargo's configuration files.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Crelocation-model=static");
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_folder);
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    assert!(cargo.status().expect("cargo starts").success(), "the image did not build");

    let image = target_folder.join(TARGET).join("image/bareib-image");
    let loaded = without_sections(std::fs::read(&image).expect("the image was built"));
    std::fs::write(path_in("OUT_DIR").join("bareib.elf"), loaded).expect("the folder is writable");

    // Cargo lists every source of the image, with what its build scripts read, in a makefile rule.
    let rule = std::fs::read_to_string(image.with_extension("d")).expect("cargo wrote the list");
    let (_, sources) = rule.split_once(": ").expect("the list is a rule");
    for source in sources.trim_end().replace("\\ ", "\0").split(' ') {
        let source = workspace.join(source.replace('\0', " "));
        let mut manifests = source.ancestors().map(|folder| folder.join("Cargo.toml"));
        let manifest = manifests.find(|manifest| manifest.is_file());
        // Generated files follow from the others, and are newer than this script's start.
        if !source.starts_with(&target_folder) {
            [source].iter().chain(&manifest).for_each(|file| watch(file));
        }
    }
    for file in ["Cargo.toml", "Cargo.lock"] {
        watch(&workspace.join(file));
    }
}

/// Cuts an ELF64 file after its last segment. The symbols that go are a tenth of it, and no loader
/// reads them. Stripping at link time would leave no copy with which to look up an address.
fn without_sections(mut elf: Vec<u8>) -> Vec<u8> {
    let field = |offset: usize, bytes: usize| {
        elf[offset..][..bytes].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let (e_phoff, e_phentsize, e_phnum) = (field(0x20, 8), field(0x36, 2), field(0x38, 2));
    let ends = (0..e_phnum).map(|index| {
        let header = e_phoff + index * e_phentsize;
        let (p_offset, p_filesz) = (field(header + 8, 8), field(header + 0x20, 8));
        p_offset + p_filesz
    });
    let end = ends.max().expect("the image has segments");
    elf.truncate(end);
    let (e_shoff, e_shnum_and_shstrndx) = (0x28..0x30, 0x3c..0x40);
    elf[e_shoff].fill(0);
    elf[e_shnum_and_shstrndx].fill(0);
    elf
}

fn watch(file: &Path) {
    println!("cargo::rerun-if-changed={}", file.display());
}

/// One folder for the debug, release and clippy builds, so that the image is built once. Cargo marks
/// the top of its target folder with a cache tag.
fn target_folder(out_folder: &Path) -> PathBuf {
    let top = out_folder.ancestors().find(|folder| folder.join("CACHEDIR.TAG").is_file());
    top.unwrap_or(out_folder).join("bare-metal")
}
