//! Links the binaries without the host's C runtime, by the boot crate's linker script.

fn main() {
    let script = std::env::var("DEP_BAREIB_BOOT_LINKER_SCRIPT").expect("bareib-boot sets this");
    println!("cargo::rerun-if-changed={script}");
    for argument in ["-nostartfiles", "-nostdlib", "-static", "-no-pie", "-Wl,-z,norelro"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id=none");
    println!("cargo::rustc-link-arg-bins=-T{script}");
}
