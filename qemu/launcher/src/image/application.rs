//! A user's crate, and the cargo call that makes an image of it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use toml::de::DeTable;

use super::Image;
use super::flags::{RUSTFLAGS, TARGET};
use crate::error::{Cannot, Error, Result};
use crate::host::process::{Process, find_program};

/// An application is built by the `image` profile in here, as the stock image is.
const WORKSPACE_MANIFEST: &str = include_str!("../../../../Cargo.toml");

/// No C runtime, and the linker script, whose folder `bareib-boot` adds to the search path.
const LINK_ARGUMENTS: [&str; 6] = [
    "-nostartfiles",
    "-nostdlib",
    "-static",
    "-no-pie",
    "-Wl,-z,norelro,--build-id=none",
    "-Timage.ld",
];

/// The folder of a crate whose one binary calls `bareib_app::main!`.
#[derive(Clone, Debug)]
pub(crate) struct Application(PathBuf);

impl Application {
    pub(crate) fn at(folder: &Path) -> std::result::Result<Self, String> {
        match folder.join("Cargo.toml").is_file() {
            true => Ok(Self(folder.to_owned())),
            false => Err(format!(
                "{} has no Cargo.toml; `bareib new DIR` starts an application",
                folder.display()
            )),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.0
    }

    /// Brings its image up to date, and returns the path. Cargo talks on standard error.
    pub(crate) fn build(&self) -> Result<PathBuf> {
        let built = self.run_cargo().and_then(|messages| only_binary(&messages));
        built.cannot(format_args!("build {}", self.0.display()))
    }

    /// The same, and reads the image.
    pub(crate) fn image(&self) -> Result<Image> {
        let path = self.build()?;
        let elf = std::fs::read(&path).cannot(format_args!("read {}", path.display()))?;
        Ok(Image(elf.leak()))
    }

    fn run_cargo(&self) -> Result<String> {
        let cargo =
            find_program("cargo").ok_or(Error::Setup("there is no cargo on the PATH".into()));
        let mut cargo = Command::new(cargo?);
        // From its own folder, so that its toolchain file and cargo's configuration there count.
        cargo.current_dir(&self.0).args(["build", "--bins", "--profile", "image"]);
        cargo.args(["--features", "bareib-app/bare-metal"]);
        cargo.args(["--target", TARGET, "--message-format", "json-render-diagnostics"]);
        cargo.args(profile().iter().map(|setting| format!("--config={setting}")));
        // With `--target`, these do not reach build scripts. They replace all of the user's flags.
        let mut flags = RUSTFLAGS.map(str::to_owned).to_vec();
        flags.extend(LINK_ARGUMENTS.map(|argument| format!("-Clink-arg={argument}")));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo.stdin(Stdio::null()).stdout(Stdio::piped());

        let mut cargo = Process::spawn(cargo, Vec::new())?;
        let messages = std::io::read_to_string(cargo.0.stdout.take().expect("it is piped"));
        match cargo.0.wait().cannot("wait for cargo")? {
            status if status.success() => messages.cannot("read from cargo"),
            status => Err(Error::Setup(format!("cargo failed ({status})"))),
        }
    }
}

/// Each setting of the profile, as a dotted key with its value. `--config` takes no tables.
fn profile() -> Vec<String> {
    fn flatten(prefix: &str, table: &DeTable<'_>) -> Vec<String> {
        let settings = table.iter().flat_map(|(key, value)| match value.get_ref().as_table() {
            Some(table) => flatten(&format!("{prefix}{key}."), table),
            None => vec![format!("{prefix}{key} = {}", &WORKSPACE_MANIFEST[value.span()])],
        });
        settings.collect()
    }
    let manifest = DeTable::parse(WORKSPACE_MANIFEST).expect("cargo has read it");
    let mut settings = flatten("", manifest.get_ref());
    settings.retain(|it| it.starts_with("profile.image."));
    settings
}

fn only_binary(messages: &str) -> Result<PathBuf> {
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let paths: Vec<_> =
        messages.filter_map(|it| Some(it["executable"].as_str()?.to_owned())).collect();
    match &paths[..] {
        [path] => Ok(path.into()),
        _ => Err(Error::Setup(format!(
            "an application has one binary, and this crate has {}",
            paths.len()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_is_the_stock_images_in_whole_settings() {
        let settings = profile();
        assert!(settings.contains(&r#"profile.image.panic = "abort""#.to_owned()));
        assert!(settings.contains(&"profile.image.package.smoltcp.opt-level = 2".to_owned()));
        assert!(settings.iter().all(|it| DeTable::parse(it).is_ok()), "{settings:?}");
    }

    #[test]
    fn a_crate_must_have_one_binary() {
        let (library, binary) = ("{\"executable\":null}\n", "{\"executable\":\"/a\"}\n");
        assert_eq!(only_binary(&[library, binary].concat()).unwrap(), Path::new("/a"));
        assert!(only_binary(library).unwrap_err().to_string().ends_with("has 0"));
        assert!(only_binary(&binary.repeat(2)).unwrap_err().to_string().ends_with("has 2"));
    }
}
