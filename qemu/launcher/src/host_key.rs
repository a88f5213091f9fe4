//! SSH host keys for images, which have nowhere to keep one of their own making.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use bareib_ssh::HostKey;

use crate::error::{Cannot, Result};
use crate::settings::Common;

/// Whether the settings turn SSH on, and give no key for it.
pub(crate) fn is_lacking(settings: &Common) -> bool {
    settings.of_service().is_on() && settings.of_service().host_key().is_none()
}

/// `text` with the setting, on a line of its own because `text` may end in a comment.
pub(crate) fn added(text: &str, digits: &str) -> String {
    format!("{text}\nssh-host-key={digits}\n")
}

pub(crate) fn random() -> String {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).expect("Linux has random bytes");
    hex::encode(seed)
}

/// Where the key is kept that goes with a settings file or a pool's file.
pub(crate) fn path_beside(file: &Path) -> PathBuf {
    file.with_added_extension("ssh-host-key")
}

/// The key in `path`. If there is no such file, it is made, for its owner only.
pub(crate) fn kept_in(path: &Path) -> Result<String> {
    let name = path.display();
    let text = match fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            create(path).cannot(format_args!("keep an SSH host key in {name}"))?
        }
        text => text.cannot(format_args!("read {name}"))?,
    };
    let key = HostKey::parse(text.trim()).ok_or("it must hold 64 hexadecimal digits");
    key.map(|_| text.trim().to_owned()).cannot(format_args!("use the SSH host key in {name}"))
}

fn create(path: &Path) -> std::io::Result<String> {
    let (path, digits) = (std::path::absolute(path)?, random());
    let mut file = tempfile::NamedTempFile::new_in(path.parent().expect("it names a file"))?;
    writeln!(file, "{digits}")?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(digits)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_key_is_made_once_and_a_damaged_one_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = ["a.conf", "a.txt"].map(|it| path_beside(&folder.path().join(it)));
        let key = kept_in(&one).unwrap();
        assert_eq!(kept_in(&one).unwrap(), key);
        assert_ne!(kept_in(&other).unwrap(), key);
        assert_eq!(one.metadata().unwrap().mode() & 0o777, 0o600);

        fs::write(&one, &key[1..]).unwrap();
        let error = kept_in(&one).unwrap_err().to_string();
        assert!(error.contains("64 hexadecimal digits") && !error.contains(&key[1..]), "{error}");
        assert_eq!(fs::read_to_string(&one).unwrap(), key[1..]);
    }
}
