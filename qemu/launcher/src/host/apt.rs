//! Downloads signed Debian packages with the host's apt, without root and without touching the
//! host's own package state.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{Job, find_program, text_output};
use super::{text_variable, variable};
use crate::error::{Cannot, Error, Result};
use crate::progress::Progress;

/// The programs that fetching needs.
pub(crate) const PROGRAMS: [&str; 3] = ["apt-get", "dpkg-deb", "tar"];

const SYSTEM_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The host's configuration is read for its proxies. Its hooks act on the host's own packages, and
/// nothing in it may weaken the signature check.
const CONFIGURATION: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Install;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear AptCli::Hooks;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::CNF;
#clear Acquire::IndexTargets::deb::Contents-deb;
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Get::AllowUnauthenticated "false";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Update::Error-Mode "any";
APT::Status-Fd "1";
Acquire::AllowInsecureRepositories "false";
Acquire::AllowWeakRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Languages "none";
Acquire::Retries "2";
Debug::NoLocking "true";
"#;

/// What to download.
pub(crate) struct Order<'a> {
    /// What the user is told is being fetched.
    pub(crate) title: &'a str,
    /// Packages come from the last of these that has them.
    pub(crate) suites: &'a [&'a str],
    pub(crate) packages: &'a [&'a str],
    /// A dpkg status file that lists what need not be downloaded.
    pub(crate) present: &'a str,
}

pub(crate) fn check_programs() -> Result<()> {
    match PROGRAMS.iter().find(|program| find_program(program).is_none()) {
        Some(name) => Err(Error::Setup(format!("`{name}` is missing: install apt, dpkg and tar"))),
        None => Ok(()),
    }
}

/// The Debian mirror: the one that is set, or else the one that the host's apt uses.
pub(crate) fn mirror() -> Result<String> {
    if let Some(mirror) = text_variable("BAREIB_MIRROR") {
        // The address goes into a source list, where brackets and spaces would start options.
        let has_scheme = mirror
            .split_once(":/")
            .is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '+'));
        if !has_scheme || mirror.contains(|c: char| c.is_whitespace() || c == '#') {
            return Err(Error::Setup(format!("BAREIB_MIRROR is not a URL: {mirror:?}")));
        }
        return Ok(mirror);
    }
    let targets = |selection: &[&str]| {
        let mut command = Command::new("apt-get");
        command
            .args(["indextargets", "--format", "$(REPO_URI)", "Component: main"])
            .args(selection);
        text_output("apt-get", command).unwrap_or_default()
    };
    let labelled = targets(&["Origin: Debian", "Label: Debian"]);
    // Until `apt-get update` has run there are no labels, only addresses.
    let configured = targets(&["--no-release-info"]);
    let by_address = configured.lines().filter(|address| address.ends_with("/debian/"));
    labelled.lines().chain(by_address).next().map(str::to_owned).ok_or_else(|| {
        Error::Setup("apt knows no Debian mirror here: set BAREIB_MIRROR to the URL of one".into())
    })
}

/// The keyring that the mirror's signatures are checked with.
pub(crate) fn keyring() -> Result<PathBuf> {
    let path = variable("BAREIB_KEYRING").map_or(SYSTEM_KEYRING.into(), PathBuf::from);
    if path.is_file() {
        return Ok(path);
    }
    Err(Error::Setup(format!(
        "there is no keyring at {}: install debian-archive-keyring, or set BAREIB_KEYRING to a copy",
        path.display()
    )))
}

/// Downloads the packages and all that they depend on into `scratch`, and lists the files.
pub(crate) fn download(order: &Order, scratch: &Path) -> Result<Vec<PathBuf>> {
    check_programs()?;
    let (mirror, keyring) = (mirror()?, keyring()?);
    let keys = fs::read(&keyring).cannot(format_args!("read {}", keyring.display()))?;
    lay_out(order, scratch, &mirror, &keys).cannot(format_args!("fill {}", scratch.display()))?;

    let mut update = apt_get(scratch);
    update.arg("update");
    run(update, &format!("{}: reading the package index", order.title)).map_err(|cause| {
        Error::Setup(format!(
            "{cause}\ncheck the mirror {} (BAREIB_MIRROR) and the keyring {} (BAREIB_KEYRING)",
            without_password(&mirror),
            keyring.display()
        ))
    })?;

    let mut install = apt_get(scratch);
    if let [_, .., preferred] = order.suites {
        install.args(["--target-release", preferred]);
    }
    install.args(["--yes", "--download-only", "install", "--"]).args(order.packages);
    run(install, &format!("{}: downloading", order.title))?;

    let files = fs::read_dir(scratch.join("cache/archives")).cannot("list the downloads")?;
    let mut files: Vec<_> = files.flatten().map(|file| file.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.sort();
    Ok(files)
}

/// A mirror's address as it may be shown.
pub(crate) fn without_password(mirror: &str) -> String {
    match (mirror.split_once("://"), mirror.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
        _ => mirror.to_owned(),
    }
}

fn lay_out(order: &Order, scratch: &Path, mirror: &str, keys: &[u8]) -> std::io::Result<()> {
    for folder in ["lists/partial", "cache/archives/partial", "keys", "empty"] {
        fs::create_dir_all(scratch.join(folder))?;
    }
    let sources: String = order.suites.iter().map(|s| format!("deb {mirror} {s} main\n")).collect();
    // apt tells an armoured keyring from a binary one by its name.
    let keyring = if keys.starts_with(b"-----") { "keys/debian.asc" } else { "keys/debian.gpg" };
    fs::write(scratch.join(keyring), keys)?;
    fs::write(scratch.join("sources.list"), sources)?;
    fs::write(scratch.join("status"), order.present)?;
    fs::write(scratch.join("apt.conf"), CONFIGURATION)
}

fn apt_get(scratch: &Path) -> Command {
    let mut command = Command::new("apt-get");
    command.arg("--quiet").arg("--config-file").arg(scratch.join("apt.conf"));
    for (option, place) in [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "empty"),
        ("Dir::Etc::Preferences", "empty/none"),
        ("Dir::Etc::PreferencesParts", "empty"),
        ("Dir::Etc::Trusted", "empty/none"),
        ("Dir::Etc::TrustedParts", "keys"),
        ("Dir::State", "."),
        ("Dir::State::Lists", "lists"),
        ("Dir::State::Status", "status"),
        ("Dir::Cache", "cache"),
        ("Dir::Cache::Archives", "cache/archives"),
        ("Dir::Cache::PkgCache", "cache/pkgcache.bin"),
        ("Dir::Log", "."),
    ] {
        let mut setting = OsString::from(format!("{option}="));
        setting.push(scratch.join(place));
        command.arg("--option").arg(setting);
    }
    command
}

fn run(command: Command, activity: &str) -> Result<()> {
    let progress = Progress::start(activity, 100);
    let (job, stdout) = Job::start_piped(command)?;
    for line in BufReader::new(stdout).split(b'\n').map_while(std::io::Result::ok) {
        if let Some(percent) = percent_downloaded(&String::from_utf8_lossy(&line)) {
            progress.set(percent);
        }
    }
    job.finish("apt-get")
}

/// Reads apt's `dlstatus:FILE:PERCENT:TEXT`.
fn percent_downloaded(line: &str) -> Option<usize> {
    line.strip_prefix("dlstatus:")?.split(':').nth(1)?.split('.').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_read_from_status_lines_only() {
        assert_eq!(percent_downloaded("dlstatus:3:41.2071:Retrieving file 3 of 9"), Some(41));
        assert_eq!(percent_downloaded("Get:1:2:3"), None);
    }

    #[test]
    fn a_mirror_is_shown_without_its_password() {
        assert_eq!(without_password("http://me:p@ss@localhost/debian"), "http://localhost/debian");
        assert_eq!(without_password("file:/srv/debian"), "file:/srv/debian");
    }
}
