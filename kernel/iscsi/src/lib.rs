//! The iSCSI target of RFC 7143.

#![cfg_attr(not(test), no_std)]

mod name;

pub use name::{TargetName, target_name};
