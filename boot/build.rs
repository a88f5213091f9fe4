//! Passes the linker script's path to dependents, as `DEP_BAREIB_BOOT_LINKER_SCRIPT`.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets this for build scripts");
    println!("cargo::metadata=linker_script={folder}/image.ld");
    println!("cargo::rerun-if-changed=image.ld");
}
