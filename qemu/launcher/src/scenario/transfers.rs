//! `share` and `collect`: how files pass between the host and a running linux node.

use std::path::{Path, PathBuf};

use super::document::{Field, Parsed};
use super::files::{guest_path, source_and_target};

const MAX_SHARES: usize = 16;
const MAX_COLLECTED: usize = 64;

/// A folder of the host that a node mounts.
#[derive(Debug)]
pub(crate) struct Share {
    pub(crate) source: PathBuf,
    /// Its path in the guest, without the leading slash.
    pub(crate) target: String,
    pub(crate) is_writable: bool,
}

/// A file or a folder that is copied to the host when the run ends.
#[derive(Debug)]
pub(crate) struct Collected {
    /// Its path in the guest, without the leading slash.
    pub(crate) source: String,
    pub(crate) target: PathBuf,
}

impl Share {
    /// Outer mount points come first, or they would hide the inner ones.
    pub(super) fn parse_list(list: &Field, folder: &Path) -> Parsed<Vec<Self>> {
        let mut shares = Vec::<Self>::new();
        for item in list.items() {
            let share = Self::parse(&item, folder)?;
            if shares.len() == MAX_SHARES {
                return Err(item.mistake(format!("a node has {MAX_SHARES} shares at most")));
            }
            if shares.iter().any(|other| other.target == share.target) {
                return Err(item.mistake(format!("two shares would be /{}", share.target)));
            }
            shares.push(share);
        }
        shares.sort_by(|one, other| one.target.cmp(&other.target));
        Ok(shares)
    }

    fn parse(item: &Field, folder: &Path) -> Parsed<Self> {
        let [path, writable] = match item.is_table() {
            true => item.fields(["folder", "writable"])?,
            false => [Some(item.clone()), None],
        };
        let path = path.ok_or_else(|| item.mistake("a share needs `folder`"))?;
        let (source, target) = source_and_target(&path, folder)?;
        if let Err(cause) = source.read_dir() {
            return Err(path.mistake(format!("cannot share {}: {cause}", source.display())));
        }
        Ok(Self { source, target, is_writable: writable.as_ref().map_or(Ok(false), Field::flag)? })
    }
}

impl Collected {
    /// `earlier` are those of the other nodes.
    pub(super) fn parse_list(list: &Field, folder: &Path, earlier: &[&Self]) -> Parsed<Vec<Self>> {
        let mut all = Vec::new();
        for item in list.items() {
            let new = Self::parse(item.text()?, folder).map_err(|cause| item.mistake(cause))?;
            if all.len() == MAX_COLLECTED {
                return Err(item.mistake(format!(
                    "a node collects {MAX_COLLECTED} paths at most, but each may be a folder"
                )));
            }
            if earlier.iter().copied().chain(&all).any(|other| other.target == new.target) {
                return Err(item.mistake(format!(
                    "two files would be collected as {}: write \"/SOURCE=TARGET\"",
                    new.target.display()
                )));
            }
            all.push(new);
        }
        Ok(all)
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (source, target) = text.split_once('=').unwrap_or((text, ""));
        let (source, target) = (Path::new(source.trim()), target.trim());
        let mut path = folder.join(target);
        if target.is_empty() || target.ends_with('/') || target == "." {
            path.push(source.file_name().unwrap_or_default());
        }
        let source = guest_path(source).ok_or_else(|| format!("{text:?} names no file"))?;
        Ok(Self { source, target: path })
    }
}
