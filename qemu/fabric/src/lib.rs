//! An emulated InfiniBand subnet: switch, subnet manager and capture.

#![forbid(unsafe_code)]

mod adapter;

pub use adapter::Adapter;
