//! An iSCSI initiator over any [`Net`]. It shares no code or constant with the target.

#![forbid(unsafe_code)]

mod initiator;
mod login;
mod pdu;

pub use self::initiator::{Initiator, Net, Outcome};
pub use self::login::{Error, Login, chap_response};
pub use self::pdu::{Digests, Pdu, cdb};
