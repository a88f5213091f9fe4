//! Turns the addresses of an image's `backtrace:` line into functions and source lines.

use std::fmt::Write;

use addr2line::gimli::{self, Dwarf, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection};

use super::Image;

type Context = addr2line::Context<EndianSlice<'static, LittleEndian>>;

struct Frame {
    function: String,
    place: Option<String>,
}

impl Frame {
    /// Whether it is part of the way from `panic!` to the report, which is the same for every bug.
    fn is_panic_machinery(&self) -> bool {
        let parts = ["core::panicking::", "bareib_image::backtrace::", "rust_begin_unwind"];
        parts.iter().any(|part| self.function.contains(part))
    }
}

impl Image {
    /// A line for each function at `addresses`, inlined ones included, each after a line break.
    pub(crate) fn explain(self, addresses: &[u64]) -> String {
        let context = self.context();
        let frames = addresses.iter().flat_map(|&address| {
            let found = context.as_ref().and_then(|context| frames_at(context, address).ok());
            let unknown = || vec![Frame { function: format!("{address:#x}"), place: None }];
            found.filter(|frames| !frames.is_empty()).unwrap_or_else(unknown)
        });
        let mut text = String::new();
        for Frame { function, place } in frames.skip_while(Frame::is_panic_machinery) {
            let place = place.map(|place| format!(" at {place}")).unwrap_or_default();
            write!(text, "\n  in {function}{place}").expect("a string takes any text");
        }
        text
    }

    fn context(self) -> Option<Context> {
        let file = ElfFile64::<object::LittleEndian>::parse(self.0).ok()?;
        let dwarf = Dwarf::load(|id| {
            let bytes = file.section_by_name(id.name()).map(|section| section.data()).transpose();
            bytes.map(|bytes| EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
        });
        Context::from_dwarf(dwarf.ok()?).ok()
    }
}

/// The innermost comes first.
fn frames_at(context: &Context, address: u64) -> Result<Vec<Frame>, gimli::Error> {
    let (mut found, mut frames) = (context.find_frames(address).skip_all_loads()?, Vec::new());
    while let Some(frame) = found.next()? {
        let name = frame.function.as_ref().map(|function| function.demangle()).transpose()?;
        let function = name.map_or_else(|| format!("{address:#x}"), String::from);
        let place = frame.location.and_then(|location| {
            // Rust's own library is under `/rustc/COMMIT`.
            let file = location.file?;
            let in_library = file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/'));
            let file = in_library.map_or(file, |(_, rest)| rest).trim_start_matches("./");
            Some(location.line.map_or(file.to_owned(), |line| format!("{file}:{line}")))
        });
        frames.push(Frame { function, place });
    }
    Ok(frames)
}

#[cfg(test)]
mod tests {
    use object::ObjectSymbol;

    use super::*;

    #[test]
    fn an_address_gives_its_function_and_line_or_stays_as_it_is() {
        let file = ElfFile64::<object::LittleEndian>::parse(Image::STOCK.0).unwrap();
        let memset = file.symbol_by_name("memset").unwrap().address();
        let text = Image::STOCK.explain(&[memset, 1]);
        assert!(text.contains("\n  in memset at kernel/image/src/runtime.rs:"), "{text}");
        assert!(text.ends_with("\n  in 0x1"), "{text}");
    }
}
