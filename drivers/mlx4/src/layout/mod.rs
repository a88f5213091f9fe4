//! The card's big-endian structures, as far as the driver uses them.

mod contexts;
mod entries;
mod firmware;
#[cfg(test)]
pub(crate) mod fixtures;

pub(crate) use contexts::*;
pub(crate) use entries::*;
pub(crate) use firmware::*;

bareib_infiniband::wire_code! {
    /// The key by which a work request names a memory region.
    pub(crate) struct LocalKey(u32) {}

    /// Where a ring's page addresses start, in bytes from the start of the translation table (MTT).
    pub(crate) struct MttOffset(u64) {}
}
