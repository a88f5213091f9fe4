//! The settings with which `serve --pool` takes SSH.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bareib_ssh::HostKey;

use crate::error::{Cannot, Error, Result};
use crate::text::decode;
use crate::{host_key, settings};

/// Far more than 32 keys take.
const MAX_FILE_BYTES: u64 = 64 << 10;

/// The settings for the public keys in `keys`, and the host key that they give the node.
pub(super) fn settings(keys: Option<&Path>, pool: &Path) -> Result<(String, HostKey)> {
    let usual = std::env::home_dir().map(|home| home.join(".ssh/id_ed25519.pub"));
    let path = keys.map(PathBuf::from).or(usual.filter(|it| it.exists())).ok_or_else(|| {
        Error::Setup(
            "a pool is managed over SSH, and there is no ~/.ssh/id_ed25519.pub: make it with \
             `ssh-keygen -t ed25519`, or give --ssh-key FILE"
                .into(),
        )
    })?;
    let text =
        key_settings(&path).cannot(format_args!("use the SSH keys in {}", path.display()))?;
    let digits = host_key::kept_in(&host_key::path_beside(pool))?;
    Ok((host_key::added(&text, &digits), HostKey::parse(&digits).expect("it has been checked")))
}

fn key_settings(path: &Path) -> std::result::Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| cause.to_string())?;
    let text = decode(&bytes);
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    // A key's comment may hold anything, and must not end its setting.
    let text: String =
        lines.map(|line| format!("\nssh-key=\"{}\"", line.replace('"', "'"))).collect();
    // The cause is left out, since it would quote a private key that was given by mistake.
    match settings::common(&text).is_ok_and(|it| it.of_service().is_on()) {
        true => Ok(text),
        false => {
            Err("it must hold 1 to 32 public keys, each of the form `ssh-ed25519 AAAA...`".into())
        }
    }
}
