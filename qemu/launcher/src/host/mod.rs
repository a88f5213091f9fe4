//! What the launcher takes from the host, or fetches for it.

mod alternatives;
pub(crate) mod apt;
pub(crate) mod cache;
pub(crate) mod disk_format;
pub(crate) mod facts;
pub(crate) mod finding;
pub(crate) mod grub;
pub(crate) mod linux;
pub(crate) mod modules;
pub(crate) mod outputs;
pub(crate) mod ovmf;
pub(crate) mod process;
pub(crate) mod qemu;
pub(crate) mod tree;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// An environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// An environment variable as text, without the spaces around it.
pub(crate) fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().trim().to_owned())
}

/// Whether two paths lead to one file that exists, through whatever links.
pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|file| identity(other) == Some(file))
}
