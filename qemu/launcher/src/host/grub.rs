//! Makes the hybrid ISO, with Debian's GRUB as its loader.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::cache::Cache;
use super::process::output;
use super::tree::{LIBRARIES, Tree};
use crate::error::{Cannot, Result};
use crate::iso9660::SETTINGS_FILE;

const PACKAGES: [&str; 5] =
    ["grub-common", "grub-pc-bin", "grub-efi-amd64-bin", "mtools", "xorriso"];

const MODULES: &str = "normal iso9660 multiboot2 test echo";
const BIOS_MODULES: &str = "biosdisk serial terminal";
/// Without the partition tables GRUB cannot name the disk that it came from.
const EFI_MODULES: &str = "efi_gop part_gpt part_msdos";

/// The whole of the disk that GRUB came from. A search could find a disk that clients write to.
const PREFIX: &str = "()/boot/grub";

/// Every date in the ISO, so that the same inputs give the same bytes: the start of 2026.
const EPOCH_SECONDS: &str = "1767225600";

/// One El Torito entry for each firmware, and for a stick a boot sector and an EFI system partition.
const LAYOUT: &str = "-rational-rock -joliet -volid BAREIB -partition_offset 16 \
    --mbr-force-bootable -append_partition 2 0xef efi.img -appended_part_as_gpt \
    -eltorito-catalog boot/catalog -eltorito-boot boot/grub/bios.img -no-emul-boot \
    -boot-load-size 4 -boot-info-table --grub2-boot-info \
    -eltorito-alt-boot -e --interval:appended_partition_2:all:: -no-emul-boot";

/// GRUB and the programs that put it on a disc.
pub(crate) struct Grub(Tree);

impl Grub {
    pub(crate) fn obtain(cache: &Cache) -> Result<Self> {
        Tree::obtain(cache, "grub", "GRUB", &PACKAGES).map(Self)
    }

    /// An ISO that boots `image` with `settings` as its module.
    pub(crate) fn iso(&self, image: &[u8], settings: &[u8]) -> Result<Vec<u8>> {
        // The settings may hold a secret.
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.cannot("make a temporary folder (TMPDIR)")?;
        let (folder, notice) = (folder.path(), self.notice()?);
        let root = folder.join("root");
        fs::create_dir_all(root.join("boot/grub")).cannot("make a temporary folder")?;
        for (name, content) in [
            ("bareib.elf", image),
            (SETTINGS_FILE, settings),
            ("boot/grub/grub.cfg", include_bytes!("grub.cfg")),
            ("boot/grub/notice.txt", notice.as_bytes()),
        ] {
            fs::write(root.join(name), content).cannot(format_args!("write a copy of {name}"))?;
        }

        let platforms = self.0.0.join("usr/lib/grub");
        for (platform, format, file, modules) in [
            ("i386-pc", "i386-pc-eltorito", "root/boot/grub/bios.img", BIOS_MODULES),
            ("x86_64-efi", "x86_64-efi", "BOOTX64.EFI", EFI_MODULES),
        ] {
            let words = format!("-O {format} -o {file} -p {PREFIX} {MODULES} {modules} -d");
            self.run(folder, "grub-mkimage", &words, Some(&platforms.join(platform)))?;
        }
        self.run(folder, "mformat", "-i efi.img -C -f 2880 -N 0 -v BAREIB_EFI ::", None)?;
        self.run(folder, "mmd", "-i efi.img ::EFI ::EFI/BOOT", None)?;
        self.run(folder, "mcopy", "-i efi.img BOOTX64.EFI ::EFI/BOOT", None)?;

        let dates = format!("--set_all_file_dates ={EPOCH_SECONDS}");
        let words = format!("-no_rc -as mkisofs {LAYOUT} {dates} root --grub2-mbr");
        self.run(folder, "xorriso", &words, Some(&platforms.join("i386-pc/boot_hybrid.img")))
    }

    /// Runs `program` in `folder` with `words` and then `path`, and returns its output.
    fn run(
        &self,
        folder: &Path,
        program: &str,
        words: &str,
        path: Option<&Path>,
    ) -> Result<Vec<u8>> {
        let mut command = self.0.command(program);
        command.current_dir(folder).args(words.split_whitespace()).args(path);
        command.env_clear().env("SOURCE_DATE_EPOCH", EPOCH_SECONDS).env("TZ", "UTC0");
        // mtools reads settings from the home folder, and needs the C library's DOS code pages.
        command.env("HOME", folder).env("GCONV_PATH", self.0.0.join(LIBRARIES).join("gconv"));
        output(program, command)
    }

    /// Tells whoever is given the ISO where the source of its GRUB is.
    fn notice(&self) -> Result<String> {
        let status = self.0.status()?;
        let mut lines = status.lines().skip_while(|line| *line != "Package: grub-pc-bin");
        let version = lines.find_map(|line| line.strip_prefix("Version: "));
        let version = version.ok_or("the cache does not list it").cannot("find GRUB's version")?;
        Ok(format!(
            "This disc's boot loader is GNU GRUB, under the GNU General Public License, version 3\n\
             or later. Its source is Debian's package grub2, version {version}.\n"
        ))
    }
}
