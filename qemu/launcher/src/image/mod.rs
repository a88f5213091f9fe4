//! A bare-metal image: what a loader gets of it, and what its addresses mean.

mod application;
mod flags;
mod symbols;

pub(crate) use application::Application;

/// An ELF file with its debug information.
#[derive(Clone, Copy)]
pub(crate) struct Image(&'static [u8]);

impl Image {
    /// The image that is built into the command.
    pub(crate) const STOCK: Self = Self(include_bytes!(concat!(env!("OUT_DIR"), "/bareib.elf")));

    /// The whole file, for a debugger.
    pub(crate) fn with_symbols(self) -> &'static [u8] {
        self.0
    }

    /// The file for a boot loader.
    pub(crate) fn stripped(self) -> Vec<u8> {
        without_sections(self.0)
    }
}

/// Cuts an ELF64 file after its last segment. The debug information that goes is most of it.
fn without_sections(elf: &[u8]) -> Vec<u8> {
    let field = |offset: usize, bytes: usize| {
        elf[offset..][..bytes].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let (e_phoff, e_phentsize, e_phnum) = (field(0x20, 8), field(0x36, 2), field(0x38, 2));
    let ends = (0..e_phnum).map(|index| {
        let header = e_phoff + index * e_phentsize;
        let (p_offset, p_filesz) = (field(header + 8, 8), field(header + 0x20, 8));
        p_offset + p_filesz
    });
    let end = ends.max().expect("the image has segments");
    let (table, e_shentsize) = (end.next_multiple_of(8), field(0x3a, 2));
    let mut elf = elf[..end].to_vec();
    // GRUB refuses a file without a table of sections, so it gets one with only the null entry.
    elf.resize(table + e_shentsize, 0);
    let (e_shoff, e_shnum_and_shstrndx) = (0x28..0x30, 0x3c..0x40);
    elf[e_shoff].copy_from_slice(&table.to_le_bytes());
    elf[e_shnum_and_shstrndx].copy_from_slice(&[1, 0, 0, 0]);
    elf
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_names_no_folder_of_its_builder() {
        let text = String::from_utf8_lossy(Image::STOCK.with_symbols());
        let workspace = env!("CARGO_MANIFEST_DIR").strip_suffix("qemu/launcher").unwrap();
        let [comp_dir, source] =
            [workspace.trim_end_matches('/').to_owned() + "\0", workspace.to_owned() + "kernel/"];
        for folder in ["/registry/src/", "/toolchains/", &format!("\0{comp_dir}"), &source] {
            assert!(!text.contains(folder), "the image names {folder}");
        }
    }
}
