//! One module for each subcommand.

pub(crate) mod bench;
pub(crate) mod build;
mod built_in;
pub(crate) mod completions;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod image;
mod measure;
pub(crate) mod new;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod tool;
