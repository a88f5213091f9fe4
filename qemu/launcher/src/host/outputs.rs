//! Keeps a command's outputs from overwriting each other.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::{Error, Result};

/// Fails if two of `outputs`, each with its option, are one file, or if one is the file that a
/// standard stream goes to. Pipes and devices may be shared. No file is changed.
pub(crate) fn check_distinct<'a>(
    outputs: impl IntoIterator<Item = (&'a str, &'a Path)>,
) -> Result<()> {
    let outputs: Vec<_> = outputs.into_iter().collect();
    // Only the file system knows which paths lead to one file, and only once that exists. A path
    // that cannot be created is reported when it is written.
    let absent = outputs.iter().map(|(_, path)| path).filter(|path| !path.exists());
    let made: Vec<_> = absent.filter(|path| File::create(path).is_ok()).collect();

    let identity = |path: &Path| {
        path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    let streams = [("standard output", "/proc/self/fd/1"), ("standard error", "/proc/self/fd/2")];
    let mut seen = streams.map(|(name, path)| (name, identity(path.as_ref()))).to_vec();
    let outcome = outputs.iter().try_for_each(|&(option, path)| {
        let file = identity(path);
        if let Some((first, _)) = seen.iter().find(|(_, other)| file.is_some() && *other == file) {
            let path = path.display();
            return Err(Error::Setup(format!("{first} and {option} would both write {path}")));
        }
        seen.push((option, file));
        Ok(())
    });
    for path in made {
        // The new file itself, and not a link that led to it.
        let _ = path.canonicalize().and_then(fs::remove_file);
    }
    outcome
}
