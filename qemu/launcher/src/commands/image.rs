//! `bareib image`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::error::{Cannot, Result};
use crate::text::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to write bareib.elf in
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

pub(crate) fn image(arguments: &Arguments) -> Result<()> {
    let path = arguments.out.join("bareib.elf");
    let write = || {
        std::fs::create_dir_all(&arguments.out)?;
        // A full disk must not cost the image that was there.
        let readable = std::fs::Permissions::from_mode(0o666);
        let mut file =
            tempfile::Builder::new().permissions(readable).tempfile_in(&arguments.out)?;
        file.write_all(crate::IMAGE)?;
        file.persist(&path).map_err(std::io::Error::from)
    };
    write().cannot(format_args!("write {}", path.display()))?;
    print(format!("{} ({} KiB)\n", path.display(), crate::IMAGE.len().div_ceil(1024)));
    Ok(())
}
