//! Passes the linker script's path to dependents, as `DEP_BAREIB_BOOT_LINKER_SCRIPT`. A binary without
//! a build script finds it by `-Timage.ld`.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets this for build scripts");
    println!("cargo::metadata=linker_script={folder}/image.ld");
    println!("cargo::rustc-link-search={folder}");
    println!("cargo::rerun-if-changed=image.ld");
}
