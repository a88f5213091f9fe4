//! `bareib new`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Cannot, Error, Result};
use crate::stdio::{note, print};

/// The files that are the same in every application.
const FILES: [(&str, &str); 5] = [
    ("src/main.rs", include_str!("template/main.rs")),
    ("src/tests.rs", include_str!("template/tests.rs")),
    ("scenario.toml", include_str!("template/scenario.toml")),
    (".gitignore", "/target\n"),
    // So that it starts with the releases that bareib was tested with. Cargo drops the rest.
    ("Cargo.lock", include_str!("../../../../../Cargo.lock")),
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to make, whose name becomes the crate's
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A clone of bareib, or a git URL, to depend on [default: where this command came from]
    #[arg(long, value_name = "PATH-OR-URL")]
    source: Option<String>,
}

/// Where bareib's crates are.
enum Source<'a> {
    Git { url: &'a str, commit: Option<&'a str> },
    Clone(String),
}

impl<'a> Source<'a> {
    fn parse(text: &'a str, commit: Option<&'a str>) -> Result<Self> {
        if text.contains("://") {
            return Ok(Self::Git { url: text, commit });
        }
        let folder = Path::new(text).canonicalize().ok();
        let folder = folder.filter(|folder| folder.join("kernel/app/Cargo.toml").is_file());
        folder.and_then(|it| it.into_os_string().into_string().ok()).map(Self::Clone).ok_or_else(
            || {
                let lack = match text {
                    "" => "this build does not know where bareib's source is".to_owned(),
                    _ => format!("{text} is not a clone of bareib"),
                };
                Error::Setup(format!(
                    "{lack}: give --source a clone's path, or a git URL with `://`"
                ))
            },
        )
    }

    /// The value of a dependency on the crate in `folder` of the source.
    fn dependency(&self, folder: &str) -> String {
        // A JSON string is a TOML string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        match self {
            Self::Git { url, commit: None } => format!("{{ git = {} }}", quoted(url)),
            Self::Git { url, commit: Some(commit) } => {
                format!("{{ git = {}, rev = {} }}", quoted(url), quoted(commit))
            }
            Self::Clone(top) => format!("{{ path = {} }}", quoted(&format!("{top}/{folder}"))),
        }
    }
}

pub(crate) fn new(Arguments { folder, source }: &Arguments) -> Result<()> {
    let action = format!("start an application in {}", folder.display());
    let source = match source {
        Some(text) => Source::parse(text, None)?,
        None => Source::parse(env!("BAREIB_SOURCE"), commit_in(env!("BAREIB_VERSION")))?,
    };
    let name = crate_name(&std::path::absolute(folder).cannot(&action)?).cannot(&action)?;
    let manifest = manifest(&name, &source);
    let files = || FILES.into_iter().chain([("Cargo.toml", manifest.as_str())]);
    if let Some((file, _)) = files().find(|(file, _)| folder.join(file).symlink_metadata().is_ok())
    {
        return Err(format!("it has a {file} already")).cannot(&action);
    }
    fs::create_dir_all(folder.join("src")).cannot(&action)?;
    files().try_for_each(|(file, text)| fs::write(folder.join(file), text)).cannot(&action)?;
    print(format!("{}\n", folder.display()));
    note(
        "in that folder, `bareib run scenario.toml` boots the service, and `cargo test` simulates it",
    );
    Ok(())
}

/// The commit in a version such as `0.1.0 (COMMIT)` or `0.1.0 (COMMIT-dirty)`.
fn commit_in(version: &str) -> Option<&str> {
    version.split_once('(')?.1.split(['-', ')']).next()
}

/// The folder's name, with a dash for each run of characters that cargo does not allow.
fn crate_name(folder: &Path) -> std::result::Result<String, &'static str> {
    /// Cargo refuses the first four for a binary, and the rest would hide Rust's own crates.
    const RESERVED: [&str; 8] =
        ["build", "deps", "examples", "incremental", "alloc", "core", "std", "test"];
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if !name.starts_with(char::is_alphabetic) {
        Err("a crate's name starts with an ASCII letter")
    } else if RESERVED.contains(&name.as_str()) || name.starts_with("bareib-") {
        Err("that name is kept for Rust's or bareib's own use")
    } else {
        Ok(name)
    }
}

fn manifest(name: &str, source: &Source) -> String {
    let [app, simulation] = ["kernel/app", "qemu/simulation"].map(|it| source.dependency(it));
    format!(
        r#"[package]
name = "{name}"
version = "0.1.0"
edition = "2024"

[dependencies]
bareib-app = {app}

[dev-dependencies]
bareib-simulation = {simulation}

# It is no member of a workspace that it may lie in.
[workspace]
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gives_a_name_that_cargo_takes() {
        let name = |folder: &str| crate_name(Path::new(folder)).ok();
        assert_eq!(name("/a/my app, v2.0/").as_deref(), Some("my-app-v2-0"));
        assert_eq!(["/", "/2fast", "/test", "/bareib-app"].map(name), [const { None }; 4]);
    }

    #[test]
    fn a_url_is_pinned_to_the_commit_of_the_command() {
        let source = Source::parse("file:///a\"b", commit_in("0.1.0 (12ab-dirty)")).unwrap();
        assert_eq!(source.dependency("kernel/app"), r#"{ git = "file:///a\"b", rev = "12ab" }"#);
        assert_eq!(commit_in("0.1.0"), None);
        assert!(Source::parse("", None).is_err() && Source::parse("/", None).is_err());
    }
}
