//! `bareib image`.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bareib_storage::Source;
use regex_lite::Regex;
use tempfile::NamedTempFile;

use crate::error::{Cannot, Error, Result};
use crate::host::cache::Cache;
use crate::host::grub::Grub;
use crate::host::is_same_file;
use crate::image::{Application, Image};
use crate::iso9660::MAX_READ_BYTES;
use crate::stdio::{note, print};
use crate::text::{at_setting, decode};
use crate::{host_key, interrupt, settings};

/// File modes, before the umask.
const PUBLIC: u32 = 0o666;
const PRIVATE: u32 = 0o600;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to write bareib.elf and bareib.iso in
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// A file of key=value settings to put in the ISO
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// An application to build and write, in place of the stock image
    #[arg(long, value_name = "DIR")]
    app: Option<PathBuf>,
    /// Write bareib.elf alone, which needs no download
    #[arg(long, conflicts_with = "settings")]
    no_iso: bool,
}

pub(crate) fn image(arguments: &Arguments) -> Result<()> {
    let Arguments { out, settings, app, no_iso } = arguments;
    let app = app.as_deref().map(Application::at).transpose().map_err(Error::Setup)?;
    let [elf, iso] = ["bareib.elf", "bareib.iso"].map(|name| out.join(name));
    let settings = settings
        .as_ref()
        .map(|path| read_settings(path, app.is_none(), &[&elf, &iso]))
        .transpose()?;
    let settings = settings.unwrap_or_default();
    let image = app.map_or(Ok(Image::STOCK), |app| app.image())?.stripped();
    let grub = (!no_iso).then(|| Grub::obtain(&Cache::locate()?)).transpose().map_err(|cause| {
        Error::Setup(format!("{cause}\n--no-iso writes bareib.elf alone, and fetches nothing"))
    })?;

    // From here on there are temporary files to remove, so signals are caught.
    interrupt::check()?;
    let disc = grub.map(|grub| grub.iso(&image, settings.as_bytes())).transpose();
    interrupt::check()?;
    let disc = disc?;
    let mode = if has_secret(&settings) { PRIVATE } else { PUBLIC };
    let outputs =
        [Some((&elf, &image[..], PUBLIC)), disc.as_deref().map(|disc| (&iso, disc, mode))];

    // A full disk must not cost the files that were there, nor leave one old and one new.
    let mut drafts = Vec::new();
    for (path, content, mode) in outputs.into_iter().flatten() {
        let file = draft(out, content, mode).cannot(format_args!("write {}", path.display()))?;
        let note = if mode == PRIVATE { ", for its owner only: it holds a secret" } else { "" };
        let line = format!("{} ({} KiB{note})\n", path.display(), content.len().div_ceil(1024));
        drafts.push((path, file, line));
    }
    for (path, file, line) in drafts {
        file.persist(path)
            .map_err(|it| it.error)
            .cannot(format_args!("write {}", path.display()))?;
        print(line);
    }
    if let Ok(settings) = settings::common(&settings)
        && let Some(key) = settings.of_service().host_key()
    {
        print(format!("its SSH host key is {}\n", key.fingerprint()));
    }
    Ok(())
}

/// The file's text, checked by the code that will read it.
fn read_settings(path: &Path, is_stock: bool, outputs: &[&Path]) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes))
        .cannot(format_args!("read {name}"))?;
    if let Some(output) = outputs.iter().find(|output| is_same_file(output, path)) {
        return Err("that is the settings file").cannot(format_args!("write {}", output.display()));
    }
    let text = decode(&bytes);
    let settings = settings::check(&text, is_stock)
        .map_err(|cause| Error::Setup(format!("{name}: {cause}")))?;

    let storage = settings.storage();
    for export in storage.exports() {
        let key = format!("export.{}", export.name);
        let remark = |what: &str| {
            let cause = format!("the export `{}` {what}", export.name);
            format!("{name}: {}", at_setting(&text, &key, cause))
        };
        if export.access.allow.is_none() && storage.access.allow.is_none() {
            let cause =
                format!("is open to nobody: name its clients in `allow=` or `{key}.allow=`");
            return Err(Error::Setup(remark(&cause)));
        }
        // The serial number may not be known before the first boot, so this is no error.
        if matches!(export.source, Some(Source::Position { .. })) && !export.is_read_only {
            note(remark(
                "will not be served: a writable export needs `serial:`, because `nvmeN` can become \
                 another disk. The console will print the line to use.",
            ));
        }
    }
    if !host_key::is_lacking(&settings) {
        return Ok(text);
    }
    if !path.is_file() || path.starts_with("/dev") {
        return Err(Error::Setup(format!(
            "{name} is not a file beside which a host key can be kept: add `ssh-host-key=`, with 64 \
             random hexadecimal digits"
        )));
    }
    let key_file = host_key::path_beside(path);
    let text = host_key::added(&text, &host_key::kept_in(&key_file)?);
    settings::check(&text, is_stock).map_err(|cause| Error::Setup(format!("{name}: {cause}")))?;
    note(format!("the SSH host key is in {}: keep it with the settings", key_file.display()));
    Ok(text)
}

/// Comments go in with the rest, so a secret in one counts too.
fn has_secret(settings: &str) -> bool {
    let key = Regex::new(r"(?i)(chap(.?mutual)?|host.?key)\W*=").expect("the pattern is valid");
    key.is_match(settings)
}

fn draft(folder: &Path, content: &[u8], mode: u32) -> std::io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    let permissions = Permissions::from_mode(mode);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_secret_is_seen() {
        for text in ["chap=a:b", "export.x.CHAP-Mutual = a:b", "#chap=a:b", "ssh_host_key=0"] {
            assert!(has_secret(text), "{text}");
        }
        assert!(!has_secret("name=chapel export.x=nvme0 # no CHAP\nip=dhcp"));
    }
}
