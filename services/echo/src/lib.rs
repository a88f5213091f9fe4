//! The echo service of RFC 862 and the discard service of RFC 863.
//!
//! ```
//! use bareib_echo::{Discard, Echo};
//!
//! let mut settings = bareib_runtime::Settings::<(Echo, Discard)>::default();
//! settings.apply(b"echo=on discard=off")?;
//! # Ok::<(), bareib_runtime::SettingsError>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod discard;
mod echo;

pub use discard::Discard;
pub use echo::Echo;
