//! Debian packages unpacked into a folder, whose programs run on any x86_64 Linux.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::alternatives::{self, Alternative};
use super::apt::{self, Order};
use super::cache::Cache;
use super::process::{Job, text_output};
use crate::error::{Cannot, Error, Result};
use crate::progress::Progress;
use crate::text::stable_hash;

/// The suite that guests and tools come from unless another is asked for.
pub(crate) const DEFAULT_SUITE: &str = "trixie";

pub(super) const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

const LEFT_OUT: [&str; 4] =
    ["usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man"];

/// Folders of a package's documentation that hold programs, such as rdma-core's test suite.
const KEPT: [&str; 2] = ["examples", "tests"];

/// Where a tree lists its packages, as an installed system does.
const STATUS_FILE: &str = "var/lib/dpkg/status";

pub(crate) struct Tree(pub(crate) PathBuf);

impl Tree {
    /// The cache's entry `name`, which holds `packages` of the default suite and all they need.
    pub(crate) fn obtain(
        cache: &Cache,
        name: &str,
        title: &str,
        packages: &[&str],
    ) -> Result<Self> {
        let order = Order { title, suites: &[DEFAULT_SUITE], packages, present: "" };
        cache
            .get_or_fill(name, |root, scratch| Self::fetch(&order, root, scratch).map(drop))
            .map(Self)
    }

    /// Downloads what is ordered, and unpacks it into `root`. No maintainer script runs.
    pub(crate) fn fetch(order: &Order, root: &Path, scratch: &Path) -> Result<Self> {
        let fetch = || {
            if !cfg!(target_arch = "x86_64") {
                return Err(Error::Setup("fetched programs run on x86_64 hosts only".into()));
            }
            let packages = apt::download(order, scratch)?;
            lay_out(root).cannot("make its folders")?;
            let unpacked = unpack_all(&packages, root, order.title)?;
            let (entries, links): (Vec<_>, Vec<_>) = unpacked.into_iter().unzip();
            let links = links.into_iter().flatten().collect();
            alternatives::link(links, root).cannot("link its alternatives")?;
            let status = format!("{}{}", order.present, entries.concat());
            fs::write(root.join(STATUS_FILE), status).cannot("list its packages")
        };
        fetch().cannot(format_args!("fetch {}", order.title))?;
        Ok(Self(root.to_owned()))
    }

    /// The packages in the tree, as a dpkg status file.
    pub(crate) fn status(&self) -> Result<String> {
        let path = self.0.join(STATUS_FILE);
        fs::read_to_string(&path).cannot(format_args!("read {}", path.display()))
    }

    pub(crate) fn find_program(&self, name: &str) -> Option<PathBuf> {
        let places = ["usr/sbin", "usr/bin"].map(|folder| self.0.join(folder).join(name));
        places.into_iter().find(|path| path.is_file())
    }

    /// Runs `program` with the tree's own loader and libraries, whatever the host has.
    pub(crate) fn command(&self, program: &str) -> Command {
        let libraries = self.0.join(LIBRARIES);
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        // These would name libraries that were built against the host's C library.
        command.env_remove("LD_PRELOAD").env_remove("LD_LIBRARY_PATH");
        command.arg("--inhibit-cache").arg("--library-path").arg(libraries);
        command.arg(self.find_program(program).unwrap_or_else(|| self.0.join(program)));
        command
    }
}

/// A cache entry's name for a set of packages, whatever their order.
pub(crate) fn entry_name(prefix: &str, packages: &[&str]) -> String {
    let mut packages = packages.to_vec();
    packages.sort_unstable();
    packages.dedup();
    format!("{prefix}-{:016x}", stable_hash(&packages.join(" ")))
}

/// Whether Debian's policy allows `name` for a package. Anything else could be an option, a
/// pattern or a file to apt.
pub(crate) fn is_package_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() >= 2
        && name.starts_with(plain)
        && !name.ends_with('-')
        && name.chars().all(|c| plain(c) || "+-.".contains(c))
}

fn lay_out(root: &Path) -> io::Result<()> {
    for folder in ["bin", "sbin", "lib", "lib64"] {
        let merged = Path::new("usr").join(folder);
        fs::create_dir_all(root.join(&merged))?;
        symlink(merged, root.join(folder))?;
    }
    fs::create_dir_all(root.join("var/lib/dpkg"))
}

/// A package's entry for a status file, and the links that it would make.
type Unpacked = (String, Vec<Alternative>);

/// Unpacks on every core.
fn unpack_all(packages: &[PathBuf], root: &Path, title: &str) -> Result<Vec<Unpacked>> {
    let progress = Progress::start(&format!("{title}: unpacking"), packages.len());
    let next = AtomicUsize::new(0);
    let work = || {
        let mut unpacked = Vec::new();
        while let Some(package) = packages.get(next.fetch_add(1, Ordering::Relaxed)) {
            unpacked.push(unpack(package, root)?);
            progress.advance();
        }
        Ok(unpacked)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let shares = workers.into_iter().map(|it| it.join().expect("unpacking does not panic"));
        Ok(shares.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

fn unpack(package: &Path, root: &Path) -> Result<Unpacked> {
    let dpkg_deb = |action| {
        let mut command = Command::new("dpkg-deb");
        command.arg(action).arg(package);
        command
    };
    let (reader, mut archive) = Job::start_piped(dpkg_deb("--fsys-tarfile"))?;
    extract(&mut archive, root).cannot(format_args!("unpack {}", package.display()))?;
    reader.finish("dpkg-deb")?;

    let control = text_output("dpkg-deb", dpkg_deb("--field"))?;
    let mut script = dpkg_deb("--info");
    script.arg("postinst");
    // It fails for a package that has no such script.
    let links = alternatives::in_script(&text_output("dpkg-deb", script).unwrap_or_default());
    Ok((format!("{}\nStatus: install ok installed\n\n", control.trim_end()), links))
}

/// Unlike `dpkg-deb --extract`, this keeps the links into `usr`, drops set-user-ID bits, and makes
/// absolute links relative: on the host they would lead out of the tree.
fn extract(source: &mut impl Read, root: &Path) -> io::Result<()> {
    let root = root.canonicalize()?;
    for entry in tar::Archive::new(&mut *source).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let path = root.join(&name);
        let is_left_out = LEFT_OUT.iter().any(|folder| path.starts_with(root.join(folder)))
            && !name.iter().any(|part| KEPT.iter().any(|kept| part == *kept));
        if path.is_dir() || is_left_out {
            continue;
        }
        let link = entry.link_name()?.filter(|_| entry.header().entry_type().is_symlink());
        let from_root = link.and_then(|link| Some(link.strip_prefix("/").ok()?.to_owned()));
        if let (true, Some(target), Some(folder)) =
            (entry.unpack_in(&root)?, from_root, path.parent())
        {
            let depth = folder.canonicalize()?.components().count() - root.components().count();
            fs::remove_file(&path)?;
            symlink(Path::new(&"../".repeat(depth)).join(target), &path)?;
        }
    }
    // dpkg-deb fails if the padding at the end is not read.
    io::copy(source, &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn an_absolute_link_stays_inside_the_tree() {
        let mut archive = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o4755);
        header.set_size(4);
        archive.append_data(&mut header, "bin/sh", &b"ours"[..]).unwrap();
        header.set_size(0);
        header.set_entry_type(tar::EntryType::Symlink);
        archive.append_link(&mut header, "sbin/alias", "/bin/sh").unwrap();

        let root = tempfile::tempdir().unwrap();
        lay_out(root.path()).unwrap();
        extract(&mut &archive.into_inner().unwrap()[..], root.path()).unwrap();
        let alias = root.path().join("usr/sbin/alias");
        assert_eq!(fs::read(&alias).unwrap(), b"ours");
        assert_eq!(fs::metadata(alias).unwrap().mode() & 0o7000, 0);
    }

    #[test]
    fn only_package_names_reach_apt() {
        assert!(["g++", "libc6", "python3.13", "nbd-client"].into_iter().all(is_package_name));
        assert!(!["-o", "./x.deb", "a b", "?all", "libc6-", ""].into_iter().any(is_package_name));
    }

    #[test]
    fn the_order_of_packages_does_not_matter() {
        assert_eq!(entry_name("x", &["fio", "curl", "fio"]), entry_name("x", &["curl", "fio"]));
        assert_ne!(entry_name("x", &["fio"]), entry_name("x", &["curl"]));
    }
}
