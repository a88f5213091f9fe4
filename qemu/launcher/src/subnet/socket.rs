//! The socket on which a user's own QEMU finds a card.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::host::process::unnamed_listener;

/// Where a socket is, for as long as this lives. Only this user and root can connect to it.
pub(crate) enum SocketName {
    Descriptor(OwnedFd),
    File(PathBuf),
}

impl SocketName {
    pub(super) fn listen(path: Option<&Path>) -> io::Result<(UnixListener, Self)> {
        let Some(path) = path else {
            return unnamed_listener().map(|(listener, fd)| (listener, Self::Descriptor(fd)));
        };
        if is_abandoned(path) {
            fs::remove_file(path)?;
        } else if path.symlink_metadata().is_ok() {
            return Err(io::Error::other("something else has that name"));
        }
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // The file takes the socket's mode, so it is never open to others.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        let name = Self::File(std::path::absolute(path)?);
        net::listen(&socket, 1)?;
        Ok((socket.into(), name))
    }

    pub(crate) fn path(&self) -> String {
        match self {
            Self::Descriptor(fd) => format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd()),
            Self::File(path) => path.display().to_string(),
        }
    }
}

/// Whether a run that was killed has left it. A live one refuses a datagram for its type, and so
/// does not take the question for a QEMU.
fn is_abandoned(path: &Path) -> bool {
    let probe = || UnixDatagram::unbound()?.connect(path);
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && probe().is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
}

impl Drop for SocketName {
    fn drop(&mut self) {
        if let Self::File(path) = self {
            // The next run replaces what cannot be removed now.
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_socket_is_private_and_replaces_only_an_abandoned_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("card");
        drop(UnixListener::bind(path).unwrap());
        // A child that another test is starting holds the socket until it has run its program.
        while !is_abandoned(path) {
            std::thread::yield_now();
        }
        let live = SocketName::listen(Some(path)).unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0);
        assert!(SocketName::listen(Some(path)).is_err());
        drop(live);
        fs::write(path, "data").unwrap();
        assert!(SocketName::listen(Some(path)).is_err());
        assert_eq!(fs::read(path).unwrap(), b"data");
    }
}
