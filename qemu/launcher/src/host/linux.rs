//! The stock Debian system that linux nodes boot.
//!
//! Guests mount the unpacked tree over 9p, so a boot pays only for the files that it reads. What
//! every boot would decompress, slowly under TCG, is decompressed here once.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::apt::Order;
use super::cache::Cache;
use super::modules;
use super::process::{output, text_output};
use super::tree::{Tree, entry_name};
use crate::cpio::Archive;
use crate::error::{Cannot, Error, Result};
use crate::progress::Progress;

const STANDARD_SET: &[&str] = &[
    "linux-image-amd64",
    "busybox",
    "kmod",
    "zstd",
    "netbase",
    "iproute2",
    "iputils-ping",
    "iperf",
    "iperf3",
    "opensm",
    "infiniband-diags",
    "ibverbs-utils",
    "ibverbs-providers",
    "rdmacm-utils",
    "perftest",
];

const MODULES: &str = "usr/lib/modules";

/// It follows Debian's latest kernel, which may be newer than the one in the cache.
const HEADERS: &str = "linux-headers-amd64";

/// Keeps the kernel's package from bringing an initramfs generator, and with it systemd.
const OWN_INITRAMFS: &str = "Package: bareib-initramfs\nVersion: 1\nArchitecture: all\n\
    Provides: linux-initramfs-tool\nStatus: install ok installed\n\n";

/// What the initramfs needs to mount the tree and reach the launcher, unless it is built in.
pub(super) const ROOT_MODULES: &[&str] =
    &["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"];

/// What every node with a card loads.
pub(crate) const INFINIBAND_MODULES: &[&str] = &["mlx4_ib", "ib_umad", "ib_ipoib", "rdma_ucm"];

/// What busybox needs to run, under the tree's root.
const BUSYBOX_FILES: &[&str] = &[
    "usr/bin/busybox",
    "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",
    "usr/lib/x86_64-linux-gnu/libc.so.6",
    "usr/lib/x86_64-linux-gnu/libresolv.so.2",
];

/// How zstd and xz streams begin. Debian's zstd reads both.
const PAYLOAD_MAGICS: [&[u8]; 2] = [b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];

pub(crate) struct System {
    pub(crate) kernel: PathBuf,
    /// An archive with busybox, and in `/modules` what to load, in order. It has no `/init`.
    pub(crate) initramfs: PathBuf,
    /// The trees that make up the root, the topmost first.
    pub(crate) layers: Vec<PathBuf>,
    /// What to add to the initramfs for a kernel of the user's: see [`modules::archive`].
    pub(crate) own_modules: Vec<u8>,
}

impl System {
    pub(crate) fn entry_name(suite: &str) -> String {
        format!("linux-{suite}")
    }

    /// The standard set of `suite`, with `packages` in a layer of their own on top.
    pub(crate) fn obtain(cache: &Cache, suite: &str, packages: &[&str]) -> Result<Self> {
        let (name, suites) = (Self::entry_name(suite), &[suite]);
        let base = cache.get_or_fill(&name, |entry, scratch| {
            let title = &format!("Debian {suite}");
            let order = Order { title, suites, packages: STANDARD_SET, present: OWN_INITRAMFS };
            let tree = Tree::fetch(&order, &entry.join("root"), scratch)?;
            let _progress = Progress::start(&format!("{title}: indexing the kernel's modules"), 1);
            prepare(&tree, entry, scratch)
        })?;
        let mut layers = vec![base.join("root")];
        if !packages.is_empty() {
            let layer = cache.get_or_fill(&entry_name(&name, packages), |root, scratch| {
                let standard = Tree(base.join("root"));
                let (present, title) = (&standard.status()?, &packages.join(", "));
                let headers = format!("linux-headers-{}", release(&standard)?);
                let exact = packages.iter().map(|&it| if it == HEADERS { &headers } else { it });
                let order = Order { title, suites, packages: &exact.collect::<Vec<_>>(), present };
                Tree::fetch(&order, root, scratch).map(drop)
            })?;
            layers.insert(0, layer);
        }
        let (kernel, initramfs) = (base.join("kernel"), base.join("initramfs"));
        Ok(Self { kernel, initramfs, layers, own_modules: Vec::new() })
    }

    /// The same system under another kernel, with the folder of its modules.
    pub(crate) fn with_kernel(self, kernel: &Path, modules: Option<&Path>) -> Result<Self> {
        let tools = Tree(self.layers.last().expect("there is the standard set").clone());
        let own_modules = modules.map(|folder| modules::archive(&tools, folder)).transpose()?;
        Ok(Self { kernel: kernel.to_owned(), own_modules: own_modules.unwrap_or_default(), ..self })
    }
}

fn release(tree: &Tree) -> Result<String> {
    let releases = fs::read_dir(tree.0.join(MODULES)).cannot("find the kernel")?;
    let release = releases.flatten().next().map(|folder| folder.file_name().display().to_string());
    release.ok_or(Error::Setup("the kernel's package has no modules".into()))
}

fn prepare(tree: &Tree, entry: &Path, scratch: &Path) -> Result<()> {
    let release = release(tree)?;
    let list = fs::read_to_string(tree.0.join(MODULES).join(&release).join("modules.order"));
    let list = list.cannot("list the kernel's modules")?;
    let modules = Modules { tree, release: &release, list };

    let mut early = Vec::new();
    modules.decompress(ROOT_MODULES, &mut early)?;
    modules.decompress(INFINIBAND_MODULES, &mut Vec::new())?;
    modules.index()?;
    link_applets(tree)?;

    let mut archive = Archive::default();
    for file in BUSYBOX_FILES {
        archive.copy(file, &tree.0.join(file))?;
    }
    archive.symlink("bin", "usr/bin");
    archive.symlink("lib", "usr/lib");
    archive.symlink("lib64", "usr/lib/x86_64-linux-gnu");
    for (position, module) in early.iter().enumerate() {
        archive.copy(&format!("modules/{position:02}.ko"), module)?;
    }
    fs::write(entry.join("initramfs"), archive.finish()).cannot("write the initramfs")?;

    let packed = tree.0.join(format!("boot/vmlinuz-{}", modules.release));
    let kernel = unpack_kernel(tree, fs::read(packed).cannot("read the kernel")?, scratch)?;
    fs::write(entry.join("kernel"), kernel).cannot("write the kernel")
}

/// Gives each busybox applet its name, unless a package has the real program.
fn link_applets(tree: &Tree) -> Result<()> {
    let mut list = tree.command("busybox");
    list.arg("--list");
    for applet in text_output("busybox", list)?.lines() {
        let link = tree.0.join("usr/bin").join(applet);
        if tree.find_program(applet).is_none() && !link.is_symlink() {
            symlink("busybox", link).cannot("link busybox")?;
        }
    }
    Ok(())
}

/// The ELF file inside a bzImage, which QEMU boots through its PVH entry. A bzImage that is packed
/// in an unknown way is returned as it is, and boots more slowly.
fn unpack_kernel(tree: &Tree, image: Vec<u8>, scratch: &Path) -> Result<Vec<u8>> {
    let is_known = |payload: &&[u8]| PAYLOAD_MAGICS.iter().any(|magic| payload.starts_with(magic));
    let Some(payload) = payload(&image).filter(is_known) else { return Ok(image) };
    let file = scratch.join("payload");
    fs::write(&file, payload).cannot("unpack the kernel")?;
    let mut zstd = tree.command("zstd");
    zstd.args(["--decompress", "--stdout"]).arg(file);
    output("zstd", zstd)
}

/// The compressed kernel, without the length that follows it (the x86 boot protocol, 2.08).
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let setup_bytes = (usize::from(*image.get(0x1f1)?) + 1) * 512;
    image.get(setup_bytes + word(0x248)?..)?.get(..word(0x24c)?.checked_sub(4)?)
}

struct Modules<'a> {
    tree: &'a Tree,
    release: &'a str,
    /// The kernel's `modules.order`: the file of every module that is not built in.
    list: String,
}

impl Modules<'_> {
    fn index(&self) -> Result<()> {
        let mut depmod = self.tree.command("depmod");
        depmod.args(["--config", "/dev/null", "--basedir"]).arg(&self.tree.0).arg(self.release);
        output("depmod", depmod).map(drop)
    }

    /// Decompresses the modules `names` and all that they need, and adds their files to `order`,
    /// each after its dependencies.
    fn decompress(&self, names: &[&str], order: &mut Vec<PathBuf>) -> Result<()> {
        for file in names.iter().filter_map(|name| module_file(&self.list, name)) {
            let file = self.tree.0.join(MODULES).join(self.release).join(file);
            if order.contains(&file) {
                continue;
            }
            if !file.exists() {
                let mut unxz = self.tree.command("busybox");
                unxz.arg("unxz").arg(file.with_extension("ko.xz"));
                output("unxz", unxz)?;
            }
            let mut modinfo = self.tree.command("modinfo");
            modinfo.args(["--field", "depends"]).arg(&file);
            let needs = text_output("modinfo", modinfo)?;
            self.decompress(&needs.trim().split(',').collect::<Vec<_>>(), order)?;
            order.push(file);
        }
        Ok(())
    }
}

fn module_file<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.lines().find(|file| module_name(file) == module_name(name))
}

/// In a module's name, `-` and `_` are the same.
pub(super) fn module_name(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split('.').next().unwrap_or(name).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_found_by_its_whole_name() {
        let list = "kernel/net/x9p.ko\nkernel/fs/9p.ko\nkernel/ib-core.ko\n";
        assert_eq!(module_file(list, "9p"), Some("kernel/fs/9p.ko"));
        assert_eq!(module_file(list, "ib_core"), Some("kernel/ib-core.ko"));
        assert_eq!(module_file(list, ""), None);
    }

    #[test]
    fn the_payload_is_found_by_the_header() {
        let mut image = vec![0; 1024 + 16];
        (image[0x1f1], image[0x248], image[0x24c]) = (1, 2, 7);
        image[1026..1029].copy_from_slice(b"abc");
        assert_eq!(payload(&image), Some(&b"abc"[..]));
        assert_eq!(payload(&image[..1027]), None);
    }
}
