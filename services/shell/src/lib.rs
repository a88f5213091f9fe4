//! The console commands `status`, `neighbours`, `ping` and `selftest`, each as a service.
//!
//! ```
//! use bareib_runtime::Settings;
//!
//! // The settings of a node that runs nothing else.
//! let mut settings = Settings::<bareib_shell::Shell>::default();
//! settings.apply(b"ip=10.0.0.1/24")?;
//! # Ok::<(), bareib_runtime::SettingsError>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod ping;
mod selftest;
mod status;

pub use ping::Ping;
pub use selftest::SelfTest;
pub use status::Overview;

/// All of the commands.
pub type Shell = (Overview, Ping, SelfTest);
