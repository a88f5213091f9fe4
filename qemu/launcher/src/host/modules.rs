//! The modules of a kernel that the user has built.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::linux::{ROOT_MODULES, module_name};
use super::process::output;
use super::tree::Tree;
use crate::cpio::Archive;
use crate::error::{Cannot, Result};

const DEPENDENCIES: &str = "modules.dep";

/// The folder of one release's modules: `path` itself, or the only one that is installed under it.
pub(crate) fn locate(path: &Path) -> std::result::Result<PathBuf, String> {
    // A build tree has a `modules.order` too.
    let is_release =
        |path: &Path| path.join("modules.order").is_file() && !path.join("Makefile").exists();
    let name = path.display();
    path.read_dir().map_err(|cause| format!("cannot read {name}: {cause}"))?;
    if is_release(path) {
        return Ok(path.to_owned());
    }
    for parent in ["lib/modules", "usr/lib/modules", ""] {
        let entries = path.join(parent).read_dir().into_iter().flatten().flatten();
        let releases: Vec<_> = entries.map(|it| it.path()).filter(|it| is_release(it)).collect();
        match &releases[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            [first, ..] => {
                let first = first.display();
                return Err(format!("{name} has several kernels: name one, such as {first}"));
            }
        }
    }
    Err(format!("{name} has no installed modules: run `make modules_install INSTALL_MOD_PATH=DIR`"))
}

/// An archive with `/own/early`, which has in order what it takes to mount `folder`. If that has
/// no index, as in a kernel's package, `/own/index` has one.
pub(super) fn archive(tools: &Tree, folder: &Path) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    let dependencies = match folder.join(DEPENDENCIES) {
        path if path.exists() => fs::read_to_string(&path),
        _ => index(tools, folder, &mut archive).map(Ok)?,
    };
    let dependencies = dependencies.cannot(format_args!("read {}", folder.display()))?;
    for (position, file) in load_order(&dependencies, ROOT_MODULES).into_iter().enumerate() {
        // It unpacks xz and gzip too, and passes on what is not packed.
        let mut zstd = tools.command("zstd");
        zstd.args(["--decompress", "--stdout", "--force", "--"]).arg(folder.join(file));
        archive.file(&format!("own/early/{position:02}.ko"), 0o644, &output("zstd", zstd)?);
    }
    Ok(archive.finish())
}

/// Runs depmod without writing to `folder`, and returns the list of dependencies.
fn index(tools: &Tree, folder: &Path, archive: &mut Archive) -> Result<String> {
    const RELEASE: &str = "0.0";
    let action = format!("index the modules in {}", folder.display());
    let scratch = tempfile::tempdir().cannot(&action)?;
    let links = scratch.path().join("lib/modules").join(RELEASE);
    let link_all = || {
        fs::create_dir_all(&links)?;
        symlink(".", scratch.path().join("usr"))?;
        folder.canonicalize()?.read_dir()?.try_for_each(|entry| {
            entry.and_then(|entry| symlink(entry.path(), links.join(entry.file_name())))
        })
    };
    link_all().cannot(&action)?;
    let mut depmod = tools.command("depmod");
    depmod.args(["--config", "/dev/null", "--basedir"]).arg(scratch.path()).arg(RELEASE);
    output("depmod", depmod)?;
    for entry in links.read_dir().cannot(&action)?.flatten().filter(|it| !it.path().is_symlink()) {
        archive.copy(&format!("own/index/{}", entry.file_name().display()), &entry.path())?;
    }
    fs::read_to_string(links.join(DEPENDENCIES)).cannot(&action)
}

/// The files of those of `names` that are modules, each after all that it needs.
fn load_order<'a>(dependencies: &'a str, names: &[&str]) -> Vec<&'a str> {
    let mut order = Vec::new();
    for (file, needs) in dependencies.lines().filter_map(|line| line.split_once(':')) {
        if names.contains(&&*module_name(file)) {
            for file in needs.split_whitespace().rev().chain([file]) {
                if !order.contains(&file) {
                    order.push(file);
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_follows_what_it_needs() {
        let list = "fs/9p.ko.zst: net/9pnet.ko fs/netfs.ko\nnet/9pnet.ko: fs/netfs.ko\n\
                    net/9pnet-virtio.ko: net/9pnet.ko fs/netfs.ko\nfs/x9p.ko:\n";
        assert_eq!(
            load_order(list, &["9p", "9pnet_virtio", "overlay"]),
            ["fs/netfs.ko", "net/9pnet.ko", "fs/9p.ko.zst", "net/9pnet-virtio.ko"]
        );
    }

    #[test]
    fn one_installed_release_is_found() {
        let root = tempfile::tempdir().unwrap();
        let install = |release: &str| {
            let folder = root.path().join("lib/modules").join(release);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("modules.order"), "").unwrap();
            folder
        };
        assert!(locate(root.path()).unwrap_err().contains("make modules_install"));
        let folder = install("6.1");
        for path in [root.path(), folder.parent().unwrap(), &folder] {
            assert_eq!(locate(path).unwrap(), folder);
        }
        install("6.2");
        assert!(locate(root.path()).unwrap_err().contains("several kernels"));
    }
}
