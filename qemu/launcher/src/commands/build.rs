//! `bareib build`.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::image::Application;
use crate::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The application's crate
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub(crate) fn build(arguments: &Arguments) -> Result<()> {
    let path = Application::at(&arguments.folder).map_err(Error::Setup)?.build()?;
    print(format!("{}\n", path.display()));
    Ok(())
}
