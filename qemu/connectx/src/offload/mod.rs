//! What the card does to the IP packets within datagrams: checksums, and cutting up large sends.
//!
//! It shares no code with the network stack, so that the two cannot agree on a mistake.

pub(crate) mod checksum;
mod ip;
pub(crate) mod large_send;
