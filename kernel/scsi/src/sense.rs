//! Why a command failed.

/// The length of the longest sense data.
pub const MAX_SENSE_BYTES: usize = 28;

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense {}

impl Sense {
    /// The sense data, in the format that the initiator has chosen.
    pub fn to_bytes(&self) -> heapless::Vec<u8, MAX_SENSE_BYTES> {
        heapless::Vec::new()
    }
}
