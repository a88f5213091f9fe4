//! What the launcher takes from the host, or fetches for it.

pub(crate) mod apt;
pub(crate) mod cache;
pub(crate) mod facts;
pub(crate) mod finding;
pub(crate) mod grub;
pub(crate) mod linux;
pub(crate) mod ovmf;
pub(crate) mod process;
pub(crate) mod qemu;
pub(crate) mod tree;

use std::ffi::OsString;

/// An environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// An environment variable as text, without the spaces around it.
pub(crate) fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().trim().to_owned())
}
