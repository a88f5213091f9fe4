//! The UEFI firmware for nodes that ask for one.

use std::path::PathBuf;

use super::cache::Cache;
use super::tree::Tree;
use crate::error::Result;

/// Debian's OVMF, without Secure Boot. It keeps its variables in RAM, so it needs no flash device.
pub(crate) fn obtain(cache: &Cache) -> Result<PathBuf> {
    Ok(Tree::obtain(cache, "ovmf", "OVMF", &["ovmf"])?.0.join("usr/share/ovmf/OVMF.fd"))
}
