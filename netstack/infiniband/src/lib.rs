//! InfiniBand wire formats, the verbs trait and the management agents.
//!
//! [`verbs`] is what a driver offers, and [`wire`] what travels. [`management`] answers the subnet
//! manager and matches replies to requests, for [`administration`]'s queries and for [`cm`].
//!
//! ```
//! use bareib_infiniband::wire::packet::{Opcode, Packet, PacketError};
//! use bareib_infiniband::{Lid, Qpn};
//!
//! let bytes = [
//!     0x00, 0x02, 0x03, 0x04, 0x00, 0x07, 0x01, 0x02, // local route header
//!     0x11, 0x00, 0xff, 0xff, 0x00, 0x11, 0x12, 0x13, 0x00, 0x0d, 0x0e, 0x0f, // transport header
//!     0x1f, 0x00, 0x00, 0x07, // acknowledgement
//!     0x3b, 0x58, 0x93, 0x14, 0x1f, 0xe4, // CRCs
//! ];
//! let packet = Packet::parse(&bytes)?;
//! assert_eq!((packet.lrh.source, packet.bth.destination), (Lid(0x102), Qpn(0x11_1213)));
//! assert_eq!(packet.bth.opcode, Opcode::RC_ACKNOWLEDGE);
//! assert!(Packet::parse(&bytes[..10]).is_err());
//! # Ok::<(), PacketError>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod address;
pub mod administration;
mod card;
pub mod cm;
pub mod management;
pub mod verbs;
pub mod wire;

pub use address::{Gid, Guid, Lid, Mtu, PKey, PortNumber, Psn, QKey, Qpn, ServiceLevel};
pub use card::{Card, CardTuning, Check, Moderation};
