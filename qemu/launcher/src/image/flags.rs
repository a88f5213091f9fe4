//! How every image is compiled. The build script reads this file too.

pub(crate) const TARGET: &str = "x86_64-unknown-linux-gnu";

/// An image runs where it is linked, and follows frame pointers for its backtraces.
pub(crate) const RUSTFLAGS: [&str; 2] = ["-Crelocation-model=static", "-Cforce-frame-pointers=yes"];
