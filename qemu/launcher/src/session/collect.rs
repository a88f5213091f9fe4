//! Brings a linux node's files back to the host when the run ends.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use tar::EntryType;

use super::Session;
use crate::error::{Cannot, Error, Result};
use crate::guest::Guest;
use crate::scenario::{Collected, Scenario};
use crate::text::{last_lines, shell_word};

/// How long a node may send nothing.
const SILENCE: Duration = Duration::from_secs(30);

impl Session<'_> {
    /// Collects all that it can, and returns what went wrong.
    pub(super) fn collect(&mut self) -> Vec<Error> {
        (0..self.guests.len()).filter_map(|node| self.collect_from(node).err()).collect()
    }

    /// Goes on whatever has ended the run, so it does not [`listen`](Self::listen).
    fn collect_from(&mut self, node: usize) -> Result<()> {
        let (scenario, guest) = (self.scenario, &mut self.guests[node]);
        let Some(port) = guest.files.take() else { return Ok(()) };
        let (wanted, name) = (scenario.nodes[node].collected(), &scenario.nodes[node].name);
        let failed =
            |cause: &str| Error::Failed(format!("cannot collect from node {name}: {cause}"));
        if !guest.is_running() {
            return Err(failed("it is not running"));
        }
        port.set_read_timeout(Some(SILENCE)).cannot("set up a socket")?;
        let paths: Vec<_> =
            wanted.iter().map(|it| shell_word(&format!("/{}", it.source))).collect();
        guest.start_command(Guest::SPARE, &Guest::duty(&format!("send_files {}", paths.join(" "))));
        let refusal = std::thread::scope(|scope| {
            let receiver = scope.spawn(|| receive(&port, wanted, scenario));
            while !receiver.is_finished() {
                self.take_output();
            }
            receiver.join().expect("receiving does not panic")
        });
        let refusal = refusal.map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => failed(&format!("it sent nothing for {SILENCE:?}")),
            _ => failed(&cause.to_string()),
        })?;

        let (deadline, mut complaints) = (Instant::now() + SILENCE, Vec::new());
        loop {
            let (output, status) = self.guests[node].take_reply(Guest::SPARE);
            complaints.extend(output);
            match status {
                Some(0) => return refusal.map_or(Ok(()), Err),
                None if self.guests[node].is_running() && Instant::now() < deadline => {}
                _ => {
                    return Err(failed(&format!(
                        "a file is missing{}",
                        last_lines(&complaints, 10)
                    )));
                }
            }
            self.take_output();
        }
    }
}

/// Unpacks the archive that `send_files` makes. Returns why the first file that could not be
/// written was not, since the others are still wanted.
fn receive(
    port: impl Read,
    wanted: &[Collected],
    scenario: &Scenario,
) -> io::Result<Option<Error>> {
    let mut refusal = None;
    for entry in tar::Archive::new(port).entries()? {
        let mut entry = entry?;
        let Some(path) = place_of(&entry.path()?, wanted) else { continue };
        let (kind, mode) = (entry.header().entry_type(), entry.header().mode()?);
        let twin = entry.link_name()?.and_then(|name| place_of(&name, wanted));
        let written = scenario.check_output(&path).and_then(|()| {
            let outcome = match (kind, twin) {
                (EntryType::Directory, _) => fs::create_dir_all(&path),
                (EntryType::Regular, _) => write(&path, mode, entry.size(), &mut entry),
                (EntryType::Link, Some(twin)) => File::open(twin)
                    .and_then(|mut file| write(&path, mode, file.metadata()?.len(), &mut file)),
                _ => Ok(()),
            };
            outcome.cannot(format_args!("write {}", path.display()))
        });
        refusal = refusal.or(written.err());
    }
    Ok(refusal)
}

/// Where an entry goes, unless its name leads anywhere but into what was asked for.
fn place_of(name: &Path, wanted: &[Collected]) -> Option<PathBuf> {
    let mut parts = name.components().filter(|part| *part != Component::CurDir);
    let index: usize = parts.next()?.as_os_str().to_str()?.parse().ok()?;
    parts.try_fold(wanted.get(index)?.target.clone(), |path, part| {
        matches!(part, Component::Normal(_)).then(|| path.join(part))
    })
}

/// An earlier file is replaced only by a whole one.
fn write(path: &Path, mode: u32, bytes: u64, content: &mut impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let permissions = Permissions::from_mode(mode & 0o777 | 0o600);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    if io::copy(content, &mut file)? < bytes {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if path.symlink_metadata().is_ok_and(|old| !old.is_file() && !old.is_symlink()) {
        return Err(io::Error::other("it is not a file: end the target with `/` to put one in it"));
    }
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_what_was_asked_for() {
        let wanted = [Collected { source: "var/log".into(), target: "out/log".into() }];
        let place = |name: &str| place_of(name.as_ref(), &wanted);
        assert_eq!(place("./0/a/b"), Some("out/log/a/b".into()));
        assert!(["./", "1", "/0", "../0", "0/../x", "x"].iter().all(|name| place(name).is_none()));
    }

    #[test]
    fn a_file_that_is_cut_short_leaves_the_earlier_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("new/log");
        write(path, 0o4644, 3, &mut &b"old"[..]).unwrap();
        write(path, 0o644, 9, &mut &b"new"[..]).unwrap_err();
        assert_eq!(fs::read(path).unwrap(), b"old");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7000, 0);
    }
}
