//! Dialogues with the target, over real TCP and SCSI but with no card.

mod commands;
mod deadlines;
mod logins;
mod random;
mod requests;
mod rig;

#[path = "../../../../tests/src/iscsi"]
#[allow(dead_code, unreachable_pub, reason = "the simulation has these files, and uses the rest")]
mod iscsi {
    mod initiator;
    mod login;
    mod pdu;

    pub(crate) use self::initiator::{Initiator, Net};
    pub(crate) use self::login::{Error, Login, chap_response};
    pub(crate) use self::pdu::{Digests, Pdu, cdb};
}
