//! The user's cache: folders that appear whole or not at all, and never change afterwards.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::variable;
use crate::error::{Cannot, Error, Result};
use crate::stdio::note;

/// Part of every entry's name. Raise it when what is put into an entry changes.
const FORMAT: u32 = 2;

pub(crate) struct Cache {
    root: PathBuf,
}

impl Cache {
    pub(crate) fn locate() -> Result<Self> {
        // The XDG specification has relative paths ignored.
        let xdg = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let root = variable("BAREIB_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(caches?.join("bareib")))
            .ok_or_else(|| Error::Setup("there is no home folder: set BAREIB_CACHE".into()))?;
        let root = std::path::absolute(root).cannot("find the cache")?;
        // The dynamic loader is given a folder in it, and would split the path at these.
        if root.to_string_lossy().contains([':', ';']) {
            return Err(Error::Setup(format!(
                "the cache's path, {}, cannot hold `:` or `;`: set BAREIB_CACHE",
                root.display()
            )));
        }
        Ok(Self { root })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.join(format!("{name}.v{FORMAT}"))
    }

    pub(crate) fn get(&self, name: &str) -> Option<PathBuf> {
        Some(self.path(name)).filter(|path| path.is_dir())
    }

    /// The entry `name`. If it is missing, `fill` is given an empty folder to make it in, and
    /// another for scratch files.
    pub(crate) fn get_or_fill(
        &self,
        name: &str,
        fill: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if let Some(entry) = self.get(name) {
            return Ok(entry);
        }
        let action = format!("write to the cache {} (BAREIB_CACHE moves it)", self.root.display());
        let _lock = self.lock(name).cannot(&action)?;
        if let Some(entry) = self.get(name) {
            return Ok(entry);
        }

        // The helpers of a killed attempt may write on for a moment, so each attempt has a folder
        // of its own, and what cannot be removed now is left for the next.
        let attempts = self.root.join(format!("{name}.partial"));
        let _ = fs::remove_dir_all(&attempts);
        let attempt = attempts.join(std::process::id().to_string());
        let (content, scratch) = (attempt.join("content"), attempt.join("scratch"));
        fs::create_dir_all(&content).and_then(|()| fs::create_dir(&scratch)).cannot(&action)?;

        let entry = self.path(name);
        let filled = fill(&content, &scratch).and_then(|()| {
            // Without this, a power cut could leave the name in place over empty files.
            File::open(&content).and_then(|file| Ok(rustix::fs::syncfs(file)?)).cannot(&action)?;
            fs::rename(&content, &entry).cannot(&action)
        });
        let _ = fs::remove_dir_all(&attempts);
        filled.map(|()| entry)
    }

    fn lock(&self, name: &str) -> std::io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let file = File::create(self.root.join(format!("{name}.lock")))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                note(format_args!("waiting for another bareib, which is fetching {name}"));
                file.lock()?;
            }
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn a_failed_fill_leaves_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { root: folder.path().into() };
        let failed = cache.get_or_fill("thing", |content, _| {
            fs::write(content.join("half"), "").unwrap();
            Err(Error::Setup("broken".into()))
        });
        assert!(failed.is_err() && cache.get("thing").is_none());
        let entry = cache.get_or_fill("thing", |_, _| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
    }

    #[test]
    fn of_many_users_one_fills() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { root: folder.path().into() };
        let fills = AtomicU32::new(0);
        let fill = |content: &Path, _: &Path| {
            fills.fetch_add(1, Ordering::Relaxed);
            fs::write(content.join("file"), "whole").cannot("write")
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = cache.get_or_fill("thing", fill).unwrap();
                    assert_eq!(fs::read(entry.join("file")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }
}
