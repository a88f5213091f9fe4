//! Commands, statuses and data structures as they are on the wire. All numbers are little-endian.

mod command;
mod page;
mod status;

pub(crate) use self::command::{Command, Direction, Sgl, admin, fabrics, io};
pub(crate) use self::page::Page;
pub(crate) use self::status::Status;

/// The NQN of every discovery controller.
pub(crate) const DISCOVERY_NAME: &str = "nqn.2014-08.org.nvmexpress.discovery";
pub(crate) const RESPONSE_BYTES: usize = 16;
/// The one namespace of a subsystem, and the number that stands for all.
pub(crate) const NAMESPACE: u32 = 1;
pub(crate) const ALL_NAMESPACES: u32 = u32::MAX;

/// A field of a structure whose length has been checked.
#[inline]
pub(crate) fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("the field lies within the structure")
}

#[inline]
pub(crate) fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes(field(bytes, offset))
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(field(bytes, offset))
}

#[inline]
pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(field(bytes, offset))
}
