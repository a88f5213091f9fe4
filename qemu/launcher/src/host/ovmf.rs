//! The UEFI firmware for nodes that ask for one.

use std::path::PathBuf;

use super::cache::Cache;
use super::tree::Tree;
use crate::error::Result;

const ENTRY: &str = "ovmf";
const FILE: &str = "usr/share/ovmf/OVMF.fd";

/// Debian's OVMF, without Secure Boot. It keeps its variables in RAM, so it needs no flash device.
pub(crate) fn obtain(cache: &Cache) -> Result<PathBuf> {
    Ok(Tree::obtain(cache, ENTRY, "OVMF", &["ovmf"])?.0.join(FILE))
}

/// The same, if it has been fetched.
pub(crate) fn at_hand(cache: &Cache) -> Option<PathBuf> {
    Some(cache.get(ENTRY)?.join(FILE))
}
