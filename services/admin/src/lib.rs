//! The commands that manage an appliance, on its console or over SSH.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod listings;
mod request;
mod volumes;

pub use listings::Listings;
pub use volumes::Volumes;

/// All of the commands.
pub type Admin = (Listings, Volumes);
